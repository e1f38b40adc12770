"""The arithmetic that the reference's operations share."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pipeline.backends.c.float_math import clamp
from pipeline.backends.c.program import Requantize, Tensor, Window
from pipeline.recipe.spec import Array

FAR = 2**20
_MOST_PRODUCTS = 2**20
"""Held at once."""


def centred(quantized: Array, tensor: Tensor) -> Array:
    return quantized.astype(np.int64) - tensor.zero_point


def round_shift(values: Array, shift: int) -> Array:
    rounded: Array = (values + (1 << shift >> 1)) >> shift
    return rounded


def requantized(accumulator: Array, requantize: Requantize, factors: Array, output: Tensor) -> Array:
    if factors.dtype == np.float32:
        scaled = accumulator.astype(np.float32) * factors
        if output.encoding is None:
            return scaled
        steps = np.rint(clamp(scaled, -FAR, FAR))
    else:
        steps = round_shift(accumulator * factors, requantize.shift)
    quantized: Array = np.clip(steps + output.zero_point, requantize.low, requantize.high)
    return quantized


def along(values: Array, axis: int | None, rank: int) -> Array:
    return values.reshape([-1 if each == axis else 1 for each in range(rank)])


def sliding(image: Array, window: Window, output: Tensor) -> Array:
    """(images, channels, rows, columns, kernel rows, kernel columns), padded with zeros."""
    needed = [(output.shape[2 + i] - 1) * window.strides[i] + window.extent(i) for i in (0, 1)]
    pads = [(window.before[i], max(needed[i] - window.before[i] - image.shape[2 + i], 0)) for i in (0, 1)]
    padded = np.pad(image, [(0, 0), (0, 0), *pads])[:, :, : needed[0], : needed[1]]
    every = sliding_window_view(padded, (window.extent(0), window.extent(1)), axis=(2, 3))
    (stride_y, stride_x), (dilation_y, dilation_x) = window.strides, window.dilations
    chosen: Array = every[:, :, ::stride_y, ::stride_x, ::dilation_y, ::dilation_x]
    return chosen


def float_products(rows: Array, weights: Array) -> Array:
    """`rows @ weights.T` for stacks of matrices, with each float32 sum taken from left to right."""
    weights = weights.astype(np.float32)[..., None, :, :]
    step = max(_MOST_PRODUCTS // weights.size, 1)
    pieces = (rows[..., first : first + step, None, :] * weights for first in range(0, rows.shape[-2], step))
    return np.concatenate([np.add.accumulate(each, axis=-1)[..., -1] for each in pieces], axis=-2)
