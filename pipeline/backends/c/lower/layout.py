"""Operators that move values without changing them."""

from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower.builder import Builder, Chain, Node, Symbol
from pipeline.backends.c.lower.encode import alike, chain_from, encoded
from pipeline.backends.c.lower.indexing import take
from pipeline.backends.c.lower.refusals import FOR_INFERENCE
from pipeline.backends.c.program import Tensor
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.encoding import Encoding
from pipeline.recipe.spec import Array


def identity(builder: Builder, node: Node) -> Symbol:
    if node.operator == "Dropout" and any(node.integers(2)):
        raise UnsupportedError("it is in training mode", fix=FOR_INFERENCE)
    return node.input(0)


def reshape(builder: Builder, node: Node) -> Tensor:
    x = builder.tensor(node.input(0))
    shape = [size or x.shape[axis] for axis, size in enumerate(node.integers(1))]
    if -1 in shape:
        shape[shape.index(-1)] = x.size // -prod(shape)
    elif shape and prod(shape) != x.size:  # The model's batch is fixed, and C takes one sample.
        shape[0] = x.size // prod(shape[1:])
    if prod(shape) != x.size:
        raise UnsupportedError(f"it cannot reshape one sample's {x.size} values to {node.integers(1)}")
    return builder.reshape(x, shape)


def flatten(builder: Builder, node: Node) -> Tensor:
    x, axis = builder.tensor(node.input(0)), node.attributes.get("axis", 1)
    return builder.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


def squeeze(builder: Builder, node: Node) -> Tensor:
    x, axes = builder.tensor(node.input(0)), node.integers(1, "axes")
    change = np.squeeze if node.operator == "Squeeze" else np.expand_dims
    return builder.reshape(x, change(np.broadcast_to(0, x.shape), tuple(axes) or None).shape)  # type: ignore[arg-type]


def transpose(builder: Builder, node: Node) -> Symbol:
    """A chain's integers are moved in its place, so that scaled pixels need not become floats first."""
    x = node.input(0)
    order = list(node.attributes.get("perm", range(len(x.shape))[::-1]))
    if not isinstance(x, Chain):
        return builder.transpose(builder.tensor(x), order)
    return replace(
        x,
        root=builder.transpose(x.root, order),
        in_float=lambda: builder.transpose(builder.real(x), order),
        axis=None if x.axis is None else order.index(x.axis),
        in_stages=None,
    )


def expand(builder: Builder, node: Node) -> Tensor:
    x = builder.tensor(node.input(0))
    return builder.expand(x, np.broadcast_shapes(x.shape, node.integers(1)))


def tile(builder: Builder, node: Node) -> Tensor:
    x, repeats = builder.tensor(node.input(0)), node.integers(1)
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = builder.reshape(x, [size for length in x.shape for size in (1, length)])
    return builder.reshape(builder.expand(spaced, [size for both in pairs for size in both]), list(map(prod, pairs)))


def slice_(builder: Builder, node: Node) -> Tensor:
    x, starts, ends = builder.tensor(node.input(0)), node.integers(1, "starts"), node.integers(2, "ends")
    axes, steps = node.integers(3, "axes") or range(len(starts)), node.integers(4) or [1] * len(starts)
    return builder.slice(x, {axis: slice(*cut) for axis, *cut in zip(axes, starts, ends, steps, strict=True)})


