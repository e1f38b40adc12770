"""The float model that goes with a table of scales, and the table applied to it again."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import Editor, along, constant, name_of, node_key, remove_unused, required
from pipeline.ops.table import OPERATORS
from pipeline.qgraph.encoding import Encoding, Weights
from pipeline.qgraph.plan import Node, Plan
from pipeline.recipe.spec import Array
from pipeline.runtime.session import Session


class ReadBack(Session):
    """A float model rounded as a written table says. It stands in for a vendor's runtime, so it is never timed."""

    stand_in = True


def rounded_parameters(plan: Plan, node: Node) -> Iterator[tuple[int, Array]]:
    """A node's parameters on their integer grids, by input index.

    A vendor's tool rounds to nearest, which then lands on the very integers that the plan chose.
    """
    if node.layer is None:
        return
    yield from ((index, weights.dequantize()) for index, weights in node.layer.weights.items())
    if (bias := node.layer.real_bias(plan.activations.get(node.inputs[0]))) is not None:
        yield 2, bias


def rounded_float_model(plan: Plan) -> tuple[onnx.ModelProto, dict[str, Weights]]:
    """The equalized model with its parameters rounded, and the weights by initializer name."""
    model = ir.serde.deserialize_model(plan.model)
    editor, nodes, weights = Editor(model), {node_key(node): node for node in model.graph}, {}
    for node in plan.nodes:
        for index, values in rounded_parameters(plan, node):
            editor.set_constant(nodes[node.key], index, values)
        for index, each in node.layer.weights.items() if node.layer else ():
            weights[name_of(required(nodes[node.key], index))] = each
    remove_unused(model, list(plan.edges))
    return ir.serde.serialize_model(model), weights


def channel_axis(op_type: str, rank: int) -> int:
    """The axis of a node's weights that the vendors' per-channel scales run along: their files do not say."""
    return OPERATORS[op_type].weights[-1][1] % rank


def read_back(
    proto: onnx.ModelProto, activations: Mapping[str, Encoding], weights: Mapping[str, Array], probes: list[str]
) -> ReadBack:
    """The model with its activations rounded to their encodings, and its weights to their scales."""
    model = ir.serde.deserialize_model(proto)
    editor, graph = Editor(model), model.graph
    for name, scale in weights.items():
        value = graph.initializers[name]
        values = np.asarray(constant(value))
        step = along(scale, channel_axis(value.consumers()[0].op_type, values.ndim), values.ndim)
        value.const_value = ir.tensor((np.clip(np.rint(values / step), -128, 127) * step).astype(np.float32), name=name)
    computed = [value for node in graph for value in node.outputs]
    for value in (*graph.inputs, *computed):
        if encoding := activations.get(name_of(value)):
            _round(editor, value, encoding)
    produced = {value.name for node in graph for value in node.outputs}
    return ReadBack(ir.serde.serialize_model(model), [name for name in probes if name in produced], optimize=False)


def save(model: onnx.ModelProto, path: Path) -> None:
    path.write_bytes(model.SerializeToString(deterministic=True))


def _round(editor: Editor, value: ir.Value, encoding: Encoding) -> None:
    """Spelled in arithmetic, because QuantizeLinear takes 16 bits only in recent opsets."""
    graph, name, producer, uses = editor.model.graph, name_of(value), value.producer(), list(value.uses())
    numbers = (encoding.scale, *(limit - encoding.zero_point for limit in encoding.limits))
    scale, low, high = (editor.initializer(graph[0], "rounding", np.array(each, np.float32)) for each in numbers)
    nodes, result = [], value
    for op_type, operands in {"Div": [scale], "Round": [], "Clip": [low, high], "Mul": [scale]}.items():
        output = ir.Value(name=editor.fresh(f"{name}/{op_type}"), type=value.type, shape=value.shape)
        nodes.append(ir.node(op_type, [result, *operands], outputs=[output]))
        result = output
    (graph.insert_after if producer else graph.insert_before)(producer or graph[0], nodes)
    for use in uses:
        use.node.replace_input_with(use.idx, result)
    if producer:
        value.name, result.name = result.name, name
        for index in [index for index, output in enumerate(graph.outputs) if output is value]:
            graph.outputs[index] = result
