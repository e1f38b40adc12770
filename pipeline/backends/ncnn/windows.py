"""Layers with weights or a sliding window. The numbers are ncnn's parameter ids."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline.backends.ncnn.lowering import Lowering
from pipeline.backends.ncnn.net import FEATURE_MASK, Blob, Integers, Value
from pipeline.ops.base import UnsupportedError
from pipeline.ops.windows import Window
from pipeline.qgraph.plan import Node
from pipeline.recipe.spec import Array

_NO_WINOGRAD = 1 << 6
_WINOGRAD_GAIN = 576
"""F(4, 3) in integers carries each sum at 24 x 24 times its value, in 32 bits."""


def convolution(low: Lowering, node: Node) -> Blob:
    """One plain layer for each group: ncnn's grouped int8 kernel has one scale a group, and mispacks some widths."""
    weights, bias = _parameters(low, node)
    channels, groups = len(weights), node.attributes.get("group", 1)
    integers, dims = _integers(low, node, channels), low.planes(node.outputs[0])
    source = low.blob(node.inputs[0], low.planes(node.inputs[0]))
    if groups == 1 or groups == channels == source.dims[0]:
        return _convolution(low, node, node.key, source, weights, bias, integers)
    parts, inputs, outputs = [], source.dims[0] // groups, channels // groups
    for index in range(groups):
        name, rows = f"{node.key}/{index}", slice(index * outputs, (index + 1) * outputs)
        span: dict[int, Value] = {9: [index * inputs], 10: [(index + 1) * inputs], 11: [0]}
        own = low.net.add("Crop", f"{name}/input", [source], (inputs, *source.dims[1:]), span)
        share = integers and Integers(integers.values[rows], integers.weight_scales[rows], integers.input_scale)
        parts.append(_convolution(low, node, name, own, weights[rows], None if bias is None else bias[rows], share))
    return low.net.add("Concat", node.key, parts, dims, {0: 0})


def _convolution(
    low: Lowering, node: Node, name: str, source: Blob, weights: Array, bias: Array | None, integers: Integers | None
) -> Blob:
    channels, depthwise = len(weights), weights.shape[1] < source.dims[0]
    params = _convolution_params(node, weights) | {0: channels} | ({7: channels} if depthwise else {})
    if integers and weights.shape[2:] == (3, 3) and _overflows_winograd(integers.values):
        params[FEATURE_MASK] = _NO_WINOGRAD
    dims = (channels, *low.planes(node.outputs[0])[1:])
    blob = low.net.add("ConvolutionDepthWise" if depthwise else "Convolution", name, [source], dims, params)
    _attach(low, weights, bias, integers, bias_key=5)
    return blob


def transposed_convolution(low: Lowering, node: Node) -> Blob:
    """Always in float: ncnn has no int8 for it."""
    weights, bias = _parameters(low, node)
    given = node.attributes
    group, dims, window = given.get("group", 1), low.planes(node.outputs[0]), _window(node)
    extra_rows, extra_columns = _pair([max(-crop, 0) for crop in window.after], 0)
    params = _convolution_params(node, weights) | {0: dims[0], 7: group, 18: extra_columns, 19: extra_rows}
    source = low.blob(node.inputs[0], low.planes(node.inputs[0]))
    blob = low.net.add("DeconvolutionDepthWise" if group > 1 else "Deconvolution", node.key, [source], dims, params)
    _attach(low, weights.reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2), bias, None, bias_key=5)
    return blob


def inner_product(low: Lowering, node: Node) -> Blob:
    weights, bias = _parameters(low, node)
    given = node.attributes
    if weights.ndim != 2 or given.get("transA") or given.get("alpha", 1) != 1 or given.get("beta", 1) != 1:
        raise UnsupportedError("is not a plain product with a matrix")
    transposed = not given.get("transB")
    channels, depth = (weights := weights.T if transposed else weights).shape
    if bias is not None and bias.size not in (1, channels):
        raise UnsupportedError("has a bias for each row")
    if (integers := _integers(low, node, channels)) and transposed:
        integers = Integers(integers.values.T, integers.weight_scales, integers.input_scale)
    rows = math.prod(low.shapes[node.inputs[0]][:-1])
    leading = (rows,) if rows > 1 else ()
    source = low.blob(node.inputs[0], (*leading, depth))
    name = node.key if node.addend is None else node.outputs[0]
    blob = low.net.add("InnerProduct", name, [source], (*leading, channels), {0: channels, 2: weights.size})
    _attach(low, weights, None if bias is None else np.resize(bias, channels), integers, bias_key=1)
    return blob


