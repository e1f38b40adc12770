"""What a worker is asked to do for one job, and what it answers. Both travel as JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline import __version__
from pipeline.engine.sweep.grid import job_name
from pipeline.engine.sweep.rows import Row, Status
from pipeline.errors import Problem

JOBS = "jobs"


@dataclass(frozen=True, kw_only=True)
class Order:
    recipe: Path
    values: Mapping[str, str]
    overrides: Mapping[str, str]
    """The `--set` arguments, which all jobs share."""
    plugins: tuple[Path, ...]
    sweep_folder: Path
    directory: Path
    """The caller's working directory."""
    environment: Mapping[str, str]
    """The caller's cache settings."""
    cache: bool
    allow_commands: bool
    latency: bool
    timeout: float
    patience: float
    """The seconds that the job waits for a quiet machine before it asks to be run again later; 0 is no limit."""
    version: str = __version__

    @property
    def folder(self) -> str:
        return f"{JOBS}/{job_name(self.values)}"

    def failure(self, status: Status, reason: str) -> "Answer":
        return Answer(Row(self.values, status, reason))


@dataclass(frozen=True)
class Answer:
    row: Row | None
    """None where the job has run out of patience."""
    resumed: bool = False
    wrong_call: tuple[Problem, ...] = ()
    """Faults that no job of this sweep could escape, such as a misspelt name."""
