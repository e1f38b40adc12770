"""A sweep's results as files, and as a few lines for the terminal."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pipeline.engine.outputs.folder import staged
from pipeline.engine.outputs.result import FLOAT
from pipeline.report.html.sweep import sweep_page, sweep_table
from pipeline.report.terminal_text import printable
from pipeline.support.formats import json_bytes
from pipeline.sweep.rows import RESULTS, Measurement, Status, SweepResult

_MOST_SHOWN = 20
_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")


def write_sweep(result: SweepResult, folder: Path) -> None:
    files = {
        "results.csv": csv_bytes(_records(result)),
        RESULTS.file: json_bytes(result.to_json()),
        "results.html": sweep_page(result).encode(),
    }
    write_files(files, folder)


def write_files(files: dict[str, bytes], folder: Path) -> None:
    with staged(folder) as staging:
        for name, content in files.items():
            staging.write(name, content)


def csv_bytes(records: Iterable[Sequence[object]]) -> bytes:
    stream = io.StringIO()
    csv.writer(stream).writerows(map(_cell, record) for record in records)
    text = stream.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")  # Excel needs the mark.


def summary(result: SweepResult, folder: Path) -> Iterator[str]:
    headers, rows = sweep_table(result)
    if len(rows) <= _MOST_SHOWN:
        shown = [index for index, header in enumerate(headers) if header != "reason"]
        yield from aligned([headers[each] for each in shown], [[row[each].text for each in shown] for row in rows])
        yield ""
    troubled = [row for row in result.rows if row.status is not Status.PASSED]
    for row in troubled[:_MOST_SHOWN]:
        values = " ".join(f"{name}={value}" for name, value in row.values.items())
        yield printable(f"{row.status}: {values}: {row.reason}".replace("\n", "\n    "))
    if len(troubled) > _MOST_SHOWN:
        yield f"and {len(troubled) - _MOST_SHOWN} more"
    counts = Counter(row.status for row in result.rows)
    yield f"{len(result.rows):,} jobs: " + ", ".join(f"{counts[each]:,} {each}" for each in Status if counts[each])
    yield printable(f"Wrote {folder}: results.csv, results.json, results.html")


def aligned(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A header that starts with `>` stands over numbers."""
    lines = [[printable(cell) for cell in row] for row in ([each.removeprefix(">") for each in headers], *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, headers, widths, strict=True)
        yield "  ".join(c.rjust(width) if header[:1] == ">" else c.ljust(width) for c, header, width in cells).rstrip()


def _records(result: SweepResult) -> Iterator[list[object]]:
    figures = [{FLOAT: _figures(row.float)} | {k: _figures(v) for k, v in row.exports.items()} for row in result.rows]
    models = [*result.exports, FLOAT]
    present = {(model, key) for each in figures for model in each for key in each[model]}
    keys = dict.fromkeys((*_KEYS, *(key for each in figures for model in each for key in each[model])))
    columns = [(model, key) for model in models for key in keys if (model, key) in present]
    yield [*result.names, "status", *(f"{model}.{key}" for model, key in columns), "folder", "reason"]
    for row, each in zip(result.rows, figures, strict=True):
        measured = [each.get(model, {}).get(key) for model, key in columns]
        yield [*(row.values[name] for name in result.names), row.status, *measured, row.folder, row.reason]


_OWN_KEYS = {f"{key}_percent": key for key in ("accuracy", "f1", "agreement", "auc", "miss_rate")} | {
    key: key for key in ("false_accepts_per_hour", "hours", "si_sdr_db", "sqnr_db", "samples", "bytes", "ram_bytes")
}
_LATENCY_KEYS = {"latency_ms": "median_ms", "latency_q1_ms": "low_ms", "latency_q3_ms": "high_ms"} | {
    key: key for key in ("runtime", "cpu")
}
_KEYS = (*_OWN_KEYS, *_LATENCY_KEYS)


def _figures(measurement: Measurement) -> dict[str, object]:
    figures = {column: getattr(measurement, field) for column, field in _OWN_KEYS.items()}
    figures |= {column: getattr(measurement.latency, field, None) for column, field in _LATENCY_KEYS.items()}
    figures |= {f"{key}{'_percent' * (each.unit == '%')}": each.value for key, each in measurement.others.items()}
    return {column: value for column, value in figures.items() if value is not None}


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe stands before it."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@'") and not _PLAIN_NUMBER.fullmatch(value):
        return f"'{value}"
    return value
