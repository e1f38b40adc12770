"""The running sums from which a layer is refitted and rounded."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pipeline.graph.spec import Array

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


class MomentCollector:
    def __init__(self) -> None:
        self._total: Moments | None = None
        self._pending: list[tuple[Array, Array]] = []

    def add(self, vectors: Array, errors: Array) -> None:
        """`vectors` is (groups, inputs, n) and `errors` (groups, outputs, n)."""
        self._pending.append((vectors, errors))
        if sum(each.shape[2] for each, _ in self._pending) >= _BATCH:
            self._flush()

    def result(self) -> Moments | None:
        self._flush()
        return self._total

    def _flush(self) -> None:
        if not self._pending:
            return
        x, r = (np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0] for parts in zip(*self._pending))  # noqa: B905
        self._pending = []
        # Wide layers are damped enough for float32, and would take twice the memory without it.
        dtype = np.float32 if x.shape[1] > _NARROW else np.float64
        sums = (x.sum(axis=2, keepdims=True), r.sum(axis=2, keepdims=True), x @ x.mT, r @ x.mT)
        part = Moments(x.shape[2], *(each.astype(dtype, copy=False) for each in sums))
        self._total = part if self._total is None else self._total + part
