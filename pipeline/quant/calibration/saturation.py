"""Activation functions that go flat. Values beyond the flat ends need no part of a range."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import attributes_of, constant, is_op, operand
from pipeline.ops.base import OPEN, Ends
from pipeline.ops.table import operator
from pipeline.recipe.spec import Array


def saturated(value: ir.Value, values: Array) -> Array:
    """`values` clamped as far as no reader of the tensor could tell."""
    ends = _ends(value)
    return values if ends is OPEN else np.clip(values, *(np.asarray(end, np.float32) for end in ends))


def limits(value: ir.Value, *, visible: bool) -> tuple[float, float]:
    """A range never needs to pass these. Nor may it: runtimes fuse a Clip only into a range that lies inside it."""
    producer = value.producer()
    made = _by_rule(producer, operator(producer).bounds) if producer else OPEN
    read = OPEN if visible else _ends(value)
    return float(max(np.min(made[0]), np.min(read[0]))), float(min(np.max(made[1]), np.max(read[1])))


def _ends(value: ir.Value) -> Ends:
    uses = list(value.uses())
    if len(uses) != 1 or uses[0].idx != 0 or value.is_graph_output():
        return OPEN
    reader = uses[0].node
    gain = constant(operand(reader, 1)) if is_op(reader, "Mul") else None
    if gain is not None and gain.ndim <= len(value.shape or ()) and np.all(gain > 0):
        ends = _ends(reader.outputs[0])
        return ends if ends is OPEN else (ends[0] / gain, ends[1] / gain)
    return _by_rule(reader, operator(reader).flat_beyond)


def _by_rule(node: ir.Node, rule: Callable[..., Ends] | None) -> Ends:
    return rule(attributes_of(node), *map(constant, node.inputs[1:])) if rule else OPEN
