"""The well-known image sets that N2D2 reads: MNIST, CIFAR-10 and ILSVRC2012. Nothing is written beside them."""

import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from pipeline.data.database import BaseDatabase, Listing, Opening, require
from pipeline.data.databases.labels import LabelOrder, by_appearance
from pipeline.data.databases.walk import walk
from pipeline.data.items import Entry, Header, Kind, Reader, Split, Window, frame_header, read_bytes
from pipeline.data.partition import Drawer, Sets, Shares, pooled
from pipeline.data.readers import FORMATS, extension
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.support.errors import DataError, SectionError
from pipeline.support.table import MAX_TABLE_BYTES
from pipeline.support.text import read_text

Share = Annotated[float, Field(ge=0, le=1)]

_CIFAR_RECORD = 1 + 3 * 32 * 32


@section("MNIST_IDX_Database")
class MnistDatabase(BaseDatabase):
    """MNIST's four uncompressed IDX files. A label's id is its digit, and the `t10k` files are Test."""

    data_path: Path | None = None
    """The folder; by default `mnist` in the folder that N2D2_DATA names."""
    validation: Share = 0
    """The share of the training files' images that goes to Validation; the rest is Learn."""

    def open(self, opening: Opening) -> Listing:
        folder = _located(self.data_path, "DataPath", "mnist")
        entries: list[Entry] = []
        sizes = set()
        for prefix, split in (("train", None), ("t10k", Split.TEST)):
            images, labels = folder / f"{prefix}-images-idx3-ubyte", folder / f"{prefix}-labels-idx1-ubyte"
            (count, rows, columns), (labelled,) = _idx_shape(images, 3), _idx_shape(labels, 1)
            if count != labelled:
                raise DataError(f"{images} holds {count} images, but {labels} holds {labelled} labels")
            digits = enumerate(read_bytes(labels, 8, count))
            entries += [Entry(f"{images.name}[{i}]", str(digit), images, i, split) for i, digit in digits]
            sizes.add((1, rows, columns))
        if len(sizes) > 1:
            raise DataError(f"the training and test images in {folder} differ in size")
        highest = max((int(entry.label or 0) for entry in entries), default=0)
        return Listing(entries, _PlaneReader(sizes.pop(), 16, 0), [str(digit) for digit in range(highest + 1)])

    def divide(self, entries: Sequence[Entry], labels: Sequence[str], drawer: Drawer) -> Sets:
        return _pool(entries, Shares(1 - self.validation, self.validation, 0), drawer)


@section("CIFAR10_Database")
class CifarDatabase(BaseDatabase):
    """CIFAR-10's binary batches, as 32x32 BGR images. `test_batch.bin` is Test."""

    data_path: Path | None = None
    """The folder; by default `cifar-10-batches-bin` in the folder that N2D2_DATA names."""
    validation: Share = 0
    """The share of the training batches that goes to Validation; the rest is Learn."""
    use_test_for_validation: bool = False
    """Make all training images Learn, and use the test batch as Validation too. Scores are then not held out."""
    label_order: LabelOrder | None = None
    """Natural, the default, uses CIFAR's own numbers. Appearance, the default under Convention=N2D2, numbers the
    labels as they first occur."""

    def open(self, opening: Opening) -> Listing:
        folder = _located(self.data_path, "DataPath", "cifar-10-batches-bin")
        names = _words(folder / "batches.meta.txt", "DataPath")
        entries = [entry for n in range(1, 6) for entry in _cifar_batch(folder / f"data_batch_{n}.bin", names, None)]
        entries += _cifar_batch(folder / "test_batch.bin", names, Split.TEST)
        appearing = by_appearance(self.label_order, self.as_n2d2)
        return Listing(entries, _PlaneReader((3, 32, 32), 0, 1), () if appearing else names, appearing)

    def divide(self, entries: Sequence[Entry], labels: Sequence[str], drawer: Drawer) -> Sets:
        validation = 0 if self.use_test_for_validation else self.validation
        sets = _pool(entries, Shares(1 - validation, validation, 0), drawer)
        return sets | {Split.VALIDATION: sets[Split.TEST]} if self.use_test_for_validation else sets


