"""A verification's results as `metrics.json` holds them, with its reproducers on disk."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx import numpy_helper

from pipeline.verify.findings import Finding, finite
from pipeline.verify.trace import Trace


@dataclass
class Record:
    """What one runtime did."""

    model: str
    precision: str
    version: str = ""
    output_sqnr_db: float = math.inf
    """The least, over outputs and sizes."""
    tensors: list[dict[str, Any]] = field(default_factory=list)
    """At the first size that departs, else at the first size."""

    def add(self, trace: Trace, finding: Finding | None) -> None:
        self.output_sqnr_db = min(self.output_sqnr_db, *(each.sqnr_db for each in trace.outputs.values()))
        if not self.tensors or (finding and not any(row["departs"] for row in self.tensors)):
            departs = finding.tensor if finding else None
            self.tensors = [
                {"name": point.name, "operator": trace.part(point).operator, "departs": point.name == departs}
                | {"sqnr_db": finite(difference.sqnr_db), "max_error": finite(difference.max_error)}
                for point, difference in trace.differences.items()
            ]


def summarize(records: Mapping[str, Record], findings: Sequence[Finding], run: Path, folder: str) -> dict[str, Any]:
    """`records` start with the reference's. Reproducers go in `folder`, inside the run's."""
    own = {name: [finding for finding in findings if finding.runtime == name] for name in records}
    return {
        "first_divergence": _first_divergence(findings),
        "passed": not findings,
        "reference": next(iter(records)),
        "runtimes": {name: _runtime(record, own[name]) for name, record in records.items()},
        "findings": [
            _entry(finding, records, run, folder) for finding in sorted(findings, key=lambda f: f.kind != "divergence")
        ],
    }


def _runtime(record: Record, findings: Sequence[Finding]) -> dict[str, Any]:
    return {
        "version": record.version,
        "passed": not findings,
        "model": record.model,
        "precision": record.precision,
        "first_divergence": _first_divergence(findings),
        "output_sqnr_db": finite(record.output_sqnr_db),
        "tensors_compared": len(record.tensors),
        "tensors": record.tensors,
    }


def _entry(finding: Finding, records: Mapping[str, Record], run: Path, folder: str) -> dict[str, Any]:
    if finding.reproducer is None:
        return finding.as_json(finding.message, None)
    versions = {name: records[name].version for name in (next(iter(records)), finding.runtime)}
    target = run / folder / re.sub(r"[^\w.-]", "_", f"{finding.runtime}-{finding.size}")[:100]
    while target.exists():
        target = target.with_name(f"{target.name}_")
    path = _write_reproducer(finding, versions, target).relative_to(run).as_posix()
    return finding.as_json(f"{finding.message}. Reproducer: {path}", path)


def _first_divergence(findings: Sequence[Finding]) -> str | None:
    return next((finding.tensor for finding in findings if finding.kind == "divergence"), None)


def _write_reproducer(finding: Finding, versions: Mapping[str, str], folder: Path) -> Path:
    """One node and its data for a bug report, in the layout of ONNX's own test cases. Returns the model's path."""
    reproducer = finding.reproducer
    assert reproducer is not None
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    sides = {"input": reproducer.inputs, "output": reproducer.expected, "actual": reproducer.actual}
    for side, tensors in sides.items():
        for index, (name, array) in enumerate(tensors.items()):
            (data / f"{side}_{index}.pb").write_bytes(numpy_helper.from_array(array, name).SerializeToString())
    lines = [
        f"{finding.message}.",
        "",
        *(f"{runtime}: {version}" for runtime, version in versions.items()),
        "",
        "model.onnx holds the node. In test_data_set_0, as ONNX TensorProto files:",
        "input_N.pb are its inputs, and output_0.pb is what it should give.",
        *([f"actual_0.pb is what {finding.runtime} gave."] if reproducer.actual else []),
    ]
    (folder / "README.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / "model.onnx").write_bytes(reproducer.model.SerializeToString(deterministic=True))
    return folder / "model.onnx"
