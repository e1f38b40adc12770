"""Audio as one row of float32 samples in -1..1. libsndfile decodes, and a file is read whole or refused."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from pipeline.data.items import Header, Kind, Window, open_binary, refuse_if_huge
from pipeline.data.readers.audio_containers import IncompleteError, check_chunks, check_ogg
from pipeline.data.readers.audio_mpeg import Restated, restate
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import DataError

_FULL_SCALE = {"PCM_S8": 2**7, "PCM_U8": 2**7, "PCM_24": 2**23, "PCM_32": 2**31, "FLOAT": 1, "DOUBLE": 1}
_REPLACE = "replace or remove the file, or set OnError=Skip in [database]"
_UNKNOWN_LENGTH = 2**63 - 1
_MPEG_LEAD = 2**16
"""Samples decoded before a window. An MP3 frame keeps bits in those before it, and is silent without them."""

_Version = tuple[int, int]
"""A file's size and time of change, which key what is kept of it between its windows."""


def header(path: str) -> Header:
    with _opened(path) as (sound, _, length):
        return _header(length, sound.channels, sound.samplerate, sound.subtype)


def read(path: str, window: Window | None) -> tuple[Header, Array]:
    with _opened(path) as (sound, first, total):
        start, length = window or (0, total)
        length = max(min(length, total - start), 0)
        if window and not sound.seekable():
            samples = _decoded(path, _version(path))[start : start + length].copy()
        else:
            refuse_if_huge(path, 4 * length * sound.channels, "cut it into windows with WindowDuration in [database]")
            lead = min(first + start, _MPEG_LEAD) if sound.subtype.startswith("MPEG") else 0
            if first + start > lead:
                sound.seek(first + start - lead)
            samples = sound.read(lead + length, dtype="float32", always_2d=True)[lead:]
        if not length or len(samples) < length:
            raise IncompleteError(f"is cut short: it holds {start + len(samples):,} of {total:,} samples")
        return _header(length, sound.channels, sound.samplerate, sound.subtype), samples[None]


@contextmanager
def _opened(path: str) -> Iterator[tuple[Any, int, int]]:
    """The SoundFile, where in it the recording starts, and its length."""
    import soundfile

    try:
        _check_container(path)
        with soundfile.SoundFile(_native(path)) as sound:
            if sound.subtype.startswith("MPEG") and (restated := _restated(path, _version(path))):
                with soundfile.SoundFile(io.BytesIO(restated.content)) as whole:
                    yield whole, restated.first, restated.length
            elif sound.frames == _UNKNOWN_LENGTH:
                message = f"{path} does not state its length, as when it is written to a pipe, so a cut would not show"
                raise DataError(message, fix="convert it from one file to another, with sox or ffmpeg")
            elif not sound.frames:
                raise IncompleteError("holds no samples")
            else:
                yield sound, 0, sound.frames
    except IncompleteError as error:
        raise DataError(f"{path} {error}", fix=_REPLACE) from None
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise DataError(f"{path} is damaged or is not an audio file ({reason})", fix=_REPLACE) from error


def _check_container(path: str) -> None:
    with open_binary(path, buffering=512) as file:
        magic = file.read(4)
        if not magic:
            raise IncompleteError("is empty, so it is not an audio file")
        if magic == b"OggS":
            _check_ogg(path, _version(path))
        else:
            check_chunks(file, magic)


@lru_cache(maxsize=4096)
def _check_ogg(path: str, _: _Version) -> None:
    with open_binary(path) as file:
        check_ogg(file)


@lru_cache(maxsize=8)
def _restated(path: str, version: _Version) -> Restated | None:
    refuse_if_huge(path, version[0], "split the recording")
    with open_binary(path) as file:
        return restate(file.read())


@lru_cache(maxsize=2)
def _decoded(path: str, _: _Version) -> Array:
    """For a coding that cannot seek, such as GSM: each window would otherwise decode all that is before it."""
    with _opened(path) as (sound, _first, length):
        refuse_if_huge(path, 4 * length * sound.channels, "its coding cannot seek, so convert it to PCM or FLAC")
        samples: Array = sound.read(length, dtype="float32", always_2d=True)
        return samples


def _version(path: str) -> _Version:
    status = os.stat(path)  # noqa: PTH116
    return status.st_size, status.st_mtime_ns


def _native(path: str) -> str | bytes:
    return os.fsencode(path) if os.name == "posix" else path


@lru_cache(maxsize=4096)
def _header(frames: int, channels: int, rate: int, subtype: str) -> Header:
    return Header(Kind.AUDIO, (Spec((1, frames, channels), "float32", rate, "HWC"),), _FULL_SCALE.get(subtype, 2**15))
