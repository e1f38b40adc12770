"""How a run is carried out. Only the execution provider can change an export's bytes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from pipeline.engine.outputs.result import RunResult
from pipeline.runtime.session import CPU, ExecutionProvider
from pipeline.support.progress import Progress, silent


class Timing(Enum):
    CACHED = "cached"
    """Time the models unless the same ones were timed before on this CPU."""
    FRESH = "fresh"
    NONE = "none"


@dataclass(frozen=True, kw_only=True)
class Options:
    out: Path | None = None
    """The output folder; `runs/<recipe name>` if None."""
    jobs: int | None = None
    """Worker threads; one for each core if None."""
    cache: bool = True
    allow_commands: bool = False
    locked: Path | None = None
    """A manifest that the run must reproduce."""
    execution_provider: ExecutionProvider = CPU
    latency: Timing = Timing.CACHED
    progress: Progress = silent
    explain: Callable[[Sequence[str]], object] | None = lambda lines: None
    """Is told which tasks came from the cache, and why the others did not. None keeps no history for that."""
    render: Callable[[RunResult], str] | None = None
    """Makes `report.html`. None writes no page."""
