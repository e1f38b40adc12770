"""Everything that goes to stderr: notices, errors and progress."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import click

from pipeline.report.terminal_text import printable

T = TypeVar("T")

_ERASE_LINE = "\r\x1b[K"
_BAR_WIDTH = 24
_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 10.0


def print_error(message: str) -> None:
    _print("error", "red", message)


def print_notice(message: str) -> None:
    _print("warning", "yellow", message)


def _print(kind: str, colour: str, message: str) -> None:
    erase = _ERASE_LINE if sys.stderr.isatty() else ""
    click.echo(f"{erase}{click.style(f'{kind}:', fg=colour, bold=True)} {printable(message)}", err=True)


def show_progress(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """A bar on a terminal, which leaves no trace. In a log, a line every few seconds, so quick steps print none."""
    live = sys.stderr.isatty()
    started = time.monotonic()
    due = started if live else started + _LOG_SECONDS
    try:
        for done, item in enumerate(items):
            now = time.monotonic()
            if now >= due:
                due = now + (_REDRAW_SECONDS if live else _LOG_SECONDS)
                _draw(printable(label), done, max(total, done + 1), now - started, live)
            yield item
    finally:
        if live:
            click.echo(_ERASE_LINE, nl=False, err=True)


def _draw(label: str, done: int, total: int, seconds: float, live: bool) -> None:
    left = f"  {seconds * (total - done) / done:.0f} s left" if done and seconds > 1 else ""
    if not live:
        click.echo(f"{label}: {done}/{total}{left}", err=True)
        return
    filled = _BAR_WIDTH * done // total
    bar = click.style("━" * filled, fg="cyan") + click.style("─" * (_BAR_WIDTH - filled), dim=True)
    click.echo(f"{_ERASE_LINE}{label[:28]} {bar} {done}/{total}{left}", nl=False, err=True)
