"""The running sums from which a layer is refitted and rounded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.recipe.spec import Array
from pipeline.support.threads import ordered_map

_NARROW = 600
_BATCH = 1024  # Vectors to gather before a matrix product is efficient.


@dataclass(frozen=True)
class Moments:
    """Sums over input vectors `x` and the errors `r` that the float weights make on them, for each group."""

    count: float
    x: Array
    r: Array
    xx: Array
    rx: Array

    def __add__(self, other: Moments) -> Moments:
        sums = (self.x + other.x, self.r + other.r, self.xx + other.xx, self.rx + other.rx)
        return Moments(self.count + other.count, *sums)

    def about(self, x_mean: Array, r_mean: Array) -> tuple[Array, Array]:
        """`xx` and `rx` with these means taken off every vector."""
        x_mean, r_mean = x_mean.astype(self.xx.dtype), r_mean.astype(self.xx.dtype)
        x_rest, r_rest = self.x - self.count * x_mean, self.r - self.count * r_mean
        xx = self.xx - self.x * x_mean.mT
        xx -= x_mean * x_rest.mT
        return xx, self.rx - r_rest * x_mean.mT - r_mean * self.x.mT


class Piece(NamedTuple):
    held_back: bool
    vectors: Array
    """(groups, inputs, n)"""
    errors: Array
    """(groups, outputs, n)"""


def sum_moments(pieces: Iterable[Piece], jobs: int) -> tuple[Moments | None, Moments | None]:
    """Of the seen pieces and of the held-back ones. The sums are taken in order, whatever `jobs` is."""
    totals: dict[bool, Moments] = {}
    for held_back, part in ordered_map(lambda batch: (batch[0].held_back, _moments(batch)), _batches(pieces), jobs):
        totals[held_back] = totals[held_back] + part if held_back in totals else part
    return totals.get(False), totals.get(True)


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    pending: dict[bool, list[Piece]] = {}
    for piece in pieces:
        batch = pending.setdefault(piece.held_back, [])
        batch.append(piece)
        if sum(each.vectors.shape[2] for each in batch) >= _BATCH:
            yield pending.pop(piece.held_back)
    yield from pending.values()


def _moments(batch: list[Piece]) -> Moments:
    x, r = _joined([each.vectors for each in batch]), _joined([each.errors for each in batch])
    # Wide layers are damped enough for float32, and would take twice the memory without it.
    dtype = np.float32 if x.shape[1] > _NARROW else np.float64
    sums = (x.sum(axis=2, keepdims=True), r.sum(axis=2, keepdims=True), x @ x.mT, r @ x.mT)
    return Moments(x.shape[2], *(each.astype(dtype, copy=False) for each in sums))


def _joined(parts: list[Array]) -> Array:
    return np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0]
