"""Turns [database] and its LoadMore chain into labelled sets of items."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pipeline.data.database import BaseDatabase, Database, Listing, OnError, Opening, WindowTail
from pipeline.data.databases.labels import natural_order
from pipeline.data.items import Entry, Header, Item, Kind, Reader, Split
from pipeline.data.partition import Drawer, spread
from pipeline.data.survey import report_skipped, some, survey
from pipeline.recipe.graph import Graph, Node
from pipeline.recipe.sections.registry import Role
from pipeline.recipe.spec import Spec
from pipeline.support.errors import DataError, Place, Problem, RecipeError, SectionError

_FAULTS_SHOWN = 10
MAX_WINDOWS = 2_000_000


@dataclass
class Dataset:
    node: Node[Any]
    reader: Reader = field(default_factory=Reader)
    """The first section's."""
    entries: list[Entry] = field(default_factory=list)
    """All of them, as listed."""
    label_ids: dict[str, int] = field(default_factory=dict)
    sets: dict[Split, list[Item]] = field(default_factory=lambda: {split: [] for split in Split})
    headers: dict[Split, dict[Header, list[Item]]] = field(default_factory=lambda: {split: {} for split in Split})
    """The items of each set whose header was read, by what it says."""
    first: Header | None = None
    """The first file's header."""
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.label_ids)

    @property
    def seed(self) -> int:
        return int(self.node.config.seed)

    @property
    def as_n2d2(self) -> bool:
        return bool(self.node.config.as_n2d2)

    @property
    def skips_errors(self) -> bool:
        return self.node.config.on_error is OnError.SKIP

    @property
    def calibration_split(self) -> Split:
        return next((split for split in (Split.VALIDATION, Split.LEARN) if self.sets[split]), Split.TEST)

    @property
    def scoring_split(self) -> Split:
        return Split.TEST if self.sets[Split.TEST] else self.calibration_split

    def merged_headers(self, splits: Sequence[Split] = tuple(Split)) -> dict[Header, list[Item]]:
        merged: dict[Header, list[Item]] = {}
        for split in splits:
            for header, items in self.headers[split].items():
                merged.setdefault(header, []).extend(items)
        return merged


def collect(graph: Graph, inputs: Mapping[str, Spec]) -> Dataset:
    first = graph.single(Role.DATABASE)
    if first is None:
        fix = "add a [database] section, such as Type=DIR_Database with a DataPath and Learn=0, Validation=0.2"
        raise RecipeError(Problem("the recipe has no [database], so there is no data", Place(str(graph.path)), fix=fix))
    dataset = Dataset(first)
    if first.config.default_label:
        dataset.label_ids[first.config.default_label] = 0
    drawer = Drawer(dataset.seed)
    opened = []
    for node, database in _chain(graph, first):
        with _blaming(node), _collector_paused():
            opened.append((node, database, database.open(Opening(inputs, node.text("DataPath")))))
    with _blaming(first):
        for label in _fixed_labels([listing for _, _, listing in opened]):
            dataset.label_ids.setdefault(label, len(dataset.label_ids))
    for node, database, listing in opened:
        drawer.random = database.random_partitioning
        with _blaming(node), _collector_paused():
            _add(dataset, node, database, listing, drawer)
    if not any(dataset.sets.values()):
        raise RecipeError(first.problem("Test", "every set is empty", fix="raise Learn, Validation or Test"))
    _check_groups(dataset)
    _shorten_test(dataset, first.config.test_samples)
    return dataset


def _fixed_labels(listings: Sequence[Listing]) -> Sequence[str]:
    """The labels of all sections are ordered together, so that ids do not depend on which holds which."""
    if listings[0].labels or listings[0].by_appearance:
        return listings[0].labels
    return natural_order(entry.label for listing in listings for entry in listing.entries)


@contextmanager
def _blaming(node: Node[Any]) -> Iterator[None]:
    try:
        yield
    except SectionError as error:
        raise RecipeError(node.locate(error)) from error
    except DataError as error:
        raise RecipeError(*(_placed(problem, node) for problem in error.problems)) from error


def _shorten_test(dataset: Dataset, count: int) -> None:
    if not count:
        raise RecipeError(dataset.node.problem("TestSamples", "0 leaves nothing to score", fix="use -1 for all"))
    if count > 0:
        dataset.sets[Split.TEST] = spread(dataset.sets[Split.TEST])[:count]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A large listing makes many objects and no garbage; searching them for cycles took a sixth of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _chain(graph: Graph, node: Node[Any]) -> Iterator[tuple[Node[Any], BaseDatabase]]:
    database, seen = node.config, {node.name}
    yield node, database
    while name := getattr(database, "load_more", ""):
        if name in seen:
            raise RecipeError(node.problem("LoadMore", f"[{name}] is already loaded", fix="remove this LoadMore"))
        seen.add(name)
        node = graph.extra_section(name, node.kind)
        carried = {key: getattr(database, key) for key in database.CARRIED if not node.given(key.replace("_", ""))}
        database = replace(node.config, **carried)
        yield node, database


