"""What the Targets of boxes and masks share."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any

from pipeline.data.placement import Placement
from pipeline.support.errors import DataError, SectionError
from pipeline.targets.base import Item, Json, Site

GROUPS = 8
"""Images are dealt into this many groups, whose spread gives a score's standard error."""

_T_95 = {2: 12.71, 3: 4.3, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36}
"""Student's t, by the number of groups."""
_PICTURES = 6


def placement_of(site: Site, item: Item) -> Placement | None:
    """Two models can be compared without knowing where the pixels came from, but not a model and labels."""
    try:
        return site.placement(item)
    except DataError:
        if item.truth is None:
            return None
        raise


def truths_of(site: Site, kind: type) -> list[Any]:
    return [item.truth for item in site.items if isinstance(item.truth, kind)]


def first_fault(test: Callable[[Item], object], items: Sequence[Item]) -> list[SectionError]:
    for item in items:
        try:
            test(item)
        except DataError as error:
            problem = error.problems[0]
            return [SectionError("", problem.message, notes=problem.notes, fix=problem.fix)]
    return []


def interval(value: float | None, error: float | None, groups: int) -> list[float] | None:
    if value is None or error is None or groups not in _T_95:
        return None
    return [max(value - _T_95[groups] * error, 0), min(value + _T_95[groups] * error, 100)]


class Gallery:
    """The few images on which the two models differ most."""

    def __init__(self) -> None:
        self._kept: list[tuple[tuple[float, ...], Json]] = []

    def offer(self, rank: tuple[float, ...], picture: Callable[[], Json]) -> None:
        """A higher `rank` is a larger difference."""
        key = tuple(-each for each in rank)
        if len(self._kept) < _PICTURES or key < self._kept[-1][0]:
            bisect.insort(self._kept, (key, picture()), key=lambda each: each[0])
            del self._kept[_PICTURES:]

    def pictures(self) -> list[Json]:
        return [picture for _, picture in self._kept]
