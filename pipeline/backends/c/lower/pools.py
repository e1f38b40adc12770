"""Pools, and reductions as pools whose window is the whole of an axis."""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from math import prod

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower import windows
from pipeline.backends.c.lower.builder import Accumulator, Builder, Node, index_of, is_integer
from pipeline.backends.c.lower.real import Real
from pipeline.backends.c.program import Pair, Sizes, Tensor, Window
from pipeline.backends.c.requantization import requantize_to
from pipeline.ops.base import UnsupportedError
from pipeline.ops.pointwise import Operand
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Clamp
from pipeline.recipe.spec import Array

_NEUTRAL = {"add": 0.0, "maximum": float(np.finfo(np.float32).min)}
_GLOBAL = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}


def _sum(rows: Operand) -> Operand:
    return rows.fold("add", [1])


def _log_sum_exp(rows: Operand) -> Operand:
    peak = rows.fold("maximum", [1])
    return np.log(_sum(np.exp(rows - peak))) + peak


_FOLDS: Mapping[str, Callable[[Operand], Real]] = {
    "ReduceSum": _sum,
    "ReduceMean": lambda rows: _sum(rows) / rows.tensor.shape[1],
    "ReduceMax": lambda rows: rows.fold("maximum", [1]),
    "ReduceMin": lambda rows: rows.fold("minimum", [1]),
    "ReduceProd": lambda rows: rows.fold("mul", [1]),
    "ReduceL1": lambda rows: _sum(np.maximum(rows, rows * -1)),
    "ReduceL2": lambda rows: np.sqrt(_sum(rows * rows)),
    "ReduceSumSquare": lambda rows: _sum(rows * rows),
    "ReduceLogSum": lambda rows: np.log(_sum(rows)),
    "ReduceLogSumExp": _log_sum_exp,
}
"""Each reduction in float steps, along the rows of a matrix."""
REDUCTIONS = (*_GLOBAL, *_FOLDS, "ArgMax", "ArgMin")


def max_pool(builder: Builder, node: Node) -> Tensor:
    x = builder.tensor(node.input(0))
    image = windows.as_image(builder, x)
    window, _, size = windows.geometry(node)
    _count_taps(window, size, (0, 0), windows.pair(image.shape[2:], 1))
    if x.encoding:
        pooled = builder.emit(ops.MaxPool((image,), builder.new((*x.shape[:2], *size), x.encoding), window))
    else:
        pooled = _fold_windows(builder, "maximum", image, window, size)
    return builder.reshape(pooled, pooled.shape[: len(x.shape)])


def average_pool(builder: Builder, node: Node) -> Tensor | Accumulator:
    x = builder.tensor(node.input(0))
    image = windows.as_image(builder, x)
    window, after, size = windows.geometry(node)
    height, width = image.shape[2:]
    divisors = _count_taps(window, size, (0, 0), (height, width))
    if node.attributes.get("count_include_pad"):
        start = (-window.before[0], -window.before[1])
        divisors = _count_taps(window, size, start, (height + after[0], width + after[1]))
    shape = (*x.shape[:2], *size)[: len(x.shape)]
    if x.encoding:
        return _window_sums(builder, image, window, divisors, shape)
    sums = _fold_windows(builder, "add", image, window, size)
    divisor = builder.constant(divisors if np.ptp(divisors) else divisors[:1, :1])
    return builder.reshape(builder.float_binary("div", sums, divisor), shape)


def _fold_windows(builder: Builder, function: str, image: Tensor, window: Window, size: Pair) -> Tensor:
    """A pool on floats, such as that of a power before its logarithm: one axis at a time, a step for each tap."""
    for i, axis in enumerate((2, 3)):
        stride, before, length = window.strides[i], window.before[i], image.shape[axis]
        span = (size[i] - 1) * stride + 1
        padded = list(image.shape)
        padded[axis] = max(span - 1 + window.extent(i), before + length)
        if padded[axis] > length:
            place = index_of(4, {axis: slice(before, before + length)})
            image = builder.embed(image, padded, place, _NEUTRAL[function])
        starts = range(0, window.extent(i), window.dilations[i])
        taps = [builder.slice(image, {axis: slice(start, start + span, stride)}) for start in starts]
        image = reduce(partial(builder.float_binary, function), taps)
    return image


def reduction(builder: Builder, node: Node) -> Tensor | Accumulator:
    x, kind = builder.tensor(node.input(0)), _GLOBAL.get(node.operator, node.operator)
    rank = len(x.shape)
    axes = list(range(2, rank)) if node.operator in _GLOBAL else node.integers(1, "axes")
    axes = [node.attributes.get("axis", 0)] if kind.startswith("Arg") else axes
    if not axes and not node.attributes.get("noop_with_empty_axes"):
        axes = list(range(rank))
    axes = sorted(axis % rank for axis in axes)
    kept = [axis for axis in range(rank) if axis not in axes]
    every = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    shape = tuple(every if node.attributes.get("keepdims", 1) else (x.shape[axis] for axis in kept))
    count = prod(x.shape[axis] for axis in axes)
    rows = builder.reshape(builder.transpose(x, (*kept, *axes)), (x.size // count, count))
    if kind.startswith("Arg") or (kind == "ReduceMin" and is_integer(x)):
        index, last = kind.startswith("Arg"), bool(node.attributes.get("select_last_index"))
        output = builder.new((rows.shape[0], 1), None if index else x.encoding)
        return builder.reshape(builder.emit(ops.Extreme((rows,), output, kind.endswith("Min"), index, last)), shape)
    if not is_integer(x) or kind not in ("ReduceMax", "ReduceSum", "ReduceMean"):
        return builder.reshape(_FOLDS[kind](Real(builder, builder.real(rows))).tensor, shape)
    image, window = builder.reshape(rows, (1, *rows.shape, 1)), Window((count, 1))
    if kind == "ReduceMax":
        pooled = ops.MaxPool((image,), builder.new((*image.shape[:2], 1, 1), x.encoding), window)
        return builder.reshape(builder.emit(pooled), shape)
    return _window_sums(builder, image, window, np.array([[1 if kind == "ReduceSum" else count]]), shape)


def _count_taps(window: Window, size: Pair, start: Pair, end: Pair) -> Array:
    """For each output pixel, how many of its window's taps lie from `start` up to `end`."""
    counts = []
    for i in (0, 1):
        corners = np.arange(size[i])[:, None] * window.strides[i] - window.before[i]
        taps = corners + np.arange(window.kernel[i]) * window.dilations[i]
        counts.append(((taps >= start[i]) & (taps < end[i])).sum(axis=1))
    if not all(count.all() for count in counts):
        raise UnsupportedError("one of its windows holds nothing but padding")
    return np.outer(counts[0], counts[1])


def _window_sums(builder: Builder, image: Tensor, window: Window, divisors: Array, shape: Sizes) -> Accumulator:
    distinct, indices = np.unique(divisors, return_inverse=True)
    # The kernel adds raw values to the zero point's share, so the bound is on whole values.
    bounds = np.full(len(distinct), 256**image.itemsize * prod(window.kernel))

    def finish(encoding: Encoding | None, clamp: Clamp) -> Tensor:
        output = builder.new((*image.shape[:2], *divisors.shape), encoding)
        steps = image.scale / distinct
        requantize = requantize_to(output, steps, bounds, clamp, builder.mode, from_bytes=image.itemsize == 1)
        pooled = ops.AveragePool((image,), output, window, indices.reshape(divisors.shape), requantize)
        return builder.reshape(builder.emit(pooled), shape)

    return Accumulator(shape, finish)
