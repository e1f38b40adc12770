"""Convolutions and matrix products."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipeline.backends.tflite.lower.builder import Builder
from pipeline.backends.tflite.lower.formats import NoIntegerFormError
from pipeline.backends.tflite.lower.layout import along, joined, padded
from pipeline.backends.tflite.lower.pointwise import combined
from pipeline.backends.tflite.lower.views import View, merged, positions
from pipeline.backends.tflite.lower.windows import (
    NHWC,
    SAME,
    VALID,
    Filter,
    by_position,
    convolved,
    planar_window,
    planes,
)
from pipeline.ops.base import UnsupportedError
from pipeline.ops.windows import Window
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Clamp, Node
from pipeline.recipe.spec import Array


def conv(b: Builder, node: Node) -> View:
    source, out = _source(b, node, 0)
    window = planar_window(node)
    filter_ = _filter(b, node, 1, out, lambda weights: weights.reshape(*weights.shape[:2], *window.kernel))
    return _grouped(b, node, planes(source), filter_, window, out).reshaped(b.shape(node))


def conv_transpose(b: Builder, node: Node) -> View:
    source, out = _source(b, node, 0)
    window, groups = planar_window(node), node.attributes.get("group", 1)

    def by_output(weights: Array) -> Array:
        grouped = weights.reshape(groups, -1, weights.shape[1], *window.kernel).swapaxes(1, 2)
        return grouped.reshape(-1, *grouped.shape[2:])

    filter_ = _filter(b, node, 1, out, by_output)
    if window.strides == (1, 1):  # That is a convolution, which has quicker kernels and more forms.
        before = tuple(extent - 1 - crop for extent, crop in zip(window.extents, window.before, strict=True))
        filter_, window = replace(filter_, weights=filter_.weights[..., ::-1, ::-1]), replace(window, before=before)
        return _grouped(b, node, planes(source), filter_, window, out).reshaped(b.shape(node))
    parts = [_spread(b, *each, window, out, node.clamp) for each in _groups(b, planes(source), filter_, groups)]
    return joined(b, parts, 1).reshaped(b.shape(node))


def product(b: Builder, node: Node) -> View:
    """Gemm and MatMul."""
    given, (left, right) = node.attributes, node.inputs[:2]
    if given.get("transA") or given.get("alpha", 1) != 1 or given.get("beta", 1) != 1:
        raise UnsupportedError("it scales or transposes a computed operand")
    if right in b.known and b.known[right].ndim == 2:
        source, out = _source(b, node, 0)
        filter_ = _filter(b, node, 1, out, np.asarray if given.get("transB") else np.transpose)
        return _dense(b, source, filter_, out, node.clamp).reshaped(b.shape(node))
    if left in b.known and b.known[left].ndim == 2 and len(shape := b.view(right).shape) > 1 and not given:
        (source, out), swapped = _source(b, node, 1), (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
        result = _dense(b, b.transposed(source, swapped), _filter(b, node, 0, out, np.asarray), out, node.clamp)
        return b.transposed(result, swapped)
    return _of_activations(b, node)


def _source(b: Builder, node: Node, index: int) -> tuple[View, Encoding | None]:
    source = b.view(node.inputs[index])
    out = b.result_encoding(node, [source]) if node.layer else None
    return b.suited(source, out), out


def _filter(b: Builder, node: Node, index: int, out: Encoding | None, by_output: Callable[[Array], Array]) -> Filter:
    layer, bias = node.layer, b.given(node, 2) if node.addend is None else node.addend
    if layer is None:
        weights, scales = by_output(np.asarray(b.given(node, index))), None
    else:
        own = layer.weights[index]
        weights = by_output(own.values if out else own.dequantize())
        scales = np.resize(own.scale, len(weights) if own.scale.size > 1 else 1)
        if layer.bias is not None:
            bias = layer.bias * scales.astype(np.float64) * b.plan.activations[node.inputs[0]].scale
    if bias is not None and bias.size not in (1, len(weights)):
        raise UnsupportedError("it has a bias for each row")
    return Filter(weights, scales if out else None, np.resize(0.0 if bias is None else bias, len(weights)))


def _grouped(b: Builder, node: Node, source: View, filter_: Filter, window: Window, out: Encoding | None) -> View:
    """One layer for each group, since few of TFLite's optimized kernels take groups."""
    groups = node.attributes.get("group", 1)
    parts = _groups(b, source, filter_, 1 if groups == source.shape[1] else groups)
    return joined(b, [convolved(b, *each, window, out, node.clamp) for each in parts], 1)


