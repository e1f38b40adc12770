"""NPZ_Database: NumPy's files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pipeline.data.database import Opening
from pipeline.data.databases.labels import empty_folders, without_strays
from pipeline.data.databases.walk import walk
from pipeline.data.items import Entry
from pipeline.data.readers import extension
from pipeline.data.tensors.base import Store, Stored, TensorDatabase, in_numeric_order, label_names, refuse_if_countless
from pipeline.data.tensors.npy import NpyArray, npz_arrays
from pipeline.recipe.sections.registry import section
from pipeline.support.errors import DataError, SectionError


@section("NPZ_Database")
class NpzDatabase(TensorDatabase):
    """NumPy arrays, which feed the inputs of the same name, or those that InputArrays pairs them with.

    In an `.npz` or `.npy` file, the first axis counts samples, and an array named `labels` holds labels. In a folder,
    each file is one sample, in numeric order, and subfolders are labels; but `.npy` files that are named after the
    inputs, or stand beside a `labels.npy`, are read as the arrays of an `.npz`.
    """

    def store(self, opening: Opening) -> Store:
        path = self.data_path
        if not path.is_dir():
            return _stacked(self, _arrays(path))
        folders = list(walk(path, 1))
        files = {name[:-4]: path / name for name in in_numeric_order(folders[0].files) if extension(name) == "npy"}
        if self.label_array in files or (files and files.keys() == opening.inputs.keys()):
            return _stacked(self, {name: NpyArray(file) for name, file in files.items()})
        entries = [
            Entry("/".join((*folder.parts, name)), "".join(folder.parts) or None, folder.path / name)
            for folder in folders
            for name in in_numeric_order(folder.files)
            if extension(name) in ("npy", "npz")
        ]
        if not entries:
            raise SectionError("DataPath", f"the folder {path} holds no .npy or .npz files", fix="check the path")
        stored = _first_names(entries)
        if self.has_labels(stored, entries[0].file):
            entries = [replace(entry, label=_own_label(entry, self.label_array)) for entry in entries]
        elif not self.label_path and not self.as_n2d2 and any(entry.label for entry in entries):
            entries = without_strays(entries, path, "move the subfolders away")
            labels = {entry.label for entry in entries}
            if empty := [folder.parts[0] for folder in folders[1:] if folder.parts[0] not in labels]:
                raise empty_folders(empty, path, "remove it")
            stored = _first_names(entries)
        names = tuple(name for name in stored if name != self.label_array)
        return Store(entries, names, lambda entry: _sample(entry, stored, names))


def _arrays(path: Path) -> dict[str, NpyArray]:
    return {"stimuli": NpyArray(path)} if extension(path.name) == "npy" else npz_arrays(path)


def _stacked(database: NpzDatabase, found: Mapping[str, NpyArray]) -> Store:
    path, arrays = database.data_path, dict(found)
    labels = arrays.pop(database.label_array) if database.has_labels(arrays, path) else None
    # `quantini stimuli` writes these two beside the tensors.
    files = arrays.pop("files") if "files" in arrays and arrays["files"].dtype.kind == "U" else None
    if files:
        arrays.pop("counts", None)
    if not arrays:
        raise DataError(f"{path} holds no arrays to feed", fix="save one for each input, with numpy.savez")
    lengths = {name: array.shape[0] if array.shape else 0 for name, array in arrays.items()}
    count = max(lengths.values())
    if min(lengths.values()) < count:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        message = f"the first axis counts samples, but the arrays of {path} disagree: {listed}"
        raise DataError(message, fix="give every array one row for each sample")
    refuse_if_countless(path, count)
    names = label_names(labels.whole.load(), count, path) if labels and count else [None] * count
    origins = files.whole.load().tolist() if files and files.shape == (count,) else [""] * count
    entries = [Entry(origins[index] or f"{path.name}[{index}]", names[index], path, index) for index in range(count)]
    return Store(entries, tuple(arrays), lambda entry: [each.row(entry.record) for each in arrays.values()], True)


def _first_names(entries: list[Entry]) -> tuple[str, ...]:
    """Of the first file that opens. The others' faults are reported with their own names."""
    for entry in entries:
        try:
            return tuple(_arrays(entry.file))
        except DataError:
            continue
    return ("stimuli",)


def _own_label(entry: Entry, name: str) -> str | None:
    try:
        stored = _arrays(entry.file).get(name)
    except DataError:
        return None  # The file is reported, or skipped, when its header is read.
    return label_names(stored.whole.load().reshape(1, -1), 1, entry.file)[0] if stored else None


def _sample(entry: Entry, stored: tuple[str, ...], names: tuple[str, ...]) -> list[Stored]:
    arrays = _arrays(entry.file)
    if set(arrays) != set(stored):
        message = f"{entry.path} holds the arrays {', '.join(arrays)}, but the first file holds {', '.join(stored)}"
        raise DataError(message, fix="save every sample alike")
    return [arrays[name].whole for name in names]
