"""The file's inputs and outputs, as `ports.json` describes them."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.backends.tflite.graph import Graph, Tensor
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Plan
from pipeline.recipe.spec import Array, format_shape
from pipeline.support.errors import DataError
from pipeline.support.formats import from_json, json_bytes, to_json

PORTS_FILE = "ports.json"

_FORMAT = 1
_REARRANGING = ("Flatten", "Gather", "Gemm", "MatMul", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]
    dtype: str
    """These two are as in the file."""
    model_dtype: str
    channels_last: bool = False
    """Whether the ONNX model has the last axis as its axis 1."""
    encoding: Encoding | None = None
    fed_by: str | None = None
    """For state, the output that gives its next value."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def model_shape(self) -> tuple[int, ...]:
        return (self.shape[0], self.shape[-1], *self.shape[1:-1]) if self.channels_last else self.shape

    def stored(self, values: Array) -> Array:
        """From the ONNX model's form to the file's."""
        if values.shape != self.model_shape:
            sizes = f"{format_shape(values.shape)}, and the TFLite export takes {format_shape(self.model_shape)}"
            raise DataError(f"the input {self.name} is {sizes}")
        moved = np.moveaxis(values, 1, -1) if self.channels_last else values
        if self.encoding:
            return self.encoding.quantize(np.clip(np.nan_to_num(moved.astype(np.float32)), *self.encoding.range))
        return moved.astype(self.dtype)

    def restored(self, stored: Array) -> Array:
        values = (self.encoding.dequantize(stored) if self.encoding else stored).astype(self.model_dtype)
        return np.ascontiguousarray(np.moveaxis(values, -1, 1)) if self.channels_last else values


@dataclass(frozen=True)
class Ports:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    arena_bytes: int
    format: int = _FORMAT

    @staticmethod
    def of(plan: Plan, graph: Graph, channels_last: Collection[str], arena_bytes: int) -> Ports:
        def side(tensors: Mapping[str, Tensor]) -> tuple[Port, ...]:
            return tuple(
                Port(
                    name,
                    t.shape,
                    t.dtype,
                    plan.edges[name].dtype,
                    name in channels_last,
                    t.encoding,
                    plan.state.get(name),
                )
                for name, t in tensors.items()
            )

        return Ports(side(graph.inputs), side(graph.outputs), arena_bytes)

    @staticmethod
    def read(folder: Path) -> Ports:
        return from_json(Ports, json.loads((folder / PORTS_FILE).read_bytes()), str(folder / PORTS_FILE))

    def write(self, folder: Path) -> None:
        (folder / PORTS_FILE).write_bytes(json_bytes(to_json(Ports, self)))


def channels_first(plan: Plan) -> set[str]:
    """The tensors whose axis 1 is a convolution's channels. A model that transposes its own input has none there."""
    ranks = {name: len(edge.shape or ()) for name, edge in plan.edges.items() if edge.values is None}
    found = {name for node in plan.nodes if node.window for name in (node.inputs[0], node.outputs[0])}
    alike = [(*node.inputs, *node.outputs) for node in plan.nodes if node.operator not in _REARRANGING]
    count = 0
    while count < (count := len(found)):
        for names in (*alike, *reversed(alike), *plan.state.items()):
            known = {ranks.get(name) for name in found.intersection(names)}
            found.update(name for name in names if name in ranks and ranks[name] in known)
    return found
