"""GRU, LSTM and RNN, as one forward layer for each direction: in integers where the plan and the cell allow it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower.builder import Builder, Node, Symbol, is_integer
from pipeline.backends.c.lower.encode import encoded
from pipeline.backends.c.lower.pointwise import combined
from pipeline.backends.c.program import LARGEST, Activation, Cell, FloatRows, Projection, Tensor
from pipeline.backends.c.requantization import fixed_point
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.encoding import Encoding

_ONE = 2**16
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_SIGMOID_TABLE = np.rint(np.tanh(np.arange(513) / 64) * _ONE / 2) / _ONE
_SIGMOID, _TANH = Activation("sigmoid"), Activation("tanh")
_USUAL = {"RNN": (_TANH,), "GRU": (_SIGMOID, _TANH), "LSTM": (_SIGMOID, _TANH, _TANH)}
_WHOLE, _FRACTION = Encoding("uint16", 1.0, 2**15), Encoding("uint16", 1 / _ONE, 0)
_BIAS, _LENGTHS, _STATE, _CELLS, _PEEPHOLES = range(3, 8)
"""The node's optional inputs."""


@dataclass(frozen=True)
class _Direction:
    """What one direction's layer is made from."""

    node: Node
    index: int
    activations: tuple[Activation, ...]

    @property
    def cell(self) -> Cell:
        linear = self.node.attributes.get("linear_before_reset")
        return Cell.GRU_LINEAR_BEFORE_RESET if linear else Cell[self.node.operator]

    def rows(self, side: int) -> FloatRows:
        """Side 0 reads the input, and side 1 the state."""
        values, scales = self.node.weights(1 + side)
        weights, bias = values[self.index], self.node.constant(_BIAS)
        own = np.zeros(len(weights)) if bias is None else bias[self.index].reshape(2, -1)[side]
        return FloatRows(weights, None if scales is None else np.resize(scales, len(weights)), own.astype(np.float32))


def recurrent(builder: Builder, node: Node) -> list[Symbol]:
    backwards = _BACKWARDS[node.attributes.get("direction", "forward")]
    usual, given = _USUAL[node.operator], tuple(_activations(node))
    activations = [given[i * len(usual) : (i + 1) * len(usual)] or usual for i in range(len(backwards))]
    encoding = node.planned.state if set(activations) == {usual} and _is_plain(node) else None
    x = _swapped(builder, node, builder.tensor(node.input(0)) if encoding else builder.real(node.input(0)))
    steps = x.shape[0]
    if any(length != steps for length in node.integers(_LENGTHS)):
        raise UnsupportedError("its sequences differ in length")
    shape = (len(backwards), x.shape[1], node.weights(2)[0].shape[2])
    initial = _initial(builder, node, _STATE, shape, encoding)
    cells = _initial(builder, node, _CELLS, shape, None) if node.operator == "LSTM" else initial
    sequences, finals, tails = [], [], []
    for index, reverse in enumerate(backwards):
        order = {0: slice(None, None, -1 if reverse else 1)}
        starts = [builder.reshape(_part(builder, each, index), shape[1:]) for each in (initial, cells)]
        direction = _Direction(node, index, activations[index])
        result = (_in_integers if encoding else _in_floats)(builder, direction, builder.slice(x, order), *starts)
        states = builder.slice(builder.slice(result, {0: slice(steps)}), order)
        sequences.append(builder.reshape(states, (steps, 1, *shape[1:])))
        finals.append(_part(builder, result, steps - 1))
        tails.append([_part(builder, result, row) for row in range(steps, result.shape[0])])
    every = builder.concatenate(sequences, 1)
    last, *planes = (
        _swapped(builder, node, builder.concatenate(each, 0)) for each in (finals, *zip(*tails, strict=True))
    )
    every = builder.transpose(every, (2, 0, 1, 3)) if node.attributes.get("layout") else every
    if encoding and planes:
        whole, fraction = map(builder.reinterpret, planes, (_WHOLE, _FRACTION))
        return [every, last, combined(builder, "Add", whole, fraction)]
    return [every, last, *planes]


