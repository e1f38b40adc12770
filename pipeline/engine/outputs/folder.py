"""Puts results into the output folder without ever harming what is there.

Files are written in a hidden staging folder. One rename of that folder commits them, and further renames move them
into place; if the process dies between those, the next one to open the folder finishes the job. A ledger of hashes
tells our files from the user's: ours are replaced, and theirs are set aside.
"""

import filecmp
import itertools
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath

from pipeline.engine.digest import file_digest, files_in
from pipeline.support.errors import DataError
from pipeline.support.formats import Format, json_bytes

_LEDGER = Format(".quantini-files.json", 1)
_STAGING = ".quantini-staging-"
_COMMITTED = ".quantini-committed"

logger = logging.getLogger(__name__)


class Staging:
    """Where new results gather. A file may not change once it has been hashed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._hashes: dict[str, str] = {}

    def write(self, name: str, content: bytes | memoryview, sha256: str = "") -> None:
        with writing_to(self.path.parent):
            (self.path / name).write_bytes(content)
        self._hashes[name] = sha256

    def hashes(self) -> dict[str, str]:
        self._hashes = {name: self._hashes.get(name) or file_digest(path) for name, path in files_in(self.path).items()}
        return dict(self._hashes)


@contextmanager
def staged(folder: Path, replacing: Iterable[str] = (), *, same_run: bool = False) -> Iterator[Staging]:
    """An empty folder, whose files move into `folder` if the block ends without an error.

    Our files in the subfolders `replacing` go, even if no new ones take their place. With `same_run`, the new
    files belong with those already there.
    """
    new_folders = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        with ExitStack() as stack:
            with writing_to(folder):
                staging = Staging(_open_staging(folder, stack))
            yield staging
            with writing_to(folder), _locked(folder):
                left = _commit(staging.path, staging.hashes(), folder, replacing)
            for name in () if same_run else sorted(left):
                logger.warning(f"{folder / name} is left from an earlier run, and is not part of this one")
    except BaseException:
        for path in new_folders:
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "choose another folder with --out, or make room in this one"
        raise DataError(f"cannot write the results to {folder}: {error.strerror or error}", fix=fix) from error


def recover(folder: Path) -> None:
    """Finish moving the results of a run that was killed just after it committed them."""
    if (folder / _COMMITTED).is_dir():
        with writing_to(folder), _locked(folder):
            _install(folder)


def _open_staging(folder: Path, stack: ExitStack) -> Path:
    if os.path.lexists(folder) and not folder.is_dir():
        raise DataError(f"cannot write the results to {folder}: it is not a folder", fix="choose another with --out")
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        _install(folder)
        _read_ledger(folder)  # A newer format is refused before the work, not after.
        for abandoned in folder.glob(f"{_STAGING}*"):
            with suppress(OSError), _locked(abandoned, wait=False):
                shutil.rmtree(abandoned)
        staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=folder))
        stack.enter_context(_locked(staging))
        stack.callback(shutil.rmtree, staging, ignore_errors=True)
    return staging


def _commit(staging: Path, fresh: dict[str, str], folder: Path, replacing: Iterable[str]) -> set[str]:
    """Returns the names of our earlier files and folders that stay."""
    _install(folder)
    rewritten = _tops([*fresh, *replacing])
    others = {name: sha for name, sha in _read_ledger(folder).items() if _top(name) not in rewritten}
    others = {name: sha for name, sha in others.items() if (folder / name).is_file()}
    (staging / _LEDGER.file).write_bytes(json_bytes({"format": _LEDGER.version, "files": others | fresh}))
    try:
        staging.rename(folder / _COMMITTED)
        _install(folder)
    except KeyboardInterrupt:
        _install(folder)
        raise
    return _tops(others)


def _install(folder: Path) -> None:
    """Move committed files into place. Whatever step it is stopped at, it can be run again."""
    committed = folder / _COMMITTED
    if (committed / _LEDGER.file).is_file():
        before, after = _read_ledger(folder), _read_ledger(committed)
        moves = {name: path for name, path in files_in(committed).items() if name in after}
        # All the slow work comes first, so that old and new files stand side by side only while renames run.
        outdated = [name for name in before if name not in after and _is_ours(folder / name, before[name])]
        for name, path in moves.items():
            _clear_the_way(folder, name, path, before.get(name))
        for name, path in moves.items():
            path.replace(folder / name)
        for name in outdated:
            (folder / name).unlink()
            for parent in PurePosixPath(name).parents[:-1]:
                with suppress(OSError):  # It still holds something.
                    (folder / parent).rmdir()
        (committed / _LEDGER.file).replace(folder / _LEDGER.file)
    shutil.rmtree(committed, ignore_errors=True)


def _clear_the_way(folder: Path, name: str, replacement: Path, sha256: str | None) -> None:
    for parent in reversed(PurePosixPath(name).parents[:-1]):
        if os.path.lexists(folder / parent) and not (folder / parent).is_dir():
            _set_aside(folder / parent)
        (folder / parent).mkdir(exist_ok=True)
    if os.path.lexists(folder / name) and not _is_ours(folder / name, sha256, replacement):
        _set_aside(folder / name)


def _is_ours(path: Path, sha256: str | None, replacement: Path | None = None) -> bool:
    """Whether nothing is lost with the file: it is as we wrote it, or equal to its replacement."""
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return False
    return bool(replacement and filecmp.cmp(path, replacement, shallow=False)) or file_digest(path) == sha256


def _set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.name}.kept-{number}") for number in itertools.count(1))
    kept = path.rename(next(name for name in names if not os.path.lexists(name)))
    logger.warning(f"{path} was not as Quantini wrote it, so it is kept as {kept.name}")


def _read_ledger(folder: Path) -> dict[str, str]:
    path = folder / _LEDGER.file
    files = _LEDGER.read(path, damaged={}).get("files") if path.is_file() else None
    return {name: sha for name, sha in files.items() if is_inside(name)} if isinstance(files, dict) else {}


def is_inside(name: str) -> bool:
    """Whether a stored file name stays below the folder that it is joined to."""
    return bool(name) and "\0" not in name and not Path(name).anchor and ".." not in Path(name).parts


def _top(name: str) -> str:
    return name.partition("/")[0]


def _tops(names: Iterable[str]) -> set[str]:
    return set(map(_top, names))


@contextmanager
def _locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold `folder` against other runs. The system lets go when a process dies.

    Where there are no locks, runs that wait go ahead, and those that do not assume that the folder is held. filelock
    cannot lock a folder itself, and would leave its lock files among the user's results.
    """
    with ExitStack() as stack:
        try:
            if sys.platform == "win32":
                raise OSError("folders cannot be locked")
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:
            if not wait:
                raise
        yield
