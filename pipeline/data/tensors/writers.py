"""Writes a set of stimuli, one at a time, in the formats that other tools calibrate from."""

import logging
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from pipeline.data.items import Item, Split
from pipeline.data.stimuli import Stimuli
from pipeline.data.tensors.base import has_channels
from pipeline.data.tensors.destination import staged
from pipeline.recipe.spec import Array, format_shape
from pipeline.support.errors import DataError
from pipeline.support.progress import Progress, silent
from pipeline.support.threads import ordered_map

log = logging.getLogger(__name__)

Sample = tuple[Array, ...]
_LABELS = "label_ids.txt"
_LISTS = ("list", "one-list")


@dataclass(frozen=True)
class Dump:
    """What to write."""

    stimuli: Stimuli
    split: Split
    items: Sequence[Item]
    channels_last: bool = False
    relative_paths: bool = False
    jobs: int = 1
    progress: Progress = silent

    def samples(self) -> Iterator[Sample]:
        loaded = ordered_map(lambda item: self.stimuli.load(item, self.split), self.items, self.jobs)
        for sample in self.progress(loaded, "Writing stimuli", len(self.items)):
            moved = [self.channels_last and has_channels(array.ndim, len(sample)) for array in sample]
            yield tuple(np.moveaxis(array, 0, -1) if move else array for array, move in zip(sample, moved, strict=True))

    def even_samples(self) -> Iterator[Sample]:
        """For the formats that stack them."""
        first = None
        for item, sample in zip(self.items, self.samples(), strict=True):
            layout = " and ".join(f"{format_shape(array.shape)} {array.dtype}" for array in sample)
            first = first or layout
            if layout != first:
                message = f"{item.name} is {layout}, but {self.items[0].name} is {first}, so they cannot be stacked"
                raise DataError(message, fix="bring them to one size, or use --format hdf5 or list")
            yield sample

    @property
    def labels(self) -> Array:
        return np.array([item.label for item in self.items], np.int64)


def write_stimuli(dump: Dump, target: Path, format: str, inputs: Iterable[Path] = (), force: bool = False) -> None:
    """Nothing at `target` changes unless everything could be read and written.

    `inputs` are what the recipe reads beside its stimuli. Even `force` replaces none of those.
    """
    try:
        target = target.resolve() if target.name in ("", "..") or target.is_symlink() else target
        folders = [_raw_folder(target)] if format in _LISTS else [target] if _is_folder(target, format) else []
        parts = list(dict.fromkeys([target, *folders]))
        sources = {item.path for split in Split for item in dump.stimuli.listed(split) if item.path}
        with staged(parts, folders, chain(sources, inputs), force) as folder:
            WRITERS[format](dump, folder / target.name, target)
    except OSError as error:
        raise DataError(
            f"cannot write {target}: {error.strerror or error}", fix="check the path and the disk"
        ) from error


def _is_folder(target: Path, format: str) -> bool:
    return format == "directory" or (format == "nnpkg" and target.suffix.lower() not in (".h5", ".hdf5"))


def _write_npz(dump: Dump, path: Path) -> None:
    names = dump.stimuli.names if len(dump.stimuli.names) > 1 else ("stimuli",)
    extras = {
        "labels": dump.labels,
        "files": np.array([item.name if item.reader.names_files else "" for item in dump.items], str),
        "counts": np.array(list(dump.stimuli.counts().values()), np.int64),
    }
    for name in extras.keys() & set(names):
        raise DataError(f"an input is named {name}, as another array of the .npz is", fix="use --format hdf5")
    with ExitStack() as stack:
        # An archive takes one member at a time, so the inputs wait on disk.
        spools = [stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for _ in names]
        sample = tuple(np.empty([size or 0 for size in spec.shape], spec.dtype) for spec in dump.stimuli.specs)
        for sample in dump.even_samples():
            for spool, array in zip(spools, sample, strict=True):
                spool.write(array.tobytes())
        archive = stack.enter_context(zipfile.ZipFile(path, "w"))
        for name, spool, array in zip(names, spools, sample, strict=True):
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": (len(dump.items), *array.shape)}
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy_format.write_array_header_1_0(member, header)
                spool.seek(0)
                shutil.copyfileobj(spool, member)
        for name, array in extras.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy_format.write_array(member, array, allow_pickle=False)


