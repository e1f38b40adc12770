"""The plan: a graph of fused operators, each with its precision. Exporters translate it and decide nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from pipeline.ops.base import OPEN, Attributes
from pipeline.ops.windows import Sizes, Window
from pipeline.qgraph.backend import Compute
from pipeline.qgraph.encoding import Encoding, Layer
from pipeline.recipe.spec import Array, Spec

if TYPE_CHECKING:
    import onnx

Clamp: TypeAlias = tuple[float, float]
NO_CLAMP: Clamp = OPEN

DOMAIN = "quantini"
SPLIT_INPUT = "SplitInput"
"""The one operator of our own, which gives a first layer a finer view of a float input.

With the attributes `axis`, `step`, `low`, `high` and `gain`, and in float32:
`coarse = clip(round_half_even(x / step), low, high) * step`, and the result is
`concatenate([coarse, (x - coarse) * gain], axis)`. `step` is the scale of the result's encoding.
"""


@dataclass(frozen=True)
class Edge:
    """A tensor that is fed or computed."""

    dtype: str
    """Its type in the float model; empty if unknown."""
    shape: Sizes | None = None
    """For inputs of the plan's sizes. None where one of those is open, or where it depends on values."""
    encoding: Encoding | None = None
    """None if it is not quantized, or lies within a chain of pointwise operators that is rounded only at its ends."""
    values: Array | None = None
    """Where they are known in advance, as those of shape arithmetic are."""
    dynamic: bool = False
    """Whether a layer quantizes it at each inference. Its other readers get it in float."""


@dataclass(frozen=True)
class Node:
    """An ONNX operator, with the bias and the Relu or Clip that follow it. A Gemm has transB=1 and alpha=beta=1."""

    name: str
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    precision: Compute
    attributes: Attributes = field(default_factory=dict)
    domain: str = ""
    window: Window | None = None
    """For a convolution or a pool whose input's size is known."""
    layer: Layer | None = None
    addend: Array | None = None
    """A float bias along the last axis, for an operator that takes none itself."""
    clamp: Clamp = NO_CLAMP
    state: Encoding | None = None
    """Of an integer recurrent layer's hidden state."""
    inner: tuple[str, ...] = ()
    """The tensors of the float model that fusion took in, in order."""
    body: tuple[Node, ...] = ()
    """The nodes of its subgraphs."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "precision", Compute(self.precision))  # It is stored as its text.

    @property
    def key(self) -> str:
        """The first result of the operator itself, in the float model."""
        return next(filter(None, (*self.inner, *self.outputs)), "")


@dataclass(frozen=True)
class Plan:
    source: onnx.ModelProto
    """The prepared float model. Its tensors mean what the user's do; float exports start from it."""
    model: onnx.ModelProto
    """`source` after equalization and input splitting. It holds the constants, and ONNX-based formats ship it."""
    inputs: Mapping[str, Spec]
    """Each input's spec for one sample, batch axis included."""
    nodes: tuple[Node, ...]
    edges: Mapping[str, Edge]
    state: Mapping[str, str] = field(default_factory=dict)
    """Each state input and the output that feeds it. Where both have an encoding, it is the same."""
    constants: Mapping[str, Array] = field(default_factory=dict)
    """Inputs that always take the same value."""
    keep_float32: tuple[str, ...] = ()
    """In a Float16 export, the nodes of `source` that stay float32, by first named output."""
    integer_io: bool = False
    """Whether exports take and return quantized inputs and outputs, not floats."""
    saturation_safe: bool = True
    """Whether exports must avoid uint8 x int8 kernels whose pair sums can pass 16 bits."""

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.model.graph.output]

    @cached_property
    def activations(self) -> dict[str, Encoding]:
        return {name: edge.encoding for name, edge in self.edges.items() if edge.encoding}

    @cached_property
    def layers(self) -> dict[str, Layer]:
        return {node.key: node.layer for node in walk(self.nodes) if node.layer}

    @property
    def splits_an_input(self) -> bool:
        return any(node.domain == DOMAIN for node in self.nodes)

    def known(self) -> dict[str, Array]:
        """Every tensor whose values are known in advance."""
        from onnx.numpy_helper import to_array

        stored = {tensor.name: to_array(tensor) for tensor in self.model.graph.initializer}
        return stored | {name: edge.values for name, edge in self.edges.items() if edge.values is not None}


def walk(nodes: tuple[Node, ...]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from walk(node.body)
