"""When things happen in a recording: lines of `start end [label]` in seconds, as Audacity and DCASE give them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath

from pipeline.data.readers import FORMATS, extension
from pipeline.support.errors import DataError
from pipeline.support.table import SPACES, Row, Table, plain_name, read_table

EXTENSIONS = (".txt", ".csv", ".tsv", ".lab")

_NUMBER = r"(?:[0-9]{1,12}(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]{1,2})?"
_TIME = re.compile(rf"\+?(?:(?:([0-9]{{1,4}}):)?([0-9]{{1,4}}):)?({_NUMBER})\s?s?")
_START, _END = ("start", "begin", "onset"), ("end", "stop", "offset")
_MILLISECONDS = re.compile(r"(ms|msec|millis|milliseconds)$")
_COUNTED = re.compile(r"sample|frame|index|idx|freq|hz")
_LABEL_COLUMNS = ("eventlabel", "label", "event", "class", "category", "annotation", "word", "text", "name")
FILE_COLUMNS = ("filename", "file", "fname", "path", "filepath", "audiofile", "recording")
_FORM = "write a start and an end in seconds on each line, then an optional label: `1.25 1.9 yes`"


@dataclass(frozen=True)
class Event:
    start: float
    end: float
    label: str = ""


@dataclass(frozen=True)
class _Columns:
    start: int = 0
    end: int = 1
    label: int | None = 2
    file: int | None = None
    width: int | None = None
    """How many columns the header names."""
    per_second: tuple[int, int] = (1, 1)


def read_events(path: Path, recording: Path | None = None) -> list[Event]:
    """The events of `recording`. A table with a column of file names, as DCASE's, may hold those of many."""
    stat = path.stat()
    by_stem = _read(path, (stat.st_mtime_ns, stat.st_size))
    stem = unicodedata.normalize("NFC", (recording or path).stem)
    if len(by_stem) <= 1 and stem == unicodedata.normalize("NFC", path.stem):  # The recording's own file.
        return [event for files in by_stem.values() for events in files.values() for event in events]
    if "" in by_stem or not by_stem:
        raise DataError(
            f"{path} has no column of file names", fix="add a column `filename`, or name a folder of tables"
        )
    files = by_stem.get(stem, {})
    if len(files) > 1 and recording:
        files = {name: events for name, events in files.items() if f"/{recording.as_posix()}".endswith(f"/{name}")}
    if len(files) != 1:
        fix = "name each recording in one way; one in which nothing happens gets a line with its name alone"
        raise DataError(f"{path} does not list {recording or stem}", fix=fix)
    return list(*files.values())


@lru_cache(maxsize=8)
def _read(path: Path, _version: tuple[int, int]) -> dict[str, dict[str, list[Event]]]:
    """Events by their recording's stem, then by its name as written."""
    table = read_table(path, _names_columns, typed=True)
    # Audacity puts a label's frequency range on a line of its own, after a backslash.
    rows = [row for row in (table.rows() if table.header else table.aligned_rows()) if row.cells[0] != "\\"]
    columns = _by_header(table) if table.header else _by_place(rows, path)
    by_stem: dict[str, dict[str, list[Event]]] = {}
    for row in rows:
        name = row.cell(columns.file).replace("\\", "/").removeprefix("./")
        if columns.file is not None and not name:
            raise DataError(f"{path}:{row.line} names no file", fix="give the recording's name on every line")
        stem = PurePosixPath(name).stem if extension(name) in FORMATS else PurePosixPath(name).name
        events = by_stem.setdefault(stem, {}).setdefault(name, [])
        if not name or any(map(row.cell, (columns.start, columns.end, columns.label))):
            events.append(_event(row, path, columns))
    return by_stem


def _names_columns(cells: Sequence[str]) -> int:
    names = [plain_name(cell) for cell in cells]
    named = all(any(name.startswith(words) for name in names) for words in (_START, _END))
    return named and not any(map(_TIME.fullmatch, cells))


def _by_header(table: Table) -> _Columns:
    assert table.header
    for row in table.titles():
        if sum(_seconds(cell) is not None for cell in row.cells[:2]) == 2:
            raise DataError(f"{table.path}:{row.line} stands above the column names", fix="move the names to the top")
    names, where = [plain_name(cell) for cell in table.header.cells], f"{table.path}:{table.header.line}"
    times = [[index for index, name in enumerate(names) if name.startswith(words)] for words in (_START, _END)]
    start, end = (next((index for index in each if not _COUNTED.search(names[index])), None) for each in times)
    if start is None or end is None:
        raise DataError(f"{where}: the start and the end are not times", fix="give them in seconds")
    file, label = table.column(FILE_COLUMNS), table.column(_LABEL_COLUMNS)
    if label is None:
        taken = {*times[0], *times[1], file}
        others = [index for index, name in enumerate(names) if name and index not in taken and "duration" not in name]
        if len(others) > 1:
            raise DataError(f"{where}: no column is named as the events' label", fix="name one `label`")
        label = others[0] if others else len(names)
    first, second = (1000 if _MILLISECONDS.search(names[index]) else 1 for index in (start, end))
    return _Columns(start, end, label, file, max(len(names), label + 1), (first, second))


def _by_place(rows: Sequence[Row], path: Path) -> _Columns:
    if rows and all(extension(row.cells[0]) in FORMATS for row in rows):
        return _Columns(1, 2, 3, file=0)
    # A third time shows that the first column is no time, where a bare whole number could be a label.
    thirds = [row.cell(2) for row in rows if len(row.cells) > 3 or not row.cell(2).isdigit()]
    if thirds and all(map(_TIME.fullmatch, thirds)) and all(row.cells[0].isdigit() for row in rows):
        message = f"{path}:{rows[0].line}: the first column may count the rows, or be the start"
        raise DataError(message, fix="name the columns in a first line, such as: index,start,end,label")
    return _Columns()


def _event(row: Row, path: Path, columns: _Columns) -> Event:
    spaced = row.separator == SPACES and columns.label is not None and columns.width in (None, columns.label + 1)
    if spaced:  # A label that comes last may spread over several words.
        row = replace(row, cells=[*row.cells[: columns.label], " ".join(row.cells[columns.label :])])
    if columns.width and len(row.cells) > columns.width:
        message = f"{path}:{row.line} has {len(row.cells)} columns, but fewer are named"
        raise DataError(message, fix="put quotes around a value that holds the separator")
    start, end = _seconds(row.cell(columns.start)), _seconds(row.cell(columns.end))
    if start is None or end is None:
        raise DataError(f"{path}:{row.line}: `{row.text.strip()[:80]}` gives no start and end", fix=_FORM)
    start, end = start / columns.per_second[0], end / columns.per_second[1]
    if end < start:
        raise DataError(f"{path}:{row.line}: the event ends at {end:g} s, before its start at {start:g} s", fix=_FORM)
    return Event(start, end, row.cell(columns.label))


def _seconds(text: str) -> float | None:
    time = _TIME.fullmatch(text)
    return 3600 * int(time[1] or 0) + 60 * int(time[2] or 0) + float(time[3].replace(",", ".")) if time else None
