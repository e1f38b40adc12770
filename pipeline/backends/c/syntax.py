"""Values and users' text as C source. No text can end the identifier, string or comment that holds it."""

import math
import re
from collections.abc import Iterable

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from pipeline.recipe.spec import Array, format_shape

_WIDTH = 116
_LONGEST_TEXT = 200
WORDS_FROM = 32768
"""Larger byte arrays are written as 64-bit words, which compile several times faster."""


def templates(package: str) -> Environment:
    """Those in a package's `templates` folder, with this module's spellings as filters."""
    environment = Environment(
        loader=PackageLoader(package),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"shape": format_shape} | {each.__name__: each for each in (comment, string, number, c_type)}
    return environment


def c_type(dtype: str) -> str:
    return "float" if dtype == "float32" else f"{dtype}_t"


def comment(text: str) -> str:
    """Without `*`, `?` and the backslash there is no way to open or close a comment, or to splice a line."""
    return re.sub(r"[^ -~]|[*?\\`]", "_", text[:_LONGEST_TEXT])


def string(text: str) -> str:
    """Control characters become spaces, so that a label prints on one line."""
    printable = "".join(character if character.isprintable() else " " for character in text[:_LONGEST_TEXT])
    plain = re.compile(rb"[A-Za-z0-9 _.,:;/+()-]")
    return '"' + "".join(chr(b) if plain.match(bytes([b])) else f"\\{b:03o}" for b in printable.encode()) + '"'


def number(value: float) -> str:
    if isinstance(value, int):
        return "INT32_MIN" if value == -(2**31) else str(value)
    single = np.float32(value)
    if not math.isfinite(single):  # C99 has no spelling of these without math.h.
        return "NAN" if math.isnan(single) else "INFINITY" if single > 0 else "-INFINITY"
    return f"{np.format_float_scientific(single, trim='0')}f"


def array(name: str, values: Array) -> str:
    """A definition with room for vector loads to run past the end."""
    flat = values.ravel()
    if flat.itemsize == 1 and flat.size >= WORDS_FROM:
        words = np.pad(flat, (0, -flat.size % 8)).view("<u8").tolist()
        return _definition("uint64_t", name, f"{len(words)} + (Q_SLACK + 7) / 8", [f"0x{word:016x}" for word in words])
    items = map(str if flat.itemsize == 1 else number, flat.tolist())
    return _definition(c_type(flat.dtype.name), name, f"{flat.size} + Q_SLACK", list(items))


def _definition(element: str, name: str, size: str, items: list[str]) -> str:
    across = max(_WIDTH // (max(map(len, items)) + 2), 1)
    rows = (", ".join(items[first : first + across]) for first in range(0, len(items), across))
    return f"static const {element} {name}[{size}] Q_ALIGNED Q_PLACED = {{\n    " + ",\n    ".join(rows) + "\n};"


def wrapped(items: Iterable[str]) -> str:
    """A braced list, broken between items."""
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > _WIDTH - 2:
            lines.append("")
        lines[-1] += f"{item}, "
    return "{\n" + "".join(f"    {line.rstrip()}\n" for line in lines) + "}"
