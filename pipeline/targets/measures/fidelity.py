"""How closely one tensor follows another, pooled over samples."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline.model.parts import Part
from pipeline.recipe.spec import Array
from pipeline.targets.base import Json
from pipeline.targets.measures.part_sqnr import PartSqnr
from pipeline.targets.measures.statistics import Ratio

_NEAR_TIE = 0.25
"""Two entries are nearly tied if they differ by less than this share of the way from a vector's mean to its peak."""


class Fidelity:
    def __init__(self, parts: Sequence[Part] = ()) -> None:
        self._parts = [PartSqnr(part) for part in parts]
        self._clear_agreement = Ratio()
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
            wanted, got = np.where(finite, wanted, 0), np.where(finite, got, 0)
        error = wanted - got
        for part in () if self._integer else self._parts:
            part.add(wanted.reshape(expected.shape), error.reshape(expected.shape))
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
            "clear_agreement": self._clear_agreement.percent(),
            "clear_agreement_ci": self._clear_agreement.percent_interval(),
        } | self._by_part()

    def _by_part(self) -> Json:
        parts = [result for part in self._parts for result in part.results()]
        figures = {f"{each['name']}{each['name'] and ', '}about its mean": each["sqnr_db"] for each in parts}
        pooled = self._power.decibels()
        worst = min(figures, key=figures.__getitem__, default="")
        if pooled is None or not worst or pooled <= figures[worst]:
            worst = ""
        return {
            "parts": parts,
            "worst_part": worst,
            "worst_sqnr_db": figures.get(worst, pooled),
            "never_fires": bool(self._parts) and all(part.never_fires for part in self._parts),
        }

    def _add_broken(self) -> None:
        self._broken += 1
        self._power.add(0, math.inf)

    def _add_decisions(self, expected: Array, actual: Array) -> None:
        """Agreement, where a tensor has an evident decision: its integers, or the largest of one vector."""
        if self._integer:
            for ratio in (self._agreement, self._clear_agreement):
                ratio.add(int((expected == actual).sum()), expected.size)
        elif expected.size > 1 and expected.size in expected.shape:
            self._agreement.add(int(expected.argmax() == actual.argmax() and not np.isnan(actual).any()), 1)
            self._clear_agreement.add(int(_nearly_the_largest(expected.ravel(), int(actual.argmax()))), 1)

    def _cosine(self) -> float:
        lengths = math.sqrt(self._power.top) * math.sqrt(self._actual_power)
        return max(-1.0, min(1.0, self._product / lengths)) if lengths else float(self._power.bottom == 0)


def _nearly_the_largest(vector: Array, index: int) -> bool:
    """The peaks of a waveform or an embedding trade places at any SQNR, and that changes no decision."""
    finite = vector[np.isfinite(vector)].astype(np.float64)
    return not finite.size or bool(vector[index] >= finite.max() - _NEAR_TIE * (finite.max() - finite.mean()))


def inner(left: Array, right: Array) -> float:
    # Not a BLAS dot product, whose rounding depends on the CPU and on the number of threads.
    return float((left * right).sum())
