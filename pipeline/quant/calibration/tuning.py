"""The choices that `Effort=Full` makes by the error at the model's outputs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import node_key
from pipeline.ir.extract import any_batch
from pipeline.qgraph.backend import Compute
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.qdq import qdq_model
from pipeline.quant.assemble import assemble
from pipeline.quant.calibration.calibrated import CalibratedModel, calibrate
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.calibration.ranges import squared_error
from pipeline.quant.calibration.trials import Trials
from pipeline.quant.equalization.split import splittable_inputs
from pipeline.quant.placement import Group
from pipeline.quant.precision.promotions import Promotions

# Work is counted in multiply-adds and never in seconds, so that a result does not depend on the machine's load.
_RANKING_WORK = 1.5e10
_TUNING_WORK = 2.5e10
_SESSION_WORK = 2e6  # Of loading a model, for each node.
_JUDGING_WORK = 1e9
_RANKING_SAMPLES = 32
_CLEARLY_WORSE = 1.5
_FACTORS = (1.0, 1.25, 0.85, 0.7, 0.55, 0.4, 0.3, 0.2)
_WORTH_TUNING = 0.08
_FEWEST_TO_CONFIRM = 8
_CLEAR_GAIN = 0.85
_WORTH_SPLITTING = 0.2
_AMPLE_DB = 45.0
"""Beyond this, more accuracy is worth no time."""
_SCARCE_DB = 30.0
"""Under this, accuracy is worth any time that a split input takes."""
_SHARE_FOR_MULS = 0.02


def by_own_error(calibrated: CalibratedModel) -> list[Group]:
    """The groups, starting with the one whose rounding error is largest against its own values."""

    def relative_error(group: Group) -> float:
        histogram = calibrated.histograms[group.name]
        power = float(histogram.counts @ histogram.centres**2)
        return squared_error(histogram, calibrated.encodings[group.name]) / max(power, 1e-30)

    return sorted(calibrated.placement.groups, key=relative_error, reverse=True)


def output_errors(calibrated: CalibratedModel, chunks: Chunks, work: float = _RANKING_WORK) -> dict[str, float]:
    """The output error that each group causes alone, largest first, for as many likely groups as `work` affords."""
    trials = Trials(calibrated, chunks.first(_RANKING_SAMPLES))
    each = 2 * (trials.chunks.sample_count * chunks.cost + len(calibrated.model.graph) * _SESSION_WORK)
    groups = by_own_error(calibrated)[: int(work / each)]
    errors = {
        group.name: trials.of_encodings(group, [calibrated.encodings[group.name]])[0].total
        for group in chunks.progress(groups, "Ranking tensors", len(groups))
    }
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


def tune_ranges(
    calibrated: CalibratedModel, errors: Mapping[str, float], total: float, chunks: Chunks
) -> CalibratedModel:
    """Try other ranges for the groups whose `errors` are a good share of the `total`.

    One is kept if held-back samples agree that it is better.
    """
    affordable = int(_TUNING_WORK / (len(_FACTORS) * chunks.sample_count * chunks.cost))
    free = (group for group in calibrated.placement.groups if not calibrated.placement.fixed_range(group))
    groups = {group.name: group for group in free if group.name not in calibrated.splits}
    costly = [name for name, error in errors.items() if error > _WORTH_TUNING * total and name in groups]
    held_back = np.array([chunks.is_held_back(index) for index in range(len(chunks))])
    trials, encodings = Trials(calibrated, chunks), dict(calibrated.encodings)
    for name in costly[
        : affordable if held_back.any() and chunks.held_back().sample_count >= _FEWEST_TO_CONFIRM else 0
    ]:
        plain = calibrated.encoding(groups[name], encodings[name].bits)  # Without any headroom.
        ranges = [plain, *(_rescaled(calibrated, groups[name], plain, factor) for factor in _FACTORS[1:])]
        by_chunk = np.array([each.by_chunk for each in trials.of_encodings(groups[name], ranges)])
        seen, unseen = by_chunk[:, ~held_back].sum(axis=1), by_chunk[:, held_back].sum(axis=1)
        confirmed = np.flatnonzero((seen < _CLEAR_GAIN * seen[0]) & (unseen < unseen[0]))
        if confirmed.size:
            encodings[name] = ranges[confirmed[np.argmin((seen + unseen)[confirmed])]]
    return replace(calibrated, encodings=encodings, tuned=sum(encodings[n] != calibrated.encodings[n] for n in costly))


def _rescaled(calibrated: CalibratedModel, group: Group, encoding: Encoding, factor: float) -> Encoding:
    least, most = calibrated.limits(group)
    low, high = (float(np.clip(end * factor, least, most)) for end in encoding.range)
    return calibrated.able_to_fire(group, calibrated.scheme.encoding(low, high, encoding.bits))


def total_error(calibrated: CalibratedModel, chunks: Chunks) -> float:
    """The output error that all the activations' rounding causes, on held-back samples."""
    rounded = qdq_model(any_batch(ir.serde.serialize_model(calibrated.model)), calibrated.activations(), {})
    # Optimizations are off because ONNX Runtime would round the float weights itself.
    return _judge(calibrated, chunks).of_models([rounded], optimize=False)[0].total