def pooling(low: Lowering, node: Node) -> Blob:
    given = node.attributes
    source, dims = low.blob(node.inputs[0], low.planes(node.inputs[0])), low.planes(node.outputs[0])
    params: dict[int, Value] = {0: int("Average" in node.operator)}
    if node.operator.startswith("Global"):
        return low.net.add("Pooling", node.key, [source], dims[:1], params | {4: 1})
    window = _window(node)
    kernel, stride = _pair(window.kernel, 1), _pair(window.strides, 1)
    if max(window.dilations) > 1:
        raise UnsupportedError("is dilated")
    (top, left), declared = _pair(window.before, 0), _pair(window.after, 0)
    # With ceil_mode the last window hangs over the declared padding.
    bottom, right = (
        max(pad, (out - 1) * step + taps - size - before)
        for pad, out, step, taps, size, before in zip(
            declared, dims[1:], stride, kernel, source.dims[1:], (top, left), strict=True
        )
    )
    counts_padding = given.get("count_include_pad", 0)
    if counts_padding and (bottom, right) != declared:
        raise UnsupportedError("combines ceil_mode with count_include_pad")
    params |= {1: kernel[1], 11: kernel[0], 2: stride[1], 12: stride[0], 5: 1, 6: counts_padding}
    return low.net.add("Pooling", node.key, [source], dims, params | {3: left, 13: top, 14: right, 15: bottom})


def scale_channels(low: Lowering, source: Blob, scale: Array, shift: Array) -> Blob:
    blob = low.net.add("Scale", f"{source.name}_scaled", [source], source.dims, {0: len(scale), 1: 1})
    low.net.layers[-1].arrays = (scale, shift)
    return blob


def _parameters(low: Lowering, node: Node) -> tuple[Array, Array | None]:
    weights = low.constant(node, 1)
    assert weights is not None
    return weights, low.constant(node, 2) if node.addend is None else node.addend


def _integers(low: Lowering, node: Node, channels: int) -> Integers | None:
    layer, encoding = node.layer, low.plan.activations.get(node.inputs[0])
    if layer is None or encoding is None:
        return None
    if (encoding.dtype, encoding.zero_point) != ("int8", 0):
        raise UnsupportedError(f"reads {encoding.dtype} with zero point {encoding.zero_point}, not symmetric int8")
    weights = layer.weights[1]
    return Integers(weights.values, np.resize(weights.scale, channels), encoding.scale)


def _attach(low: Lowering, weights: Array, bias: Array | None, integers: Integers | None, bias_key: int) -> None:
    layer = low.net.layers[-1]
    layer.weights, layer.integers = weights, integers
    if bias is not None:
        layer.params[bias_key], layer.arrays = 1, (bias,)


def _overflows_winograd(quantized: Array) -> bool:
    largest_sum = 127 * int(np.abs(quantized.astype(np.int64)).sum(axis=(1, 2, 3)).max())
    return largest_sum * _WINOGRAD_GAIN >= 2**31


def _convolution_params(node: Node, weights: Array) -> dict[int, Value]:
    window = _window(node)
    kernel, stride, dilation = (_pair(each, 1) for each in (window.kernel, window.strides, window.dilations))
    (top, left), (bottom, right) = _pair(window.before, 0), _pair([max(pad, 0) for pad in window.after], 0)
    sizes = {1: kernel[1], 11: kernel[0], 2: dilation[1], 12: dilation[0], 3: stride[1], 13: stride[0]}
    return {**sizes, 4: left, 14: top, 15: right, 16: bottom, 6: weights.size}


def _window(node: Node) -> Window:
    if node.window is None:
        raise UnsupportedError("reads a tensor whose size depends on values")
    return node.window


def _pair(values: Sequence[int], default: int) -> tuple[int, int]:
    """For rows and columns, where a 1-D layer gives only the latter."""
    *_, rows, columns = default, default, *values
    return rows, columns
