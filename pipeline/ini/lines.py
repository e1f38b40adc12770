"""Joins continued lines and cuts comments off."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pipeline.errors import Place, Problem, RecipeError
from pipeline.ini import limits

_log = logging.getLogger(__name__)

_BEFORE_COMMENT = re.compile(r'(?:[^";#]++|"[^"]*+")*+')
_SHOWN_CHARACTERS = 200


@dataclass(frozen=True)
class Line:
    text: str
    place: Place


def number_lines(text: str, file: str) -> list[Line]:
    if text.count("\n") > limits.LINES:
        raise RecipeError(Problem(f"the file has more than the limit of {limits.LINES:,} lines", Place(file)))
    return [line_at(line, file, number) for number, line in enumerate(text.split("\n"), start=1)]


def line_at(text: str, file: str, number: int) -> Line:
    return Line(text, Place(file, number, shorten(text.strip(), _SHOWN_CHARACTERS)))


def shorten(text: str, length: int = 80) -> str:
    """Text that is fit to quote in a message: short, and free of terminal control codes."""
    cut = text if len(text) <= length else text[: length - 3] + "..."
    return cut if cut.isprintable() else "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in cut)


def join_continued(lines: Iterable[Line]) -> Iterator[Line]:
    """A line that ends in a backslash takes in the next one, and keeps its own place."""
    held: list[Line] = []
    for line in lines:
        held.append(line)
        if not line.text.endswith("\\"):
            yield _joined(held)
            held = []
    if held:
        yield _joined(held)


def split_comment(text: str) -> tuple[str, str]:
    """The text and its comment. A second part that starts with a double quote means that the quote is unpaired."""
    match = _BEFORE_COMMENT.match(text)
    assert match
    return text[: match.end()], text[match.end() :]


def _joined(lines: list[Line]) -> Line:
    if len(lines) == 1:
        return Line(lines[0].text.removesuffix("\\"), lines[0].place)
    if split_comment(lines[0].text)[1].startswith((";", "#")) and split_comment(lines[1].text)[0].strip():
        _log.warning("%s: this comment ends in a backslash, so it swallows the next line", lines[0].place)
    first = lines[0].place
    return line_at("".join(line.text.removesuffix("\\") for line in lines), first.file, first.line)
