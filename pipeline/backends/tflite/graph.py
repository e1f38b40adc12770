"""A TFLite model in plain terms: tensors, and built-in operators under their names in the schema."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.ops.windows import Sizes
from pipeline.qgraph.encoding import Encoding
from pipeline.recipe.spec import Array

_MOVING = ("CONCATENATION", "DEQUANTIZE", "RESHAPE", "SLICE", "STRIDED_SLICE", "TRANSPOSE")


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Sizes
    dtype: str
    encoding: Encoding | None = None
    values: Array | None = None
    """Of a constant."""
    scales: Array | None = None
    """Of weights or a bias, which have no zero point: one, or one for each index of `axis`."""
    axis: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Operator:
    code: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    options: Mapping[str, Any] = field(default_factory=dict)
    """By their names in the schema's object API."""
    node: str = ""
    """The plan's node that it belongs to. Empty for the conversion of an input or an output."""


@dataclass(frozen=True)
class Graph:
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    operators: Sequence[Operator]

    @property
    def tensors(self) -> list[Tensor]:
        used = (tensor for each in self.operators for tensor in (*each.inputs, each.output))
        return list(dict.fromkeys([*self.inputs.values(), *used]))

    @property
    def codes(self) -> list[str]:
        return sorted({each.code for each in self.operators})

    @property
    def float_nodes(self) -> list[str]:
        """The plan's nodes that do arithmetic in float."""
        floats = (each for each in self.operators if each.output.dtype == "float32" and each.code not in _MOVING)
        return list(dict.fromkeys(each.node for each in floats))
