"""Pairs the entries of two sides by the values that identify them."""

import logging
import re
import statistics
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.compare.scores import SCORES
from pipeline.compare.side import Entry, Side
from pipeline.runtime.latency import summarize
from pipeline.support.errors import DataError
from pipeline.sweep.rows import Measurement

_MODEL = re.compile(r"(model|network|net|dlc|file)?[ _]?(name|id|file|path)?|.+\.file", re.IGNORECASE)
_MODEL_SUFFIX = re.compile(r"\.(onnx|dlc|tflite|pt|pth|pb|h5|param|bin|engine|circle)$")
_NUMBER = re.compile(r"[+-]?[0-9][0-9.,]*\s?%?")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Matching:
    pairs: Mapping[str, tuple[Entry, Entry]]
    """By a name made of the identifying values."""
    only_before: Sequence[str]
    only_after: Sequence[str]
    swapped: Sequence[str]
    """A sentence for each name that has one value in all of A, and another in all of B."""


@dataclass(frozen=True)
class _Key:
    """A name, as each side spells it."""

    names: tuple[str, str]
    tidy: Callable[[str], str] = str


def match(before: Side, after: Side) -> Matching:
    sides = before, after
    candidates, swapped = _candidates(sides)
    keys = _choose_keys(sides, candidates)
    old, new = (_by_key(side, index, keys) for index, side in enumerate(sides))
    pairs = {old[key][0]: (old[key][1], new[key][1]) for key in old if key in new}
    if not pairs:
        raise _nothing_matches(sides)
    _warn_of_unread_figures(sides, pairs.values())
    only_before, only_after = (
        [own[key][0] for key in own if key not in other] for own, other in ((old, new), (new, old))
    )
    return Matching(pairs, only_before, only_after, swapped)


def _warn_of_unread_figures(sides: tuple[Side, Side], pairs: Collection[tuple[Entry, Entry]]) -> None:
    """A table's column of numbers that is no known figure would let a regression pass unnoticed."""
    for first, second in _common_names(*sides):
        cells = {(old.values.get(first, ""), new.values.get(second, "")) for old, new in pairs}
        if len(cells) > 1 and any(old != new and all(map(_NUMBER.fullmatch, (old, new))) for old, new in cells):
            _log.warning(f"the column {first!r} differs, but it is no figure that is known, so it is not judged")


def _candidates(sides: tuple[Side, Side]) -> tuple[list[_Key], list[str]]:
    """The names with values on both sides, and a sentence for each whose one value was swapped for another."""
    keys, swapped = [], []
    for names in _common_names(*sides):
        old, new = ({entry.values.get(names[index], "") for entry in sides[index].entries} for index in (0, 1))
        tidy = _best_spelling(old, new)
        if set(map(tidy, old)) & set(map(tidy, new)):
            keys.append(_Key(names, tidy))
        elif len(old) == len(new) == 1:
            swapped.append(f"{names[0]} was {old.pop()} and is {new.pop()}")
        elif _MODEL.fullmatch(names[0]) or any(entry.basis for side in sides for entry in side.entries):
            raise _nothing_matches(sides)
    if not keys and not swapped and any(len(side.entries) > 1 and side.names for side in sides):
        raise _nothing_matches(sides)
    return keys, swapped


def _choose_keys(sides: tuple[Side, Side], candidates: Sequence[_Key]) -> list[_Key]:
    """Adds names while they tell more entries apart and lose no match, so that notes and dates spoil nothing."""

    def merit(keys: Sequence[_Key]) -> tuple[int, int]:
        old, new = ({_identity(entry, index, keys) for entry in sides[index].entries} for index in (0, 1))
        return len(old & new), len(old) + len(new)

    chosen = list(candidates[:1])
    while candidates:
        best = max(([*chosen, key] for key in candidates), key=merit)
        if merit(best) <= merit(chosen):
            break
        chosen = best
    return sorted(chosen, key=candidates.index)


def _common_names(before: Side, after: Side) -> list[tuple[str, str]]:
    """Those of models first, which may be spelt differently. A row number is a last resort."""
    theirs = {name.casefold(): name for name in after.names}
    common = [(name, theirs[name.casefold()]) for name in before.names if name.casefold() in theirs]
    if not any(_MODEL.fullmatch(name) for name, _ in common):
        old, new = ([*filter(_MODEL.fullmatch, side.names)] or side.names[: not common] for side in (before, after))
        common += zip(old[:1], new[:1], strict=False)
    return sorted(
        common, key=lambda names: (not _MODEL.fullmatch(names[0]), names[0].lower() in ("id", "#", "column 1"))
    )


def _best_spelling(old: set[str], new: set[str]) -> Callable[[str], str]:
    """As written, unless a looser reading matches more values and confuses none."""
    readings: list[Callable[[str], str]] = [str, _folded, _stem]
    distinct = [tidy for tidy in readings if all(len(set(map(tidy, each))) == len(each) for each in (old, new))]
    return max(distinct, key=lambda tidy: len(set(map(tidy, old)) & set(map(tidy, new))))


def _folded(value: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split())


def _stem(value: str) -> str:
    name = re.split(r"[/\\]", _folded(value))[-1]
    return _MODEL_SUFFIX.sub("", name) if _MODEL_SUFFIX.search(name) else _folded(value)


def _identity(entry: Entry, side: int, keys: Sequence[_Key]) -> tuple[str, ...]:
    return tuple(key.tidy(entry.values.get(key.names[side], "")) for key in keys)


def _by_key(side: Side, index: int, keys: Sequence[_Key]) -> dict[tuple[str, ...], tuple[str, Entry]]:
    groups: dict[tuple[str, ...], list[Entry]] = {}
    for entry in side.entries:
        groups.setdefault(_identity(entry, index, keys), []).append(entry)
    if repeated := [group for group in groups.values() if len(group) > 1]:
        if any(entry.basis for group in repeated for entry in group):
            name = next(name for name in side.names if len({each.values[name] for each in repeated[0]}) > 1)
            fix = f"vary {name} on both sides, or give it one value"
            raise DataError(f"{side.path} varies {name}, so several of its jobs match one of the other side", fix=fix)
        _log.warning(f"{side.path}: rows that name the same model are taken as repeats, and their median is used")
    return {
        identity: (", ".join(group[0].values.get(key.names[index], "") for key in keys), _merge(group))
        for identity, group in groups.items()
    }


def _merge(repeats: Sequence[Entry]) -> Entry:
    measured = [entry for entry in repeats if not entry.failure]
    if len(measured) < 2:
        return (measured or repeats)[0]
    return replace(measured[0], exports=dict(_medians(measured)))


def _medians(repeats: Sequence[Entry]) -> Iterator[tuple[str, Measurement]]:
    for name, first in repeats[0].exports.items():
        measured = [entry.exports[name] for entry in repeats if name in entry.exports]
        found = {key: [getattr(each, key) for each in measured] for key in SCORES}
        scores = {key: statistics.median(known) for key in found if (known := [v for v in found[key] if v is not None])}
        seconds = [each.latency.median_ms / 1000 for each in measured if each.latency]
        yield name, replace(first, **scores, latency=summarize(seconds, "", "") if seconds else None)


def _nothing_matches(sides: Sequence[Side]) -> DataError:
    def example(side: Side) -> str:
        values = " ".join(f"{name}={value}" for name, value in side.entries[0].values.items())
        return f"{side.path} has {values[:200] or 'a single run'}"

    message = f"nothing matches between the two: {', and '.join(map(example, sides))}"
    return DataError(message, fix="compare sweeps that vary the same values, or tables that name the same models")