def _is_plain(node: Node) -> bool:
    """Whether the integer kernel can take it, given the usual activations."""
    peepholes = node.constant(_PEEPHOLES)
    unusual = "clip" in node.attributes or node.attributes.get("input_forget") or np.any(peepholes)
    return is_integer(node.input(0)) and not unusual and all(node.weights(index)[1] is not None for index in (1, 2))


def _activations(node: Node) -> Iterator[Activation]:
    """Those that have an alpha and a beta take the next of each."""
    alphas, betas = (iter(node.attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta"))
    for name in node.attributes.get("activations", ()):
        match name.lower():
            case "sigmoid" | "tanh" as function:
                yield Activation(function)
            case "relu":
                yield Activation("mul", low=0.0)
            case "hardsigmoid":
                yield Activation("mul", next(alphas, 0.2), next(betas, 0.5), 0.0, 1.0)
            case "affine":
                yield Activation("mul", next(alphas, 1.0), next(betas, 0.0))
            case _:
                raise UnsupportedError(f"it activates by {name}, and C has Sigmoid, Tanh, Relu, HardSigmoid and Affine")


def _swapped(builder: Builder, node: Node, tensor: Tensor) -> Tensor:
    return builder.transpose(tensor, (1, 0, 2)) if node.attributes.get("layout") else tensor


def _part(builder: Builder, tensor: Tensor, index: int) -> Tensor:
    return builder.slice(tensor, {0: slice(index, index + 1)})


def _initial(builder: Builder, node: Node, index: int, shape: tuple[int, ...], encoding: Encoding | None) -> Tensor:
    if (given := node.optional(index)) is None:
        return builder.expand(builder.constant(np.zeros(()), encoding), shape)
    return _swapped(builder, node, encoded(builder, given, encoding) if encoding else builder.real(given))


def _in_integers(builder: Builder, direction: _Direction, x: Tensor, initial: Tensor, cells: Tensor) -> Tensor:
    is_lstm = direction.cell is Cell.LSTM
    op = ops.Recurrent(
        (x, initial, cells if is_lstm else initial, builder.shared(_SIGMOID_TABLE, _FRACTION)),
        builder.new((x.shape[0] + 2 * is_lstm, *initial.shape), initial.encoding),
        direction.cell,
        _projection(direction.rows(0), x),
        _projection(direction.rows(1), initial),
        headroom=15 + round(math.log2(initial.scale)),
    )
    return builder.emit(op)


def _projection(rows: FloatRows, x: Tensor) -> Projection:
    factors = np.asarray(rows.scales, np.float64) * x.scale * _ONE
    multipliers, shift = fixed_point(factors, x.reach * np.abs(rows.weights.astype(np.int64)).sum(axis=1))
    bias = np.rint(np.clip(rows.bias * _ONE, -(2**28), 2**28)).astype(np.int32)
    return Projection(rows.weights, multipliers, shift, bias)


def _in_floats(builder: Builder, direction: _Direction, x: Tensor, initial: Tensor, cells: Tensor) -> Tensor:
    node, is_lstm = direction.node, direction.cell is Cell.LSTM
    op = ops.FloatRecurrent(
        (x, initial, cells if is_lstm else initial),
        builder.new((x.shape[0] + is_lstm, *initial.shape), None),
        direction.cell,
        direction.rows(0),
        direction.rows(1),
        direction.activations,
        peepholes=None,
        coupled=bool(node.attributes.get("input_forget")),
        clip=min(node.attributes.get("clip", LARGEST), LARGEST),
    )
    peepholes = node.constant(_PEEPHOLES)
    return builder.emit(op if peepholes is None else replace(op, peepholes=peepholes[direction.index]))
