"""One model and one set of inputs, run whole or in part on any runtime."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import onnx

from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.runtime.child import Child, Loaded
from pipeline.runtime.runtimes import Form
from pipeline.runtime.session import Session
from pipeline.verify.graph import Graph, Point

_MEMORY = 2**28  # For each runtime's inner tensors.


@dataclass
class Bench:
    graph: Graph
    form: Form
    file: Path
    """The model as it ships."""
    feeds: Sequence[Tensors]
    """Samples of one size, holding the model's inputs in order."""
    float_outputs: Sequence[Tensors]
    size: str
    scratch: Path
    _shipped: dict[str, list[Tensors]] = field(default_factory=dict)

    @property
    def output_points(self) -> list[Point]:
        return [point for point in self.graph.points if point.tensor in self.graph.outputs]

    @cached_property
    def layout(self) -> Tensors:
        """Every input and compared tensor of the first sample, for its shape and type."""
        model = self.graph.exposing((point.tensor for point in self.graph.points), self.feeds[0])
        return self.feeds[0] | Session(model, optimize=False).call(self.feeds[0])

    @property
    def capacity(self) -> int:
        """For how many samples all the tensors can be held at once."""
        return max(1, _MEMORY // max(1, sum(array.nbytes for array in self.layout.values())))

    @contextmanager
    def shipped_model(self, child: Child) -> Iterator[Loaded]:
        with child.load(self.file, self.feeds[0], self.graph.outputs) as model:
            self._shipped[child.runtime.name] = [self._shaped(child, each) for each in model.run(self.feeds)]
            yield model

    def shipped(self, child: Child) -> list[Tensors]:
        """The outputs of the untouched model, once `shipped_model` has run it."""
        return self._shipped[child.runtime.name]

    def run(self, child: Child, model: onnx.ModelProto, feeds: Sequence[Tensors]) -> list[Tensors]:
        """Run a variant or a part of the model. `feeds` may hold more than it reads."""
        data = model.SerializeToString()
        path = self.scratch / f"{hashlib.sha256(data).hexdigest()[:16]}.onnx"
        path.write_bytes(data)
        inputs = [{value.name: each[value.name] for value in model.graph.input} for each in feeds]
        try:
            with child.load(path, inputs[0], [value.name for value in model.graph.output]) as loaded:
                return [self._shaped(child, each) for each in loaded.run(inputs)]
        finally:
            path.unlink()

    def _shaped(self, child: Child, results: Tensors) -> Tensors:
        """Restores the axes of size 1 that some runtimes drop, and the type that they compute in."""
        restored = {}
        for name, array in results.items():
            like = self.layout[name]
            loose = not child.runtime.keeps_shapes and array.size == like.size
            restored[name] = _widened(array.reshape(like.shape) if loose else array, like)
        return restored


def _widened(array: Array, like: Array) -> Array:
    return array.astype(like.dtype) if array.dtype.kind == like.dtype.kind == "f" else array


def column(results: Sequence[Tensors], tensor: str) -> list[Array]:
    return [each[tensor] for each in results]
