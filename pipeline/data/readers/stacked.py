"""N2D2's MultiChannelMatch: sibling files stacked as the channels of one stimulus."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.data.items import Entry, Header, Reader, Window
from pipeline.data.readers import FileReader
from pipeline.recipe.spec import Array
from pipeline.support.errors import DataError, SectionError


class StackedReader(Reader):
    def __init__(self, match: str, replacements: Sequence[str], files: FileReader) -> None:
        self._files = files
        self._templates = [re.sub(r"\$(\d)", r"\\g<\1>", each) for each in replacements]
        if not replacements:
            raise SectionError("MultiChannelMatch", "no channel is named", fix="add MultiChannelReplace")
        try:
            self._pattern = re.compile(match)
            for template in self._templates:
                self._pattern.sub(template, "")
        except (re.error, IndexError) as error:
            raise SectionError("MultiChannelMatch", f"the expression or its replacement is wrong: {error}") from error

    def leaders(self, entries: Sequence[Entry]) -> list[Entry]:
        """The entries that match, each of which stands for its siblings."""
        matching = [entry for entry in entries if self._pattern.fullmatch(str(entry.path))]
        if not matching:
            raise SectionError("MultiChannelMatch", f"it matches no whole path, such as {entries[0].path}")
        return matching

    def read(self, entry: Entry, window: Window | None = None) -> tuple[Header, tuple[Array, ...]]:
        header, (leader,) = self._files.read(entry, window)
        planes = [self._files.read(each, window)[1][0] if each else np.zeros_like(leader) for each in self._of(entry)]
        if any(plane.shape[:2] != leader.shape[:2] or plane.dtype != leader.dtype for plane in planes):
            raise DataError(f"the channel files of {entry.path} differ in size or type", fix="save them alike")
        frame = np.concatenate(planes, axis=2)
        return replace(header, specs=(replace(header.specs[0], shape=frame.shape),)), (frame,)

    def header_cost(self, entry: Entry) -> int:
        return 200

    def fingerprint(self, entry: Entry) -> str:
        digests = [self._files.fingerprint(each) if each else "" for each in (entry, *self._of(entry))]
        return hashlib.sha256(",".join(digests).encode()).hexdigest()

    def _of(self, entry: Entry) -> list[Entry | None]:
        paths = [Path(self._pattern.sub(template, str(entry.path), count=1)) for template in self._templates]
        return [replace(entry, path=path) if path.is_file() else None for path in paths]
