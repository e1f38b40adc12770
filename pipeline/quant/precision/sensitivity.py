"""Sensitivity analysis: the output error that each rounded tensor and each layer's weights cause alone.

One copy of the float model has a switch at every rounding, so that a measurement loads nothing. Whole stretches are
measured first, and only those with much error are divided.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, constant, name_of, node_key, operand, remove_unused, required
from pipeline.ir.extract import extract
from pipeline.model.parts import Part
from pipeline.qgraph.encoding import Assignment, Encoding, Mode
from pipeline.qgraph.onnx_layers import row_peaks
from pipeline.qgraph.qdq import qdq_model
from pipeline.quant.calibration.calibrated import CalibratedModel
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.calibration.trials import judged_tensor
from pipeline.quant.strategy import NODE_TIME
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.targets.measures.fidelity import Fidelity

_WORK = 5e10  # Multiply-adds in all.
_FEWEST_MEASUREMENTS = 24
_NODES_AN_OUTPUT = 200  # Judging one takes as long as running this many.
_MOST_SAMPLES = 48
_NEGLIGIBLE = 1e-3  # Of the whole error.


@dataclass(frozen=True)
class Rounding:
    name: str
    """A group, a dynamic layer's input, or the key of a layer."""
    of_weights: bool = False


def sensitivities(calibrated: CalibratedModel, assignment: Assignment, chunks: Chunks) -> dict[Rounding, float]:
    """Error power over signal power, summed over the outputs' parts. The largest comes first."""
    switched = _Switched(calibrated, assignment)
    each = chunks.cost + NODE_TIME * (len(switched.model.graph) + _NODES_AN_OUTPUT * len(switched.model.graph.outputs))
    roundings = switched.roundings
    chunks = chunks.first(int(np.clip(_WORK / each / max(len(roundings), 1), 1, _MOST_SAMPLES)))
    measure = _Measure(calibrated, switched, chunks)
    count = min(max(int(_WORK / each / chunks.sample_count), _FEWEST_MEASUREMENTS), 2 * len(roundings))
    if len(roundings) <= count:
        errors = {one: measure([one]) for one in chunks.progress(roundings, "Ranking layers", len(roundings))}
    else:
        errors = _by_halving(roundings, measure, count, chunks)
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


