"""Activation functions that go flat. Values beyond the flat ends need no part of a range."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import attributes_of, constant, is_op, operand
from pipeline.ops.base import OPEN, Ends
from pipeline.ops.table import operator
from pipeline.recipe.spec import Array

SURE_LOGIT = 4.0
"""A probability of 0.98."""

_ARRANGING = ("Reshape", "Transpose", "Flatten", "Concat", "Split", "Slice", "Squeeze", "Unsqueeze")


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


def is_score_map(value: ir.Value) -> bool:
    """Whether it holds the logits of a detector's or a segmenter's scores, which go through a Sigmoid and no layer."""

    def past_arranging(start: ir.Value) -> list[ir.Value]:
        arranged = (each for node in start.consumers() if is_op(node, *_ARRANGING) for each in node.outputs)
        return [start, *(end for each in dict.fromkeys(arranged) for end in past_arranging(each))]

    if len(value.shape or ()) != 4:
        return False
    gates = (node for each in past_arranging(value) for node in each.consumers() if is_op(node, "Sigmoid"))
    return any(each.is_graph_output() for gate in gates for each in past_arranging(gate.outputs[0]))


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
