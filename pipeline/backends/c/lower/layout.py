"""Operators that move values without changing them."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower.builder import Builder, Node, Symbol, is_integer
from pipeline.backends.c.lower.encode import encoded
from pipeline.backends.c.program import Tensor
from pipeline.ops.base import UnsupportedError
from pipeline.recipe.spec import Array

_MOST_PIECES = 64
_FLOAT32 = 1  # ONNX's number for the type.
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


def identity(builder: Builder, node: Node) -> Symbol:
    if node.operator == "Cast" and node.attributes["to"] != _FLOAT32:
        raise UnsupportedError("it casts to a type other than float32")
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


def transpose(builder: Builder, node: Node) -> Tensor:
    x = builder.tensor(node.input(0))
    return builder.transpose(x, node.attributes.get("perm", range(len(x.shape))[::-1]))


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


def gather(builder: Builder, node: Node) -> Tensor:
    indices, x = node.constant(1), builder.tensor(node.input(0))
    assert indices is not None
    axis = node.attributes.get("axis", 0) % len(x.shape)
    taken = _take(builder, x, axis, indices.ravel() % x.shape[axis])
    return builder.reshape(taken, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def concat(builder: Builder, node: Node) -> Tensor:
    parts = [each for each in node.inputs if each is not None and 0 not in each.shape]
    return builder.concatenate(_alike(builder, node, parts), node.attributes["axis"])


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
            x = _take(builder, x, axis, np.pad(np.arange(x.shape[axis]), widths[axis], mode))
        return x
    given = node.constant(2, "value")
    value = 0.0 if given is None or not given.size else float(given.ravel()[0])
    x = encoded(builder, x, node.encodings[0]) if node.encodings[0] else builder.real(x) if value else x
    place = tuple(slice(int(start), int(start) + size) for start, size in zip(widths[:, 0], x.shape, strict=True))
    return builder.embed(x, (widths.sum(axis=1) + x.shape).tolist(), place, value)


def resize(builder: Builder, node: Node) -> Tensor:
    x, attributes = builder.tensor(node.input(0)), node.attributes
    if attributes.get("mode", "nearest") != "nearest":
        raise UnsupportedError("it interpolates, and C resizes only by nearest neighbour")
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnsupportedError("it keeps the aspect ratio")
    scales, sizes = node.constant(2), node.integers(3)
    for index, axis in enumerate(attributes.get("axes", range(len(x.shape)))):
        length = x.shape[axis]
        scale = np.float32(sizes[index] / length if scales is None or sizes else scales[index])
        size = sizes[index] if sizes else int(scale * np.float32(length))
        positions = _source_positions(node, length, size, scale)
        nearest = _NEAREST[attributes.get("nearest_mode", "round_prefer_floor")](positions)
        x = _take(builder, x, axis % len(x.shape), np.clip(nearest, 0, length - 1).astype(int))
    return x


def _source_positions(node: Node, length: int, size: int, scale: np.float32) -> Array:
    at = np.arange(size, dtype=np.float32)
    modes: dict[str, Array] = {
        "half_pixel": (at + 0.5) / scale - 0.5,
        "pytorch_half_pixel": (at + 0.5) / scale - 0.5 if size > 1 else at,
        "asymmetric": at / scale,
        "align_corners": at * (length - 1) / max(size - 1, 1),
        "tf_half_pixel_for_nn": (at + 0.5) / scale,
    }
    mode = node.attributes.get("coordinate_transformation_mode", "half_pixel")
    if mode not in modes:
        raise UnsupportedError(f"C does not have its coordinate mode, {mode}")
    return modes[mode]


def move_blocks(builder: Builder, node: Node) -> Tensor:
    """DepthToSpace and SpaceToDepth, as ONNX defines them."""
    x, block = builder.tensor(node.input(0)), node.attributes["blocksize"]
    n, c, h, w = x.shape
    if node.operator == "SpaceToDepth":
        moved = builder.transpose(builder.reshape(x, (n, c, h // block, block, w // block, block)), (0, 3, 5, 1, 2, 4))
        return builder.reshape(moved, (n, c * block**2, h // block, w // block))
    c //= block**2
    if node.attributes.get("mode") == "CRD":
        moved = builder.transpose(builder.reshape(x, (n, c, block, block, h, w)), (0, 1, 4, 2, 5, 3))
    else:
        moved = builder.transpose(builder.reshape(x, (n, block, block, c, h, w)), (0, 3, 4, 1, 5, 2))
    return builder.reshape(moved, (n, c, h * block, w * block))


def split_input(builder: Builder, node: Node) -> Tensor:
    x, attributes, encoding = builder.real(node.input(0)), node.attributes, node.encodings[0]
    if encoding is None:
        raise UnsupportedError("its result has no encoding")
    rank = len(x.shape)
    axis, (lowest, highest) = attributes["axis"] % rank, encoding.limits
    low = max(int(attributes["low"]), lowest - encoding.zero_point)
    high = min(int(attributes["high"]), highest - encoding.zero_point)
    pairs = builder.emit(ops.Split((x,), builder.new((*x.shape, 2), encoding), low, high, attributes["gain"]))
    halves = builder.transpose(pairs, (*range(axis), rank, *range(axis, rank)))
    return builder.reshape(halves, (*x.shape[:axis], 2 * x.shape[axis], *x.shape[axis + 1 :]))


def _alike(builder: Builder, node: Node, parts: Sequence[Symbol]) -> list[Tensor]:
    """The parts in the result's encoding; without one, in an encoding that they share, else in float."""
    shared = {part.encoding for part in parts if isinstance(part, Tensor)}
    encoding = node.encodings[0] or (shared.pop() if len(shared) == 1 and all(map(is_integer, parts)) else None)
    return [encoded(builder, part, encoding) if encoding else builder.real(part) for part in parts]


def _take(builder: Builder, x: Tensor, axis: int, indices: Array) -> Tensor:
    length, (before, after) = x.shape[axis], (x.shape[:axis], x.shape[axis + 1 :])
    repeats = len(indices) // length
    if repeats and np.array_equal(indices, np.arange(length).repeat(repeats)):
        repeated = builder.expand(builder.reshape(x, (*before, length, 1, *after)), (*before, length, repeats, *after))
        return builder.reshape(repeated, (*before, len(indices), *after))
    runs = _even_runs(indices.tolist())
    if len(runs) > _MOST_PIECES:
        raise UnsupportedError(f"it picks values in {len(runs)} uneven runs, and C takes {_MOST_PIECES}")
    pieces = []
    for run in runs:
        step = (run[-1] - run[0]) // max(len(run) - 1, 1) or 1
        end = run[-1] + step
        piece = builder.slice(x, {axis: slice(run[0], end if end >= 0 else None, step)})
        pieces.append(builder.expand(piece, (*before, len(run), *after)))
    return builder.concatenate(pieces, axis)


def _even_runs(indices: list[int]) -> list[list[int]]:
    runs: list[list[int]] = [[]]
    for index in indices:
        run = runs[-1]
        if len(run) < 2 or index - run[-1] == run[1] - run[0]:
            run.append(index)
        else:
            runs.append([index])
    return runs
