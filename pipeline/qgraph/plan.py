"""The plan: everything that quantization decided, as plain data for exporters to read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from pipeline.recipe.spec import Array, Spec

if TYPE_CHECKING:
    import onnx

SAFE_BITS = 7
"""Two uint8 x int7 products cannot pass 16 bits, where x86 without VNNI saturates."""

DOMAIN = "quantini"
SPLIT_INPUT = "SplitInput"
"""The one operator of our own, which gives a first layer a finer view of a float input.

With the attributes `axis`, `step`, `low`, `high` and `gain`, and in float32:
`coarse = clip(round_half_even(x / step), low, high) * step`, and the result is
`concatenate([coarse, (x - coarse) * gain], axis)`. `step` is the scale of the result's encoding.
"""


@dataclass(frozen=True)
class Encoding:
    """How a tensor is held in integers: `real = (code - zero_point) * scale`, rounding half to even."""

    dtype: str
    """uint8, int8, uint16 or int16."""
    scale: float
    """Positive, and exactly a float32."""
    zero_point: int

    @property
    def bits(self) -> int:
        return np.dtype(self.dtype).itemsize * 8

    @property
    def codes(self) -> tuple[int, int]:
        limits = np.iinfo(self.dtype)
        return int(limits.min), int(limits.max)

    @property
    def range(self) -> tuple[float, float]:
        low, high = self.codes
        return (low - self.zero_point) * self.scale, (high - self.zero_point) * self.scale

    def quantize(self, values: Array) -> Array:
        codes: Array = np.clip(np.rint(values / np.float32(self.scale)) + self.zero_point, *self.codes)
        return codes.astype(self.dtype)

    def dequantize(self, codes: Array) -> Array:
        return (codes.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)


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
class Plan:
    source: onnx.ModelProto
    """The prepared float model. Its tensors mean what the user's do; float exports start from it."""
    model: onnx.ModelProto
    """`source` after equalization and input splitting: the float graph that the integers below describe.

    Every constant is an initializer. A Gemm has transB=1 and alpha=beta=1. Relu and Clip nodes stay in the graph,
    with no encoding on the tensor between them and the node that they are fused to.
    """
    inputs: Mapping[str, Spec]
    """Each input's spec for one sample, batch axis included."""
    activations: Mapping[str, Encoding] = field(default_factory=dict)
    """Tensors held in integers. Any other is float, or lives inside a fused unit."""
    layers: Mapping[str, Layer] = field(default_factory=dict)
    """By the name of the node's first named output, in subgraphs too."""
    state: Mapping[str, str] = field(default_factory=dict)
    """Each state input and the output that feeds it. Where both have an encoding, it is the same."""
    constants: Mapping[str, Array] = field(default_factory=dict)
    """Inputs that always take the same value."""
    keep_float32: tuple[str, ...] = ()
    """In a Float16 export, the nodes of `source` that stay float32, by first named output."""
    integer_io: bool = False
    """Whether exports take and return the codes of encoded inputs and outputs, not floats."""
    saturation_safe: bool = True
    """Whether exports must avoid uint8 x int8 kernels whose pair sums can pass 16 bits."""

    @property
    def splits_an_input(self) -> bool:
        return any(node.domain == DOMAIN for node in self.model.graph.node)
