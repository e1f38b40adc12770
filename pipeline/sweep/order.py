"""What a worker is asked to do for one job, and what it answers. Both travel as JSON."""

import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline import __version__
from pipeline.engine.digest import digest
from pipeline.support.errors import Problem
from pipeline.sweep.grid import job_name
from pipeline.sweep.rows import Row, Status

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
    cache_folder: Path
    cache_limit: int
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

    def gate_file(self) -> Path:
        """One for each machine, and in the cache if possible, so that sweeps side by side also take turns."""
        name = f".gate-{digest(socket.gethostname())[:12]}"
        if self.cache:
            with suppress(OSError):
                self.cache_folder.mkdir(parents=True, exist_ok=True)
                (self.cache_folder / name).open("ab").close()
                return self.cache_folder / name
        return self.sweep_folder / JOBS / name

    def failure(self, status: Status, reason: str) -> "Answer":
        return Answer(Row(self.values, status, reason))


@dataclass(frozen=True)
class Answer:
    row: Row | None
    """None where the job has run out of patience."""
    resumed: bool = False
    wrong_call: tuple[Problem, ...] = ()
    """Faults that no job of this sweep could escape, such as a misspelt name."""
