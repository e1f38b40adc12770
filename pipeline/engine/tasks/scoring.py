"""Scores exports beside the float model, in one pass that shares each batch between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from pipeline.engine.task import Product
from pipeline.engine.tasks.listening import run_as_shipped
from pipeline.engine.tasks.planning import Planned
from pipeline.engine.tasks.samples import FloatModel, SampleSet
from pipeline.engine.tools import Tools
from pipeline.runtime.base import Runner, Tensors
from pipeline.support.errors import NOT_FINITE_FIX, DataError, ModelError
from pipeline.targets.base import Json
from pipeline.targets.metrics import Metrics

STAND_IN = "the plan, in ONNX Runtime"


class Candidate(Protocol):
    @property
    def runner(self) -> Runner | None: ...


@dataclass(frozen=True)
class StandIn:
    """Answers for the budgets where no int8 export can be run, so that they are never dropped unchecked."""

    model: FloatModel
    planned: Planned

    @cached_property
    def runner(self) -> Runner:
        from pipeline.qgraph.qdq import stand_in

        return self.model.session(stand_in(self.planned.plan))


def score(
    tools: Tools, model: FloatModel, metrics: Metrics, samples: SampleSet, candidates: Mapping[str, Candidate]
) -> dict[str, Product]:
    """Each candidate's result from a Scorer; an empty product for one that cannot be run."""
    runners = {name: runner for name, each in candidates.items() if (runner := each.runner)}
    scorers = {name: metrics.scorer() for name in runners}
    batches = samples.batches(model) if runners else []
    work = partial(_run_beside_float, model, samples, runners)
    results = tools.workshop.stream(work, batches, f"Scoring {samples.split}")
    # Totals grow a sample at a time and in order, so neither batches nor threads can change a sum.
    for batch, (expected, actual) in zip(batches, results, strict=True):
        for name, scorer in scorers.items():
            for index, wanted, got in zip(batch, expected, actual[name], strict=True):
                _require_finite(samples.name(index), wanted, got)
                scorer.add(samples.items[index], wanted, got)
    return {name: Product(scorers[name].result() if name in scorers else None) for name in candidates}


def gather(
    exports: Mapping[str, Product], integer: list[str], stand_in: Callable[[], Mapping[str, Product]]
) -> dict[str, Json]:
    """The scores of the exports that ran, and of the plan itself if none of the `integer` ones did."""
    if not exports or (integer and not any(exports[name].facts for name in integer)):
        exports = {**exports, **stand_in()}
    return {name: each.facts for name, each in exports.items() if each.facts}


def _run_beside_float(
    model: FloatModel, samples: SampleSet, runners: Mapping[str, Runner], batch: range
) -> tuple[list[Tensors], dict[str, list[Tensors]]]:
    """The float model's outputs for a batch, and each runner's."""
    feeds = samples[batch.start : batch.stop]
    blamed = "the float model"
    try:
        expected, actual = model.outputs(samples.content_of(batch), feeds), {}
        for name, runner in runners.items():
            blamed = f"export {name}"
            actual[name] = run_as_shipped(model.stream, runner, feeds, map(samples.audio, batch), expected)
    except ModelError as error:
        which = samples.name(batch.start) + (f" or one of the next {len(batch) - 1}" if len(batch) > 1 else "")
        raise ModelError(f"{blamed} fails on {which}: {error}") from error
    return expected, actual


def _require_finite(sample: str, expected: Tensors, actual: Tensors) -> None:
    """The float model's own NaN is no fault of an export. An infinity that both give, as a mask does, is fine."""
    for name, values in expected.items():
        if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
            continue
        other = actual.get(name, values)
        if other.size != values.size or np.any(values[~finite] != other.reshape(values.shape)[~finite]):
            raise DataError(f"tensor {name} of the float model holds NaN or infinity for {sample}", fix=NOT_FINITE_FIX)
