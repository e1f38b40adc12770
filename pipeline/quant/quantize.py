"""From a float network and calibration samples to a plan."""

from dataclasses import replace

import onnx
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from pipeline.errors import DataError
from pipeline.model.editing import all_values, name_of, node_key, origins
from pipeline.model.prepare import prepare
from pipeline.model.prepare.opsets import require_same_function
from pipeline.quant.assemble import assemble
from pipeline.quant.budget import meet_budgets
from pipeline.quant.chunks import Chunks, plan_chunks
from pipeline.quant.draft import Draft, make_draft
from pipeline.quant.findings import describe
from pipeline.quant.lifts import Lifts, from_overrides, matches
from pipeline.quant.names import UserNames
from pipeline.quant.plan import Plan
from pipeline.quant.preflight import check_request, outline
from pipeline.quant.request import Findings, Lift, Outcome, Request
from pipeline.quant.settings import Effort, Method, Precision
from pipeline.quant.split import splittable_inputs
from pipeline.quant.tuning import equalization_hurts, inputs_worth_splitting, output_errors, total_error, tune_ranges
from pipeline.quant.weights import require_finite_weights

__all__ = ["check_request", "outline", "quantize"]

_PILOT_SAMPLES = 32
_PILOT_WORK = 3e10
_FITTING_WORK = 1.2e11  # Multiply-adds in one pass over the samples that layers are fitted to.


def quantize(request: Request) -> Outcome:
    network, needs = request.network, request.capabilities
    source = prepare(network)
    if len(request.samples) == 0 and (needs.needs_integers or needs.needs_half):
        raise DataError("there are no samples to calibrate on", fix="check DataPath and [calibration] Samples")
    if len(request.samples):
        require_same_function(network.model, source, request.samples[0])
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
    model = ir.serde.deserialize_model(source)
    require_finite_weights(model)
    chunks = plan_chunks(model, request)
    fitting = chunks.within(_FITTING_WORK, 48, 1024)
    if request.quantization.effort is Effort.FULL:
        draft, ranking = _measured_draft(request, source, chunks, fitting)
    else:
        draft = make_draft(
            request, source, chunks.first(_PILOT_SAMPLES), chunks, equalize=request.quantization.equalize
        )
        draft, ranking = replace(draft, splits=_asked_splits(draft) or frozenset()), []
    plan, lifts, reachable = _decide_precisions(draft, fitting)
    return Outcome(plan, replace(describe(draft, plan, chunks, lifts, ranking), budget_reachable=reachable))


def _measured_draft(
    request: Request, source: onnx.ModelProto, chunks: Chunks, fitting: Chunks
) -> tuple[Draft, list[str]]:
    """A draft whose methods were chosen by their effect on the outputs, and its costliest groups."""
    pilot = fitting.seen().within(_PILOT_WORK, _PILOT_SAMPLES, len(request.samples))
    draft = make_draft(request, source, pilot, chunks, equalize=request.quantization.equalize)
    if draft.equalized and equalization_hurts(draft, fitting):
        draft = make_draft(request, source, pilot, chunks, equalize=False)
    total, splits = total_error(draft, fitting), _asked_splits(draft)
    draft = replace(draft, splits=inputs_worth_splitting(draft, total, fitting) if splits is None else splits)
    errors = output_errors(draft, fitting)
    remaining = {name: error for name, error in errors.items() if name not in draft.splits}
    if request.calibration.method is Method.AUTO:
        draft = tune_ranges(draft, remaining, sum(remaining.values()) if draft.splits else total, fitting)
    return draft, list(remaining)


def _asked_splits(draft: Draft) -> frozenset[str] | None:
    """None leaves it to measurement."""
    asked, scheme = draft.request.quantization.split_input, draft.scheme
    if not draft.request.capabilities.split_input or scheme.activation_bits > 8 or asked is False:
        return frozenset()
    if asked:
        return frozenset(name_of(target.source) for target in splittable_inputs(draft.placement))
    return None if scheme.weight_bits == 8 else frozenset()  # Four-bit weights have no codes for a second copy.


def _decide_precisions(draft: Draft, fitting: Chunks) -> tuple[Plan, list[Lift], bool]:
    """The plan, what it lifts, and whether any lifting could meet the budgets."""
    request = draft.request
    fixed = from_overrides(draft.model, draft.placement, request.overrides)
    known = UserNames(request.network.model)
    names = {name_of(value): known.of(value) for value in all_values(draft.model)}
    asked = "an override asks for it"
    lifts = [Lift(names[name], str(to), asked) for name, to in fixed.tensors.items() if to is not Precision.INT8]
    lifts += [Lift(names[key], f"{to} weights", asked) for key, to in fixed.weights.items() if to is not Precision.INT8]

    def build(chosen: Lifts) -> Plan:
        return assemble(draft, chosen, fitting if request.quantization.effort is Effort.FULL else None)

    if request.evaluator is None:
        return build(fixed), lifts, True
    plan, steps = meet_budgets(draft, fixed, build, request.evaluator, fitting)
    lifts += [replace(step.described(), name=names[step.name]) for step in steps or ()]
    return plan, lifts, steps is not None


def _float32_nodes(request: Request, source: onnx.ModelProto) -> tuple[str, ...]:
    from pipeline.quant.half import float32_nodes

    masks = [mask for each in request.overrides if each.precision is Precision.FLOAT for mask in each.layers]
    nodes = ir.serde.deserialize_model(source).graph.all_nodes()
    keep = [node_key(node) for node in nodes if any(matches(mask, origins(node)) for mask in masks)]
    return float32_nodes(source, request.samples, keep=keep, progress=request.progress, jobs=request.jobs)
