"""One side of a comparison, whatever it was read from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.sweep.rows import Measurement


@dataclass(frozen=True)
class Entry:
    """A job, a run or a row."""

    values: Mapping[str, str]
    """What tells it from the others: the varied values, or a table's other columns."""
    exports: Mapping[str, Measurement] = field(default_factory=dict)
    failure: str = ""
    """Why it has no figures."""
    size: float | None = None
    """The float model's bytes, or whatever a table gives as a size."""
    basis: str = ""
    """Equal where the float model and the scored samples are."""
    folder: Path | None = None
    """Of its run."""


@dataclass(frozen=True)
class Side:
    path: Path
    entries: Sequence[Entry]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for entry in self.entries for name in entry.values))
