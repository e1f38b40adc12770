"""Scores exports beside the float model, in one pass that shares each batch between them."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from pipeline.engine.job import Job
from pipeline.engine.scheduler import Product
from pipeline.engine.tasks.samples import SampleSet
from pipeline.runtime.base import Runner, Tensors
from pipeline.support.errors import NOT_FINITE_FIX, DataError, ModelError
from pipeline.targets.base import Json


class Candidate(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def key(self) -> str: ...

    @property
    def runner(self) -> Runner | None: ...


def score(job: Job, samples: SampleSet, candidates: Sequence[Candidate]) -> dict[str, Json]:
    """Each candidate's result from a Scorer, by name."""

    @cache
    def shared_pass() -> dict[str, Json]:
        waiting = {each.name: each.runner for each in candidates if not tasks[each.name].cached}
        return _measure(job, samples, {name: runner for name, runner in waiting.items() if runner})

    def take(name: str) -> Product:
        return Product(shared_pass()[name])

    inputs = job.network_key, job.metrics_key, samples.labelled_key
    task = job.scheduler.task
    tasks = {each.name: task("scores", each.key, inputs, compute=partial(take, each.name)) for each in candidates}
    return {name: each.product.facts for name, each in tasks.items()}


def _run_beside_float(
    job: Job, samples: SampleSet, runners: Mapping[str, Runner], batch: range
) -> tuple[list[Tensors], dict[str, list[Tensors]]]:
    """The float model's outputs for a batch, and each runner's."""
    feeds = samples[batch.start : batch.stop]
    blamed = "the float model"
    try:
        expected, actual = job.float_outputs(samples, batch, feeds), {}
        for name, runner in runners.items():
            blamed = f"export {name}"
            actual[name] = job.checked.stream.runner(runner).run(feeds)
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


def _measure(job: Job, samples: SampleSet, runners: Mapping[str, Runner]) -> dict[str, Any]:
    scorers = {name: job.metrics.scorer() for name in runners}
    batches = samples.batches()
    results = job.scheduler.stream(
        partial(_run_beside_float, job, samples, runners), batches, f"Scoring {samples.split}"
    )
    # Totals grow a sample at a time and in order, so neither batches nor threads can change a sum.
    for batch, (expected, actual) in zip(batches, results, strict=True):
        for name, scorer in scorers.items():
            for index, wanted, got in zip(batch, expected, actual[name], strict=True):
                _require_finite(samples.name(index), wanted, got)
                scorer.add(samples.items[index], wanted, got)
    return {name: scorer.result() for name, scorer in scorers.items()}
