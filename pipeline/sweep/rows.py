"""What a sweep keeps of each job. `results.json` is a SweepResult, field for field, plus `format`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from pipeline.engine.digest import digest
from pipeline.engine.outputs.manifest import Manifest
from pipeline.engine.outputs.result import ExportResult, Json, RunResult
from pipeline.runtime.latency import Latency
from pipeline.support.formats import Format, from_json, to_json
from pipeline.targets.figures import declared

RESULTS = Format("results.json", 1)


class Status(StrEnum):
    PASSED = "passed"
    MISSED = "missed"
    """The run finished, but missed a budget, limit or verification."""
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"

    @property
    def finished(self) -> bool:
        return self in (Status.PASSED, Status.MISSED)


_WITH_A_FIELD = {
    "top1", "accuracy", "macro_f1", "f1", "auc", "miss_rate", "false_accepts_per_hour", "si_sdr_db", "sqnr_db",
}  # fmt: skip
"""The metrics that a Measurement holds in fields of its own."""


@dataclass(frozen=True)
class Reading:
    """The value of any other metric, with all that it takes to show and compare it."""

    label: str
    unit: str
    decimals: int
    sign: int
    """1 where more is better, and -1 where less is."""
    value: float
    margin: float = 0
    """Half the width of its 95% interval."""
    drop_error: float | None = None
    """The standard error of its difference from the float model's."""


@dataclass(frozen=True)
class Measurement:
    """One model's headline figures. Shares are in percent, and None was not measured."""

    accuracy: float | None = None
    f1: float | None = None
    agreement: float | None = None
    auc: float | None = None
    miss_rate: float | None = None
    false_accepts_per_hour: float | None = None
    hours: float | None = None
    """Of the recordings in which false accepts were counted."""
    si_sdr_db: float | None = None
    """Against reference files."""
    si_sdr_margin: float = 0
    sqnr_db: float | None = None
    """At the worst output."""
    sqnr_margin: float = 0
    """Half the width of its 95% interval."""
    samples: int | None = None
    """How many labelled samples the accuracy rests on, or how many events the miss rate does."""
    flips: int | None = None
    """How many of them only one of this model and the float model gets right."""
    bytes: int | None = None
    ram_bytes: int | None = None
    latency: Latency | None = None
    others: Mapping[str, Reading] = field(default_factory=dict)
    """By the metric's key."""


@dataclass(frozen=True)
class Row:
    values: Mapping[str, str]
    status: Status
    reason: str = ""
    folder: str = ""
    """The job's run, from the sweep's folder; empty if it has none."""
    float: Measurement = field(default_factory=Measurement)
    exports: Mapping[str, Measurement] = field(default_factory=dict)
    """By name. A second Target's figures stand under `NAME [SECTION]`."""
    basis: str = ""
    """A hash of the float model and the scored samples."""


@dataclass(frozen=True)
class SweepResult:
    recipe: str
    names: tuple[str, ...]
    """What was varied."""
    rows: tuple[Row, ...]

    @property
    def passed(self) -> bool:
        return all(row.status is Status.PASSED for row in self.rows)

    @property
    def exports(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.exports))

    def to_json(self) -> dict[str, Any]:
        head = {"format": RESULTS.version, "passed": self.passed, "recipe": self.recipe, "names": self.names}
        return head | {"rows": [to_json(Row, row) for row in self.rows]}


def read_sweep(path: Path) -> SweepResult:
    return from_json(SweepResult, RESULTS.read(path), path)


def row_of(result: RunResult, manifest: Manifest, values: Mapping[str, str], folder: str) -> Row:
    targets = [target for export in result.exports.values() for target in export.targets.values()]
    reference = _scores(targets[0], "float") if targets else Measurement()
    truth = [each.value for each in reference.others.values()]  # Other labels give the float model other scores.
    return Row(
        values,
        Status.PASSED if result.passed else Status.MISSED,
        "\n".join(result.failures),
        folder,
        replace(reference, bytes=result.float.bytes, latency=result.float.latency),
        {name: each for export in result.exports.items() for name, each in _measurements(*export)},
        digest(manifest.model, manifest.data.scored, reference.accuracy, *truth)[:16],
    )


def _measurements(name: str, export: ExportResult) -> Iterator[tuple[str, Measurement]]:
    first, *others = list(export.targets.items()) or [("", {})]
    scores = _scores(first[1], "export") if first[1] else Measurement()
    outputs = [each for each in export.outputs.values() if each.get("sqnr_db") is not None]
    worst = min(outputs, key=lambda each: (each.get("integer", False), each["sqnr_db"]), default={})
    yield (
        name,
        replace(
            scores,
            agreement=worst.get("agreement") if scores.agreement is None else scores.agreement,
            sqnr_db=worst.get("sqnr_db"),
            sqnr_margin=_half_width(worst.get("sqnr_db_ci")),
            bytes=export.facts.get("flash_bytes", export.bytes),
            ram_bytes=export.facts.get("ram_bytes"),
            latency=export.latency,
        ),
    )
    for section, target in others:
        yield f"{name} [{section}]", _scores(target, "export")


def _scores(target: Json, side: str) -> Measurement:
    own, pair = target[side], target["comparison"] if side == "export" else {}
    signal = own if target.get("against") == "reference" else {}  # Against float, it would only repeat the SQNR.
    return Measurement(
        accuracy=own.get("top1", own.get("accuracy")),
        f1=own.get("macro_f1", own.get("f1")),
        agreement=pair.get("agreement"),
        auc=None if own.get("auc") is None else 100 * own["auc"],
        miss_rate=own.get("miss_rate"),
        false_accepts_per_hour=own.get("false_accepts_per_hour"),
        hours=target.get("hours"),
        si_sdr_db=signal.get("si_sdr_db"),
        si_sdr_margin=_half_width(signal.get("si_sdr_db_ci")),
        samples=target.get("labelled_samples") or target.get("events") or None,
        flips=pair["lost"] + pair["gained"] if "lost" in pair else None,
        others=dict(_readings(target, {**pair, **own})),
    )


def _readings(target: Json, found: Json) -> Iterator[tuple[str, Reading]]:
    for each in declared(dict(target)):
        if each.compared and each.sign and each.key not in _WITH_A_FIELD and found.get(each.key) is not None:
            noise = _half_width(found.get(f"{each.key}_ci")), found.get(f"{each.drop}_error")
            yield each.key, Reading(each.label, each.unit, each.decimals, each.sign, found[each.key], *noise)


def _half_width(interval: Sequence[float | None] | None) -> float:
    ends = [end for end in interval or () if end is not None] or [0]
    return (max(ends) - min(ends)) / 2
