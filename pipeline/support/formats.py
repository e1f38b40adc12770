"""The versioned JSON files that a run leaves behind."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from pipeline.support.errors import DataError
from pipeline.support.text import read_text

T = TypeVar("T")

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
_ENCODER = json.JSONEncoder(allow_nan=False)
_MOST_BYTES = 1 << 30
_WRITE_AGAIN = "run the recipe again to write it anew"


@dataclass(frozen=True)
class Format:
    file: str
    version: int

    def read(self, path: Path, damaged: dict[str, Any] | None = None) -> dict[str, Any]:
        """The file's content. If `damaged` is given, it stands in for a damaged file, but not for another version."""
        try:
            content = self._parse(path)
        except DataError:
            if damaged is None:
                raise
            return damaged
        if content["format"] != self.version:
            message = f"{path} has format {content['format']!r}, and this Quantini reads format {self.version}"
            raise DataError(message, fix="use the version of Quantini that wrote it")
        return content

    def _parse(self, path: Path) -> dict[str, Any]:
        try:
            content = json.loads(read_text(path, _MOST_BYTES))
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path} is not valid JSON: {error}", fix=_WRITE_AGAIN) from error
        if not isinstance(content, dict) or "format" not in content:
            raise DataError(f"{path} is not a run's {self.file}: it has no format version", fix="check the path")
        return content


def json_bytes(content: Any) -> bytes:
    return (_indented(content, "\n") + "\n").encode("ascii")


def _indented(value: Any, margin: str) -> str:
    """As `json.dumps` with an indent, but a list of numbers stays on one line."""
    inner = margin + "  "
    if isinstance(value, dict) and value:
        members = (f"{inner}{json.dumps(key)}: {_indented(each, inner)}" for key, each in value.items())
        return f"{{{','.join(members)}{margin}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict | str):
        return f"[{','.join(inner + _indented(each, inner) for each in value)}{margin}]"
    return _ENCODER.encode(value)


def to_json(kind: type[T], value: T) -> Any:
    """`value` as plain JSON values. Numbers that JSON cannot hold become null."""
    return plain(_adapter(kind).dump_python(value, warnings=False))


def from_json(kind: type[T], content: Any, source: object) -> T:
    try:
        value: T = _adapter(kind).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise DataError(f"{source} is damaged: {where}: {first['msg']}", fix=_WRITE_AGAIN) from error
    return value


def plain(value: Any) -> Any:
    """Nested containers and NumPy values as JSON values."""
    text = json.dumps(value, default=_simplify)
    return json.loads(text, parse_constant=lambda name: None)


def _simplify(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Path):
        return str(value)
    return dict(value)
