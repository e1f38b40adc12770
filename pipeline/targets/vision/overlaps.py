"""The IoU of each class between two series of class maps."""

import numpy as np

from pipeline.recipe.spec import Array
from pipeline.targets.vision.common import GROUPS, interval

MOST_CLASSES = 4096


class Overlaps:
    """For each group of images and each class: the pixels that two maps share, and those that either has."""

    def __init__(self) -> None:
        self._counts = np.zeros((2, GROUPS, MOST_CLASSES), np.int64)
        self._images = 0

    def add(self, first: Array, second: Array) -> None:
        shared, *own = (np.bincount(each, minlength=MOST_CLASSES) for each in (first[first == second], first, second))
        self._counts[:, self._images % GROUPS] += [shared, own[0] + own[1] - shared]
        self._images += 1

    @property
    def totals(self) -> Array:
        totals: Array = self._counts.sum(axis=1)
        return totals

    def by_class(self) -> dict[int, float]:
        shared, either = self.totals
        return {int(each): 100 * shared[each] / either[each] for each in np.flatnonzero(either)}

    def mean(self) -> float | None:
        return _mean_iou(self.totals)

    def without_each_group(self) -> Array:
        groups = np.flatnonzero(self._counts[1].any(axis=1))
        return np.array([_mean_iou(self.totals - self._counts[:, each]) for each in groups if len(groups) > 1], float)

    def interval(self) -> list[float] | None:
        means = self.without_each_group()
        return interval(self.mean(), jackknife(means), len(means))


def _mean_iou(totals: Array) -> float | None:
    """Over the classes that either map has."""
    shared, either = totals[:, totals[1] > 0]
    return 100 * float(np.mean(shared / either)) if either.size else None


def jackknife(means: Array) -> float | None:
    return float(means.std() * np.sqrt(len(means) - 1)) if len(means) > 1 else None
