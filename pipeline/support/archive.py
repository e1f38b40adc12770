"""Stores values as a zip archive of JSON, `.npy` and `.onnx` members. Equal values give equal bytes."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.support.errors import DataError, QuantiniError

_INDEX = "index.json"


@dataclass(frozen=True)
class Archive:
    """A versioned format for nested dataclasses, mappings, tuples, arrays, ONNX models and files."""

    content: str
    """What it holds, for messages."""
    version: int
    types: Mapping[str, type]
    """The only classes that it stores or builds, by their stored names."""
    migrations: Mapping[int, Mapping[str, Callable[..., Any]]] = field(default_factory=dict)
    """For each earlier version, what builds today's value from the fields of each type that has changed since."""

    def pack(self, value: object) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            writer = _Writer(archive, {kind: name for name, kind in self.types.items()})
            index = {"format": self.version, "content": self.content, "value": writer.encode(value)}
            writer.add(_INDEX, json.dumps(index).encode())
        return buffer.getvalue()

    def unpack(self, data: bytes, source: object, scratch: Path | None = None) -> Any:
        """`source` names the data in messages. Stored files are put in `scratch`."""
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                index = json.loads(archive.read(_INDEX))
                self._check_format(index, source)
                types: dict[str, Any] = {**self.types, **self.migrations.get(index["format"], {})}
                return _Reader(archive, types, scratch).decode(index["value"])
        except QuantiniError:
            raise
        except Exception as error:  # Damage surfaces in zipfile, json, NumPy, protobuf or a constructor.
            message = f"{source} is damaged, or is no {self.content}: {error}"
            raise DataError(message, fix="run the recipe again to write it anew") from error

    def _check_format(self, index: Mapping[str, Any], source: object) -> None:
        if index["content"] != self.content or index["format"] not in (self.version, *self.migrations):
            found = f"{source} holds a {index['content']} of format {index['format']!r}"
            message = f"{found}, and this Quantini reads a {self.content} of format {self.version}"
            raise DataError(message, fix="use the version of Quantini that wrote it")


class _Writer:
    def __init__(self, archive: zipfile.ZipFile, names: Mapping[type, str]) -> None:
        self._archive = archive
        self._names = names
        self._members: dict[bytes, str] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return value.value
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value)
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, tuple | list):
            return [self.encode(each) for each in value]
        if isinstance(value, Mapping):
            return {"pairs": [self.encode(pair) for pair in value.items()]}
        if isinstance(value, Path):
            return {"file": self._member(value.suffix, value.read_bytes())}
        if is_dataclass(value):
            given = {each.name: self.encode(getattr(value, each.name)) for each in fields(value) if each.init}
            return {"object": [self._names[type(value)], given]}
        return {"onnx": self._member(".onnx", value.SerializeToString(deterministic=True))}

    def add(self, name: str, data: bytes) -> None:
        member = zipfile.ZipInfo(name)  # Dated 1980, not today.
        member.create_system, member.external_attr = 3, 0o644 << 16
        self._archive.writestr(member, data)

    def _array(self, value: Any) -> Any:
        buffer = io.BytesIO()
        np.save(buffer, np.asarray(value, order="C"), allow_pickle=False)
        return {"array" if isinstance(value, np.ndarray) else "scalar": self._member(".npy", buffer.getvalue())}

    def _member(self, suffix: str, data: bytes) -> str:
        """Equal content is stored once, as the float model that several plans share is."""
        key = hashlib.sha256(data).digest() + suffix.encode()
        if key not in self._members:
            self._members[key] = f"{len(self._archive.filelist)}{suffix}"
            self.add(self._members[key], data)
        return self._members[key]


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, types: Mapping[str, Callable[..., Any]], scratch: Path | None) -> None:
        self._archive = archive
        self._types = types
        self._scratch = scratch
        self._decoders: Mapping[str, Any] = {
            "pairs": lambda pairs: dict(self.decode(pairs)),
            "array": self._array,
            "scalar": lambda name: self._array(name)[()],
            "object": self._object,
            "onnx": self._model,
            "file": self._file,
        }

    def decode(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return tuple(map(self.decode, stored))
        if isinstance(stored, dict):
            [(tag, content)] = stored.items()
            return self._decoders[tag](content)
        return stored

    def _array(self, name: str) -> Any:
        return np.load(io.BytesIO(self._archive.read(name)), allow_pickle=False)

    def _object(self, content: tuple[str, Mapping[str, Any]]) -> Any:
        name, given = content
        if name not in self._types:
            raise DataError(f"the stored type {name} is unknown", fix="load the plug-in that defines it with --plugin")
        return self._types[name](**{key: self.decode(value) for key, value in given.items()})

    def _model(self, name: str) -> Any:
        import onnx

        return onnx.ModelProto.FromString(self._archive.read(name))

    def _file(self, name: str) -> Path:
        if self._scratch is None:
            raise ValueError("it holds a file")
        return Path(self._archive.extract(name, self._scratch))
