"""A histogram that needs no range in advance and merges exactly in any order."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pipeline.recipe.spec import Array

_PENDING_LIMIT = 1 << 14


@dataclass(frozen=True)
class Histogram:
    """The occupied bins in ascending order, and the exact extremes."""

    centres: Array
    counts: Array
    low: float
    high: float

    def to_array(self) -> Array:
        return np.array([[self.low, *self.centres], [self.high, *self.counts]], np.float64)

    @staticmethod
    def from_array(array: Array) -> Histogram:
        return Histogram(array[0, 1:], array[1, 1:], float(array[0, 0]), float(array[1, 0]))

    @staticmethod
    def merged(parts: list[Histogram]) -> Histogram:
        centres, counts = np.concatenate([p.centres for p in parts]), np.concatenate([p.counts for p in parts])
        order = np.argsort(centres, kind="stable")
        return Histogram(centres[order], counts[order], min(p.low for p in parts), max(p.high for p in parts))


@dataclass(frozen=True)
class Observation:
    """What a histogram keeps of one tensor."""

    bins: Array
    low: float
    high: float

    @staticmethod
    def of(values: Array, limit: int, phase: int = 0) -> Observation:
        """Extremes come from all the values, and the bins from about `limit` of them, starting at `phase`."""
        if values.size == 0:
            return Observation(np.empty(0, np.uint16), 0.0, 0.0)
        stride = _coprime_stride(values.size, limit)
        kept = np.ascontiguousarray(values, np.float32).reshape(-1)[phase % stride :: stride]
        # A float32's top 16 bits are its sign, exponent and 7 leading digits: bins under 1% wide at any magnitude.
        return Observation((kept.view(np.uint32) >> 16).astype(np.uint16), float(values.min()), float(values.max()))

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())


class Collector:
    def __init__(self) -> None:
        self._bins, self._counts = np.empty(0, np.intp), np.empty(0, np.int64)
        """The occupied bins alone, since a model may have thousands of tensors."""
        self._pending: list[Array] = []
        self._waiting = 0
        self._low, self._high = np.inf, -np.inf

    def add(self, observation: Observation) -> None:
        self._low, self._high = min(self._low, observation.low), max(self._high, observation.high)
        self._pending.append(observation.bins)
        self._waiting += observation.bins.size
        if self._waiting >= _PENDING_LIMIT:
            self._count_pending()

    def result(self) -> Histogram:
        self._count_pending()
        bins = self._bins.astype(np.uint32)
        centres = ((bins << 16) | 0x8000).view(np.float32).astype(np.float64)
        centres[(bins & 0x7FFF) == 0] = 0.0  # Zero is exact on every grid, and a Relu makes it the commonest value.
        order = np.argsort(centres, kind="stable")
        centres = np.clip(centres[order], self._low, self._high)
        return Histogram(centres, self._counts[order].astype(np.float64), self._low, self._high)

    def _count_pending(self) -> None:
        if self._pending:
            counts = np.bincount(np.concatenate(self._pending), minlength=self._bins.max(initial=0) + 1)
            counts[self._bins] += self._counts
            self._bins = np.flatnonzero(counts)
            self._counts = counts[self._bins]
        self._pending, self._waiting = [], 0


def _coprime_stride(size: int, limit: int) -> int:
    """A stride that shares a factor with an axis would see only some of its channels or columns."""
    stride = -(-size // limit)
    while np.gcd(stride, size) != 1:
        stride += 1
    return stride
