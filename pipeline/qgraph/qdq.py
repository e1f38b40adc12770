"""Writes a plan as a standard ONNX model, with QuantizeLinear and DequantizeLinear around float operators."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import Editor, attribute, for_shipping, is_op, name_of, node_key, remove_unused, required
from pipeline.model.passes.branches import with_branches_restored
from pipeline.model.passes.opsets import with_opset
from pipeline.qgraph.encoding import Encoding, Layer
from pipeline.qgraph.onnx_layers import LayerWriter
from pipeline.qgraph.plan import DOMAIN, Plan

_WIDE_OPSET = 21  # The first with 16-bit and 4-bit quantization.
_JOINED_TO_GEMM = ("Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid", "Softplus", "Softsign", "Tanh")


def to_qdq(plan: Plan) -> onnx.ModelProto:
    """Each tensor's name stays on the value that its readers see."""
    model = qdq_model(
        plan.model, plan.activations, plan.layers, saturation_safe=plan.saturation_safe, integer_io=plan.integer_io
    )
    return with_branches_restored(model)


def stand_in(plan: Plan) -> onnx.ModelProto:
    """The same numbers, for scoring: it takes and gives floats, and its sums cannot saturate."""
    return qdq_model(plan.model, plan.activations, plan.layers)


def qdq_model(
    graph: onnx.ModelProto,
    activations: Mapping[str, Encoding],
    layers: Mapping[str, Layer],
    *,
    saturation_safe: bool = True,
    integer_io: bool = False,
) -> onnx.ModelProto:
    """Encodings and layers that `graph` does not hold are ignored, so it may be a part of the plan's model."""
    model = _in_standard_operators(graph, activations, layers)
    editor = Editor(model)
    writer = LayerWriter(editor, saturation_safe=saturation_safe)
    for node in editor.nodes():
        if layer := layers.get(node_key(node)):
            writer.write(node, layer, activations.get(name_of(required(node, 0))))
    for value in (*model.graph.inputs, *(value for node in list(model.graph) for value in node.outputs)):
        if encoding := activations.get(name_of(value)):
            _write_activation(editor, value, encoding, integer_io)
    _keep_pools_unfused(editor)
    _keep_products_integer(editor)
    remove_unused(model, list(activations))
    return for_shipping(model)


def _keep_pools_unfused(editor: Editor) -> None:
    """ONNX Runtime's integer AveragePool refuses dilations, and divides an overhanging window by its whole size.

    A Sum of one term changes no value, but keeps the runtime from choosing that kernel.
    """
    for node in editor.nodes("AveragePool"):
        overhangs = attribute(node, "ceil_mode", 0) and attribute(node, "count_include_pad", 0)
        if (overhangs or "dilations" in node.attributes) and is_op(required(node, 0).producer(), "DequantizeLinear"):
            node.replace_input_with(0, editor.insert(node, "Sum", [required(node, 0)], f"{node_key(node)}/unfused"))


def _keep_products_integer(editor: Editor) -> None:
    """ONNX Runtime joins a Gemm to the float activation after it, in a float kernel that dequantizes its weights at
    every inference. The same Sum stands between them."""
    for node in editor.nodes("Gemm"):
        reader = editor.sole_reader(node.outputs[0])
        integer = all(is_op(required(node, index).producer(), "DequantizeLinear") for index in (0, 1))
        if integer and reader and is_op(reader, *_JOINED_TO_GEMM):
            after = editor.sole_reader(reader.outputs[0])
            if not (is_op(reader, "Relu") and is_op(after, "QuantizeLinear")):  # That Relu is dropped first.
                reader.replace_input_with(0, editor.insert(reader, "Sum", node.outputs, f"{node_key(node)}/unfused"))


def _in_standard_operators(
    graph: onnx.ModelProto, activations: Mapping[str, Encoding], layers: Mapping[str, Layer]
) -> ir.Model:
    model = ir.serde.deserialize_model(graph)
    _expand_splits(Editor(model))
    unusual = any(each.bits > 8 for each in activations.values()) or any(
        weights.bits <= 4 for layer in layers.values() for weights in layer.weights.values()
    )
    if not unusual or model.opset_imports[""] >= _WIDE_OPSET:
        return model
    return ir.serde.deserialize_model(with_opset(ir.serde.serialize_model(model), _WIDE_OPSET))


def _write_activation(editor: Editor, value: ir.Value, encoding: Encoding, integer_io: bool) -> None:
    graph, name, producer = editor.model.graph, name_of(value), value.producer()
    uses = list(value.uses())
    anchor = producer or graph[0]
    scale = editor.initializer(anchor, f"{name}/s", np.array(encoding.scale, np.float32))
    zero = editor.initializer(anchor, f"{name}/z", np.array(encoding.zero_point, encoding.dtype))
    quantized, result = ir.Value(name=editor.fresh(f"{name}/q")), ir.Value(name=editor.fresh(f"{name}/f"))
    nodes = [ir.node("QuantizeLinear", [value, scale, zero], outputs=[quantized], name=quantized.name)]
    if integer_io and producer is None:
        nodes, quantized, value.type = [], value, zero.type
    nodes.append(ir.node("DequantizeLinear", [quantized, scale, zero], outputs=[result], name=result.name))
    (graph.insert_after if producer else graph.insert_before)(anchor, nodes)
    for use in uses:
        use.node.replace_input_with(use.idx, result)
    if producer is None:
        return
    heir = quantized if integer_io and value.is_graph_output() else result
    value.name, heir.name = heir.name, name
    for index in [index for index, output in enumerate(graph.outputs) if output is value]:
        heir.shape, heir.type = value.shape, zero.type if heir is quantized else value.type
        graph.outputs[index] = heir


def _expand_splits(editor: Editor) -> None:
    """Spell each SplitInput in standard operators."""
    for node in editor.nodes():
        if node.domain == DOMAIN:
            _expand(editor, node)
    editor.model.opset_imports.pop(DOMAIN, None)


def _expand(editor: Editor, node: ir.Node) -> None:
    name, source = node_key(node), required(node, 0)
    step, low, high, gain = (
        editor.initializer(node, f"{name}/{key}", np.array(attribute(node, key), np.float32))
        for key in ("step", "low", "high", "gain")
    )

    def op(op_type: str, *inputs: ir.Value) -> ir.Value:
        return editor.insert(node, op_type, inputs, f"{name}/{op_type}")

    coarse = op("Mul", op("Clip", op("Round", op("Div", source, step)), low, high), step)
    residual = op("Mul", op("Sub", source, coarse), gain)
    both = editor.insert(node, "Concat", [coarse, residual], name, {"axis": attribute(node, "axis")}).producer()
    assert both is not None
    editor.absorb(both, node)
