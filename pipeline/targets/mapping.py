"""N2D2's LabelsMapping file: which output each label stands for."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pipeline.errors import DataError, SectionError, did_you_mean
from pipeline.targets.table import Row, read_rows

IGNORED = -1
_KEY = "LabelsMapping"
_INDEX = re.compile(r"([+-]?[0-9]{1,9})(?:[.,]0*)?")
_FORM = "write one label and its output index on each line, such as `/yes 9`"


@dataclass(frozen=True)
class Rule:
    name: str
    index: int
    where: str


@dataclass(frozen=True)
class LabelMap:
    outputs: dict[int, int]
    """The output index for each label id, or IGNORED. The id -1 stands for unlabelled samples."""
    rules: tuple[Rule, ...] = ()
    unused: tuple[Rule, ...] = ()
    """The rules that match no label."""


def read_mapping(path: Path, labels: Sequence[str]) -> LabelMap:
    rules = _read_rules(path, labels)
    chosen: dict[int, Rule] = {}
    unused = []
    default = next((rule for rule in reversed(rules) if rule.name == "default"), None)
    for rule in rules:
        if rule.name == "default":
            _refuse_conflict("default", rule, default or rule)
            continue
        matches = [IGNORED] if rule.name == "*" else _matching(rule.name, labels)
        if not matches:
            unused.append(rule)
        for label in matches:
            _refuse_conflict(labels[label] if label >= 0 else "*", chosen.setdefault(label, rule), rule)
    missing = [label for label in range(len(labels)) if label not in chosen]
    if default:
        chosen |= dict.fromkeys(missing, default)
    elif missing:
        raise _unmapped(path, [labels[label] for label in missing], unused, IGNORED in chosen)
    return LabelMap({label: rule.index for label, rule in chosen.items()}, tuple(rules), tuple(unused))


def plain(label: str) -> str:
    """A label as people write it: without the slash that DIR_Database puts first."""
    return unicodedata.normalize("NFC", label).replace("\\", "/").strip("/")


def listing(names: Sequence[str], most: int = 15) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return " ".join(name or '""' for name in names[:most]) + more


def _read_rules(path: Path, labels: Sequence[str]) -> list[Rule]:
    try:
        rows = read_rows(path)
    except DataError as error:
        raise SectionError(_KEY, error.problems[0].message, fix=error.problems[0].fix) from error
    # Titles and headers stand above the first rule. Unlike a mistyped rule, they name no label and hold no index.
    names = {"default", *map(plain, labels)}
    while rows and _is_heading(rows[0], names):
        rows.pop(0)
    if not rows:
        raise SectionError(_KEY, f"{path} maps no label to an output index", fix=_FORM)
    index_first = all(_INDEX.fullmatch(row.cells[0]) and not _INDEX.fullmatch(row.cells[-1]) for row in rows)
    return [_rule(row, f"{path}:{row.line}", index_first) for row in rows]


def _is_heading(row: Row, names: set[str]) -> bool:
    names_label = row.cells[0].startswith("/") or row.cells[0] in names
    return not (names_label or row.text[-1].isdigit() or any(map(_INDEX.fullmatch, row.cells)))


def _rule(row: Row, where: str, index_first: bool) -> Rule:
    cells = row.cells if len(row.cells) > 1 else tuple(re.split(r"[=:](?=[^=:]*$)", row.cells[0]))
    cells = cells[:2] if row.delimited else cells  # Further columns are remarks.
    *words, last = (*cells[1:], cells[0]) if index_first else cells
    index = _INDEX.fullmatch(last)
    if not index or not words:
        raise SectionError(_KEY, f"{where}: `{row.text[:80]}` is not a label and an output index", fix=_FORM)
    if int(index[1]) < IGNORED:
        raise SectionError(_KEY, f"{where}: {last} is no output index", fix="count from 0, or write -1 to ignore")
    return Rule(" ".join(words).rstrip(" =:"), int(index[1]), where)


def _matching(name: str, labels: Sequence[str]) -> list[int]:
    if name in labels:
        return [labels.index(name)]
    mask = name.replace("[", "[[]")  # Only * and ? are special.
    as_written = [index for index, label in enumerate(labels) if fnmatchcase(label, mask)]
    return as_written or [index for index, label in enumerate(labels) if fnmatchcase(plain(label), plain(mask))]


def _refuse_conflict(label: str, first: Rule, second: Rule) -> None:
    if first.index != second.index:
        problem = f"{label} is mapped twice: to {first.index} at {first.where} and to {second.index} at {second.where}"
        raise SectionError(_KEY, problem, fix="keep one of the lines; `default INDEX` covers every unlisted label")


def _unmapped(path: Path, names: list[str], unused: list[Rule], has_star: bool) -> SectionError:
    notes = [f"{r.where}: {r.name} matches no label; {hint}" for r in unused if (hint := did_you_mean(r.name, names))]
    if has_star:
        notes.append("a lone * stands for unlabelled samples, not for every label")
    fix = "add a line for each, or `default INDEX` for all the rest; the index -1 leaves a label unscored"
    return SectionError(_KEY, f"{path} gives no output index for {listing(names)}", notes=notes[:5], fix=fix)
