"""Runs a program in plain NumPy: what the C must match bit for bit. It knows nothing of layout, packing or fusion."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pipeline.backends.c import float_math
from pipeline.backends.c import program as ops
from pipeline.backends.c.float_math import clamp
from pipeline.backends.c.program import Program, Tensor
from pipeline.backends.c.reference import operators, recurrent
from pipeline.backends.c.reference.arithmetic import FAR, along, centred, requantized, round_shift, sliding
from pipeline.recipe.spec import Array


def run_program(program: Program, given: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
    """Every tensor, from the inputs and the state in their own types."""
    values = {tensor: np.asarray(value, tensor.dtype).reshape(tensor.shape) for tensor, value in given.items()}
    with np.errstate(all="ignore"):
        for op in program.ops:
            result = _OPERATIONS[type(op)](op, *(values[tensor] for tensor in op.inputs))
            values[op.output] = np.asarray(result).astype(op.output.dtype).reshape(op.output.shape)
    return values


def _conv(op: ops.Conv, quantized: Array) -> Array:
    # These sums are far below 2^53, so float64 holds them exactly and lets BLAS do the work.
    windows = sliding(centred(quantized, op.inputs[0]).astype(np.float64), op.window, op.output)
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(quantized), op.groups, op.weights[0].size, -1)
    products = op.weights.reshape(op.groups, -1, op.weights[0].size).astype(np.float64) @ columns
    accumulator = products.astype(np.int64).reshape(op.output.shape) + along(op.bias, 1, 4)
    return requantized(accumulator, op.requantize, along(op.requantize.factors, 1, 4), op.output)


def _average_pool(op: ops.AveragePool, quantized: Array) -> Array:
    accumulator = sliding(centred(quantized, op.inputs[0]), op.window, op.output).sum(axis=(4, 5))
    return requantized(accumulator, op.requantize, op.requantize.factors[op.factor_indices], op.output)


def _combine(op: ops.Combine, a: Array, b: Array) -> Array:
    x, y = centred(a, op.inputs[0]), centred(b, op.inputs[1])
    accumulator = x * op.weights[0] + y * op.weights[1] if op.weights else x * y
    return requantized(accumulator, op.requantize, op.requantize.factors, op.output)


def _gate(op: ops.Gate, quantized: Array) -> Array:
    x = centred(quantized, op.inputs[0])
    bias, slopes, factors = (along(each, op.axis, x.ndim) for each in (op.bias, op.slopes, op.requantize.factors))
    return requantized(bias + x * np.clip(x * slopes + op.offset, 0, op.limit), op.requantize, factors, op.output)


def _table(op: ops.Table, quantized: Array) -> Array:
    rows, tables = along(np.arange(len(op.tables)), op.axis, quantized.ndim), op.tables.astype(np.int64)
    entries, past = np.divmod(quantized.astype(np.int64), 2**op.shift)
    left = tables[rows, entries]
    between: Array = left + round_shift((tables[rows, entries + (past > 0)] - left) * past, op.shift)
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
    steps = clamp(values / np.float32(op.output.scale), -FAR, FAR)
    coarse = np.rint(clamp(steps, op.low, op.high))
    return np.stack(
        [coarse + op.output.zero_point, _to_quantized((steps - coarse) * np.float32(op.gain), op.output)], -1
    )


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
    ops.FlipSign: lambda op, x: centred(x, op.inputs[0]) + op.output.zero_point,
    ops.Conv: _conv,
    ops.MaxPool: lambda op, x: sliding(x, op.window, op.output).max(axis=(4, 5)),
    ops.AveragePool: _average_pool,
    ops.Combine: _combine,
    ops.Gate: _gate,
    ops.Table: _table,
    ops.Leaky: operators.leaky,
    ops.Product: operators.product,
    ops.IntegerSoftmax: operators.softmax,
    ops.Normalize: operators.normalize,
    ops.Resample: operators.resample,
    ops.Gather: operators.gather,
    ops.Extreme: operators.extreme,
    ops.FloatConv: operators.float_conv,
    ops.Recurrent: recurrent.in_integers,
    ops.FloatRecurrent: recurrent.in_floats,
    ops.FloatUnary: lambda op, x: float_math.UNARY[op.function](x.ravel()),
    ops.FloatBinary: lambda op, a, b: float_math.BINARY[op.function](a, b),
    ops.FloatReduce: lambda op, x: float_math.fold(op.function, x),
    ops.Softmax: lambda op, x: float_math.softmax(x),
}
