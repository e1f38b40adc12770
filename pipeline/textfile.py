"""Reads text as editors and spreadsheets really save it."""

import codecs
from pathlib import Path

from pipeline.errors import DataError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16, whose mark is its prefix.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: Path, limit: int) -> str:
    """The file's text with `\\n` line ends. A file of more than `limit` bytes is refused unread."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise DataError(f"cannot read {path}: {reason}", fix="check the path and its permissions") from error
    if len(raw) > limit:
        raise DataError(f"{path} is larger than the limit of {limit:,} bytes", fix="check that it is the right file")
    try:
        text = _decode(raw)
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not text: {error.reason}", fix="save it as UTF-8") from error
    if "\0" in text:
        raise DataError(f"{path} is not text: it holds NUL bytes", fix="save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(raw: bytes) -> str:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return raw.decode(encoding)
    # Unmarked UTF-16 of mostly Latin text has a zero in every other byte.
    head = raw[:256]
    for zeros, encoding in ((head[1::2], "utf-16-le"), (head[::2], "utf-16-be")):
        if zeros.count(0) > len(zeros) * 0.7:
            return raw.decode(encoding)
    try:
        return raw.decode("utf-8")
    except UnicodeDecodeError:
        return raw.decode("cp1252")
