"""One handler for each ONNX operator that has an ncnn layer. The numbers are ncnn's parameter ids."""

import math
from collections.abc import Callable
from functools import partial
from itertools import permutations

import numpy as np

from pipeline.backends.ncnn import windows
from pipeline.backends.ncnn.lowering import Lowering, mat_dims
from pipeline.backends.ncnn.net import Blob, Dims, Value
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.plan import NO_CLAMP, Node

VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
"""These keep the order of their first input's values, so they need no layer."""

_UNARY = {
    "Abs": 0,
    "Neg": 1,
    "Floor": 2,
    "Ceil": 3,
    "Sqrt": 5,
    "Exp": 7,
    "Log": 8,
    "Sin": 9,
    "Cos": 10,
    "Reciprocal": 15,
}
_BINARY = {"Add": 0, "Sub": 1, "Mul": 2, "Div": 3, "Max": 4, "Min": 5, "Pow": 6}
_REDUCTIONS = {"ReduceSum": 0, "ReduceMean": 3, "ReduceMax": 4, "ReduceMin": 5}
_PAD_MODES = {"constant": 0, "edge": 1, "reflect": 2}
_TAKE_AN_ACTIVATION = {"Convolution", "ConvolutionDepthWise", "InnerProduct"}


def _pointwise(kind: str, params: dict[int, Value], low: Lowering, node: Node) -> Blob:
    source = low.blob(node.inputs[0])
    return low.net.add(kind, node.key, [source], source.dims, params)


def clamped(low: Lowering, source: Blob, node: Node) -> Blob:
    """`source` is the last layer's result. It keeps its name, by which users' code may extract it."""
    if node.clamp == NO_CLAMP:
        return source
    if node.clamp != (0, math.inf):
        return low.net.add("Clip", node.outputs[0], [source], source.dims, dict(enumerate(node.clamp)))
    if low.net.layers[-1].kind not in _TAKE_AN_ACTIVATION:
        return low.net.add("ReLU", node.outputs[0], [source], source.dims)
    low.net.layers[-1].params[9] = 1
    return source


def _leaky_relu(low: Lowering, node: Node) -> Blob:
    return _pointwise("ReLU", {0: node.attributes.get("alpha", 0.01)}, low, node)


def _hard_sigmoid(low: Lowering, node: Node) -> Blob:
    given = node.attributes
    return _pointwise("HardSigmoid", {0: given.get("alpha", 0.2), 1: given.get("beta", 0.5)}, low, node)


def _clip(low: Lowering, node: Node) -> Blob:
    bounds = {key: low.constant(node, key + 1) for key in (0, 1)}
    return _pointwise("Clip", {key: float(each.item()) for key, each in bounds.items() if each is not None}, low, node)


def _prelu(low: Lowering, node: Node) -> Blob:
    slope, shape = low.constant(node, 1), low.shapes[node.inputs[0]]
    assert slope is not None
    if slope.size > 1 and _aligned(slope.shape, len(shape))[1] != slope.size:
        raise UnsupportedError("has slopes along another axis than the channels")
    source = low.blob(node.inputs[0], _by_channel(shape))
    blob = low.net.add("PReLU", node.key, [source], source.dims, {0: slope.size})
    low.net.layers[-1].arrays = (slope,)
    return blob


def _batch_normalization(low: Lowering, node: Node) -> Blob:
    scale, shift, mean, variance = (np.asarray(low.constant(node, index)) for index in (1, 2, 3, 4))
    scale = scale / np.sqrt(variance + np.float32(node.attributes.get("epsilon", 1e-5)))
    source = low.blob(node.inputs[0], _by_channel(low.shapes[node.inputs[0]]))
    return windows.scale_channels(low, source, scale, shift - mean * scale)


def _binary(low: Lowering, node: Node) -> Blob:
    if len(node.inputs) != 2:
        raise UnsupportedError("does not have two inputs")
    (left, right), shape, code = node.inputs, low.shapes[node.outputs[0]], _BINARY[node.operator]
    if right in low.constants and low.constants[right].size == 1:
        return _pointwise("BinaryOp", {0: code, 1: 1, 2: float(low.constants[right].item())}, low, node)
    if low.shapes[left] == low.shapes[right]:
        first = low.blob(left)
        return low.net.add("BinaryOp", node.key, [first, low.blob(right, first.dims)], first.dims, {0: code})
    dims = mat_dims(shape)
    sources = [low.blob(name, _aligned(low.shapes[name], len(dims))) for name in node.inputs]
    return low.net.add("BinaryOp", node.key, sources, dims, {0: code})


def _softmax(low: Lowering, node: Node) -> Blob:
    dims = _around(low.shapes[node.inputs[0]], node.attributes.get("axis", -1))
    return low.net.add("Softmax", node.key, [low.blob(node.inputs[0], dims)], dims, {0: 1, 1: 1})


def _concat(low: Lowering, node: Node) -> Blob:
    shape = low.shapes[node.outputs[0]]
    dims, axis = mat_dims(shape), node.attributes["axis"] % len(shape) - len(shape)
    sources = [low.blob(name, _aligned(low.shapes[name], len(dims))) for name in node.inputs]
    return low.net.add("Concat", node.key, sources, dims, {0: axis % len(dims)})


