"""What the tensor databases share: their keys, and the way a stored array becomes a sample."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from pipeline.data.database import BaseDatabase, Listing, Opening, PartitionedDatabase, require
from pipeline.data.databases.labels import tidy
from pipeline.data.items import Entry, Header, Kind, Reader, Window, refuse_if_huge
from pipeline.data.survey import some
from pipeline.recipe.sections.registry import keys
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import DataError, SectionError, did_you_mean
from pipeline.support.table import MAX_TABLE_BYTES
from pipeline.support.text import read_text

MAX_SAMPLES = 5_000_000


@dataclass(frozen=True)
class Stored:
    """An array in a file, not read yet."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    load: Callable[[], Array]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Store:
    """A format's view of its samples."""

    entries: Sequence[Entry]
    names: tuple[str, ...]
    locate: Callable[[Entry], Sequence[Stored]]
    """One array for each name. Raises DataError."""
    uniform: bool = False


@keys
class TensorDatabase(PartitionedDatabase):
    """The keys of every tensor database."""

    CARRIED: ClassVar[tuple[str, ...]] = (
        *BaseDatabase.CARRIED,
        "label_array",
        "input_arrays",
        "channels_last",
        "sample_rate",
    )

    data_path: Path
    """The file or folder."""
    label_path: Path | None = None
    """A text file with each sample's label on a line. Whole numbers are their own ids; other labels are sorted."""
    label_array: str = "labels"
    """The name of the array that holds the labels, in NumPy's and HDF5 files."""
    input_arrays: tuple[str, ...] = ()
    """Which array feeds which input, where their names differ: `audio=wave state=hidden`, each as `input=array`."""
    channels_last: bool = False
    """The files hold channels last, as SNPE's older converters want them, and the model takes channels first."""
    sample_rate: PositiveFloat | None = None
    """Marks the tensors as waveforms at this rate, for audio transformations."""

    def store(self, opening: Opening) -> Store:
        raise NotImplementedError

    def has_labels(self, names: Collection[str], where: object) -> bool:
        """Whether LabelArray is among a file's arrays. Only the default may be missing."""
        if self.label_array not in names and self.label_array != "labels":
            fix = did_you_mean(self.label_array, names) or f"use one of: {some(list(names), 12)}"
            raise SectionError("LabelArray", f"{where} has no array {self.label_array}", fix=fix)
        return self.label_array in names

    def open(self, opening: Opening) -> Listing:
        require(self.data_path, "DataPath", folder=self.data_path.is_dir())
        store = self.store(opening)
        entries = self._labelled(store.entries, self.label_path) if self.label_path else store.entries
        return Listing(entries, _TensorReader(store, self))

    def _labelled(self, entries: Sequence[Entry], path: Path) -> list[Entry]:
        require(path, "LabelPath", folder=False)
        labels = [tidy(line.strip()) for line in read_text(path, MAX_TABLE_BYTES).split("\n") if line.strip()]
        if len(labels) != len(entries):
            message = f"{path} has {len(labels)} labels, but there are {len(entries)} samples"
            raise SectionError("LabelPath", message, fix="give one label a line, with no header; -1 is no label")
        pairs = zip(entries, labels, strict=True)
        return [replace(entry, label=None if label == "-1" else label) for entry, label in pairs]


class _TensorReader(Reader):
    holds_tensors = True

    def __init__(self, store: Store, database: TensorDatabase) -> None:
        self.names, self.uniform = store.names, store.uniform
        self._store, self._database = store, database

    def header(self, entry: Entry) -> Header:
        return self._header(entry, self._store.locate(entry))

    def header_cost(self, entry: Entry) -> int:
        return 25

    def read(self, entry: Entry, window: Window | None = None) -> tuple[Header, tuple[Array, ...]]:
        stored = self._store.locate(entry)
        header = self._header(entry, stored)
        # Runtimes compute garbage from a big-endian array without a word.
        arrays = [np.asarray(each.load(), each.dtype.newbyteorder("=")).reshape(each.shape) for each in stored]
        return header, tuple(np.moveaxis(each, -1, 0) if self._moves(each.ndim) else each for each in arrays)

    def _header(self, entry: Entry, stored: Sequence[Stored]) -> Header:
        specs = []
        for name, each in zip(self.names, stored, strict=True):
            if each.dtype.kind not in "biuf" or not each.bytes:
                held = f"values of type {each.dtype}" if each.bytes else "nothing"
                raise DataError(f"{name} of {entry.name} holds {held}", fix="store real numbers, integers or booleans")
            refuse_if_huge(f"{name} of {entry.name}", each.bytes)
            shape = (each.shape[-1], *each.shape[:-1]) if self._moves(len(each.shape)) else each.shape
            specs.append(Spec(shape, each.dtype.name, self._database.sample_rate))
        return Header(Kind.TENSOR, tuple(specs))

    def _moves(self, axes: int) -> bool:
        return self._database.channels_last and has_channels(axes, len(self.names))


def has_channels(axes: int, inputs: int) -> bool:
    """Whether a sample's tensor has a channel axis. Beside other inputs, a matrix is more likely a mask or a state."""
    return axes >= (2 if inputs == 1 else 3)


def in_numeric_order(names: Iterable[str]) -> list[str]:
    """`2` before `10`."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(30), name), name))


def label_names(labels: Array, count: int, where: object) -> list[str | None]:
    """Labels stored as integers, text or one-hot rows. A negative number is no label."""
    if labels.ndim == 0 or len(labels) != count:
        raise DataError(f"{where} has {count} samples, but labels of shape {labels.shape}", fix="store one for each")
    rows = labels.reshape(count, -1)
    if rows.shape[1] != 1 and not (np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()):
        raise DataError(f"the labels of {where} are neither one a sample nor one-hot", fix="store class indices")
    values = rows[:, 0] if rows.shape[1] == 1 else rows.argmax(axis=1)
    if values.dtype.kind in "USO":
        return [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values.tolist()]
    if values.dtype.kind not in "biuf" or not (np.isfinite(values) & (values == np.floor(values))).all():
        raise DataError(f"the labels of {where} are not whole numbers", fix="store class indices, or leave them out")
    return [None if value < 0 else str(int(value)) for value in values.tolist()]


def refuse_if_countless(where: object, samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise DataError(f"{where} has {samples:,} samples, above the limit of {MAX_SAMPLES:,}", fix="store fewer")
