"""What the engine asks of a Target."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeAlias

from pydantic.alias_generators import to_snake

from pipeline.data.placement import Placement
from pipeline.model.parts import Part
from pipeline.model.streaming.stream import Framing
from pipeline.recipe.sections.registry import Role, Section
from pipeline.recipe.spec import Spec, format_shape
from pipeline.runtime.base import Tensors
from pipeline.support.errors import SectionError
from pipeline.targets.budget import Verdict
from pipeline.targets.metric import Metric

Json: TypeAlias = dict[str, Any]

MODEL_INPUT = ""
"""In `other_tensors`, what the model of the section's own tensor is fed."""


class Item(Protocol):
    """The sample or recording that is being scored."""

    @property
    def name(self) -> str: ...

    @property
    def label(self) -> int:
        """The label's id; -1 is none."""

    @property
    def path(self) -> Path | None: ...

    @property
    def window(self) -> tuple[int, int] | None:
        """The first sample and the length, where this is a piece of the recording at `path`."""

    @property
    def truth(self) -> Any:
        """What the database knows beyond a label, such as boxes; else None."""


def _nowhere(item: Any) -> None:
    return None


@dataclass(frozen=True)
class Site:
    """Where a Target sits: the tensor that it reads, and what is known about the data."""

    section: str
    tensor: str
    spec: Spec
    """The tensor for one sample, or one frame, with its batch axis."""
    labels: tuple[str, ...] = ()
    """The database's label names by id."""
    sample_rate: float | None = None
    """Of the waveform that the model is fed, where it is fed one."""
    framing: Framing | None = None
    """Set for a streaming model, whose tensors reach a Target with one more axis in front: the frames."""
    items: Sequence[Item] = ()
    """What will be scored, so that a missing reference or annotation file is found before calibration."""
    parts: tuple[Part, ...] = (Part(""),)
    frame_seconds: float | None = None
    """The time from one frame's tensor to the next, where the recipe shows it."""
    overhang: tuple[float, float] = (0, 0)
    """For features: the seconds from the start of a frame's hop to the frame's own start, and from end to end."""
    seconds: float | None = None
    """The length of the waveform behind the tensor, where all have the same."""
    follows_files: bool = False
    """Whether the samples are audio files, and nothing on the way here crops or pads them."""
    shifted_by: str = ""
    """The section of a step that moves samples in time, so that they no longer lie where they do in the files."""
    others: Mapping[str, "Site"] = field(default_factory=dict)
    """The further tensors that the Target reads, by the key that names each."""
    placement: Callable[[Any], Placement | None] = _nowhere
    """Where an item's pixels lie in the model's input; None if it is no image. May raise DataError."""

    @property
    def tensors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.tensor, *(each.tensor for each in self.others.values()))))

    @property
    def labelled(self) -> bool:
        # Files that lie directly in DataPath share the label "", which says nothing about them.
        return any(self.labels)

    @property
    def channel_axis(self) -> int | None:
        """Counted from the end, where the graph shows it."""
        axes = {part.channel_axis for part in self.parts if part.traced} - {None}
        return axes.pop() if len(axes) == 1 else None

    @property
    def described(self) -> str:
        return f"tensor {self.tensor} ({format_shape(self.spec.shape)})"

    def without_data(self) -> "Site":
        """What the model and the recipe alone decide."""
        others = {key: each.without_data() for key, each in self.others.items()}
        return replace(self, items=(), placement=_nowhere, others=others)

    def mixed_kinds(self) -> list[SectionError]:
        """An error if no one figure could speak for the whole tensor."""
        scores = [part.name for part in self.parts if part.probability]
        others = [part.name for part in self.parts if not part.probability]
        if not (scores and others):
            return []
        problem = (
            f"{self.described} joins probabilities ({scores[0]}) and other values ({others[0]}), as a box head does"
        )
        fix = f"use Type=TargetBoxes, put the Target on one of them, as in [{scores[0]}.Target], or remove it"
        return [SectionError("", problem, fix=fix)]


class Accumulator(Protocol):
    """Running totals for one Target and one export."""

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        """Count one sample. `expected` holds the float model's `site.tensors` by name, and `actual` the export's."""

    def result(self) -> Json:
        """`float` and `export` hold each one's own figures, and `comparison` those of the pair."""


class Target(Section):
    """A `[TENSOR.Target]` section."""

    ROLE: ClassVar[Role] = Role.TARGET
    STEERS: ClassVar[bool] = False
    """Whether the quantizer follows `like_sqnr` where no budget is set."""

    def metrics(self) -> Sequence[Metric]:
        """What a result may hold, most telling first."""
        raise NotImplementedError

    def accumulator(self, site: Site) -> Accumulator:
        """Fresh totals, for a site that has passed `check`."""
        raise NotImplementedError

    def other_tensors(self) -> Mapping[str, str]:
        """What it reads beside the tensor in the section's name: each key, and the tensor that it names."""
        return {}

    def check(self, site: Site) -> list[SectionError]:
        """Every reason why this Target cannot score `site`. Notices go to the log."""
        return []

    def class_names(self, site: Site) -> tuple[str, ...]:
        """Names by output index, where the Target knows them."""
        return ()

    def measures_accuracy(self, site: Site) -> bool:
        """Whether results hold the `accuracy_drop` that MaxAccuracyDrop bounds."""
        return False

    def symptoms(self, result: Json) -> list[str] | None:
        """A floor of its own: each way in which `result` is too poor to pass where no budget is set.

        It stands in for the usual floor on the Target's tensors. None leaves them to that.
        """
        return None

    def like_sqnr(self, result: Json) -> float | None:
        """How near `result` is to the Target's own floor, as the SQNR that would be as near to the usual one."""
        return None

    def doubts(self, result: Json) -> list[str]:
        """Warnings that the float model's own figures give cause for."""
        return []

    def is_list(self, site: Site) -> bool:
        """Whether the tensors list findings, whose rows may come in any order, so that they have no SQNR."""
        return False

    def budgets(self) -> Mapping[str, float]:
        """The budgets set in this section, by key."""
        keys = (key for each in self.metrics() for key in (each.budget, each.drop_budget) if key)
        return {key: limit for key in keys if (limit := getattr(self, to_snake(key))) is not None}

    def verdicts(self, site: Site, result: Json) -> list[Verdict]:
        """How `result` stands against `budgets`."""
        judges = {each.budget: each.verdict for each in self.metrics()}
        judges |= {each.drop_budget: each.drop_verdict for each in self.metrics()}
        return [judges[key](site.section, limit, result) for key, limit in self.budgets().items()]


@dataclass(frozen=True)
class Bound:
    """A Target at its site."""

    target: Target
    site: Site
