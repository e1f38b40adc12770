"""Reads the operands of steps: images, N2D2's binary matrices and NumPy's arrays."""

import struct
from functools import lru_cache
from pathlib import Path

import numpy as np

from pipeline.data.transforms.frames import MAX_VALUES, with_channels
from pipeline.recipe.spec import Array
from pipeline.support.errors import SizeError

_HEADER = struct.Struct("=3i")  # Rows, columns, and OpenCV 4's type code: depth + 8 * (channels - 1).
_DEPTHS = ("uint8", "int8", "uint16", "int16", "int32", "float32", "float64")


def read_matrix(path: Path, key: str) -> Array:
    """The file's (rows, columns, channels) values. Faults are blamed on `key`."""
    try:
        status = path.stat()
        if status.st_size > MAX_VALUES:
            raise ValueError(f"it is larger than {MAX_VALUES:,} bytes")
        return _read(path, status.st_mtime_ns, status.st_size)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise SizeError(key, f"cannot read {path}: {reason}", fix="name an image or a .bin matrix") from error


def read_npy(path: Path, key: str) -> Array:
    """The file's finite numbers, as float64. Faults are blamed on `key`."""
    try:
        with path.open("rb") as file:
            values = np.lib.format.read_array(file).astype(np.float64, casting="same_kind")
    except (OSError, ValueError, TypeError, MemoryError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise SizeError(key, f"cannot read {path}: {reason}", fix="store real numbers with numpy.save") from error
    if not (values.size and np.isfinite(values).all()):
        raise SizeError(key, f"{path} is empty, or holds NaN or infinity", fix="store finite numbers")
    return values


@lru_cache(maxsize=16)
def _read(path: Path, _modified: int, _size: int) -> Array:
    raw = path.read_bytes()
    return _decode_matrix(raw) if path.suffix.lower() == ".bin" else _decode_image(raw)


def _decode_matrix(raw: bytes) -> Array:
    if len(raw) < _HEADER.size:
        raise ValueError("it ends within its header")
    rows, columns, code = _HEADER.unpack_from(raw)
    extra_channels, depth = divmod(code, 8)
    if min(rows, columns) < 1 or code < 0 or depth >= len(_DEPTHS):
        raise ValueError("its header is not that of a matrix")
    dtype = np.dtype(_DEPTHS[depth])
    expected = _HEADER.size + rows * columns * (extra_channels + 1) * dtype.itemsize
    if len(raw) != expected:
        raise ValueError(f"its header calls for {expected:,} bytes, but it has {len(raw):,}")
    return np.frombuffer(raw, dtype, offset=_HEADER.size).reshape(rows, columns, -1)


def _decode_image(raw: bytes) -> Array:
    import cv2

    try:
        image = cv2.imdecode(np.frombuffer(raw, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    if image is None:
        raise ValueError("it is not an image")
    return with_channels(image)