@section("ILSVRC2012_Database")
class ImageNetDatabase(BaseDatabase):
    """ImageNet: `train/<synset>/`, and `val/` with a `val.txt` of `file id` lines, which is Validation."""

    learn: Share
    """The share of `train` that goes to Learn; the rest joins Test. Without a `train` folder, only `val` is read."""
    data_path: Path | None = None
    """The folder; by default `ILSVRC2012` in the folder that N2D2_DATA names."""
    label_path: Path | None = None
    """The synsets, in id order; by default `synsets.txt` in DataPath, else in the default folder."""
    background_class: bool = False
    """Put a label `background` at id 0, for models with 1,001 outputs."""
    use_validation_for_test: bool = True
    """Use `val` as Test too. Scores are then not held out."""

    def open(self, opening: Opening) -> Listing:
        folder = _located(self.data_path, "DataPath", "ILSVRC2012")
        beside = folder / "synsets.txt"
        listed = self.label_path or (beside if beside.is_file() else _default("LabelPath", "ILSVRC2012/synsets.txt"))
        synsets = _words(listed, "LabelPath")
        entries = []
        for synset in synsets if (folder / "train").is_dir() else ():
            path = folder / "train" / synset
            require(path, "DataPath", folder=True)
            names = [name for name in next(walk(path)).files if extension(name) in FORMATS]
            entries += [Entry(f"train/{synset}/{name}", synset, path / name) for name in names]
        labels = ["background"] * self.background_class + synsets
        return Listing(entries + _imagenet_validation(folder, synsets), self.file_reader(), labels)

    def divide(self, entries: Sequence[Entry], labels: Sequence[str], drawer: Drawer) -> Sets:
        sets = _pool(entries, Shares(self.learn, 0), drawer)
        if self.use_validation_for_test:
            sets[Split.TEST] += sets[Split.VALIDATION]
        return sets


class _PlaneReader(Reader):
    """Records of 8-bit planes, red first, each after `prefix` bytes of its own."""

    uniform = True

    def __init__(self, shape: tuple[int, int, int], start: int, prefix: int) -> None:
        self._shape, self._start, self._prefix = shape, start, prefix

    def read(self, entry: Entry, window: Window | None = None) -> tuple[Header, tuple[Array, ...]]:
        size = int(np.prod(self._shape))
        record = read_bytes(entry.file, self._start + entry.record * (self._prefix + size) + self._prefix, size)
        frame = np.frombuffer(record, np.uint8).reshape(self._shape)[::-1].transpose(1, 2, 0).copy()
        return frame_header(Kind.IMAGE, frame), (frame,)


def _pool(entries: Sequence[Entry], shares: Shares, drawer: Drawer) -> Sets:
    free = [entry for entry in entries if entry.split is None]
    sets = pooled(free, shares.of(len(free)), drawer)
    return {split: sets[split] + [entry for entry in entries if entry.split is split] for split in Split}


def _default(key: str, name: str) -> Path:
    if not os.environ.get("N2D2_DATA"):
        raise SectionError(key, f"{key} is not given, and N2D2_DATA is not set", fix=f"add {key}")
    return Path(os.environ["N2D2_DATA"]) / name


def _located(path: Path | None, key: str, name: str) -> Path:
    folder = path or _default(key, name)
    require(folder, key, folder=True)
    return folder


def _words(path: Path, key: str) -> list[str]:
    """Each line's first word, since synset lists often follow it with a description."""
    require(path, key, folder=False)
    lines = [line.split() for line in read_text(path, MAX_TABLE_BYTES).split("\n") if line.strip()]
    return lines[0] if len(lines) == 1 else [words[0] for words in lines]


def _idx_shape(path: Path, axes: int) -> tuple[int, ...]:
    if path.with_suffix(".gz").exists() and not path.exists():
        raise DataError(f"{path} is still compressed", fix=f"run gunzip on {path.name}.gz")
    magic, *shape = struct.unpack(f">{1 + axes}I", read_bytes(path, 0, 4 + 4 * axes))
    if magic != 0x800 + axes:
        raise DataError(f"{path} is not an IDX file of bytes with {axes} axes", fix="download it again, and unpack it")
    if path.stat().st_size < 4 + 4 * axes + np.prod(shape, dtype=float):
        raise DataError(f"{path} is cut short: it promises {shape[0]:,} records", fix="download it again")
    return tuple(shape)


def _cifar_batch(path: Path, names: Sequence[str], split: Split | None) -> list[Entry]:
    require(path, "DataPath", folder=False)
    size = path.stat().st_size
    if not size or size % _CIFAR_RECORD:
        raise DataError(f"{path} is cut short, or is not CIFAR-10's binary version", fix="download it again")
    numbers = read_bytes(path, 0, size)[::_CIFAR_RECORD]
    if max(numbers) >= len(names):
        raise DataError(f"{path} has the label {max(numbers)}, but batches.meta.txt names {len(names)}")
    return [Entry(f"{path.name}[{index}]", names[number], path, index, split) for index, number in enumerate(numbers)]


def _imagenet_validation(folder: Path, synsets: Sequence[str]) -> list[Entry]:
    listing = folder / "val.txt"
    require(listing, "DataPath", folder=False)
    entries = []
    for number, line in enumerate(read_text(listing, MAX_TABLE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        name, index = (*line.strip().rsplit(maxsplit=1), "")[:2]
        if not (index.isdecimal() and len(index) < 10 and int(index) < len(synsets)):
            raise DataError(f"{listing}:{number} is not a file's name and an id from 0 to {len(synsets) - 1}")
        entries.append(Entry(f"val/{name}", synsets[int(index)], folder / "val" / name, split=Split.VALIDATION))
    return sorted(entries, key=lambda entry: os.fsencode(entry.name))
