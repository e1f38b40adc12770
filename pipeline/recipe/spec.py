"""What is known about a tensor before any data is read."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int | None, ...]
"""None marks a size that depends on the file, or that a model leaves open."""


@dataclass(frozen=True)
class Spec:
    """One sample's shape and type.

    From a file's reader to the last transformation the layout is `HWC`: (rows, columns, channels), with a
    waveform as one row. The provider's output and a model's tensors are in ONNX order, with no layout.
    """

    shape: Shape
    dtype: str = "float32"
    sample_rate: float | None = None
    """Samples a second of a waveform. None for images, tensors and features."""
    layout: str = ""

    def __str__(self) -> str:
        rate = f" at {self.sample_rate:g} Hz" if self.sample_rate else ""
        return f"{format_shape(self.shape)} {self.dtype}{rate}"


@dataclass(frozen=True)
class Step:
    """A line of `quantini check`: a section and what comes out of it."""

    section: str
    description: str
    spec: Spec


def format_shape(shape: Shape) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"
