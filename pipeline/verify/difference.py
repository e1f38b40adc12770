"""How far two runs of a tensor lie apart, and how far they may."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.recipe.spec import Array, format_shape


@dataclass(frozen=True)
class Difference:
    """Pooled over samples. Equal infinities and NaN in the same places count as agreement."""

    signal: float
    noise: float
    peak: float
    max_error: float
    """Infinite where a value is finite on one side only, or where the shapes differ."""
    sample: int
    """The sample with the largest error, which lies at `index`."""
    index: tuple[int, ...]
    expected: float | str
    actual: float | str
    """The two values there, or the two shapes."""

    @classmethod
    def between(cls, expected: Sequence[Array], actual: Sequence[Array]) -> "Difference":
        each = [_of_sample(index, *pair) for index, pair in enumerate(zip(expected, actual, strict=True))]
        worst = max(each, key=lambda one: (one.max_error, 0 if one.shapes_differ else abs(float(one.expected))))
        totals = sum(one.signal for one in each), sum(one.noise for one in each), max(one.peak for one in each)
        return cls(*totals, worst.max_error, worst.sample, worst.index, worst.expected, worst.actual)

    @property
    def is_broken(self) -> bool:
        return math.isinf(self.max_error)

    @property
    def shapes_differ(self) -> bool:
        return isinstance(self.expected, str)

    @property
    def sqnr_db(self) -> float:
        if self.is_broken or (self.noise and not self.signal):
            return -math.inf
        return 10 * (math.log10(self.signal) - math.log10(self.noise)) if self.noise else math.inf


@dataclass(frozen=True)
class Tolerance:
    min_sqnr: float = math.inf
    floor: float = 0.0
    """Errors up to this size never count."""

    def allows(self, difference: Difference) -> bool:
        if difference.is_broken:
            return False
        # A few wrong values, such as one border, hardly move the SQNR of a large tensor.
        spike = difference.max_error > 10 * 10 ** (-self.min_sqnr / 20) * difference.peak
        return difference.max_error <= self.floor or (difference.sqnr_db >= self.min_sqnr and not spike)


def _of_sample(sample: int, expected: Array, actual: Array) -> Difference:
    if expected.shape != actual.shape:
        return Difference(0, 0, 0, math.inf, sample, (), format_shape(expected.shape), format_shape(actual.shape))
    if not expected.size:
        return Difference(0, 0, 0, 0, sample, (), 0, 0)
    wanted, found = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    with np.errstate(invalid="ignore"):
        error = np.abs(found - wanted)
    signal = wanted
    if not np.isfinite(error).all():
        same = (wanted == found) | (np.isnan(wanted) & np.isnan(found))
        error = np.where(same, 0, np.where(np.isfinite(error), error, np.inf))
        signal = np.where(np.isfinite(wanted), wanted, 0)
    worst = int(error.argmax())
    if np.isinf(error[worst]):  # The largest of the lost values tells an overflow from another fault.
        worst = int(np.where(np.isinf(error), np.abs(signal), -1).argmax())
    index = tuple(map(int, np.unravel_index(worst, expected.shape)))
    sums = float(signal @ signal), float(error @ error), float(np.abs(signal).max()), float(error[worst])
    return Difference(*sums, sample, index, float(wanted[worst]), float(found[worst]))
