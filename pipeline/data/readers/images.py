"""Images as OpenCV's IMREAD_UNCHANGED reads them, so colour is BGR; then turned upright by their EXIF tag.

Pillow reads PNG and JPEG headers, so that a large folder is checked without decoding it.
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
_CHANNELS = {"1": 1, "L": 1, "I": 1, "I;16": 1, "LA": 4, "RGBA": 4}
"""By Pillow's mode; any other has three. OpenCV gives grey with alpha as BGRA."""
_ORIENTATION_TAG = 0x0112
_TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}
"""By EXIF orientation: whether to transpose, and then the steps along rows and columns."""
_NO_TURN = (0, 1, 1)

_Turn = tuple[int, int, int]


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
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile

    with open_binary(path, buffering=1024) as file, warnings.catch_warnings(action="ignore"):
        magic = file.read(8)
        if not magic.startswith((_PNG, b"\xff\xd8")):
            return None
        file.seek(0)
        try:
            # Not Image.open, whose limit on pixels is lower than ours.
            image = PngImageFile(file) if magic == _PNG else JpegImageFile(file)
        except (OSError, ValueError, SyntaxError):
            image = None  # OpenCV has the last word on what is an image.
        if not _has_ending(file, b"IEND" if magic == _PNG else b"\xff\xd9"):
            raise DataError(f"{path} is cut short: it ends before its image does", fix=_REPLACE)
    if image is None or not image.tile:
        return None
    channels, deep = _CHANNELS.get(image.mode, 3), ";16" in str(image.tile[0][3])  # The mode hides 16-bit colour.
    channels += channels == 3 and "transparency" in image.info
    refuse_if_huge(path, image.height * image.width * channels * (2 if deep else 1))
    turn = _turn(image.info.get("exif", b"")) if upright else _NO_TURN
    rows, columns = image.size if turn[0] else image.size[::-1]
    return _header(rows, columns, channels, deep), turn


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


def _has_ending(file: BinaryIO, ending: bytes) -> bool:
    """Decoders fill a cut image with grey. Cameras may append data, so the ending need not come last."""
    start = file.tell()
    file.seek(max(start, file.seek(0, os.SEEK_END) - 8))
    if ending in file.read():
        return True
    file.seek(start)
    return ending in file.read(MAX_DECODED_BYTES)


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
