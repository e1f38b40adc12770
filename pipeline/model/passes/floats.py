"""Moves a model whose layers compute in another float type to float32, the one that the quantizer reads."""

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, all_values, attribute, constant, name_of, operand, set_attributes
from pipeline.ops.base import Kind
from pipeline.ops.table import operator
from pipeline.recipe.spec import Array

_OTHER_FLOATS = {ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.DOUBLE}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")
_FLOAT32_LIMIT = float(np.finfo(np.float32).max)


def to_float32(editor: Editor) -> None:
    """Inputs and outputs keep their types, behind casts. A type that no layer computes in is left alone."""
    model = editor.model
    types = {each for each in _layer_types(model) if each is not None and each in _OTHER_FLOATS}
    if not types:
        return
    inputs = {value: value.dtype for value in model.graph.inputs if value.dtype in types}
    outputs = {value: value.dtype for value in model.graph.outputs if value.dtype in types and value not in inputs}
    for value in all_values(model):
        if value.dtype in types and value not in inputs:
            _retype_value(value)
    for node in editor.nodes():
        _retype_attributes(node, types)
    for value in inputs:
        _cast_input(editor, value)
    for value, dtype in outputs.items():
        _cast_output(editor, value, dtype)
    _drop_idle_casts(editor)


def _layer_types(model: ir.Model) -> set[ir.DataType | None]:
    layers = (node for node in model.graph.all_nodes() if operator(node).kind is not Kind.KEEPING)
    return {value.dtype for node in layers for index, _ in operator(node).weights if (value := operand(node, index))}


def _narrowed(values: Array, name: str | None) -> ir.TensorProtocol:
    """A mask of the lowest float64 must stay finite."""
    wide = values.astype(np.float64)
    held = np.where(np.isfinite(wide), np.clip(wide, -_FLOAT32_LIMIT, _FLOAT32_LIMIT), wide)
    return ir.tensor(held.astype(np.float32), name=name)


def _retype_value(value: ir.Value) -> None:
    value.dtype = ir.DataType.FLOAT
    if (values := constant(value)) is not None:
        value.const_value = _narrowed(values, value.name)


def _retype_attributes(node: ir.Node, types: set[ir.DataType]) -> None:
    for name, each in list(node.attributes.items()):
        if each.type == ir.AttributeType.INT and name in _TYPE_ATTRIBUTES and each.value in types:
            set_attributes(node, **{name: int(ir.DataType.FLOAT)})
        elif each.type == ir.AttributeType.TENSOR and each.value.dtype in types:
            set_attributes(node, **{name: _narrowed(each.value.numpy(), each.value.name)})


def _cast_input(editor: Editor, value: ir.Value) -> None:
    if uses := list(value.uses()):
        to = {"to": int(ir.DataType.FLOAT)}
        result = editor.insert(editor.model.graph[0], "Cast", [value], f"{value.name}/float32", to)
        result.type = ir.TensorType(ir.DataType.FLOAT)
        for use in uses:
            use.node.replace_input_with(use.idx, result)


def _cast_output(editor: Editor, value: ir.Value, dtype: ir.DataType) -> None:
    graph, name = editor.model.graph, name_of(value)
    value.name = editor.fresh(f"{name}/float32")
    result = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
    graph.append(ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result]))
    for index in [index for index, output in enumerate(graph.outputs) if output is value]:
        graph.outputs[index] = result


def _drop_idle_casts(editor: Editor) -> None:
    for node in editor.nodes("Cast"):
        source = operand(node, 0)
        if source and source.dtype == attribute(node, "to") == ir.DataType.FLOAT:
            node.op_type = "Identity"
            node.attributes.clear()
