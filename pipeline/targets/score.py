"""The Target of a classifier: N2D2's TargetScore."""

import logging
import math
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.support.errors import SectionError, SizeError, did_you_mean
from pipeline.targets.base import Accumulator, Site, Target
from pipeline.targets.measures.classification import ClassAccumulator
from pipeline.targets.metric import ACCURACY_DROP, AGREEMENT, Metric
from pipeline.targets.truth.mapping import IGNORED, LabelMap, listing, plain, read_mapping

_log = logging.getLogger(__name__)


class Pooling(StrEnum):
    LAST = "Last"
    MEAN = "Mean"
    MAX = "Max"


POOL: dict[Pooling, Callable[[Array], Array]] = {
    Pooling.LAST: lambda frames: frames[-1],
    Pooling.MEAN: lambda frames: frames.mean(axis=0),
    Pooling.MAX: lambda frames: frames.max(axis=0),
}


@section()
class Score(Target):
    """Score a tensor of class scores: top-1, top-N, macro F1, the confusion matrix and agreement with float."""

    top_n: PositiveInt = 1
    """A sample counts for top-N when its label is among this many highest scores. Top-1 is always reported."""
    labels_mapping: Path | None = None
    """A file of `label index` lines. Without it, a label's id is its output index."""
    create_missing_labels: bool = False
    """Whether the mapping may name labels that the data lacks, without a warning."""
    binary_threshold: Annotated[float, Field(allow_inf_nan=False)] = 0.5
    """A single output above this predicts class 1."""
    pooling: Pooling = Pooling.LAST
    """How the frames of a streaming model become one set of scores for the recording."""
    min_agreement: Annotated[float, Field(ge=0, le=100)] | None = None
    """A budget: the least percentage of predictions that equal the float model's. It needs no labels."""
    target_value: float = 1.0
    """For training in N2D2; no effect."""
    default_value: float = 0.0
    """For training in N2D2; no effect."""
    no_display_label: int = -1
    """For N2D2's plots; no effect."""
    labels_hue_offset: int = 0
    """For N2D2's plots; no effect."""
    estimated_labels_value_display: bool = True
    """For N2D2's plots; no effect."""
    image_log_format: str = ""
    """For N2D2's plots; no effect."""

    def check(self, site: Site) -> list[SectionError]:
        outputs = _output_count(site)
        errors = site.mixed_kinds() or _not_scores(site)
        if errors:
            return errors
        if outputs is not None and self.top_n > outputs:
            problem = f"TopN={self.top_n} is more than the {outputs} outputs of {site.described}"
            errors.append(SizeError("TopN", problem, fix=f"set TopN to {outputs} or less"))
        try:
            mapping = self._mapping(site)
            if outputs is not None:
                self._check_classes(site, mapping, outputs)
        except SectionError as error:
            return [*errors, error]
        for notice in self._notices(site, mapping, outputs):
            _log.warning("[%s] %s", site.section, notice)
        return errors

    def metrics(self) -> Sequence[Metric]:
        top_n = [Metric("top_n", f"top-{self.top_n}", "%", 1, "higher", compared=False)] * (self.top_n > 1)
        top1, f1 = Metric("top1", "top-1", "%", 1, "higher"), Metric("macro_f1", "macro F1", "%", 1, "higher")
        return top1, *top_n, f1, ACCURACY_DROP, AGREEMENT

    def accumulator(self, site: Site) -> Accumulator:
        def scores(tensor: Array) -> Array:
            sample = (POOL[self.pooling](tensor) if site.framing else tensor).astype(np.float64)
            if sample.size in sample.shape or sample.ndim < 2:
                return sample.reshape(-1, 1)
            return np.moveaxis(sample, axis, 0).reshape(sample.shape[axis], -1)

        outputs, axis = self._mapping(site).outputs, site.channel_axis or 1
        return ClassAccumulator(site.tensor, outputs, self.class_names(site), self.top_n, self.binary_threshold, scores)

    def class_names(self, site: Site) -> tuple[str, ...]:
        mapping = self._mapping(site)
        named = [(index, site.labels[label]) for label, index in sorted(mapping.outputs.items()) if label >= 0]
        if not named or _is_map(site):
            return ()
        names: dict[int, list[str]] = {}
        for index, name in named:
            names.setdefault(index, []).append(plain(name) or str(index))
        for rule in mapping.unused:
            names.setdefault(rule.index, [plain(rule.name)])
        count = max(_output_count(site) or 0, max(names) + 1)
        return tuple(_joined(names.get(index, [str(index)])) for index in range(count))

    def measures_accuracy(self, site: Site) -> bool:
        return not _is_map(site) and any(index != IGNORED for index in self._mapping(site).outputs.values())

    def _mapping(self, site: Site) -> LabelMap:
        if self.labels_mapping:
            present = {item.label for item in site.items}
            return read_mapping(self.labels_mapping, site.labels if site.labelled else (), present)
        return LabelMap({label: label for label in range(len(site.labels))} if site.labelled else {})

    def _check_classes(self, site: Site, mapping: LabelMap, outputs: int) -> None:
        classes = max(outputs, 2)
        if _is_map(site):
            return
        for rule in mapping.rules:
            if rule.index >= classes:
                problem = f"{rule.where}: {rule.name} is mapped to {rule.index}, but {site.described} has {outputs}"
                raise SizeError("LabelsMapping", f"{problem} outputs", fix=f"use indices from 0 to {classes - 1}")
        if not self.labels_mapping and len(mapping.outputs) > classes:
            notes = [f"the labels, by id: {listing(site.labels)}"]
            if "" in site.labels:
                notes.append('files that lie directly in DataPath form the label "", which shifts every other id')
            raise SizeError(
                "",
                f"the data has {len(site.labels)} labels, but {site.described} has {outputs} outputs",
                notes=notes,
                fix="leave out the extra folders with IgnoreMasks in [database], or give this Target a LabelsMapping",
            )

    def _notices(self, site: Site, mapping: LabelMap, outputs: int | None) -> list[str]:
        if _is_map(site):
            return [f"{site.described} is not one vector of scores: it is compared with float, not with labels"]
        if not site.labelled:
            return ["the data has no labels: the export is compared with float only"]
        if not self.labels_mapping and outputs and len(site.labels) < outputs:
            counts = f"the data has {len(site.labels)} labels for {outputs} outputs"
            return [f"{counts}; they are taken as the first outputs, in order. If that is wrong, set LabelsMapping"]
        if self.create_missing_labels:
            return []
        hints = ((rule, did_you_mean(rule.name, site.labels)) for rule in mapping.unused[:10])
        return [f"{rule.where}: {rule.name} matches no label{hint and '; '}{hint}" for rule, hint in hints]


@section("TargetScore")
class NamedScore(Score):
    """The same as a Target without a Type."""


def _not_scores(site: Site) -> list[SectionError]:
    """Integers are class ids, unless they are a yes or a no."""
    if np.dtype(site.spec.dtype).kind in "fb" or (_output_count(site) == 1 and site.labelled and len(site.labels) < 3):
        return []
    fix = "put the Target on the scores that they are picked from; without one, integers are compared with float's"
    return [SectionError("", f"{site.described} holds integers, such as class ids, and not scores", fix=fix)]


def _is_map(site: Site) -> bool:
    """Whether the tensor holds scores for many positions."""
    return sum(size not in (1, None) for size in site.spec.shape[1:]) > 1


def _output_count(site: Site) -> int | None:
    shape = site.spec.shape[1:] if len(site.spec.shape) > 1 else site.spec.shape
    if _is_map(site):
        return site.spec.shape[site.channel_axis or 1]
    return None if None in shape or not shape else math.prod(size or 0 for size in shape)


def _joined(names: list[str]) -> str:
    return "+".join(names) if len(names) <= 3 else f"{names[0]}+{len(names) - 1} more"
