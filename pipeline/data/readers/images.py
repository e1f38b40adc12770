"""Images as OpenCV's IMREAD_UNCHANGED reads them, so colour is BGR; then turned upright by their EXIF tag.

PNG and JPEG headers are parsed here, so that a large folder is checked without decoding it. Pillow takes 19 s for
100,000 photos, against 7 s, and refuses a PNG with much metadata, whose orientation would then be lost.
"""

import os
import struct
import warnings
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pipeline.data.items import MAX_DECODED_BYTES, Header, Kind, Window, frame_header, open_binary, refuse_if_huge
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import DataError

_REPLACE = "replace or remove the file, or set OnError=Skip in [database]"
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_CHANNELS = {0: 1, 2: 3, 3: 3, 4: 4, 6: 4}  # By colour type. OpenCV gives grey with alpha as BGRA.
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_APP1 = 0xE1
_MAX_SEGMENTS = 1000
_MAX_EXIF_BYTES = 1 << 20
_ORIENTATION_TAG = 0x0112
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}
"""By EXIF orientation: whether to transpose, and then the steps along rows and columns."""
_NO_TURN = (0, 1, 1)

_Turn = tuple[int, int, int]
_Found = tuple[int, int, int, int, bytes]
"""Rows, columns, channels, bits and the EXIF block."""


def header(path: str, *, upright: bool = True) -> Header:
    quick = _quick_header(path, upright)
    return quick[0] if quick else read(path, None, upright=upright)[0]


def read(path: str, window: Window | None, *, upright: bool = True) -> tuple[Header, Array]:
    import cv2

    quick = _quick_header(path, upright)
    turn = quick[1] if quick else _inspect_other(path)
    refuse_if_huge(path, Path(path).stat().st_size)
    try:
        # From memory, because imread cannot open every path.
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    if image is None:
        raise DataError(f"{path} is damaged or is not an image", fix=_REPLACE)
    frame = np.atleast_3d(image)
    if upright:
        transposed, down, across = turn
        frame = np.ascontiguousarray((frame.swapaxes(0, 1) if transposed else frame)[::down, ::across])
    return frame_header(Kind.IMAGE, frame), frame


def _quick_header(path: str, upright: bool) -> tuple[Header, _Turn] | None:
    with open_binary(path, buffering=1024) as file:
        magic = file.read(8)
        try:
            found = _png_header(file) if magic == _PNG else _jpeg_header(file) if magic[:2] == b"\xff\xd8" else None
        except (struct.error, EOFError):
            raise DataError(f"{path} is cut short: it ends before its image does", fix=_REPLACE) from None
    if found is None or 0 in found:
        return None
    rows, columns, channels, bits, exif = found
    refuse_if_huge(path, rows * columns * channels * (2 if bits > 8 else 1))
    turn = _turn(exif) if upright else _NO_TURN
    return _header(*((columns, rows) if turn[0] else (rows, columns)), channels, bits > 8), turn


def _turn(exif: bytes) -> _Turn:
    if not exif:
        return _NO_TURN
    from PIL import Image

    tags = Image.Exif()
    try:
        with warnings.catch_warnings(action="ignore"):
            tags.load(exif)
            return _TURNS.get(tags.get(_ORIENTATION_TAG, 1), _NO_TURN)
    except (OSError, ValueError, SyntaxError, struct.error):
        return _NO_TURN  # Viewers, too, show a photo with a damaged block as it is stored.


@lru_cache(maxsize=4096)
def _header(rows: int, columns: int, channels: int, deep: bool) -> Header:
    return Header(Kind.IMAGE, (Spec((rows, columns, channels), "uint16" if deep else "uint8", layout="HWC"),))


def _png_header(file: BinaryIO) -> _Found | None:
    columns, rows, bits, colour = struct.unpack(">8xIIBB7x", file.read(25))
    channels, exif = _PNG_CHANNELS.get(colour, 0), b""
    for _ in range(_MAX_SEGMENTS):
        size, name = struct.unpack(">I4s", file.read(8))
        if name == b"IDAT":
            _require_ending(file, b"IEND")
            return rows, columns, channels, bits, exif
        if name == b"tRNS" and channels == 3:
            channels = 4
        if name == b"eXIf":
            exif, size = file.read(min(size, _MAX_EXIF_BYTES)), max(0, size - _MAX_EXIF_BYTES)
        file.seek(size + 4, os.SEEK_CUR)
    return None


def _jpeg_header(file: BinaryIO) -> _Found | None:
    exif = b""
    file.seek(2)
    for _ in range(_MAX_SEGMENTS):
        lead, marker, size = struct.unpack(">BBH", file.read(4))
        if lead != 0xFF or marker == 0xFF or size < 2:
            return None
        if marker in _JPEG_FRAME_MARKERS:
            bits, rows, columns, components = struct.unpack(">BHHB", file.read(6))
            _require_ending(file, b"\xff\xd9")
            return rows, columns, 1 if components == 1 else 3, bits, exif
        if marker == _JPEG_APP1 and not exif:
            segment = file.read(size - 2)
            exif = segment if segment.startswith(b"Exif\0\0") else b""
        else:
            file.seek(size - 2, os.SEEK_CUR)
    return None


def _require_ending(file: BinaryIO, ending: bytes) -> None:
    """Decoders fill a cut image with grey. Cameras may append data, so the ending need not come last."""
    start = file.tell()
    file.seek(-8, os.SEEK_END)
    if ending in file.read():
        return
    file.seek(start)
    if ending not in file.read(MAX_DECODED_BYTES):
        raise EOFError


def _inspect_other(path: str) -> _Turn:
    """Refuses an image that is too large to decode, and gives its turn."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            refuse_if_huge(path, image.width * image.height * len(image.getbands()))
            return _turn(image.info.get("exif", b""))  # A TIFF has no such block: its decoder turns it.
    except Image.DecompressionBombError as error:
        raise DataError(f"{path} is above the size limit: {error}", fix="use a smaller file") from error
    except (OSError, ValueError, SyntaxError):
        return _NO_TURN  # OpenCV has the last word on what is an image.
