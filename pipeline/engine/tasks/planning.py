"""Hands the quantizer its samples, cache and evaluator, and keeps the plan that comes back."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from pipeline.backends.base import Context
from pipeline.backends.onnx.backend import FLOAT32
from pipeline.engine.job import Job
from pipeline.engine.outputs.folder import Staging
from pipeline.engine.outputs.rebuild import EXPORTS_FILE, PLAN_FILE, ExportSettings, save_settings
from pipeline.engine.scheduler import Product
from pipeline.qgraph.backend import Backend, Compute
from pipeline.qgraph.plan import Plan
from pipeline.qgraph.storage import Plans, load_plans, save_plans
from pipeline.quant.request import Evaluator, Findings, Request
from pipeline.runtime.base import Tensors
from pipeline.support.cache import Entry
from pipeline.support.formats import from_json, to_json
from pipeline.targets.evaluator import BudgetEvaluator

_EXAMPLES = 8
_EXAMPLE_BYTES = 2 << 20


class Plannings:
    """A plan for each different backend, integer ones first."""

    def __init__(self, job: Job) -> None:
        self._job = job
        backends = sorted(job.checked.backends.values(), key=lambda each: each.precision is not Compute.INT8) or [
            FLOAT32
        ]
        self.all = [Planning(job, each) for index, each in enumerate(backends) if each not in backends[:index]]
        distinct = [each.backend for each in self.all]
        self._indices = {name: distinct.index(backend) for name, backend in job.checked.backends.items()}

    def of(self, export: str) -> "Planning":
        return self.all[self._indices[export]]

    @property
    def plans(self) -> Plans:
        return Plans(tuple(each.plan for each in self.all), self._indices)

    def store(self, staging: Staging) -> None:
        def joined() -> Product:
            stored = save_plans(self.plans)
            return Product({"sha256": hashlib.sha256(stored).hexdigest()}, {PLAN_FILE: stored})

        tasks = [each.task for each in self.all]
        task = self._job.scheduler.task("plans", *tasks, self._indices, compute=joined) if tasks[1:] else tasks[0]
        staging.write(PLAN_FILE, task.product.files[PLAN_FILE], task.product.facts["sha256"])
        exports = {name: node.config for name, node in self._job.checked.exports.items()}
        staging.write(EXPORTS_FILE, save_settings(ExportSettings(exports, self.all[0].context)))


class Planning:
    def __init__(self, job: Job, backend: Backend) -> None:
        self._job, self.backend = job, backend
        checked = job.checked
        self.samples_key = job.scheduler.key("samples", job.network_key, job.calibration.key)
        settings = checked.calibration, checked.quantization, checked.overrides, backend
        budgets = (job.metrics_key, job.calibration.labelled_key) if job.metrics.has_budget else None
        self.task = job.scheduler.task("plan", self.samples_key, settings, budgets, compute=self._quantize)

    @cached_property
    def plan(self) -> Plan:
        """Always read back from its stored form, so that a fresh, a cached and a stored plan export alike."""
        return load_plans(bytes(self.task.product.files[PLAN_FILE])).of()

    @cached_property
    def findings(self) -> Findings:
        return from_json(Findings, self.task.product.facts["findings"], "the quantizer's findings")

    @cached_property
    def examples(self) -> list[Tensors]:
        scheduler = self._job.scheduler
        return scheduler.samples(scheduler.key("examples", self.samples_key), self._pick_examples)

    @cached_property
    def context(self) -> Context:
        checked = self._job.checked
        wanted = not checked.private and any(node.config.SHIPS_SAMPLES for node in checked.exports.values())
        return replace(checked.context, examples=tuple(self.examples) if wanted else ())

    def _pick_examples(self) -> list[Tensors]:
        samples = self._job.calibration_inferences
        size = sum(array.nbytes for array in samples[0].values())
        return samples[: max(1, min(_EXAMPLES, _EXAMPLE_BYTES // max(size, 1)))]

    def _quantize(self) -> Product:
        from pipeline.quant.quantize import quantize

        job, checked = self._job, self._job.checked
        request = Request(
            network=checked.network,
            samples=job.calibration_inferences,
            calibration=checked.calibration,
            quantization=checked.quantization,
            overrides=checked.overrides,
            backend=self.backend,
            evaluator=self._evaluator() if job.metrics.has_budget else None,
            cache=self._statistics,
            progress=job.scheduler.progress,
            jobs=job.scheduler.jobs,
            execution_provider=job.scheduler.execution_provider,
        )
        outcome = quantize(request)
        stored = save_plans(Plans((outcome.plan,)))
        facts = {"findings": to_json(Findings, outcome.findings), "sha256": hashlib.sha256(stored).hexdigest()}
        return Product(facts, {PLAN_FILE: stored})

    def _statistics(self, key: str, compute: Callable[[], Entry]) -> Entry:
        scheduler = self._job.scheduler
        return scheduler.arrays(scheduler.key("statistics", self.samples_key, key), compute)

    def _evaluator(self) -> Evaluator:
        job, samples, stream = self._job, self._job.calibration, self._job.checked.stream
        places = {id(item): index for index, item in enumerate(samples.items)}
        return BudgetEvaluator(
            job.metrics,
            samples.items,
            load=lambda item: samples[places[id(item)]],
            reference=stream.runner(job.float_model),
            open=lambda model: stream.runner(job.session(model)),
            jobs=job.scheduler.jobs,
        )
