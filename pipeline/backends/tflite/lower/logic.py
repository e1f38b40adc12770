"""Comparisons, choices and casts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from pipeline.backends.tflite.lower.builder import Builder
from pipeline.backends.tflite.lower.formats import stored_type
from pipeline.backends.tflite.lower.pointwise import Real, combined, mapped, real
from pipeline.backends.tflite.lower.views import View
from pipeline.ops.base import UnsupportedError
from pipeline.ops.pointwise import Operand
from pipeline.qgraph.plan import Node

TESTS = {
    **{name: name.upper() for name in ("Equal", "Greater", "Less")},
    **{f"{name}OrEqual": f"{name.upper()}_EQUAL" for name in ("Greater", "Less")},
    "Xor": "NOT_EQUAL",
    **{name: f"LOGICAL_{name.upper()}" for name in ("And", "Or", "Not")},
}
_SPELT: Mapping[str, Callable[..., Operand]] = {
    "Sign": lambda _, x: _chosen(_exceeds(x, 0), 1, _chosen(_exceeds(x * -1, 0), -1, x * 0)),
    "ThresholdedRelu": lambda given, x: _chosen(_exceeds(x, given.get("alpha", 1.0)), x, 0),
    "Mean": lambda _, *operands: reduce(np.add, operands) / len(operands),
}
SPELT = tuple(_SPELT)
_INT32 = 2  # In the schema.
_CASTS = ("int8", "int16", "int32", "float32")


def compare(b: Builder, node: Node) -> View:
    operands = [real(b, name).view for name in node.inputs]
    code = TESTS[node.operator]
    return combined(b, code, operands, "bool") if len(operands) > 1 else mapped(b, code, operands[0])


def where(b: Builder, node: Node) -> View:
    return _chosen(*(real(b, name) for name in node.inputs)).view


def spelt(b: Builder, node: Node) -> View:
    """In the steps of other operators."""
    result: Real = _SPELT[node.operator](node.attributes, *(real(b, name) for name in node.inputs))
    return result.view


def triangle(b: Builder, node: Node) -> View:
    x, diagonal = real(b, node.inputs[0]), b.given(node, 1)
    keep = np.triu if node.attributes.get("upper", 1) else np.tril
    mask = keep(np.ones(x.view.shape[-2:], bool), 0 if diagonal is None else diagonal.item())
    return _chosen(Real(b, View.of(b.constant(mask))), x, 0).view


def _exceeds(x: Real, limit: float) -> Real:
    return Real(x.builder, combined(x.builder, "GREATER", [x.view, _float(x.builder, limit)], "bool"))


def _chosen(condition: Real, first: Operand, second: Operand) -> Real:
    b = condition.builder
    operands = [_float(b, first), _float(b, second)]
    if operands[0].tensor.dtype != "float32":
        raise UnsupportedError(f"it chooses between values of {operands[0].tensor.dtype}")
    return Real(b, combined(b, "SELECT_V2", [condition.view, *operands]))


def _float(b: Builder, operand: Operand) -> View:
    return operand.view if isinstance(operand, Real) else View.of(b.constant(np.array(operand, np.float32)))


def cast(b: Builder, node: Node) -> View:
    source, wanted = b.view(node.inputs[0]), stored_type(b.plan.edges[node.outputs[0]].dtype)
    if wanted == ("float32" if source.encoding else source.tensor.dtype):
        return source
    source = b.converted(source, None)  # That also reads uint8, which has the encoding of its own values.
    tensor = source.tensor
    if wanted == "bool":
        return combined(b, "NOT_EQUAL", [source, View.of(b.constant(np.zeros(1, tensor.dtype)))], "bool")
    if tensor.dtype not in (*_CASTS, "bool") or wanted not in _CASTS:
        raise UnsupportedError(f"it casts {tensor.dtype} to {wanted}")
    return replace(source, tensor=b.emit("CAST", [tensor], tensor.shape, wanted))


def arg_extreme(b: Builder, node: Node) -> View:
    if node.attributes.get("select_last_index"):
        raise UnsupportedError("it picks the last of equal values")
    tensor = b.ordered(b.narrow(b.view(node.inputs[0])))
    axis = node.attributes.get("axis", 0) % len(tensor.shape)
    code, sizes = f"ARG_{node.operator[3:].upper()}", tensor.shape[:axis] + tensor.shape[axis + 1 :]
    return View.of(b.emit(code, [tensor, [axis]], sizes, "int32", outputType=_INT32), b.shape(node))
