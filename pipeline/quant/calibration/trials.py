"""Tries a change inside the float model, and measures what it does to the outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import is_op, name_of, reads, required
from pipeline.ir.extract import extract, free_inputs
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.qdq import qdq_model
from pipeline.quant.calibration.calibrated import CalibratedModel
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.placement import Group
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors

Variant: TypeAlias = Callable[[Tensors], Tensors]


@dataclass(frozen=True)
class OutputError:
    """Error power over signal power, summed over the outputs and probes, for each chunk."""

    by_chunk: Array

    @property
    def total(self) -> float:
        return float(self.by_chunk.sum())


class Trials:
    """Compares variants of a float model with the model itself."""

    def __init__(self, calibrated: CalibratedModel, chunks: Chunks) -> None:
        self.model, self.chunks = calibrated.model, chunks
        probes = [v for node in self.model.graph for v in node.outputs if v.name in calibrated.request.network.probes]
        visible = [*self.model.graph.outputs, *probes]
        self._judged = list(dict.fromkeys(map(judged_tensor, visible)))
        self._logits = {value.name for value in self._judged if value not in visible}

    def of_models(self, models: Sequence[onnx.ModelProto], *, optimize: bool = True) -> list[OutputError]:
        """Whole models with the same inputs."""
        probes = [name_of(value) for value in self._judged]
        return self._measure([], [self.chunks.open(model, probes, optimize=optimize).call for model in models])

    def of_encodings(self, group: Group, encodings: Sequence[Encoding]) -> list[OutputError]:
        """One group rounded in each of these ways, and all else in float."""
        value = [member for member in group.members if _first_input(member) not in group.members][-1]
        nodes, name = self._after([value]), name_of(value)
        results = [each for each in self._judged if each.producer() in nodes]
        rest: Variant = (
            self.chunks.open(qdq_model(extract(self.model, nodes, results), {}, {})).call if results else dict
        )

        def rounded(encoding: Encoding) -> Variant:
            def variant(tensors: Tensors) -> Tensors:
                changed = {name: encoding.dequantize(encoding.quantize(tensors[name]))}
                return changed | rest(tensors | changed) if results else changed

            return variant

        return self._measure([value, *free_inputs(nodes)], [rounded(encoding) for encoding in encodings])

    def _after(self, values: Iterable[ir.Value]) -> list[ir.Node]:
        changed, nodes = set(values), []
        for node in self.model.graph:
            if not changed.isdisjoint(reads(node)):
                nodes.append(node)
                changed.update(node.outputs)
        return nodes

    def _measure(self, needed: Sequence[ir.Value], variants: Sequence[Variant]) -> list[OutputError]:
        exposed = dict.fromkeys(value for value in (*self._judged, *needed) if value.producer())
        reference = self.chunks.open(extract(self.model, list(self.model.graph), exposed))

        def one(index: int) -> Array:
            feeds = self.chunks.feeds(index)
            exact = feeds | reference.call(feeds)
            errors = [self._powers(exact, exact | variant(exact)) for variant in variants]
            return np.array([self._powers(exact, None), *errors])

        powers = np.array(list(self.chunks.map(one)))  # Chunk, variant, output.
        relative = (powers[:, 1:] / np.maximum(powers[:, 0].sum(axis=0), 1e-30)).sum(axis=2)
        return [OutputError(np.nan_to_num(each, nan=np.inf)) for each in relative.T]

    def _powers(self, exact: Tensors, other: Tensors | None) -> list[float]:
        """Of each judged tensor's error, or of the tensor itself."""
        powers = []
        for name in map(name_of, self._judged):
            values = np.asarray(exact[name])
            if values.dtype.kind not in "fiub" or values.size == 0:
                powers.append(0.0)
                continue
            values = values.astype(np.float64)
            if other is not None and np.shape(other[name]) == values.shape:  # Else the whole output counts as lost.
                values = values - other[name]
            powers.append(
                float(np.sum((values - values.mean(-1, keepdims=True) if name in self._logits else values) ** 2))
            )
        return powers


def judged_tensor(output: ir.Value) -> ir.Value:
    """A classifier is judged on its logits: probabilities move only for the few samples near a boundary."""
    producer = output.producer()
    if producer is None or not is_op(producer, "Softmax") or len(output.shape or ()) != 2:
        return output
    logits = required(producer, 0)
    return logits if is_op(logits.producer(), "Gemm") else output


def _first_input(value: ir.Value) -> ir.Value | None:
    producer = value.producer()
    return producer.inputs[0] if producer else None
