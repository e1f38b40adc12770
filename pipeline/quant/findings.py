"""Describes a finished plan for the user."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import all_values, name_of, node_key
from pipeline.ir.extract import any_batch
from pipeline.ops.base import Kind
from pipeline.ops.table import OPERATORS
from pipeline.qgraph.backend import Backend, Compute, Form
from pipeline.qgraph.encoding import Mode
from pipeline.qgraph.plan import Plan, walk
from pipeline.qgraph.qdq import qdq_model
from pipeline.quant.calibration.calibrated import CalibratedModel
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.calibration.saturation import saturated
from pipeline.quant.calibration.tuning import by_own_error
from pipeline.quant.names import UserNames
from pipeline.quant.placement import Group, float_nodes
from pipeline.quant.precision.promotions import Promotions
from pipeline.quant.precision.search import Mixed
from pipeline.quant.precision.sensitivity import Rounding, sensitivities
from pipeline.quant.request import Findings, Promotion, TensorReport
from pipeline.quant.settings import Effort, Precision
from pipeline.recipe.spec import Array

_BINS = 64
_NAMED_WORST = 5
_POOR_DB = 20.0
_REPORT_WORK = 1e9
_REPORT_SAMPLES = 8


def describe(
    calibrated: CalibratedModel, plan: Plan, chunks: Chunks, fixed: Promotions, mixed: Mixed, ranking: Sequence[str]
) -> Findings:
    """`ranking` lists groups by their measured error at the outputs, as far as that is known."""
    groups = [group for group in calibrated.placement.groups if _planned_name(group, plan)]
    outputs = [name_of(value) for value in calibrated.model.graph.outputs]
    names = [name_of(group.members[0]) for group in groups if group.members[0].producer()]
    sqnr = _sqnr(calibrated, plan, [*names, *outputs], chunks.within(_REPORT_WORK, 2, 16))
    errors = mixed.errors
    if not errors and (not groups or min(sqnr.get(name, np.inf) for name in outputs) < _POOR_DB):
        errors = sensitivities(calibrated, mixed.assignment, chunks.first(_REPORT_SAMPLES))
    promoted = {step.rounding for step in mixed.steps if step.precision is Precision.FLOAT}
    by_tensor = [name for name in (*ranking, *(g.name for g in by_own_error(calibrated))) if name in plan.activations]
    worst = [each for each in errors if each not in promoted] or list(map(Rounding, by_tensor))
    int8_layers, int16_layers, keys = _count_layers(plan, calibrated.strategy.backend)
    known = UserNames(calibrated.request.network.model)
    user_names = {name_of(value): known.of(value) for value in all_values(calibrated.model)}
    in_float = [node for node in calibrated.model.graph.all_nodes() if node_key(node) in keys]
    dynamic = {node.key for node in plan.nodes if node.precision is Compute.DYNAMIC}
    in_float += [
        node for node in float_nodes(calibrated.placement) if node_key(node) not in dynamic and node.op_type != "Concat"
    ]
    worst_names = (user_names[each.name] + " (weights)" * each.of_weights for each in worst)
    return Findings(
        methods=_methods(calibrated, plan),
        tensors=tuple(_report(calibrated, plan, group, known, sqnr.get(group.name)) for group in groups),
        lifts=tuple(replace(each, name=user_names[each.name]) for each in _promotions(calibrated, plan, fixed, mixed)),
        float_operators=_listed(in_float, known),
        worst_layers=tuple(dict.fromkeys(worst_names))[:_NAMED_WORST],
        int8_layers=int8_layers,
        dynamic_layers=len(dynamic),
        weight_only_layers=sum(node.key in keys and node.precision is Compute.WEIGHT_ONLY for node in walk(plan.nodes)),
        int16_layers=int16_layers,
        layers=int8_layers + int16_layers + len(keys),
        budget_reachable=mixed.reachable,
    )


def _promotions(calibrated: CalibratedModel, plan: Plan, fixed: Promotions, mixed: Mixed) -> Iterator[Promotion]:
    asked, strategy = "an override asks for it", calibrated.strategy
    yield from (Promotion(name, str(to), asked) for name, to in fixed.tensors.items() if to is not Precision.INT8)
    yield from (Promotion(key, f"{to} weights", asked) for key, to in fixed.weights.items() if to is not Precision.INT8)
    for step in {step.rounding: step for step in mixed.steps}.values():
        precision = f"{step.precision} weights" if step.rounding.of_weights else str(step.precision)
        yield Promotion(step.rounding.name, precision, f"{step.reason}; promoted {mixed.purpose}")
    for node in (node for node in plan.nodes if node.key in strategy.front_end and node.precision is not Compute.INT8):
        why = "it computes a spectrum, whose faint values 8 bits would lose"
        yield Promotion(node.key, Precision.INT16 if node.precision is Compute.INT16 else Precision.FLOAT, why)


def _methods(calibrated: CalibratedModel, plan: Plan) -> tuple[str, ...]:
    full, modes = (
        calibrated.request.quantization.effort is Effort.FULL,
        Counter(each.mode for each in plan.layers.values()),
    )
    dynamic, wide = modes[Mode.DYNAMIC] + modes[Mode.PER_TOKEN], calibrated.strategy.wide.intersection(plan.state)
    applied = {
        f"{calibrated.request.calibration.method} ranges": plan.activations,
        f"{calibrated.tuned} of them tuned at the output": calibrated.tuned,
        f"a scale for each token in {modes[Mode.PER_TOKEN]} of them": modes[Mode.PER_TOKEN],
        "recurrent state in 16 bits": any(plan.activations[name].bits > 8 for name in wide & plan.activations.keys()),
        "channel smoothing": dynamic and calibrated.request.quantization.equalize,
        "channel equalization": calibrated.equalized,
        "centring": calibrated.centred,
        "input splitting": plan.splits_an_input,
        "layer-wise refit": full,
        "GPTQ rounding": full,
        "bias correction": plan.activations,
    }
    return tuple(method for method, used in applied.items() if used)


def _listed(nodes: Sequence[ir.Node], known: UserNames) -> tuple[str, ...]:
    """Equalization's factors are left out: they are part of rounding a float result, and not in the user's model."""
    theirs = (node for node in nodes if not (known.is_added(node) and node_key(node).endswith("/scaled")))
    return tuple(dict.fromkeys(f"{known.of_node(node)} ({node.op_type})" for node in theirs))


def _planned_name(group: Group, plan: Plan) -> str | None:
    return next((name for name in (group.name, f"{group.name}/split") if name in plan.activations), None)


def _report(
    calibrated: CalibratedModel, plan: Plan, group: Group, known: UserNames, sqnr: float | None
) -> TensorReport:
    histogram, encoding = calibrated.histograms[group.name], plan.activations[_planned_name(group, plan) or ""]
    span = (histogram.low, max(histogram.high, histogram.low + 1e-6 * (1 + abs(histogram.low))))
    counts, _ = np.histogram(histogram.centres, _BINS, span, weights=histogram.counts)
    producer = group.members[0].producer()
    while producer and producer in calibrated.placement.fused:
        producer = calibrated.placement.operands(producer)[0].producer()
    kind = producer.op_type if producer else "Input"
    name = known.of(group.members[0])
    return TensorReport(name, kind, encoding.dtype, encoding.range, span, tuple(map(int, counts)), sqnr)


def _sqnr(calibrated: CalibratedModel, plan: Plan, names: Sequence[str], chunks: Chunks) -> dict[str, float]:
    """Tensors are compared as their readers see them, so that clipping a flat end counts for nothing."""
    values = {name_of(value): value for node in calibrated.model.graph for value in node.outputs}
    names = [name for name in dict.fromkeys(names) if name in values]
    exact = chunks.open(qdq_model(any_batch(ir.serde.serialize_model(calibrated.model)), {}, {}), names)
    rounded = chunks.open(qdq_model(any_batch(plan.model), plan.activations, plan.layers), names)

    def one(index: int) -> Array:
        feeds = chunks.feeds(index)
        expected, actual = exact.call(feeds), rounded.call(feeds)
        pairs = ((saturated(values[n], expected[n]), saturated(values[n], actual[n])) for n in names)
        return np.array([_powers(*pair) for pair in pairs]).reshape(-1, 2)

    powers = np.sum(list(chunks.map(one)), axis=0)
    return {
        name: round(float(10 * np.log10(signal / max(error, signal * 1e-15))), 2)
        for name, (signal, error) in zip(names, powers, strict=True)
        if signal > 0 and np.isfinite(signal + error)
    }


def _powers(expected: Array, actual: Array) -> tuple[float, float]:
    if not isinstance(expected, np.ndarray) or expected.dtype.kind != "f" or expected.shape != actual.shape:
        return 0.0, 0.0
    signal = expected.ravel().astype(np.float64)  # Squares overflow the narrower types.
    error = signal - actual.ravel()
    return float(signal @ signal), float(error @ error)


def _count_layers(plan: Plan, backend: Backend) -> tuple[int, int, set[str]]:
    """How many layers multiply 8-bit operands, how many have 16-bit kernels, and the keys of the others."""
    entries = ((node, OPERATORS.get(node.operator)) for node in walk(plan.nodes) if not node.domain)
    layers = [node for node, entry in entries if entry and entry.weights and entry.kind is not Kind.KEEPING]
    wider = [node for node in layers if node.precision not in (Compute.INT8, Compute.DYNAMIC)]
    # ONNX Runtime has no 16-bit kernels: it takes such a layer through float.
    in_float = {n.key for n in wider if n.precision is not Compute.INT16 or backend.has(n.operator, Form.HOST_SUMS)}
    return len(layers) - len(wider), len(wider) - len(in_float), in_float