def _transpose(low: Lowering, node: Node) -> Blob:
    shape = low.shapes[node.inputs[0]]
    order = [axis for axis in node.attributes.get("perm", range(len(shape))[::-1]) if shape[axis] > 1]
    kept = sorted(order)
    if order == kept:
        return low.blob(node.inputs[0])
    source = low.blob(node.inputs[0], mat_dims(tuple(shape[axis] for axis in kept)))
    kind = list(permutations(kept)).index(tuple(order))  # ncnn numbers the orders lexically, outermost axis first.
    return low.net.add("Permute", node.key, [source], tuple(shape[axis] for axis in order), {0: kind})


def _pad(low: Lowering, node: Node) -> Blob:
    pads, value, axes = (low.constant(node, index) for index in (1, 2, 3))
    shape, mode = low.shapes[node.inputs[0]], node.attributes.get("mode", "constant")
    assert pads is not None
    sides = np.zeros((2, len(shape)), int)
    sides[:, slice(None) if axes is None else axes] = pads.reshape(2, -1)
    if mode not in _PAD_MODES or sides.min() < 0:
        raise UnsupportedError("wraps around or crops")
    blob, sizes = low.blob(node.inputs[0]), list(shape)
    for axis in np.flatnonzero(sides.any(axis=0)).tolist():
        source = low.net.reshape(blob, _around(tuple(sizes), axis))
        sizes[axis] += int(sides[:, axis].sum())
        params: dict[int, Value] = {0: sides[0, axis], 1: sides[1, axis], 4: _PAD_MODES[mode]}
        params[5] = 0.0 if value is None else float(value.item())
        blob = low.net.add("Padding", node.key, [source], _around(tuple(sizes), axis), params)
    return blob


def _slice(low: Lowering, node: Node) -> Blob:
    starts, ends, axes, steps = (low.constant(node, index) for index in (1, 2, 3, 4))
    assert starts is not None and ends is not None
    if steps is not None and (steps != 1).any():
        raise UnsupportedError("has a step other than 1")
    blob, sizes = low.blob(node.inputs[0]), list(low.shapes[node.inputs[0]])
    for start, end, axis in zip(starts, ends, range(len(starts)) if axes is None else axes.tolist(), strict=True):
        start, end, _ = slice(int(start), int(end)).indices(sizes[axis])
        source = low.net.reshape(blob, _around(tuple(sizes), axis))
        sizes[axis] = end - start
        params: dict[int, Value] = {9: [start], 10: [end], 11: [1]}
        blob = low.net.add("Crop", node.key, [source], _around(tuple(sizes), axis), params)
    return blob


def _reduce(low: Lowering, node: Node) -> Blob:
    given, listed = node.attributes, low.constant(node, 1)
    blob, sizes = low.blob(node.inputs[0]), list(low.shapes[node.inputs[0]])
    axes = given.get("axes", [] if listed is None else listed.tolist())
    for axis in axes or ([] if given.get("noop_with_empty_axes") else range(len(sizes))):
        source = low.net.reshape(blob, _around(tuple(sizes), axis))
        sizes[axis] = 1
        params: dict[int, Value] = {0: _REDUCTIONS[node.operator], 1: 0, 3: [1], 4: 1, 5: 1}
        blob = low.net.add("Reduction", node.key, [source], _around(tuple(sizes), axis), params)
    return blob


def _around(shape: Dims, axis: int) -> Dims:
    """Three axes, with `axis` in the middle."""
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _by_channel(shape: Dims) -> Dims:
    if len(shape) < 2 or shape[0] != 1:
        raise UnsupportedError("needs a batch of 1")
    return shape[1], 1, math.prod(shape[2:])


def _aligned(shape: Dims, rank: int) -> Dims:
    """With leading ones added or dropped, as broadcasting does."""
    return ((1,) * rank + shape)[-rank:]


HANDLERS: dict[str, Callable[[Lowering, Node], Blob]] = {
    "Conv": windows.convolution,
    "ConvTranspose": windows.transposed_convolution,
    "Gemm": windows.inner_product,
    "MatMul": windows.inner_product,
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), windows.pooling),
    **dict.fromkeys(VIEWS, lambda low, node: low.blob(node.inputs[0])),
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **{name: partial(_pointwise, "UnaryOp", {0: code}) for name, code in _UNARY.items()},
    "Sigmoid": partial(_pointwise, "Sigmoid", {}),
    "Tanh": partial(_pointwise, "TanH", {}),
    "HardSwish": partial(_pointwise, "HardSwish", {0: 1 / 6, 1: 0.5}),
    "HardSigmoid": _hard_sigmoid,
    "Relu": partial(_pointwise, "ReLU", {}),
    "LeakyRelu": _leaky_relu,
    "PRelu": _prelu,
    "Clip": _clip,
    "BatchNormalization": _batch_normalization,
    "Softmax": _softmax,
    "Concat": _concat,
    "Transpose": _transpose,
    "Pad": _pad,
    "Slice": _slice,
}
