"""Converts a model to half floats, and runs the result with real half rounding."""
