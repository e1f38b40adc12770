"""Moves a model whose layers compute in another float type to float32, the one that the quantizer reads."""

import onnx_ir as ir

from pipeline.ir.editing import Editor, all_values, attribute, constant, operand, set_attributes, stored_as
from pipeline.ops.base import Kind
from pipeline.ops.table import operator

_OTHER_FLOATS = {ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.DOUBLE}
_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")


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
        editor.end_with(value, "Cast", "float32", to=int(dtype)).type = ir.TensorType(dtype)
    _drop_idle_casts(editor)


def _layer_types(model: ir.Model) -> set[ir.DataType | None]:
    layers = (node for node in model.graph.all_nodes() if operator(node).kind is not Kind.KEEPING)
    return {value.dtype for node in layers for index, _ in operator(node).weights if (value := operand(node, index))}


def _retype_value(value: ir.Value) -> None:
    value.dtype = ir.DataType.FLOAT
    if (values := constant(value)) is not None:
        value.const_value = stored_as(values, ir.DataType.FLOAT, value.name)


def _retype_attributes(node: ir.Node, types: set[ir.DataType]) -> None:
    for name, each in list(node.attributes.items()):
        if each.type == ir.AttributeType.INT and name in _TYPE_ATTRIBUTES and each.value in types:
            set_attributes(node, **{name: int(ir.DataType.FLOAT)})
        elif each.type == ir.AttributeType.TENSOR and each.value.dtype in types:
            set_attributes(node, **{name: stored_as(each.value.numpy(), ir.DataType.FLOAT, each.value.name)})


def _cast_input(editor: Editor, value: ir.Value) -> None:
    if uses := list(value.uses()):
        to = {"to": int(ir.DataType.FLOAT)}
        result = editor.insert(editor.model.graph[0], "Cast", [value], f"{value.name}/float32", to)
        result.type = ir.TensorType(ir.DataType.FLOAT)
        for use in uses:
            use.node.replace_input_with(use.idx, result)


def _drop_idle_casts(editor: Editor) -> None:
    for node in editor.nodes("Cast"):
        source = operand(node, 0)
        if source and source.dtype == attribute(node, "to") == ir.DataType.FLOAT:
            node.op_type = "Identity"
            node.attributes.clear()
