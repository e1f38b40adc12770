"""Pools and reductions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipeline.backends.tflite.lower.builder import Builder
from pipeline.backends.tflite.lower.formats import NoIntegerFormError
from pipeline.backends.tflite.lower.pointwise import Real, combined, real
from pipeline.backends.tflite.lower.views import View, framed
from pipeline.backends.tflite.lower.windows import NHWC, overhangs, own_padding, planar_window, planes, windowed
from pipeline.ops.base import UnsupportedError
from pipeline.ops.pointwise import Operand
from pipeline.ops.windows import Sizes, Window
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Node
from pipeline.recipe.spec import Array

_LOWEST = float(np.finfo(np.float32).min)


def max_pool(b: Builder, node: Node) -> View:
    source = planes(b.view(node.inputs[0]))
    return _pooled(b, "MAX_POOL_2D", source, planar_window(node), _LOWEST).reshaped(b.shape(node))


def average_pool(b: Builder, node: Node) -> View:
    """The kernel leaves its own padding out of the count, and counts what was padded before it."""
    source, window = planes(b.view(node.inputs[0])), planar_window(node)
    source = source if b.result_encoding(node, [source]) else b.converted(source, None)
    counts_padding, sizes = bool(node.attributes.get("count_include_pad")), source.shape[2:]
    pads = not counts_padding and own_padding(window, sizes) is not None
    gains = np.ones(1) if pads else np.prod(window.kernel) / _counts(window, sizes, counts_padding)
    if source.encoding and np.any(gains != 1):
        raise NoIntegerFormError
    result = _pooled(b, "AVERAGE_POOL_2D", source, window, 0.0, pads=pads)
    result = combined(b, "MUL", [result, View.of(b.constant(gains))]) if np.any(gains != 1) else result
    return result.reshaped(b.shape(node))


def _counts(window: Window, sizes: Sizes, counts_padding: bool) -> Array:
    """What ONNX divides each window's sum by."""
    found = []
    for axis, (before, _) in enumerate(overhangs(window, sizes)):
        starts = np.arange(window.size[axis]) * window.strides[axis] - before
        low, high = (-before, sizes[axis] + window.after[axis]) if counts_padding else (0, sizes[axis])
        found.append(np.minimum(starts + window.kernel[axis], high) - np.maximum(starts, low))
    return np.outer(*found)


def _pooled(b: Builder, code: str, source: View, window: Window, filler: float, *, pads: bool = True) -> View:
    if max(window.dilations) > 1:
        raise UnsupportedError("it is dilated")
    tensor, padding = windowed(b, source, window, filler, pads=pads)
    options = {"padding": padding, "strideH": window.strides[0], "strideW": window.strides[1]}
    options |= {"filterHeight": window.kernel[0], "filterWidth": window.kernel[1]}
    shape = (*source.shape[:2], *window.size)
    return View.of(b.move(code, tensor, [], framed(shape, NHWC, 1), **options), shape, NHWC)


def reduction(b: Builder, node: Node) -> View:
    source, kind = b.view(node.inputs[0]), node.operator.removeprefix("Reduce")
    axes = _axes(b, node, len(source.shape))
    if kind in ("Max", "GlobalMaxPool"):
        result = _largest(b, source, axes)
    elif kind in ("Mean", "GlobalAveragePool"):
        out = b.result_encoding(node, [source])
        result = reduced(b, "MEAN", b.suited(source, out), axes, out)
    else:
        result = _IN_FLOAT[kind](real(b, node.inputs[0]), axes).view
    return result.reshaped(b.shape(node))


def _axes(b: Builder, node: Node, rank: int) -> list[int]:
    if node.operator.startswith("Global"):
        return list(range(2, rank))
    listed = b.given(node, 1)
    axes = node.attributes.get("axes", [] if listed is None else listed.tolist())
    return [axis % rank for axis in axes or ([] if node.attributes.get("noop_with_empty_axes") else range(rank))]


def _largest(b: Builder, source: View, axes: Sequence[int]) -> View:
    if len(source.shape) in (3, 4) and sorted(axes) == list(range(2, len(source.shape))):
        source = planes(source)
        return _pooled(b, "MAX_POOL_2D", source, Window(source.shape[2:], (1, 1), (1, 1), (0, 0), (0, 0), (1, 1)), 0.0)
    return reduced(b, "REDUCE_MAX", b.narrow(source), axes)


def reduced(b: Builder, code: str, source: View, axes: Sequence[int], out: Encoding | None = None) -> View:
    """The axes stay, with a size of 1."""
    if source.tensor.dtype != "float32" and not source.encoding:
        raise UnsupportedError(f"it works on {source.tensor.dtype}")
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
    if shape == source.shape:
        return source
    frame = source.frame()
    places = [place for place, axis in enumerate(frame) if axis is None or axis in axes]
    tensor, sizes = b.placed(source, frame), framed(shape, frame, 1)
    return View.of(
        b.emit(code, [tensor, places], sizes, out or tensor.encoding or "float32", keepDims=True), shape, frame
    )


def over(code: str, x: Real, axes: Sequence[int]) -> Real:
    return replace(x, view=reduced(x.builder, code, x.view, axes))


def _log_sum_exp(x: Operand, axes: Sequence[int]) -> Operand:
    peak: Operand = over("REDUCE_MAX", x, axes)
    total: Operand = over("SUM", np.exp(x - peak), axes)
    return np.log(total) + peak


_IN_FLOAT: Mapping[str, Callable[[Operand, Sequence[int]], Operand]] = {
    "Sum": lambda x, axes: over("SUM", x, axes),
    "Min": lambda x, axes: over("REDUCE_MAX", x * -1, axes) * -1,
    "SumSquare": lambda x, axes: over("SUM", x * x, axes),
    "L1": lambda x, axes: over("SUM", x.apply("abs", x), axes),
    "L2": lambda x, axes: x.apply("sqrt", over("SUM", x * x, axes)),
    "LogSum": lambda x, axes: x.apply("log", over("SUM", x, axes)),
    "LogSumExp": _log_sum_exp,
}
REDUCTIONS = ("GlobalAveragePool", "GlobalMaxPool", *(f"Reduce{kind}" for kind in ("Max", "Mean", *_IN_FLOAT)))
