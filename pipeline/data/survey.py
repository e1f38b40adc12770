"""Reads a database's headers, so that faults and sizes are known before any work starts."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.data.items import Entry, Header, Kind, Reader, decoded_bytes, refuse_if_huge
from pipeline.support.errors import DataError, Problem

log = logging.getLogger(__name__)

_BUDGET = 200_000
"""In units of `Reader.header_cost`: a few seconds."""


@dataclass
class Survey:
    headers: dict[int, Header] = field(default_factory=dict)
    """By the `id` of each entry that was looked at."""
    faults: dict[int, tuple[Entry, Problem]] = field(default_factory=dict)


def survey(entries: Sequence[Entry], reader: Reader, windowed: bool) -> Survey:
    """Every header, or evenly spaced ones where that would be slow. Windows need every recording's length."""
    if reader.uniform:
        header = reader.header(entries[0])
        return Survey({id(entry): header for entry in entries})
    stride = 1 if windowed else -(-sum(map(reader.header_cost, entries)) // _BUDGET)
    if stride > 1:
        log.warning("one in %d of the %d stimuli was checked; the rest are checked when read", stride, len(entries))
    found = Survey()
    for entry in entries[::stride]:
        try:
            header = reader.header(entry)
            if header.kind is Kind.AUDIO and not windowed:
                refuse_if_huge(entry.name, decoded_bytes(header.specs[0]), "cut it into windows with WindowDuration")
            found.headers[id(entry)] = header
        except DataError as error:
            found.faults[id(entry)] = entry, error.problems[0]
    return found


def report_skipped(faults: Mapping[str, str]) -> None:
    for name, reason in faults.items():
        log.warning("skipped %s: %s", name, reason)


def some(names: Sequence[str], shown: int = 3) -> str:
    """A few names, and how many more there are."""
    rest = len(names) - shown
    return ", ".join(names[:shown]) + (f" and {rest:,} more" if rest > 0 else "")
