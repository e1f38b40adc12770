"""The keys that databases share, and the base class for a plug-in's own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from pipeline.data.items import Entry, Header, Kind, Reader, Split, Window, as_frame, frame_header
from pipeline.data.partition import Drawer, Shares, partition
from pipeline.data.readers import FileReader
from pipeline.recipe.sections.registry import Role, Section, keys
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import DataError, QuantiniError, SectionError

__all__ = ["Database", "Entry", "Split"]

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seconds = Annotated[float, Field(gt=0, le=86400)]


class OnError(StrEnum):
    STOP = "Stop"
    SKIP = "Skip"


class Convention(StrEnum):
    QUANTINI = "Quantini"
    N2D2 = "N2D2"


class WindowTail(StrEnum):
    DROP = "Drop"
    PAD = "Pad"


@dataclass(frozen=True)
class Opening:
    """What a database is told when it is opened."""

    inputs: Mapping[str, Spec] = field(default_factory=dict)
    """The tensors that the recipe wants, batch axis included."""
    written_path: str = ""
    """`DataPath` before it was resolved, which is what N2D2's masks match."""


@dataclass(frozen=True)
class Listing:
    entries: Sequence[Entry]
    reader: Reader
    labels: Sequence[str] = ()
    """Labels whose ids the data set itself fixes."""
    by_appearance: bool = False
    """Whether labels are numbered as they first occur. Else names are sorted, and numbers are their own ids."""


@keys
class BaseDatabase(Section):
    """The keys of every database."""

    ROLE: ClassVar[Role] = Role.DATABASE
    CARRIED: ClassVar[tuple[str, ...]] = ("convention", "random_partitioning", "seed", "on_error")
    """The fields that a LoadMore section inherits."""

    convention: Convention = Convention.QUANTINI
    """N2D2 lists data as N2D2 does: labels get ids as they first occur, stray files take one and empty folders none,
    every label is divided by the smallest one's count, and EXIF rotation is ignored."""
    random_partitioning: bool = True
    """Draw the sets at random, from Seed. With 0, each set takes the head of what is left."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 1
    """The seed of the draw. It picks the same files as N2D2's `-seed`."""
    default_label: str = ""
    """A label that takes id 0, whether or not any stimulus has it."""
    on_error: OnError = OnError.STOP
    """What an unusable file does: stop the run, or be skipped and listed."""
    test_samples: Annotated[int, Field(ge=-1)] = -1
    """Keep only this many of the Test set, spread over the labels, for a quick look; -1 keeps all."""
    private: bool = False
    """Keep every sample out of the results: the report, `exports.zip`, vendors' input files and reproducers."""
    load_in_memory: bool = False
    """Accepted for N2D2's recipes. Data is always read as it is needed."""

    @property
    def as_n2d2(self) -> bool:
        return self.convention is Convention.N2D2

    def file_reader(self) -> FileReader:
        return FileReader(upright=not self.as_n2d2)

    def open(self, opening: Opening) -> Listing:
        raise NotImplementedError

    def divide(self, entries: Sequence[Entry], labels: Sequence[str], drawer: Drawer) -> dict[Split, list[Entry]]:
        """Each set's entries. `labels` are all those known so far, by id."""
        raise NotImplementedError


