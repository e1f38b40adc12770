"""Registers every Target type."""

from pipeline.targets.audio.multi_label import MultiLabel
from pipeline.targets.audio.reconstruction import Reconstruction
from pipeline.targets.audio.scalar import Scalar
from pipeline.targets.detector import Detector
from pipeline.targets.keyword import Keyword
from pipeline.targets.score import NamedScore, Score
from pipeline.targets.signal import Signal
from pipeline.targets.vision.boxes import Boxes
from pipeline.targets.vision.mask import Masks

__all__ = [
    "Boxes", "Detector", "Keyword", "Masks", "MultiLabel", "NamedScore", "Reconstruction", "Scalar", "Score", "Signal",
]  # fmt: skip
