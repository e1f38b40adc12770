"""The float model that goes with a table of scales, and the table applied to it again."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pipeline.qgraph.plan import Encoding, Layer, Plan, Weights
from pipeline.recipe.spec import Array
from pipeline.runtime.session import Session


class ReadBack(Session):
    """A float model rounded as a written table says. It stands in for a vendor's runtime, so it is never timed."""

    stand_in = True


def layers_of(plan: Plan, model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto, Layer]]:
    for node in model.graph.node:
        if layer := plan.layers.get(next(filter(None, node.output), "")):
            yield node, layer


def rounded_float_model(plan: Plan) -> tuple[onnx.ModelProto, dict[str, Weights]]:
    """The equalized model with each parameter on its integer grid, and the weights by initializer name.

    A vendor's tool rounds to nearest, which then lands on the very integers that the plan chose.
    """
    model = onnx.ModelProto()
    model.CopyFrom(plan.model)
    constants = _Constants(model.graph)
    weights = {}
    for node, layer in layers_of(plan, model):
        for index, each in layer.weights.items():
            weights[constants.assign(node, index, each.dequantize())] = each
        if layer.bias is not None:
            step = np.float32(plan.activations[node.input[0]].scale) * layer.weights[1].scale.reshape(-1)
            constants.assign(node, 2, (layer.bias * np.resize(step, layer.bias.size)).astype(np.float32))
    return model, weights


def channel_axis(node: onnx.NodeProto, rank: int) -> int:
    """The axis of a node's weights that the vendors' per-channel scales run along: their files do not say."""
    return {"ConvTranspose": 1, "MatMul": rank - 1, "GRU": 1, "LSTM": 1}.get(node.op_type, 0)


def read_back(
    model: onnx.ModelProto, activations: Mapping[str, Encoding], weights: Mapping[str, Array], probes: list[str]
) -> ReadBack:
    """Round `model`'s activations to their encodings, and its weights to their scales, in place."""
    _round_weights(model.graph, weights)
    _round_activations(model.graph, activations)
    produced = {name for node in model.graph.node for name in node.output}
    return ReadBack(model, [name for name in probes if name in produced], optimize=False)


def save(model: onnx.ModelProto, path: Path) -> None:
    path.write_bytes(model.SerializeToString(deterministic=True))


def _names(graph: onnx.GraphProto) -> set[str]:
    values = {each.name for each in (*graph.input, *graph.initializer)}
    return values | {name for node in graph.node for name in node.output}


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


class _Constants:
    """Gives one node's input a new value without disturbing other nodes that share the initializer."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._readers = Counter(name for node in graph.node for name in node.input)
        self._taken = _names(graph)

    def assign(self, node: onnx.NodeProto, index: int, values: Array) -> str:
        node.input.extend([""] * (index + 1 - len(node.input)))
        name = str(node.input[index])
        if name in self._tensors and self._readers[name] == 1:
            self._tensors[name].CopyFrom(numpy_helper.from_array(values, name))
            return name
        self._readers[name] -= 1
        node.input[index] = name = _unused(name or f"{node.output[0]}_bias", self._taken)
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name


def _round_weights(graph: onnx.GraphProto, scales: Mapping[str, Array]) -> None:
    readers = {name: node for node in graph.node for name in node.input}
    for tensor in graph.initializer:
        if tensor.name in scales:
            values = numpy_helper.to_array(tensor)
            axis = channel_axis(readers[tensor.name], values.ndim)
            scale = scales[tensor.name].reshape([-1 if each == axis else 1 for each in range(values.ndim)])
            rounded = np.clip(np.rint(values / scale), -128, 127) * scale
            tensor.CopyFrom(numpy_helper.from_array(rounded.astype(np.float32), tensor.name))


def _round_activations(graph: onnx.GraphProto, encodings: Mapping[str, Encoding]) -> None:
    """Spelled in arithmetic, because QuantizeLinear takes 16 bits only in recent opsets."""
    taken = _names(graph)
    nodes: list[onnx.NodeProto] = []

    def constant(value: float) -> str:
        graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), _unused("rounding", taken)))
        return str(graph.initializer[-1].name)

    def round_into(source: str, result: str, encoding: Encoding) -> None:
        scale = constant(encoding.scale)
        low, high = (constant(code - encoding.zero_point) for code in encoding.codes)
        steps, whole, clipped = (_unused(f"{result}/{stage}", taken) for stage in ("steps", "whole", "clipped"))
        nodes.append(helper.make_node("Div", [source, scale], [steps]))
        nodes.append(helper.make_node("Round", [steps], [whole]))
        nodes.append(helper.make_node("Clip", [whole, low, high], [clipped]))
        nodes.append(helper.make_node("Mul", [clipped, scale], [result]))

    given = [each.name for each in (*graph.input, *graph.initializer) if each.name in encodings]
    renamed = {name: _unused(f"{name}/rounded", taken) for name in given}
    for name, rounded in renamed.items():
        round_into(name, rounded, encodings[name])
    for original in graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        node.input[:] = [renamed.get(name, name) for name in node.input]
        nodes.append(node)
        for index, name in enumerate(original.output):
            if name in encodings:
                node.output[index] = _unused(f"{name}/exact", taken)
                round_into(node.output[index], name, encodings[name])
    del graph.node[:]
    graph.node.extend(nodes)
