"""Finds out what a path holds, and reads it."""

import json
import os
from dataclasses import replace
from pathlib import Path

from pipeline.compare.side import Entry, Side
from pipeline.compare.snpe_bench import is_benchmark, read_benchmarks
from pipeline.compare.table import read_entries
from pipeline.engine.outputs.folder import is_inside
from pipeline.engine.outputs.manifest import MANIFEST, read_manifest
from pipeline.engine.outputs.result import METRICS, read_result
from pipeline.support.errors import DataError
from pipeline.support.text import read_text
from pipeline.sweep.order import JOBS
from pipeline.sweep.rows import RESULTS, Row, read_sweep, row_of

_MOST_BYTES = 256 << 20
_KINDS = "give the folder of a run or a sweep, a CSV file, or snpe_bench's JSON"


def read_side(path: Path) -> Side:
    entries = _read_folder(path) if os.path.isdir(path) else _read_file(path)  # noqa: PTH112  Never raises.
    if not entries:
        raise DataError(f"{path} holds nothing to compare", fix=_KINDS)
    return Side(path, entries)


def _read_folder(folder: Path) -> list[Entry]:
    if (folder / RESULTS.file).is_file():
        return _read_file(folder / RESULTS.file)
    if (folder / METRICS.file).is_file():
        return _read_run(folder)
    if (folder / JOBS).is_dir():
        raise DataError(f"the sweep in {folder} has not finished", fix="run its command again to resume it")
    documents = {}
    for path in sorted(folder.rglob("*.json")):
        # snpe_bench keeps each session in a dated folder, and links the newest as latest_results.
        latest = path.parent.with_name("latest_results")
        if not latest.is_dir() or latest.samefile(path.parent):
            documents[path] = _parse(read_text(path, _MOST_BYTES), path)
    return read_benchmarks({path: each for path, each in documents.items() if is_benchmark(each)}, folder)


def _read_file(path: Path) -> list[Entry]:
    if path.suffix.lower() in {".xlsx", ".xls", ".ods", ".numbers"}:
        raise DataError(f"{path} is a workbook", fix="save its sheet as CSV")
    text = read_text(path, _MOST_BYTES)
    if not text.lstrip().startswith("{") and path.suffix.lower() != ".json":
        return read_entries(text, path)
    document = _parse(text, path)
    if is_benchmark(document):
        return read_benchmarks({path: document}, path.parent)
    if isinstance(document, dict) and "rows" in document:
        return [_entry(row, path.parent) for row in read_sweep(path).rows]
    if path.name in (METRICS.file, MANIFEST.file):
        return _read_run(path.parent)
    RESULTS.read(path, damaged={})  # Another version may be laid out otherwise, and is refused as such.
    raise DataError(f"{path} is neither a sweep's results nor snpe_bench's: it has no Execution_Data", fix=_KINDS)


def _parse(text: str, path: Path) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}", fix=_KINDS) from error


def _read_run(folder: Path) -> list[Entry]:
    try:
        row = row_of(read_result(folder), read_manifest(folder), {}, "")
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{folder / METRICS.file} is damaged: {error!r}", fix="run the recipe again") from error
    return [replace(_entry(row, folder), folder=folder)]


def _entry(row: Row, sweep: Path) -> Entry:
    failure = "" if row.status.finished else f"{row.status}: {row.reason.partition(chr(10))[0]}"
    folder = sweep / row.folder if is_inside(row.folder) else None
    return Entry(row.values, row.exports, failure, row.float.bytes, row.basis, folder)
