"""The Target of an autoencoder that flags what it cannot rebuild, such as the sound of a failing machine."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.support.errors import ModelError, SectionError, SizeError
from pipeline.targets.base import MODEL_INPUT, Accumulator, Item, Json, Site, Target
from pipeline.targets.measures.roc import Roc
from pipeline.targets.measures.statistics import percent, wilson
from pipeline.targets.metric import AGREEMENT, Metric
from pipeline.targets.timeline import unknown_labels
from pipeline.targets.truth.mapping import plain

_Percent: TypeAlias = Annotated[float, Field(ge=0, le=100)]


@section("TargetReconstruction")
class Reconstruction(Target):
    """Score each recording by the mean squared error between the model's input and this tensor.

    Both models are held to one threshold, as a device that takes over the float model's would be.
    """

    original: str = MODEL_INPUT
    """The tensor or step that this one rebuilds. Unset: the model's input."""
    positive: tuple[str, ...] = ()
    """The labels of anomalous recordings. With neither this nor PositiveNames, all count as normal."""
    positive_names: tuple[str, ...] = ()
    """Masks for their file names instead, such as DCASE's `anomaly_*`."""
    threshold: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """An error above this is an alarm. Unset: the float model's at FalseAlarmRate."""
    false_alarm_rate: Annotated[float, Field(ge=0, lt=100)] = 10
    """The percentage of normal recordings for which float may raise an alarm."""
    max_auc_drop: Annotated[float, Field(ge=0, le=1)] | None = None
    """A budget: the most AUC that may be lost, on its scale of 0 to 1."""
    max_false_alarm_rise: _Percent | None = None
    """A budget: the most points by which false alarms may pass the float model's."""
    max_detection_drop: _Percent | None = None
    """A budget: the most points by which the share of anomalies found may fall."""
    min_agreement: _Percent | None = None
    """A budget: the least percentage of recordings with the float model's decision."""

    def other_tensors(self) -> Mapping[str, str]:
        return {"Original": self.original}

    def metrics(self) -> Sequence[Metric]:
        return (
            Metric("auc", "AUC", "", 4, "higher", drop_budget="MaxAucDrop"),
            Metric("false_alarms", "false alarms", "%", 1, "lower", "", "MaxFalseAlarmRise", "false_alarm_rise"),
            Metric("detections", "anomalies found", "%", 1, "higher", "", "MaxDetectionDrop", "detection_drop"),
            Metric("error", "mean error", "", 5),
            AGREEMENT,
        )

    def check(self, site: Site) -> list[SectionError]:
        original = site.others["Original"]
        sizes = [math.prod(size or 0 for size in each.spec.shape) for each in (site, original)]
        if all(sizes) and sizes[0] != sizes[1]:
            fix = "put the Target on the rebuilt input, or set Original to what this tensor rebuilds"
            return [SizeError("Original", f"{site.described} cannot rebuild {original.described}", fix=fix)]
        errors = unknown_labels(self.positive, [plain(label) for label in site.labels])
        if self.positive_names and site.items and not any(map(self._is_named, site.items)):
            fix = f"write a mask for names such as {site.items[0].name.rpartition('/')[2]}"
            errors.append(SectionError("PositiveNames", "no file has such a name", fix=fix))
        if not (self.positive or self.positive_names):
            fix = "set Positive to their label, or PositiveNames to a mask for their files"
            needy = [key for key in self.budgets() if key.endswith("Drop")]
            errors += [SectionError(key, f"{key} needs to know the anomalous recordings", fix=fix) for key in needy]
            if not needy and len({item.label for item in site.items}) > 1:
                errors.append(SectionError("", "the data has several labels, and none is marked anomalous", fix=fix))
        return errors

    def accumulator(self, site: Site) -> Accumulator:
        return _ErrorAccumulator(self, site)

    def is_anomalous(self, site: Site, item: Item) -> bool:
        labelled = item.label >= 0 and plain(site.labels[item.label]) in map(plain, self.positive)
        return labelled or self._is_named(item)

    def _is_named(self, item: Item) -> bool:
        return any(fnmatchcase(item.path.name if item.path else item.name, mask) for mask in self.positive_names)


class _ErrorAccumulator:
    """Keeps two errors a recording, since the threshold follows from them all."""

    def __init__(self, target: Reconstruction, site: Site) -> None:
        self._target, self._site = target, site
        self._errors: list[list[float]] = []
        self._anomalous: list[bool] = []

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        errors = []
        for side in (expected, actual):
            original, rebuilt = side[self._site.others["Original"].tensor], side[self._site.tensor]
            if original.size != rebuilt.size:
                raise ModelError(f"for {item.name}, {rebuilt.size} values cannot rebuild {original.size}")
            errors.append(float(np.mean((rebuilt.astype(np.float64).ravel() - original.ravel()) ** 2)))
        self._errors.append(errors)
        self._anomalous.append(self._target.is_anomalous(self._site, item))

    def result(self) -> Json:
        anomalous = np.array(self._anomalous, bool)
        before, after = np.nan_to_num(np.reshape(self._errors, (-1, 2)).T, nan=np.inf)
        threshold = self._target.threshold
        if threshold is None and not anomalous.all():
            threshold = _passed_by(before[~anomalous], self._target.false_alarm_rate / 100)
        figures = {"float": _figures(before, anomalous, threshold), "export": _figures(after, anomalous, threshold)}
        if threshold is None:
            return figures
        same = int(((before > threshold) == (after > threshold)).sum())
        comparison = {"agreement": percent(same, len(before)), "agreement_ci": wilson(same, len(before))}
        return {"threshold": threshold, **figures, "comparison": comparison}


def _passed_by(errors: Array, share: float) -> float:
    """Midway between two errors, so that no recording sits on the threshold and flips at the least change."""
    ordered = np.sort(errors)[::-1]
    alarms = int(share * len(errors) + 1e-9)
    above = ordered[alarms - 1] if alarms else 2 * ordered[0] - ordered[min(1, len(errors) - 1)]
    return float(above + ordered[alarms]) / 2


def _figures(errors: Array, anomalous: Array, threshold: float | None) -> Json:
    roc = Roc()
    roc.add(errors, anomalous)
    figures: Json = {"auc": roc.area(), "roc": roc.curve(), "error": float(errors.mean()) if errors.size else None}
    if threshold is not None:
        for key, among in (("false_alarms", errors[~anomalous]), ("detections", errors[anomalous])):
            alarms = int((among > threshold).sum())
            figures |= {key: percent(alarms, among.size), f"{key}_ci": wilson(alarms, among.size)}
    return figures
