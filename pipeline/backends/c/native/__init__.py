"""Builds the exported folder on this machine, runs it and checks it."""
