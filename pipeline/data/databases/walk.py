"""Lists a folder in N2D2's order: depth first, a folder's files before its subfolders, each sorted bytewise."""

import fnmatch
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.data.items import unreadable
from pipeline.support.errors import DataError

log = logging.getLogger(__name__)

MAX_DEPTH = 64
_LITTER = re.compile(
    r"\.|~\$|(thumbs\.db|ehthumbs\.db|desktop\.ini|__macosx|@eadir|\$recycle\.bin|system volume information|icon\r)$"
    r"|(read_?me|licen[cs]e|copying|changelog)([-_. ].*)?\.(txt|md|csv|dat)$",
    re.IGNORECASE,
)
_DOCUMENTS = frozenset({"readme", "license", "licence", "copying", "notice", "changelog"})


@dataclass(frozen=True)
class Folder:
    path: Path
    parts: tuple[str, ...]
    """Its names below the root."""
    files: list[str]
    unread: list[str]
    """Subfolders below the depth that was asked for."""


class Masks:
    """N2D2's IgnoreMasks: `*` and `?` against the whole path, under any spelling of the root."""

    def __init__(self, masks: Sequence[str] = (), roots: Sequence[str] = ()) -> None:
        self._patterns = {mask: re.compile(fnmatch.translate(mask.replace("[", "[[]"))) for mask in masks}
        self._roots = list(dict.fromkeys(roots))
        self.unused = dict.fromkeys(masks)
        self.thinned: set[tuple[str, ...]] = set()
        """The folders in which something was ignored."""

    def ignores(self, relative: str) -> bool:
        for mask, pattern in self._patterns.items():
            for root in self._roots:
                if pattern.match(f"{root}/{relative}"):
                    self.unused.pop(mask, None)
                    self.thinned.add(tuple(relative.split("/")[:-1]))
                    return True
        return False


def walk(root: Path, depth: int = 0, masks: Masks | None = None) -> Iterator[Folder]:
    """Folders down to `depth` levels, or all if it is negative, without what systems and authors leave among data."""
    return _walk(root, (), depth, masks or Masks(), ())


def _walk(path: Path, parts: tuple[str, ...], depth: int, masks: Masks, above: tuple[str, ...]) -> Iterator[Folder]:
    real = os.path.realpath(path)
    if real in above:
        log.warning("%s links back to a folder above it, so it is not entered", path)
        return
    if len(parts) > MAX_DEPTH:
        raise DataError(f"{path} is nested deeper than the limit of {MAX_DEPTH} folders", fix="lower Depth")
    files, folders = _children(path, "".join(f"{part}/" for part in parts), masks)
    yield Folder(path, parts, files, folders if depth == 0 else [])
    for name in folders if depth else ():
        yield from _walk(path / name, (*parts, name), depth - 1, masks, (*above, real))


def _children(path: Path, prefix: str, masks: Masks) -> tuple[list[str], list[str]]:
    files, folders = [], []
    try:
        with os.scandir(path) as children:
            for child in children:
                if masks.ignores(prefix + child.name) or _LITTER.match(child.name):
                    continue
                if child.is_dir():
                    folders.append(child.name)
                # A broken link stays, to be reported by name. A pipe or a device would block its reader.
                elif child.name.lower() not in _DOCUMENTS and (child.is_file() or not Path(child).exists()):
                    files.append(child.name)
    except OSError as error:
        raise unreadable(error.filename or path, error) from error
    return sorted(files, key=os.fsencode), sorted(folders, key=os.fsencode)
