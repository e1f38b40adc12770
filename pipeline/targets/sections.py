"""Registers every Target type."""

from pipeline.targets.score import NamedScore, Score

__all__ = ["NamedScore", "Score"]