def _add(dataset: Dataset, node: Node[Any], database: BaseDatabase, listing: Listing, drawer: Drawer) -> None:
    if not listing.entries:
        raise SectionError("DataPath", "the database holds no stimuli", fix="check that DataPath is the right one")
    windowed = isinstance(database, Database) and database.window_duration is not None
    found = survey(listing.entries, listing.reader, windowed)
    if found.faults and (database.on_error is OnError.STOP or not found.headers):
        raise DataError(*_first_faults(list(found.faults.values())))
    skipped = {entry.name: problem.message for entry, problem in found.faults.values()}
    report_skipped(skipped)
    dataset.skipped.update(skipped)
    if node is dataset.node:
        dataset.reader, dataset.first = listing.reader, next(iter(found.headers.values()))
    # Skipped files count here, so that losing a label's every file cannot shift the other ids.
    for label in (entry.label for entry in listing.entries):
        if label is not None:
            dataset.label_ids.setdefault(label, len(dataset.label_ids))
    entries = [entry for entry in listing.entries if id(entry) not in found.faults]
    dataset.entries += entries
    prefix = _prefix(dataset.node.config, database)
    # A gap in numbered labels, or a label that was all skipped, must not be the smallest in equal partitioning.
    present = {entry.label for entry in dataset.entries} | {dataset.node.config.default_label or None}
    labels = [label for label in dataset.labels if label in present]
    for split, members in database.divide(entries, labels, drawer).items():
        for entry in members:
            name = os.path.normpath(prefix + entry.name) if prefix else entry.name
            item = Item(name, -1 if entry.label is None else dataset.label_ids[entry.label], entry, listing.reader)
            header, items = found.headers.get(id(entry)), [item]
            if isinstance(database, Database) and windowed and header:
                header, items = _windows(item, header, database, MAX_WINDOWS - len(dataset.sets[split]))
            dataset.sets[split] += items
            if header:
                dataset.headers[split].setdefault(header, []).extend(items)


def _prefix(first: BaseDatabase, database: BaseDatabase) -> str:
    """Names from a LoadMore folder start at the first folder, which keeps them apart."""
    root, folder = getattr(first, "data_path", None), getattr(database, "data_path", None)
    if isinstance(root, Path) and isinstance(folder, Path) and root != folder and folder.is_dir():
        return os.path.relpath(folder, root) + "/"
    return ""


def _windows(item: Item, header: Header, database: Database, room: int) -> tuple[Header, list[Item]]:
    spec, duration = header.specs[0], database.window_duration or 0
    if header.kind is not Kind.AUDIO or not spec.sample_rate:
        raise SectionError("WindowDuration", f"only audio has windows, and {item.name} is not", fix="remove the key")
    rate, samples = spec.sample_rate, spec.shape[1] or 0
    length, hop = (max(1, round(seconds * rate)) for seconds in (duration, database.window_hop or duration))
    end = samples - length + (hop if database.window_tail is WindowTail.PAD else 1)
    starts = range(0, max(1, min(end, samples)), hop)
    if len(starts) > room:
        message = f"the recordings give more than the limit of {MAX_WINDOWS:,} windows in a set"
        raise SectionError("WindowHop", message, fix="raise WindowHop, which is in seconds")
    items = [replace(item, name=f"{item.name}@{start / rate:.10g}s", window=(start, length)) for start in starts]
    return replace(header, specs=(replace(spec, shape=(1, length, spec.shape[2])),)), items


def _first_faults(faults: Sequence[tuple[Entry, Problem]]) -> list[Problem]:
    problems = [problem for _, problem in faults[:_FAULTS_SHOWN]]
    if rest := [entry.name for entry, _ in faults[_FAULTS_SHOWN:]]:
        problems.append(Problem(f"{len(rest):,} more cannot be read: {some(rest)}"))
    return problems


def _placed(problem: Problem, node: Node[Any]) -> Problem:
    return problem if problem.place else replace(problem, place=node.place("DataPath"), section=node.name)


def _check_groups(dataset: Dataset) -> None:
    homes: dict[str, tuple[Split, Item]] = {}
    for split, items in dataset.sets.items():
        for item in items:
            home, other = homes.setdefault(item.entry.group, (split, item))
            if item.entry.group and home is not split:
                message = f"group {item.entry.group!r} is in two sets: {other.name} in {home}, {item.name} in {split}"
                key = "GroupPattern" if dataset.node.given("GroupPattern") else "GroupColumn"
                otherwise = "remove GroupPattern" if key == "GroupPattern" else "set GroupColumn=None"
                raise RecipeError(dataset.node.problem(key, message, fix=f"move it into one set, or {otherwise}"))
