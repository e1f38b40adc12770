"""Spells out the float constants that operators imply.

tract makes them in float32 even in a half-float node, and then refuses the model.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from pipeline.model.editing import Editor, attribute, constant, node_key, operand, required, size_along


def spell_out(node: ir.Node, editor: Editor) -> None:
    if node.op_type in _REWRITES:
        _REWRITES[node.op_type](node, editor)


def _gemm_factors(node: ir.Node, editor: Editor) -> None:
    """`alpha * A * B + beta * C` as a plain product followed by Mul and Add."""
    alpha, beta, bias = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0), operand(node, 2)
    if (alpha == 1 and bias is None) or (node.version or 0) < 11:  # Older ones must have a bias.
        return
    name, result = node_key(node), node.outputs[0]

    def times(value: ir.Value, factor: float) -> ir.Value:
        if factor == 1:
            return value
        scalar = editor.initializer(node, f"{name}/factor", np.array(factor, np.float32))
        return editor.insert(node, "Mul", [value, scalar], f"{name}/scaled")

    layout = {key: attribute(node, key, 0) for key in ("transA", "transB")}
    product = editor.insert(node, "Gemm", [required(node, 0), required(node, 1)], f"{name}/product", layout)
    product.shape = result.shape
    total = times(product, alpha)
    if bias is not None:
        total = editor.insert(node, "Add", [total, times(bias, beta)], f"{name}/sum")
    result.replace_all_uses_with(total, replace_graph_outputs=True)
    assert node.graph is not None
    node.graph.remove(node, safe=True)
    total.name = name


def _initial_state(node: ir.Node, editor: Editor) -> None:
    states = [5, 6] if node.op_type == "LSTM" else [5]
    missing = [index for index in states if operand(node, index) is None]
    recurrence = constant(node.inputs[2])
    if not missing or recurrence is None:
        return
    zeros = _zero_state(node, editor, directions=recurrence.shape[0], width=recurrence.shape[2])
    node.resize_inputs(max(len(node.inputs), states[-1] + 1))
    for index in missing:
        node.replace_input_with(index, zeros)


def _zero_state(node: ir.Node, editor: Editor, directions: int, width: int) -> ir.Value:
    name, data = f"{node_key(node)}/initial", required(node, 0)
    batch_axis = 0 if attribute(node, "layout", 0) else 1  # The same in the input and in the state.
    others = [directions, width]
    if (batch := size_along(data, batch_axis)) is not None:
        return editor.initializer(node, name, np.zeros(np.insert(others, batch_axis, batch), np.float32))

    def sizes(operator: str, inputs: list[ir.Value], **attributes: int) -> ir.Value:
        value = editor.insert(node, operator, inputs, f"{name}/{operator}", attributes)
        value.type, value.shape = ir.TensorType(ir.DataType.INT64), None
        return value

    parts = [editor.initializer(node, f"{name}/size", np.array([size], np.int64)) for size in others]
    axis = editor.initializer(node, f"{name}/axis", np.array([batch_axis], np.int64))
    parts.insert(batch_axis, sizes("Gather", [sizes("Shape", [data]), axis]))
    zeros = sizes("ConstantOfShape", [sizes("Concat", parts, axis=0)])
    zeros.type = ir.TensorType(ir.DataType.FLOAT)
    return zeros


_REWRITES: dict[str, Callable[[ir.Node, Editor], None]] = {
    "Gemm": _gemm_factors,
    **dict.fromkeys(["GRU", "LSTM", "RNN"], _initial_state),
}
