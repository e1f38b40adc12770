"""Runs exports on real runtimes and finds where they diverge."""
