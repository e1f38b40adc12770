"""When things happen in a recording: lines of `start end [label]` in seconds, as Audacity exports label tracks."""

import re
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import DataError
from pipeline.targets.table import Row, read_rows

EXTENSIONS = (".txt", ".csv", ".tsv", ".lab")

_NUMBER = r"(?:[0-9]{1,12}(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]{1,2})?"
_TIME = re.compile(rf"\+?(?:(?:([0-9]{{1,4}}):)?([0-9]{{1,4}}):)?({_NUMBER})\s?s?")
_FORM = "write a start and an end in seconds on each line, then an optional label: `1.25 1.9 yes`"


@dataclass(frozen=True)
class Event:
    start: float
    end: float
    label: str = ""


def read_events(path: Path) -> list[Event]:
    # Audacity puts a label's frequency range on a line of its own, after a backslash.
    rows = [row for row in read_rows(path) if row.cells[0] != "\\"]
    for index, row in enumerate(rows):
        if _TIME.fullmatch(row.cells[0]):
            break
        start, end = _column(row, "start", "begin", "onset"), _column(row, "end", "stop", "offset")
        if start is not None and end is not None:  # A header; whatever stands above it is a title.
            return [_event(each, path, start, end) for each in rows[index + 1 :]]
    return [_event(row, path, 0, 1) for row in rows]


def _column(header: Row, *names: str) -> int | None:
    return next((index for index, cell in enumerate(header.cells) if cell.lower().startswith(names)), None)


def _event(row: Row, path: Path, first: int, second: int) -> Event:
    start, end = (_seconds(row.cells[index]) if index < len(row.cells) else None for index in (first, second))
    if start is None or end is None:
        raise DataError(f"{path}:{row.line}: `{row.text[:80]}` gives no start and end", fix=_FORM)
    if end < start:
        raise DataError(f"{path}:{row.line}: the event ends at {end:g} s, before its start at {start:g} s", fix=_FORM)
    words = [cell for index, cell in enumerate(row.cells) if index not in (first, second)]
    return Event(start, end, " ".join(words[:1] if row.delimited else words))


def _seconds(text: str) -> float | None:
    time = _TIME.fullmatch(text)
    return 3600 * int(time[1] or 0) + 60 * int(time[2] or 0) + float(time[3].replace(",", ".")) if time else None
