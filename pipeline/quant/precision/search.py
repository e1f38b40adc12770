"""Promotes as little as possible above 8 bits to meet the recipe's budgets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import node_key, subgraphs
from pipeline.qgraph.backend import Compute, Form
from pipeline.qgraph.encoding import Assignment
from pipeline.qgraph.qdq import qdq_model
from pipeline.quant.calibration.calibrated import CalibratedModel
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.placement import Group
from pipeline.quant.precision.promotions import Promotions
from pipeline.quant.precision.sensitivity import Sensitivity
from pipeline.quant.request import Evaluator, Promotion
from pipeline.quant.settings import Precision

_COMFORTABLE = 1.0
_RANKING_WORK = 5e9
_MOST_PRUNED = 8


@dataclass(frozen=True)
class Step:
    """One thing to promote, and the output error that it causes where it is."""

    name: str
    precision: Precision
    error: float
    is_weights: bool = False

    @property
    def promotions(self) -> Promotions:
        return (
            Promotions(weights={self.name: self.precision})
            if self.is_weights
            else Promotions({self.name: self.precision})
        )

    def described(self) -> Promotion:
        what = "rounding its weights" if self.is_weights else "rounding it"
        sqnr = -10 * np.log10(np.clip(self.error, 1e-20, 1e20))
        precision = f"{self.precision} weights" if self.is_weights else str(self.precision)
        return Promotion(self.name, precision, f"{what} alone leaves the outputs {sqnr:.1f} dB")


def meet_budgets(
    calibrated: CalibratedModel,
    fixed: Promotions,
    build: Callable[[Promotions], Assignment],
    evaluator: Evaluator,
    chunks: Chunks,
) -> tuple[Assignment, list[Step] | None]:
    """The steps are None where even every promotion would miss: the run then reports that, with the cheapest model."""
    backend = calibrated.request.backend
    safe = calibrated.scheme.saturation_safe or not backend.has_layers(Form.HOST_SUMS)
    search = _Search(
        fixed, build, lambda a: evaluator(qdq_model(a.model, a.activations, a.layers, saturation_safe=safe))
    )
    if search.margin([]) >= _COMFORTABLE:
        return search.assignment([]), []
    sensitivity = Sensitivity(calibrated, chunks.within(_RANKING_WORK, 4, 64))
    tensors = _tensor_steps(calibrated, fixed, sensitivity)
    weights: list[Step] = []
    if search.margin(tensors) < 0 and backend.has_layers(Compute.FLOAT):
        weights = _weight_steps(calibrated, fixed, search.assignment(tensors), sensitivity)
    best = search.margin(tensors + weights)
    if best < 0 or best <= search.margin([]):
        return search.assignment([]), [] if search.margin([]) >= 0 else None
    if weights:
        # Float weights cost the most, so none is spent on a margin.
        weights = search.fewest(weights, tensors, 0.0)
    # Ask for a safety margin only as far as it comes cheaply.
    wanted = min(_COMFORTABLE, search.margin(tensors + weights) / 2)
    chosen = weights + search.fewest(tensors, weights, wanted)
    last = {(step.name, step.is_weights): step for step in chosen}
    return search.assignment(chosen), list(last.values())


class _Search:
    def __init__(
        self, fixed: Promotions, build: Callable[[Promotions], Assignment], judge: Callable[[Assignment], float]
    ) -> None:
        self._fixed, self._build, self._judge = fixed, build, judge
        self._margins: dict[frozenset[Step], float] = {}
        self._latest: tuple[frozenset[Step], Assignment] | None = None

    def assignment(self, steps: Sequence[Step]) -> Assignment:
        if self._latest is None or self._latest[0] != frozenset(steps):
            self._latest = (
                frozenset(steps),
                self._build(reduce(Promotions.__or__, (s.promotions for s in steps), self._fixed)),
            )
        return self._latest[1]

    def margin(self, steps: Sequence[Step]) -> float:
        key = frozenset(steps)
        if key not in self._margins:
            self._margins[key] = self._judge(self.assignment(steps))
        return self._margins[key]

    def fewest(self, ranked: list[Step], others: list[Step], wanted: float) -> list[Step]:
        """The shortest start of `ranked` that is enough, less any of its steps that turn out not to be needed."""
        low, high = -1, len(ranked)
        while high - low > 1:
            # Few promotions are usually enough, so the search grows from the short end.
            middle = min((low + high) // 2, max(2 * low, low + 1))
            low, high = (low, middle) if self.margin(others + ranked[:middle]) >= wanted else (middle, high)
        chosen = ranked[:high]
        for step in chosen[-2::-1] if high <= _MOST_PRUNED else []:
            without = [other for other in chosen if other is not step]
            chosen = without if self.margin(others + without) >= wanted else chosen
        return chosen


def _tensor_steps(calibrated: CalibratedModel, fixed: Promotions, sensitivity: Sensitivity) -> list[Step]:
    """Each group can go to 16 bits, and then to float. The steps that remove most error come first."""
    steps: list[Step] = []
    at_the_edge = (
        {*calibrated.model.graph.inputs, *calibrated.model.graph.outputs} if calibrated.scheme.integer_io else set()
    )
    groups = [group for group in calibrated.placement.groups if group.name not in fixed.tensors]
    for group in sensitivity.chunks.progress(groups, "Ranking tensors", len(groups)):
        ladder = [calibrated.encodings[group.name]]
        if _all_have(calibrated, group, Compute.INT16) and ladder[0].bits < 16:
            ladder.append(calibrated.encoding(group, 16))
        errors = [error.total for error in sensitivity.of_encodings(group, ladder)]
        if len(ladder) > 1:
            steps.append(Step(group.name, Precision.INT16, errors[0]))
        if _all_have(calibrated, group, Compute.FLOAT) and at_the_edge.isdisjoint(group.members):
            steps.append(Step(group.name, Precision.FLOAT, min(errors)))
    return sorted(steps, key=lambda step: -step.error)


def _all_have(calibrated: CalibratedModel, group: Group, precision: Compute) -> bool:
    """Whether the backend can run every reader of the group at this precision."""
    placement, backend = calibrated.placement, calibrated.request.backend
    readers = [node for value in group.members for node in placement.readers(value) if node in placement.integer_nodes]
    return backend.has_layers(precision) and all(backend.has(node.op_type, precision) for node in readers)


def _weight_steps(
    calibrated: CalibratedModel, fixed: Promotions, assignment: Assignment, sensitivity: Sensitivity
) -> list[Step]:
    keys = [(node, key) for node in calibrated.model.graph for key in _keys_within(node) if key in assignment.layers]
    steps = [
        Step(key, Precision.FLOAT, sensitivity.of_weights(node, key, assignment.layers[key]).total, is_weights=True)
        for node, key in sensitivity.chunks.progress(keys, "Ranking weights", len(keys))
        if key not in fixed.weights
    ]
    return sorted(steps, key=lambda step: -step.error)


def _keys_within(node: ir.Node) -> list[str]:
    return [node_key(node), *(node_key(inner) for graph in subgraphs(node) for inner in graph.all_nodes())]
