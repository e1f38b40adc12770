"""Reads the small tables that people type or save from a spreadsheet: label mappings and annotations."""

import csv
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from pipeline.textfile import read_text

_LIMIT = 16 * 2**20
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200c\u200d\u2060\ufeff\x1a"))
_TYPOGRAPHY = str.maketrans("\u00a0\u202f\u2212\u201c\u201d", '  -""')
# A spreadsheet's #N/A or #DIV/0! is a faulty cell, and a row may begin with an empty one: neither is a comment.
_COMMENT = re.compile(r"(?:^|\s)#(?!N/A|[A-Z/0]{3,6}[!?]).*|^\s*(?:;[^;]*|sep=.\s*|```.*)$")
_WORD = re.compile(r'"([^"]*)"|(\S+)')


@dataclass(frozen=True)
class Row:
    line: int
    text: str
    cells: tuple[str, ...]
    delimited: bool
    """Whether a separator bounds the cells. If only spaces do, a name may spread over several."""


def read_rows(path: Path) -> list[Row]:
    """The lines that hold something, split at tabs, semicolons, bars or commas, else at spaces."""
    text = unicodedata.normalize("NFC", read_text(path, _LIMIT)).translate(_INVISIBLE).translate(_TYPOGRAPHY)
    lines = (_COMMENT.sub("", line).strip() for line in text.split("\n"))
    rows = (Row(number, line, *_cells(line)) for number, line in enumerate(lines, start=1))
    return [row for row in rows if row.cells]


def _cells(line: str) -> tuple[tuple[str, ...], bool]:
    bare = re.sub(r'"[^"]*"', "", line)
    if " " in bare and not re.search(r",(?!\d)|(?<!\d),", bare):  # Every comma is a decimal one.
        bare = bare.replace(",", "")
    separator = next((each for each in "\t;|," if each in bare), None)
    if separator is None or len(line) > csv.field_size_limit():
        return tuple(quoted or word for quoted, word in _WORD.findall(line)), False
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return tuple(cell.strip() for cell in cells if cell.strip()), True
