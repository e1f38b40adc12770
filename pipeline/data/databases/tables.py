"""CSV_Database: one stimulus a line."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from pipeline.data.database import Amount, BaseDatabase, Listing, Opening, PartitionedDatabase, require
from pipeline.data.databases.labels import LABEL_COLUMNS, LabelOrder, by_appearance, column_labels
from pipeline.data.items import Entry, Header, Kind, Reader, Window, frame_header
from pipeline.data.readers.numbers import NumberTable
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.support.errors import SectionError, did_you_mean
from pipeline.support.table import Row, Table, plain_name, read_table

_VALUE = re.compile(r"[-+\u2212'(]?[$€]?[.,]?\d[-+\d.,e ]*[%)]?|[-+]?inf|nan|#?n/a|null", re.IGNORECASE)
"""A number, or an attempt at one."""
_LABEL_LIKE = re.compile(r"label|^(class|target|category|outcome|y(true|train|test)?$)|truth$")


@section("CSV_Database")
class TableDatabase(PartitionedDatabase):
    """A text table in which each line is one row of numbers and a label. The numbers are not scaled.

    Commas, semicolons, tabs or spaces separate the columns, and a decimal comma is read as one. A first column
    with no name in the header is an index, and is skipped.
    """

    CARRIED: ClassVar[tuple[str, ...]] = (*BaseDatabase.CARRIED, "label_column", "nb_header_lines", "has_labels")

    data_path: Path
    """The file."""
    learn: Amount = 0.6
    """The share of each label that goes to Learn."""
    validation: Amount = 0.2
    """The share of each label that goes to Validation, the set that calibrates."""
    label_column: str = ""
    """The labels' column: its name, or its number from 0, or from the end if negative. By default the one named
    `label`, `target`, `class`, `category` or `label_id`, or a first one named `y`; else the last, unless the names
    leave that in doubt."""
    has_labels: bool = True
    """With 0, every column is a number."""
    nb_header_lines: NonNegativeInt | None = None
    """How many lines to skip at the top; the last names the columns. By default, those that hold no number."""
    label_order: LabelOrder | None = None
    """Natural, the default, makes a whole number its own id, and sorts other labels. Appearance, the default under
    Convention=N2D2, numbers the labels as they first occur."""

    def open(self, opening: Opening) -> Listing:
        require(self.data_path, "DataPath", folder=False)
        table = self._table()
        numbers = NumberTable(table)
        lines: list[int] = []
        cells, vectors = [], []
        label_column = None
        for row in numbers.rows():
            if not lines:
                label_column = self._label_column(table, row)
            lines.append(row.line)
            cells.append(row.cell(label_column))
            features = list(row.cells)
            if label_column is not None:
                del features[label_column]
            skipped = table.index_columns - (label_column is not None and label_column < table.index_columns)
            vectors.append(np.array(numbers.numbers(row, features[skipped:]), np.float32))
        if table.header is None and self.nb_header_lines is None and _counts_columns(vectors):
            message = f"{self.data_path}:{lines[0]} counts 0, 1, 2..., as pandas names columns"
            raise SectionError("DataPath", message, fix="set NbHeaderLines=1 to skip the line, or 0 if it is data")
        labels = column_labels(cells, self.data_path) if self.has_labels else [None] * len(lines)
        entries = [Entry(f"{self.data_path.name}:{n}", labels[i], self.data_path, i) for i, n in enumerate(lines)]
        appearing = by_appearance(self.label_order, self.as_n2d2)
        return Listing(entries, _RowReader(np.stack(vectors)), by_appearance=appearing)

    def _table(self) -> Table:
        table = read_table(self.data_path, skipped_lines=self.nb_header_lines or 0)
        if self.nb_header_lines is None:
            above = list(takewhile(is_heading, table.head()))
        else:
            last = self.nb_header_lines + table.hinted
            above = list(takewhile(lambda row: row.line <= last, table.rows()))
        if not above:
            return table
        # Titles may stand above the names, and units below them.
        table = table.under(max(above, key=lambda row: len(row.cells)))
        table = replace(table, header=replace(table.header or above[-1], line=above[-1].line))
        assert table.header
        first = next(table.aligned_rows(), None)
        # With as many separators as the header, a line may lack its last value.
        if first is None or len(table.header.cells) - len(first.cells) in (0, first.width == table.header.width):
            return table
        if self.nb_header_lines is None and len(table.header.cells) > 1:
            message = f"has {len(first.cells)} columns, but {len(table.header.cells)} are named"
            fix = "give every line a value for each column; skip titles with NbHeaderLines"
            raise SectionError("DataPath", f"{self.data_path}:{first.line} {message}", fix=fix)
        return replace(table, header=replace(table.header, cells=["title"]))

    def _label_column(self, table: Table, row: Row) -> int | None:
        if not self.has_labels:
            return None
        names, count = table.header.cells if table.header else [], len(row.cells)
        if re.fullmatch(r"[-+]?[0-9]{1,9}", self.label_column):
            column = int(self.label_column)
        elif not self.label_column:
            column, sure = usual_label_column(table)
            if not sure:
                message = f"the labels of {self.data_path} may be in the column {names[column]}, or in the last"
                raise SectionError("LabelColumn", message, fix=f"write LabelColumn={names[column]}, or LabelColumn=-1")
        elif (named := table.column([self.label_column])) is not None:
            column = named
        else:
            fix = did_you_mean(self.label_column, names) or "give a name from the header, or a number from 0"
            raise SectionError("LabelColumn", f"{self.data_path} has no column {self.label_column}", fix=fix)
        if count < 2 or not -count <= column < count:
            message = f"{self.data_path}:{row.line} has {count} columns, too few for LabelColumn={column}"
            raise SectionError("LabelColumn", message, fix="count columns from 0, or set HasLabels=0")
        return column % count


def usual_label_column(table: Table) -> tuple[int, bool]:
    """The column that the names point to, else -1; and whether they leave no doubt."""
    if (named := table.column(LABEL_COLUMNS)) is not None:
        return named, True
    names, first = [plain_name(cell) for cell in table.header.cells] if table.header else [], table.index_columns
    if len(names) < first + 2 or _LABEL_LIKE.search(names[-1]):
        return -1, True
    if names[first] == "y":
        return first, "x" not in names  # Beside x, it may be a coordinate.
    for column, name in enumerate(names):
        if _LABEL_LIKE.search(name) and not (name == "y" and "x" in names):
            return column, False
    # In `digit,p1,p2` the last column is one of a series, and the first is not.
    stems = [name.rstrip("0123456789") for name in names]
    return (first, False) if stems[-1] == stems[-2] and stems.count(stems[first]) == 1 else (-1, True)


def is_heading(row: Row) -> bool:
    """A title, or names: no numbers, unless pandas' index or a column called `label` shows that they are names."""
    if not row.cells[0] and row.cells[1:3] == ["0", "1"]:
        return True
    if any(cell.lower() == "label" for cell in row.cells) or row.cells[0].startswith("# "):
        return True
    return not any(map(_VALUE.fullmatch, row.cells))


def _counts_columns(vectors: Sequence[Array]) -> bool:
    return len(vectors) > 1 and len(vectors[0]) > 2 and np.array_equal(vectors[0], np.arange(len(vectors[0])))


class _RowReader(Reader):
    uniform = True
    names_files = False  # N2D2 gives a line no name.

    def __init__(self, rows: Array) -> None:
        self._rows = rows

    def read(self, entry: Entry, window: Window | None = None) -> tuple[Header, tuple[Array, ...]]:
        frame = self._rows[entry.record][None, :, None].copy()
        return frame_header(Kind.MATRIX, frame), (frame,)
