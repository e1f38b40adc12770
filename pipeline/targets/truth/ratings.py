"""A number for each file, from a table: a listening test's mean scores, for instance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pipeline.data.readers import FORMATS, extension
from pipeline.support.errors import DataError
from pipeline.support.table import Row, Table, plain_name, read_table
from pipeline.support.text import plain_path
from pipeline.targets.base import Item
from pipeline.targets.truth.annotations import FILE_COLUMNS

_VALUE_COLUMNS = ("score", "mos", "rating", "value", "target", "label")


@dataclass(frozen=True)
class Ratings:
    path: Path
    by_stem: dict[str, dict[str, float]]
    """And then by the name as it is written."""

    def of(self, item: Item) -> float:
        whole = plain_path(item.path.as_posix() if item.path else item.name)
        named = self.by_stem.get(_stem(whole), {})
        if len(named) > 1:
            named = {name: value for name, value in named.items() if f"/{whole}".endswith(f"/{name}")}
        if len(named) != 1:
            raise DataError(f"{self.path} does not list {item.name}", fix="give each file one line, with its folder")
        return next(iter(named.values()))


def read_ratings(path: Path, column: str) -> Ratings:
    """`column` names the values where the table has several."""
    table = read_table(path, _names_columns)
    file, value = _columns(table, column)
    by_stem: dict[str, dict[str, float]] = {}
    for row in table.rows():
        if table.header and len(row.cells) > table.header.width:
            message = f"{path}:{row.line} has {len(row.cells)} columns, but fewer are named"
            raise DataError(message, fix="write decimals with a point, and quote a value that holds the separator")
        name, number = plain_path(row.cell(file)), _number(row, value, path)
        if by_stem.setdefault(_stem(name), {}).setdefault(name, number) != number:
            raise DataError(f"{path}:{row.line} gives {name} a second value", fix="keep one line a file, with the mean")
    return Ratings(path, by_stem)


def _names_columns(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and any(plain_name(cell) in FILE_COLUMNS for cell in cells)


def _columns(table: Table, wanted: str) -> tuple[int, int]:
    if not table.header:
        if wanted or any(len(row.cells) > 2 for row in table.head()):
            fix = f"start it with a line such as: filename,{wanted or 'score'}"
            raise DataError(f"{table.path} does not name its columns", fix=fix)
        return 0, 1
    file = table.column(FILE_COLUMNS) or 0
    others = [index for index, name in enumerate(table.header.cells) if name and index != file]
    usual = [index for index in others if plain_name(table.header.cells[index]) in _VALUE_COLUMNS]
    only = next((each[0] for each in (others, usual) if len(each) == 1), None)
    value = table.column([wanted]) if wanted else only
    if value is None:
        problem = f"has no column {wanted}" if wanted else "has several columns that could hold the values"
        names = ", ".join(table.header.cells[index] for index in others)
        raise DataError(f"{table.path} {problem}", fix=f"set Column to one of {names}")
    return file, value


def _number(row: Row, column: int, path: Path) -> float:
    try:
        value = float(row.cell(column).replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        fix = "write a file's name and its value on each line, under a first line such as: filename,score"
        raise DataError(f"{path}:{row.line}: {row.cell(column)[:80]!r} is not a number", fix=fix)
    return value


def _stem(name: str) -> str:
    return PurePosixPath(name).stem if extension(name) in (*FORMATS, "npy", "npz") else PurePosixPath(name).name
