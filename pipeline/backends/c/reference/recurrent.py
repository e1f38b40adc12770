"""The reference's recurrent layers. Each step works on every sequence at once."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pipeline.backends.c import float_math
from pipeline.backends.c import program as ops
from pipeline.backends.c.program import Activation, Cell, FloatRows, Projection
from pipeline.backends.c.reference.arithmetic import centred, float_products, round_shift
from pipeline.recipe.spec import Array

_ONE = 2**16
_LIMIT = 2**28


def in_integers(op: ops.Recurrent, sequence: Array, initial: Array, given_cells: Array, table: Array) -> Array:
    state, states = centred(initial, op.inputs[1]), []
    cells = float_math.clamp(given_cells * np.float32(_ONE), -_LIMIT, _LIMIT).astype(np.int64)
    for heard in _project(op.input, centred(sequence, op.inputs[0])):
        state, cells = _integer_step(op, table, _gates(heard, state), state, cells)
        state = np.minimum(state, 32767)
        states.append(state + op.output.zero_point)
    return np.array([*states, (cells >> 16) + 32768, cells & 0xFFFF] if op.cell is Cell.LSTM else states)


def _gates(rows: Array, state: Array) -> Array:
    """As (gates, sequences, units)."""
    return rows.reshape(len(state), -1, state.shape[1]).swapaxes(0, 1)


def _integer_step(op: ops.Recurrent, table: Array, heard: Array, state: Array, cells: Array) -> tuple[Array, Array]:
    def tangent(x: Array) -> Array:
        return _sigmoid(table, 2 * x) - _ONE // 2

    recalled = _gates(_project(op.recurrent, state), state)
    both = heard + recalled
    if op.cell is Cell.RNN:
        return round_shift(tangent(both[0]), op.headroom), cells
    if op.cell is Cell.LSTM:
        enter, leave, keep = _sigmoid(table, both[:3])
        cells = round_shift(keep * cells, 16) + round_shift(enter * 2 * tangent(both[3]), 16)
        cells = np.clip(cells, -_LIMIT, _LIMIT)
        return round_shift(round_shift(leave * tangent(cells), 16), op.headroom), cells
    update, reset = _sigmoid(table, both[:2])
    if op.cell is Cell.GRU:
        memory = _gates(_project(op.recurrent, round_shift(reset * state, 16)), state)[2]
    else:
        memory = round_shift(reset * recalled[2], 16)
    candidate = round_shift(tangent(heard[2] + memory), op.headroom)
    return candidate + round_shift(update * (state - candidate), 16), cells


def _project(projection: Projection, x: Array) -> Array:
    # These sums are far below 2^53, so float64 holds them exactly and lets BLAS do the work.
    accumulator = (x.astype(np.float64) @ projection.weights.T.astype(np.float64)).astype(np.int64)
    scaled = round_shift(accumulator * projection.factors, projection.shift) + projection.bias
    return np.asarray(np.clip(scaled, -_LIMIT, _LIMIT))


def _sigmoid(table: Array, x: Array) -> Array:
    entries, past = np.divmod(np.minimum(np.abs(x), 16 * _ONE - 1), 2**11)
    left, right = table[entries].astype(np.int64), table[entries + 1].astype(np.int64)
    result: Array = _ONE // 2 + np.sign(x) * (left + round_shift((right - left) * past, 11))
    return result


def in_floats(op: ops.FloatRecurrent, sequence: Array, state: Array, cells: Array) -> Array:
    states = []
    for x in sequence:
        state, cells = _float_step(op, _gates(_float_project(op.input, x), state), state, cells)
        states.append(state)
    return np.array([*states, cells] if op.cell is Cell.LSTM else states)


def _float_step(op: ops.FloatRecurrent, heard: Array, state: Array, cells: Array) -> tuple[Array, Array]:
    def fire(activation: Activation, x: Array) -> Array:
        return _activate(activation, float_math.clamp(x, -op.clip, op.clip))

    recalled = _gates(_float_project(op.recurrent, state), state)
    both = heard + recalled
    gate: Callable[[Array], Array] = partial(fire, op.activations[0])
    if op.cell is Cell.RNN:
        return gate(both[0]), cells
    if op.cell is Cell.LSTM:

        def peeping(index: int, at: Array) -> Array:
            return gate(both[index] if op.peepholes is None else both[index] + op.peepholes.reshape(3, -1)[index] * at)

        enter = peeping(0, cells)
        cells = (1 - enter if op.coupled else peeping(2, cells)) * cells + enter * fire(op.activations[1], both[3])
        return peeping(1, cells) * _activate(op.activations[2], cells), cells
    update, reset = gate(both[:2])
    if op.cell is Cell.GRU:
        memory = _gates(_float_project(op.recurrent, reset * state), state)[2]
    else:
        memory = reset * recalled[2]
    candidate = fire(op.activations[1], heard[2] + memory)
    return candidate + update * (state - candidate), cells


def _float_project(rows: FloatRows, x: Array) -> Array:
    sums = float_products(x, rows.weights)
    projected: Array = (sums if rows.scales is None else sums * rows.scales) + rows.bias
    return projected


def _activate(activation: Activation, x: Array) -> Array:
    if activation.function != "mul":
        return float_math.UNARY[activation.function](x)
    line = x * np.float32(activation.slope) + np.float32(activation.offset)
    return float_math.clamp(line, activation.low, activation.high)
