"""Declares every transformation type."""

from pipeline.data.transforms import (
    arithmetic,
    color,
    content_crops,
    filters,
    fourier,
    geometry,
    levels,
    resizing,
    unsupported,
)
from pipeline.data.transforms.audio import (
    bands,
    complex_steps,
    deltas,
    librosa_steps,
    logarithm,
    spectral,
    synthesis,
    waveform,
)

__all__ = [
    "arithmetic", "bands", "color", "complex_steps", "content_crops", "deltas", "filters", "fourier", "geometry",
    "levels", "librosa_steps", "logarithm", "resizing", "spectral", "synthesis", "unsupported", "waveform",
]  # fmt: skip
