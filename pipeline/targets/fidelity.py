"""How closely one tensor follows another, pooled over samples."""

import math

import numpy as np

from pipeline.graph.spec import Array
from pipeline.targets.base import Json
from pipeline.targets.statistics import Ratio


class Fidelity:
    def __init__(self) -> None:
        self._power = Ratio()
        self._agreement = Ratio()
        self._product = 0.0
        self._actual_power = 0.0
        self._largest_error = 0.0
        self._broken = 0
        self._integer = False

    def add(self, expected: Array, actual: Array) -> None:
        self._integer = expected.dtype.kind != "f"
        if expected.size != actual.size:  # An output whose size depends on values, such as a list of boxes.
            self._add_broken()
            return
        actual = actual.reshape(expected.shape)
        self._add_decisions(expected, actual)
        wanted, got = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
        finite = np.isfinite(wanted) & np.isfinite(got)
        if not finite.all():
            # Where float itself gives an infinity, as a masked logit does, the same one is no error.
            if not np.array_equal(wanted[~finite], got[~finite], equal_nan=True):
                self._add_broken()
                return
            wanted, got = wanted[finite], got[finite]
        error = wanted - got
        self._power.add(inner(wanted, wanted), inner(error, error))
        self._product += inner(wanted, got)
        self._actual_power += inner(got, got)
        self._largest_error = max(self._largest_error, float(np.abs(error).max(initial=0)))

    def result(self) -> Json:
        sound = self._power.count > 0 and not self._broken
        return {
            "sqnr_db": self._power.decibels(),
            "sqnr_db_ci": self._power.decibels_interval(),
            "cosine": self._cosine() if sound else None,
            "max_error": self._largest_error if sound else None,
            "agreement": self._agreement.percent(),
            "agreement_ci": self._agreement.percent_interval(),
            "broken_samples": self._broken,
            "integer": self._integer,
        }

    def _add_broken(self) -> None:
        self._broken += 1
        self._power.add(0, math.inf)

    def _add_decisions(self, expected: Array, actual: Array) -> None:
        """Agreement, where a tensor has an evident decision: its integers, or the largest of one vector."""
        if self._integer:
            self._agreement.add(int((expected == actual).sum()), expected.size)
        elif expected.size > 1 and expected.size in expected.shape:
            self._agreement.add(int(expected.argmax() == actual.argmax() and not np.isnan(actual).any()), 1)

    def _cosine(self) -> float:
        lengths = math.sqrt(self._power.top) * math.sqrt(self._actual_power)
        return max(-1.0, min(1.0, self._product / lengths)) if lengths else float(self._power.bottom == 0)


def inner(left: Array, right: Array) -> float:
    # Not a BLAS dot product, whose rounding depends on the CPU and on the number of threads.
    return float((left * right).sum())
