"""`plan.zip`: a run's plans, and which export was made from which."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pipeline.ops.windows import Window
from pipeline.qgraph.encoding import Assignment, Encoding, Layer, Weights
from pipeline.qgraph.plan import Edge, Node, Plan
from pipeline.recipe.spec import Spec
from pipeline.support.archive import Archive
from pipeline.support.errors import DataError


@dataclass(frozen=True)
class Plans:
    plans: tuple[Plan, ...]
    exports: Mapping[str, int] = field(default_factory=dict)
    """By an export's name, the index of its plan. Any other export has the first."""

    def of(self, export: str = "") -> Plan:
        return self.plans[self.exports.get(export, 0)]


def _from_version_1(source: Any, model: Any, inputs: Any, activations: Any, layers: Any, **rest: Any) -> Plans:
    """That held one plan for all exports, as a float model with the formats of its tensors and weights."""
    from pipeline.qgraph.build import build_plan

    return Plans((build_plan(source, Assignment(model, activations, layers), inputs, **rest),))


_TYPES = {kind.__name__: kind for kind in (Plans, Plan, Node, Edge, Window, Encoding, Layer, Weights, Spec)}
_ARCHIVE = Archive("plan", 2, _TYPES, {1: {"Plan": _from_version_1}})


def save_plans(plans: Plans) -> bytes:
    return _ARCHIVE.pack(plans)


def load_plans(data: bytes, source: object = "the plan") -> Plans:
    loaded = _ARCHIVE.unpack(data, source)
    if not isinstance(loaded, Plans):
        raise DataError(f"{source} holds no plan")
    return loaded
