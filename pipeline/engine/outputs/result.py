"""What a run found. `metrics.json` is a RunResult, field for field, plus `format` and `passed`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from pydantic import Field

from pipeline.engine.outputs.folder import recover
from pipeline.quant.request import Findings
from pipeline.recipe.spec import Array
from pipeline.runtime.latency import Latency
from pipeline.support.formats import Format, from_json, to_json
from pipeline.targets.figures import without_media

METRICS = Format("metrics.json", 1)
FLOAT = "float"
"""What the float model is called beside the exports."""

Json: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class DataSummary:
    counts: Mapping[str, int]
    """Samples in Learn, Validation and Test."""
    labels: tuple[str, ...]
    calibration_set: str
    calibration_samples: int
    scoring_set: str
    scored_samples: int
    held_out: bool
    """False where the scored samples also calibrated, so that every figure flatters."""


@dataclass(frozen=True)
class GraphNode:
    """A section that data flows through, and what comes out of it."""

    section: str
    description: str
    size: str
    """Shape, type and sample rate; empty where nothing comes out."""
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Scores:
    """The float model, or an export loaded back from its files, on the scored samples."""

    bytes: int | None = None
    """The size of the model's file."""
    latency: Latency | None = None
    outputs: Mapping[str, Json] = field(default_factory=dict)
    """By tensor: `sqnr_db` and `agreement` against the float model. Empty for the float model itself."""
    targets: Mapping[str, Json] = field(default_factory=dict)
    """By Target section: `float`, `export` and `comparison`, which `targets.figures` turns into rows.

    For the float model, its own figures alone, and their `metrics`.
    """


@dataclass(frozen=True, kw_only=True)
class ExportResult(Scores):
    type: str
    """The section's Type."""
    precision: str
    """int8, float16 or float32."""
    path: str
    """The model's file, else the export's folder, from the run's folder."""
    scored: bool
    """False where nothing here can run the export."""
    facts: Json = field(default_factory=dict)
    """What the exporter found in its own folder, such as RAM and flash."""
    quantization: Findings | None = None
    """Of its own plan, where that is not the run's first."""


@dataclass(frozen=True)
class Budget:
    """One budget, for one export and one output or Target, on one set of samples."""

    key: str
    """Such as MinSqnr or MaxAccuracyDrop."""
    export: str
    subject: str
    """The output or Target."""
    data: str
    """`calibration`, or `scored` for the scored samples."""
    wanted: float
    got: float | None
    """None where the data gave nothing to measure, which is a miss."""
    met: bool
    unit: str = ""


@dataclass(frozen=True)
class Exhibit:
    """A scored sample, for the report to show or play."""

    name: str
    path: Path | None
    """Its file, where it has one of its own."""
    stimulus: Array
    """What the model's first input was fed, without the batch axis."""
    sample_rate: float | None
    """Of `stimulus`, where that is a waveform."""
    upright: bool = True
    """Whether a photo is turned by its EXIF tag."""


@dataclass(frozen=True)
class RunResult:
    recipe: str
    """The recipe's file name."""
    data: DataSummary
    graph: tuple[GraphNode, ...]
    float: Scores
    exports: Mapping[str, ExportResult]
    quantization: Findings
    budgets: tuple[Budget, ...] = ()
    verify: Mapping[str, Json] = field(default_factory=dict)
    """By the NAME of `[verify.NAME]`; each has `first_divergence`."""
    failures: tuple[str, ...] = ()
    """Every missed budget, limit and verification, a sentence each."""
    notices: tuple[str, ...] = ()
    reproduced: bool | None = None
    """Whether the run gave the bytes of a locked manifest; None if there was none."""
    folder: Annotated[Path | None, Field(exclude=True)] = None
    """Where the run's files are; None if it wrote none. Not in metrics.json."""
    exhibits: Annotated[tuple[Any, ...], Field(exclude=True)] = field(default=(), repr=False, compare=False)
    """While the report is rendered, an Exhibit for a few changed samples, else the first ones. Not in metrics.json."""

    @property
    def passed(self) -> bool:
        """Whether every budget, limit and verification was met; `quantini run` exits 1 if not."""
        return not self.failures

    def to_json(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return {"format": METRICS.version, "passed": self.passed} | dict(to_json(RunResult, self))


def read_result(folder: Path) -> RunResult:
    """The result of the run that wrote `folder`."""
    recover(folder)
    path = folder / METRICS.file
    return from_json(RunResult, METRICS.read(path) | {"folder": folder}, path)


def without_clips(result: RunResult) -> RunResult:
    """The result less the audio and pictures that only a page can show."""
    exports = {
        name: replace(each, targets={key: without_media(dict(found)) for key, found in each.targets.items()})
        for name, each in result.exports.items()
    }
    return replace(result, exports=exports)
