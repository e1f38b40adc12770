"""Tells what kind of database a path is, and writes its section."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from pipeline.data.databases.tables import is_heading, usual_label_column
from pipeline.data.databases.walk import Folder, walk
from pipeline.data.items import Kind
from pipeline.data.readers import FORMATS, extension
from pipeline.data.tensors.npy import npz_arrays
from pipeline.init.heads import Finder
from pipeline.init.labelled_images import labelled_images
from pipeline.init.speakers import group_pattern
from pipeline.init.text import block, comment, guess, path_value
from pipeline.support.errors import DataError
from pipeline.support.table import MAX_TABLE_BYTES, read_table
from pipeline.support.text import read_text

_NOISE = "_background_noise_"
_HELD_OUT_FOLDERS = ("val", "valid", "validation", "dev", "test")
_USUAL_LABEL_ARRAYS = ("y", "y_test", "y_val", "y_train", "label", "target", "targets")
_HEAD_LETTERS = 1 << 14
_SHARES = (
    comment("A fifth of each label calibrates, and the rest is scored. Use data that the model was not trained on."),
    "Learn=0",
    "Validation=0.2",
)


def database_section(path: Path, finder: Finder | None = None) -> str:
    if not path.exists():
        raise DataError(f"{path} does not exist", fix="name a folder of audio or images, or a file of tensors")
    if path.is_dir():
        found = labelled_images(list(walk(path, -1)), finder) if finder else None
        return _section(found[0], found[1], *found[2]) if found else _folder(path)
    if extension(path.name) not in _FILES:
        fix = f"name a folder, or a file that ends in one of: {' '.join(_FILES)}"
        raise DataError(f"{path} is not a data set that can be read", fix=fix)
    return _FILES[extension(path.name)](path)


def _section(kind: str, path: Path, *lines: str, shares: tuple[str, ...] = _SHARES) -> str:
    return block("database", f"Type={kind}_Database", f"DataPath={path_value(path)}", *lines, *shares)


def _folder(path: Path) -> str:
    folders = list(walk(path, -1))
    top, names = folders[0].files, {folder.parts[0] for folder in folders[1:]}
    if "t10k-images-idx3-ubyte" in top:
        return _section("MNIST_IDX", path, shares=("Validation=0.02",))
    if "test_batch.bin" in top:
        return _section("CIFAR10", path, shares=("Validation=0.02",))
    if names <= {"train", *_HELD_OUT_FOLDERS} and (held_out := [name for name in _HELD_OUT_FOLDERS if name in names]):
        return guess(f"of {', '.join(sorted(names))}, this uses {held_out[0]}.") + "\n" + _folder(path / held_out[0])
    found = Counter(extension(name) for folder in folders for name in folder.files)
    media = {suffix: FORMATS[suffix].kind for suffix in found if suffix in FORMATS}
    if set(media.values()) <= {Kind.MATRIX}:
        if found.keys() & {"npy", "npz"}:
            return _section("NPZ", path)
        if found.keys() & {"raw", "bin", "data"}:
            return _section("RawList", path)
        if found.keys() & {"h5", "hdf5"}:
            return _section("HDF5", path)
    elif manifest := _manifest(folders):
        return guess(f"the files share one folder, so {manifest.name} gives their labels.") + "\n" + _table(manifest)
    shares = _folder_shares(folders[0])
    return _section(
        "DIR", path, *_folder_keys(folders), shares=shares + (_speakers(folders) if shares is _SHARES else ())
    )


def _manifest(folders: list[Folder]) -> Path | None:
    """The one table that lists the files, where folders cannot be labels: ESC-50's `meta/esc50.csv` for `audio/`."""
    homes = [folder for folder in folders if any(_is_media(name) for name in folder.files)]
    tables = [folder.path / name for folder in folders for name in folder.files if extension(name) in ("csv", "tsv")]
    if len(homes) > 1:
        return None
    listing = [table for table in tables if _lists_files(_head(table))]
    near = len(listing) == 1 and (homes[0].path == listing[0].parent or homes[0].parts == ("audio",))
    return listing[0] if near else None


def _is_media(name: str) -> bool:
    return extension(name) in FORMATS and FORMATS[extension(name)].kind is not Kind.MATRIX


def _head(path: Path) -> str:
    return read_text(path, MAX_TABLE_BYTES)[:_HEAD_LETTERS]


def _lists_files(head: str) -> bool:
    return any(suffix.lower() in FORMATS for suffix in re.findall(r"\.([A-Za-z]\w+)", head))


def _archive(path: Path) -> str:
    names = list(npz_arrays(path))
    labels = [name for name in names if name.lower() in _USUAL_LABEL_ARRAYS]
    if len(names) != 2 or len(labels) != 1 or "labels" in names:
        return _section("NPZ", path)
    return _section("NPZ", path, guess(f"the array {labels[0]} holds labels."), f"LabelArray={labels[0]}")


def _folder_keys(folders: list[Folder]) -> list[str]:
    lines = []
    if any(len(folder.parts) > 1 and folder.files for folder in folders):
        lines += [guess("the first level of folders gives the labels, and deeper files share them."), "Depth=-1"]
    if any(folder.parts == (_NOISE,) for folder in folders):
        lines += [comment("Speech Commands keeps noise here, which is no label."), f"IgnoreMasks=*/{_NOISE}"]
    return lines


def _speakers(folders: list[Folder]) -> tuple[str, ...]:
    files = [(each.parts[:1], name) for each in folders if each.parts != (_NOISE,) for name in each.files]
    audio = [
        ("".join(label), name)
        for label, name in files
        if _is_media(name) and FORMATS[extension(name)].kind is Kind.AUDIO
    ]
    if not (pattern := group_pattern(audio)):
        return ()
    note = guess("this part of a file's name is its speaker. No speaker then both calibrates and is scored.")
    return note, f"GroupPattern={pattern}"


def _folder_shares(root: Folder) -> tuple[str, ...]:
    lists = {"ValidationList": "validation_list.txt", "TestList": "testing_list.txt"}
    if not set(root.files).issuperset(lists.values()):
        return _SHARES
    keys = (f"{key}={path_value(root.path / name)}" for key, name in lists.items())
    return (comment("The data set's own split."), *keys)


def _table(path: Path) -> str:
    head = _head(path)
    if _lists_files(head):
        return _section("Manifest", path)
    table = read_table(path)
    first = next(table.rows(), None)
    table = table.under(first) if first and is_heading(first) else table
    lines = [comment("The first column has no name, so it is an index, and is skipped.")] * bool(table.index_columns)
    column, sure = usual_label_column(table)
    if column < 0 or not sure:
        place = "last" if column < 0 else f"in column {column}, counted from 0"
        lines += [guess(f"each line is one stimulus, with its label {place}."), f"LabelColumn={column}"]
    if first and len(first.cells) > 3 and first.cells[:-1] == [str(index) for index in range(len(first.cells) - 1)]:
        lines += [guess("the first line numbers the columns, as pandas does."), "NbHeaderLines=1"]
    return _section("CSV", path, *lines)


_FILES: dict[str, Callable[[Path], str]] = {
    "npz": _archive,
    "json": lambda path: _section("COCO", path),
    **dict.fromkeys(("yaml", "yml"), lambda path: _section("YOLO", path)),
    "npy": lambda path: _section("NPZ", path),
    **dict.fromkeys(("h5", "hdf5"), lambda path: _section("HDF5", path)),
    **dict.fromkeys(("txt", "list"), lambda path: _section("RawList", path)),
    **dict.fromkeys(("csv", "tsv"), _table),
}
