"""A table's cells as numbers, whatever the decimal mark."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from pipeline.support.errors import DataError
from pipeline.support.table import Row, Table

_SAMPLED_ROWS = 1000
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class NumberTable:
    def __init__(self, table: Table) -> None:
        self.path, self._table = table.path, table
        may_have = "," in table.text and (table.separator != "," or '"' in table.text)
        self.decimal_comma = may_have and any(map(_shows_decimal_comma, table.rows()))

    def rows(self) -> Iterator[Row]:
        """There must be some, all of one length. An empty last cell, such as a missing label, counts."""
        first, header = None, self._table.header
        early = [*islice(self._table.aligned_rows(), _SAMPLED_ROWS), *([header] if header else [])]
        full = max(early, key=lambda row: len(row.cells), default=None)
        for row in self._table.aligned_rows():
            if full and row.width == full.width and len(row.cells) == len(full.cells) - 1:
                row.cells.append("")
            first = first or row
            if len(row.cells) != len(first.cells):
                message = f"has {len(row.cells)} columns, but line {first.line} has {len(first.cells)}"
                fix = "give every line as many values; skip titles with NbHeaderLines"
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


def _shows_decimal_comma(row: Row) -> bool:
    return any(_COMMA_NUMBER.fullmatch(cell) and not _GROUPED_NUMBER.fullmatch(cell) for cell in row.cells)
