"""A CSV of timings and scores, as people and spreadsheets save it."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pipeline.compare.columns import KINDS, Column, column_for, decimal_mark, is_blank, is_failure, quantity
from pipeline.compare.scores import POINTS, SCORES
from pipeline.compare.side import Entry
from pipeline.engine.outputs.result import FLOAT
from pipeline.runtime.latency import Latency
from pipeline.support.errors import DataError, Place, Problem
from pipeline.support.table import Row, parse_table
from pipeline.sweep.rows import Measurement

_MOST_PROBLEMS = 10
_SHARES = {key for key, score in SCORES.items() if score.unit == POINTS}
_QUARTILE = 0.6745
_SUMMARY_ROW = re.compile(r"((grand |sub ?)?totals?|sum|mean|average|avg|median|geomean)\W*", re.IGNORECASE)
_NOT_A_KEY = re.compile(r"status|reason|folder|.+\.(agreement_percent|ram_bytes|runtime|cpu)", re.IGNORECASE)
_HEADER_FIX = "name the columns, as in: model,latency_ms,accuracy,f1,size_bytes"

_log = logging.getLogger(__name__)


def read_entries(text: str, path: Path) -> list[Entry]:
    table = parse_table(text, path, _count_figures, spaces=False)
    if table.header is None:
        table.head()  # A stray quote is the better thing to report.
        raise DataError(f"{path} has no column of latency, accuracy, F1 or SQNR", fix=_HEADER_FIX)
    header, *records = map(_unmarked, (table.header, *table.rows()))
    return _Table(path, table.separator, header, records).entries()


def _count_figures(cells: Sequence[str]) -> int:
    return sum(column_for(cell) is not None for cell in cells)


def _unmarked(row: Row) -> Row:
    """Spreadsheets mark text as '=x, and text from the web has no-break spaces."""
    return replace(row, cells=[cell.removeprefix("'").replace("\xa0", " ") for cell in row.cells])


