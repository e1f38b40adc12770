"""Manifest_Database: a table that names each file, its label and optionally its set and speaker."""

import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from pipeline.data.database import Database, Listing, Opening, require
from pipeline.data.databases.labels import LABEL_COLUMNS, column_labels, tidy
from pipeline.data.databases.lists import ListedDatabase
from pipeline.data.items import Entry, Split
from pipeline.data.readers import FORMATS, extension
from pipeline.data.survey import some
from pipeline.recipe.sections.registry import section
from pipeline.support.errors import SectionError, did_you_mean
from pipeline.support.table import Row, Table, plain_name, read_table

log = logging.getLogger(__name__)

_USUAL_COLUMNS = {
    "FileColumn": ("file", "filename", "path", "filepath", "fname", "slicefilename", "audio", "wav", "image"),
    "LabelColumn": LABEL_COLUMNS,
    "SplitColumn": ("split", "set", "subset", "partition"),
    "GroupColumn": ("speaker", "speakerid", "group"),
}
_USUAL_SPLITS = {
    Split.LEARN: ("learn", "train", "training"),
    Split.VALIDATION: ("validation", "valid", "val", "dev", "calibration", "calib"),
    Split.TEST: ("test", "testing", "eval", "evaluation"),
}
_UNNAMED_COLUMNS = ("file", "label", "split", "speaker")
_TEXT = {"csv", "dat", "txt"}


