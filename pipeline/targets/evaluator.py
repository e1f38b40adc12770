"""Tells the quantizer's search how a candidate model stands against the recipe's budgets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

from pipeline.runtime.base import Runner, Tensors
from pipeline.support.threads import ordered_map
from pipeline.targets.base import Item
from pipeline.targets.budget import AMPLE
from pipeline.targets.metrics import Metrics

if TYPE_CHECKING:
    import onnx

ItemT = TypeVar("ItemT", bound=Item)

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
    _kept: dict[int, tuple[Tensors, Tensors]] = field(default_factory=dict)
    _kept_bytes: int = 0

    def __call__(self, model: onnx.ModelProto) -> float:
        candidate, scorer = self.open(model), self.metrics.scorer()

        def run(index: int) -> tuple[Tensors, Tensors, Tensors]:
            feeds, expected = self._kept.get(index) or self._prepare(self.items[index])
            return feeds, expected, candidate.run([feeds])[0]

        for index, (feeds, expected, actual) in enumerate(ordered_map(run, range(len(self.items)), self.jobs)):
            scorer.add(self.items[index], expected, actual)
            self._keep(index, feeds, expected)
        return min((verdict.margin for verdict in self.metrics.verdicts(scorer.result())), default=AMPLE)

    def _prepare(self, item: ItemT) -> tuple[Tensors, Tensors]:
        feeds = self.load(item)
        return feeds, self.reference.run([feeds])[0]

    def _keep(self, index: int, feeds: Tensors, expected: Tensors) -> None:
        size = sum(getattr(each, "nbytes", 0) for each in (*feeds.values(), *expected.values()))
        if index not in self._kept and self._kept_bytes + size <= _KEPT_BYTES:
            self._kept[index] = feeds, expected
            self._kept_bytes += size
