"""HDF5_Database: both of Samsung ONE's layouts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.database import Opening
from pipeline.data.databases.walk import walk
from pipeline.data.items import Entry, refuse_if_huge
from pipeline.data.readers import extension
from pipeline.data.tensors.base import Store, Stored, in_numeric_order, label_names, refuse_if_countless
from pipeline.data.tensors.raw import RawKeys
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array, Shape, format_shape
from pipeline.support.errors import DataError, SectionError

_LAYOUTS = "store datasets as /value/<input> for one sample, as /value/<sample>/<input> for many, or at the root"


@section("HDF5_Database")
class Hdf5Database(RawKeys):
    """An HDF5 file in either of Samsung ONE's layouts, or a folder of them, typed or raw, in either byte order.

    `/value/<input>` is an nnpkg test case, and `/value/<sample>/<input>` is a record-minmax calibration set. Both are
    read in numeric order. Names in `/name` pair arrays with inputs, and a dataset `/labels` holds labels. A file with
    no `/value` is read as an `.npz` is: each dataset at its root is an array whose first axis counts samples.
    """

    def store(self, opening: Opening) -> Store:
        paths = {self.data_path.name: self.data_path}
        if self.data_path.is_dir():
            found = ["/".join((*folder.parts, name)) for folder in walk(self.data_path, 1) for name in folder.files]
            # A test case keeps the model's outputs beside its inputs.
            inputs = [name for name in found if extension(name) in ("h5", "hdf5") and not name.endswith("expected.h5")]
            paths = {name: self.data_path / name for name in in_numeric_order(inputs)}
        if not paths:
            raise SectionError("DataPath", f"the folder {self.data_path} holds no .h5 files", fix="check the path")
        open_file = lru_cache(maxsize=8)(partial(_File, database=self, opening=opening))
        entries = [entry for name, path in paths.items() for entry in open_file(path).entries(name)]
        names = open_file(next(iter(paths.values()))).names
        return Store(entries, names, lambda entry: open_file(entry.path).sample(entry, len(names)))


class _File:
    def __init__(self, path: Path, database: Hdf5Database, opening: Opening) -> None:
        import h5py

        self._path, self._opening = path, opening
        with _reading(path):
            self._file = h5py.File(path, "r", locking=False)
            self._labels = database.label_array if database.has_labels(self._file, path) else None
            self._plain = not isinstance(self._file.get("value"), h5py.Group)
            self._value = self._file if self._plain else self._file["value"]
            self._children = in_numeric_order(name for name in self._value if not self._plain or name != self._labels)
            self._nested = bool(self._children) and isinstance(self._value[self._children[0]], h5py.Group)
            if not self._children or (self._plain and self._nested):
                raise DataError(f"{path} has no group /value, or it is empty", fix=_LAYOUTS)
            first = self._datasets(0)
            self._raw = database.raw_layout(opening) if not self._plain and self._is_raw(first, database) else None
            self._rows = 0 if self._nested or self._raw else self._batch(first)
            self.names = tuple(self._raw.inputs) if self._raw else self._names(first)

    def entries(self, name: str) -> list[Entry]:
        count = len(self._children) if self._nested else self._rows or 1
        refuse_if_countless(self._path, count)
        labels: Sequence[str | None] = [None] * count
        with _reading(self._path):
            if self._labels:
                refuse_if_huge(f"/{self._labels} in {self._path}", self._file[self._labels].nbytes)
                labels = label_names(np.asarray(self._file[self._labels][()]), count, self._path)
        records = self._children if self._nested else map(str, range(count))
        return [Entry(f"{name}[{record}]", labels[i], self._path, i) for i, record in enumerate(records)]

    def sample(self, entry: Entry, inputs: int) -> list[Stored]:
        with _reading(self._path):
            arrays = [self._stored(dataset, entry.record) for dataset in self._datasets(entry.record)]
        if self._raw:
            return self._raw.interpret(arrays, entry.name)
        if len(arrays) != inputs:
            raise DataError(f"{entry.name} has {len(arrays)} inputs, but the first sample has {inputs}", fix=_LAYOUTS)
        if self._rows or self._opening.inputs:
            return arrays
        # ONE stores the batch axis. With no model to compare with, it is taken to be there.
        return [replace(each, shape=each.shape[1:]) if each.shape[:1] == (1,) else each for each in arrays]

    def _datasets(self, record: int) -> list[Any]:
        import h5py

        group = self._value[self._children[record]] if self._nested else self._value
        names = in_numeric_order(group) if self._nested and isinstance(group, h5py.Group) else self._children
        datasets = [group[name] for name in names] if isinstance(group, h5py.Group) else []
        if not datasets or not all(isinstance(each, h5py.Dataset) and each.shape is not None for each in datasets):
            raise DataError(f"{group.name} in {self._path} is empty, or mixes groups and datasets", fix=_LAYOUTS)
        return datasets

    def _stored(self, dataset: Any, record: int) -> Stored:
        def load() -> Array:
            with _reading(self._path):
                return np.asarray(dataset[record] if self._rows else dataset[()])

        return Stored(dataset.shape[1:] if self._rows else dataset.shape, dataset.dtype, load)

    def _is_raw(self, datasets: Sequence[Any], database: Hdf5Database) -> bool:
        """Marked so, or flat bytes that are exactly as many as wider inputs take."""
        if "rawData" in self._value.attrs:
            return True
        if not all(each.ndim <= 1 and each.dtype.kind in "uV" and each.dtype.alignment == 1 for each in datasets):
            return False
        specs = self._opening.inputs.values()
        sizes = [(int(np.prod([size or 1 for size in spec.shape])), np.dtype(spec.dtype).itemsize) for spec in specs]
        held = sum(each.nbytes for each in datasets)
        wider = held == sum(count * width for count, width in sizes) != sum(count for count, _ in sizes)
        return wider or database.data_type is not None

    def _batch(self, datasets: Sequence[Any]) -> int:
        """How many samples a test case's first axis counts; 0 if it is one sample with no batch axis."""
        lengths = {each.shape[0] if each.shape else 0 for each in datasets}
        specs = list(self._opening.inputs.values())
        if self._plain:
            if len(lengths) > 1 or 0 in lengths:
                listed = ", ".join(f"{each.name} is {format_shape(each.shape)}" for each in datasets)
                message = f"the first axis counts samples, but in {self._path}, {listed}"
                raise DataError(message, fix="give every dataset one row for each sample")
            batched = True
        elif specs:
            ranks = sorted(len(spec.shape) for spec in specs) == sorted(each.ndim for each in datasets)
            batched = ranks and all(_may_count_samples(spec.shape, lengths) for spec in specs)
        else:
            batched = any(each.ndim > 1 for each in datasets)
        return int(lengths.pop()) if batched and len(lengths) == 1 else 0

    def _names(self, datasets: Sequence[Any]) -> tuple[str, ...]:
        stated = self._file["name"].attrs if "name" in self._file else {}
        keys = [each.name.rpartition("/")[2] for each in datasets]
        # An index must not pair with a model's input that happens to be named by a number.
        names = [stated.get(key, f"dataset {key}" if key.isdigit() and self._opening.inputs else key) for key in keys]
        texts = tuple(name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names)
        return texts if len(set(texts)) == len(texts) else tuple(keys)


def _may_count_samples(shape: Shape, lengths: set[int]) -> bool:
    """A first axis that the model fixes at the stored length may be no batch at all, so that array is fed whole."""
    return shape[:1] in ((1,), (None,)) or (len(shape) > 1 and shape[0] not in lengths)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError) as error:
        raise DataError(f"{path} is damaged or is not an HDF5 file ({error})", fix="write or copy it again") from error
