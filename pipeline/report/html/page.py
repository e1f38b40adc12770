"""Fills the templates. Autoescaping is on and nothing is marked safe, so users' text stays text."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pipeline import __version__
from pipeline.report.terminal_text import format_bytes

MISSING = "\N{EN DASH}"
INFINITE_DB = 200


@dataclass(frozen=True)
class Cell:
    """Of a sortable table."""

    text: str
    style: str = ""
    value: float | None = None
    link: str = ""


def fill(template: str, **values: Any) -> str:
    page = _environment().get_template(template).render(values)
    return page.encode(errors="backslashreplace").decode()  # A file's name need not be valid Unicode.


def number(value: float | None, decimals: int = 1, sign: str = "") -> str:
    return MISSING if value is None else f"{value:{sign}z,.{decimals}f}"


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1f}%"


def decibels(value: float | None) -> str:
    if value is not None and abs(value) >= INFINITE_DB:
        return "exact" if value > 0 else "no signal"
    return MISSING if value is None else f"{value:.1f} dB"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return MISSING
    scale, unit = (1e-3, "s") if milliseconds >= 1000 else (1, "ms") if milliseconds >= 1 else (1e3, "\N{MICRO SIGN}s")
    return f"{significant(milliseconds * scale)} {unit}"


def size(count: float | None) -> str:
    return MISSING if count is None else format_bytes(count)


def significant(value: float) -> str:
    """Three digits, with an exponent only far from 1."""
    return f"{value:,.0f}" if math.isfinite(value) and 100 <= abs(value) < 1e6 else f"{value:z.3g}"


def shorten(text: str, length: int) -> str:
    """Keeps both ends, where names differ most."""
    head = length // 2
    return text if len(text) <= length else f"{text[:head]}\N{HORIZONTAL ELLIPSIS}{text[head + 1 - length :]}"


@cache
def _environment() -> Environment:
    loader = PackageLoader("pipeline.report.html")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        each.__name__: each for each in (number, percent, decibels, duration, size, significant, shorten)
    }
    environment.globals["version"] = __version__
    return environment
