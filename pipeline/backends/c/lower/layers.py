"""Convolutions and matrix products. All of them become one 2-D convolution, of integers or of floats."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower import products, windows
from pipeline.backends.c.lower.builder import Accumulator, Builder, Node, Symbol, index_of
from pipeline.backends.c.lower.encode import encoded
from pipeline.backends.c.program import Pair, Sizes, Tensor, Window
from pipeline.backends.c.requantization import fit_to_shifts, requantize_to
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Clamp
from pipeline.recipe.spec import Array

_MOST_TAPS = 2**31 // (255 * 128)
_MOST_BIAS = 2.0**46
_IN_FLOAT = "keep it in float, with Precision=Float in an override"
_WEIGHT = Encoding("int8", 1.0, 0)


@dataclass(frozen=True)
class _Filters:
    weights: Array
    """(channels out, channels in a group, rows, columns): int8, or floats where the layer keeps those."""
    steps: Array
    """What one unit of each channel's sum is worth."""
    bias: Array
    """In steps, not yet rounded."""
    groups: int


def conv(builder: Builder, node: Node) -> Symbol:
    if not _has_constant_parameters(node):
        return products.conv(builder, node)
    x, values, scale = _operands(builder, node, 1)
    image = windows.as_image(builder, x)
    window, _, size = windows.geometry(node)
    filters = _filters(node, x, values.reshape(*values.shape[:2], *window.kernel), scale)
    return _spatial_sums(builder, image, filters, window, size, len(x.shape))


def conv_transpose(builder: Builder, node: Node) -> Accumulator:
    """A convolution with mirrored filters over the input spread out with zeros."""
    x, stored, scale = _operands(builder, node, 1)
    image, groups = windows.as_image(builder, x), node.attributes.get("group", 1)
    window, _, size = windows.geometry(node)
    grouped = stored.reshape(groups, -1, stored.shape[1], *window.kernel)[..., ::-1, ::-1]
    values = grouped.swapaxes(1, 2).reshape(-1, grouped.shape[1], *window.kernel)
    spread = [(image.shape[2 + i] - 1) * window.strides[i] + 1 for i in (0, 1)]
    if window.strides != (1, 1):
        place = index_of(4, {2 + i: slice(None, None, window.strides[i]) for i in (0, 1)})
        image = builder.embed(image, (*image.shape[:2], *spread), place)
    padding = [window.extent(i) - 1 - window.before[i] for i in (0, 1)]
    if min(padding) < 0:
        image = builder.slice(image, {2 + i: slice(max(-padding[i], 0), None) for i in (0, 1)})
    window = Window(window.kernel, (1, 1), window.dilations, (max(padding[0], 0), max(padding[1], 0)))
    return _spatial_sums(builder, image, _filters(node, x, values, scale), window, size, len(x.shape))


def gemm(builder: Builder, node: Node) -> Symbol:
    standard = {"transB": 0, "alpha": 1.0, "beta": 1.0} | dict(node.attributes)
    if not _has_constant_parameters(node) or {standard["transB"], standard["alpha"], standard["beta"]} != {1}:
        return products.gemm(builder, node)
    if (bias := node.constant(2)) is not None and prod(bias.shape[:-1]) > 1:
        return products.gemm(builder, node)
    x, values, scale = _operands(builder, node, 1)
    x = builder.transpose(x, (1, 0)) if node.attributes.get("transA") else x
    return _row_sums(builder, x, _filters(node, x, values[:, :, None, None], scale))


def matmul(builder: Builder, node: Node) -> Symbol:
    side = int(isinstance(node.inputs[1], np.ndarray))
    given, rank = node.inputs[side], max(len(node.input(1 - side).shape), 2)
    if not (isinstance(given, np.ndarray) and 2 <= given.ndim <= rank and prod(given.shape[:-2]) == 1):
        return products.matmul(builder, node)
    x, values, scale = _operands(builder, node, side)
    matrix = values.reshape(values.shape[-2:])
    filters = _filters(node, x, (matrix.T if side else matrix)[:, :, None, None], scale)
    if side or len(x.shape) == 1:
        return _row_sums(builder, x, filters)
    swap = (*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2)
    sums = _row_sums(builder, builder.transpose(x, swap), filters)
    shape = tuple(sums.shape[axis] for axis in swap)
    return Accumulator(shape, lambda encoding, clamp: builder.transpose(sums.finish(encoding, clamp), swap))


