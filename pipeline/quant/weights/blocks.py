"""Fits a wide layer as several narrow ones, since a Hessian's cost grows with the square of its width."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pipeline.quant.weights.gptq import Fit, Problem
from pipeline.recipe.spec import Array

_WIDEST = 1200


@dataclass(frozen=True)
class Blocks:
    """Each block of columns becomes a group of its own, which answers for an equal share of the layer's error."""

    count: int

    @staticmethod
    def for_width(width: int) -> Blocks:
        return Blocks(next(count for count in range(-(-width // _WIDEST), width + 1) if width % count == 0))

    def samples(self, vectors: Array, errors: Array) -> tuple[Array, Array]:
        if self.count == 1:
            return vectors, errors
        shares = np.repeat(errors / self.count, self.count, axis=0)
        return vectors.reshape(len(shares), -1, vectors.shape[2]), shares

    def problem(self, whole: Problem) -> Problem:
        def scales(blocked: Array) -> Array:
            return np.repeat(whole.scales(self._side_by_side(blocked)), self.count, axis=0)

        groups, outputs, _ = whole.matrix.shape
        stacked = whole.matrix.reshape(groups, outputs, self.count, -1).swapaxes(1, 2)
        matrix = stacked.reshape(groups * self.count, outputs, -1)
        # A row has one scale, so its blocks cannot each nudge it. A pair of weights may span two of them.
        alone = self.count == 1
        free_scales, bound = whole.free_scales and alone, whole.bound if alone else None
        return replace(whole, matrix=matrix, scales=scales, free_scales=free_scales, bound=bound)

    def joined(self, fit: Fit) -> Fit:
        shift = self._side_by_side(fit.shift).sum(axis=2, keepdims=True)
        return Fit(self._side_by_side(fit.integers), fit.scale[:: self.count], shift)

    def _side_by_side(self, blocked: Array) -> Array:
        groups, outputs = len(blocked) // self.count, blocked.shape[1]
        return blocked.reshape(groups, self.count, outputs, -1).swapaxes(1, 2).reshape(groups, outputs, -1)
