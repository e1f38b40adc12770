"""What mixed precision can promote, ranked by the error that each step removes for the time that it takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import name_of, node_key, required
from pipeline.qgraph.backend import Compute, Form
from pipeline.qgraph.encoding import Assignment
from pipeline.quant.calibration.calibrated import CalibratedModel
from pipeline.quant.precision.promotions import Promotions
from pipeline.quant.precision.sensitivity import Rounding
from pipeline.quant.settings import Precision
from pipeline.quant.strategy import weight_count

_LIGHT = 0.05  # Of all the weights.
_LEFT_AT_16_BITS = 4 / 256**2  # Of an 8-bit error; its range is twice as wide.
_BARGAIN = 8.0
"""A step that removes this many times as large a share of the error as it adds to the time is always taken."""
_NOTICEABLE = 0.05  # Of the error.
_FAINT = 1e-4  # An error of 40 dB is worth nothing.


@dataclass(frozen=True)
class Step:
    """One thing to promote, and the output error that it causes where it is."""

    rounding: Rounding
    precision: Precision
    error: float = field(compare=False)
    cost: float = field(compare=False)
    """The share of the model's time, or of its weights, that it touches."""
    promotions: Promotions = field(compare=False)

    @property
    def reason(self) -> str:
        sqnr = -10 * np.log10(np.clip(self.error, 1e-20, 1e20))
        return f"rounding {'its weights' if self.rounding.of_weights else 'it'} alone leaves the outputs {sqnr:.1f} dB"


def ranked_steps(
    calibrated: CalibratedModel,
    assignment: Assignment,
    fixed: Promotions,
    errors: Mapping[Rounding, float],
    spare: float,
) -> tuple[list[Step], list[Step]]:
    """Those for activations and for a `spare` share of the weights, and then those for the other weights."""
    steps = [*_activation_steps(calibrated, fixed, errors), *_weight_steps(calibrated, assignment, fixed, errors)]
    steps = sorted(steps, key=lambda step: -step.error / (step.cost + 1 / len(steps)))
    light: list[Step] = []
    heavy: list[Step] = []
    for step in steps:
        spent = sum(each.cost for each in light if each.rounding.of_weights)
        is_heavy = step.rounding.of_weights and spent + step.cost > max(spare, _LIGHT)
        (heavy if is_heavy else light).append(step)
    return light, heavy


def bargains(steps: Sequence[Step], errors: Mapping[Rounding, float]) -> list[Step]:
    total = sum(errors.values())
    return [step for step in steps if step.error > max(total * max(_BARGAIN * step.cost, _NOTICEABLE), _FAINT)]


def _time_share(calibrated: CalibratedModel, nodes: Sequence[ir.Node]) -> float:
    work = calibrated.strategy.work
    return sum(work.get(node_key(node), 0) for node in nodes) / (sum(work.values()) or 1)


def _activation_steps(
    calibrated: CalibratedModel, fixed: Promotions, errors: Mapping[Rounding, float]
) -> Iterator[Step]:
    """A group goes to 16 bits and then to float, or straight to float where that is no slower."""
    placement, graph, backend = calibrated.placement, calibrated.model.graph, calibrated.strategy.backend
    at_the_edge = {*graph.inputs, *graph.outputs} if calibrated.scheme.integer_io else set()
    for group in (group for group in placement.groups if group.name not in fixed.tensors):
        error, rounding = errors.get(Rounding(group.name), 0.0), Rounding(group.name)
        cost = _time_share(calibrated, [node for value in group.members for node in placement.readers(value)])
        can_float = calibrated.can_read(group, Compute.FLOAT) and at_the_edge.isdisjoint(group.members)
        straight = can_float and backend.has_layers(Form.FOLDED_WEIGHTS)
        if calibrated.encodings[group.name].bits < 16 and calibrated.can_read(group, Compute.INT16) and not straight:
            yield Step(rounding, Precision.INT16, error, cost, Promotions({group.name: Precision.INT16}))
            error *= _LEFT_AT_16_BITS
        if can_float:
            yield Step(rounding, Precision.FLOAT, error, cost, Promotions({group.name: Precision.FLOAT}))
    for source in dict.fromkeys(required(node, 0) for node in graph if node_key(node) in calibrated.modes):
        if (name := name_of(source)) not in fixed.tensors:
            cost, error = _time_share(calibrated, source.consumers()), errors.get(Rounding(name), 0.0)
            yield Step(Rounding(name), Precision.FLOAT, error, cost, Promotions({name: Precision.FLOAT}))


def _weight_steps(
    calibrated: CalibratedModel, assignment: Assignment, fixed: Promotions, errors: Mapping[Rounding, float]
) -> Iterator[Step]:
    """Layers that share weights are promoted together. Float weights take a float input."""
    nodes = [node for node in calibrated.model.graph.all_nodes() if node_key(node) in assignment.layers]
    twins: dict[object, list[ir.Node]] = {}
    for node in nodes:
        key, layer = node_key(node), assignment.layers[node_key(node)]
        content = tuple(each.values.tobytes() for each in layer.weights.values()) if key in calibrated.shared else key
        twins.setdefault(content, []).append(node)
    total = sum(weight_count(same[0]) for same in twins.values())
    for same in twins.values():
        keys = list(map(node_key, same))
        groups = [group for node in same if (group := calibrated.placement.group_of.get(required(node, 0)))]
        fed_integers = calibrated.scheme.integer_io and any(group.members[0].is_graph_input() for group in groups)
        is_free = not fed_integers and all(key not in fixed.weights for key in keys)
        if is_free and calibrated.strategy.backend.has(same[0].op_type, Compute.FLOAT):
            inputs = {group.name: Precision.FLOAT for group in groups if group.name not in fixed.tensors}
            error = sum(errors.get(Rounding(key, True), 0.0) for key in keys)
            promotions = Promotions(inputs, dict.fromkeys(keys, Precision.FLOAT))
            yield Step(Rounding(keys[0], True), Precision.FLOAT, error, weight_count(same[0]) / total, promotions)
