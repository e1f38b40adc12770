"""Where a tensor's elements lie. A view lists each element's offset, so NumPy itself reshapes and transposes it."""

from dataclasses import dataclass
from enum import StrEnum
from math import prod
from typing import NamedTuple

import numpy as np

from pipeline.backends.c.program import Sizes
from pipeline.recipe.spec import Array

_MOST_LOOPS = 8
"""As in q_copy.c."""
_SHORTEST_RUN = 8


class Kind(StrEnum):
    TENSOR = "tensor"
    SCRATCH = "scratch"
    STATE = "state"
    INPUT = "input"
    OUTPUT = "output"
    CONSTANT = "constant"


@dataclass(eq=False)
class Buffer:
    name: str
    kind: Kind
    bytes: int
    values: Array | None = None
    """A constant's elements."""


@dataclass(frozen=True)
class Pointer:
    buffer: Buffer
    offset: int = 0
    """In bytes."""


@dataclass(frozen=True)
class View:
    buffer: Buffer
    offsets: Array
    """In elements, in the tensor's shape."""
    itemsize: int

    def at(self, offsets: Array) -> "View":
        return View(self.buffer, np.asarray(offsets), self.itemsize)

    @property
    def start(self) -> Pointer:
        return Pointer(self.buffer, int(self.offsets.min()) * self.itemsize)

    @property
    def pattern(self) -> Array:
        """The offsets from the view's own start."""
        return np.asarray(self.offsets - self.offsets.min())

    @property
    def is_dense(self) -> bool:
        return bool((np.bincount(self.pattern.ravel()) == 1).all())


class Loop(NamedTuple):
    repeats: int
    input_step: int
    output_step: int


def laid_out(shape: Sizes, order: Sizes | None = None) -> Array:
    """The offsets of a dense tensor whose axes nest in `order`, outermost first; by default, row-major."""
    order = order or tuple(range(len(shape)))
    nested = np.arange(prod(shape), dtype=np.int32).reshape([shape[axis] for axis in order])
    return nested.transpose(np.argsort(order))


def with_last(shape: Sizes, axis: int | None) -> Array:
    return laid_out(shape, None if axis is None else (*(each for each in range(len(shape)) if each != axis), axis))


def channels_last(shape: Sizes) -> Array:
    return with_last(shape, 1 if len(shape) > 2 else None)


def find_loops(source: Array, target: Array) -> list[Loop] | None:
    """Nested loops, outermost first, that visit these two sequences of offsets together; None if there are none."""
    pairs, loops = np.stack([source.ravel(), target.ravel()]), list[Loop]()
    while (length := pairs.shape[1]) > 1:
        steps = np.diff(pairs)
        breaks = np.flatnonzero((steps != steps[:, :1]).any(axis=0)) + 1
        repeats = int(np.gcd.reduce([length, *breaks.tolist()]))
        if repeats == 1 or len(loops) == _MOST_LOOPS:
            return None
        loops.insert(0, Loop(repeats, int(steps[0, 0]), int(steps[1, 0])))
        pairs = pairs[:, ::repeats]
    return loops or [Loop(1, 1, 1)]


def is_regular(offsets: Array) -> bool:
    return find_loops(offsets, offsets) is not None


def copy_loops(source: View, target: View) -> tuple[Pointer, Pointer, list[Loop]] | None:
    """Where a copy starts on each side, and its loops. It writes in order where it can."""
    for order in (np.argsort(target.offsets, axis=None), slice(None)):
        reads, writes = source.offsets.ravel()[order], target.offsets.ravel()[order]
        if loops := find_loops(reads, writes):
            inner = loops[-1]
            if inner.repeats * source.itemsize < _SHORTEST_RUN:
                loops.sort(key=lambda loop: loop.repeats)
            return source.at(reads[:1]).start, target.at(writes[:1]).start, loops
    return None
