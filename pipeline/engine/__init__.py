"""Checking, scheduling, caching and recording runs."""
