"""Activation functions that go flat. Values beyond the flat ends need no codes."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import attribute, constant, is_op, operand
from pipeline.recipe.spec import Array

Ends: TypeAlias = tuple[Array | float, Array | float]

_OPEN: Ends = (-np.inf, np.inf)


def _hard_sigmoid(node: ir.Node) -> Ends:
    slope, offset = attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
    return (-offset / slope, (1 - offset) / slope) if slope > 0 else _OPEN


def _clip(node: ir.Node) -> Ends:
    low, high = constant(operand(node, 1)), constant(operand(node, 2))
    return -np.inf if low is None else low, np.inf if high is None else high


_FLAT_BEYOND: dict[str, Callable[[ir.Node], Ends]] = {
    "Relu": lambda node: (0.0, np.inf),
    "Clip": _clip,
    "HardSwish": lambda node: (-3.0, np.inf),
    "HardSigmoid": _hard_sigmoid,
    # Within a 16-bit step of their limits.
    "Sigmoid": lambda node: (-12.0, 12.0),
    "Tanh": lambda node: (-6.0, 6.0),
}


def saturated(value: ir.Value, values: Array) -> Array:
    """`values` clamped as far as no reader of the tensor could tell."""
    ends = _ends(value)
    return values if ends is _OPEN else np.clip(values, *(np.asarray(end, np.float32) for end in ends))


def _ends(value: ir.Value) -> Ends:
    uses = list(value.uses())
    if len(uses) != 1 or uses[0].idx != 0 or value.is_graph_output():
        return _OPEN
    reader = uses[0].node
    gain = constant(operand(reader, 1))
    if is_op(reader, "Mul") and gain is not None and gain.ndim <= len(value.shape or ()) and np.all(gain > 0):
        ends = _ends(reader.outputs[0])
        return ends if ends is _OPEN else (ends[0] / gain, ends[1] / gain)
    return _FLAT_BEYOND[reader.op_type](reader) if is_op(reader, *_FLAT_BEYOND) else _OPEN


_YIELDS: dict[str, Callable[[ir.Node], Ends]] = {
    "Clip": _clip,
    "HardSigmoid": lambda node: (0.0, 1.0),
    "HardSwish": lambda node: (-0.375, np.inf),
    "Sigmoid": lambda node: (0.0, 1.0),
    "Softmax": lambda node: (0.0, 1.0),
    "Tanh": lambda node: (-1.0, 1.0),
}


def limits(value: ir.Value, *, visible: bool) -> tuple[float, float]:
    """A range never needs to pass these. Nor may it: runtimes fuse a Clip only into a range that lies inside it."""
    producer = value.producer()
    made = _YIELDS[producer.op_type](producer) if producer and is_op(producer, *_YIELDS) else _OPEN
    read = _OPEN if visible else _ends(value)
    return float(max(np.min(made[0]), np.min(read[0]))), float(min(np.max(made[1]), np.max(read[1])))
