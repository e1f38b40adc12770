"""The Target of a detector that decides frame by frame, such as one of voice activity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field

from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.support.errors import ModelError
from pipeline.targets.base import Accumulator, Item, Json, Site
from pipeline.targets.measures.roc import Roc
from pipeline.targets.measures.statistics import Ratio, percent
from pipeline.targets.metric import ACCURACY_DROP, AGREEMENT, Metric
from pipeline.targets.timeline import Timeline


@section("TargetDetector")
class Detector(Timeline):
    """Score each frame's decision: agreement with float and, given the truth, accuracy and the area under the ROC.

    Without Annotations or Positive, the export's AUC takes the float model's decisions as the truth.
    """

    min_agreement: Annotated[float, Field(ge=0, le=100)] | None = None
    """A budget: the least percentage of frame decisions that equal the float model's."""
    max_auc_drop: Annotated[float, Field(ge=0, le=1)] | None = None
    """A budget: the most AUC that may be lost, on its scale of 0 to 1."""

    def metrics(self) -> Sequence[Metric]:
        return (
            Metric("accuracy", "frame accuracy", "%", 2, "higher"),
            Metric("auc", "AUC", "", 4, "higher", drop_budget="MaxAucDrop"),
            Metric("active", "active frames", "%", 1),
            ACCURACY_DROP,
            AGREEMENT,
        )

    def accumulator(self, site: Site) -> Accumulator:
        return _DetectorAccumulator(self, site)

    def measures_accuracy(self, site: Site) -> bool:
        return self.has_truth


@dataclass
class _Side:
    active: Ratio = field(default_factory=Ratio)
    correct: Ratio = field(default_factory=Ratio)
    roc: Roc = field(default_factory=Roc)

    def result(self) -> Json:
        return {
            "active": self.active.percent(),
            "accuracy": self.correct.percent(),
            "accuracy_ci": self.correct.percent_interval(),
            "auc": self.roc.area(),
            "roc": self.roc.curve(),
        }


class _DetectorAccumulator:
    def __init__(self, target: Detector, site: Site) -> None:
        self._target, self._site = target, site
        self._float, self._export = _Side(), _Side()
        self._agreement = Ratio()
        self._drop_variance = 0

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        before, after = (self._target.scores(self._site, each[self._site.tensor]) for each in (expected, actual))
        if before.size != after.size:
            raise ModelError(f"for {item.name}, the export gives {after.size} scores and float {before.size}")
        was, now = before > self._target.threshold, after > self._target.threshold
        self._agreement.add(int(((was == now) & (np.isnan(before) == np.isnan(after))).sum()), was.size)
        self._float.active.add(int(was.sum()), was.size)
        self._export.active.add(int(now.sum()), now.size)
        if not self._target.has_truth:
            self._export.roc.add(after, was)
            return
        truth = self._truth(item, was.size)
        hits = [int((decisions == truth).sum()) for decisions in (was, now)]
        for side, scores, count in zip((self._float, self._export), (before, after), hits, strict=True):
            side.correct.add(count, truth.size)
            side.roc.add(scores, truth)
        # The frames of one recording go together, so its net loss counts as one draw.
        self._drop_variance += max((hits[0] - hits[1]) ** 2, int((was != now).sum()))

    def result(self) -> Json:
        before, after, judged = self._float.result(), self._export.result(), self._float.correct.bottom
        best = before["auc"] if self._target.has_truth else 1.0
        comparison = {
            "agreement": self._agreement.percent(),
            "agreement_ci": self._agreement.percent_interval(),
            "accuracy_drop": percent(self._float.correct.top - self._export.correct.top, judged),
            "accuracy_drop_error": percent(math.sqrt(self._drop_variance), judged),
            "auc_drop": None if after["auc"] is None else best - after["auc"],
        }
        summary = {"frames": int(self._agreement.bottom), "against": "truth" if self._target.has_truth else "float"}
        return summary | {"float": before, "export": after, "comparison": comparison}

    def _truth(self, item: Item, count: int) -> Array:
        times, truth = self._target.times(self._site, count, within=0.5), np.zeros(count, bool)
        for event in self._target.events(self._site, item, count):
            truth[np.searchsorted(times, event.start) : np.searchsorted(times, event.end)] = True
        return truth
