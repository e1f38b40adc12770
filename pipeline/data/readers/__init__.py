"""Decodes stimulus files into (rows, columns, channels) frames, choosing the reader by extension."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from pipeline.data.items import Entry, Header, Kind, Reader, Window, file_digest, unreadable
from pipeline.data.readers import audio, images, matrices
from pipeline.recipe.spec import Array
from pipeline.support.errors import DataError


@dataclass(frozen=True)
class Format:
    kind: Kind
    header: Callable[[str], Header]
    read: Callable[[str, Window | None], tuple[Header, Array]]
    header_cost: int


def _formats(extensions: str, format: Format) -> dict[str, Format]:
    return dict.fromkeys(extensions.split(), format)


FORMATS = {
    **_formats("wav wave rf64 flac", Format(Kind.AUDIO, audio.header, audio.read, 1)),
    **_formats("ogg oga opus mp3 aif aiff au w64 caf", Format(Kind.AUDIO, audio.header, audio.read, 50)),
    **_formats("png jpg jpeg jpe", Format(Kind.IMAGE, images.header, images.read, 1)),
    **_formats("bmp dib jp2 pbm pgm ppm sr ras tif tiff webp", Format(Kind.IMAGE, images.header, images.read, 400)),
    **_formats("csv dat txt", Format(Kind.MATRIX, matrices.header, matrices.read, 50)),
}
_AS_STORED = FORMATS | {
    suffix: replace(each, header=partial(images.header, upright=False), read=partial(images.read, upright=False))
    for suffix, each in FORMATS.items()
    if each.kind is Kind.IMAGE
}


def extension(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return suffix.lower() if stem else ""


class FileReader(Reader):
    """One stimulus a file."""

    def __init__(self, *, upright: bool = True) -> None:
        self.upright = upright
        self._formats = FORMATS if upright else _AS_STORED
        self._digest = lru_cache(maxsize=4096)(file_digest)  # A recording's windows share one hash.

    def header(self, entry: Entry) -> Header:
        path, format = _locate(entry, self._formats)
        try:
            return format.header(path)
        except OSError as error:
            raise unreadable(path, error) from error

    def header_cost(self, entry: Entry) -> int:
        format = FORMATS.get(extension(entry.name))
        return format.header_cost if format else 1

    def read(self, entry: Entry, window: Window | None = None) -> tuple[Header, tuple[Array, ...]]:
        path, format = _locate(entry, self._formats)
        try:
            header, frame = format.read(path, window)
        except OSError as error:
            raise unreadable(path, error) from error
        return header, (frame,)

    def fingerprint(self, entry: Entry) -> str:
        return self._digest(_locate(entry, self._formats)[0])


def _locate(entry: Entry, formats: dict[str, Format]) -> tuple[str, Format]:
    if entry.path is None:
        raise DataError(f"{entry.name} has no path", fix="give the Entry a path, or give the database a read method")
    path = str(entry.path)
    format = formats.get(extension(path))
    if format is None:
        raise DataError(f"{entry.path} is of no known format", fix=f"use one of: {' '.join(FORMATS)}")
    return path, format
