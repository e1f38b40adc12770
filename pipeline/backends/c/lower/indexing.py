"""Operators that read or write by index."""

from math import prod

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower.builder import Builder, Node, Symbol
from pipeline.backends.c.lower.encode import alike
from pipeline.backends.c.program import Index, Tensor
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.encoding import Encoding
from pipeline.recipe.spec import Array

_MOST_PIECES = 8
"""Each is a step of its own, so more are looked up in a table."""
_LARGEST_EXACT = 2**24
_REDUCTIONS = {"add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}
_WHOLE = Encoding("uint16", 1.0, 0)
_WEIGHT = Encoding("uint8", 1.0, 128)


def gather(builder: Builder, node: Node) -> Tensor:
    source, indices = node.input(0), node.input(1)
    axis = node.attributes.get("axis", 0) % len(source.shape)
    if isinstance(indices, np.ndarray):
        taken = take(builder, builder.tensor(source), axis, indices.ravel() % source.shape[axis])
    else:
        taken = _embedded(builder, node, axis, builder.tensor(indices))
    return builder.reshape(taken, (*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :]))


def _embedded(builder: Builder, node: Node, axis: int, indices: Tensor) -> Tensor:
    """A table of integer weights stays one, and only the rows that are asked for become floats."""
    weights = node.planned.layer.weights.get(0) if node.planned.layer else None
    if weights is None:
        return _looked_up(builder, builder.tensor(node.input(0)), axis, indices)
    rows = builder.real(_looked_up(builder, builder.constant(weights.values, _WEIGHT), axis, indices))
    shape = [-1 if each == weights.axis else 1 for each in range(weights.values.ndim)]
    scales = builder.constant(weights.scale.reshape(shape))
    return builder.float_binary(
        "mul", rows, _looked_up(builder, scales, axis, indices) if scales.shape[axis] > 1 else scales
    )


def gather_elements(builder: Builder, node: Node) -> Tensor:
    """GatherND too."""
    x = builder.tensor(node.input(0))
    return _picked(builder, x, _positions(node, x))


def scatter(builder: Builder, node: Node) -> Tensor:
    """ScatterND and ScatterElements. Where the places form a box, as a streaming cache's do, it is one copy."""
    given, updates = builder.tensor(node.input(0)), node.input(2)
    positions = _positions(node, given)
    if not positions.size:
        return given
    if (reduction := node.attributes.get("reduction", "none")) != "none":
        if reduction not in _REDUCTIONS:
            raise UnsupportedError(f"it reduces by {reduction}")
        return _reduced(builder, builder.real(given), positions.ravel(), builder.real(updates), _REDUCTIONS[reduction])
    data, patch = alike(builder, [given, updates], node.encodings[0])
    if (place := _box(positions.ravel(), data.shape)) is None:
        return _replaced(builder, data, positions.ravel(), patch)
    return builder.overwrite(data, place, patch, original=given)


def take(builder: Builder, x: Tensor, axis: int, indices: Array) -> Tensor:
    length, (before, after) = x.shape[axis], (x.shape[:axis], x.shape[axis + 1 :])
    repeats = len(indices) // length
    if repeats and np.array_equal(indices, np.arange(length).repeat(repeats)):
        repeated = builder.expand(builder.reshape(x, (*before, length, 1, *after)), (*before, length, repeats, *after))
        return builder.reshape(repeated, (*before, len(indices), *after))
    runs = _even_runs(indices.tolist())
    if len(runs) > _MOST_PIECES:
        return _looked_up(builder, x, axis, builder.constant(indices, _WHOLE if length <= 2**16 else None))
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


def _looked_up(builder: Builder, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if length > _LARGEST_EXACT:
        raise UnsupportedError(f"it picks among {length:,} items, and C takes {_LARGEST_EXACT:,}")
    operands = builder.reshape(x, (prod(before), length, prod(after))), builder.reshape(indices, (indices.size,))
    found = builder.emit(ops.Gather(operands, builder.new((prod(before), indices.size, prod(after)), x.encoding)))
    return builder.reshape(found, (*before, indices.size, *after))


def _positions(node: Node, x: Tensor) -> Array:
    """The row-major position in `x` of each value that the node's constant indices name."""
    indices, every = node.constant(1), np.arange(x.size).reshape(x.shape)
    assert indices is not None
    if node.operator.endswith("Elements"):
        coordinates = list(np.indices(indices.shape))
        coordinates[node.attributes.get("axis", 0)] = indices
    else:
        batch = np.indices(indices.shape[:-1])[: node.attributes.get("batch_dims", 0)]
        coordinates = [*batch, *np.moveaxis(indices, -1, 0)]
    return np.asarray(every[tuple(coordinates)])


def _picked(builder: Builder, x: Tensor, positions: Array) -> Tensor:
    if (place := _box(positions.ravel(), x.shape)) is not None:
        return builder.reshape(builder.slice(x, dict(enumerate(place))), positions.shape)
    return builder.reshape(take(builder, builder.reshape(x, (x.size,)), 0, positions.ravel()), positions.shape)


def _box(positions: Array, shape: tuple[int, ...]) -> Index | None:
    """The slices that visit these positions in their order, if there are such."""
    axes = [np.unique(each).tolist() for each in np.unravel_index(positions, shape)]
    place = tuple(slice(each[0], each[-1] + 1, each[1] - each[0] if each[1:] else 1) for each in axes)
    return place if np.array_equal(np.arange(prod(shape)).reshape(shape)[place].ravel(), positions) else None


def _replaced(builder: Builder, data: Tensor, positions: Array, patch: Tensor) -> Tensor:
    sources = np.arange(data.size)
    sources[positions] = data.size + np.arange(patch.size)
    both = builder.concatenate([builder.reshape(each, (each.size,)) for each in (data, patch)], 0)
    return builder.reshape(take(builder, both, 0, sources), data.shape)


def _reduced(builder: Builder, data: Tensor, positions: Array, updates: Symbol, function: str) -> Tensor:
    """A position that is named several times takes a round for each."""
    waiting = np.arange(len(positions))
    for _ in range(_MOST_PIECES):
        places, firsts = np.unique(positions[waiting], return_index=True)
        arriving = _picked(builder, builder.tensor(updates), waiting[firsts])
        data = _replaced(
            builder, data, places, builder.float_binary(function, _picked(builder, data, places), arriving)
        )
        if not (waiting := np.delete(waiting, firsts)).size:
            return data
    raise UnsupportedError(f"it updates one place more than {_MOST_PIECES} times")
