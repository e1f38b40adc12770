"""Runs a program in plain NumPy: what the C must match bit for bit. It knows nothing of layout, packing or fusion."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pipeline.backends.c import float_math
from pipeline.backends.c import program as ops
from pipeline.backends.c.float_math import clamp
from pipeline.backends.c.program import Program, Projection, Requantize, Tensor, Window
from pipeline.recipe.spec import Array

_ONE = 2**16
_FAR = 2**20


def run_program(program: Program, given: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
    """Every tensor, from the inputs and the state in their own types."""
    values = {tensor: np.asarray(value, tensor.dtype).reshape(tensor.shape) for tensor, value in given.items()}
    with np.errstate(all="ignore"):
        for op in program.ops:
            result = _OPERATIONS[type(op)](op, *(values[tensor] for tensor in op.inputs))
            values[op.output] = np.asarray(result).astype(op.output.dtype).reshape(op.output.shape)
    return values


def _centred(quantized: Array, tensor: Tensor) -> Array:
    return quantized.astype(np.int64) - tensor.zero_point


def _round_shift(values: Array, shift: int) -> Array:
    rounded: Array = (values + (1 << shift >> 1)) >> shift
    return rounded


def _requantized(accumulator: Array, requantize: Requantize, factors: Array, output: Tensor) -> Array:
    if factors.dtype == np.float32:
        scaled = accumulator.astype(np.float32) * factors
        if output.encoding is None:
            return scaled
        steps = np.rint(clamp(scaled, -_FAR, _FAR))
    else:
        steps = _round_shift(accumulator * factors, requantize.shift)
    quantized: Array = np.clip(steps + output.zero_point, requantize.low, requantize.high)
    return quantized


def _along(values: Array, axis: int | None, rank: int) -> Array:
    return values.reshape([-1 if each == axis else 1 for each in range(rank)])


def _windows(image: Array, window: Window, output: Tensor) -> Array:
    """(images, channels, rows, columns, kernel rows, kernel columns), padded with zeros."""
    needed = [(output.shape[2 + i] - 1) * window.strides[i] + window.extent(i) for i in (0, 1)]
    pads = [(window.before[i], max(needed[i] - window.before[i] - image.shape[2 + i], 0)) for i in (0, 1)]
    padded = np.pad(image, [(0, 0), (0, 0), *pads])[:, :, : needed[0], : needed[1]]
    every = sliding_window_view(padded, (window.extent(0), window.extent(1)), axis=(2, 3))
    (stride_y, stride_x), (dilation_y, dilation_x) = window.strides, window.dilations
    chosen: Array = every[:, :, ::stride_y, ::stride_x, ::dilation_y, ::dilation_x]
    return chosen


def _conv(op: ops.Conv, quantized: Array) -> Array:
    # These sums are far below 2^53, so float64 holds them exactly and lets BLAS do the work.
    windows = _windows(_centred(quantized, op.inputs[0]).astype(np.float64), op.window, op.output)
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(quantized), op.groups, op.weights[0].size, -1)
    products = op.weights.reshape(op.groups, -1, op.weights[0].size).astype(np.float64) @ columns
    accumulator = products.astype(np.int64).reshape(op.output.shape) + _along(op.bias, 1, 4)
    return _requantized(accumulator, op.requantize, _along(op.requantize.factors, 1, 4), op.output)


def _average_pool(op: ops.AveragePool, quantized: Array) -> Array:
    accumulator = _windows(_centred(quantized, op.inputs[0]), op.window, op.output).sum(axis=(4, 5))
    return _requantized(accumulator, op.requantize, op.requantize.factors[op.factor_indices], op.output)


def _combine(op: ops.Combine, a: Array, b: Array) -> Array:
    x, y = _centred(a, op.inputs[0]), _centred(b, op.inputs[1])
    accumulator = x * op.weights[0] + y * op.weights[1] if op.weights else x * y
    return _requantized(accumulator, op.requantize, op.requantize.factors, op.output)


def _gate(op: ops.Gate, quantized: Array) -> Array:
    x = _centred(quantized, op.inputs[0])
    bias, slopes, factors = (_along(each, op.axis, x.ndim) for each in (op.bias, op.slopes, op.requantize.factors))
    return _requantized(bias + x * np.clip(x * slopes + op.offset, 0, op.limit), op.requantize, factors, op.output)


def _table(op: ops.Table, quantized: Array) -> Array:
    rows, tables = _along(np.arange(len(op.tables)), op.axis, quantized.ndim), op.tables.astype(np.int64)
    entries, past = np.divmod(quantized.astype(np.int64), 2**op.shift)
    left = tables[rows, entries]
    between: Array = left + _round_shift((tables[rows, entries + (past > 0)] - left) * past, op.shift)
    return between


def _assemble(op: ops.Assemble, *parts: Array) -> Array:
    whole = np.empty(op.output.shape, op.output.dtype)
    for place, part in zip(op.places, parts, strict=True):
        whole[place] = part
    return whole


def _to_quantized(steps: Array, output: Tensor) -> Array:
    highest = 256**output.itemsize - 1 - output.zero_point
    quantized: Array = np.rint(clamp(steps, -output.zero_point, highest)) + output.zero_point
    return quantized


def _split(op: ops.Split, values: Array) -> Array:
    steps = clamp(values / np.float32(op.output.scale), -_FAR, _FAR)
    coarse = np.rint(clamp(steps, op.low, op.high))
    return np.stack(
        [coarse + op.output.zero_point, _to_quantized((steps - coarse) * np.float32(op.gain), op.output)], -1
    )


def _project(projection: Projection, x: Array) -> Array:
    accumulator = projection.weights.astype(np.int64) @ x
    scaled = _round_shift(accumulator * projection.factors, projection.shift) + projection.bias
    return np.asarray(np.clip(scaled, -(2**28), 2**28))


def _sigmoid(table: Array, x: Array) -> Array:
    entries, past = np.divmod(np.minimum(np.abs(x), 16 * _ONE - 1), 2**11)
    left, right = table[entries].astype(np.int64), table[entries + 1].astype(np.int64)
    result: Array = _ONE // 2 + np.sign(x) * (left + _round_shift((right - left) * past, 11))
    return result


def _gru(op: ops.Gru, sequence: Array, initial: Array) -> Array:
    state, states = _centred(initial, op.inputs[1]), []
    for x in _centred(sequence, op.inputs[0]):
        heard, recalled = _project(op.input, x).reshape(3, -1), _project(op.recurrent, state).reshape(3, -1)
        update, reset = _sigmoid(op.sigmoid, heard[:2] + recalled[:2])
        if op.linear_before_reset:
            memory = _round_shift(reset * recalled[2], 16)
        else:
            memory = _project(op.recurrent, _round_shift(reset * state, 16)).reshape(3, -1)[2]
        candidate = _round_shift(_sigmoid(op.sigmoid, 2 * (heard[2] + memory)) - _ONE // 2, op.headroom)
        state = np.minimum(candidate + _round_shift(update * (state - candidate), 16), 32767)
        states.append(state)
    return np.asarray(np.array(states) + op.output.zero_point)


_OPERATIONS: Mapping[type, Callable[..., Any]] = {
    ops.Constant: lambda op: op.values,
    ops.Reshape: lambda op, x: x,
    ops.Expand: lambda op, x: np.broadcast_to(x, op.output.shape),
    ops.Transpose: lambda op, x: x.transpose(op.order),
    ops.Slice: lambda op, x: x[op.index],
    ops.Assemble: _assemble,
    ops.Quantize: lambda op, x: _to_quantized(x / np.float32(op.output.scale), op.output),
    ops.Split: _split,
    ops.Dequantize: lambda op, x: op.inputs[0].encoding.dequantize(x),
    ops.FlipSign: lambda op, x: _centred(x, op.inputs[0]) + op.output.zero_point,
    ops.Conv: _conv,
    ops.MaxPool: lambda op, x: _windows(x, op.window, op.output).max(axis=(4, 5)),
    ops.AveragePool: _average_pool,
    ops.Combine: _combine,
    ops.Gate: _gate,
    ops.Table: _table,
    ops.Gru: _gru,
    ops.FloatUnary: lambda op, x: float_math.UNARY[op.function](x.ravel()),
    ops.FloatBinary: lambda op, a, b: float_math.BINARY[op.function](a, b),
    ops.FloatReduce: lambda op, x: float_math.fold(op.function, x),
    ops.Softmax: lambda op, x: float_math.softmax(x),
}
