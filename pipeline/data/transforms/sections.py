"""Declares every transformation type."""

from pipeline.data.transforms import arithmetic, color, content_crops, filters, fourier, geometry, levels, unsupported
from pipeline.data.transforms.audio import deltas, librosa_steps, logarithm, spectral, waveform

__all__ = [
    "arithmetic", "color", "content_crops", "deltas", "filters", "fourier", "geometry", "levels", "librosa_steps",
    "logarithm", "spectral", "unsupported", "waveform",
]  # fmt: skip
