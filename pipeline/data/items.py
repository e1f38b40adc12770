"""Stimuli before they are read, and what reads them."""

import hashlib
import math
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import numpy as np

from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import DataError

MAX_DECODED_BYTES = 1 << 30
"""The most that one stimulus may take in memory. A header that promises more is refused before decoding."""


class Split(StrEnum):
    LEARN = "Learn"
    VALIDATION = "Validation"
    TEST = "Test"

    @classmethod
    def _missing_(cls, value: object) -> "Split | None":
        return next((split for split in cls if split.lower() == str(value).lower()), None)


class Kind(StrEnum):
    AUDIO = "audio"
    IMAGE = "image"
    MATRIX = "matrix"
    TENSOR = "tensor"


@dataclass(frozen=True, slots=True)
class Entry:
    """A file or record, as a database lists it."""

    name: str
    """How messages and reports call it: a path below `DataPath`, or a file and a record in it."""
    label: str | None = None
    path: Path | str | None = None
    """Text is quicker to make, which counts in a large folder."""
    record: int = 0
    """Its index, where a file holds many."""
    split: Split | None = None
    """The set that the data itself assigns it to; None leaves that to the partition keys."""
    group: str = ""
    """Entries of one group, such as a speaker, stay in one set."""
    truth: Any = field(default=None, compare=False)
    """What a Target should know beyond the label: numbers, text, arrays, paths, or lists and dataclasses of them."""

    @property
    def file(self) -> Path:
        assert self.path is not None
        return Path(self.path)


@dataclass(frozen=True, slots=True)
class Header:
    """What an entry holds, known without decoding it."""

    kind: Kind
    specs: tuple[Spec, ...]
    full_scale: float = 1.0
    """For audio, the integer that a sample of 1 stands for in the file."""


Window = tuple[int, int]
"""The first sample and the length of a piece of a recording."""


class Reader:
    """Decodes one database's entries. Its methods raise DataError, and are safe in any thread."""

    holds_tensors: ClassVar[bool] = False
    """Whether arrays come in the model's own shapes, and not as (rows, columns, channels) frames."""
    uniform: bool = False
    """Whether the first entry's header stands for all."""
    upright: bool = True
    """Whether photos are turned by their EXIF tag."""
    names: tuple[str, ...] = ("stimuli",)
    names_files: ClassVar[bool] = True
    """Whether entries' names belong in the `files` array that `quantini stimuli` writes."""

    def read(self, entry: Entry, window: Window | None = None) -> tuple[Header, tuple[Array, ...]]:
        raise NotImplementedError

    def header(self, entry: Entry) -> Header:
        return self.read(entry)[0]

    def header_cost(self, entry: Entry) -> int:
        """The work in `header`, against 1 for a few bytes read from a file."""
        return 20

    def fingerprint(self, entry: Entry) -> str:
        header, arrays = self.read(entry)
        digest = hashlib.sha256(repr(header).encode())
        for array in arrays:
            digest.update(array.tobytes())
        return digest.hexdigest()


@dataclass(frozen=True, slots=True)
class Item:
    """One stimulus of a set."""

    name: str
    label: int
    """The label's id; -1 for none."""
    entry: Entry
    reader: Reader
    window: Window | None = None

    @property
    def path(self) -> Path | None:
        """The file that holds it, alone or among other records."""
        return None if self.entry.path is None else self.entry.file

    @property
    def truth(self) -> Any:
        return self.entry.truth


def frame_header(kind: Kind, frame: Array, sample_rate: float | None = None, full_scale: float = 1.0) -> Header:
    return Header(kind, (Spec(frame.shape, frame.dtype.name, sample_rate, "HWC"),), full_scale)


def as_frame(array: Array, name: str) -> Array:
    """A vector as one row, and a matrix as one channel."""
    if array.ndim > 3:
        raise DataError(f"{name} has {array.ndim} axes, but transformations take at most rows, columns and channels")
    return np.atleast_3d(array)


@lru_cache(maxsize=4096)
def decoded_bytes(spec: Spec) -> int:
    """The least that a stimulus of `spec` takes."""
    return math.prod(size or 1 for size in spec.shape) * np.dtype(spec.dtype).itemsize


def refuse_if_huge(name: object, size: int, fix: str = "use a smaller file") -> None:
    if size > MAX_DECODED_BYTES:
        raise DataError(
            f"{name} would take {size:,} bytes once decoded, above the limit of {MAX_DECODED_BYTES:,}", fix=fix
        )


def unreadable(path: object, error: Exception) -> DataError:
    reason = error.strerror if isinstance(error, OSError) and error.strerror else error
    return DataError(f"cannot read {path}: {reason}", fix="check the path and its permissions")


def open_binary(path: Path | str, buffering: int = -1) -> BinaryIO:
    return open(path, "rb", buffering)  # noqa: PTH123  Making a Path costs as much as reading a header.


def file_digest(path: Path | str) -> str:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise unreadable(path, error) from error


def read_bytes(path: Path, start: int, count: int) -> bytes:
    """Exactly `count` bytes."""
    refuse_if_huge(path, count)
    try:
        with path.open("rb") as file:
            file.seek(start)
            content = file.read(count)
    except OSError as error:
        raise unreadable(path, error) from error
    if len(content) < count:
        raise DataError(f"{path} is cut short: it ends before byte {start + count:,}", fix="write or copy it again")
    return content
