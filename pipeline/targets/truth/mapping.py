"""N2D2's LabelsMapping file: which output each label stands for."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import dropwhile
from pathlib import Path

from pipeline.support.errors import DataError, SectionError, did_you_mean
from pipeline.support.table import SPACES, Row, Table, counts_rows, plain_name, read_table

IGNORED = -1
_KEY = "LabelsMapping"
_INDEX = re.compile(r"([+-]?[0-9]{1,9})(?:[.,]0*)?")
_NAME_COLUMNS = ("label", "labelname", "classname", "displayname", "name", "folder", "word", "category", "class")
_OUTPUT_COLUMNS = ("output", "outputindex", "outputid")
_INDEX_COLUMNS = ("index", "idx", "classindex", "labelindex", "target", "id", "classid", "labelid")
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


def read_mapping(path: Path, labels: Sequence[str], present: Collection[int] = ()) -> LabelMap:
    """Given the ids that are `present` in the data, the gaps among numbered labels need no line."""
    rules, finder = _read_rules(path, labels), _Finder(labels)
    chosen: dict[int, Rule] = {}
    unused = []
    default = next((rule for rule in reversed(rules) if rule.name == "default"), None)
    for rule in rules:
        if rule.name == "default":
            _refuse_conflict("default", rule, default or rule)
            continue
        matches = [IGNORED] if rule.name == "*" else finder.matching(rule.name)
        if not matches:
            unused.append(rule)
        for label in matches:
            _refuse_conflict(labels[label] if label >= 0 else "*", chosen.setdefault(label, rule), rule)
    missing = [label for label in range(len(labels)) if label not in chosen]
    if default:
        chosen |= dict.fromkeys(missing, default)
    elif needed := [each for each in missing if not present or each in present or plain(labels[each]) != str(each)]:
        raise _unmapped(path, [labels[label] for label in needed], unused, IGNORED in chosen)
    return LabelMap({label: rule.index for label, rule in chosen.items()}, tuple(rules), tuple(unused))


def plain(label: str) -> str:
    """A label as people write it: without the slash that DIR_Database puts first."""
    return unicodedata.normalize("NFC", label).replace("\\", "/").strip("/")


def listing(names: Sequence[str], most: int = 15) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return " ".join(name or '""' for name in names[:most]) + more


def _read_rules(path: Path, labels: Sequence[str]) -> list[Rule]:
    try:
        table = read_table(path, _names_columns, typed=True)
        rules = _by_header(table) if table.header else _by_place(table, {"default", *map(plain, labels)})
    except DataError as error:
        raise SectionError(_KEY, error.problems[0].message, fix=error.problems[0].fix) from error
    if not rules:
        raise SectionError(_KEY, f"{path} maps no label to an output index", fix=_FORM)
    return rules


def _names_columns(cells: Sequence[str]) -> int:
    names = set(map(plain_name, cells))
    named = names.intersection(_NAME_COLUMNS) and names.intersection(_OUTPUT_COLUMNS + _INDEX_COLUMNS)
    return bool(named) and not any(map(_INDEX.fullmatch, cells))


def _by_header(table: Table) -> list[Rule]:
    assert table.header
    for row in table.titles():
        if len(row.cells) > 1 and _INDEX.fullmatch(row.cells[-1]) and row.separator == table.separator != SPACES:
            raise DataError(f"{table.path}:{row.line} stands above the column names", fix="move the names to the top")
    name, index = table.column(_NAME_COLUMNS), table.column(_OUTPUT_COLUMNS + _INDEX_COLUMNS)
    assert name is not None and index is not None
    rivals = [cell for cell in table.header.cells if plain_name(cell) in _INDEX_COLUMNS]
    if len(rivals) > 1 and table.column(_OUTPUT_COLUMNS) is None:
        raise DataError(f"in {table.path}, {' or '.join(rivals)} may be the output index", fix="name that one `output`")
    rules = []
    for row in table.rows():
        if row.separator == SPACES or (row.separator == "\t" and len(table.header.cells) == 2):
            # A name may spread over several words, and tabs may line up the columns.
            cells = [*filter(None, row.cells)][table.index_columns :]
            if len(table.header.cells) - table.index_columns == 2:
                rules.append(_placed_rule(replace(row, cells=cells), table.path, index < name))
                continue
        rules.append(_rule(row.cell(name), row.cell(index), row, table.path))
    return rules


def _by_place(table: Table, names: set[str]) -> list[Rule]:
    # Titles and headers stand above the first rule. Unlike a mistyped rule, they name no label and hold no index.
    rows = list(dropwhile(lambda row: _is_heading(row, names), table.rows()))
    rows = [replace(row, cells=[*filter(None, row.cells)]) if row.separator == "\t" else row for row in rows]
    if (
        len(rows) > 1
        and counts_rows(rows)
        and all(len(row.cells) > 2 and _INDEX.fullmatch(row.cells[2]) for row in rows)
    ):
        message = f"{table.path}:{rows[0].line}: the first column may count the rows, or belong to the mapping"
        raise DataError(message, fix="name the columns `label` and `output` in a first line")
    index_first = all(_INDEX.fullmatch(row.cells[0]) and not _INDEX.fullmatch(row.cells[-1]) for row in rows)
    return [_placed_rule(row, table.path, index_first) for row in rows]


def _is_heading(row: Row, names: set[str]) -> bool:
    names_label = row.cells[0].startswith("/") or row.cells[0] in names
    return not (names_label or row.text[-1].isdigit() or any(map(_INDEX.fullmatch, row.cells)))


def _placed_rule(row: Row, path: Path, index_first: bool) -> Rule:
    cells = row.cells if len(row.cells) > 1 else re.split(r"[=:](?=[^=:]*$)", row.cell(0))
    cells = cells if row.separator == SPACES else cells[:2]  # Further columns are remarks.
    *words, last = (*cells[1:], cells[0]) if index_first else cells
    return _rule(" ".join(words).rstrip(" =:"), last, row, path)


def _rule(name: str, cell: str, row: Row, path: Path) -> Rule:
    where, index = f"{path}:{row.line}", _INDEX.fullmatch(cell)
    if not index or not name:
        raise SectionError(_KEY, f"{where}: `{row.text[:80]}` is not a label and an output index", fix=_FORM)
    if int(index[1]) < IGNORED:
        raise SectionError(_KEY, f"{where}: {cell} is no output index", fix="count from 0, or write -1 to ignore")
    return Rule(name, int(index[1]), where)


class _Finder:
    """Finds a name's labels by look-up; only a mask is tried on them all."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._exact = {label: index for index, label in enumerate(labels)}
        self._plain: dict[str, list[int]] = {}
        for index, label in enumerate(labels):
            self._plain.setdefault(plain(label), []).append(index)

    def matching(self, name: str) -> list[int]:
        if name in self._exact:
            return [self._exact[name]]
        if "*" not in name and "?" not in name:
            return self._plain.get(plain(name), [])
        mask = name.replace("[", "[[]")  # Only * and ? are special.
        as_written = [index for label, index in self._exact.items() if fnmatchcase(label, mask)]
        mask = plain(mask)
        return as_written or [index for label, ids in self._plain.items() if fnmatchcase(label, mask) for index in ids]


def _refuse_conflict(label: str, first: Rule, second: Rule) -> None:
    if first.index != second.index:
        problem = f"{label} is mapped twice: to {first.index} at {first.where} and to {second.index} at {second.where}"
        raise SectionError(_KEY, problem, fix="keep one of the lines; `default INDEX` covers every unlisted label")


def _unmapped(path: Path, names: list[str], unused: list[Rule], has_star: bool) -> SectionError:
    hints = ((rule, did_you_mean(rule.name, names)) for rule in unused[:10])
    notes = [f"{rule.where}: {rule.name} matches no label; {hint}" for rule, hint in hints if hint]
    if has_star:
        notes.append("a lone * stands for unlabelled samples, not for every label")
    fix = "add a line for each, or `default INDEX` for all the rest; the index -1 leaves a label unscored"
    return SectionError(_KEY, f"{path} gives no output index for {listing(names)}", notes=notes[:5], fix=fix)
