"""Delimited text as N2D2 and spreadsheets save it, whatever the separator or the decimal mark."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import DataError
from pipeline.textfile import read_text

MAX_TABLE_BYTES = 256 << 20
_SEPARATOR_HINT = re.compile(r"\"?sep=(.)\"?\s*$", re.IGNORECASE)  # Excel's first line.
_QUOTED = re.compile(r'"[^"]*"')
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SAMPLED_LINES = 50


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """Rows are parsed on each pass, so that only the text is held."""

    path: Path
    text: str
    separator: str
    """Empty for runs of white space."""
    first_line: int
    decimal_comma: bool

    def rows(self) -> Iterator[Row]:
        """The rows that hold anything, without the empty cells that end them."""
        for line, cells in self._split():
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(self.first_line + line, cells)

    def even_rows(self) -> Iterator[Row]:
        """Like `rows`, but there must be some, all of one length."""
        first = None
        for row in self.rows():
            if self.separator == "\t":  # Runs of tabs line columns up.
                row = Row(row.line, [cell for cell in row.cells if cell])
            first = first or row
            if len(row.cells) != len(first.cells):
                message = f"has {len(row.cells)} columns, but line {first.line} has {len(first.cells)}"
                fix = "give every line as many values; skip titles and column names with NbHeaderLines"
                raise DataError(f"{self.path}:{row.line} {message}", fix=fix)
            yield row
        if first is None:
            raise DataError(f"{self.path} holds no rows", fix="check that it is the right file")

    def numbers(self, row: Row, cells: Sequence[str]) -> list[float]:
        with suppress(ValueError):
            values = list(map(float, cells))
            if not self.decimal_comma and math.isfinite(sum(values)) and "_" not in "".join(cells):
                return values
        return [self._number(row, cell) for cell in cells]

    def _number(self, row: Row, cell: str) -> float:
        where = f"{self.path}:{row.line}: {cell[:40]!r}"
        if self.decimal_comma and "." in cell:
            message = f"{where} has a point, but other numbers in the file have a decimal comma"
            raise DataError(message, fix="save the numbers with one decimal mark and no thousands separators")
        if not self.decimal_comma and _GROUPED_NUMBER.fullmatch(cell):
            message = f"{where} may have a decimal comma or a thousands separator"
            raise DataError(message, fix="save the numbers with a decimal point and no thousands separators")
        try:
            value = float((cell.replace(",", ".") if self.decimal_comma else cell).replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or "_" in cell:
            fix = "give plain numbers; skip column names with NbHeaderLines, and name the labels with LabelColumn"
            raise DataError(f"{where} is not a finite number" if cell else f"{where} is an empty cell", fix=fix)
        return value

    def _split(self) -> Iterator[tuple[int, list[str]]]:
        text = self.text if self.separator else self.text.replace("\t", " ")
        reader = csv.reader(io.StringIO(text), delimiter=self.separator or " ", skipinitialspace=True, strict=False)
        try:
            for cells in reader:
                yield reader.line_num - 1, cells
        except csv.Error as error:
            line = self.first_line + reader.line_num - 1
            raise DataError(f"{self.path}:{line} cannot be read: {error}", fix="look for an unpaired quote") from error


def read_table(path: Path, skipped_lines: int = 0) -> Table:
    text = read_text(path, MAX_TABLE_BYTES)
    hint = _SEPARATOR_HINT.match(text[:80].partition("\n")[0])
    skipped_lines += bool(hint)
    text = "".join(text.split("\n", skipped_lines)[skipped_lines:])
    separator = hint[1] if hint else _separator(text)
    table = Table(path, text, separator, skipped_lines + 1, decimal_comma=False)
    if "," in text and (separator != "," or '"' in text) and any(map(_shows_decimal_comma, table.rows())):
        return Table(path, text, separator, skipped_lines + 1, decimal_comma=True)
    return table


def _separator(text: str) -> str:
    """The first candidate that most lines hold. A comma comes late, as it may be a decimal mark."""
    lines = [_QUOTED.sub("q", line).strip() for line in text.split("\n", _SAMPLED_LINES)[:_SAMPLED_LINES]]
    lines = [line for line in lines if line]
    holding = Counter(mark for line in lines for mark in ";\t,|" if mark in line)
    found = next((mark for mark in ";\t,|" if holding[mark] * 2 > len(lines)), "")
    spaced_decimals = found == "," and all(_COMMA_NUMBER.fullmatch(line.split()[0]) and " " in line for line in lines)
    return "" if spaced_decimals else found


def _shows_decimal_comma(row: Row) -> bool:
    return any(_COMMA_NUMBER.fullmatch(cell) and not _GROUPED_NUMBER.fullmatch(cell) for cell in row.cells)
