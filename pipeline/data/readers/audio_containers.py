"""Holds an audio file against the size that it states, as libsndfile reads part of a recording without complaint."""

import os
import re
import struct
from dataclasses import dataclass
from typing import BinaryIO

_MAX_CHUNKS = 1000
_STRAY_BYTES = 512
"""Some editors leave a few after the samples."""
_CHUNK_OR_TAG = re.compile(rb"\0{0,7}[A-Za-z_][A-Za-z0-9 ]{2}")
_LAST_PAGE, _FIRST_PAGE = 4, 2


class IncompleteError(Exception):
    """The rest of a sentence that starts with the file's name."""


@dataclass(frozen=True)
class _Layout:
    start: int
    """Where the first chunk is."""
    chunk: str
    """A chunk's name and size, for `struct`."""
    alignment: int
    unknown: int
    """A program that writes to a pipe cannot go back to the header, and leaves a size of this or more."""
    counts_header: bool = False


_WAVE = _Layout(12, "<4sI", 2, 0x7FFF0000)
_LAYOUTS = {
    b"RIFF": _WAVE,
    b"RF64": _WAVE,
    b"RIFX": _Layout(12, ">4sI", 2, 0x7FFF0000),
    b"FORM": _Layout(12, ">4sI", 2, 0x7EFF0000),  # AIFF
    b"riff": _Layout(40, "<4s12xQ", 8, 2**62, counts_header=True),  # W64
    b"caff": _Layout(8, ">4sQ", 1, 2**62),
}
_AU_ORDERS = {b".snd": ">", b"dns.": "<"}


def check_chunks(file: BinaryIO, magic: bytes) -> None:
    """For WAV, RF64, W64, AIFF, CAF and AU. A FLAC file's decoder finds a cut itself."""
    try:
        if magic in _AU_ORDERS:
            start, size = struct.unpack(f"{_AU_ORDERS[magic]}II", file.read(8))
            if size < _WAVE.unknown or start + size <= _size_of(file):
                _check_extent(file, magic, start, size)
        elif magic in _LAYOUTS and (extent := _find_samples(file, _LAYOUTS[magic])):
            _check_extent(file, magic, *extent)
    except struct.error:
        raise IncompleteError("is cut short: it ends inside its header") from None


def _find_samples(file: BinaryIO, layout: _Layout) -> tuple[int, int] | None:
    """Their start and size. None where the size is unknown, and they run to the end of the file."""
    position, header_size, long_size, end = layout.start, struct.calcsize(layout.chunk), None, _size_of(file)
    for _ in range(_MAX_CHUNKS):
        file.seek(min(position, end))
        name, size = struct.unpack(layout.chunk, file.read(header_size))
        position += header_size
        size = max(size - header_size, 0) if layout.counts_header else size
        if name == b"ds64":
            (long_size,) = struct.unpack("<8xQ", file.read(16))
        elif name in (b"data", b"SSND"):
            size, unknown = (size, layout.unknown) if long_size is None else (long_size, 2**62)
            # A W64 file of size 0 has further headers among its samples, which libsndfile would take for sound.
            is_open = (size >= unknown and position + size > end) if size else not layout.counts_header
            return None if is_open else (position, size)
        position += size + -size % layout.alignment
    return None


def _check_extent(file: BinaryIO, magic: bytes, start: int, size: int) -> None:
    held = max(_size_of(file) - start, 0)
    if held < size:
        raise IncompleteError(f"is cut short: its header promises {size:,} bytes of samples, but it holds {held:,}")
    if held > size + _STRAY_BYTES:
        file.seek(start + size)
        rest = file.read(2**16)
        if rest.lstrip(b"\0").startswith(magic) or (rest.strip(b"\0") and not _CHUNK_OR_TAG.match(rest)):
            cause = "as when a recorder is stopped early or files are joined"
            raise IncompleteError(f"holds {held:,} bytes of samples, but its header counts only {size:,}, {cause}")


def check_ogg(file: BinaryIO) -> None:
    """An Ogg stream states no length, so only its last page shows a cut. Of joined streams, libsndfile reads one."""
    position, end, flags = 0, _size_of(file), _FIRST_PAGE
    while len(page := file.read(27)) == 27 and page.startswith(b"OggS"):
        if page[5] & _FIRST_PAGE and not flags & _FIRST_PAGE:
            raise IncompleteError("holds several recordings in a row, and only the first could be read")
        flags = page[5]
        position += 27 + page[26] + sum(file.read(page[26]))
        file.seek(position)
    if position > end or not flags & _LAST_PAGE:
        raise IncompleteError("is cut short: its last page is missing")


def _size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size
