"""CSV_Database: one stimulus a line."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import NonNegativeInt

from pipeline.data.database import Amount, BaseDatabase, Listing, Opening, PartitionedDatabase, require
from pipeline.data.databases.labels import LabelOrder, fixed_ids, natural_order, tidy, warn_of_doubtful
from pipeline.data.items import Entry, Header, Kind, Reader, Window, frame_header
from pipeline.data.readers.table import Row, read_table
from pipeline.errors import SectionError
from pipeline.graph.registry import section
from pipeline.graph.spec import Array

log = logging.getLogger(__name__)


@section("CSV_Database")
class TableDatabase(PartitionedDatabase):
    """A text table in which each line is one row of numbers and a label. The numbers are not scaled.

    Commas, semicolons, tabs or spaces separate the columns, and a decimal comma is read as one.
    """

    CARRIED: ClassVar[tuple[str, ...]] = (*BaseDatabase.CARRIED, "label_column", "nb_header_lines", "has_labels")

    data_path: Path
    """The file."""
    learn: Amount = 0.6
    """The share of each label that goes to Learn."""
    validation: Amount = 0.2
    """The share of each label that goes to Validation, the set that calibrates."""
    label_column: int = -1
    """The labels' column, counted from 0, or from the end if negative."""
    has_labels: bool = True
    """With 0, every column is a number."""
    nb_header_lines: NonNegativeInt = 0
    """How many lines to skip at the top."""
    label_order: LabelOrder = LabelOrder.APPEARANCE
    """Appearance numbers the labels as they first occur, as N2D2 does. Natural makes a whole number its own id, and
    sorts other labels."""

    def open(self, opening: Opening) -> Listing:
        require(self.data_path, "DataPath", folder=False)
        table = read_table(self.data_path, self.nb_header_lines)
        entries: list[Entry] = []
        vectors = []
        for row in table.even_rows():
            label, cells = self._parted(row)
            vectors.append(np.array(table.numbers(row, cells), np.float32))
            entries.append(Entry(f"{self.data_path.name}:{row.line}", label, self.data_path, len(entries)))
        if not self.nb_header_lines and _counts_columns(vectors):
            message = "%s: this line counts 0, 1, 2..., as pandas names columns; to skip it, set NbHeaderLines=1"
            log.warning(message, entries[0].name)
        labels = [entry.label for entry in entries]
        if self.has_labels:
            warn_of_doubtful(labels, self.data_path)
        numbered = all(label and label.isdigit() and len(label) < 6 for label in labels)
        natural = natural_order(labels) if numbered or self.label_order is LabelOrder.NATURAL else []
        return Listing(entries, _RowReader(np.stack(vectors)), fixed_ids(self.label_order, labels, natural))

    def _parted(self, row: Row) -> tuple[str | None, list[str]]:
        if not self.has_labels:
            return None, row.cells
        columns = len(row.cells)
        if columns < 2 or not -columns <= self.label_column < columns:
            message = f"{self.data_path}:{row.line} has {columns} columns, too few for LabelColumn={self.label_column}"
            raise SectionError("LabelColumn", message, fix="count columns from 0, or set HasLabels=0")
        cells = list(row.cells)
        return tidy(cells.pop(self.label_column)) or None, cells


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
