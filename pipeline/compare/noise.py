"""How far figures may move by chance. Every margin is half of a 95% interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.runtime.latency import ROUNDS, Latency
from pipeline.sweep.rows import Measurement, Reading

_Z = 1.96
_QUARTILES_APART = 1.349
"""In standard deviations."""
_RESAMPLES, _AT_ONCE = 2000, 100
_OF_A_MEDIAN = math.sqrt(math.pi / 2 / ROUNDS)
"""A median's share of one value's deviation. Repeats in a row are not independent, so only the rounds count."""
_BETWEEN_PROCESSES = 0.05
"""What is allowed for the luck of one process, such as its memory layout, which its own repeats cannot show."""


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Paired:
    """One model's measurements on both sides."""

    before: Measurement
    after: Measurement
    same_basis: bool


def latency_ratio(pairs: Sequence[tuple[Latency, Latency]]) -> Estimate:
    """The geometric mean of after / before, resampled over the models and over each one's own spread.

    Where the same CPU ran the yardstick at another speed, the interval stretches to the ratio without that change.
    """
    logs = [math.log(after.median_ms / before.median_ms) for before, after in pairs]
    deviations = [math.hypot(_deviation(before), _deviation(after)) for before, after in pairs]
    mean = _mean(logs, deviations)
    drift = sum(_drift(*pair) for pair in pairs) / len(pairs)
    return Estimate(*map(math.exp, (mean.value, mean.low - max(drift, 0), mean.high - min(drift, 0))))


def mean_change(changes: Sequence[float], margins: Sequence[float]) -> Estimate:
    return _mean(changes, [margin / _Z for margin in margins])


def share_margin(pair: Paired, shares: tuple[float, float]) -> float:
    """For a change of accuracy, F1 or misses, in points; 0 where the number of samples is unknown.

    On the same samples only those count that one side gets right and the other wrong. They are at most those on
    which either side parts from their common float model.
    """
    before, after = pair.before, pair.after
    if not before.samples or not after.samples:
        return 0
    sides = zip(shares, (before.samples, after.samples), strict=True)
    deviation = math.sqrt(sum(max(share * (100 - share), 0) / count for share, count in sides))
    if pair.same_basis and before.flips is not None and after.flips is not None:
        deviation = min(deviation, 100 * math.sqrt(before.flips + after.flips) / after.samples)
    return _Z * deviation


def rate_margin(pair: Paired, rates: tuple[float, float]) -> float:
    """For a change of events an hour, which come as Poisson's do; 0 where the hours are unknown."""
    if not pair.before.hours or not pair.after.hours:
        return 0
    return _Z * math.sqrt(rates[0] / pair.before.hours + rates[1] / pair.after.hours)


def reading_margin(before: Reading, after: Reading, *, paired: bool) -> float:
    """For a change of any other metric. On the same samples, only each side's difference from float counts."""
    margin = math.hypot(before.margin, after.margin)
    if paired and before.drop_error is not None and after.drop_error is not None:
        return min(margin or math.inf, _Z * math.hypot(before.drop_error, after.drop_error))
    return margin


def _mean(values: Sequence[float], deviations: Sequence[float]) -> Estimate:
    """With a bootstrap interval. The seed is fixed and the values sorted, so that the verdict is always the same."""
    data, random = np.sort(values), np.random.default_rng(0)
    mean, own = float(data.mean()), math.hypot(*deviations) / len(data)
    if len(data) == 1:
        return Estimate(mean, mean - _Z * own, mean + _Z * own)
    means = np.ravel([random.choice(data, (_AT_ONCE, len(data))).mean(axis=1) for _ in range(_RESAMPLES // _AT_ONCE)])
    low, high = np.percentile(means + random.normal(0, own, _RESAMPLES), [2.5, 97.5]).tolist()
    return Estimate(mean, min(low, mean), max(high, mean))


def _deviation(latency: Latency) -> float:
    spread = math.log(latency.high_ms / latency.low_ms) if latency.high_ms > latency.low_ms > 0 else 0
    if not latency.yardstick_ms:  # Measured elsewhere, in an unknown way.
        return spread / _QUARTILES_APART
    return math.hypot(spread / _QUARTILES_APART * _OF_A_MEDIAN, _BETWEEN_PROCESSES)


def _drift(before: Latency, after: Latency) -> float:
    known = before.cpu == after.cpu and before.yardstick_ms > 0 < after.yardstick_ms
    return math.log(after.yardstick_ms / before.yardstick_ms) if known else 0
