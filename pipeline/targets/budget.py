"""Budgets, and margins on one scale so that a search can follow the least of them.

A negative margin is a miss. A margin of 1 or more should survive unseen data.
"""

import math
from dataclasses import dataclass

AMPLE = 20.0
"""The margin of a budget that nothing threatens."""

_ROUNDING = 1e-9  # 100 * 1 / 200 and the like must meet a budget of 0.5.


@dataclass(frozen=True)
class Verdict:
    """One budget against one measurement."""

    key: str
    subject: str
    """The output or Target section that was measured."""
    limit: float
    value: float | None
    """None where the data gave nothing to measure, which counts as a miss."""
    unit: str
    margin: float

    @property
    def met(self) -> bool:
        return self.margin >= 0

    def __str__(self) -> str:
        budget = f"{self.key}={self.limit:g} is {'met' if self.met else 'missed'}"
        if self.value is None:
            return f"{budget}: the data gives {self.subject} nothing to measure it on"
        return f"{budget}: {self.subject} gives {self.value:.6g} {self.unit}".rstrip()


def at_least_db(key: str, subject: str, limit: float, value: float | None) -> Verdict:
    """A unit of margin is 1 dB."""
    return Verdict(key, subject, limit, value, "dB", -AMPLE if value is None else value - limit)


def at_most(key: str, subject: str, limit: float, value: float | None, unit: str = "") -> Verdict:
    """For an error or a rate of errors. A unit of margin is a factor of two."""
    return Verdict(key, subject, limit, value, unit, -AMPLE if value is None else _halvings(limit, value))


def near_ideal(key: str, subject: str, limit: float, value: float | None, ideal: float, unit: str = "") -> Verdict:
    """For a least agreement or cosine. A unit of margin halves the distance from `ideal`."""
    margin = -AMPLE if value is None else _halvings(ideal - limit, ideal - value)
    return Verdict(key, subject, limit, value, unit, margin)


def beyond(key: str, subject: str, limit: float, value: float | None, sign: int, unit: str) -> Verdict:
    """For a figure with no natural zero or ideal. A unit of margin is 1 dB, or else a tenth of the limit."""
    step = 1 if unit == "dB" else abs(limit) / 10 or 1
    return Verdict(key, subject, limit, value, unit, -AMPLE if value is None else sign * (value - limit) / step)


def noisy_drop(key: str, subject: str, limit: float, drop: float | None, standard_error: float, unit: str) -> Verdict:
    """A unit of margin is one standard error: samples that flip either way show how far a new set may differ."""
    if drop is None:
        margin = -AMPLE
    elif standard_error == 0:
        margin = AMPLE if drop <= limit + _ROUNDING else -AMPLE
    else:
        margin = (limit + _ROUNDING - drop) / standard_error
    return Verdict(key, subject, limit, drop, unit, margin)


def _halvings(allowed: float, observed: float) -> float:
    if observed <= _ROUNDING:
        return AMPLE
    return min(math.log2((max(allowed, 0) + _ROUNDING) / observed), AMPLE)