def split(builder: Builder, node: Node) -> list[Symbol]:
    x, axis, count = builder.tensor(node.input(0)), node.attributes.get("axis", 0), len(node.encodings)
    ends = np.cumsum([0, *(node.integers(1, "split") or [-(-x.shape[axis] // count)] * count)]).tolist()
    return [builder.slice(x, {axis: slice(start, end)}) for start, end in pairwise(ends)]


def concat(builder: Builder, node: Node) -> Tensor:
    parts = [each for each in node.inputs if each is not None and 0 not in each.shape]
    return builder.concatenate(alike(builder, parts, node.encodings[0]), node.attributes["axis"])


def pad(builder: Builder, node: Node) -> Tensor:
    x, pads, mode = builder.tensor(node.input(0)), node.integers(1, "pads"), node.attributes.get("mode", "constant")
    widths = np.zeros((len(x.shape), 2), int)
    widths[node.integers(3) or slice(None)] = np.reshape(pads, (2, -1)).T
    if widths.min() < 0:
        cuts = np.maximum(-widths, 0).tolist()
        x = builder.slice(x, {axis: slice(start, x.shape[axis] - end) for axis, (start, end) in enumerate(cuts)})
    widths = np.maximum(widths, 0)
    if mode != "constant":
        for axis in np.flatnonzero(widths.any(axis=1)).tolist():
            x = take(builder, x, axis, np.pad(np.arange(x.shape[axis]), widths[axis], mode))
        return x
    given = node.constant(2, "value")
    value = 0.0 if given is None or not given.size else float(given.ravel()[0])
    x = encoded(builder, x, node.encodings[0]) if node.encodings[0] else builder.real(x) if value else x
    place = tuple(slice(int(start), int(start) + size) for start, size in zip(widths[:, 0], x.shape, strict=True))
    return builder.embed(x, (widths.sum(axis=1) + x.shape).tolist(), place, value)


def move_blocks(builder: Builder, node: Node) -> Tensor:
    """DepthToSpace and SpaceToDepth, as ONNX defines them."""
    x, block = builder.tensor(node.input(0)), node.attributes["blocksize"]
    n, c, h, w = x.shape
    if node.operator == "SpaceToDepth":
        order = (0, 1, 3, 5, 2, 4) if node.attributes.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
        moved = builder.transpose(builder.reshape(x, (n, c, h // block, block, w // block, block)), order)
        return builder.reshape(moved, (n, c * block**2, h // block, w // block))
    c //= block**2
    if node.attributes.get("mode") == "CRD":
        moved = builder.transpose(builder.reshape(x, (n, c, block, block, h, w)), (0, 1, 4, 2, 5, 3))
    else:
        moved = builder.transpose(builder.reshape(x, (n, block, block, c, h, w)), (0, 3, 4, 1, 5, 2))
    return builder.reshape(moved, (n, c, h * block, w * block))


def split_input(builder: Builder, node: Node) -> Tensor:
    given, attributes, encoding = node.input(0), node.attributes, node.encodings[0]
    if encoding is None:
        raise UnsupportedError("its result has no encoding")
    rank = len(given.shape)
    axis, (lowest, highest) = attributes["axis"] % rank, encoding.limits
    low = max(int(attributes["low"]), lowest - encoding.zero_point)
    high = min(int(attributes["high"]), highest - encoding.zero_point)
    given = chain_from(builder, given) if isinstance(given, Tensor) and given.encoding else given
    if isinstance(given, Chain) and given.root.itemsize == 1:
        return _split_by_tables(builder, given, encoding, (low, high), node)
    x = builder.real(given)
    pairs = builder.emit(ops.Split((x,), builder.new((*x.shape, 2), encoding), low, high, attributes["gain"]))
    halves = builder.transpose(pairs, (*range(axis), rank, *range(axis, rank)))
    return builder.reshape(halves, (*x.shape[:axis], 2 * x.shape[axis], *x.shape[axis + 1 :]))


def _split_by_tables(builder: Builder, chain: Chain, encoding: Encoding, ends: tuple[int, int], node: Node) -> Tensor:
    """For an input that arrives as bytes."""
    step, gain = np.float32(encoding.scale), np.float32(node.attributes["gain"])

    def coarse(values: Array) -> Array:
        rounded: Array = np.clip(np.rint(chain.function(values) / step), *ends) * step
        return rounded

    functions = coarse, lambda values: (chain.function(values) - coarse(values)) * gain
    halves = [encoded(builder, replace(chain, function=function), encoding) for function in functions]
    return builder.concatenate(halves, node.attributes["axis"])
