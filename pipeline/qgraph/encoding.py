"""How activations and weights are held in integers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from pipeline.recipe.spec import Array

if TYPE_CHECKING:
    import onnx

SAFE_BITS = 7
"""Two uint8 x int7 products cannot pass 16 bits, where x86 without VNNI saturates."""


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


@dataclass(frozen=True)
class Layer:
    """A node's integer parameters."""

    weights: Mapping[int, Weights]
    """By the node's input index: 1 for convolutions and matrix products, 1 and 2 for GRU and LSTM, 0 for Gather."""
    bias: Array | None = None
    """int32 for each output channel, in steps of input scale x weight scale. It replaces the node's input 2.

    None where the node has no bias, or where its input is float and the graph's float bias stands.
    """


@dataclass(frozen=True)
class Assignment:
    """A float model, and the formats of its tensors and weights: what the quantizer tries, and then settles on."""

    model: onnx.ModelProto
    activations: Mapping[str, Encoding] = field(default_factory=dict)
    layers: Mapping[str, Layer] = field(default_factory=dict)
    """By each node's first named output, in subgraphs too."""
