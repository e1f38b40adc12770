"""Turns real factors into what the kernels multiply and shift by, in each of N2D2's rescaling modes."""

import math
from dataclasses import replace

import numpy as np

from pipeline.backends.c.program import Requantize, Tensor
from pipeline.backends.c.settings import Rescaling
from pipeline.qgraph.plan import Clamp
from pipeline.recipe.spec import Array

_MOST_SHIFT = 50
_VECTOR_SHIFT = 33
_SHIFT_MANTISSAS = {
    Rescaling.SINGLE_SHIFT: (1.0, 2.0),
    Rescaling.DOUBLE_SHIFT: (1.0, 2.0, *(1 + 2.0**-gap for gap in range(1, 9))),
}


def requantize_to(
    output: Tensor, steps: Array, bounds: Array, clamp: Clamp, mode: Rescaling, *, from_bytes: bool
) -> Requantize:
    """For sums whose unit is worth `steps` and whose size stays within `bounds`, by channel.

    A float output is left unclamped.
    """
    if output.encoding is None:
        return Requantize(steps.astype(np.float32))
    low, high = (int(end) for end in output.encoding.quantize(np.array(clamp, np.float32)))
    # From here on, every sum but zero saturates.
    saturating = 2.0 * 256**output.itemsize
    factors = np.clip(steps / output.scale, -saturating, saturating)
    narrow = from_bytes and output.itemsize == 1 and bounds.max() < 2**31
    if mode is Rescaling.FLOATING_POINT:
        return Requantize(factors.astype(np.float32), 0, low, high, bool(narrow))
    multipliers, shift = fixed_point(factors, bounds, 15 if mode is Rescaling.FIXED_POINT16 else 31)
    exact = Requantize(multipliers, shift, low, high)
    return (narrow and for_32_bits(exact, int(bounds.max()))) or exact


def for_32_bits(requantize: Requantize, bound: int) -> Requantize | None:
    """The same results from 32-bit sums of at most this size, by the high word of a product. None if they overflow."""
    if requantize.factors.dtype == np.float32:
        return replace(requantize, quick=True) if bound < 2**31 else None
    factors, shift = requantize.factors, requantize.shift
    spare = min(31 - int(np.abs(factors).max()).bit_length(), max(_VECTOR_SHIFT - shift, 0))
    left_shift = max(_VECTOR_SHIFT - shift - spare, 0)
    if bound << left_shift >= 2**31:
        return None
    return replace(requantize, factors=factors << spare, shift=shift + spare, quick=True, left_shift=left_shift)


def fixed_point(factors: Array, bounds: Array, bits: int = 31) -> tuple[Array, int]:
    """Multipliers of up to `bits` bits and their common shift. No product with a sum within `bounds` passes 2^62."""
    largest = max(float(np.abs(factors).max()), 2.0**-_MOST_SHIFT)
    if largest >= 2**bits - 1:
        bits = 31
    products = max(float((np.abs(factors) * bounds).max()), 1.0)
    shift = max(min(_floor_log2((2**bits - 1) / largest), _floor_log2(2.0**61 / products), _MOST_SHIFT), 0)
    return np.rint(np.clip(factors * 2.0**shift, 1 - 2**31, 2**31 - 1)).astype(np.int32), shift


def fit_to_shifts(weights: Array, factors: Array, mode: Rescaling) -> Array:
    """What each channel's weights and bias must be multiplied by for its factor to be one shift, or a sum of two.

    Of the neighbouring choices, it takes the one whose weights still fit 8 bits and round best.
    """
    if mode not in _SHIFT_MANTISSAS:
        return np.ones_like(factors)
    rows = weights.reshape(len(weights), -1).astype(np.float64)
    ratios = np.array([2 * np.frexp(factors)[0] / mantissa for mantissa in _SHIFT_MANTISSAS[mode]])
    errors = []
    for ratio in ratios:
        rounded = np.rint(rows * ratio[:, None])
        error = np.square(rounded / ratio[:, None] - rows).sum(axis=1)
        errors.append(np.where((rounded.max(axis=1) > 127) | (rounded.min(axis=1) < -128), np.inf, error.round(6)))
    best: Array = ratios[np.argmin(errors, axis=0), np.arange(len(factors))]
    return best


def _floor_log2(value: float) -> int:
    return math.frexp(value)[1] - 1
