"""A GRU, as one forward integer GRU for each direction and each sequence in the batch."""

import math

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower.builder import Builder, Node, Symbol
from pipeline.backends.c.lower.encode import encoded
from pipeline.backends.c.lower.layers import weights_of
from pipeline.backends.c.program import Projection, Tensor
from pipeline.backends.c.requantization import fixed_point
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.encoding import Weights
from pipeline.recipe.spec import Array

_ONE = 2**16
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_SIGMOID = np.rint(np.tanh(np.arange(513) / 64) * _ONE / 2).astype(np.uint16)


def gru(builder: Builder, node: Node) -> list[Symbol]:
    x, batch_first = builder.integer(node.input(0)), bool(node.attributes.get("layout"))
    x = builder.transpose(x, (1, 0, 2)) if batch_first else x
    _require_plain(node, x.shape[0])
    directions = _BACKWARDS[node.attributes.get("direction", "forward")]
    initial = _initial_state(builder, node, (len(directions), x.shape[1], weights_of(node, 2).values.shape[2]))
    sequences, finals = [], []
    for direction, backwards in enumerate(directions):
        order = slice(None, None, -1 if backwards else 1)
        ordered = builder.slice(x, {0: order})
        batch = [_run(builder, node, ordered, initial, direction, sample) for sample in range(x.shape[1])]
        states = builder.concatenate(batch, 2)
        sequences.append(builder.slice(states, {0: order}))
        finals.append(builder.reshape(builder.slice(states, {0: slice(-1, None)}), states.shape[1:]))
    every, last = builder.concatenate(sequences, 1), builder.concatenate(finals, 0)
    return (
        [builder.transpose(every, (2, 0, 1, 3)), builder.transpose(last, (1, 0, 2))] if batch_first else [every, last]
    )


def _require_plain(node: Node, steps: int) -> None:
    activations = [name.lower() for name in node.attributes.get("activations", [])]
    if "clip" in node.attributes or activations != ["sigmoid", "tanh"] * (len(activations) // 2):
        raise UnsupportedError("it has a clip or activations of its own, and C has sigmoid and tanh")
    if any(length != steps for length in node.integers(4)):
        raise UnsupportedError("its sequences differ in length")


def _initial_state(builder: Builder, node: Node, shape: tuple[int, ...]) -> Tensor:
    given, encoding = node.inputs[5] if len(node.inputs) > 5 else None, node.planned.state
    if encoding is None:
        raise UnsupportedError("its state stays in float")
    if given is None:
        return builder.expand(builder.constant(np.zeros(()), encoding), shape)
    state = encoded(builder, given, encoding)
    return builder.transpose(state, (1, 0, 2)) if node.attributes.get("layout") else state


def _run(builder: Builder, node: Node, x: Tensor, initial: Tensor, direction: int, sample: int) -> Tensor:
    """Every state of one sequence in one direction, as (steps, 1, 1, units)."""
    steps, units, own = x.shape[0], initial.shape[2], slice(sample, sample + 1)
    sequence = builder.reshape(builder.slice(x, {1: own}), (steps, x.shape[2]))
    state = builder.reshape(builder.slice(initial, {0: slice(direction, direction + 1), 1: own}), (units,))
    bias = node.constant(3)
    biases = np.zeros((2, 3 * units)) if bias is None else bias[direction].reshape(2, -1)
    op = ops.Gru(
        (sequence, state),
        builder.new((steps, units), initial.encoding),
        _projection(weights_of(node, 1), direction, x, biases[0]),
        _projection(weights_of(node, 2), direction, initial, biases[1]),
        headroom=15 + round(math.log2(initial.scale)),
        linear_before_reset=bool(node.attributes.get("linear_before_reset")),
        sigmoid=_SIGMOID,
    )
    return builder.reshape(builder.emit(op), (steps, 1, 1, units))


def _projection(weights: Weights, direction: int, x: Tensor, bias: Array) -> Projection:
    rows = weights.values[direction]
    factors = np.resize(weights.scale.astype(np.float64), len(rows)) * x.scale * _ONE
    multipliers, shift = fixed_point(factors, x.reach * np.abs(rows.astype(np.int64)).sum(axis=1))
    return Projection(rows, multipliers, shift, np.rint(np.clip(bias * _ONE, -(2**28), 2**28)).astype(np.int32))
