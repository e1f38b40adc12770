"""The Target of a keyword spotter that listens to long recordings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field, PositiveInt

from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.support.errors import SectionError
from pipeline.targets.base import Accumulator, Item, Json, Site
from pipeline.targets.measures.statistics import percent, poisson, wilson
from pipeline.targets.metric import Metric
from pipeline.targets.timeline import Timeline
from pipeline.targets.truth.annotations import Event

_Amount: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]

_MISSES = Metric("miss_rate", "misses", "%", 1, "lower", "MaxMissRate", "MaxMissRise", "miss_rise")
_FALSE_ACCEPTS = Metric(
    "false_accepts_per_hour", "false accepts", "/h", 2, "lower",
    "MaxFalseAcceptsPerHour", "MaxFalseAcceptRise", "false_accept_rise",
)  # fmt: skip


@section("TargetKeyword")
class Keyword(Timeline):
    """Count a keyword's misses and its false accepts per hour, for float and for the export.

    A detection from an event's start until Tolerance after its end is a hit; any other is a false accept.
    """

    smoothing: PositiveInt = 1
    """Each score is first averaged over this many frames, ending with its own."""
    refractory: _Amount = 1.0
    """Seconds after a detection in which there is no other."""
    tolerance: _Amount = 0.5
    """Seconds after an event's end in which a detection still counts for it."""
    curve: tuple[Annotated[float, Field(allow_inf_nan=False)], ...] = ()
    """The thresholds of the curve of false accepts against misses. Unset: 0.05 to 0.95 in steps of 0.05, and 0.99."""
    max_miss_rate: _Amount | None = None
    """A budget: the largest percentage of events that may be missed."""
    max_false_accepts_per_hour: _Amount | None = None
    """A budget: the most false accepts in an hour of recordings."""
    max_miss_rise: _Amount | None = None
    """A budget: the most points by which the miss rate may pass the float model's."""
    max_false_accept_rise: _Amount | None = None
    """A budget: the most false accepts an hour beyond the float model's."""

    def check(self, site: Site) -> list[SectionError]:
        if self.has_truth:
            return super().check(site)
        fix = "set Annotations to a folder of event times, or Positive to the labels of the keyword's recordings"
        return [*super().check(site), SectionError("", "nothing says when the keyword is spoken", fix=fix)]

    def metrics(self) -> Sequence[Metric]:
        return _MISSES, _FALSE_ACCEPTS

    def accumulator(self, site: Site) -> Accumulator:
        return _KeywordAccumulator(self, site)

    def _needs_clock(self) -> bool:
        return True


@dataclass
class _Side:
    """Counts by threshold."""

    misses: Counter[float] = field(default_factory=Counter)
    false_accepts: Counter[float] = field(default_factory=Counter)


class _KeywordAccumulator:
    def __init__(self, target: Keyword, site: Site) -> None:
        self._target, self._site = target, site
        self._thresholds = sorted({target.threshold, *(target.curve or (*(step / 20 for step in range(1, 20)), 0.99))})
        self._float, self._export = _Side(), _Side()
        self._events = 0
        self._hours = 0.0

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        before, after = (self._target.scores(self._site, each[self._site.tensor]) for each in (expected, actual))
        events = self._target.events(self._site, item, before.size)
        self._events += len(events)
        self._hours += before.size * (self._target.period(self._site) or 0) / 3600
        self._count(self._float, before, events)
        self._count(self._export, after, events)

    def result(self) -> Json:
        before, after = self._figures(self._float), self._figures(self._export)
        summary = {"events": self._events, "hours": self._hours, "threshold": self._target.threshold}
        return summary | {"float": before, "export": after}

    def _count(self, side: _Side, scores: Array, events: Sequence[Event]) -> None:
        if not scores.size:
            side.misses.update(dict.fromkeys(self._thresholds, len(events)))
            return
        # A detection happens when its frame ends: a long frame's middle may lie before the word that set it off.
        span, times = self._target.smoothing, self._target.times(self._site, scores.size, within=1)
        smooth = np.convolve(scores, np.ones(min(span, scores.size)))[: scores.size] / span
        for threshold in self._thresholds:
            detections = _spaced(times[smooth > threshold], self._target.refractory)
            misses, false_accepts = _match(detections, events, self._target.tolerance)
            side.misses[threshold] += misses
            side.false_accepts[threshold] += false_accepts

    def _figures(self, side: _Side) -> Json:
        def per_hour(count: int) -> float | None:
            return count / self._hours if self._hours else None

        misses, false_accepts = side.misses[self._target.threshold], side.false_accepts[self._target.threshold]
        curve = [
            [at, per_hour(side.false_accepts[at]), percent(side.misses[at], self._events)] for at in self._thresholds
        ]
        return {
            "misses": misses,
            "miss_rate": percent(misses, self._events),
            "miss_rate_ci": wilson(misses, self._events),
            "false_accepts": false_accepts,
            "false_accepts_per_hour": per_hour(false_accepts),
            "false_accepts_per_hour_ci": poisson(false_accepts, self._hours),
            "curve": [point for point in curve if None not in point],
        }


def _spaced(times: Array, gap: float) -> Array:
    """The first of `times`, then each that is at least `gap` after the one last kept."""
    kept, index = [], 0
    while index < len(times):
        kept.append(times[index])
        index = max(index + 1, int(np.searchsorted(times, times[index] + gap - 1e-9)))
    return np.array(kept)


def _match(detections: Array, events: Sequence[Event], tolerance: float) -> tuple[int, int]:
    """Misses and false accepts. A detection serves one event; a repeat within an event is not held against it."""
    excused, used = np.zeros(len(detections), bool), np.zeros(len(detections), bool)
    for event in sorted(events, key=lambda event: event.end):
        first, last = (
            np.searchsorted(detections, event.start),
            np.searchsorted(detections, event.end + tolerance, "right"),
        )
        excused[first:last] = True
        used[first + np.flatnonzero(~used[first:last])[:1]] = True
    return len(events) - int(used.sum()), int((~excused).sum())
