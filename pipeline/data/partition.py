"""Divides entries into Learn, Validation and Test, picking the same ones as N2D2 for the same seed."""

import logging
import math
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from pipeline.data.items import Entry, Item, Split
from pipeline.support.errors import SectionError

log = logging.getLogger(__name__)

Sets = dict[Split, list[Entry]]
_BLOCK = 1 << 15


@dataclass(frozen=True)
class Shares:
    learn: float
    validation: float
    test: float | None = None
    per_label: bool = True
    equal: bool = True

    @property
    def test_or_rest(self) -> float:
        return max(0.0, 1 - self.learn - self.validation) if self.test is None else self.test

    def of(self, count: int) -> tuple[int, int, int]:
        """How many of `count` go to each set."""
        test = self.test_or_rest
        learn = min(_up(count * self.learn), count)
        rest = min(_down(count * (self.validation + test)), count - learn)
        share = self.validation / (self.validation + test) if self.validation > 0 else 0
        validation = _up(rest * share)
        return learn, validation, min(_down(rest * (1 - share)), count - learn - validation)


class Drawer:
    """Takes from a pool: its head, or at random from MT19937 as N2D2 does."""

    def __init__(self, seed: int, random: bool = True) -> None:
        self.random = random
        self._twister = np.random.RandomState(seed)  # The legacy seeding is the C++ one.

    def draw(self, pool: Sequence[int], count: int) -> tuple[list[int], list[int]]:
        """`count` of the pool, and the rest in their order."""
        if not self.random:
            return list(pool[:count]), list(pool[count:])
        raw = self._twister.randint(0, 1 << 32, count, dtype=np.uint32).astype(np.int64)
        positions = (raw * np.arange(len(pool), len(pool) - count, -1)) >> 32
        # In blocks, because removing from the middle of one list of a million takes minutes in all.
        blocks = [array("i", pool[start : start + _BLOCK]) for start in range(0, len(pool), _BLOCK)]
        drawn = []
        for position in positions.tolist():
            for block in blocks:
                if position < len(block):
                    drawn.append(block.pop(position))
                    break
                position -= len(block)
        return drawn, [index for block in blocks for index in block]


def partition(entries: Sequence[Entry], labels: Sequence[str], shares: Shares, drawer: Drawer) -> Sets:
    """Entries that name their set go there, with the rest of their group; `shares` divide the others."""
    sets: Sets = {split: [] for split in Split}
    pinned = {entry.group: entry.split for entry in entries if entry.group and entry.split}
    free: list[Entry] = []
    for entry in entries:
        split = entry.split or pinned.get(entry.group)
        (sets[split] if split else free).append(entry)
    if not free:
        return sets
    if any(entry.group for entry in free):
        drawn = _by_group(free, shares, drawer)
    elif shares.per_label:
        drawn = _per_label(free, labels, shares, drawer)
    else:
        drawn = pooled(free, _counts(shares, len(free)), drawer)
    return {split: sets[split] + drawn[split] for split in Split}


def pooled(entries: Sequence[Entry], counts: Sequence[int], drawer: Drawer) -> Sets:
    sets: Sets = {}
    pool = list(range(len(entries)))
    for split, count in zip(Split, counts, strict=True):
        drawn, pool = drawer.draw(pool, count)
        sets[split] = [entries[index] for index in drawn]
    return sets


def spread(items: Iterable[Item]) -> list[Item]:
    """The items, in an order in which the labels take turns."""
    by_label: dict[int, dict[int, list[Item]]] = {}
    for item in items:
        by_label.setdefault(item.label, {}).setdefault(id(item.entry), []).append(item)
    # Windows of one recording are alike, so each label takes turns among its recordings too.
    return _take_turns(_take_turns(by_label[label].values()) for label in sorted(by_label))


def _take_turns(queues: Iterable[Sequence[Item]]) -> list[Item]:
    return [item for item in chain.from_iterable(zip_longest(*queues)) if item is not None]


