"""What the engine asks of an exporter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from pipeline import __version__
from pipeline.data.transformation import Transformation
from pipeline.model.chain.links import Chain, Stage
from pipeline.model.network import Network
from pipeline.model.streaming.stream import Framing
from pipeline.qgraph.backend import Backend
from pipeline.qgraph.plan import Plan
from pipeline.quant.settings import Override, Quantization
from pipeline.recipe.sections.registry import Role, Section
from pipeline.recipe.spec import Array, Spec
from pipeline.runtime.base import Runner, Tensors
from pipeline.runtime.session import CPU, ExecutionProvider
from pipeline.support.errors import SectionError


@dataclass(frozen=True)
class FrontEnd:
    """The Test set's path from a decoded file to the provider's output."""

    source: Spec
    steps: tuple[tuple[str, Transformation], ...]
    """Section names and their transformations, in running order."""
    channels_last: bool = False
    """Whether the provider delivers (rows, columns, channels) and not planes."""
    sample_scale: float = 1.0
    """What decoded audio in -1..1 is multiplied by before the first step."""
    obstacle: str = ""
    """Why the steps do not tell the whole story, such as channel transformations; empty when they do."""
    framing: Framing | None = None
    """How the provider's output is cut, for a model that is run along it."""


@dataclass(frozen=True)
class Context:
    """What an exporter may use beside the plan. A run stores it, so that exports can be written without the data."""

    front_end: FrontEnd | None = None
    labels: tuple[str, ...] = ()
    """Names by output index, where a Target gives them."""
    examples: tuple[Tensors, ...] = ()
    """A few calibration inputs, for an export that `SHIPS_SAMPLES`."""
    release: str = __version__
    """Of the Quantini that made the plan, for files that name their producer."""
    chain: Chain | None = None
    """What follows the provider, where that is more than one model that reads it."""
    initial_state: Mapping[str, Array] = field(default_factory=dict)
    """The state inputs that do not start at zero. An export that keeps its state inside must start it so."""


@dataclass(frozen=True)
class Assessment:
    """What an exporter found when it inspected or ran its own folder."""

    facts: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for `metrics.json`."""
    failures: tuple[str, ...] = ()
    """Missed limits and failed verifications. Any of them makes the run exit 1."""
    notices: tuple[str, ...] = ()


class Exporter(Section):
    """An `[export.NAME]` section."""

    ROLE: ClassVar[Role] = Role.EXPORT
    SHIPS_SAMPLES: ClassVar[bool] = False
    SHIPS_LABELS: ClassVar[bool] = False

    def backend(self) -> Backend:
        """What the quantizer may use in this export's plan."""
        raise NotImplementedError

    def for_stages(self, stages: tuple[Stage, ...]) -> "Exporter | None":
        """What exports a chain of several stages as a whole. None gives each stage a folder of its own."""
        return None

    def check(
        self, network: Network, quantization: Quantization, overrides: Sequence[Override], context: Context
    ) -> list[SectionError]:
        """Everything that would stop this export, found before calibration. Notices go to the log."""
        return []

    def write(self, plan: Plan, context: Context, folder: Path) -> None:
        """Fill the empty `folder`. The bytes depend on the arguments' content alone, on any CPU."""
        raise NotImplementedError

    def load(
        self, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str] = (), on: ExecutionProvider = CPU
    ) -> Runner | None:
        """The written export, run as its user would, or None where nothing here can run it.

        The runner takes and returns floats, and also returns those `probes` that it can reach.
        `on` is for an export that ONNX Runtime runs. Build products go in `scratch`, never in `folder`.
        """
        return None

    def assess(self, plan: Plan, folder: Path, runner: Runner | None, samples: Sequence[Tensors]) -> Assessment:
        """Sizes, limits and self-checks. `samples` are the scored inputs, loaded on demand."""
        return Assessment()

    def same_outputs(self, plan: Plan, folder: Path, scratch: Path, earlier: Mapping[str, Path]) -> tuple[bool, str]:
        """Whether `folder` is known to compute what another release's files of this plan did, and a clause on that."""
        return False, "whether they compute the same is not known"

    def artifact(self, folder: Path) -> Path | None:
        """The model file, where the export has one."""
        return None

    def size(self, folder: Path) -> int | None:
        """The bytes that are reported."""
        artifact = self.artifact(folder)
        return artifact.stat().st_size if artifact else None
