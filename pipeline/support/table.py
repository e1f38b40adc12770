"""The one reader of tables, as people type them and as spreadsheets, pandas and R save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from pipeline.support.errors import DataError
from pipeline.support.text import read_text

MAX_TABLE_BYTES = 256 << 20
MARKS = (";", "\t", ",", "|")
"""The separators, best first. A comma comes late, as it may be a decimal mark."""
SPACES = " "

_SAMPLED_LINES = 50
_SEPARATOR_HINT = re.compile(r"\"?sep=(.)\"?[\s,;]*$", re.IGNORECASE)  # Excel's first line.
_QUOTED = re.compile(r'"[^"]*"')
_SPACED_DECIMAL = re.compile(r"[-+]?[\d:]*,\d+(?:[eE][-+]?\d+)?s?")
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")  # As pandas writes its index, and reads it back.
_INVISIBLE = "\u200b\u200c\u200d\u2060\ufeff\x1a"
_PADDING = f" \t\n\xa0\u202f\u3000{_INVISIBLE}"
_TYPOGRAPHY = str.maketrans("\xa0\u202f\u2212\u201c\u201d", '  -""', _INVISIBLE)
# A spreadsheet's #N/A or #DIV/0! is a faulty cell, and a row may begin with an empty one: neither is a comment.
_COMMENT = re.compile(r'("[^"]*")|(?:^|\s)#(?!N/A|[A-Z/0]{3,6}[!?]).*|^\s*(?:;[^;]*|```.*)$')
_END = "\0"  # No text holds it.

HeaderTest = Callable[[Sequence[str]], int]
"""How many of the columns that a reader wants a row names; 0 if it is no header."""


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[str]
    """Empty cells keep their place, but those that end the row are left off."""
    width: int
    """The number of cells as written."""
    separator: str

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    @property
    def text(self) -> str:
        return self.separator.join(self.cells)


@dataclass(frozen=True)
class Table:
    """Rows are parsed on each pass, so that only the text is held."""

    path: Path
    text: str
    separator: str
    typed: bool
    hinted: bool
    """Whether the first line is Excel's `sep=`."""
    header: Row | None = None
    """An index column has an empty name here, however it was saved."""

    def rows(self) -> Iterator[Row]:
        """The rows below the header that hold anything, without repeats of the header."""
        if self.header is None:
            return self._all_rows()
        names, line = [*filter(None, self.header.cells)], self.header.line
        return (row for row in self._all_rows() if row.line > line and row.cells[-len(names) :] != names)

    def titles(self) -> list[Row]:
        """The rows above the header."""
        line = self.header.line if self.header else 0
        return [row for row in self.head() if row.line < line]

    def head(self) -> list[Row]:
        return list(islice(self._all_rows(), _SAMPLED_LINES))

    def aligned_rows(self) -> Iterator[Row]:
        """Like `rows`, but runs of tabs count as one where they can only be there to line columns up."""
        if self.separator != "\t" or not ("\t\t" in self.text or "\n\t" in self.text):
            return self.rows()
        shapes = {(row.width, tuple(map(bool, row.cells))) for row in self.rows()}
        counts = {sum(filled) for _, filled in shapes}
        if self.header:
            counts.add(sum(map(bool, self.header.cells)) + self.index_columns)
        if len(counts) > 1 or len({width for width, _ in shapes}) == 1 < len(shapes):
            return self.rows()
        return (replace(row, cells=[*filter(None, row.cells)]) for row in self.rows())

    @property
    def index_columns(self) -> int:
        """How many columns at the left have no name."""
        return next(index for index, name in enumerate(self.header.cells) if name) if self.header else 0

    def column(self, names: Iterable[str]) -> int | None:
        """The column with the first of `names` that the header has, whatever its case and punctuation."""
        header = [plain_name(cell) for cell in self.header.cells] if self.header else []
        found = next((name for name in map(plain_name, names) if name and name in header), None)
        if found and header.count(found) > 1:
            raise DataError(f"{self.path} has two columns named {found}", fix="rename one")
        return header.index(found) if found else None

    def under(self, header: Row) -> "Table":
        """This table with `header` as its line of column names."""
        names = ["" if _UNNAMED.fullmatch(cell) else cell for cell in header.cells]
        if not any(names):
            raise DataError(f"{self.path}:{header.line} names no column", fix="name the columns")
        table = replace(self, header=replace(header, cells=names))
        # R, and pandas between spaces, leave even the index column's place out of the header.
        rows = list(islice(table.rows(), _SAMPLED_LINES))
        longer = counts_rows(rows) and all(len(row.cells) == len(names) + 1 for row in rows)
        # Below two names, a third cell of text is rather a label or a remark.
        if longer and (len(names) > 2 or rows[0].cells[-1][-1].isdigit()):
            return replace(self, header=replace(header, cells=["", *names]))
        return table

    def _all_rows(self) -> Iterator[Row]:
        formulas = '="' in self.text  # How spreadsheets are told that a cell is text.
        for line, cells, separator in self._typed_records() if self.typed else self._records():
            width, cells = len(cells), [cell.strip(_PADDING) for cell in cells]
            if formulas:
                cells = [re.sub(r'^="(.*)"$', r"\1", cell) for cell in cells]
            if separator == "|" and width > 2 and not cells[0] and not cells[-1]:  # Markdown's borders.
                cells = [] if re.fullmatch(r"[-:]+", "".join(cells)) else cells[1:]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, cells, width, separator)

    def _records(self) -> Iterator[tuple[int, list[str], str]]:
        for line, cells in self._split(self.text, self.separator, 1):
            yield line, cells, self.separator

    def _typed_records(self) -> Iterator[tuple[int, list[str], str]]:
        """People change separators from line to line."""
        for number, line in enumerate(self.text.split("\n"), 1):
            separator = self.separator if self.separator in line.replace("\t", "\t ") else _separator([line])
            for _, cells in self._split(line, separator, number):
                yield number, cells, separator

    def _split(self, text: str, separator: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
        text = text.replace("\t", " ") if separator == SPACES else text
        reader = csv.reader(chain(io.StringIO(text), [_END]), delimiter=separator, skipinitialspace=True)
        line, fix = first_line, "look for a quote that is not closed"
        try:
            for cells in reader:
                if cells and cells[-1].endswith(_END):
                    if cells == [_END]:
                        return
                    raise DataError(f"{self.path}:{line} has a quote that never ends", fix=fix)
                yield line, cells
                line = first_line + reader.line_num
        except csv.Error as error:
            raise DataError(f"{self.path}:{line} cannot be read: {error}", fix=fix) from error


def read_table(
    path: Path, is_header: HeaderTest | None = None, *, typed: bool = False, skipped_lines: int = 0
) -> Table:
    return parse_table(read_text(path, MAX_TABLE_BYTES), path, is_header, typed=typed, skipped_lines=skipped_lines)


def parse_table(
    text: str,
    path: Path,
    is_header: HeaderTest | None = None,
    *,
    typed: bool = False,
    skipped_lines: int = 0,
    spaces: bool = True,
) -> Table:
    """The header is the early row, under any separator, that `is_header` rates highest.

    A `typed` table may have `#` comments and a word processor's quotes. `skipped_lines` do not count in finding the
    separator, and without `spaces` only a mark can be one.
    """
    hint = _SEPARATOR_HINT.match(text[:80].partition("\n")[0])
    if hint:
        text = "\n" + text.partition("\n")[2]
    if typed:
        lines = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY).split("\n")
        text = "\n".join(_COMMENT.sub(lambda found: found[1] or "", line).strip(" ") for line in lines)
    sampled = islice(filter(str.strip, islice(io.StringIO(text), skipped_lines + bool(hint), None)), _SAMPLED_LINES)
    likeliest = hint[1] if hint else _separator(list(sampled))
    table = Table(path, text, likeliest if spaces or likeliest != SPACES else ",", typed, bool(hint))
    if is_header is None:
        return table
    found = []
    for separator in dict.fromkeys([table.separator, *(() if hint else MARKS)]):
        candidate = replace(table, separator=separator)
        try:
            rows = [row for row in candidate.head() if row.separator == separator]
        except DataError:  # Under a wrong separator, quotes need not pair.
            continue
        found += [((rank, len(row.cells)), candidate, row) for row in rows if (rank := is_header(row.cells))]
    if not found:
        return table
    _, table, header = max(found, key=lambda each: each[0])
    return table.under(header)


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name)).lower()


def counts_rows(rows: Sequence[Row]) -> bool:
    """Whether the first column numbers the rows, from 0 or from 1."""
    first = [row.cells[0] for row in rows]
    return bool(rows) and any(first == [str(start + index) for index in range(len(rows))] for start in (0, 1))


def _separator(lines: Sequence[str]) -> str:
    """The first mark that most lines hold; else runs of white space."""
    bare = [_QUOTED.sub("q", line).strip(" \n") for line in lines]
    holding = Counter(mark for line in bare for mark in MARKS if mark in (line.strip() if mark == "\t" else line))
    found = next((mark for mark in MARKS if holding[mark] * 2 > len(bare)), SPACES)
    if found == "," and all(_has_only_decimal_commas(line.split()) for line in bare if "," in line):
        return "|" if holding["|"] * 2 > len(bare) else SPACES
    return found


def _has_only_decimal_commas(words: Sequence[str]) -> bool:
    return len(words) > 1 and all(_SPACED_DECIMAL.fullmatch(word) for word in words if "," in word)