def _counts(shares: Shares, available: int) -> tuple[int, int, int]:
    for key, value in (("Learn", shares.learn), ("Validation", shares.validation), ("Test", shares.test or 0)):
        if value != int(value):
            log.warning("with PerLabelPartitioning=0, %s is a count of stimuli, so %g means %d", key, value, value)
    learn, validation = int(shares.learn), int(shares.validation)
    test = max(0, available - learn - validation) if shares.test is None else int(shares.test)
    if learn + validation + test > available:
        message = f"Learn, Validation and Test ask for {learn + validation + test} stimuli, but there are {available}"
        raise SectionError("PerLabelPartitioning", message, fix="lower the counts")
    return learn, validation, test


def _per_label(entries: Sequence[Entry], labels: Sequence[str], shares: Shares, drawer: Drawer) -> Sets:
    labelled = any(entry.label is not None for entry in entries)
    known: Sequence[str | None] = labels if labelled else [None]
    pools: dict[str | None, list[int]] = {label: [] for label in known}
    left: list[int] = []
    for index, entry in enumerate(entries):
        pools.get(entry.label, left).append(index)
    order = list(pools)
    if shares.equal:
        # N2D2 finds the smallest label with a partial sort, which leaves the labels in this order.
        for place in range(1, len(order)):
            if len(pools[order[place]]) < len(pools[order[0]]):
                order[0], order[place] = order[place], order[0]
        _warn_if_starved(pools, order[0], shares)
    sets: Sets = {split: [] for split in Split}
    for label in order:
        pool = pools[label]
        for split, count in zip(Split, shares.of(len(pools[order[0]] if shares.equal else pool)), strict=True):
            drawn, pool = drawer.draw(pool, count)
            sets[split] += [entries[index] for index in drawn]
        left += pool
    if left and shares.test is not None:
        log.warning("Test=%g leaves %d stimuli in no set; as in N2D2, they join Test", shares.test, len(left))
    sets[Split.TEST] += [entries[index] for index in drawer.draw(sorted(left), len(left))[0]]
    return sets


def _warn_if_starved(pools: dict[str | None, list[int]], smallest: str | None, shares: Shares) -> None:
    least, typical = len(pools[smallest]), float(np.median([len(pool) for pool in pools.values() if pool]))
    if least < typical / 2 and shares.learn + shares.validation > 0:
        log.warning(
            "label %r has only %d stimuli, so equal partitioning gives Learn %d and Validation %d of every label and "
            "sends the rest to Test; set EquivLabelPartitioning=0 to divide each label by its own count",
            *(smallest, least, *shares.of(least)[:2]),
        )


def _by_group(entries: Sequence[Entry], shares: Shares, drawer: Drawer) -> Sets:
    """Whole groups go, one by one, to the set that is furthest from its share of their labels."""
    if shares.per_label:
        weights = [shares.learn, shares.validation, max(0.0, 1 - shares.learn - shares.validation)]
    else:
        weights = [count / len(entries) for count in _counts(shares, len(entries))]
    wanted = {split: weight for split, weight in zip(Split, weights, strict=True) if weight > 1e-9} or {Split.TEST: 1}
    groups: dict[str | int, list[Entry]] = {}
    for index, entry in enumerate(entries):
        groups.setdefault(entry.group or index, []).append(entry)
    members = list(groups.values())
    totals = Counter(entry.label for entry in entries)
    held: dict[Split, Counter[str | None]] = {split: Counter() for split in Split}
    sets: Sets = {split: [] for split in Split}
    for index in drawer.draw(range(len(members)), len(members))[0]:
        labels = [entry.label for entry in members[index]]
        fullness = {
            split: sum(held[split][label] / totals[label] for label in labels) / weight
            for split, weight in wanted.items()
        }
        emptiest = min(fullness, key=lambda split: (fullness[split], len(sets[split]) / wanted[split]))
        sets[emptiest] += members[index]
        held[emptiest].update(labels)
    return sets


def _up(value: float) -> int:
    return math.floor(value + 0.5)


def _down(value: float) -> int:
    return math.ceil(value - 0.5)
