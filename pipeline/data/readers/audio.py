"""Audio as one row of float32 samples in -1..1.

libsndfile decodes. WAV and FLAC headers are parsed here, because that is ten times faster over a large folder and
because libsndfile reads a cut WAV file without complaint.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO

from pipeline.data.items import Header, Kind, Window, open_binary, refuse_if_huge
from pipeline.errors import DataError
from pipeline.graph.spec import Array, Spec

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_UNKNOWN_SIZE = 0x7FFFF000  # Programs that write to a pipe leave a size of this or more.
_FULL_SCALE = {"PCM_S8": 2**7, "PCM_U8": 2**7, "PCM_24": 2**23, "PCM_32": 2**31, "FLOAT": 1, "DOUBLE": 1}
_REPLACE = "replace or remove the file, or set OnError=Skip in [database]"
_MAX_CHUNKS = 1000


def header(path: str) -> Header:
    found = _quick_header(path)
    if found is None:
        with _open(path) as sound:
            found = _header(sound.frames, sound.channels, sound.samplerate, _FULL_SCALE.get(sound.subtype, 2**15))
    if not found.specs[0].shape[1]:
        raise DataError(f"{path} holds no samples", fix=_REPLACE)
    return found


def read(path: str, window: Window | None) -> tuple[Header, Array]:
    _quick_header(path)
    with _open(path) as sound:
        start, length = window or (0, sound.frames)
        length = min(length, sound.frames - start)
        refuse_if_huge(path, 4 * length * sound.channels, "cut it into windows with WindowDuration in [database]")
        if start:
            sound.seek(start)
        samples = sound.read(length, dtype="float32", always_2d=True)
        # An MP3 file without an index only has an estimate of its length.
        if len(samples) < length - (0.01 * length + 4608 if sound.format == "MP3" else 0):
            raise DataError(f"{path} is cut short: it holds {len(samples):,} of {length:,} samples", fix=_REPLACE)
        if not len(samples):
            raise DataError(f"{path} holds no samples", fix=_REPLACE)
        full_scale = _FULL_SCALE.get(sound.subtype, 2**15)
        return _header(len(samples), sound.channels, sound.samplerate, full_scale), samples[None]


@contextmanager
def _open(path: str) -> Iterator[Any]:
    import soundfile

    try:
        with soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise DataError(f"{path} is damaged or is not an audio file ({reason})", fix=_REPLACE) from error


@lru_cache(maxsize=4096)
def _header(frames: int, channels: int, rate: int, full_scale: int) -> Header:
    return Header(Kind.AUDIO, (Spec((1, frames, channels), "float32", rate, "HWC"),), full_scale)


def _quick_header(path: str) -> Header | None:
    """None for what only libsndfile can describe. Raises DataError for a file that is plainly cut."""
    with open_binary(path, buffering=512) as file:
        magic = file.read(12)
        try:
            if magic[:4] in (b"RIFF", b"RF64") and magic[8:] == b"WAVE":
                return _wave_header(file, path)
            if magic[:4] == b"fLaC":
                return _flac_header(file)
        except struct.error:
            raise DataError(f"{path} is cut short: it ends inside its header", fix=_REPLACE) from None
        if magic[:4] == b"OggS":
            _check_last_page(file, path)
    if not magic:
        raise DataError(f"{path} is empty, so it is not an audio file", fix=_REPLACE)
    return None


def _wave_header(file: BinaryIO, path: str) -> Header | None:
    chunks: dict[bytes, bytes] = {}
    for _ in range(_MAX_CHUNKS):
        name, size = struct.unpack("<4sI", file.read(8))
        if name == b"data":
            break
        chunks[name] = file.read(min(size, 40))
        file.seek(size + size % 2 - len(chunks[name]), os.SEEK_CUR)
    if name != b"data" or b"fmt " not in chunks:
        return None
    held = os.fstat(file.fileno()).st_size - file.tell()
    if b"ds64" in chunks:
        (size,) = struct.unpack_from("<Q", chunks[b"ds64"], 8)
    elif size >= _UNKNOWN_SIZE or not size:
        return None
    if held < size:
        message = f"{path} is cut short: its header promises {size:,} bytes of samples, but it holds {held:,}"
        raise DataError(message, fix=_REPLACE)
    coding, channels, rate, _, block, bits = struct.unpack_from("<HHIIHH", chunks[b"fmt "])
    if coding == _EXTENSIBLE:
        (coding,) = struct.unpack_from("<H", chunks[b"fmt "], 24)
    if coding not in (_PCM, _FLOAT) or not (rate and block) or block * 8 != channels * bits:
        return None
    return _header(size // block, channels, rate, 2 ** (bits - 1) if coding == _PCM else 1)


def _flac_header(file: BinaryIO) -> Header | None:
    (fields,) = struct.unpack(">6xQ", file.read(14))
    rate, channels, bits, frames = fields >> 44, (fields >> 41 & 7) + 1, (fields >> 36 & 31) + 1, fields & 2**36 - 1
    return _header(frames, channels, rate, 2 ** (bits - 1)) if frames and rate else None


def _check_last_page(file: BinaryIO, path: str) -> None:
    """An Ogg stream has no length in its header, so only its end shows a cut."""
    file.seek(max(0, os.fstat(file.fileno()).st_size - 70_000))  # More than the longest page.
    tail = file.read()
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    ends_stream = len(page) > 27 and page[5] & 4
    if not ends_stream or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise DataError(f"{path} is cut short: its last page is missing", fix=_REPLACE)