@keys
class PartitionedDatabase(BaseDatabase):
    """The keys of the databases that Learn, Validation and Test divide."""

    learn: Amount = 0
    """The share of each label that goes to Learn."""
    validation: Amount = 0
    """The share of each label that goes to Validation, the set that calibrates."""
    test: Amount | None = None
    """The share for Test; by default the rest. As in N2D2, whatever is left over joins Test too."""
    per_label_partitioning: bool = True
    """Divide each label on its own. With 0, Learn, Validation and Test are counts, drawn from one pool."""
    equiv_label_partitioning: bool | None = None
    """Take the shares of the smallest label's count, so that Learn and Validation hold as many of each label. By
    default 0, or 1 under Convention=N2D2."""
    load_more: str = ""
    """A further section with the same keys and no Type, whose data is divided on its own and added."""

    def __post_init__(self) -> None:
        total = self.learn + self.validation + (self.test or 0)
        if self.per_label_partitioning and total > 1 + 1e-9:
            key = "Test" if self.test else "Validation" if self.validation else "Learn"
            raise SectionError(
                key,
                f"the shares of Learn, Validation and Test add up to {total:g}, which is more than 1",
                fix="give shares such as Learn=0.6 and Validation=0.2, or set PerLabelPartitioning=0 to give counts",
            )
        for key, value in (("Learn", self.learn), ("Validation", self.validation), ("Test", self.test or 0)):
            if not self.per_label_partitioning and value != int(value) and not self.as_n2d2:
                message = f"with PerLabelPartitioning=0, {key} is a count of stimuli, but it is {value:g}"
                raise SectionError(key, message, fix=f"give {key} a whole number, or remove PerLabelPartitioning")

    def divide(self, entries: Sequence[Entry], labels: Sequence[str], drawer: Drawer) -> dict[Split, list[Entry]]:
        equal = self.as_n2d2 if self.equiv_label_partitioning is None else self.equiv_label_partitioning
        shares = Shares(self.learn, self.validation, self.test, self.per_label_partitioning, equal)
        return partition(entries, labels, shares, drawer)


@keys
class Database(PartitionedDatabase):
    """A database of files. A plug-in overrides `entries`, and `read` too if its data is not in formats read here."""

    CARRIED: ClassVar[tuple[str, ...]] = (*BaseDatabase.CARRIED, "window_duration", "window_hop", "window_tail")

    window_duration: Seconds | None = None
    """Cut each recording into windows of this many seconds. All windows of a recording stay in one set."""
    window_hop: Seconds | None = None
    """Seconds from the start of one window to the start of the next; by default WindowDuration."""
    window_tail: WindowTail = WindowTail.DROP
    """Drop a last, incomplete window, or pad it with silence. A recording shorter than one window is always padded."""

    def entries(self) -> Iterable[Entry]:
        """Every stimulus, in a repeatable order. Named labels are sorted, and numbered ones are their own ids."""
        raise NotImplementedError

    def read(self, entry: Entry) -> tuple[Array, float | None]:
        """A vector, a matrix or (rows, columns, channels), with its sample rate if it is a waveform."""
        header, (frame,) = self.file_reader().read(entry)
        return frame, header.specs[0].sample_rate

    def open(self, opening: Opening) -> Listing:
        reads_files = type(self).read is Database.read
        reader = self.file_reader() if reads_files else _PluginReader(self)
        return Listing(list(self.entries()), reader, by_appearance=self.as_n2d2)


class _PluginReader(Reader):
    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, entry: Entry, window: Window | None = None) -> tuple[Header, tuple[Array, ...]]:
        try:
            array, sample_rate = self._database.read(entry)
        except QuantiniError:
            raise
        except Exception as error:  # A plug-in may raise anything.
            raise DataError(f"{self._database.TYPE} cannot read {entry.name}: {error!r}") from error
        frame = as_frame(np.asarray(array), entry.name)
        if window:
            frame = frame[:, window[0] : sum(window)]
        return frame_header(Kind.AUDIO if sample_rate else Kind.MATRIX, frame, sample_rate), (frame,)

    def header_cost(self, entry: Entry) -> int:
        return 1000


def require(path: Path, key: str, *, folder: bool) -> None:
    """Raises SectionError unless `path` is a folder, or a file."""
    wanted, other = ("folder", "file") if folder else ("file", "folder")
    try:
        if path.is_dir() if folder else path.is_file():
            return
        problem = f"{path} is a {other}, not a {wanted}" if path.exists() else f"the {wanted} {path} does not exist"
    except OSError as error:
        problem = f"cannot reach {path}: {error.strerror}"
    raise SectionError(key, problem, fix=f"point {key} at the {wanted}; a relative path starts at the recipe's folder")
