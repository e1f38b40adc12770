"""How activations and weights are held in integers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np

from pipeline.recipe.spec import Array

if TYPE_CHECKING:
    import onnx

SAFE_BITS = 7
"""Two uint8 x int7 products cannot pass 16 bits, where x86 without VNNI saturates."""

PAIR_LIMIT = 128
"""Nor can they if the two weights sum to no more than this. A row's neighbours pair up, from its first."""


def pair_sums(rows: Array) -> Array:
    """Along the last axis."""
    even = rows.shape[-1] // 2 * 2
    sums: Array = rows[..., 0:even:2].astype(np.float32) + rows[..., 1:even:2]
    return sums


@dataclass(frozen=True)
class Encoding:
    """How a tensor is held in integers: `real = (quantized - zero_point) * scale`, rounding half to even."""

    dtype: str
    """uint8, int8, uint16 or int16."""
    scale: float
    """Positive, and exactly a float32."""
    zero_point: int

    @property
    def bits(self) -> int:
        return np.dtype(self.dtype).itemsize * 8

    @property
    def limits(self) -> tuple[int, int]:
        info = np.iinfo(self.dtype)
        return int(info.min), int(info.max)

    @property
    def range(self) -> tuple[float, float]:
        low, high = self.limits
        return (low - self.zero_point) * self.scale, (high - self.zero_point) * self.scale

    def quantize(self, values: Array) -> Array:
        quantized: Array = np.clip(np.rint(values / np.float32(self.scale)) + self.zero_point, *self.limits)
        return quantized.astype(self.dtype)

    def dequantize(self, quantized: Array) -> Array:
        return (quantized.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)


@dataclass(frozen=True)
class Weights:
    """A symmetric integer constant: `real = values * scale`, with one scale for each index of `axis`."""

    values: Array
    """int8, in the shape that the ONNX operator takes."""
    scale: Array
    """float32: a vector, or a scalar where the whole tensor has one scale."""
    axis: int
    bits: int = 8
    """The values lie within this many signed bits."""

    def dequantize(self) -> Array:
        shape = [-1 if axis == self.axis else 1 for axis in range(self.values.ndim)]
        return self.values.astype(np.float32) * self.scale.reshape(shape)


class Mode(StrEnum):
    """How a layer's integer weights meet its input."""

    STATIC = "static"
    """The input is as its edge says: quantized by a calibrated range, or float."""
    FOLDED = "folded"
    """The weights become floats when the model is loaded."""
    DYNAMIC = "dynamic"
    """The input is quantized at each inference, with one scale."""
    PER_TOKEN = "per token"
    """Likewise, with a scale for each row."""

    @property
    def is_dynamic(self) -> bool:
        return self in (Mode.DYNAMIC, Mode.PER_TOKEN)


@dataclass(frozen=True)
class Layer:
    """A node's integer parameters."""

    weights: Mapping[int, Weights]
    """By the node's input index: 1 for convolutions and matrix products, 1 and 2 for GRU and LSTM, 0 for Gather."""
    bias: Array | None = None
    """int32 for each output channel, in steps of input scale x weight scale. It replaces the node's input 2.

    None where the node has no bias, or where its input is float and the graph's float bias stands.
    """
    mode: Mode = Mode.STATIC

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", Mode(self.mode))  # It is stored as its text.

    def real_bias(self, source: Encoding | None) -> Array | None:
        if self.bias is None or source is None:
            return None
        step = np.float32(source.scale) * self.weights[1].scale.reshape(-1)
        return (self.bias * np.resize(step, self.bias.size)).astype(np.float32)


@dataclass(frozen=True)
class Assignment:
    """A float model, and the formats of its tensors and weights: what the quantizer tries, and then settles on."""

    model: onnx.ModelProto
    activations: Mapping[str, Encoding] = field(default_factory=dict)
    layers: Mapping[str, Layer] = field(default_factory=dict)
    """By each node's first named output, in subgraphs too."""
