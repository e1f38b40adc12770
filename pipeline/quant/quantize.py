"""From a float network and calibration samples to a plan."""

from dataclasses import replace

import onnx
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from pipeline.ir.editing import all_values, name_of, node_key, origins
from pipeline.model.passes import prepare
from pipeline.model.passes.opsets import require_same_function
from pipeline.qgraph.backend import Compute
from pipeline.qgraph.encoding import Assignment
from pipeline.qgraph.plan import SPLIT_INPUT
from pipeline.quant.assemble import assemble, plan_of
from pipeline.quant.calibration.calibrated import CalibratedModel, calibrate
from pipeline.quant.calibration.chunks import Chunks, plan_chunks
from pipeline.quant.calibration.tuning import (
    equalization_hurts,
    inputs_worth_splitting,
    output_errors,
    total_error,
    tune_ranges,
)
from pipeline.quant.equalization.split import splittable_inputs
from pipeline.quant.findings import describe
from pipeline.quant.names import UserNames
from pipeline.quant.precision.promotions import Promotions, from_overrides, matches
from pipeline.quant.precision.search import meet_budgets
from pipeline.quant.request import Findings, Outcome, Promotion, Request
from pipeline.quant.settings import Effort, Method, Precision
from pipeline.quant.weights.nearest import require_finite_weights
from pipeline.support.errors import DataError

_PILOT_SAMPLES = 32
_PILOT_WORK = 3e10
_FITTING_WORK = 1.2e11  # Multiply-adds in one pass over the samples that layers are fitted to.


def quantize(request: Request) -> Outcome:
    network, precision = request.network, request.backend.precision
    source = prepare(network)
    if len(request.samples) == 0 and precision is not Compute.FLOAT:
        raise DataError("there are no samples to calibrate on", fix="check DataPath and [calibration] Samples")
    if len(request.samples):
        require_same_function(network.model, source, request.samples[0])
    if precision is Compute.INT8:
        # A Cholesky factor differs in its last bits between one BLAS thread and two.
        with threadpool_limits(limits=1, user_api="blas"):
            return _to_integers(request, source)
    kept = _float32_nodes(request, source) if precision is Compute.FLOAT16 else ()
    return Outcome(replace(plan_of(request, source, Assignment(source)), keep_float32=kept), Findings())


def _to_integers(request: Request, source: onnx.ModelProto) -> Outcome:
    model = ir.serde.deserialize_model(source)
    require_finite_weights(model)
    chunks = plan_chunks(model, request)
    fitting = chunks.within(_FITTING_WORK, 48, 1024)
    if request.quantization.effort is Effort.FULL:
        calibrated, ranking = _tuned(request, source, chunks, fitting)
    else:
        calibrated = calibrate(
            request, source, chunks.first(_PILOT_SAMPLES), chunks, equalize=request.quantization.equalize
        )
        calibrated, ranking = replace(calibrated, splits=_asked_splits(calibrated) or frozenset()), []
    assignment, promotions, reachable = _decide_precisions(calibrated, fitting)
    plan = plan_of(request, source, assignment)
    return Outcome(plan, replace(describe(calibrated, plan, chunks, promotions, ranking), budget_reachable=reachable))


def _tuned(
    request: Request, source: onnx.ModelProto, chunks: Chunks, fitting: Chunks
) -> tuple[CalibratedModel, list[str]]:
    """A calibrated model whose methods were chosen by their effect on the outputs, and its costliest groups."""
    pilot = fitting.seen().within(_PILOT_WORK, _PILOT_SAMPLES, len(request.samples))
    calibrated = calibrate(request, source, pilot, chunks, equalize=request.quantization.equalize)
    if calibrated.equalized and equalization_hurts(calibrated, fitting):
        calibrated = calibrate(request, source, pilot, chunks, equalize=False)
    total, splits = total_error(calibrated, fitting), _asked_splits(calibrated)
    calibrated = replace(
        calibrated, splits=inputs_worth_splitting(calibrated, total, fitting) if splits is None else splits
    )
    errors = output_errors(calibrated, fitting)
    remaining = {name: error for name, error in errors.items() if name not in calibrated.splits}
    if request.calibration.method is Method.AUTO:
        calibrated = tune_ranges(
            calibrated, remaining, sum(remaining.values()) if calibrated.splits else total, fitting
        )
    return calibrated, list(remaining)


def _asked_splits(calibrated: CalibratedModel) -> frozenset[str] | None:
    """None leaves it to measurement."""
    asked, scheme = calibrated.request.quantization.split_input, calibrated.scheme
    if not calibrated.request.backend.has(SPLIT_INPUT, Compute.INT8) or scheme.activation_bits > 8 or asked is False:
        return frozenset()
    if asked:
        return frozenset(name_of(target.source) for target in splittable_inputs(calibrated.placement))
    return None if scheme.weight_bits == 8 else frozenset()  # Four-bit weights have no room for a second copy.


def _decide_precisions(calibrated: CalibratedModel, fitting: Chunks) -> tuple[Assignment, list[Promotion], bool]:
    """The formats, what is promoted, and whether any mixed precision could meet the budgets."""
    request = calibrated.request
    fixed = from_overrides(calibrated.model, calibrated.placement, request.overrides)
    known = UserNames(request.network.model)
    names = {name_of(value): known.of(value) for value in all_values(calibrated.model)}
    asked = "an override asks for it"
    promotions = [
        Promotion(names[name], str(to), asked) for name, to in fixed.tensors.items() if to is not Precision.INT8
    ]
    promotions += [
        Promotion(names[key], f"{to} weights", asked) for key, to in fixed.weights.items() if to is not Precision.INT8
    ]

    def build(chosen: Promotions) -> Assignment:
        return assemble(calibrated, chosen, fitting if request.quantization.effort is Effort.FULL else None)

    if request.evaluator is None:
        return build(fixed), promotions, True
    assignment, steps = meet_budgets(calibrated, fixed, build, request.evaluator, fitting)
    promotions += [replace(step.described(), name=names[step.name]) for step in steps or ()]
    return assignment, promotions, steps is not None


def _float32_nodes(request: Request, source: onnx.ModelProto) -> tuple[str, ...]:
    from pipeline.quant.float16 import float32_nodes

    masks = [mask for each in request.overrides if each.precision is Precision.FLOAT for mask in each.layers]
    nodes = ir.serde.deserialize_model(source).graph.all_nodes()
    keep = [node_key(node) for node in nodes if any(matches(mask, origins(node)) for mask in masks)]
    return float32_nodes(
        source, request.samples, keep=keep, progress=request.progress, jobs=request.jobs, on=request.execution_provider
    )
