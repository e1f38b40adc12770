"""Values beyond a frame's edges."""

from enum import StrEnum
from typing import Literal

import numpy as np

from pipeline.data.transforms.frames import saturate
from pipeline.recipe.spec import Array


class Border(StrEnum):
    CONSTANT = "ConstantBorder"
    REPLICATE = "ReplicateBorder"
    REFLECT = "ReflectBorder"
    WRAP = "WrapBorder"
    MINUS_ONE_REFLECT = "MinusOneReflectBorder"
    MEAN = "MeanBorder"


Margins = tuple[int, int]
"""What is added before and after along one axis. A negative amount is cut off."""

_NUMPY_MODES: dict[Border, Literal["edge", "symmetric", "wrap", "reflect"]] = {
    Border.REPLICATE: "edge",
    Border.REFLECT: "symmetric",
    Border.WRAP: "wrap",
    Border.MINUS_ONE_REFLECT: "reflect",
}


def centred(size: int, wanted: int) -> Margins:
    """N2D2's centring: an odd pad puts the extra value at the start, and an odd crop takes it from the end."""
    before = -((size - wanted) // 2)
    return before, wanted - size - before


def pad_crop(frame: Array, rows: Margins, columns: Margins, border: Border, values: tuple[float, ...] = ()) -> Array:
    """Pad, then crop. `values` are a constant border's, by channel; missing ones are 0."""
    (top, bottom), (left, right) = ((max(before, 0), max(after, 0)) for before, after in (rows, columns))
    height, width, channels = frame.shape
    if not top + bottom + left + right:
        padded = frame
    elif border in _NUMPY_MODES:
        padded = np.pad(frame, ((top, bottom), (left, right), (0, 0)), mode=_NUMPY_MODES[border])
    else:
        given = np.array([*values, *[0.0] * channels][:channels])
        fill = frame.mean(axis=(0, 1), dtype=np.float64) if border is Border.MEAN else given
        padded = np.full((top + height + bottom, left + width + right, channels), saturate(fill, frame.dtype))
        padded[top : top + height, left : left + width] = frame
    first_row, first_column = top - rows[0], left - columns[0]
    return padded[first_row : first_row + height + sum(rows), first_column : first_column + width + sum(columns)]