def _has_constant_parameters(node: Node) -> bool:
    return all(each is None or isinstance(each, np.ndarray) for each in node.inputs[1:])


def _operands(builder: Builder, node: Node, side: int) -> tuple[Tensor, Array, Array]:
    """The input, and the weights of input `side` with their scales. Float weights take a float input."""
    values, scale = node.weights(side)
    if scale is None:
        return builder.real(node.input(1 - side)), values, np.ones(())
    return builder.tensor(node.input(1 - side)), values, scale


def _filters(node: Node, x: Tensor, values: Array, scale: Array) -> _Filters:
    if x.encoding and values[0].size > _MOST_TAPS:
        reason = f"each of its sums has {values[0].size} terms, and C takes {_MOST_TAPS} in integers"
        raise UnsupportedError(reason, fix=_IN_FLOAT)
    steps = np.resize(scale.astype(np.float64), len(values)) * x.scale
    bias = node.planned.layer.bias if node.planned.layer else None
    if bias is None:
        real = node.constant(2) if node.planned.addend is None else node.planned.addend.astype(np.float64)
        if real is not None and real.size not in (1, len(values)):
            raise UnsupportedError("its bias is not one value for each channel")
        bias = np.zeros(len(values)) if real is None else real.ravel() / steps
    return _Filters(values, steps, bias.astype(np.float64).ravel(), node.attributes.get("group", 1))


def _spatial_sums(
    builder: Builder, image: Tensor, filters: _Filters, window: Window, size: Pair, rank: int
) -> Accumulator:
    shape = (image.shape[0], len(filters.weights), *size)
    finish = _finisher(builder, image, filters, window, shape)
    return Accumulator(shape[:rank], lambda encoding, clamp: builder.reshape(finish(encoding, clamp), shape[:rank]))


def _row_sums(builder: Builder, x: Tensor, filters: _Filters) -> Accumulator:
    """Each row of `x`, along its last axis, is a pixel."""
    rows, channels = prod(x.shape[:-1]), len(filters.weights)
    image = builder.transpose(builder.reshape(x, (1, rows, 1, x.shape[-1])), (0, 3, 1, 2))
    finish = _finisher(builder, image, filters, Window((1, 1)), (1, channels, rows, 1))
    shape = (*x.shape[:-1], channels)
    return Accumulator(
        shape,
        lambda encoding, clamp: builder.reshape(builder.transpose(finish(encoding, clamp), (0, 2, 3, 1)), shape),
    )


def _finisher(
    builder: Builder, image: Tensor, filters: _Filters, window: Window, shape: Sizes
) -> Callable[[Encoding | None, Clamp], Tensor]:
    if not image.encoding:
        return partial(_in_floats, builder, image, filters, window, shape)
    if not np.abs(filters.bias).max() < _MOST_BIAS:
        raise UnsupportedError("its bias is too large for the scale of its weights", fix=_IN_FLOAT)

    def finish(encoding: Encoding | None, clamp: Clamp) -> Tensor:
        output, weights, ratios = builder.new(shape, encoding), filters.weights, np.ones_like(filters.steps)
        if encoding:
            ratios = fit_to_shifts(weights, filters.steps / encoding.scale, builder.mode)
        if (ratios != 1).any():
            weights = np.rint(weights * ratios[:, None, None, None]).astype(np.int8)
        bias = np.rint(filters.bias * ratios).astype(np.int64)
        bounds = np.abs(bias) + image.reach * np.abs(weights.astype(np.int16)).sum(axis=(1, 2, 3), dtype=np.int64)
        steps = filters.steps / ratios
        requantize = requantize_to(output, steps, bounds, clamp, builder.mode, from_bytes=image.itemsize == 1)
        return builder.emit(ops.Conv((image,), output, window, filters.groups, weights, bias, requantize))

    return finish


def _in_floats(
    builder: Builder,
    image: Tensor,
    filters: _Filters,
    window: Window,
    shape: Sizes,
    encoding: Encoding | None,
    clamp: Clamp,
) -> Tensor:
    rounded = filters.weights.dtype == np.int8
    weights = builder.constant(filters.weights, _WEIGHT if rounded else None)
    scales = filters.steps.astype(np.float32) if rounded else None
    bias = (filters.bias * filters.steps).astype(np.float32) if filters.bias.any() else None
    sums = builder.emit(ops.FloatConv((image, weights), builder.new(shape, None), window, filters.groups, scales, bias))
    result = builder.clipped(sums, clamp)
    return encoded(builder, result, encoding) if encoding else result
