"""Converts a model to half floats, and runs the result with real half rounding."""

from pipeline.backends.float16.convert import count_casts, to_half
from pipeline.backends.float16.simulate import half_runner

__all__ = ["count_casts", "half_runner", "to_half"]
