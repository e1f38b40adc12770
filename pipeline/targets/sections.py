"""Registers every Target type."""

from pipeline.targets.detector import Detector
from pipeline.targets.keyword import Keyword
from pipeline.targets.score import NamedScore, Score
from pipeline.targets.signal import Signal

__all__ = ["Detector", "Keyword", "NamedScore", "Score", "Signal"]
