"""Puts a dump in place without harming a file that the user made, or one that the recipe reads.

A ledger of hashes beside the dump tells our files from theirs.
"""

import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.data.items import file_digest
from pipeline.support.errors import DataError

_FORMAT = 1
_FORCE = "choose another name, or give --force to replace it"


@contextmanager
def staged(parts: Sequence[Path], folders: Collection[Path], inputs: Iterable[Path], force: bool) -> Iterator[Path]:
    """A folder to write `parts` in, by name. They are siblings, and move into place if the block ends without an error.

    A reader takes every file in a folder, so those of `parts` that are `folders` are replaced whole.
    """
    home, ledger = parts[0].parent, parts[0].with_name(f".{parts[0].name}.quantini.json")
    _check_kinds(parts, folders)
    _refuse_inputs(parts, inputs)
    if not force:
        _refuse_strangers(parts, ledger)
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home, prefix=".quantini-") as name:
        new, old = Path(name, "new"), Path(name, "old")
        new.mkdir()
        old.mkdir()
        yield new
        hashes = {_name(file, new): file_digest(file) for file in _files([new / part.name for part in parts])}
        if not force:
            _refuse_strangers(parts, ledger)  # Writing may have taken long.
        others = {file: sha for file, sha in _read(ledger).items() if not any(_is_in(file, part) for part in parts)}
        (new / ledger.name).write_text(json.dumps({"format": _FORMAT, "files": others | hashes}), encoding="utf-8")
        for part in (*parts, ledger):
            if part in folders and os.path.lexists(part):
                part.rename(old / part.name)
            (new / part.name).replace(part)


def _check_kinds(parts: Sequence[Path], folders: Collection[Path]) -> None:
    for part in filter(Path.exists, parts):
        if part not in folders and not part.is_file():
            raise DataError(f"{part} exists and is not a file", fix="give --to a file's name")
        if part in folders and (not part.is_dir() or any(map(Path.is_dir, part.iterdir()))):
            what = "holds other folders" if part.is_dir() else "is not a folder"
            raise DataError(f"{part} exists and {what}", fix="give --to a new or empty folder")


def _refuse_inputs(parts: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Files are compared by identity, since links and letter case give one file many names."""
    existing = [path for path in (*_files(parts), *parts) if path.exists()]
    if not existing:
        return
    read = set(map(_identity, inputs))
    for path in existing:
        if _identity(path) in read:
            raise DataError(f"writing there would replace {path}, the recipe's own data", fix="choose another name")


def _refuse_strangers(parts: Sequence[Path], ledger: Path) -> None:
    ours = _read(ledger)
    for file in _files(parts):
        sha = ours.get(_name(file, ledger.parent))
        if sha is None or file.is_symlink() or not file.is_file() or file_digest(file) != sha:
            what = "has changed since `quantini stimuli` wrote it" if sha else "`quantini stimuli` did not write"
            where = "" if file in parts else f"{file.parent} holds other files: "
            raise DataError(f"{where}{file} would be lost, which {what}", fix=_FORCE)


def _files(parts: Iterable[Path]) -> Iterator[Path]:
    for part in filter(os.path.lexists, parts):
        yield from sorted(part.iterdir()) if part.is_dir() and not part.is_symlink() else [part]


def _read(ledger: Path) -> dict[str, str]:
    """A ledger that is missing, damaged or of a later format vouches for nothing."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        stored = json.loads(ledger.read_bytes())
        if stored["format"] == _FORMAT:
            return dict(stored["files"])
    return {}


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def _name(file: Path, home: Path) -> str:
    return file.relative_to(home).as_posix()


def _is_in(name: str, part: Path) -> bool:
    return name.partition("/")[0] == part.name
