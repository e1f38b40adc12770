"""Weights in the order in which the general kernels read them, on every instruction set."""

from dataclasses import dataclass

import numpy as np

from pipeline.backends.c.program import Conv
from pipeline.backends.c.schedule.calls import Data
from pipeline.qgraph.encoding import PAIR_LIMIT, pair_sums
from pipeline.recipe.spec import Array

_BLOCK = 16
"""Q_BLOCK in q_tile.h."""


@dataclass(frozen=True)
class Packed:
    weights: Array
    tap_offsets: Array
    large: bool = False
    """Whether a pair of products with 255 can leave 16 bits."""


def is_depthwise(op: Conv) -> bool:
    return 1 < op.groups == op.inputs[0].shape[1] == op.output.shape[1]


def tap_places(op: Conv, padded_width: int) -> Array:
    """Where each pixel of a window starts in a band, in elements."""
    (rows, columns), (row_gap, column_gap) = op.window.kernel, op.window.dilations
    pixels = np.arange(rows)[:, None] * row_gap * padded_width + np.arange(columns) * column_gap
    places: Array = pixels.ravel() * op.inputs[0].shape[1]
    return places


def input_offsets(op: Conv, padded_width: int, channel_places: Array) -> Array:
    """Where the input of each weight of a filter lies. `channel_places` says where each channel lies in a pixel."""
    offsets: Array = (channel_places[: op.weights.shape[1], None] + tap_places(op, padded_width)).ravel()
    return offsets


def in_quads(weights: Array, offsets: Array) -> tuple[Array, Array]:
    """The starts of runs of four inputs that cover `offsets`, and each filter's weights for those runs."""
    starts = _cover_with_quads(offsets)
    quad = np.searchsorted(starts, offsets, side="right") - 1
    quads = np.zeros((len(weights), len(starts), 4), np.int8)
    quads[:, quad, offsets - starts[quad]] = weights.reshape(len(weights), -1)
    return starts, quads


def pack(op: Conv, padded_width: int, channel_places: Array) -> Packed:
    if is_depthwise(op):
        return Packed(op.weights.reshape(op.groups, -1).T.ravel(), tap_places(op, padded_width).astype(np.int32))
    starts, quads = in_quads(op.weights, input_offsets(op, padded_width, channel_places))
    blocks = [
        group[first : first + _BLOCK].swapaxes(0, 1).ravel()
        for group in np.split(quads, op.groups)
        for first in range(0, len(group), _BLOCK)
    ]
    large = np.abs(pair_sums(quads)).max() > PAIR_LIMIT
    return Packed(np.concatenate(blocks), starts, bool(large))


def _cover_with_quads(offsets: Array) -> Array:
    starts: list[int] = []
    for offset in np.sort(offsets).tolist():
        if not starts or offset >= starts[-1] + 4:
            starts.append(offset)
    return np.array(starts, np.int32)


def bias_for_raw_values(op: Conv) -> Data:
    """Kernels multiply values as they are, or on NEON less 128 in each byte; the bias takes out the difference."""
    x, totals = op.inputs[0], op.weights.sum(axis=(1, 2, 3), dtype=np.int64)
    dtype = np.int32 if op.requantize.quick else np.int64
    flip = 0x80 if x.itemsize == 1 else 0x8080
    plain, flipped = ((op.bias + (shift - x.zero_point) * totals).astype(dtype) for shift in (0, flip))
    return Data(plain, is_weights=True, if_flipped=flipped)
