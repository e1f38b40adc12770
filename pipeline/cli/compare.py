"""`quantini compare`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pipeline.cli.options import debug_option
from pipeline.compare.comparison import Thresholds, compare
from pipeline.report.compare import summary, write_comparison
from pipeline.report.terminal_text import printable

_PATH = click.Path(path_type=Path)


def _not_negative(_context: click.Context, _parameter: click.Parameter, value: float) -> float:
    if not value >= 0:  # Also true of NaN, which would switch the limit off unnoticed.
        raise click.BadParameter("it must be 0 or more; inf sets no limit")
    return value


def _limit(name: str, unit: str, meaning: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    default = float(getattr(Thresholds, name))
    flag = f"--max-{name.replace('_', '-')}"
    return click.option(
        flag, name, default=default, show_default=True, metavar=unit, callback=_not_negative, help=meaning
    )


@click.command("compare")
@click.argument("before", metavar="A", type=_PATH)
@click.argument("after", metavar="B", type=_PATH)
@click.option("--out", type=_PATH, metavar="DIR", help="Write comparison.html, with its charts, and CSV and JSON.")
@_limit("accuracy_drop", "POINTS", "The loss of accuracy, F1 or AUC, or the rise of misses, that is allowed.")
@_limit("sqnr_drop", "DB", "The loss of SQNR or SI-SDR that is allowed.")
@_limit("false_accept_rise", "PER_HOUR", "The added false accepts that are allowed.")
@_limit("slowdown", "PERCENT", "The added latency allowed overall, and in each size class.")
@_limit("model_slowdown", "PERCENT", "The added latency allowed for one model of many.")
@debug_option
def command(before: Path, after: Path, out: Path | None, **limits: float) -> int:
    """Show what changed from A to B, and exit 1 on a regression beyond the limits and beyond noise.

    Each is the folder of a run or a sweep, a CSV file of timings and scores, or snpe_bench's JSON.
    """
    comparison = compare(before, after, Thresholds(**limits))
    if out:
        write_comparison(comparison, out)
    for line in summary(comparison):
        click.echo(line)
    if out:
        click.echo(printable(f"Wrote {out}: comparison.html, comparison.csv, comparison.json"))
    return 0 if comparison.passed else 1
