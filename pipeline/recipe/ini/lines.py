"""Joins continued lines and cuts comments off."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pipeline.recipe.ini import limits
from pipeline.support.errors import Place, Problem, RecipeError

_BEFORE_COMMENT = re.compile(r'(?:[^";#]++|"[^"]*+")*+')
_KEY_OR_HEADER = re.compile(r"\s*+(\$?[A-Za-z_][\w.]*+\s*+=(?!=)|\[[^\[\]]++\]\s*+([;#]|$))")
_SHOWN_CHARACTERS = 200


@dataclass(frozen=True)
class Line:
    text: str
    place: Place


def number_lines(text: str, file: str) -> list[Line]:
    # An editor may show U+2028 or a vertical tab as a line break, so a comment must end there too.
    lines = f"{text}\n".splitlines()
    if len(lines) > limits.LINES + 1:
        raise RecipeError(Problem(f"the file has more than the limit of {limits.LINES:,} lines", Place(file)))
    return [line_at(line, file, number) for number, line in enumerate(lines, start=1)]


def line_at(text: str, file: str, number: int) -> Line:
    return Line(text, Place(file, number, shorten(text.strip(), _SHOWN_CHARACTERS)))


def shorten(text: str, length: int = 80) -> str:
    """Text that is fit to quote in a message: short, and free of terminal control codes."""
    cut = text if len(text) <= length else text[: length - 3] + "..."
    return cut if cut.isprintable() else "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in cut)


def group_continued(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Each line with those that continue it. A backslash at the end of a comment is only text."""
    held: list[Line] = []
    open_quote = ""
    for line in lines:
        held.append(line)
        rest = split_comment(open_quote + line.text)[1]
        open_quote = '"' if rest.startswith('"') else ""
        if not line.text.endswith("\\") or (rest and not open_quote):
            yield held
            held, open_quote = [], ""
    if held:
        yield held


def joined(lines: list[Line]) -> Line:
    """One line, in the first one's place."""
    text, first = "".join(line.text.removesuffix("\\") for line in lines), lines[0].place
    return Line(text, first) if len(lines) == 1 else line_at(text, first.file, first.line)


def swallowed(lines: list[Line]) -> Line | None:
    """A continuation that reads as a key or header of its own, as after `DataPath=C:\\data\\`."""
    return next((line for line in lines[1:] if _KEY_OR_HEADER.match(line.text)), None)


def has_comment(text: str) -> bool:
    return split_comment(text)[1].startswith((";", "#"))


def split_comment(text: str) -> tuple[str, str]:
    """The text and its comment. A second part that starts with a double quote means that the quote is unpaired."""
    match = _BEFORE_COMMENT.match(text)
    assert match
    return text[: match.end()], text[match.end() :]
