"""The ROC curve and its area, in bounded memory."""

from collections import Counter

import numpy as np

from pipeline.recipe.spec import Array

_MOST_LEVELS = 50_000
_CURVE_POINTS = 100


class Roc:
    """Exact up to 50,000 distinct scores. Beyond that, scores lose their last bits and near ones count as ties."""

    def __init__(self) -> None:
        self._counts: tuple[Counter[int], Counter[int]] = Counter(), Counter()
        self._dropped_bits = 0

    def add(self, scores: Array, truth: Array) -> None:
        levels = _ordered_bits(scores) >> self._dropped_bits
        for counts, chosen in zip(self._counts, (~truth, truth), strict=True):
            counts.update(levels[chosen].tolist())
        while sum(map(len, self._counts)) > _MOST_LEVELS:
            self._dropped_bits += 1
            self._counts = _halved(self._counts[0]), _halved(self._counts[1])

    def area(self) -> float | None:
        rates = self._rates()
        return None if rates is None else float(np.trapezoid(rates[:, 1], rates[:, 0]))

    def curve(self) -> list[list[float]]:
        """(false positive, true positive) rates in percent, at points evenly spaced along the curve."""
        rates = self._rates()
        if rates is None:
            return []
        picked = np.searchsorted(rates.sum(axis=1), np.linspace(0, 2, _CURVE_POINTS)).clip(max=len(rates) - 1)
        return [[round(100 * float(rate), 3) for rate in row] for row in rates[np.unique(picked)]]

    def _rates(self) -> Array | None:
        if not all(self._counts):
            return None
        negatives, positives = self._counts
        levels = sorted(negatives.keys() | positives.keys(), reverse=True)
        passed = np.cumsum([(0, 0), *((negatives[level], positives[level]) for level in levels)], axis=0)
        rates: Array = passed / passed[-1]
        return rates


def _ordered_bits(scores: Array) -> Array:
    """Integers in the order of the float32 scores. NaN ranks lowest."""
    bits = np.where(np.isnan(scores), -np.inf, scores).astype(np.float32).view(np.int32).astype(np.int64)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


def _halved(counts: Counter[int]) -> Counter[int]:
    halved: Counter[int] = Counter()
    for level, count in counts.items():
        halved[level >> 1] += count
    return halved
