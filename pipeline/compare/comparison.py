"""What changed from A to B, and whether any of it is a regression. `comparison.json` is a Comparison."""

import logging
import statistics
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.compare.matching import Matching, match
from pipeline.compare.noise import Estimate, Paired, latency_ratio, mean_change
from pipeline.compare.scores import AN_HOUR, DECIBELS, POINTS, scores_in, value_of
from pipeline.compare.side import Entry
from pipeline.compare.sources import read_side
from pipeline.engine.outputs.manifest import differences, read_manifest
from pipeline.support.errors import DataError
from pipeline.support.formats import Format
from pipeline.sweep.rows import Measurement

COMPARISON = Format("comparison.json", 1)
ALL = "all"

_SIZE_CLASSES = ("small", "medium", "large")
_MOST_NAMED_SAMPLES = 3
_ROUNDING = 1e-9

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Thresholds:
    accuracy_drop: float = 1
    """Points of any percentage, such as accuracy. For a score in a unit that has no limit, percent of its value."""
    sqnr_drop: float = 1
    """Decibels of SQNR or SI-SDR."""
    false_accept_rise: float = 0
    """False accepts an hour."""
    slowdown: float = 10
    """Percent, for all models together and for each size class."""
    model_slowdown: float = 100
    """Percent, for any one model: among thousands, some are always disturbed."""


@dataclass(frozen=True)
class Change:
    before: float
    after: float
    estimate: Estimate
    """after - before for a score, and after / before for latency."""
    label: str = ""
    unit: str = ""
    sign: int = 1
    """1 where more is better, and -1 where less is."""
    decimals: int = 2


@dataclass(frozen=True)
class Group:
    """One model, or the means of several: geometric for latency in milliseconds."""

    name: str
    models: int
    scores: Mapping[str, Change]
    latency: Change | None
    size_class: str = ""


@dataclass(frozen=True)
class Comparison:
    before: str
    after: str
    thresholds: Thresholds
    changes: Sequence[str]
    """In the recipe, the data and the versions."""
    groups: Sequence[Group]
    """All models, then each size class."""
    sized_by: str
    models: Sequence[Group]
    """From small to large."""
    to_zero: Sequence[str]
    from_zero: Sequence[str]
    broken: Sequence[str]
    mended: Sequence[str]
    only_before: Sequence[str]
    only_after: Sequence[str]
    regressions: Sequence[str] = ()

    @property
    def passed(self) -> bool:
        return not self.regressions


@dataclass(frozen=True)
class _Pair(Paired):
    name: str
    size: float | None


def compare(before: Path, after: Path, thresholds: Thresholds) -> Comparison:
    matching = match(read_side(before), read_side(after))
    entries = {name or "the model": each for name, each in matching.pairs.items()}
    pairs = [pair for name, (old, new) in entries.items() for pair in _pairs(name, old, new)]
    _warn_of_lost_figures(pairs)
    sized_by, classes = _size_classes(pairs)
    by_class = {name: [pair for pair, each in classes if each == name] for name in _SIZE_CLASSES}
    models = [replace(_group(pair.name, [pair]), size_class=each) for pair, each in classes]
    broken = [f"{name}: {new.failure}" for name, (old, new) in entries.items() if new.failure and not old.failure]
    mended = [name for name, (old, new) in entries.items() if old.failure and not new.failure]
    if not (broken or mended or any(each.scores or each.latency for each in models)):
        raise DataError(f"{before} and {after} have no figure in common", fix="measure the same things on both sides")
    comparison = Comparison(
        before=str(before),
        after=str(after),
        thresholds=thresholds,
        changes=[*matching.swapped, *_changes(matching, pairs)],
        groups=[_group(name, members) for name, members in ({ALL: pairs} | by_class).items() if members],
        sized_by=sized_by,
        models=models,
        to_zero=[each.name for each in models if any(old > 0 == new for old, new in _shares(each))],
        from_zero=[each.name for each in models if any(new > 0 == old for old, new in _shares(each))],
        broken=broken,
        mended=mended,
        only_before=[*matching.only_before, *_unpaired_exports(entries, 0)],
        only_after=[*matching.only_after, *_unpaired_exports(entries, 1)],
    )
    return replace(comparison, regressions=list(_regressions(comparison)))


def _pairs(name: str, old: Entry, new: Entry) -> Iterator[_Pair]:
    """By export; if each side has just one, whatever it is called."""
    size, same_basis = old.size or new.size, old.basis == new.basis != ""
    if len(old.exports) == len(new.exports) == 1:
        (before,), (after,) = old.exports.values(), new.exports.values()
        yield _Pair(before, after, same_basis, name, size)
        return
    for export in filter(new.exports.__contains__, old.exports):
        yield _Pair(old.exports[export], new.exports[export], same_basis, f"{name} ({export})", size)


def _unpaired_exports(entries: Mapping[str, tuple[Entry, Entry]], side: int) -> Iterator[str]:
    for name, pair in entries.items():
        own, other = pair[side].exports, pair[1 - side].exports
        if other and (len(own), len(other)) != (1, 1):
            yield from (f"{name} ({export})" for export in own if export not in other)


def _warn_of_lost_figures(pairs: Sequence[_Pair]) -> None:
    for key in (*scores_in(pair.before for pair in pairs), "latency"):
        sides = ((pair.name, _figure(key, pair.before), _figure(key, pair.after)) for pair in pairs)
        lost = [name for name, old, new in sides if old is not None and new is None]
        if lost:
            more = f" and {len(lost) - 1} more" if lost[1:] else ""
            _log.warning(f"only A gives the {key} of {lost[0]}{more}, so it is not compared")


def _figure(key: str, measurement: Measurement) -> object:
    return measurement.latency if key == "latency" else value_of(key, measurement)


