"""Lifts as little as possible above 8 bits to meet the recipe's budgets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import node_key, subgraphs
from pipeline.qgraph.plan import Plan
from pipeline.qgraph.qdq import stand_in
from pipeline.quant.calibration.calibrated import CalibratedModel
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.precision.promotions import Promotions
from pipeline.quant.precision.sensitivity import Sensitivity
from pipeline.quant.request import Evaluator, Promotion
from pipeline.quant.settings import Precision

_COMFORTABLE = 1.0
_RANKING_WORK = 5e9
_MOST_PRUNED = 8


@dataclass(frozen=True)
class Step:
    """One thing to lift, and the output error that it causes where it is."""

    name: str
    precision: Precision
    error: float
    is_weights: bool = False

    @property
    def lifts(self) -> Promotions:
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
    build: Callable[[Promotions], Plan],
    evaluator: Evaluator,
    chunks: Chunks,
) -> tuple[Plan, list[Step] | None]:
    """The steps are None where even every lift would miss: the run then reports the miss, with the cheapest model."""
    host_kernels = calibrated.request.capabilities.host_kernels
    search = _Search(fixed, build, lambda plan: evaluator(stand_in(plan, host_kernels=host_kernels)))
    if search.margin([]) >= _COMFORTABLE:
        return search.plan([]), []
    sensitivity = Sensitivity(calibrated, chunks.within(_RANKING_WORK, 4, 64))
    tensors = _tensor_steps(calibrated, fixed, sensitivity)
    weights: list[Step] = []
    if search.margin(tensors) < 0 and calibrated.request.capabilities.float_layers:
        weights = _weight_steps(calibrated, fixed, search.plan(tensors), sensitivity)
    best = search.margin(tensors + weights)
    if best < 0 or best <= search.margin([]):
        return search.plan([]), [] if search.margin([]) >= 0 else None
    if weights:
        # Float weights cost the most, so none is spent on a margin.
        weights = search.fewest(weights, tensors, 0.0)
    # Ask for a safety margin only as far as it comes cheaply.
    wanted = min(_COMFORTABLE, search.margin(tensors + weights) / 2)
    chosen = weights + search.fewest(tensors, weights, wanted)
    last = {(step.name, step.is_weights): step for step in chosen}
    return search.plan(chosen), list(last.values())


class _Search:
    def __init__(self, fixed: Promotions, build: Callable[[Promotions], Plan], judge: Callable[[Plan], float]) -> None:
        self._fixed, self._build, self._judge = fixed, build, judge
        self._margins: dict[frozenset[Step], float] = {}
        self._latest: tuple[frozenset[Step], Plan] | None = None

    def plan(self, steps: Sequence[Step]) -> Plan:
        if self._latest is None or self._latest[0] != frozenset(steps):
            self._latest = (
                frozenset(steps),
                self._build(reduce(Promotions.__or__, (s.lifts for s in steps), self._fixed)),
            )
        return self._latest[1]

    def margin(self, steps: Sequence[Step]) -> float:
        key = frozenset(steps)
        if key not in self._margins:
            self._margins[key] = self._judge(self.plan(steps))
        return self._margins[key]

    def fewest(self, ranked: list[Step], others: list[Step], wanted: float) -> list[Step]:
        """The shortest start of `ranked` that is enough, less any of its steps that turn out not to be needed."""
        low, high = -1, len(ranked)
        while high - low > 1:
            # Few lifts are usually enough, so the search grows from the short end.
            middle = min((low + high) // 2, max(2 * low, low + 1))
            low, high = (low, middle) if self.margin(others + ranked[:middle]) >= wanted else (middle, high)
        chosen = ranked[:high]
        for step in chosen[-2::-1] if high <= _MOST_PRUNED else []:
            without = [other for other in chosen if other is not step]
            chosen = without if self.margin(others + without) >= wanted else chosen
        return chosen


def _tensor_steps(calibrated: CalibratedModel, fixed: Promotions, sensitivity: Sensitivity) -> list[Step]:
    """Each group can go to 16 bits, and then to float. The steps that remove most error come first."""
    can, steps = calibrated.request.capabilities, []
    at_the_edge = (
        {*calibrated.model.graph.inputs, *calibrated.model.graph.outputs} if calibrated.scheme.integer_io else set()
    )
    groups = [group for group in calibrated.placement.groups if group.name not in fixed.tensors]
    for group in sensitivity.chunks.progress(groups, "Ranking tensors", len(groups)):
        ladder = [calibrated.encodings[group.name]]
        if can.int16_activations and ladder[0].bits < 16:
            ladder.append(calibrated.encoding(group, 16))
        errors = [error.total for error in sensitivity.of_encodings(group, ladder)]
        if len(ladder) > 1:
            steps.append(Step(group.name, Precision.INT16, errors[0]))
        if can.float_layers and at_the_edge.isdisjoint(group.members):
            steps.append(Step(group.name, Precision.FLOAT, min(errors)))
    return sorted(steps, key=lambda step: -step.error)


def _weight_steps(calibrated: CalibratedModel, fixed: Promotions, plan: Plan, sensitivity: Sensitivity) -> list[Step]:
    keys = [(node, key) for node in calibrated.model.graph for key in _keys_within(node) if key in plan.layers]
    steps = [
        Step(key, Precision.FLOAT, sensitivity.of_weights(node, key, plan.layers[key]).total, is_weights=True)
        for node, key in sensitivity.chunks.progress(keys, "Ranking weights", len(keys))
        if key not in fixed.weights
    ]
    return sorted(steps, key=lambda step: -step.error)


def _keys_within(node: ir.Node) -> list[str]:
    return [node_key(node), *(node_key(inner) for graph in subgraphs(node) for inner in graph.all_nodes())]