@section("Manifest_Database")
class ManifestDatabase(ListedDatabase):
    """A CSV file with a line of column names, then a line for each audio or image file, as ESC-50 ships.

    Labels that are whole numbers are their own ids; other labels are sorted bytewise. Lines that name no set are
    divided by Learn, Validation and Test. With no line of names, the columns are file, label, split and speaker.
    """

    CARRIED: ClassVar[tuple[str, ...]] = (*Database.CARRIED, "file_column", "label_column", "group_column")

    data_path: Path
    """The CSV file."""
    root: Path | None = None
    """The folder that the listed paths start at. By default it is the CSV file's, or an `audio` folder in or beside
    that one."""
    file_column: str = ""
    """The name of the column of paths; by default `file`, `filename`, `path` or the like."""
    label_column: str = ""
    """The column of labels; by default `label`, `target`, `class` or `category`. `None` is no column."""
    split_column: str = ""
    """The column of sets; by default `split`, `set`, `subset` or `partition`. `None` is no column."""
    group_column: str = ""
    """The column whose values must each stay in one set; by default `speaker` or `group`. `None` is no column."""
    validation_values: tuple[str, ...] = ()
    """The values of SplitColumn that mean Validation, such as a fold's number. `val` and `dev` always do."""
    test_values: tuple[str, ...] = ()
    """The values that mean Test. With this key or ValidationValues, all other values mean Learn."""

    def open(self, opening: Opening) -> Listing:
        require(self.data_path, "DataPath", folder=False)
        table = self._table()
        assert table.header
        given = (self.file_column, self.label_column, self.split_column, self.group_column)
        columns = [self._column(key, name, table) for key, name in zip(_USUAL_COLUMNS, given, strict=True)]
        if columns[1] is None and not self.label_column:
            log.warning("%s has no column of labels; name it with LabelColumn, or set that to None", self.data_path)
        rows = list(table.rows())
        if not rows:
            raise SectionError("DataPath", f"{self.data_path} lists no files", fix="add a line for each file")
        self._require_values({tidy(row.cell(columns[2])).lower() for row in rows} - {""})
        entries = list(self._entries(rows, table.header, columns))
        if repeated := [name for name, count in Counter(entry.name for entry in entries).items() if count > 1]:
            message = f"{self.data_path} lists some files more than once: {some(repeated)}"
            raise SectionError("DataPath", message, fix="keep one line for each, so that no file is in two sets")
        return Listing(self.assign(entries), self.file_reader())

    def _names_columns(self, cells: Sequence[str]) -> int:
        names = set(map(plain_name, cells))
        wanted = {plain_name(self.file_column)} if self.file_column else set(_USUAL_COLUMNS["FileColumn"])
        if not names & wanted or any(extension(cell) in FORMATS for cell in cells):
            return 0
        return 1 + sum(not names.isdisjoint(usual) for usual in _USUAL_COLUMNS.values())

    def _table(self) -> Table:
        """Its header is the row that names the column of files; titles may stand above it."""
        table = read_table(self.data_path, self._names_columns)
        for row in table.titles():
            if len(row.cells) > 1 and any(extension(cell) in FORMATS.keys() - _TEXT for cell in row.cells):
                message = f"{self.data_path}:{row.line} lists a file above the line of column names"
                raise SectionError("DataPath", message, fix="move the names to the top")
        if table.header:
            return table
        rows = table.head()
        names = rows[0].cells if rows else []
        if names and extension(names[0]) in FORMATS and len(names) <= len(_UNNAMED_COLUMNS):
            columns = _UNNAMED_COLUMNS[: max(len(row.cells) for row in rows)]
            log.warning("%s has no line of column names, so they are taken as: %s", self.data_path, ", ".join(columns))
            return replace(table, header=replace(rows[0], line=0, cells=list(columns)))
        if not names or any(extension(name) in FORMATS for name in names):
            fix = "start it with a line such as: file,label"
            raise SectionError("DataPath", f"{self.data_path} has no line of column names", fix=fix)
        fix = did_you_mean(self.file_column, names) or f"set FileColumn to one of: {some(names, 12)}"
        raise SectionError("FileColumn", f"{self.data_path} has no column {self.file_column or 'of files'}", fix=fix)

    def _column(self, key: str, name: str, table: Table) -> int | None:
        found = table.column([name] if name else _USUAL_COLUMNS[key])
        if found is None and name and name.lower() != "none":
            names = table.header.cells if table.header else []
            fix = did_you_mean(name, names) or f"use one of: {some(names, 12)}"
            raise SectionError(key, f"{self.data_path} has no column {name}", fix=fix)
        return found

    def _require_values(self, present: set[str]) -> None:
        """A value that no line has would leave its set empty, and another would be used in its place."""
        for key, values in (("ValidationValues", self.validation_values), ("TestValues", self.test_values)):
            for value in values:
                if value.lower() not in present:
                    listed = f"list some of these, with spaces between: {some(sorted(present), 12)}"
                    fix = listed if present else "name the column that holds it with SplitColumn"
                    raise SectionError(key, f"no line of {self.data_path} has the set {value!r}", fix=fix)

    def _entries(self, rows: Sequence[Row], header: Row, columns: Sequence[int | None]) -> Iterator[Entry]:
        root, cells = None, [row.cell(columns[1]) for row in rows]
        labels = [None] * len(rows) if columns[1] is None else column_labels(cells, self.data_path)
        for row, label in zip(rows, labels, strict=True):
            where = f"{self.data_path}:{row.line}"
            if len(row.cells) > len(header.cells):
                message = f"{where} has {len(row.cells)} columns, but {len(header.cells)} are named"
                raise SectionError("DataPath", message, fix="put quotes around a value that holds the separator")
            name, written, split, group = map(row.cell, columns)
            if "\n" in written + group:
                raise SectionError("DataPath", f"{where} has a value of several lines", fix="look for a stray quote")
            if extension(name) not in FORMATS:
                message = f"{where}: {name[:80]!r} is not the name of an audio, image or text file"
                raise SectionError("DataPath", message, fix="give each file's path with its extension, and no totals")
            name = name.replace("\\", "/")
            root = root or self._root(name)
            yield Entry(name, label, _spelt(root / name), 0, self._split(split, where), tidy(group))

    def _root(self, first: str) -> Path:
        if self.root:
            require(self.root, "Root", folder=True)
            return self.root
        home = self.data_path.parent
        usual = (home, home / "audio", home.parent / "audio")
        return next((folder for folder in usual if os.path.exists(_spelt(folder / first))), home)  # noqa: PTH110

    def _split(self, cell: str, where: str) -> Split | None:
        value = tidy(cell).lower()
        for split, values in ((Split.VALIDATION, self.validation_values), (Split.TEST, self.test_values)):
            if value in map(str.lower, values):
                return split
        usual = next((split for split, words in _USUAL_SPLITS.items() if value in words), None)
        if usual or not value:
            return usual
        if self.validation_values or self.test_values:
            return Split.LEARN
        fix = "use train, validation or test, or list the values in ValidationValues and TestValues"
        raise SectionError("SplitColumn", f"{where}: {cell[:40]!r} is not the name of a set", fix=fix)


def _spelt(path: Path) -> Path:
    """The path as the disk spells it: macOS stores accents apart from their letters, and editors do not."""
    if str(path).isascii():
        return path
    forms = (path, Path(unicodedata.normalize("NFC", str(path))), Path(unicodedata.normalize("NFD", str(path))))
    return next(filter(os.path.exists, forms), path)  # Never raises, unlike Path.exists.
