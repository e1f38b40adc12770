"""Running totals for a classifier."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.support.errors import ModelError
from pipeline.targets.base import Item, Json
from pipeline.targets.measures.statistics import Ratio, paired_drop, percent, wilson
from pipeline.targets.truth.mapping import IGNORED

NO_ANSWER = -1
"""The prediction of an output that holds NaN."""

MOST_CHANGED = 200
_ENOUGH_TO_TELL = 20
_CONSISTENT = 70.0
_CLEAR_GAIN = 10.0


@dataclass
class _Side:
    """The float model's totals, or the export's."""

    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)
    top_n: int = 0

    def result(self) -> Json:
        total = self.confusion.total()
        hits = sum(count for (true, predicted), count in self.confusion.items() if true == predicted)
        return {
            "top1": percent(hits, total),
            "top1_ci": wilson(hits, total),
            "top_n": percent(self.top_n, total),
            "top_n_ci": wilson(self.top_n, total),
            "macro_f1": self._macro_f1(),
            "confusion": [[*cell, count] for cell, count in sorted(self.confusion.items())],
        }

    def _macro_f1(self) -> float | None:
        """The mean over the classes that occur, as a label or as a prediction."""
        mentions: Counter[int] = Counter()
        for (true, predicted), count in self.confusion.items():
            mentions[true] += count
            mentions[predicted] += count
        del mentions[NO_ANSWER]
        return percent(sum(2 * self.confusion[each, each] / mentions[each] for each in mentions), len(mentions))


class ClassAccumulator:
    def __init__(
        self,
        tensor: str,
        outputs: Mapping[int, int],
        names: Sequence[str],
        top_n: int,
        threshold: float,
        scores: Callable[[Array], Array],
    ) -> None:
        """`outputs` maps label ids to classes, and `scores` turns the tensor into (classes, positions)."""
        self._tensor, self._outputs, self._names = tensor, outputs, tuple(names)
        self._top_n, self._threshold, self._scores = top_n, threshold, scores
        self._float, self._export = _Side(), _Side()
        self._agreement = Ratio()
        self._lost = self._gained = self._changed_count = 0
        self._classes = len(names)
        self._changed: list[Json] = []

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        before, after = self._scores(expected[self._tensor]), self._scores(actual[self._tensor])
        was, now = self._predict(before), self._predict(after)
        self._classes = max(self._classes, len(before), 2)
        self._agreement.add(int((was == now).sum()) if was.shape == now.shape else 0, was.size)
        if was.size != 1 or now.size != 1:
            return
        true = self._outputs.get(item.label, IGNORED)
        if true != IGNORED:
            self._count(self._float, item, true, before, was.item())
            self._count(self._export, item, true, after, now.item())
        if was.item() != now.item():
            self._note_change(item, true, was.item(), now.item())

    def result(self) -> Json:
        total = self._float.confusion.total()
        return {
            "labelled_samples": total,
            "n": self._top_n,
            "classes": [self._name(index) for index in range(self._classes)] if total else [],
            "float": self._float.result(),
            "export": self._export.result(),
            "comparison": {
                "agreement": self._agreement.percent(),
                "agreement_ci": self._agreement.percent_interval(),
                "accuracy_drop": percent(self._lost - self._gained, total),
                "accuracy_drop_ci": paired_drop(self._lost, self._gained, total),
                "accuracy_drop_error": percent(math.sqrt(self._lost + self._gained), total),
                "lost": self._lost,
                "gained": self._gained,
            },
            "changed_count": self._changed_count,
            "changed": list(self._changed),
        }

    def _predict(self, scores: Array) -> Array:
        classes = (scores[0] > self._threshold).astype(int) if len(scores) == 1 else scores.argmax(axis=0)
        return np.where(np.isnan(scores).any(axis=0), NO_ANSWER, classes)

    def _count(self, side: _Side, item: Item, true: int, scores: Array, predicted: int) -> None:
        if true >= max(len(scores), 2) or self._top_n > len(scores):  # Only where the model leaves its size open.
            problem = f"{self._tensor} has {len(scores)} outputs, but {item.name} is of class {true}"
            raise ModelError(f"{problem} and TopN is {self._top_n}", fix="check the Target's LabelsMapping and TopN")
        side.confusion[true, predicted] += 1
        if len(scores) == 1 or predicted == NO_ANSWER:
            side.top_n += predicted == true
        else:
            # Ties go to the earlier class, as they do for top-1.
            ahead = (scores[:true] >= scores[true]).sum() + (scores[true:] > scores[true]).sum()
            side.top_n += int(ahead) < self._top_n

    def _note_change(self, item: Item, true: int, was: int, now: int) -> None:
        scored = true != IGNORED
        self._lost += scored and was == true
        self._gained += scored and now == true
        self._changed_count += 1
        if len(self._changed) < MOST_CHANGED:
            label = self._name(true) if scored else None
            change = {"name": item.name, "label": label, "float": self._name(was), "export": self._name(now)}
            self._changed.append(change)

    def _name(self, index: int) -> str:
        if index == NO_ANSWER:
            return "NaN"
        return self._names[index] if index < len(self._names) else str(index)


def misordered(result: Json) -> dict[str, int]:
    """The output that each label really sets off, where the float model shows that its id is another; else nothing."""
    cells = [cell for cell in result["float"].get("confusion", ()) if cell[1] != NO_ANSWER]
    usual = {true: (predicted, count) for true, predicted, count in sorted(cells, key=lambda cell: cell[2])}
    total, outputs = result.get("labelled_samples", 0), {predicted for predicted, _ in usual.values()}
    if total < _ENOUGH_TO_TELL or not 1 < len(usual) == len(outputs):
        return {}
    reordered = 100 * sum(count for _, count in usual.values()) / total
    if reordered < max(_CONSISTENT, result["float"]["top1"] + _CLEAR_GAIN):
        return {}
    return {result["classes"][true]: predicted for true, (predicted, _) in sorted(usual.items()) if true != predicted}
