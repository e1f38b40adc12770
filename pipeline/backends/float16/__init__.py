"""Converts a model to half floats, and runs the result with real half rounding."""

from pipeline.backends.float16.convert import count_casts, to_half
from pipeline.backends.float16.simulate import HalfSession

__all__ = ["HalfSession", "count_casts", "to_half"]
