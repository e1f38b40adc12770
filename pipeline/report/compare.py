"""A comparison as files, and as lines for the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.compare.comparison import COMPARISON, Comparison
from pipeline.report.html.compare import compare_page, comparison_table, lists_of, rule
from pipeline.report.sweep import aligned, csv_bytes, write_files
from pipeline.report.terminal_text import printable
from pipeline.support.formats import json_bytes, to_json

_MOST_SHOWN = 12


def write_comparison(comparison: Comparison, folder: Path) -> None:
    document = {"format": COMPARISON.version, "passed": comparison.passed} | to_json(Comparison, comparison)
    files = {
        "comparison.csv": csv_bytes(_records(comparison)),
        COMPARISON.file: json_bytes(document),
        "comparison.html": compare_page(comparison).encode(),
    }
    write_files(files, folder)


def summary(comparison: Comparison) -> Iterator[str]:
    yield printable(f"A: {comparison.before}\nB: {comparison.after}")
    yield from _listed("What changed", comparison.changes)
    if comparison.groups:
        headers, rows = comparison_table(comparison.groups, each_model=False)
        yield ""
        yield from aligned(headers, [[cell.text for cell in row] for row in rows])
    for title, lines in lists_of(comparison).items():
        yield from _listed(title, lines)
    yield from _listed("Regressions", comparison.regressions)
    yield f"\n{'No regression' if comparison.passed else 'FAILED'}. {rule(comparison.thresholds)}"


def _listed(title: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield f"\n{title} ({len(lines):,}):"
        yield from (f"  {printable(line)}" for line in lines[:_MOST_SHOWN])
    if len(lines) > _MOST_SHOWN:
        yield f"  and {len(lines) - _MOST_SHOWN:,} more; --out writes them all"


def _records(comparison: Comparison) -> Iterator[list[object]]:
    keys = [key for group in comparison.groups[:1] for key in group.scores]
    latency = ["latency_ms_a", "latency_ms_b", "latency_ratio", "latency_ratio_low", "latency_ratio_high"]
    yield ["model", "size_class", *(f"{key}_{side}" for key in keys for side in "ab"), *latency]
    for model in comparison.models:
        scores = [getattr(model.scores.get(key), side, None) for key in keys for side in ("before", "after")]
        time = model.latency
        times = [time.before, time.after, *vars(time.estimate).values()] if time else [None] * len(latency)
        yield [model.name, model.size_class, *scores, *times]