def _size_classes(pairs: Sequence[_Pair]) -> tuple[str, list[tuple[_Pair, str]]]:
    """Thirds, from small to large, with equal sizes in the same third."""
    sized_by, sizes = "size", [pair.size or 0 for pair in pairs]
    if not any(sizes):
        # Both sides count, or A's chance errors would show as B's small models slowing and its large ones gaining.
        timings = ((pair.before.latency, pair.after.latency) for pair in pairs)
        sized_by, sizes = "latency", [old.median_ms * new.median_ms if old and new else 0 for old, new in timings]
    known = sorted(filter(None, sizes))
    ranked = sorted(zip(sizes, pairs, strict=True), key=lambda each: each[0])
    if len(set(known)) < len(_SIZE_CLASSES):
        return "", [(pair, "") for _, pair in ranked]
    thirds = [3 * bisect_left(known, size) // len(known) for size, _ in ranked]
    return sized_by, [(pair, _SIZE_CLASSES[t] if size else "") for (size, pair), t in zip(ranked, thirds, strict=True)]


def _group(name: str, pairs: Sequence[_Pair]) -> Group:
    scores = {}
    for key, score in scores_in(pair.before for pair in pairs).items():
        known = [(pair, value_of(key, pair.before), value_of(key, pair.after)) for pair in pairs]
        if known := [(pair, old, new) for pair, old, new in known if old is not None and new is not None]:
            _, before, after = zip(*known, strict=True)
            margins = [score.margin(pair, (old, new)) for pair, old, new in known]
            estimate = mean_change([new - old for _, old, new in known], margins)
            means = statistics.fmean(before), statistics.fmean(after)
            scores[key] = Change(*means, estimate, score.label, score.unit, score.sign, score.decimals)
    timings = [(pair.before.latency, pair.after.latency) for pair in pairs]
    timed = [(old, new) for old, new in timings if old and new and old.median_ms > 0 < new.median_ms]
    if not timed:
        return Group(name, len(pairs), scores, None)
    old_mean, new_mean = (statistics.geometric_mean(each[side].median_ms for each in timed) for side in (0, 1))
    return Group(name, len(pairs), scores, Change(old_mean, new_mean, latency_ratio(timed)))


def _shares(model: Group) -> list[tuple[float, float]]:
    return [(change.before, change.after) for key, change in model.scores.items() if key in ("accuracy", "f1")]


def _regressions(comparison: Comparison) -> Iterator[str]:
    limits = comparison.thresholds
    yield from (f"{each} (it ran before)" for each in comparison.broken)
    yield from (f"{name}: its score fell to zero" for name in comparison.to_zero)
    alone, zero = len(comparison.models) == 1, set(comparison.to_zero)
    for group in [] if alone else comparison.groups:
        yield from _worse(f"{group.name} models", group, limits, limits.slowdown)
    for model in comparison.models:
        judged = replace(model, scores={}) if model.name in zero else model
        yield from _worse(model.name, judged, limits, limits.slowdown if alone else limits.model_slowdown)


def _worse(name: str, group: Group, limits: Thresholds, slowdown: float) -> Iterator[str]:
    allowed = {POINTS: limits.accuracy_drop, DECIBELS: limits.sqnr_drop, AN_HOUR: limits.false_accept_rise}
    for change in group.scores.values():
        estimate, digits = change.estimate, max(change.decimals, 2)
        loss = -change.sign * estimate.value
        limit = allowed.get(change.unit, abs(change.before) * limits.accuracy_drop / 100)
        if loss > limit + _ROUNDING and not estimate.low <= 0 <= estimate.high:
            amount = f"{loss:.{digits}f} {change.unit}".strip()
            moved = f"{'fell' if change.sign > 0 else 'rose'} by {amount}, from {change.before:.{digits}f}"
            yield f"{name}: {change.label} {moved} to {change.after:.{digits}f}; the limit is {limit:g}"
    if group.latency and (ratio := group.latency.estimate).low > 1 + slowdown / 100 + _ROUNDING:
        interval = f"{ratio.value:.2f}x ({ratio.low:.2f} to {ratio.high:.2f})"
        yield f"{name}: latency rose to {interval}; the limit is {1 + slowdown / 100:.2f}x"


def _changes(matching: Matching, pairs: Sequence[_Pair]) -> Iterator[str]:
    timed = [(pair.before.latency, pair.after.latency) for pair in pairs if pair.before.latency and pair.after.latency]
    for field in ("runtime", "cpu"):
        seen = dict.fromkeys((getattr(old, field), getattr(new, field)) for old, new in timed)
        yield from (f"timed on {old}, and then on {new}" for old, new in seen if old and new and old != new)
    counts = Counter(line for old, new in matching.pairs.values() for line in _manifest_changes(old, new))
    total = len(matching.pairs)
    yield from (line if count == total else f"{line} ({count} of {total} jobs)" for line, count in counts.most_common())


def _manifest_changes(old: Entry, new: Entry) -> list[str]:
    found = []
    with suppress(DataError):  # A sweep's results may have been kept without its jobs.
        if old.folder and new.folder:
            found = differences(read_manifest(old.folder), read_manifest(new.folder))
    samples = [str(each) for each in found if each.part == "data"]
    if len(samples) > _MOST_NAMED_SAMPLES:
        samples = [f"{len(samples)} samples are new, missing or changed; the first: {samples[0]}"]
    lines = [str(each) for each in found if each.part in ("recipe", "version", "cpu") and each.name != "[sweep] Vary"]
    lines += ["the model differs"] * any(each.part == "model" for each in found)
    lines += ["the exported files differ"] * any(each.part == "output" for each in found)
    return lines + samples
