"""From a float network and calibration samples to a plan."""

from dataclasses import replace

import onnx
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from pipeline.errors import DataError
from pipeline.model.editing import name_of, node_key, origins
from pipeline.model.extract import any_batch
from pipeline.model.prepare import prepare
from pipeline.quant.assemble import assemble
from pipeline.quant.budget import meet_budgets
from pipeline.quant.chunks import Chunks, plan_chunks
from pipeline.quant.deviation import Meter
from pipeline.quant.draft import Draft, make_draft
from pipeline.quant.findings import describe, user_name
from pipeline.quant.lifts import Lifts, from_overrides, matches
from pipeline.quant.plan import DOMAIN, Plan
from pipeline.quant.preflight import check_request, outline
from pipeline.quant.qdq import qdq_model
from pipeline.quant.request import Findings, Lift, Outcome, Request
from pipeline.quant.settings import Effort, Method, Precision
from pipeline.quant.split import splittable_inputs
from pipeline.quant.tuning import inputs_worth_splitting, output_errors, tune_ranges

__all__ = ["check_request", "outline", "quantize"]

_PILOT_SAMPLES = 32
_FITTING_WORK = 1.2e11  # Multiply-adds in one pass over the samples that layers are fitted to.
_JUDGING_WORK = 2e10
_CLEARLY_WORSE = 1.25


def quantize(request: Request) -> Outcome:
    network, needs = request.network, request.capabilities
    source = prepare(network)
    if len(request.samples) == 0 and (needs.needs_integers or needs.needs_half):
        raise DataError("there are no samples to calibrate on", fix="check DataPath and [calibration] Samples")
    outcome = Outcome(
        Plan(source, source, network.inputs, state=network.state, constants=network.constants), Findings()
    )
    # A Cholesky factor differs in its last bits between one BLAS thread and two.
    with threadpool_limits(limits=1, user_api="blas"):
        if needs.needs_integers:
            outcome = _to_integers(request, source)
    if needs.needs_half:
        outcome = replace(outcome, plan=replace(outcome.plan, keep_float32=_float32_nodes(request, source)))
    return outcome


def _to_integers(request: Request, source: onnx.ModelProto) -> Outcome:
    chunks = plan_chunks(ir.serde.deserialize_model(source), request)
    full = request.quantization.effort is Effort.FULL
    fitting = chunks.within(_FITTING_WORK, 48, 1024)
    pilot = fitting.seen() if full else chunks.first(_PILOT_SAMPLES)
    draft = make_draft(request, source, pilot, chunks, equalize=request.quantization.equalize)
    methods = [f"{request.calibration.method} ranges", "bias correction"]
    if full and draft.equalized and _equalization_hurts(draft, fitting):
        draft = make_draft(request, source, pilot, chunks, equalize=False)
    if draft.equalized:
        methods.append(f"equalization of {draft.equalized} sets of channels")
    draft = replace(draft, splits=_splits(draft, fitting))
    ranking = output_errors(draft, fitting) if full else {}
    if full and request.calibration.method is Method.AUTO:
        tuned = tune_ranges(draft, ranking, fitting)
        changed = sum(tuned.encodings[name] != encoding for name, encoding in draft.encodings.items())
        methods += [f"{changed} ranges tuned at the output"] if changed else []
        draft = tuned
    plan, lifts = _decide_precisions(draft, fitting)
    methods += ["layer-wise refit", "Hessian-aware rounding"] if full else []
    methods += ["input splitting"] if any(node.domain == DOMAIN for node in plan.model.graph.node) else []
    return Outcome(plan, describe(draft, plan, chunks, methods, lifts, [n for n in ranking if n not in draft.splits]))


def _equalization_hurts(draft: Draft, fitting: Chunks) -> bool:
    """Compare plainly rounded plans with and without it, on samples that its gains have not seen."""
    judging = fitting.held_back().within(_JUDGING_WORK, 8, 128)
    plain = make_draft(draft.request, draft.source, judging.first(1), judging, equalize=False)
    plans = [assemble(each, Lifts()) for each in (draft, plain)]
    models = [qdq_model(any_batch(plan.model), plan.activations, plan.layers) for plan in plans]
    with_it, without = Meter(draft.model, judging).of_models(models)
    return with_it.total > _CLEARLY_WORSE * without.total


def _splits(draft: Draft, fitting: Chunks) -> frozenset[str]:
    settings = draft.request.quantization
    if not draft.request.capabilities.split_input or draft.scheme.activation_bits > 8 or settings.split_input is False:
        return frozenset()
    if settings.split_input:
        return frozenset(name_of(target.source) for target in splittable_inputs(draft.placement))
    # Four-bit weights have no codes to spare for the second copy.
    measured = settings.effort is Effort.FULL and draft.scheme.weight_bits == 8
    return inputs_worth_splitting(draft, fitting) if measured else frozenset()


def _decide_precisions(draft: Draft, fitting: Chunks) -> tuple[Plan, list[Lift]]:
    request = draft.request
    fixed = from_overrides(draft.model, draft.placement, request.overrides)
    names = {group.name: user_name(group) for group in draft.placement.groups}
    asked = "an override asks for it"
    lifts = [Lift(names[name], str(to), asked) for name, to in fixed.tensors.items() if to is not Precision.INT8]
    lifts += [Lift(name, f"{to} weights", asked) for name, to in fixed.weights.items() if to is not Precision.INT8]

    def build(chosen: Lifts) -> Plan:
        return assemble(draft, chosen, fitting if request.quantization.effort is Effort.FULL else None)

    if request.evaluator is None:
        return build(fixed), lifts
    plan, steps = meet_budgets(draft, fixed, build, request.evaluator, fitting)
    return plan, lifts + [replace(step.described(), name=names.get(step.name, step.name)) for step in steps]


def _float32_nodes(request: Request, source: onnx.ModelProto) -> tuple[str, ...]:
    from pipeline.quant.half import float32_nodes

    masks = [mask for each in request.overrides if each.precision is Precision.FLOAT for mask in each.layers]
    nodes = ir.serde.deserialize_model(source).graph.all_nodes()
    keep = [node_key(node) for node in nodes if any(matches(mask, origins(node)) for mask in masks)]
    return float32_nodes(source, request.samples, keep=keep, progress=request.progress, jobs=request.jobs)
