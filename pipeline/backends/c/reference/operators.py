"""The reference's attention, normalization, resizing, look-ups and float layers."""

import math

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.float_math import clamp
from pipeline.backends.c.reference.arithmetic import along, centred, float_products, requantized, round_shift, sliding
from pipeline.recipe.spec import Array


def leaky(op: ops.Leaky, quantized: Array) -> Array:
    x = centred(quantized, op.inputs[0])
    parameters = op.bias, op.below, op.above, op.requantize.factors
    bias, below, above, factors = (along(each, op.axis, x.ndim) for each in parameters)
    return requantized(bias + x * np.where(x < 0, below, above), op.requantize, factors, op.output)


def product(op: ops.Product, a: Array, b: Array) -> Array:
    sums = centred(a, op.inputs[0]) @ centred(b, op.inputs[1]).swapaxes(1, 2)
    return requantized(sums, op.requantize, op.requantize.factors, op.output)


def softmax(op: ops.IntegerSoftmax, quantized: Array) -> Array:
    below = quantized.max(axis=-1, keepdims=True).astype(np.int64) - quantized
    halvings, fraction = np.divmod(np.minimum(round_shift(below * op.factor, op.shift), 24 << 16), 2**16)
    entries, past = np.divmod(fraction, 2**10)
    left, right = op.powers[entries].astype(np.int64), op.powers[entries + 1]
    weights = (left - round_shift((left - right) * past, 10) + (1 << halvings >> 1)) >> halvings
    shares = round_shift(weights * (2**60 // weights.sum(axis=-1, keepdims=True)), 36)
    return requantized(shares, op.requantize, op.requantize.factors, op.output)


def normalize(op: ops.Normalize, quantized: Array) -> Array:
    fine, count = 16 * quantized.astype(np.int64), quantized.shape[-1]
    centre = (fine.sum(axis=-1, keepdims=True) + count // 2) // count if op.centred else 16 * op.inputs[0].zero_point
    distances = fine - centre
    inverses = [[_inverse_root(int(squares) + op.epsilon)] for squares in np.square(distances).sum(axis=-1)]
    shares = round_shift(distances * np.array(inverses), 36).reshape(-1, len(op.gains), op.run)
    return requantized(shares * op.gains[:, None] + op.bias[:, None], op.requantize, op.requantize.factors, op.output)


def _inverse_root(value: int) -> int:
    doublings = (62 - value.bit_length()) // 2
    return 2**60 // math.isqrt(value << 2 * doublings) << doublings


def resample(op: ops.Resample, quantized: Array) -> Array:
    across = (centred(quantized, op.inputs[0])[..., op.x.positions] * op.x.weights).sum(axis=-1)
    sums = (across[:, :, op.y.positions] * op.y.weights[..., None]).sum(axis=-2)
    return requantized(sums, op.requantize, op.requantize.factors, op.output)


def gather(op: ops.Gather, values: Array, indices: Array) -> Array:
    length = values.shape[1]
    whole = centred(indices if op.inputs[1].encoding else clamp(indices, -length, length), op.inputs[1])
    return np.take(values, np.clip(whole, -length, length - 1), axis=1)


def extreme(op: ops.Extreme, rows: Array) -> Array:
    if not op.index:
        return np.asarray(rows.min(axis=-1) if op.smallest else rows.max(axis=-1))
    ordered = rows[:, ::-1] if op.last else rows
    # Nothing passes a NaN, and a NaN passes nothing.
    contenders = np.where(np.isnan(ordered), np.inf if op.smallest else -np.inf, ordered)
    found = np.where(np.isnan(ordered[:, 0]), 0, (np.argmin if op.smallest else np.argmax)(contenders, axis=-1))
    return rows.shape[-1] - 1 - found if op.last else found


def float_conv(op: ops.FloatConv, image: Array, weights: Array) -> Array:
    images, _, height, width = op.output.shape
    windows = sliding(image, op.window, op.output).reshape(images, op.groups, -1, height, width, *op.window.kernel)
    rows = windows.transpose(1, 0, 3, 4, 5, 6, 2).reshape(op.groups, images * height * width, -1)
    filters = weights.transpose(0, 2, 3, 1).reshape(op.groups, -1, rows.shape[-1])
    sums = float_products(rows, filters).reshape(op.groups, images, height * width, -1).transpose(1, 0, 3, 2)
    sums = sums.reshape(op.output.shape)
    sums = sums if op.scales is None else sums * along(op.scales, 1, 4)
    return sums if op.bias is None else sums + along(op.bias, 1, 4)
