"""Hashes of content. A path counts for what it holds, never for where it lies or when it changed."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from inspect import isclass, isfunction
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.items import file_digest

__all__ = ["digest", "file_digest", "files_in"]


def digest(*values: object) -> str:
    """The SHA-256 of nested dataclasses, mappings, sequences, arrays, ONNX models, files and folders."""
    state = hashlib.sha256()
    for piece in _pieces(values):
        state.update(b"%d:" % len(piece))
        state.update(piece)
    return state.hexdigest()


def files_in(folder: Path) -> dict[str, Path]:
    """Every file below `folder` by its path from there, in a fixed order."""
    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return dict(sorted(found.items()))


def _pieces(value: Any) -> Iterator[bytes]:
    if value is None or isinstance(value, str | int | float | Enum):
        yield ascii(value).encode()
    elif isinstance(value, bytes):
        yield from (b"bytes", value)
    elif isinstance(value, np.ndarray | np.generic):
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    elif isinstance(value, tuple | list):
        yield b"[%d]" % len(value)
        for each in value:
            yield from _pieces(each)
    elif hasattr(value, "SerializeToString"):
        yield from (b"onnx", value.SerializeToString(deterministic=True))
    else:
        yield from _pieces(_as_sequence(value))


def _as_sequence(value: Any) -> tuple[object, ...]:
    if isinstance(value, Mapping):
        return ("mapping", *value.items())
    if isinstance(value, Path):
        if value.is_dir():
            return ("folder", files_in(value))
        return ("file", value.suffix, file_digest(value)) if value.is_file() else ("absent", value.name)
    if isfunction(value) or isclass(value):  # What it does is in the hash of the code.
        return (value.__module__, value.__qualname__)
    if is_dataclass(value):
        return (type(value).__qualname__, *((each.name, getattr(value, each.name)) for each in fields(value)))
    raise TypeError(f"a {type(value).__name__} has no content to hash")
