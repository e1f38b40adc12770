"""The Target of a model that gives one number, such as a rating of speech quality."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field, NonNegativeInt

from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.support.errors import DataError, ModelError, SectionError, SizeError
from pipeline.targets.base import Accumulator, Item, Json, Site, Target
from pipeline.targets.measures.statistics import Mean
from pipeline.targets.metric import Metric
from pipeline.targets.score import POOL, Pooling
from pipeline.targets.truth.ratings import read_ratings

_Amount: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@section("TargetScalar")
class Scalar(Target):
    """Score one number a sample: its error and its correlation, against float or against a table."""

    reference: Path | None = None
    """A table with the columns `filename` and `score`. Unset: the float model's numbers."""
    column: str = ""
    """The table's column of values, where it has several."""
    index: NonNegativeInt | None = None
    """Which of the tensor's values is the score, where there are several."""
    pooling: Pooling = Pooling.MEAN
    """How the frames of a streaming model become one number for the recording."""
    max_mean_error: _Amount | None = None
    """A budget: the export's largest mean absolute error."""
    min_correlation: Annotated[float, Field(ge=-1, le=1)] | None = None
    """A budget: the export's least Pearson correlation."""
    max_mean_error_rise: _Amount | None = None
    """A budget, with Reference: the most by which the mean absolute error may pass the float model's."""
    max_correlation_drop: _Amount | None = None
    """A budget, with Reference: the most correlation that may be lost."""

    def metrics(self) -> Sequence[Metric]:
        return (
            Metric("mean_error", "mean error", "", 4, "lower", "MaxMeanError", "MaxMeanErrorRise", "mean_error_rise"),
            Metric("max_error", "largest error", "", 4, "lower", compared=False),
            Metric("bias", "bias", "", 4),
            Metric("correlation", "correlation", "", 4, "higher", "MinCorrelation", "MaxCorrelationDrop", ideal=1),
            Metric("rank_correlation", "rank correlation", "", 4, "higher", ideal=1, compared=False),
        )

    def check(self, site: Site) -> list[SectionError]:
        count = math.prod(size or 0 for size in site.spec.shape)
        if count > 1 and self.index is None:
            fix = "set Index to the score's, or use Type=TargetSignal for them all"
            return [SizeError("Index", f"{site.described} holds {count} values", fix=fix)]
        if count and (self.index or 0) >= count:
            fix = f"use an Index from 0 to {count - 1}"
            return [SizeError("Index", f"{site.described} has no value {self.index}", fix=fix)]
        if not self.reference:
            needy = [key for key in self.budgets() if key.endswith(("Rise", "Drop"))] + ["Column"] * bool(self.column)
            fix = "set Reference to a table of the true values, or remove this key"
            return [SectionError(key, f"{key} needs references to compare with", fix=fix) for key in needy]
        try:
            ratings = read_ratings(self.reference, self.column)
            for item in site.items:
                ratings.of(item)
        except DataError as error:
            return [SectionError("Reference", error.problems[0].message, fix=error.problems[0].fix)]
        return []

    def accumulator(self, site: Site) -> Accumulator:
        return _ScalarAccumulator(self, site)

    def value(self, site: Site, tensor: Array) -> float:
        values = (POOL[self.pooling](tensor) if site.framing else tensor).ravel()
        if values.size <= (self.index or 0) or (values.size > 1 and self.index is None):
            raise ModelError(f"[{site.section}] {site.tensor} holds {values.size} values", fix="check Index")
        return float(values[self.index or 0])


class _ScalarAccumulator:
    """Keeps every number, since ranks follow from them all."""

    def __init__(self, target: Scalar, site: Site) -> None:
        self._target, self._site = target, site
        self._ratings = read_ratings(target.reference, target.column) if target.reference else None
        self._rows: list[tuple[float, float, float]] = []

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        before, after = (self._target.value(self._site, each[self._site.tensor]) for each in (expected, actual))
        self._rows.append((self._ratings.of(item) if self._ratings else before, before, after))

    def result(self) -> Json:
        truth, before, after = np.reshape(self._rows, (-1, 3)).T
        if not self._ratings:
            return {"against": "float", "export": _figures(truth, after)}
        return {"against": "reference", "float": _figures(truth, before), "export": _figures(truth, after)}


def _figures(truth: Array, values: Array) -> Json:
    from scipy.stats import rankdata

    if not (values.size and np.isfinite(values).all()):
        return {}
    errors, mean = np.abs(values - truth), Mean()
    for error in errors.tolist():
        mean.add(error)
    return {
        "mean_error": mean.value(),
        "mean_error_ci": mean.interval(),
        "max_error": float(errors.max()),
        "bias": float(np.mean(values - truth)),
        "correlation": _correlation(truth, values),
        "rank_correlation": _correlation(rankdata(truth), rankdata(values)),
    }


def _correlation(truth: Array, values: Array) -> float | None:
    """Unknown for a constant truth, and 0 for a model that has become constant."""
    if not np.ptp(truth):
        return None
    return float(np.corrcoef(truth, values)[0, 1]) if np.ptp(values) else 0.0
