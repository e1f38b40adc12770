"""Recipe text."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from pipeline.recipe.ini.lines import shorten

GUESS = "GUESS:"


def block(name: str, *lines: str, **keys: object) -> str:
    """A section: its comments first, then its keys."""
    return "\n".join(filter(None, [f"[{name}]", *lines, *(f"{key}={value}" for key, value in keys.items())]))


def step(name: str, *lines: str, suffix: str = "", **keys: object) -> str:
    return block(f"sp.Transformation-{suffix or name}", *lines, Type=f"{name}Transformation", **keys)


def comment(text: str) -> str:
    # A comment that ends in a backslash would swallow the next line.
    lines = textwrap.wrap(shorten(text, 20_000), 110, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"; {line}." if line.endswith("\\") else f"; {line}" for line in lines)


def guess(text: str) -> str:
    return comment(f"{GUESS} {text}")


def to_fill(text: str) -> str:
    return comment(f"FILL IN: {text}")


def path_value(path: Path) -> str:
    """Absolute, because the recipe may be saved anywhere."""
    text = str(path.absolute())
    return f'"{text}"' if ";" in text or "#" in text or text != text.strip() else text


def spaced(values: Iterable[object]) -> str:
    return " ".join("-1" if value is None else str(value) for value in values)
