"""The plan's encodings as TFLite stores them."""

import numpy as np

from pipeline.qgraph.encoding import Encoding
from pipeline.recipe.spec import Array

_NARROWED = {"float16": "float32", "float64": "float32", "int64": "int32"}


class NoIntegerFormError(Exception):
    """A node has a form that no integer kernel takes, so it computes in float between conversions."""


def stored_type(dtype: str) -> str:
    """TFLite Micro has few kernels for the wider types."""
    return _NARROWED.get(dtype, dtype)


def signed(encoding: Encoding) -> Encoding:
    """The same levels, but for 16 bits with a zero point, which only a plan made for another backend has."""
    zero_point = encoding.zero_point - encoding.limits[0] - 2 ** (encoding.bits - 1)
    if encoding.bits == 16 and zero_point:
        return Encoding("int16", float(np.float32(max(map(abs, encoding.range)) / (2**15 - 1))), 0)
    return Encoding(f"int{encoding.bits}", encoding.scale, zero_point)


def widened(encoding: Encoding) -> Encoding:
    """A 16-bit encoding that holds every level exactly. A kernel's operands and result all have one width."""
    return encoding if encoding.bits == 16 else Encoding("int16", encoding.scale / 128, 0)


def encoding_for(values: Array, bits: int) -> Encoding:
    """For a constant operand. A single number is exact."""
    low, high, top = min(float(values.min()), 0), max(float(values.max()), 0), 2 ** (bits - 1) - 1
    if bits == 16 or values.size == 1 or low == high:
        return Encoding(f"int{bits}", float(np.float32((max(-low, high) or 1) / top)), 0)
    scale = float(np.float32((high - low) / 255))
    return Encoding("int8", scale, round(-low / scale) - 128)
