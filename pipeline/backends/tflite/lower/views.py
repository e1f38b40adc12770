"""An ONNX tensor as a view of a TFLite tensor, so that a Transpose or Reshape is free until a kernel needs it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

import numpy as np

from pipeline.backends.tflite.graph import Tensor
from pipeline.ops.windows import Sizes
from pipeline.qgraph.encoding import Encoding
from pipeline.recipe.spec import Array

T = TypeVar("T")
Run: TypeAlias = tuple[int, int]
"""A count of steps through memory, and their stride."""
Frame: TypeAlias = tuple[int | None, ...]
"""For each axis of a TFLite tensor, the ONNX axis that it holds, or None for an added one of size 1."""

_USUAL_RANK = 4


@dataclass(frozen=True)
class View:
    tensor: Tensor
    shape: Sizes
    runs: tuple[Run, ...]
    """The nested loops, outermost first, that read all of the tensor in ONNX's order."""

    @staticmethod
    def of(tensor: Tensor, shape: Sizes | None = None, frame: Frame | None = None) -> View:
        """Without a frame, the tensor holds the values in ONNX's order."""
        shape = tensor.shape if shape is None else shape
        if frame is None:
            return View(tensor, shape, merged([(tensor.size, 1)]))
        strides = {axis: math.prod(tensor.shape[place + 1 :]) for place, axis in enumerate(frame)}
        return View(tensor, shape, merged((size, strides.get(axis, 1)) for axis, size in enumerate(shape)))

    @property
    def encoding(self) -> Encoding | None:
        return self.tensor.encoding

    @property
    def is_plain(self) -> bool:
        return len(self.runs) <= 1

    def reshaped(self, shape: Sequence[int]) -> View:
        assert math.prod(shape) == self.tensor.size
        return replace(self, shape=tuple(shape))

    def aligned(self, rank: int) -> View:
        """With leading axes added, as broadcasting does."""
        return self.reshaped((1,) * (rank - len(self.shape)) + self.shape)

    def by_axis(self) -> list[list[Run]] | None:
        """None after a Reshape whose axes cut across the runs."""
        left, found = list(self.runs), []
        for size in self.shape:
            own = []
            while size > 1:
                count, stride = left.pop(0)
                if count > size and count % size == 0:
                    left.insert(0, (count // size, stride))
                    count, stride = size, stride * count // size
                if size % count:
                    return None
                own.append((count, stride))
                size //= count
            found.append(own)
        return found

    def transposed(self, frame: Frame) -> View | None:
        """None where the values must first be put in order."""
        shape, order = framed(self.shape, frame, 1), [axis for axis in frame if axis is not None]
        long = [axis for axis in order if self.shape[axis] > 1]
        if long == sorted(long):
            return self.reshaped(shape)
        axes = self.by_axis()
        return None if axes is None else View(self.tensor, shape, merged(run for axis in order for run in axes[axis]))

    def frame(self, needed: Sizes | None = None) -> Frame:
        """The one in which it already lies, if any. Axes of size 1 in `needed`, and in it, may be left out."""
        rank, axes = len(self.shape), self.by_axis()
        frames: list[Frame] = [channels_last(rank)] if rank in (3, 4) else []
        frames.append(tuple(range(rank)) or (None,))
        if axes is not None:
            frames.append(tuple(sorted(range(rank), key=lambda axis: -axes[axis][0][1] if axes[axis] else -math.inf)))
        free = [each for each in frames if (moved := self.transposed(each)) and moved.is_plain]
        exact = [each for each in free if framed(self.shape, each, 1) == self.tensor.shape]
        # Where nothing decides, a kernel is likeliest to have made it, or to want it, with the channels last.
        chosen = next(iter(exact + free), tuple(range(rank)))
        if rank <= _USUAL_RANK:
            return chosen
        return tuple(a for a in chosen if a is not None and max(self.shape[a], (needed or self.shape)[a]) > 1) or (0,)


def channels_last(rank: int) -> Frame:
    """Of a convolution's tensor. A 1-D signal becomes one row."""
    return (0, None, 2, 1) if rank == 3 else (0, 2, 3, 1)


def framed(values: Sequence[T], frame: Frame, neutral: T) -> tuple[T, ...]:
    """One value for each ONNX axis, as one for each of the frame's."""
    return tuple(neutral if axis is None else values[axis] for axis in frame)


def merged(runs: Iterable[Run]) -> tuple[Run, ...]:
    found: list[Run] = []
    for count, stride in (run for run in runs if run[0] > 1):
        if found and found[-1][1] == count * stride:
            count *= found.pop()[0]
        found.append((count, stride))
    return tuple(found)


def positions(runs: Sequence[Run]) -> Array:
    """Where in memory each value lies."""
    found = np.zeros(1, np.int64)
    for count, stride in runs:
        found = (found[:, None] + np.arange(count) * stride).ravel()
    return found