class _Table:
    def __init__(self, path: Path, delimiter: str, header: Row, records: Sequence[Row]) -> None:
        self._path, self._headers = path, header.cells
        if records and _holds_units(records[0]):
            units, *records = records
            pairs = zip_longest(header.cells, units.cells[: len(header.cells)], fillvalue="")
            self._headers = [f"{name} {unit}" if column_for(f"{name} {unit}") else name for name, unit in pairs]
            self._headers = [name.strip() for name in self._headers]
        self._problems: list[Problem] = []
        self._columns = self._choose_columns()
        self._keys = [index for index, header in enumerate(self._headers) if self._is_key(index, header)]
        self._records = [record for record in map(self._padded, records) if self._is_data(record)]
        if self._keys[1:] and not self._headers[0] and all(record.cells[0].isdigit() for record in self._records):
            del self._keys[0]  # An index, which says nothing of what a row measures.
        cells = (record.cells[index] for record in self._records for index in self._columns)
        self._mark = decimal_mark(cells, delimiter)

    def entries(self) -> list[Entry]:
        figures = {index: self._read_column(index) for index in self._columns}
        if self._problems:
            raise DataError(*self._problems[:_MOST_PROBLEMS])
        return [
            self._entry(record, {index: values[row] for index, values in figures.items()})
            for row, record in enumerate(self._records)
        ]

    def _choose_columns(self) -> dict[int, Column]:
        chosen: dict[tuple[str, str], tuple[int, Column]] = {}
        for index, header in enumerate(self._headers):
            if column := column_for(header):
                first, _ = chosen.setdefault((column.export, column.kind.name), (index, column))
                if first != index and column.kind.name != "size":
                    _log.warning(f"{self._path}: the column {self._headers[first]!r} is used, and {header!r} is not")
        if not any(kind in ("latency", *SCORES) for _, kind in chosen):
            raise DataError(f"{self._path} has no column of latency, accuracy, F1 or SQNR", fix=_HEADER_FIX)
        return dict(chosen.values())

    def _is_key(self, index: int, header: str) -> bool:
        """In a sweep's table, each `EXPORT.name` after the status is a figure, of whatever metric."""
        figure = "." in header and "status" in self._headers[:index]
        return not (column_for(header) or figure or _NOT_A_KEY.fullmatch(header))

    def _padded(self, record: Row) -> Row:
        width = len(self._headers)
        if any(record.cells[width:]) and not record.cells[0].startswith("#"):
            fix = "put quotes around values that hold the delimiter, such as numbers with a decimal comma"
            self._report(record, f"the row has {len(record.cells)} cells, and the header {width}", fix)
        return replace(record, cells=[*record.cells, *[""] * width][:width])

    def _is_data(self, record: Row) -> bool:
        """Not a comment, a note or a line of totals."""
        first = next(filter(None, record.cells), "#")
        lone = sum(map(bool, record.cells)) == 1 and not any(record.cells[index] for index in self._columns)
        if first.startswith("#") or re.fullmatch(r"```\w*|:?-{3,}:?", first) or (lone and " " in first):
            return False
        if _SUMMARY_ROW.fullmatch(first):
            _log.warning(f"{self._path}:{record.line}: the row {first!r} is taken for a summary, and left out")
            return False
        return True

    def _read_column(self, index: int) -> list[float | None]:
        column = self._columns[index]
        read = [self._read_cell(record, index) for record in self._records]
        bare = [each[0] for each in read if each and not each[1]]
        worth = column.kind.units.get(column.unit, 1.0)
        if bare and not column.unit and column.kind.name in _SHARES and max(bare) <= 1:
            worth = 100
        if bare and not column.unit and column.kind.name == "latency":
            _log.warning(f"{self._path}: the column {self._headers[index]!r} names no unit, so it is read as ms")
        values = [each and each[0] * column.kind.units.get(each[1], worth) for each in read]
        for record, value in zip(self._records, values, strict=True):
            if value and column.kind.name in _SHARES and value > 100:
                self._report(record, f"{self._headers[index]} is over 100%", "give a percentage or a fraction")
        return values

    def _read_cell(self, record: Row, index: int) -> tuple[float, str] | None:
        cell, kind = record.cells[index], self._columns[index].kind
        if is_blank(cell) or is_failure(cell):
            return None
        try:
            value, unit = quantity(cell, kind, self._mark)
            if value < 0 and "db" not in kind.units:
                raise ValueError("is negative")
        except ValueError as error:
            if kind.name != "size" or re.search("[0-9]", cell):  # A size may be a word, such as "small".
                fix = "write a plain number, such as 1234.5, or leave the cell empty"
                self._report(record, f"{self._headers[index]} is {cell[:60]!r}, which {error}", fix)
            return None
        return value, unit

    def _entry(self, record: Row, figures: Mapping[int, float | None]) -> Entry:
        by_export: dict[str, dict[str, float]] = {}
        for index, value in figures.items():
            if value is not None:
                by_export.setdefault(self._columns[index].export, {})[self._columns[index].kind.name] = value
        sizes = [by_export[name]["size"] for name in (FLOAT, *by_export) if "size" in by_export.get(name, {})]
        exports = {name: _measurement(each) for name, each in by_export.items() if name != FLOAT}
        exports = {
            name: each for name, each in exports.items() if each != Measurement(samples=each.samples, hours=each.hours)
        }
        verdicts = [cell for i, cell in enumerate(record.cells) if i in figures or self._headers[i].lower() == "status"]
        failure = next(filter(is_failure, verdicts), "" if exports else "no figures")
        values = {self._headers[index] or f"column {index + 1}": record.cells[index] for index in self._keys}
        return Entry(values, {} if failure else exports, failure, next(iter(sizes), None))

    def _report(self, record: Row, message: str, fix: str) -> None:
        self._problems.append(Problem(message, Place(str(self._path), record.line), fix=fix))


def _holds_units(record: Row) -> bool:
    """Whether a row under the header has units where numbers belong."""
    cells = [cell.strip("[]()").lower() for cell in record.cells]
    has_unit = any(cell in kind.units and len(cell) > 1 for cell in cells for kind in KINDS) or "%" in cells
    return has_unit and not re.search("[0-9]", "".join(cells))


def _measurement(figures: Mapping[str, float]) -> Measurement:
    latency = None
    if median := figures.get("latency"):  # Scripts write 0 for a model that did not run.
        spread = min(figures.get("deviation", 0) * _QUARTILE, median / 2)
        low, high = figures.get("q1") or median - spread, figures.get("q3") or median + spread
        latency = Latency(median, min(low, median), max(high, median), 1, "", "")
    scores: dict[str, Any] = {key: figures.get(key) for key in (*SCORES, "hours")}
    return Measurement(**scores, samples=int(figures.get("samples", 0)) or None, latency=latency)
