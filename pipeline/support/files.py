"""Writing a file whole or not at all, and reading a size in bytes."""

import re
import uuid
from fractions import Fraction
from pathlib import Path

_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def write_atomically(path: Path, *pieces: bytes | memoryview) -> None:
    """A killed process leaves at most `NAME.<32 hex digits>.tmp`."""
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            file.writelines(pieces)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def parse_size(text: str) -> int | None:
    """`MB` counts in 1,000s; `MiB`, and a bare `M` as in linker scripts, in 1,024s. None if it is no size."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*(?:([kmgt])(i?b?)|b?)", text.strip().lower())
    return int(Fraction(match[1]) * (1000 if match[3] == "b" else 1024) ** _POWERS[match[2] or ""]) if match else None
