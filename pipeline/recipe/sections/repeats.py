"""Judges a key that is set twice. The last one wins, as in N2D2, unless both were plainly meant to count."""

import logging
from collections.abc import Iterator, Sequence

from pipeline.recipe.ini.document import Entry
from pipeline.recipe.ini.lines import shorten
from pipeline.recipe.sections.values import UnreadableError

_log = logging.getLogger(__name__)

_LEADS_TO_A_SECTION = {
    "type": "give each its own [section] header",
    "loadmore": "keep one here, and put the other in the section that it names",
    "configsection": "merge the two sections",
}


def judge_repeats(sources: Sequence[Entry], *, budget: bool = False, gathers: bool = False) -> None:
    """`sources` are a key, then what its value reads. A key that `gathers` names things, so each line adds some."""
    own = sources[0]
    for entry in sources:
        if not entry.repeats:
            continue
        if budget:
            subject = "is" if entry is own else f"reads {shorten(entry.key)} ({entry.place}), which is"
            raise UnreadableError(f"{subject} set twice: first at {entry.repeats.place}", "keep the one that you mean")
        different = next((old for old in _earlier(entry) if old.value != entry.value), None)
        # Two steps of one type under one header differ in their other keys alone.
        lost = entry.repeats if entry.key.lower() == "type" else different
        fix = _LEADS_TO_A_SECTION.get(own.key.lower(), "put all the items on one line" if gathers else "")
        if entry is own and lost and fix:
            raise UnreadableError(f"is set twice, so {shorten(lost.value)} ({lost.place}) would be lost", fix)
        _log.warning("%s: %s is set again; this replaces %s", entry.place, shorten(entry.key), entry.repeats.place)


def _earlier(entry: Entry) -> Iterator[Entry]:
    while entry.repeats:
        entry = entry.repeats
        yield entry