def _by_halving(roundings: list[Rounding], measure: "_Measure", count: int, chunks: Chunks) -> dict[Rounding, float]:
    total = measure(roundings)
    stretches, single = [(-total, 0, len(roundings))], []
    for _ in chunks.progress(range(count // 2), "Ranking layers", count // 2):
        if stretches and -stretches[0][0] > _NEGLIGIBLE * total:
            _, start, stop = heapq.heappop(stretches)
            for low, high in ((start, (start + stop) // 2), ((start + stop) // 2, stop)):
                half = (-measure(roundings[low:high]), low, high)
                heapq.heappush(stretches, half) if high - low > 1 else single.append(half)
    return {one: -error / (high - low) for error, low, high in stretches + single for one in roundings[low:high]}


class _Switched:
    """The float model, with each rounding as an input that can be given either value."""

    def __init__(self, calibrated: CalibratedModel, assignment: Assignment) -> None:
        self.model = ir.serde.deserialize_model(qdq_model(assignment.model, {}, {}))
        self.off: Tensors = {}
        self.on: dict[Rounding, Tensors] = {}
        self._editor = editor = Editor(self.model)
        # A group is rounded where it starts: its other members only move those values.
        starts = {name_of(v): g.name for g in calibrated.placement.groups for v in g.members if _starts(v, g.members)}
        starts |= {f"{name}/split": name for name in calibrated.splits}
        for value in self.model.graph.inputs[:]:
            self._activation(value, starts, assignment)
        for node in editor.nodes():
            if layer := assignment.layers.get(node_key(node)):
                bias = layer.real_bias(assignment.activations.get(name_of(required(node, 0))))
                rounded = {index: weights.dequantize() for index, weights in layer.weights.items()}
                self._weights(node, rounded | ({} if bias is None else {2: bias}))
                if layer.mode.is_dynamic:
                    self._dynamic(node, layer.mode)
            for value in node.outputs if node.graph is self.model.graph else ():
                self._activation(value, starts, assignment)
        self.model.graph.sort()
        remove_unused(self.model, calibrated.request.network.probes)

    @property
    def roundings(self) -> list[Rounding]:
        return list(self.on)

    def _input(self, rounding: Rounding, off: Array, on: Array) -> ir.Value:
        kind = ir.TensorType(ir.DataType.from_numpy(off.dtype))
        value = ir.Value(name=self._editor.fresh("switch"), type=kind, shape=ir.Shape(off.shape))
        self.model.graph.inputs.append(value)
        self.off[name_of(value)], self.on.setdefault(rounding, {})[name_of(value)] = off, on
        return value

    def _weights(self, node: ir.Node, rounded: dict[int, Array]) -> None:
        for index, values in rounded.items():
            if (exact := constant(operand(node, index))) is not None:
                node.replace_input_with(index, self._input(Rounding(node_key(node), True), exact, values))

    def _op(self, op_type: str, *inputs: ir.Value | float, outputs: int = 1) -> Sequence[ir.Value]:
        graph = self.model.graph
        given = [
            each
            if isinstance(each, ir.Value)
            else self._editor.initializer(graph[0], "number", np.array(each, np.float32))
            for each in inputs
        ]
        results = [ir.Value(name=self._editor.fresh(op_type)) for _ in range(outputs)]
        graph.append(ir.node(op_type, given, outputs=results))
        return results

    def _either(self, name: str, exact: ir.Value, rounded: ir.Value) -> ir.Value:
        switch = self._input(Rounding(name), np.array(False), np.array(True))
        return self._op("Where", switch, rounded, exact)[0]

    def _activation(self, value: ir.Value, starts: dict[str, str], assignment: Assignment) -> None:
        name, uses = name_of(value), list(value.uses())
        encoding: Encoding | None = assignment.activations.get(name)
        if encoding is None or name not in starts:
            return
        steps = self._op("Round", *self._op("Div", self._op("Clip", value, *encoding.range)[0], encoding.scale))[0]
        result = self._either(starts[name], value, self._op("Mul", steps, encoding.scale)[0])
        for use in uses:
            use.node.replace_input_with(use.idx, result)
        if value.producer():
            value.name, result.name = result.name, name
            for index in [index for index, output in enumerate(self.model.graph.outputs) if output is value]:
                self.model.graph.outputs[index] = result

    def _dynamic(self, node: ir.Node, mode: Mode) -> None:
        source = required(node, 0)
        peaks = row_peaks(self._editor, node, source) if mode is Mode.PER_TOKEN else None
        even = self._op("Div", source, peaks)[0] if peaks else source
        rounded = self._op("DequantizeLinear", *self._op("DynamicQuantizeLinear", even, outputs=3))[0]
        node.replace_input_with(
            0, self._either(name_of(source), source, self._op("Mul", rounded, peaks)[0] if peaks else rounded)
        )


def _starts(value: ir.Value, members: Sequence[ir.Value]) -> bool:
    producer = value.producer()
    return producer is None or producer.inputs[0] not in members


class _Measure:
    def __init__(self, calibrated: CalibratedModel, switched: _Switched, chunks: Chunks) -> None:
        network, model = calibrated.request.network, switched.model
        judged = {name_of(judged_tensor(value)): name_of(value) for value in calibrated.model.graph.outputs}
        self._parts = {name: network.parts(name) if name == output else None for name, output in judged.items()}
        self._parts |= {name: (Part(""),) for name in (*network.probes, *network.state.values())}
        self._session = chunks.open(extract(model, list(model.graph), model.graph.outputs), self._parts, optimize=False)
        self._switched, self._chunks = switched, chunks
        self._feeds = [chunks.feeds(index) | switched.off for index in range(len(chunks))]
        self._exact = self._run({})

    def _run(self, changes: Tensors) -> list[Tensors]:
        return list(self._chunks.map(lambda index: self._session.call(self._feeds[index] | changes)))

    def __call__(self, roundings: Sequence[Rounding]) -> float:
        results = self._run({name: on for each in roundings for name, on in self._switched.on[each].items()})
        total = 0.0
        for name, parts in self._parts.items():
            fidelity = Fidelity(parts or ())
            for pair in ((exact[name], result[name]) for exact, result in zip(self._exact, results, strict=True)):
                if isinstance(pair[0], np.ndarray) and pair[0].dtype.kind == "f":
                    # Logits count only against each other.
                    fidelity.add(*(each if parts else each - each.mean(-1, keepdims=True) for each in pair))
            found = fidelity.result()
            figures = [part["sqnr_db"] for part in found["parts"]] or [found["sqnr_db"]]
            total += sum(10 ** (-each / 10) for each in figures if each is not None)
        return total