def _groups(b: Builder, source: View, filter_: Filter, count: int) -> list[tuple[View, Filter]]:
    source = View.of(b.placed(source, NHWC), source.shape, NHWC)
    inputs, outputs = source.shape[1] // count, len(filter_.weights) // count
    return [
        (along(b, source, 1, range(i * inputs, (i + 1) * inputs)), filter_.rows(range(i * outputs, (i + 1) * outputs)))
        for i in range(count)
    ]


def _spread(b: Builder, source: View, filter_: Filter, window: Window, out: Encoding | None, clamp: Clamp) -> View:
    """The kernel has no dilation and no output padding, so taps of zero stand for both."""
    lead, trail = ([max(-crop, 0) for crop in side] for side in (window.before, window.after))
    kernel = [sum(each) for each in zip(lead, window.extents, trail, strict=True)]
    weights = np.zeros((*filter_.weights.shape[:2], *kernel), filter_.weights.dtype)
    rows, columns = (slice(a, a + n, gap) for a, n, gap in zip(lead, window.extents, window.dilations, strict=True))
    weights[..., rows, columns] = filter_.weights
    crops = [(max(before, 0), max(after, 0)) for before, after in zip(window.before, window.after, strict=True)]
    axes = list(zip(source.shape[2:], window.strides, kernel, crops, strict=True))
    same = all(sum(crop) == taps - step and crop[0] == sum(crop) // 2 for _, step, taps, crop in axes)
    size = window.size if same else tuple((count - 1) * step + taps for count, step, taps, _ in axes)
    tensor, sizes = b.placed(source, NHWC), (source.shape[0], *size, len(weights))
    taps, bias = replace(filter_, weights=np.moveaxis(weights, 1, -1)).tensors(b, tensor)
    options = {"padding": SAME if same else VALID, "strideH": window.strides[0], "strideW": window.strides[1]}
    # Earlier runtimes ignore an activation function on this operator.
    result = b.clamped(b.emit("TRANSPOSE_CONV", [sizes, taps, tensor, bias], sizes, out or "float32", **options), clamp)
    whole = View.of(result, (sizes[0], sizes[3], *size), NHWC)
    return whole if same else padded(b, whole, [(0, 0), (0, 0), *((-before, -after) for before, after in crops)])


def _dense(b: Builder, source: View, filter_: Filter, out: Encoding | None, clamp: Clamp) -> View:
    (*leading, depth), count = source.shape, len(filter_.weights)
    source = source.reshaped((math.prod(leading), depth))
    if axes := source.by_axis():
        places = positions(axes[1])
        if places.max() < depth:  # After a Flatten of channels that lie last, the weights move and not the values.
            filter_ = replace(filter_, weights=filter_.weights[:, np.argsort(places)])
            source = replace(source, runs=merged([*axes[0], (depth, 1)]))
    if filter_.scales is not None and filter_.scales.size > 1:
        # Earlier runtimes would apply a FULLY_CONNECTED's first scale to every channel.
        return View.of(by_position(b, source, filter_, out, clamp), (*leading, count))
    tensor, sizes = b.ordered(source), (source.shape[0], count)
    result = b.fuse("FULLY_CONNECTED", [tensor, *filter_.tensors(b, tensor)], sizes, out or "float32", clamp)
    return View.of(result, (*leading, count))


def _of_activations(b: Builder, node: Node) -> View:
    operands, shape, biases = list(map(b.view, node.inputs[:2])), b.shape(node), list(filter(None, node.inputs[2:]))
    for index, weights in node.layer.weights.items() if node.layer else ():
        operands[index] = View.of(b.constant(weights.dequantize()))
    out = b.result_encoding(node, operands)
    if out and biases:
        raise NoIntegerFormError
    left, right = (b.suited(each, out) for each in operands)
    right = b.transposed(right, (1, 0)) if node.attributes.get("transB") else right
    left, right = left.aligned(2), right.reshaped((*right.shape, 1)) if len(right.shape) == 1 else right
    rank = max(len(left.shape), len(right.shape))
    left, right = left.aligned(rank), right.aligned(rank)
    sizes = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    flipped = b.transposed(right, (*range(rank - 2), rank - 1, rank - 2))
    adjoint = flipped.is_plain and not right.is_plain
    inputs = [b.ordered(left), b.ordered(flipped if adjoint else right)]
    result = b.emit("BATCH_MATMUL", inputs, sizes, out or "float32", adjY=adjoint)
    if biases:
        return combined(b, "ADD", [View.of(result, shape), b.converted(b.view(biases[0]), None)], None, node.clamp)
    return View.of(b.clamped(result, node.clamp), shape)
