"""Converts a model to half floats, and runs the result with real half rounding."""

from pipeline.export.half.convert import count_casts, to_half
from pipeline.export.half.simulate import half_runner

__all__ = ["count_casts", "half_runner", "to_half"]