def inputs_worth_splitting(calibrated: CalibratedModel, total: float, chunks: Chunks) -> frozenset[str]:
    """The inputs whose own rounding causes a good share of the `total` error, on the same samples."""
    groups = [calibrated.placement.group_of[target.source] for target in splittable_inputs(calibrated.placement)]
    trials = _judge(calibrated, chunks)
    own = {group.name: trials.of_encodings(group, [calibrated.encodings[group.name]])[0].total for group in groups}
    if total < 10 ** (-_AMPLE_DB / 10):
        return frozenset()

    def price(group: Group) -> float:
        """The share of the time that splitting adds."""
        return sum(calibrated.strategy.work.get(node_key(n), 0) for n in group.members[0].consumers()) / chunks.cost

    is_scarce = total > 10 ** (-_SCARCE_DB / 10)
    return frozenset(
        g.name for g in groups if own[g.name] > max(_WORTH_SPLITTING, 0 if is_scarce else price(g)) * total
    )


def time_for_muls(calibrated: CalibratedModel, chunks: Chunks) -> float | None:
    """A limit on equalization's Mul nodes, where they run in float and the accuracy is ample. Else None."""
    evaluator, backend, time = calibrated.request.evaluator, calibrated.strategy.backend, _SHARE_FOR_MULS * chunks.cost
    slow = backend.kernels("HardSwish").costs.get(Compute.INT8, 0) > 1
    if not slow or calibrated.mul_time <= time or evaluator is None or evaluator.has_budget:
        return None
    plan = assemble(calibrated, Promotions())
    return time if evaluator.sqnr(qdq_model(plan.model, plan.activations, plan.layers), ()) > _AMPLE_DB else None


def equalization_hurts(calibrated: CalibratedModel, chunks: Chunks) -> bool:
    """Compare plainly rounded plans with and without it, on samples that its gains have not seen."""
    if chunks.cost > _JUDGING_WORK:
        return False  # The few samples that a large model affords could not tell.
    trials = _judge(calibrated, chunks)
    plain = calibrate(
        calibrated.request,
        calibrated.source,
        calibrated.strategy,
        trials.chunks.first(1),
        trials.chunks,
        equalize=False,
    )
    plans = [assemble(each, Promotions()) for each in (calibrated, plain)]
    with_it, without = trials.of_models([qdq_model(any_batch(p.model), p.activations, p.layers) for p in plans])
    return with_it.total > _CLEARLY_WORSE * without.total


def _judge(calibrated: CalibratedModel, chunks: Chunks) -> Trials:
    return Trials(calibrated, chunks.held_back().within(_JUDGING_WORK, 4, 64))
