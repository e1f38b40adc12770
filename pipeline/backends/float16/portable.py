"""Rewrites that change no value, for half-float nodes that runtimes would trip over.

Most spell out a constant that an operator implies: tract makes those in float32, and then refuses the model.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, attribute, constant, node_key, operand, required, size_along
from pipeline.ops import recurrent


def make_portable(node: ir.Node, editor: Editor) -> None:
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
    editor.take_over(total, node)


def _transpose_before_matmul(node: ir.Node, editor: Editor) -> None:
    """ONNX Runtime 1.24 to 1.32 crashes on a Transpose of batch axes, a Cast and a MatMul in a row.

    On x86 it adds that Cast itself. Transposing under an extra first axis keeps the three apart, where a Reshape to
    the same shape would be optimized away.
    """
    order, result = list(attribute(node, "perm", ())), node.outputs[0]
    before_matmul = any(reader.op_type == "MatMul" for reader in result.consumers())
    if before_matmul and len(order) > 2 and order[0] == 1 and (node.version or 0) >= 13:
        name = node_key(node)
        first = editor.initializer(node, f"{name}/axis", np.zeros(1, np.int64))
        widened = editor.insert(node, "Unsqueeze", [required(node, 0), first], f"{name}/lifted")
        moved = editor.insert(node, "Transpose", [widened], f"{name}/moved", {"perm": [0, *(at + 1 for at in order)]})
        lowered = editor.insert(node, "Squeeze", [moved, first], f"{name}/lowered")
        widened.shape = moved.shape = None
        editor.take_over(lowered, node)


def _recurrent_defaults(node: ir.Node, editor: Editor) -> None:
    recurrence = constant(node.inputs[2])
    if recurrence is None:
        return
    sizes = _Sizes(node, editor)
    batch_axis = 0 if attribute(node, "layout", 0) else 1  # The same in the input and in the state.
    states = [5, 6] if node.op_type == "LSTM" else [5]
    node.resize_inputs(max(len(node.inputs), states[-1] + 1))
    if missing := [index for index in states if node.inputs[index] is None]:
        shape = [sizes.fixed(recurrence.shape[0]), sizes.fixed(recurrence.shape[2])]
        shape.insert(batch_axis, sizes.along(batch_axis))
        zeros = sizes.add("ConstantOfShape", [sizes.add("Concat", shape, axis=0)], ir.DataType.FLOAT)
        for index in missing:
            node.replace_input_with(index, zeros)
    # Without sequence lengths, tract hands this form of GRU to a kernel that knows only float32.
    if attribute(node, "linear_before_reset", 0) and node.inputs[4] is None:
        lengths = sizes.add("Expand", [sizes.along(1 - batch_axis), sizes.along(batch_axis)])
        node.replace_input_with(4, sizes.add("Cast", [lengths], ir.DataType.INT32, to=int(ir.DataType.INT32)))


class _Sizes:
    """Arithmetic on the sizes of a node's first input."""

    def __init__(self, node: ir.Node, editor: Editor) -> None:
        self._node = node
        self._editor = editor

    def fixed(self, size: int) -> ir.Value:
        return self._editor.initializer(self._node, f"{node_key(self._node)}/size", np.array([size], np.int64))

    def along(self, axis: int) -> ir.Value:
        data = required(self._node, 0)
        size = size_along(data, axis)
        if size is not None and size > 0:
            return self.fixed(size)
        return self.add("Gather", [self.add("Shape", [data]), self.fixed(axis)])

    def add(
        self, operator: str, inputs: list[ir.Value], dtype: ir.DataType = ir.DataType.INT64, **attributes: int
    ) -> ir.Value:
        value = self._editor.insert(self._node, operator, inputs, f"{node_key(self._node)}/{operator}", attributes)
        value.type, value.shape = ir.TensorType(dtype), None
        return value


_REWRITES: dict[str, Callable[[ir.Node, Editor], None]] = {
    "Gemm": _gemm_factors,
    "Transpose": _transpose_before_matmul,
    **dict.fromkeys(recurrent.ENTRIES, _recurrent_defaults),
}
