"""Ratios in dB and 95% confidence intervals, from running sums alone."""

import math
from dataclasses import dataclass

DB_LIMIT = 200.0
"""Stands for an infinite ratio, which JSON cannot hold: +200 dB is exact, and -200 dB is no likeness at all."""

_Z = 1.959963984540054


def decibels(signal: float, noise: float) -> float:
    if not (math.isfinite(signal) and math.isfinite(noise)):
        return -DB_LIMIT
    if noise <= 0:
        return DB_LIMIT
    if signal <= 0:
        return -DB_LIMIT
    return max(-DB_LIMIT, min(DB_LIMIT, 10 * (math.log10(signal) - math.log10(noise))))


def percent(hits: float, total: float) -> float | None:
    return 100 * hits / total if total else None


def wilson(hits: float, total: float) -> list[float] | None:
    """Wilson's score interval for a share, in percent. Unlike the normal one, it holds near 0 and 100."""
    if not total:
        return None
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return [100 * max(centre - half, 0), 100 * min(centre + half, 1)]


def paired_drop(lost: int, gained: int, total: int) -> list[float] | None:
    """Bonett and Price's interval for the difference of two shares of the same samples, in points."""
    if not total:
        return None
    down, up = (lost + 1) / (total + 2), (gained + 1) / (total + 2)
    half = _Z * math.sqrt((down + up - (down - up) ** 2) / (total + 2))
    return [100 * max(down - up - half, -1), 100 * min(down - up + half, 1)]


def poisson(events: int, exposure: float) -> list[float] | None:
    """Garwood's exact interval for a rate of rare events. Seeing none in an hour still allows 3.7 an hour."""
    from scipy.special import gammaincinv

    if not exposure:
        return None
    low = float(gammaincinv(events, 0.025)) if events else 0.0
    return [low / exposure, float(gammaincinv(events + 1, 0.975)) / exposure]


@dataclass
class Mean:
    count: int = 0
    _sum: float = 0.0
    _squares: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        self._sum += value
        self._squares += value * value

    def value(self) -> float | None:
        return self._sum / self.count if self.count else None

    def standard_error(self) -> float:
        if self.count < 2:
            return 0.0
        return math.sqrt(max(self._squares - self._sum**2 / self.count, 0) / (self.count - 1) / self.count)

    def interval(self) -> list[float] | None:
        if self.count < 2:
            return None
        centre, half = self._sum / self.count, _Z * self.standard_error()
        return [centre - half, centre + half]


@dataclass
class Ratio:
    """A ratio of two sums, to which each independent sample adds one term."""

    count: int = 0
    top: float = 0.0
    bottom: float = 0.0
    _top_squares: float = 0.0
    _bottom_squares: float = 0.0
    _products: float = 0.0

    def add(self, top: float, bottom: float) -> None:
        self.count += 1
        self.top += top
        self.bottom += bottom
        self._top_squares += top * top
        self._bottom_squares += bottom * bottom
        self._products += top * bottom

    def relative_error(self) -> float | None:
        """The ratio's standard error as a share of the ratio, by the delta method."""
        top_square, bottom_square = self.top * self.top, self.bottom * self.bottom
        if self.count < 2 or not (0 < top_square < math.inf and 0 < bottom_square < math.inf):
            return None
        spread = (
            self._top_squares / top_square
            + self._bottom_squares / bottom_square
            - 2 * self._products / (self.top * self.bottom)
        )
        return math.sqrt(max(spread, 0) * self.count / (self.count - 1))

    def decibels(self) -> float | None:
        return decibels(self.top, self.bottom) if self.count else None

    def decibels_interval(self) -> list[float] | None:
        error = self.relative_error()
        if error is None:
            return None
        centre, half = decibels(self.top, self.bottom), _Z * error * 10 / math.log(10)
        return [centre - half, centre + half]

    def percent(self) -> float | None:
        return percent(self.top, self.bottom)

    def percent_interval(self) -> list[float] | None:
        """Wilson's interval, widened where the trials of one sample, such as its frames, go together."""
        if not self.bottom:
            return None
        share = self.top / self.bottom
        variance = (share * (self.relative_error() or 0)) ** 2
        together = self.bottom > self.count and variance and share < 1
        effective = min(self.bottom, share * (1 - share) / variance) if together else self.bottom
        return wilson(share * effective, effective)
