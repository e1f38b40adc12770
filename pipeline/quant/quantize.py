"""From a float network and calibration samples to a plan."""

from dataclasses import replace

import onnx
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from pipeline.ir.editing import name_of, node_key, origins
from pipeline.model.passes.opsets import require_same_function
from pipeline.qgraph.backend import Compute
from pipeline.qgraph.encoding import Assignment
from pipeline.qgraph.plan import SPLIT_INPUT
from pipeline.quant.assemble import plan_of
from pipeline.quant.calibration.calibrated import CalibratedModel, calibrate
from pipeline.quant.calibration.chunks import Chunks, plan_chunks
from pipeline.quant.calibration.tuning import (
    equalization_hurts,
    inputs_worth_splitting,
    output_errors,
    time_for_muls,
    total_error,
    tune_ranges,
)
from pipeline.quant.equalization.split import splittable_inputs
from pipeline.quant.findings import describe
from pipeline.quant.precision.promotions import from_overrides, matches
from pipeline.quant.precision.search import mix_precisions
from pipeline.quant.preflight import prepared_for
from pipeline.quant.request import Findings, Outcome, Request
from pipeline.quant.settings import Effort, Method, Precision
from pipeline.quant.strategy import Strategy, choose_strategy
from pipeline.quant.weights.nearest import require_finite_weights
from pipeline.support.errors import DataError

_PILOT_SAMPLES = 32
_PILOT_WORK = 3e10
_FITTING_WORK = 1.2e11  # Multiply-adds in one pass over the samples that layers are fitted to.


def quantize(request: Request) -> Outcome:
    network, precision = request.network, request.backend.precision
    source = prepared_for(network, request.backend)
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
    fitting, strategy = chunks.within(_FITTING_WORK, 48, 1024), choose_strategy(model, request, chunks.sizes)
    if request.quantization.effort is Effort.FULL:
        calibrated, ranking = _tuned(request, source, strategy, chunks, fitting)
    else:
        pilot, equalize = chunks.first(_PILOT_SAMPLES), request.quantization.equalize
        calibrated = _calibrated(request, source, strategy, pilot, chunks, equalize)
        calibrated, ranking = replace(calibrated, splits=_asked_splits(calibrated) or frozenset()), []
    fixed = from_overrides(calibrated.model, calibrated.placement, request.overrides)
    mixed = mix_precisions(calibrated, fixed, fitting)
    plan = plan_of(request, source, mixed.assignment)
    return Outcome(plan, describe(calibrated, plan, chunks, fixed, mixed, ranking))


def _calibrated(
    request: Request, source: onnx.ModelProto, strategy: Strategy, pilot: Chunks, chunks: Chunks, equalize: bool
) -> CalibratedModel:
    calibrated = calibrate(request, source, strategy, pilot, chunks, equalize=equalize)
    time = time_for_muls(calibrated, chunks)
    if time is None:
        return calibrated
    return calibrate(request, source, strategy, pilot, chunks, equalize=equalize, time_for_muls=time)


def _tuned(
    request: Request, source: onnx.ModelProto, strategy: Strategy, chunks: Chunks, fitting: Chunks
) -> tuple[CalibratedModel, list[str]]:
    """A calibrated model whose methods were chosen by their effect on the outputs, and its costliest groups."""
    pilot = fitting.seen().within(_PILOT_WORK, _PILOT_SAMPLES, len(request.samples))
    calibrated = _calibrated(request, source, strategy, pilot, chunks, request.quantization.equalize)
    if not calibrated.placement.groups:
        return calibrated, []
    if calibrated.equalized and equalization_hurts(calibrated, fitting):
        calibrated = calibrate(request, source, strategy, pilot, chunks, equalize=False)
    total, splits = total_error(calibrated, fitting), _asked_splits(calibrated)
    splits = inputs_worth_splitting(calibrated, total, fitting) if splits is None else splits
    calibrated = replace(calibrated, splits=splits)
    remaining = {name: error for name, error in output_errors(calibrated, fitting).items() if name not in splits}
    if request.calibration.method is Method.AUTO:
        calibrated = tune_ranges(calibrated, remaining, sum(remaining.values()) if splits else total, fitting)
    return calibrated, list(remaining)


def _asked_splits(calibrated: CalibratedModel) -> frozenset[str] | None:
    """None leaves it to measurement."""
    asked, scheme = calibrated.request.quantization.split_input, calibrated.scheme
    if not calibrated.request.backend.has(SPLIT_INPUT, Compute.INT8) or scheme.activation_bits > 8 or asked is False:
        return frozenset()
    if asked:
        return frozenset(name_of(target.source) for target in splittable_inputs(calibrated.placement))
    return None if scheme.weight_bits == 8 else frozenset()  # Four-bit weights have no room for a second copy.


def _float32_nodes(request: Request, source: onnx.ModelProto) -> tuple[str, ...]:
    from pipeline.quant.float16 import float32_nodes

    masks = [mask for each in request.overrides if each.precision is Precision.FLOAT for mask in each.layers]
    nodes = ir.serde.deserialize_model(source).graph.all_nodes()
    keep = [node_key(node) for node in nodes if any(matches(mask, origins(node)) for mask in masks)]
    return float32_nodes(
        source, request.samples, keep=keep, progress=request.progress, jobs=request.jobs, on=request.execution_provider
    )
