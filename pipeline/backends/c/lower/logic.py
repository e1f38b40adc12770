"""Comparisons, selections and casts, in float steps. Whole numbers are held as floats, and truth as 0 or 1."""

from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from pipeline.backends.c.lower.builder import Builder, Node, Symbol
from pipeline.backends.c.lower.real import Real
from pipeline.ops.base import Attributes, UnsupportedError
from pipeline.ops.pointwise import Operand


def _less(a: Real, b: Operand) -> Real:
    return a.apply("less", a, b)


def _above(a: Real, b: Operand) -> Real:
    return a.apply("less", b, a)


def _equal(a: Real, b: Operand) -> Real:
    return a.apply("equal", a, b)


def _masked(values: Real, condition: Operand) -> Real:
    """Unlike a product, it leaves nothing of an infinity."""
    return values.apply("mask", values, condition)


def _floor(x: Real) -> Real:
    nearest = x.apply("rint", x)
    below: Real = nearest - _less(x, nearest)
    return below


def _sign(x: Real) -> Real:
    sign: Real = _above(x, 0) - _less(x, 0)
    return sign


def _shrink(attributes: Attributes, x: Real) -> Operand:
    limit = attributes.get("lambd", 0.5)
    return _masked(x - _sign(x) * attributes.get("bias", 0.0), _above(x, limit) + _less(x, -limit))


FUNCTIONS: Mapping[str, Callable[..., Operand]] = {
    "Less": lambda _, a, b: _less(a, b),
    "Greater": lambda _, a, b: _less(b, a),
    "LessOrEqual": lambda _, a, b: a.apply("less_equal", a, b),
    "GreaterOrEqual": lambda _, a, b: a.apply("less_equal", b, a),
    "Equal": lambda _, a, b: _equal(a, b),
    "IsNaN": lambda _, x: 1 - _equal(x, x),
    "Not": lambda _, x: 1 - x,
    "And": lambda _, a, b: a * b,
    "Or": lambda _, a, b: np.maximum(a, b),
    "Xor": lambda _, a, b: 1 - _equal(a, b),
    "Where": lambda _, condition, a, b: _masked(a, condition) + _masked(b, 1 - condition),
    "Round": lambda _, x: x.apply("rint", x),
    "Floor": lambda _, x: _floor(x),
    "Ceil": lambda _, x: _floor(x * -1) * -1,
    "Sign": lambda _, x: _sign(x),
    "ThresholdedRelu": lambda attributes, x: _masked(x, _above(x, attributes.get("alpha", 1.0))),
    "Shrink": _shrink,
    "Mean": lambda _, *operands: reduce(np.add, operands) / len(operands),
}


def select(builder: Builder, node: Node) -> Symbol:
    operands = (Real(builder, builder.real(node.input(index))) for index in range(len(node.inputs)))
    result: Real = FUNCTIONS[node.operator](node.attributes, *operands)
    return result.tensor


def triangle(builder: Builder, node: Node) -> Symbol:
    x, (diagonal, *_) = Real(builder, builder.real(node.input(0))), node.integers(1) or [0]
    keep = np.triu if node.attributes.get("upper", 1) else np.tril
    return _masked(x, keep(np.ones(x.tensor.shape[-2:]), diagonal)).tensor


def cast(builder: Builder, node: Node) -> Symbol:
    source, target = np.dtype(node.source_dtype or "float32"), tensor_dtype_to_np_dtype(node.attributes["to"])
    if target in (np.float32, np.float64) or source == target or (target.kind in "iu" and source.kind == "b"):
        return node.input(0)
    if target.kind in "iu" and source.kind in "iu" and (np.can_cast(source, target) or target in (np.int32, np.int64)):
        return node.input(0)
    x = Real(builder, builder.real(node.input(0)))
    if target.kind == "b":
        return _equal(_equal(x, 0), 0).tensor
    if target.kind in "iu" and source.kind == "f":
        sign = _sign(x)
        whole: Real = _floor(x * sign) * sign
        return whole.tensor
    raise UnsupportedError(f"it casts {source} to {target}", fix="cast to float32, int32, int64 or bool")
