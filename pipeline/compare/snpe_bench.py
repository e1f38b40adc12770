"""The JSON that Qualcomm's `snpe_bench.py -json` writes. Its times are taken to be microseconds."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pipeline.compare.side import Entry
from pipeline.runtime.latency import Latency
from pipeline.support.errors import DataError
from pipeline.sweep.rows import Measurement

_METRICS = ("Total Inference Time", "Forward Propagate")


def is_benchmark(document: object) -> bool:
    return isinstance(document, dict) and "Execution_Data" in document


def read_benchmarks(documents: Mapping[Path, Any], root: Path) -> list[Entry]:
    """An entry for each file and runtime. A file is named by what tells its path from the others'."""
    parts = {path: path.relative_to(root).with_suffix("").parts for path in documents}
    shared = set.intersection(*map(set, parts.values())) if parts else set()
    entries: list[Entry] = []
    for path, document in documents.items():
        own = [part for part in parts[path] if part not in shared and not re.match(r"\d{4}-\d\d-\d\d", part)]
        model = "/".join(own).replace("benchmark_stats_", "")
        try:
            entries += _entries(document, {"model": model} if model else {})
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            fix = f"each runtime under Execution_Data needs {_METRICS[0]!r} with a positive Avg_Time"
            raise DataError(f"{path} is not as snpe_bench writes it: {error!r}", fix=fix) from error
    return entries


def _entries(document: Any, values: dict[str, str]) -> Iterator[Entry]:
    version = f"SNPE {document.get('SNPE SDK version:', document.get('SNPE SDK version', ''))}".strip()
    for runtime, metrics in document["Execution_Data"].items():
        times = next((metrics[name] for name in _METRICS if name in metrics), None)
        if times is None:
            yield Entry(values | {"runtime": runtime}, failure="failed: it has no inference time")
            continue
        mean = float(times["Avg_Time"]) / 1000
        if not 0 < mean < math.inf:
            raise ValueError(times["Avg_Time"])
        # Only the extremes are given, and the greatest is mostly a cold start. The least is about 2.5 deviations
        # below the mean, and a quartile 0.67.
        least = float(times.get("Min_Time", times["Avg_Time"])) / 1000
        spread = (mean - least) / 4 if 0 < least < mean else 0
        latency = Latency(mean, mean - spread, mean + spread, 1, version, "")
        yield Entry(values | {"runtime": runtime}, {"": Measurement(latency=latency)})
