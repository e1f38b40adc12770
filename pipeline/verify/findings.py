"""What a verification can find, as a sentence and as JSON."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import onnx

from pipeline.quant.float16.ranges import LARGEST
from pipeline.runtime.base import Tensors
from pipeline.verify.difference import Difference


class Cause(StrEnum):
    NODE = "node"
    """The node is wrong on its own."""
    CONTEXT = "context"
    """It is right on its own, and wrong inside the model."""
    DRIFT = "drift"
    """Errors that are each within tolerance add up."""


@dataclass(frozen=True)
class Reproducer:
    model: onnx.ModelProto
    inputs: Tensors
    expected: Tensors
    actual: Tensors
    """Empty where the runtime gave no result."""


@dataclass(frozen=True)
class Finding:
    runtime: str
    kind: str
    """divergence, crash, hang, refusal, leak, blank, constant or non-finite."""
    message: str
    size: str = ""
    tensor: str | None = None
    operator: str | None = None
    cause: Cause | None = None
    difference: Difference | None = None
    reproducer: Reproducer | None = None

    def as_json(self, message: str, reproducer: str | None) -> dict[str, Any]:
        facts: dict[str, Any] = {"runtime": self.runtime, "kind": self.kind, "message": message, "size": self.size}
        facts |= {"tensor": self.tensor, "operator": self.operator, "reproducer": reproducer}
        facts["cause"] = self.cause and str(self.cause)
        if (difference := self.difference) is not None:
            facts |= {"sqnr_db": finite(difference.sqnr_db), "index": list(difference.index)}
            facts |= {key: _json_number(getattr(difference, key)) for key in ("max_error", "expected", "actual")}
        return facts


def describe(difference: Difference, reference: str) -> str:
    if isinstance(difference.expected, str):
        return f"its shape is {difference.actual}, where {reference} gives {difference.expected}"
    values = f"{difference.actual:.6g} at {list(difference.index)}, where {reference} gives {difference.expected:.6g}"
    if difference.is_broken:
        overflows = LARGEST < abs(difference.expected) < math.inf
        return f"it gives {values}" + (f", more than the {LARGEST:g} that a half float holds" if overflows else "")
    return f"SQNR {difference.sqnr_db:.1f} dB, largest error {difference.max_error:.3g}: it gives {values}"


def finite(number: float) -> float | None:
    return float(f"{number:.4g}") if math.isfinite(number) else None


def _json_number(value: float | str) -> float | str:
    """JSON has no infinity or NaN."""
    return value if isinstance(value, str) or math.isfinite(value) else str(value)
