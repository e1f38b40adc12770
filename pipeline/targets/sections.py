"""Registers every Target type."""

from pipeline.targets.detector import Detector
from pipeline.targets.keyword import Keyword
from pipeline.targets.score import NamedScore, Score
from pipeline.targets.signal import Signal
from pipeline.targets.vision.boxes import Boxes
from pipeline.targets.vision.mask import Masks

__all__ = ["Boxes", "Detector", "Keyword", "Masks", "NamedScore", "Score", "Signal"]
