"""Tells the quantizer's search how a candidate model stands against the recipe's budgets."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Generic, TypeVar

from pipeline.runtime.base import Runner, Tensors
from pipeline.support.threads import ordered_map
from pipeline.targets.base import Item, Json
from pipeline.targets.budget import AMPLE
from pipeline.targets.metrics import Metrics

if TYPE_CHECKING:
    import onnx

ItemT = TypeVar("ItemT", bound=Item)

_FEWEST_JUDGED = 12
_MOST_JUDGED = 64
_WIDEST_MARGIN_DB = 3.0
_KEPT_BYTES = 32 * 2**20
"""A search asks many times, so inputs and float outputs are kept, up to this much; the rest are made again."""


@dataclass
class BudgetEvaluator(Generic[ItemT]):
    metrics: Metrics
    items: Sequence[ItemT]
    """Calibration samples or recordings, never the scored ones."""
    load: Callable[[ItemT], Tensors]
    reference: Runner
    open: Callable[[onnx.ModelProto], Runner]
    """Gives a candidate the same probes and streaming as `reference`."""
    jobs: int = 1
    group: Callable[[int], Hashable] = lambda index: index
    _kept: dict[int, tuple[Tensors, Tensors]] = field(default_factory=dict)
    _kept_bytes: int = 0

    @property
    def has_budget(self) -> bool:
        return self.metrics.has_budget

    def margin(self, model: onnx.ModelProto, held_back: Collection[Hashable]) -> float:
        """The run judges all the calibration data, and the held-back part stands for Test."""
        every, unseen = self._scores(model, self.metrics, range(len(self.items)), self._among(held_back))
        spread = max(map(_half_width, unseen["outputs"].values()), default=1.0)
        measured = (each for each in self.metrics.verdicts(unseen) if each.value is not None)
        margins = [each.margin / (spread if each.key == "MinSqnr" else 1) for each in measured]
        return min([*margins, *(each.margin for each in self.metrics.verdicts(every))], default=AMPLE)

    def sqnr(self, model: onnx.ModelProto, held_back: Collection[Hashable]) -> float:
        steering = [each for each in self.metrics.targets if each.target.STEERS]
        judged, every = self._among(held_back)[:_MOST_JUDGED], range(len(self.items))
        if len(judged) < _FEWEST_JUDGED <= len(every):  # A channel's mean needs more than a handful.
            judged = list(dict.fromkeys([*judged, *every]))[:_FEWEST_JUDGED]
        metrics = replace(self.metrics, targets=steering)
        (scores,) = self._scores(model, metrics, judged)
        # A lone sample has no spread about its mean, so with scarce data the fitted ones must help to judge.
        if len(every) < _FEWEST_JUDGED and not all(each["parts"] for each in scores["outputs"].values()):
            (scores,) = self._scores(model, metrics, every)
        outputs = (each for each in scores["outputs"].values() if not (each["integer"] or each["never_fires"]))
        results = ((each.target, scores["targets"].get(each.site.section)) for each in steering)
        found = [*(each["worst_sqnr_db"] for each in outputs), *(t.like_sqnr(each) for t, each in results if each)]
        return min((each for each in found if each is not None), default=math.inf)

    def _among(self, groups: Collection[Hashable]) -> Sequence[int]:
        every = range(len(self.items))
        return [index for index in every if self.group(index) in groups] or every

    def _scores(self, model: onnx.ModelProto, metrics: Metrics, *subsets: Sequence[int]) -> list[Json]:
        """The first subset holds the others."""
        candidate, scorers = self.open(model), [(set(subset), metrics.scorer()) for subset in subsets]

        def run(index: int) -> tuple[Tensors, Tensors, Tensors]:
            feeds, expected = self._kept.get(index) or self._prepare(self.items[index])
            return feeds, expected, candidate.run([feeds])[0]

        for index, (feeds, expected, actual) in zip(subsets[0], ordered_map(run, subsets[0], self.jobs), strict=True):
            for scorer in (scorer for subset, scorer in scorers if index in subset):
                scorer.add(self.items[index], expected, actual)
            self._keep(index, feeds, expected)
        return [scorer.result() for _, scorer in scorers]

    def _prepare(self, item: ItemT) -> tuple[Tensors, Tensors]:
        feeds = self.load(item)
        return feeds, self.reference.run([feeds])[0]

    def _keep(self, index: int, feeds: Tensors, expected: Tensors) -> None:
        size = sum(getattr(each, "nbytes", 0) for each in (*feeds.values(), *expected.values()))
        if index not in self._kept and self._kept_bytes + size <= _KEPT_BYTES:
            self._kept[index] = feeds, expected
            self._kept_bytes += size


def _half_width(output: Json) -> float:
    """How far, in dB, an output's SQNR may be from that of other samples."""
    interval = output["sqnr_db_ci"]
    return min(max((interval[1] - interval[0]) / 2, 1.0), _WIDEST_MARGIN_DB) if interval else _WIDEST_MARGIN_DB
