"""One `.npy` array, alone or in an `.npz`, of which any one row can be read without the rest."""

import math
import shutil
import struct
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from pipeline.data.items import read_bytes, refuse_if_huge, unreadable
from pipeline.data.tensors.base import Stored
from pipeline.recipe.spec import Array
from pipeline.support.errors import DataError

_DAMAGE = (ValueError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError)


class NpyArray:
    def __init__(self, path: Path, member: zipfile.ZipInfo | None = None) -> None:
        self._path, self._member = path, member
        self._lock = threading.Lock()
        self._unpacked: IO[bytes] | None = None
        with self._open() as file:
            old = npy_format.read_magic(file) == (1, 0)
            header = npy_format.read_array_header_1_0(file) if old else npy_format.read_array_header_2_0(file)
            self.shape, self._fortran, self.dtype = header
            self._start = file.tell()
        if self.dtype.hasobject:
            message = f"{self} holds Python objects, which are never unpickled"
            raise DataError(message, fix="store numbers; for samples of different sizes, use a folder of .npy files")
        held = (member.file_size if member else path.stat().st_size) - self._start
        if held < self.whole.bytes:
            message = f"{self} is cut short: it holds {held:,} of {self.whole.bytes:,} bytes"
            raise DataError(message, fix="write or copy it again")

    def __str__(self) -> str:
        return f"{self._member.filename} in {self._path}" if self._member else str(self._path)

    @property
    def whole(self) -> Stored:
        return Stored(self.shape, self.dtype, self._load)

    def row(self, index: int) -> Stored:
        return Stored(self.shape[1:], self.dtype, lambda: self._row(index))

    def _load(self) -> Array:
        refuse_if_huge(self, self.whole.bytes)
        with self._open() as file:
            return npy_format.read_array(file, allow_pickle=False)

    def _row(self, index: int) -> Array:
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        if not self._fortran and (self._member is None or self._member.compress_type == zipfile.ZIP_STORED):
            return np.frombuffer(read_bytes(self._path, self._offset() + self._start + index * size, size), self.dtype)
        with self._lock:
            file = self._unpack()
            if self._fortran:
                return np.array(np.memmap(file, self.dtype, "r", self._start, self.shape, "F")[index], order="C")
            file.seek(self._start + index * size)
            return np.frombuffer(file.read(size), self.dtype)

    def _offset(self) -> int:
        if self._member is None:
            return 0
        lengths = struct.unpack("<2H", read_bytes(self._path, self._member.header_offset + 26, 4))
        return self._member.header_offset + 30 + int(sum(lengths))

    def _unpack(self) -> IO[bytes]:
        """A compressed array cannot be entered in the middle, so it is unpacked once, into a nameless file."""
        if self._unpacked is None:
            if self.whole.bytes > shutil.disk_usage(tempfile.gettempdir()).free // 2:
                message = f"{self} would unpack to {self.whole.bytes:,} bytes, over half of the free temporary space"
                raise DataError(message, fix="save it with numpy.savez, which is read in place, or set TMPDIR")
            spool = tempfile.TemporaryFile()  # noqa: SIM115  Closed with this object.
            weakref.finalize(self, spool.close)
            with self._open() as file:
                shutil.copyfileobj(file, spool)
            spool.flush()
            self._unpacked = spool
        return self._unpacked

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with _reading(self._path, ".npz" if self._member else ".npy"):
            if self._member is None:
                with self._path.open("rb") as file:
                    yield file
            else:
                with zipfile.ZipFile(self._path) as archive, archive.open(self._member) as member:
                    yield member


def npz_arrays(path: Path) -> dict[str, NpyArray]:
    with _reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    kept = [member for member in members if not member.filename.startswith("__MACOSX/")]
    return {member.filename.removesuffix(".npy"): NpyArray(path, member) for member in kept}


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(path, error) from error
    except _DAMAGE as error:
        raise DataError(f"{path} is damaged or is not an {kind} file ({error})", fix="save it again") from error
