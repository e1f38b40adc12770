"""The [sp] section: the size that stimuli must have after every transformation."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt

from pipeline.recipe.graph import Graph, Node
from pipeline.recipe.sections.registry import Role, Section, keys, section
from pipeline.recipe.spec import Shape, Spec
from pipeline.support.errors import Problem, SectionError

log = logging.getLogger(__name__)


class Layout(StrEnum):
    CHW = "CHW"
    HWC = "HWC"


class SampleRange(StrEnum):
    UNIT = "Unit"
    INTEGER = "Integer"


@keys
class ProviderConfig(Section):
    """The keys of the section that the provider's ConfigSection names."""

    # These shape spikes, which N2D2's `[env]` makes only for spiking networks.
    IGNORED_KEYS: ClassVar[tuple[str, ...]] = ("StimulusType", "DiscardedLateStimuli", "Period*", "MaxFrequency")

    data_signed_mapping: bool = False
    """End 8-bit data as (x - 128) / 128 and 16-bit data likewise, instead of in 0..1."""
    quantization_levels: NonNegativeInt = 0
    """Round every stimulus to this many levels, which end in 0..1; 0 leaves it as it is."""
    quantization_min: float = 0.0
    """The value of the lowest level."""
    quantization_max: float = 1.0
    """The value of the highest level."""

    def __post_init__(self) -> None:
        if self.quantization_levels == 1:
            raise SectionError("QuantizationLevels", "one level leaves no signal", fix="use 2 or more, or 0 for none")
        if self.quantization_levels and not self.quantization_min < self.quantization_max:
            raise SectionError("QuantizationMax", "QuantizationMax must be above QuantizationMin")


@section()
class Provider(Section):
    """What the model is fed. Its size is the one after all transformations: the provider itself never resizes.

    Data that is still of integer type after the last transformation is divided by its type's largest value, unless the
    model takes integers. The keys DataSignedMapping, QuantizationLevels, QuantizationMin and QuantizationMax go in the
    ConfigSection.
    """

    ROLE: ClassVar[Role] = Role.PROVIDER
    IGNORED_KEYS: ClassVar[tuple[str, ...]] = ("TargetSize*",)  # Of training targets.

    size: tuple[PositiveInt, ...] = ()
    """Columns, rows and channels: the reverse of ONNX's order. `Size=8000 1 1` feeds (N, 1, 8000)."""
    size_x: PositiveInt | None = None
    """Columns, instead of Size."""
    size_y: PositiveInt | None = None
    """Rows, with SizeX."""
    size_d: Annotated[int, Field(ge=0, le=1)] | None = None
    """Depth, with SizeX. Only 1 is supported; feed volumes from a tensor database."""
    nb_channels: PositiveInt | None = None
    """Channels, with SizeX and SizeY; 1 by default. Alone, it declares the channels of stimuli whose size varies."""
    shape: tuple[int, ...] = ()
    """Instead of Size: the sizes in ONNX's order, without the batch. -1 is a size that varies."""
    layout: Layout = Layout.CHW
    """Whether channels come first, as planes, or last."""
    batch_size: PositiveInt = 1
    """How many stimuli are handled at a time. It changes no result."""
    sample_range: SampleRange = SampleRange.UNIT
    """Unit reads audio as -1..1. Integer gives PCM its raw values, such as -32768..32767, as N2D2 does."""
    config_section: str = ""
    """The name of a section with further keys, such as DataSignedMapping."""
    composite_stimuli: bool = False
    """Accepted for N2D2's recipes. It concerns label masks, which are not read."""
    cache_path: str = ""
    """Accepted for N2D2's recipes. Stimuli are cached by content, in the folder that QUANTINI_CACHE names."""

    def __post_init__(self) -> None:
        forms = [key for key, given in (("Size", self.size), ("Shape", self.shape), ("SizeX", self.size_x)) if given]
        if (self.size or self.shape) and not self.size_x and (self.size_y or self.nb_channels):
            forms.append("SizeY" if self.size_y else "NbChannels")
        if len(forms) > 1:
            raise SectionError(forms[1], f"{forms[0]} and {forms[1]} both declare the size", fix="keep one of them")
        if bool(self.size_x) != bool(self.size_y):
            given, missing = ("SizeX", "SizeY") if self.size_x else ("SizeY", "SizeX")
            raise SectionError(given, f"{given} needs {missing}", fix=f"add {missing}; a waveform has SizeY=1")
        if len(self.size) > 3:
            message = f"Size has {len(self.size)} values, but takes columns, rows and channels"
            raise SectionError("Size", message, fix="leave out the batch, or use Shape for ONNX's order")
        if any(size == 0 or size < -1 for size in self.shape):
            raise SectionError("Shape", "sizes are positive, or -1 where they vary")


@dataclass(frozen=True)
class Declaration:
    """The provider's keys, whichever way they were written."""

    node: Node[Any] | None
    provider: Provider
    config: ProviderConfig

    @property
    def name(self) -> str:
        return self.node.name if self.node else "sp"

    @property
    def key(self) -> str:
        provider = self.provider
        return "Size" if provider.size else "SizeX" if provider.size_x else "Shape" if provider.shape else ""

    @property
    def frame(self) -> Shape | None:
        """The (rows, columns, channels) that Size, or SizeX and SizeY, declare."""
        provider = self.provider
        if provider.size:
            columns, rows, channels = (*provider.size, 1, 1)[:3]
            return rows, columns, channels
        return (provider.size_y, provider.size_x, provider.nb_channels or 1) if provider.size_x else None

    @property
    def shape(self) -> Shape | None:
        """The declared output, in ONNX's order."""
        if self.frame:
            return self.laid_out(self.frame)
        return tuple(None if size < 0 else size for size in self.provider.shape) or None

    def laid_out(self, frame: Shape) -> Shape:
        return frame if self.provider.layout is Layout.HWC else (frame[2], frame[0], frame[1])

    def wanted(self, model_inputs: Mapping[str, Spec] | None) -> Mapping[str, Spec]:
        """What raw bytes are taken for, batch axis included."""
        inputs = model_inputs or {"stimuli": Spec(())}
        if self.shape is None or len(inputs) > 1:
            return model_inputs or {}
        return {name: Spec((1, *self.shape), spec.dtype) for name, spec in inputs.items()}

    def problem(self, message: str, *, fix: str = "", notes: tuple[str, ...] = (), key: str = "") -> Problem:
        """A problem on the line that declares the size, or on `key`'s."""
        if self.node is None:
            return Problem(message, notes=notes, fix=fix)
        return self.node.problem(key or self.key or "NbChannels", message, fix=fix, notes=notes)


def declare(graph: Graph) -> Declaration:
    node = graph.single(Role.PROVIDER)
    provider = node.config if node else Provider()
    if provider.cache_path:
        log.warning("CachePath is not used: stimuli are cached by content, so that they cannot go stale")
    name = provider.config_section
    return Declaration(node, provider, graph.extra_section(name, ProviderConfig).config if name else ProviderConfig())
