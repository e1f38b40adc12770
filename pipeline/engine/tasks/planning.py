"""Hands the quantizer its samples, statistics and evaluator, and keeps the plan that comes back."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from pipeline.backends.base import Context
from pipeline.engine.task import Product
from pipeline.engine.tasks.samples import FloatModel, Inferences, SampleSet
from pipeline.engine.tools import Tools
from pipeline.qgraph.backend import Backend
from pipeline.qgraph.plan import Plan
from pipeline.qgraph.storage import Plans, load_plans, save_plans
from pipeline.quant.request import Cache, Evaluator, Findings, Request
from pipeline.quant.settings import Calibration, Override, Quantization
from pipeline.runtime.base import Tensors
from pipeline.support.formats import from_json, to_json
from pipeline.targets.evaluator import BudgetEvaluator
from pipeline.targets.metrics import Metrics

PLAN_FILE = "plan.zip"

_EXAMPLES = 8
_EXAMPLE_BYTES = 2 << 20


@dataclass(frozen=True)
class Planned:
    product: Product
    export: str = ""
    """Whose plan it is, where the product holds several."""

    @cached_property
    def plan(self) -> Plan:
        """Always read back from its stored form, so that a fresh, a cached and a stored plan export alike."""
        return load_plans(bytes(self.product.files[PLAN_FILE]), PLAN_FILE).of(self.export)

    @cached_property
    def findings(self) -> Findings:
        return from_json(Findings, self.product.facts["findings"], "the quantizer's findings")


def statistics(tools: Tools, samples: Inferences) -> Cache:
    """Keyed by the model and the samples alone, so that the plans of all backends share them."""
    return partial(tools.arrays, "statistics")


def evaluator(tools: Tools, model: FloatModel, metrics: Metrics, samples: SampleSet) -> Evaluator:
    places = {id(item): index for index, item in enumerate(samples.items)}
    return BudgetEvaluator(
        metrics,
        samples.items,
        load=lambda item: samples[places[id(item)]],
        reference=model.stream.runner(model),
        open=lambda candidate: model.stream.runner(model.session(candidate)),
        jobs=tools.workshop.jobs,
        group=samples.group,
    )


def make_plan(
    tools: Tools,
    model: FloatModel,
    samples: Inferences,
    backend: Backend,
    calibration: Calibration,
    quantization: Quantization,
    overrides: tuple[Override, ...],
    evaluator: Evaluator,
    cache: Cache,
) -> Product:
    from pipeline.quant.quantize import quantize

    shop = tools.workshop
    request = Request(model.network, samples, backend, calibration, quantization, overrides, evaluator, cache)
    outcome = quantize(
        replace(
            request, progress=shop.progress, jobs=shop.jobs, recordings=samples.recordings, execution_provider=model.on
        )
    )
    return _packed(Plans((outcome.plan,)), findings=to_json(Findings, outcome.findings))


def join_plans(plans: Mapping[str, Planned], indices: Mapping[str, int]) -> Product:
    return _packed(Plans(tuple(each.plan for each in plans.values()), indices))


def pick_examples(tools: Tools, samples: Inferences) -> list[Tensors]:
    def pick() -> list[Tensors]:
        size = sum(array.nbytes for array in samples[0].values())
        return samples[: max(1, min(_EXAMPLES, _EXAMPLE_BYTES // max(size, 1)))]

    return tools.samples("examples", (), pick)


def with_examples(context: Context, examples: list[Tensors]) -> Context:
    return replace(context, examples=tuple(examples))


def _packed(plans: Plans, **facts: object) -> Product:
    data = save_plans(plans)
    return Product(facts | {"sha256": hashlib.sha256(data).hexdigest()}, {PLAN_FILE: data})
