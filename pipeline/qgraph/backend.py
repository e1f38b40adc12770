"""How a backend describes itself to the quantizer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum


class Compute(StrEnum):
    """A node's precision."""

    INT8 = "int8"
    INT16 = "int16"
    """16-bit activations, and weights of up to 8 bits."""
    DYNAMIC = "dynamic int8"
    """Its input is quantized at each inference, by the range that it has then."""
    WEIGHT_ONLY = "weight-only"
    """Float arithmetic on weights that are stored as integers."""
    FLOAT16 = "float16"
    FLOAT = "float32"


class Form(StrEnum):
    FLOAT_RESULT = "float result"
    """Its integer kernel can give floats, so that a last result need not be rounded."""
    INTEGER_ROWS = "integer rows"
    """A Softmax or a normalization can stay between integer layers."""
    INTEGER_RESULT = "integer result"
    """Its integer kernel gives only integers, so that even a classifier's last result is rounded."""
    SAME_ENCODING = "same encoding"
    """Its integer kernel does not rescale, so its result has the encoding of its operands."""
    FOLDED_WEIGHTS = "folded weights"
    """Integer weights can be turned to floats once, when the model is loaded."""
    BIAS_APART = "bias apart"
    """A bias that follows must be spelt as a Sub: with an Add, the runtime makes one float operator of the two."""
    HOST_SUMS = "host sums"
    """It runs on this CPU's ONNX Runtime kernels, whose sums may saturate where a device's do not."""
    PAIRED_SUMS = "paired sums"
    """Its 8-bit kernel is quicker where no two weights that meet neighbouring inputs sum past `PAIR_LIMIT`."""


@dataclass(frozen=True)
class Kernels:
    """What a backend has for one operator."""

    costs: Mapping[Compute, float] = field(default_factory=dict)
    """Each precision, and roughly its time against the operator's in float."""
    forms: tuple[Form, ...] = ()
    fixed_range: tuple[float, float] | None = None
    """Where its integer kernel fixes the result's encoding: from its lowest level to one step past its highest."""


@dataclass(frozen=True)
class Backend:
    """Exports whose backends are equal share a plan."""

    operators: Mapping[str, Kernels] = field(default_factory=dict)
    others: Kernels = field(default_factory=Kernels)
    """For every operator that is not listed."""
    tables: bool = True
    """Whether a chain of pointwise operators is rounded only at its ends. If not, each is a kernel of its own."""
    symmetric_16_bits: bool = False
    """Whether 16-bit activations must have a zero point of 0."""

    def kernels(self, operator: str) -> Kernels:
        return self.operators.get(operator, self.others)

    def has(self, operator: str, what: Compute | Form) -> bool:
        kernels = self.kernels(operator)
        return what in kernels.costs or what in kernels.forms

    def has_layers(self, what: Compute | Form) -> bool:
        return self.has("Conv", what) and self.has("Gemm", what)

    @property
    def precision(self) -> Compute:
        """The narrowest that its layers have, by which an export is known."""
        return next((each for each in (Compute.INT8, Compute.FLOAT16) if self.has_layers(each)), Compute.FLOAT)

    def without(self, *what: Compute | Form) -> Backend:
        def reduced(kernels: Kernels) -> Kernels:
            costs = {key: cost for key, cost in kernels.costs.items() if key not in what}
            return replace(kernels, costs=costs, forms=tuple(form for form in kernels.forms if form not in what))

        operators = {name: reduced(each) for name, each in self.operators.items()}
        return replace(self, operators=operators, others=reduced(self.others))


ANY_PRECISION = Kernels({Compute.INT8: 0.5, Compute.INT16: 1.0, Compute.WEIGHT_ONLY: 1.0, Compute.FLOAT: 1.0})
