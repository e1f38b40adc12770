"""What the quantizer is handed, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from pipeline.model.network import Network
from pipeline.qgraph.backend import Backend
from pipeline.qgraph.plan import Plan
from pipeline.quant.settings import Calibration, Override, Quantization
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.runtime.session import CPU, ExecutionProvider
from pipeline.support.progress import Progress, silent

if TYPE_CHECKING:
    import onnx


class Samples(Protocol):
    """Calibration inputs, loaded on demand from any thread. Every prefix is spread evenly over the labels."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Tensors: ...

    def name(self, index: int) -> str:
        """The file or record, for messages."""

    def group(self, index: int) -> Hashable:
        """The same for samples that are alike by their origin, as the frames of one recording are."""


class Evaluator(Protocol):
    """Runs a candidate on calibration data as its user would, with any state carried.

    `held_back` names the groups of samples that count as unseen.
    """

    @property
    def has_budget(self) -> bool: ...

    def margin(self, model: onnx.ModelProto, held_back: Collection[Hashable]) -> float:
        """The least margin by which it meets the recipe's budgets. Negative is a miss; 1 leaves room for new data."""

    def sqnr(self, model: onnx.ModelProto, held_back: Collection[Hashable]) -> float:
        """Of the worst part of any output, in dB."""


class Cache(Protocol):
    def __call__(self, key: str, compute: Callable[[], Mapping[str, Array]]) -> Mapping[str, Array]:
        """The arrays stored for `key` and these calibration samples, else those that `compute` returns."""


def uncached(key: str, compute: Callable[[], Mapping[str, Array]]) -> Mapping[str, Array]:
    return compute()


@dataclass(frozen=True)
class Request:
    network: Network
    samples: Samples
    backend: Backend
    calibration: Calibration = field(default_factory=Calibration)
    quantization: Quantization = field(default_factory=Quantization)
    overrides: tuple[Override, ...] = ()
    evaluator: Evaluator | None = None
    """Without one, nothing is promoted by measurement."""
    cache: Cache = uncached
    progress: Progress = silent
    jobs: int = 1
    """Threads to use. The result does not depend on it."""
    recordings: int = 0
    """How many the samples are frames of; 0 if each stands alone."""
    execution_provider: ExecutionProvider = CPU


@dataclass(frozen=True)
class TensorReport:
    """One encoded tensor, for the report."""

    name: str
    operator: str
    dtype: str
    range: tuple[float, float]
    """The chosen range."""
    observed: tuple[float, float]
    """The least and greatest value seen; `histogram` spans it in equal bins."""
    histogram: tuple[int, ...]
    sqnr_db: float | None
    """Quantized against float at this tensor, on calibration samples, with all error before it."""


@dataclass(frozen=True)
class Promotion:
    """A tensor or layer kept above 8 bits."""

    name: str
    precision: str
    reason: str


@dataclass(frozen=True)
class Findings:
    """What the user should hear about the plan. Plain values only, so it can be stored as JSON."""

    methods: tuple[str, ...] = ()
    """The methods that were applied, a phrase each."""
    tensors: tuple[TensorReport, ...] = ()
    lifts: tuple[Promotion, ...] = ()
    """What mixed precision promoted."""
    float_operators: tuple[str, ...] = ()
    """Nodes that compute in float, as `name (operator)`."""
    worst_layers: tuple[str, ...] = ()
    """The tensors that cost the outputs most, worst first."""
    int8_layers: int = 0
    """For an ONNX export, a run's result has the count of ONNX Runtime's optimized graph."""
    dynamic_layers: int = 0
    """Those of them whose input is quantized at each inference."""
    weight_only_layers: int = 0
    """Layers that store 8-bit weights, and compute in float."""
    int16_layers: int = 0
    """Layers whose kernels multiply 16-bit activations."""
    layers: int = 0
    budget_reachable: bool = True
    """False where no mixed precision that the recipe allows would meet its budgets."""

    @property
    def census(self) -> str:
        dynamic = f" ({self.dynamic_layers} with dynamic scales)" if self.dynamic_layers else ""
        stored = f", {self.weight_only_layers} with int8 weights and float sums" if self.weight_only_layers else ""
        wide = f", {self.int16_layers} with 16-bit activations" if self.int16_layers else ""
        return f"{self.int8_layers} of {self.layers} layers in int8{dynamic}{wide}{stored}"


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    findings: Findings
