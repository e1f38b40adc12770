"""What all transformations share about (rows, columns, channels) frames."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from pipeline.data.placement import Move
from pipeline.recipe.spec import Array, Shape, Spec, format_shape
from pipeline.support.errors import SizeError

MAX_VALUES = 2**28
"""The most values that a step may produce for one stimulus: a mistyped size must not exhaust the memory."""

Size = Annotated[int, Field(gt=0, le=MAX_VALUES)]
SizeOrZero = Annotated[int, Field(ge=0, le=MAX_VALUES)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]

TO_FLOAT = "add a RangeAffineTransformation before this step: it converts to float32"
OPENCV_TYPES = ("uint8", "uint16", "int16", "float32", "float64")


@dataclass(frozen=True)
class Origin:
    """Where frames lie in their waveform: frame `t` is `length` samples from `t * hop + offset`."""

    sample_rate: float | None
    samples: int | None
    channels: int
    hop: int
    length: int
    offset: int
    fft_length: int = 0
    """0 where no FFT was taken. The fields below say how to undo one."""
    lead: int = 0
    """Zeros before the frame in the FFT."""
    window: str = "Rectangular"
    periodic: bool = True
    window_parameter: float | None = None
    gain: float = 1.0
    centered: bool = False
    complex_layout: str = ""

    @property
    def bins(self) -> int:
        return self.fft_length // 2 + 1


@dataclass(frozen=True)
class Features(Spec):
    """Frames cut from a waveform, with what later steps need to know of their origin."""

    time_axis: int = 0
    frame_rate: float | None = None
    convention: str = ""
    power: float | None = None
    """The exponent on the spectrum's magnitudes; None for values that are no longer such a power."""
    origin: Origin | None = None

    @property
    def frames(self) -> int | None:
        return self.shape[self.time_axis]

    @property
    def width(self) -> int | None:
        return self.shape[1 - self.time_axis]

    def with_width(self, width: int | None, channels: int | None) -> "Features":
        shape = (self.frames, width, channels) if self.time_axis == 0 else (width, self.frames, channels)
        resized(self, shape)
        return replace(self, shape=shape, dtype="float32")

    def in_rows(self, frame: Array) -> Array:
        """`frame` with time along its rows. Done twice, it gives `frame` back."""
        return frame.swapaxes(0, self.time_axis)


def resized(spec: Spec, shape: Shape, key: str = "") -> Spec:
    """`spec` with another shape. Only a single row can still be a waveform."""
    if math.prod(size or 1 for size in shape) > MAX_VALUES:
        problem = f"a result of {format_shape(shape)} is over the limit of {MAX_VALUES:,} values"
        raise SizeError(key, problem, fix="check this section's sizes")
    if 0 in shape:
        problem = f"an input of {format_shape(spec.shape)} leaves an empty result of {format_shape(shape)}"
        raise SizeError(key, problem, fix="check this section's sizes")
    return replace(spec, shape=shape, sample_rate=spec.sample_rate if shape[0] == 1 else None)


def stretch(before: Shape, after: Shape) -> Move:
    down, across = ((new or 1) / (old or 1) for old, new in zip(before[:2], after[:2], strict=True))
    return Move((across, down))


def plain(spec: Spec, dtype: str = "") -> Spec:
    """`spec` for values that no longer run along time."""
    return Spec(spec.shape, dtype or spec.dtype, layout=spec.layout)


def require_channels(spec: Spec, *allowed: int, key: str = "", fix: str) -> None:
    if spec.shape[2] not in (*allowed, None):
        counts = " or ".join(map(str, allowed))
        raise SizeError(key, f"this step takes {counts} channel(s), but its input is {spec}", fix=fix)


def require_one_channel(spec: Spec) -> None:
    require_channels(spec, 1, fix="pick one first with ChannelExtractionTransformation or MixChannelsTransformation")


def require_dtype(spec: Spec, *allowed: str, key: str = "", fix: str) -> None:
    if spec.dtype not in allowed:
        raise SizeError(key, f"this step takes {' or '.join(allowed)}, but its input is {spec}", fix=fix)


def is_integer(dtype: Any) -> bool:
    return np.dtype(dtype).kind in "iu"


def full_scale(dtype: Any) -> float:
    """The value that stands for 1: an integer type's largest."""
    return float(np.iinfo(dtype).max) if is_integer(dtype) else 1.0


def saturate(values: Array, dtype: Any) -> Array:
    """Convert as OpenCV does: integers are rounded to even and held within their type."""
    if is_integer(dtype):
        values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)


def with_channels(image: Array) -> Array:
    """Restore the channel axis that OpenCV drops from a single plane."""
    return image[..., None] if image.ndim == 2 else image
