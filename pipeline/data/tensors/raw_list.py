"""RawList_Database: SNPE's `input_list.txt`, and Samsung ONE's list and directory forms."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.data.database import Opening
from pipeline.data.databases.walk import walk
from pipeline.data.items import Entry, read_bytes, unreadable
from pipeline.data.tensors.base import Store, Stored, in_numeric_order
from pipeline.data.tensors.raw import RawKeys
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.support.errors import DataError, did_you_mean
from pipeline.support.table import MAX_TABLE_BYTES
from pipeline.support.text import read_text

_NAME = re.compile(r"(?:^|\s)(\S+?):=")  # A name may hold colons itself.
_WORD = re.compile(r'"([^"]*)"|(\S+)')
_is_file = os.path.isfile  # Never raises, unlike Path.is_file.


@section("RawList_Database")
class RawListDatabase(RawKeys):
    """Headerless tensors, which take their type and shape from the model.

    DataPath is a list with a sample on each line: one file, a file for each input, or SNPE's `name:=file` items. Paths
    start at the list's folder, else at the working directory. Or it is a folder, with a sample in each file. A lone
    file for several inputs holds them joined, in the model's order.
    """

    def store(self, opening: Opening) -> Store:
        layout = self.raw_layout(opening)
        source = self.data_path
        if source.is_dir() and _is_file(source / "input_list.txt"):
            source /= "input_list.txt"
        if source.is_dir():
            files = [source / name for name in in_numeric_order(next(walk(source)).files)]
            samples = [[file] for file in files if file != self.label_path]
            names = [paths[0].name for paths in samples]
        else:
            lines = _sample_lines(source)
            samples = [_paths(line, f"{source}:{number}", source.parent, list(layout.inputs)) for number, line in lines]
            names = [f"{paths[0].name} ({source.name}:{n})" for paths, (n, _) in zip(samples, lines, strict=True)]
        entries = [Entry(name, None, samples[index][0], index) for index, name in enumerate(names)]
        return Store(
            entries,
            tuple(layout.inputs),
            lambda entry: layout.interpret([_blob(path) for path in samples[entry.record]], entry.name),
        )


def _sample_lines(path: Path) -> list[tuple[int, str]]:
    """SNPE's `#` and `%` lines name outputs, which are of no use here."""
    lines = enumerate(map(str.strip, read_text(path, MAX_TABLE_BYTES).split("\n")), 1)
    return [(number, line) for number, line in lines if line and line[0] not in "#%"]


def _paths(line: str, where: str, home: Path, inputs: Sequence[str]) -> list[Path]:
    before, *parts = _NAME.split(line)
    if not parts:
        whole = _find(line, home)  # A lone path may hold spaces.
        words = [quoted or bare for quoted, bare in _WORD.findall(line)]
        return [whole] if len(inputs) == 1 or _is_file(whole) else [_find(word, home) for word in words]
    named = dict(zip(parts[::2], parts[1::2], strict=True))
    if before.strip() or len(named) * 2 != len(parts):
        raise DataError(f"{where} mixes named and bare files, or repeats a name", fix="write name:=file for each input")
    if len(inputs) == len(named) == 1:
        return [_find(parts[1], home)]
    for name in sorted(set(inputs) ^ named.keys(), key=lambda name: name in inputs):
        fix = did_you_mean(name, set(inputs) - {name}) or f"name each of {', '.join(inputs)}"
        raise DataError(f"{where} {'lacks' if name in inputs else 'names the unknown'} input {name}", fix=fix)
    return [_find(named[name], home) for name in inputs]


def _find(written: str, home: Path) -> Path:
    path = Path(written.strip().strip('"').replace("\\", "/"))
    return path.absolute() if not _is_file(home / path) and _is_file(path) else home / path


def _blob(path: Path) -> Stored:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise unreadable(path, error) from error
    return Stored((size,), np.dtype(np.uint8), partial(_load, path, size))


def _load(path: Path, size: int) -> Array:
    return np.frombuffer(read_bytes(path, 0, size), np.uint8)
