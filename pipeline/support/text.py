"""Reads text as editors and spreadsheets really save it."""

import unicodedata
from pathlib import Path

import chardet

from pipeline.support.errors import DataError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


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
    found = chardet.detect(raw, include_encodings=_ENCODINGS, max_bytes=limit, no_match_encoding=None)
    try:
        text = raw.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not text: {error.reason}", fix="save it as UTF-8") from error
    if "\0" in text:
        raise DataError(f"{path} is not text: it holds NUL bytes", fix="save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def plain_path(name: str) -> str:
    """A file's name from a list or a table, in one spelling whichever system wrote it."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