def _write_calibration_set(dump: Dump, path: Path, raw: bool = False) -> None:
    with _hdf5(path, dump.stimuli.names, dump.labels) as value:
        if raw:
            value.attrs["rawData"] = "1"
        for index, sample in enumerate(dump.samples()):
            group = value.create_group(str(index))
            group.attrs["desc"] = dump.items[index].name.encode(errors="replace").decode()
            for number, array in enumerate(sample):
                group[str(number)] = np.frombuffer(_raw(array), np.uint8) if raw else array[None]


def _write_test_cases(dump: Dump, path: Path) -> None:
    """An nnpkg test case holds one sample, so a folder gets a file for each, and a single file stacks them."""
    if _is_folder(path, "nnpkg"):
        path.mkdir()
        for index, sample in enumerate(dump.samples()):
            with _hdf5(path / f"{index:06}.h5", dump.stimuli.names, dump.labels[index : index + 1]) as value:
                for number, array in enumerate(sample):
                    value.create_dataset(str(number), data=array[None], dtype=_test_case_type(array))
        return
    if len(dump.items) > 1:
        log.warning("the samples are stacked on the batch axis; for a test case each, give --to a folder")
    with _hdf5(path, dump.stimuli.names, dump.labels) as value:
        for index, sample in enumerate(dump.even_samples()):
            for number, array in enumerate(sample):
                shape = (len(dump.items), *array.shape)
                value.require_dataset(str(number), shape, _test_case_type(array))[index] = array


def _write_list(dump: Dump, path: Path, target: Path, named: bool) -> None:
    final = _raw_folder(target.absolute())
    home = Path(final.name) if dump.relative_paths else final
    if re.search(r"\s", str(home)):
        fix = "choose another name" + ("" if re.search(r"\s", final.name) else ", or give --relative-paths")
        raise DataError(f"{home} holds white space, at which SNPE and ONE would cut the list's paths", fix=fix)
    names = dump.stimuli.names
    prefixes = [f"{name}:=" if named and len(names) > 1 else "" for name in names]
    (folder := _raw_folder(path)).mkdir()
    with path.open("w", encoding="utf-8") as lines:
        for index, sample in enumerate(dump.samples()):
            files = [f"{index:06}_{number}.raw" for number in range(len(sample))]
            for file, array in zip(files, sample, strict=True):
                (folder / file).write_bytes(_raw(array))
            lines.write(" ".join(f"{prefix}{home / file}" for prefix, file in zip(prefixes, files, strict=True)) + "\n")
        _write_labels(dump, folder / _LABELS, final / _LABELS)


def _write_labels(dump: Dump, path: Path, final: Path) -> None:
    if dump.stimuli.labels:
        path.write_text("".join(f"{label}\n" for label in dump.labels.tolist()), encoding="utf-8")
        log.warning("a list holds no labels, so their ids are in %s; LabelPath reads them back", final)


def _write_directory(dump: Dump, path: Path) -> None:
    if dump.stimuli.labels:
        log.warning("a folder of raw files holds no labels; every other format keeps them")
    path.mkdir()
    for index, sample in enumerate(dump.samples()):
        (path / f"{index:06}.raw").write_bytes(b"".join(map(_raw, sample)))


WRITERS: dict[str, Callable[[Dump, Path, Path], None]] = {
    "npz": lambda dump, path, _: _write_npz(dump, path),
    "hdf5": lambda dump, path, _: _write_calibration_set(dump, path),
    "hdf5-raw": lambda dump, path, _: _write_calibration_set(dump, path, raw=True),
    "nnpkg": lambda dump, path, _: _write_test_cases(dump, path),
    "list": lambda dump, path, target: _write_list(dump, path, target, named=True),
    "one-list": lambda dump, path, target: _write_list(dump, path, target, named=False),
    "directory": lambda dump, path, _: _write_directory(dump, path),
}
"""Each takes the path to write, and the one that it will be moved to."""


def _raw(array: Array) -> bytes:
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def _raw_folder(listing: Path) -> Path:
    return listing.parent / f"{listing.stem}_raw"


def _test_case_type(array: Array) -> str:
    """As ONE's own writers store them."""
    return {"float32": ">f4", "bool": "u1"}.get(array.dtype.name, array.dtype.str)


@contextmanager
def _hdf5(path: Path, names: Sequence[str], labels: Array) -> Iterator[Any]:
    import h5py

    with h5py.File(path, "w", locking=False) as file:
        file.create_group("name").attrs.update({str(number): name for number, name in enumerate(names)})
        if (labels >= 0).any():
            file["labels"] = labels
        yield file.create_group("value")
