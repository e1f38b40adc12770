"""The Target of a model that can find several things at once, such as notes or sound events."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.support.errors import ModelError, SectionError, SizeError, did_you_mean
from pipeline.targets.base import Accumulator, Item, Json, Site
from pipeline.targets.measures.statistics import Ratio, percent
from pipeline.targets.metric import Metric
from pipeline.targets.timeline import Clocked
from pipeline.targets.truth.mapping import plain

_Percent: TypeAlias = Annotated[float, Field(ge=0, le=100)]


@section("TargetMultiLabel")
class MultiLabel(Clocked):
    """Score a decision for each label in each frame, or in each clip: F1, precision and recall.

    Without Annotations, the float model's decisions are the truth.
    """

    labels: tuple[str, ...] = ()
    """The annotations' labels, by output index. Unset: they are numbers, from FirstLabel on."""
    first_label: int = 0
    """The number that the first output stands for, such as the MIDI note 21."""
    label_axis: int = -1
    """The tensor's axis of labels, counting the batch as 0; -1 is the last. Any other is time."""
    min_f1: _Percent | None = None
    """A budget: the export's least F1, in percent."""
    max_f1_drop: _Percent | None = None
    """A budget, with Annotations: the most points of F1 that may be lost."""

    def metrics(self) -> Sequence[Metric]:
        return (
            Metric("f1", "F1", "%", 2, "higher", "MinF1", "MaxF1Drop"),
            Metric("macro_f1", "macro F1", "%", 2, "higher", compared=False),
            Metric("precision", "precision", "%", 2, "higher", compared=False),
            Metric("recall", "recall", "%", 2, "higher", compared=False),
        )

    def check(self, site: Site) -> list[SectionError]:
        if errors := site.mixed_kinds() or self._size_errors(site):
            return errors
        if not self.annotations:
            fix = "set Annotations, or use MinF1, which then holds the export to float's decisions"
            needy = SectionError("MaxF1Drop", "MaxF1Drop needs the truth", fix=fix)
            return [] if self.max_f1_drop is None else [needy]
        known, errors = self._annotated_labels(site)
        names = self.names(site.spec.shape[self.label_axis] or 0)
        if unknown := [label for label in known if names and plain(label) not in names]:
            fix = did_you_mean(unknown[0], names) or "list the outputs' labels in Labels, or set FirstLabel"
            errors.append(SectionError("Labels", f"no output stands for the annotated {unknown[0]!r}", fix=fix))
        return errors + ([] if self.is_one_clip(site) else self._clock_errors(site))

    def accumulator(self, site: Site) -> Accumulator:
        return _LabelAccumulator(self, site)

    def names(self, count: int) -> list[str]:
        return [plain(label) for label in self.labels] or [str(self.first_label + index) for index in range(count)]

    def is_one_clip(self, site: Site) -> bool:
        """Whether a sample has a single score for each label."""
        return not site.framing and not self._long_axes(site)

    def decisions(self, site: Site, tensor: Array) -> Array:
        """(frames, labels)."""
        scores = np.moveaxis(tensor, self.label_axis % len(site.spec.shape) - len(site.spec.shape), -1)
        return np.asarray(scores.reshape(-1, scores.shape[-1]) > self.threshold)

    def truth(self, site: Site, item: Item, frames: int, labels: int) -> Array:
        truth, indices = np.zeros((frames, labels), bool), {name: at for at, name in enumerate(self.names(labels))}
        whole, middles = self.is_one_clip(site), self.times(site, frames, within=0.5)
        for event in self.annotated(item, math.inf if whole else self.times(site, frames, within=1).max(initial=0)):
            if plain(event.label) not in indices:
                raise ModelError(f"no output stands for the annotated {event.label!r}", fix="set Labels or FirstLabel")
            inside = (middles >= event.start) & (middles < event.end) | whole
            truth[inside, indices[plain(event.label)]] = True
        return truth

    def period(self, site: Site) -> float | None:
        """A streaming model may give several frames at a time."""
        period = super().period(site)
        each = math.prod(site.spec.shape[axis] or 0 for axis in self._long_axes(site))
        return period if self.frame_seconds else period / each if period and each else None

    def _one_a_frame(self, site: Site) -> bool:
        return not self._long_axes(site)

    def _long_axes(self, site: Site) -> list[int]:
        shape = site.spec.shape
        return [axis for axis, size in enumerate(shape) if size != 1 and axis != self.label_axis % len(shape)]

    def _size_errors(self, site: Site) -> list[SectionError]:
        shape = site.spec.shape
        if not -len(shape) <= self.label_axis < len(shape):
            return [
                SizeError("LabelAxis", f"{site.described} has no axis {self.label_axis}", fix="name that of labels")
            ]
        if len(self._long_axes(site)) > 1:
            problem = f"{site.described} is not one vector of scores for each frame"
            return [SizeError("", problem, fix="put the Target on a tensor of (frames, labels), or set LabelAxis")]
        if self.labels and shape[self.label_axis] not in (None, len(self.labels)):
            problem = f"Labels names {len(self.labels)}, but {site.described} has {shape[self.label_axis]}"
            return [SizeError("Labels", problem, fix="name each output, with spaces between, or set LabelAxis")]
        return []


@dataclass
class _Side:
    f1: Ratio = field(default_factory=Ratio)
    counts: Array = field(default_factory=lambda: np.zeros((3, 1), np.int64))
    """For each label: hits, detections, and frames in which it is there."""

    def add(self, truth: Array, found: Array) -> None:
        counts = np.stack([truth & found, found, truth]).sum(axis=1)
        self.counts = self.counts + counts
        self.f1.add(2 * int(counts[0].sum()), int(counts[1:].sum()))

    def result(self) -> Json:
        hits, found, there = self.counts
        occurring = found + there > 0
        return {
            "f1": self.f1.percent(),
            "f1_ci": self.f1.percent_interval(),
            "macro_f1": float(np.mean(200 * hits[occurring] / (found + there)[occurring])) if occurring.any() else None,
            "precision": percent(int(hits.sum()), int(found.sum())),
            "recall": percent(int(hits.sum()), int(there.sum())),
        }


class _LabelAccumulator:
    def __init__(self, target: MultiLabel, site: Site) -> None:
        self._target, self._site = target, site
        self._float, self._export = _Side(), _Side()

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        before, after = expected[self._site.tensor], actual[self._site.tensor]
        if before.size != after.size:
            raise ModelError(f"for {item.name}, the export gives {after.size} scores and float {before.size}")
        was, now = (self._target.decisions(self._site, each.reshape(before.shape)) for each in (before, after))
        truth = was
        if self._target.annotations:
            truth = self._target.truth(self._site, item, *was.shape)
            self._float.add(truth, was)
        self._export.add(truth, now)

    def result(self) -> Json:
        against = "truth" if self._target.annotations else "float"
        return {"against": against, "float": self._float.result(), "export": self._export.result()}
