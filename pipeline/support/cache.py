"""A folder of results by key, which any number of runs may share. Losing any part of it costs only time.

It is not diskcache with safetensors: that pair returns a damaged entry as sound, takes twice as long for a stimulus,
and keeps an SQLite write-ahead log, which cannot be shared over a network file system as a sweep's workers need.
"""

import json
import logging
import os
import re
import struct
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pipeline.support.errors import QuantiniError
from pipeline.support.files import parse_size, write_atomically

Entry: TypeAlias = Mapping[str, NDArray[Any]]

_MAGIC = b"QNTCACH1"
_PREFIX = struct.Struct("<8sII")  # The magic, the CRC-32 of all that follows, the length of the JSON header.
_ALIGNMENT = 64
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.(?P<kind>[a-z-]+)(?P<partial>\.[0-9a-f]{32}\.tmp)?")
_MATRIX_FILE = re.compile(r"[0-9a-f]{32}\.bin")  # A mean stimulus, which recipes read by its path.
_MATRIX = "mean-stimuli"
_DEFAULT_LIMIT = "4GiB"
_ABANDONED_SECONDS = 3600
_TRIM_SECONDS = 60

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredFile:
    path: Path
    kind: str
    bytes: int
    last_used: float
    partial: bool


class Cache:
    """Keys are `<SHA-256>.<kind>`. Safe to use from several threads and processes."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self.limit = limit
        self._writable = True
        self._untrimmed = 0
        self._trimming = threading.Lock()

    @classmethod
    def from_environment(cls) -> "Cache":
        base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        folder = os.path.expanduser(os.environ.get("QUANTINI_CACHE") or base / "quantini")  # noqa: PTH111  Never raises.
        limit = size_limit(os.environ.get("QUANTINI_CACHE_LIMIT") or _DEFAULT_LIMIT, "QUANTINI_CACHE_LIMIT")
        return cls(Path(folder).absolute(), limit)

    def get(self, key: str) -> Entry | None:
        """The entry, or None if it is absent or damaged."""
        path = self._path(key)
        try:
            entry = _decode(key, np.fromfile(path, np.uint8))
        except (OSError, ValueError, TypeError, struct.error):
            return None
        with suppress(OSError):
            os.utime(path)
        return entry

    def put(self, key: str, entry: Entry) -> None:
        """Store the entry whole or not at all. A cache that cannot be written is reported once, and not an error."""
        if not self._writable or sum(array.nbytes for array in entry.values()) > self.limit:
            return
        try:
            write_atomically(self._path(key), *(pieces := _encode(key, entry)))
            self._untrimmed += sum(map(len, pieces))
        except OSError as error:
            self._writable = False
            logger.warning(f"cannot write to the cache in {self.folder}: {error.strerror}; going on without it")
        if self._untrimmed > self.limit // 8:
            self.trim()

    def finish(self) -> None:
        """Restore the size limit. Listing a large cache is slow, so runs that added little take turns."""
        if self._untrimmed > self.limit // 1000 or (self._untrimmed and self._trimmed_long_ago()):
            self.trim()

    def trim(self, limit: int | None = None) -> int:
        """Drop the least recently used entries beyond `limit`, and what killed runs left. Returns the bytes freed."""
        asked, limit = limit is not None, self.limit if limit is None else limit
        with self._trimming:
            self._untrimmed = kept = freed = 0
            for file in sorted(self.files(), key=lambda file: -file.last_used):
                kept += 0 if file.partial else file.bytes
                idle = time.time() - file.last_used > _ABANDONED_SECONDS
                may_be_in_use = not idle and (file.partial or (file.kind == _MATRIX and not asked))
                if not may_be_in_use and (file.partial or kept > limit):
                    with suppress(OSError):
                        file.path.unlink()
                        freed += file.bytes
            with suppress(OSError):
                (self.folder / ".trimmed").touch()
        return freed

    def files(self) -> Iterator[StoredFile]:
        """What this cache wrote, and nothing else that its folder may hold."""
        for pattern, ours in (("[0-9a-f]/*", _OUR_FILE), ("statistics/*", _MATRIX_FILE)):
            for path in self.folder.glob(pattern):
                if match := ours.fullmatch(path.name):
                    kind, partial = match.groups() or (_MATRIX, None)
                    with suppress(OSError):
                        status = path.stat()
                        yield StoredFile(path, kind, status.st_size, status.st_mtime, bool(partial))

    def _path(self, key: str) -> Path:
        return self.folder / f"{key[0]}/{key}"

    def _trimmed_long_ago(self) -> bool:
        try:
            return time.time() - (self.folder / ".trimmed").stat().st_mtime > _TRIM_SECONDS
        except OSError:
            return True


def size_limit(text: str, source: str) -> int:
    if (size := parse_size(text)) is None:
        raise QuantiniError(f"{source} is {text!r}, which is not a size", fix="write it like 500MB or 4GiB")
    return size


# Stimuli are read back thousands of times, and a .npz takes several times as long to open as this layout.
def _encode(key: str, entry: Entry) -> list[bytes | memoryview]:
    header = json.dumps([key, [(name, array.dtype.str, array.shape) for name, array in entry.items()]]).encode()
    pieces: list[bytes | memoryview] = [header, bytes(-(_PREFIX.size + len(header)) % _ALIGNMENT)]
    for array in entry.values():
        pieces += [np.ravel(array).view(np.uint8).data, bytes(-array.nbytes % _ALIGNMENT)]
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return [_PREFIX.pack(_MAGIC, checksum, len(header)), *pieces]


def _decode(key: str, data: NDArray[Any]) -> Entry:
    magic, checksum, header_size = _PREFIX.unpack_from(data.data)
    if magic != _MAGIC or checksum != zlib.crc32(data[_PREFIX.size :].data):
        raise ValueError("damaged")
    offset = _PREFIX.size + header_size
    stored_key, layout = json.loads(data[_PREFIX.size : offset].tobytes())
    if stored_key != key:
        raise ValueError("misplaced")
    entry = {}
    for name, dtype, shape in layout:
        offset += -offset % _ALIGNMENT
        if np.dtype(dtype).hasobject:
            raise ValueError("not plain data")
        entry[name] = np.ndarray(shape, dtype, data.data, offset)
        offset += entry[name].nbytes
    return entry
