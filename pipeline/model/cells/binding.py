"""Whether a stimulus fits a model's input, and how it gets there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.data.provider import loader
from pipeline.recipe.spec import Array, Shape, Spec, format_shape
from pipeline.support.errors import DataError


@dataclass(frozen=True)
class Binding:
    """One of a stimulus's arrays, bound to a model input."""

    name: str
    index: int
    spec: Spec
    """What the model gets for one sample, batch axis included."""

    def tensor(self, arrays: Sequence[Array]) -> Array:
        array = arrays[self.index]
        shape = fit(array.shape, self.spec.shape, loose=True) or fit_whole(array.shape, self.spec.shape)
        if shape is None and (shape := fit_but_for_ones(array.shape, self.spec.shape)) is None:
            sizes = f"{format_shape(array.shape)} cannot feed input {self.name} ({self.spec})"
            raise DataError(f"a stimulus of {sizes}", fix="give every stimulus the model's size")
        tensor = array.reshape([size or 0 for size in shape]).astype(self.spec.dtype, copy=False)
        if tensor.dtype != array.dtype and tensor.dtype.kind != "f" and not np.array_equal(tensor.flat, array.flat):
            raise DataError(f"a stimulus has values that input {self.name}, of type {self.spec.dtype}, cannot hold")
        return tensor


def fit(sample: Shape, wanted: Shape, *, loose: bool = False) -> Shape | None:
    """`sample`, which has no batch axis, as a batch of one for an input of `wanted`; None if they disagree.

    As in N2D2, leading sizes of 1 do not count: 1x1x8000 feeds Nx1x8000 and Nx8000. If `loose`, no size of 1 does.
    """
    if not wanted:
        return None
    inner = _merge(_to_rank(sample, len(wanted) - 1), wanted[1:])
    if inner is None and loose and None not in wanted[1:] and _squeezed(sample) == _squeezed(wanted[1:]):
        inner = wanted[1:]
    return None if inner is None else (1, *inner)


def fit_whole(sample: Shape, wanted: Shape) -> Shape | None:
    """The same for an input that has no batch axis."""
    return _merge(_to_rank(sample, len(wanted)), wanted)


def fit_but_for_ones(sample: Shape, wanted: Shape) -> Shape | None:
    """The same where sizes of 1 lie anywhere, beside an open size: ?x40 feeds Nx?x1x40."""
    marked = tuple(size or -1 for size in sample)  # A size that varies fits only an open one.
    inner = loader.fit(marked, wanted[1:]) if wanted[1:].count(None) == 1 else None
    return inner and (1, *(size if size and size > 0 else None for size in inner))


def can_cast(source: str, target: str) -> bool:
    """Anything but floats to integers, which would drop the fractions without a word."""
    return np.dtype(source).kind != "f" or np.dtype(target).kind == "f"


def _to_rank(shape: Shape, rank: int) -> Shape:
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return (*[1] * (rank - len(shape)), *shape)


def _merge(left: Shape, right: Shape) -> Shape | None:
    if len(left) != len(right) or any(
        None not in pair and pair[0] != pair[1] for pair in zip(left, right, strict=True)
    ):
        return None
    return tuple(b if a is None else a for a, b in zip(left, right, strict=True))


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
