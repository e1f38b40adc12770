"""Turns a checked recipe into tasks. Only this module sees the whole recipe; building does no work."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from pipeline.backends.base import Context, Exporter
from pipeline.backends.onnx.backend import FLOAT32, INT8
from pipeline.backends.stages import staged
from pipeline.checks.checked import Checked
from pipeline.engine.digest import digest
from pipeline.engine.options import Timing
from pipeline.engine.outputs import record
from pipeline.engine.outputs.result import RunResult
from pipeline.engine.task import Later, Product, Task, source, stored, task
from pipeline.engine.tasks import exporting, measuring, planning, scoring
from pipeline.engine.tasks.judgement import out_of_reach
from pipeline.engine.tasks.reporting import draw_report
from pipeline.engine.tasks.samples import FloatModel, Inferences, SampleSet
from pipeline.model.network import Network
from pipeline.qgraph.backend import Backend, Compute
from pipeline.quant.settings import Precision
from pipeline.recipe.graph import Node
from pipeline.recipe.sections.registry import Role
from pipeline.runtime.latency import cpu_name
from pipeline.runtime.session import CPU, ExecutionProvider
from pipeline.support.formats import json_bytes
from pipeline.targets.metrics import Metrics

Tasks = dict[str, Task[Any]]


def export_task(
    name: str, exporter: Exporter, planned: Task[Any], context: object, node: Node[Any] | None = None
) -> Task[Any]:
    """From a plan, fresh or stored, to the export's folder among the results."""
    files = stored(f"export {name}", exporting.write_export, exporter=exporter, planned=planned, context=context)
    return task(f"folder {name}", exporting.place, name=name, product=replace(files, section=node))


class TaskGraph:
    """Its public members are the targets that a scheduler can be asked for."""

    def __init__(self, checked: Checked, on: ExecutionProvider = CPU) -> None:
        self.checked, self._on = checked, on
        network = source("network", checked.network, self._network_content)
        self.model = task("float model", FloatModel, network=network, stream=checked.stream, on=on)
        self.calibration = self._samples("calibration set", checked.calibration.samples)
        self.scored = self._samples("scored set", None)
        self.inferences = task("inferences to calibrate", Inferences, model=self.model, samples=self.calibration)
        self.examples = task("examples", planning.pick_examples, samples=self.inferences)
        self.data = task(
            "data", record.data_summary, stimuli=checked.stimuli, calibration=self.calibration, scored=self.scored
        )
        self._metrics = source("budgets", checked.metrics, _measured)
        unjudged = replace(checked.metrics, min_sqnr=None, max_accuracy_drop=None)
        self._measures = source("targets", unjudged, _measured)
        self._exporters = {name: node.config for name, node in checked.exports.items()}
        self._writers = {name: staged(each, checked.context) for name, each in self._exporters.items()}

    @cached_property
    def _model_hash(self) -> str:
        return digest(self.checked.network.model)

    def _network_content(self, network: Network) -> dict[str, object]:
        return {"the model": replace(network, model=cast(Any, self._model_hash))}

    @cached_property
    def check(self) -> Task[Any]:
        """Stands for all that the slow checks read."""
        checked = self.checked
        settings = {f"export.{name}": each for name, each in self._exporters.items()} | {
            "model": self.model,
            "quantization": checked.quantization,
            "overrides": checked.overrides,
            "backends": checked.backends,
            "context": checked.context,
            "the inputs": checked.inputs,
        }
        return task("check", _together, **settings)

    def job(self, **settings: object) -> Task[Any]:
        """Stands for all that a sweep's row depends on. The lists of a `[sweep]` section may grow."""
        graph = self.checked.graph
        sweeps = {node.name for node in graph.of(Role.SWEEP)}
        recipe = {name: keys for name, keys in graph.resolved().items() if name not in sweeps}
        data = {"calibration": self.calibration, "scored": self.scored, "metrics": self._metrics}
        return task("job", _together, recipe=recipe, check=self.check, data=data, **settings)

    @cached_property
    def manifest(self) -> Task[Any]:
        """Writes the plans and the exports, and lists them."""
        checked, (first, *others) = self.checked, self._plans.values()
        plans = first.inputs["product"]
        if others:
            indices = {name: [*self._plans.values()].index(each) for name, each in self._plan_of.items()}
            plans = stored("plans", planning.join_plans, plans=self._plans, indices=indices)
        files = task("stored run", record.store_run, plans=plans, exports=self._exporters, context=self._context)
        return task(
            "manifest",
            record.manifest_of,
            files={"run": files} | {f"export.{name}": each.inputs["folder"] for name, each in self._exports.items()},
            recipe=checked.recipe,
            cells=checked.model_hashes,
            network=self._model_hash,
            seed=checked.stimuli.seed,
            data=self.data,
            calibration=self.calibration,
            scored=self.scored,
        )

    def result(self, timing: Timing) -> Task[RunResult]:
        checked, exports, first = self.checked, self._exports, next(iter(self._plans.values()))
        stand_in = {scoring.STAND_IN: task("stand-in", scoring.StandIn, model=self.model, planned=first)}
        scores = self._all_scores(self.scored, stand_in)
        samples = task("inferences to score", Inferences, model=self.model, samples=self.scored)
        verdict = task(
            "verdict",
            measuring.judge,
            metrics=self._metrics,
            data=self.data,
            scores=scores,
            on_calibration=Later(self._all_scores(self.calibration, stand_in)),
            plans=self._plan_of | {scoring.STAND_IN: first},
            ships_labels=any(each.SHIPS_LABELS for each in self._exporters.values()),
        )
        reviews = {name: self._review(name, each) for name, each in self._plans.items()}
        reviews["the data"] = task(
            "review data", measuring.review_data, data=self.data, calibration=self.calibration, scored=self.scored
        )
        times = stored(
            "latency", measuring.time_exports, model=self.model, exports=exports, examples=self.examples, cpu=cpu_name()
        )
        return task(
            "result",
            measuring.gather_result,
            recipe=checked.recipe.path.name,
            data=self.data,
            graph=record.graph_of(checked),
            model=self.model,
            first=first,
            exports=exports,
            assessments={
                name: stored(f"assessment {name}", exporting.assess, export=each, samples=samples)
                for name, each in exports.items()
            },
            scores=scores,
            verdict=verdict,
            reviews=reviews,
            times=Product({}) if timing is Timing.NONE else replace(times, stored=timing is Timing.CACHED),
            verified={name: self._verification(name) for name in checked.verifies},
        )

    def scores(self, name: str, samples: Task[SampleSet], candidates: Tasks) -> Task[Mapping[str, Product]]:
        inputs = {"model": self.model, "metrics": self._measures, "samples": samples, "candidates": candidates}
        return Task(name, scoring.score, inputs, stored=True, each="candidates")

    def report(self, result: RunResult, render: Callable[[RunResult], str]) -> Task[Product]:
        shown = source("figures", result, lambda result: {"the results": json_bytes(result.to_json())})
        return stored(
            "report", draw_report, render=render, result=shown, samples=None if self.checked.private else self.scored
        )

    def _samples(self, name: str, calibrating: int | None) -> Task[SampleSet]:
        inputs = {"stimuli": self.checked.stimuli, "feeds": self.checked.inputs, "calibrating": calibrating}
        return Task(name, SampleSet, inputs, content=SampleSet.content)

    @cached_property
    def _plans(self) -> Tasks:
        """One for each different backend, integer ones first, by the first export that has it."""
        checked = self.checked
        backends = sorted(checked.backends.items(), key=lambda each: each[1].precision is not Compute.INT8)
        outputs_alone = source("outputs", replace(checked.metrics, targets=()), _measured)
        judged = self._metrics if checked.metrics.has_budget else outputs_alone
        shared = {
            "model": self.model,
            "samples": self.inferences,
            "calibration": checked.calibration,
            "quantization": checked.quantization,
            "overrides": checked.overrides,
            "evaluator": task(
                "evaluator", planning.evaluator, model=self.model, metrics=judged, samples=self.calibration
            ),
            "cache": task("statistics", planning.statistics, samples=self.inferences),
        }
        plans: Tasks = {}
        for name, backend in backends or [("", FLOAT32)]:
            if all(checked.backends[other] != backend for other in plans):
                product = stored(f"plan {name}".strip(), planning.make_plan, backend=backend, **shared)
                plans[name] = task(f"graph {name}", planning.Planned, product=product)
        return plans

    @cached_property
    def _plan_of(self) -> Tasks:
        backends, plans = self.checked.backends, self._plans
        return {name: next(plans[key] for key in plans if backends[key] == each) for name, each in backends.items()}

    @cached_property
    def _plain_context(self) -> Task[Context]:
        return source("context", self.checked.context, lambda context: {"the front end or the labels": context})

    @cached_property
    def _context(self) -> Task[Context]:
        if self.checked.private or not any(each.SHIPS_SAMPLES for each in self._exporters.values()):
            return self._plain_context
        return task(
            "context with examples", planning.with_examples, context=self._plain_context, examples=self.examples
        )

    @cached_property
    def _exports(self) -> Tasks:
        checked, exports = self.checked, {}
        toolchain = Task("toolchain", exporting.toolchain, {}, content=dict)
        for name, node in checked.exports.items():
            planned, context = self._plan_of[name], self._context if node.config.SHIPS_SAMPLES else self._plain_context
            inputs = {
                "exporter": self._writers[name],
                "planned": planned,
                "folder": export_task(name, self._writers[name], planned, context, node),
                "precision": str(checked.backends[name].precision),
                "probes": checked.network.probes,
                "on": self._on,
                "toolchain": toolchain,
            }
            exports[name] = Task(f"loaded {name}", exporting.Export, inputs, section=node)
        return exports

    def _all_scores(self, samples: Task[SampleSet], stand_in: Tasks) -> Task[Any]:
        return task(
            f"all scores on the {samples.name}",
            scoring.gather,
            exports=self.scores(f"scores on the {samples.name}", samples, self._exports),
            integer=[name for name, each in self.checked.backends.items() if each.precision is Compute.INT8],
            stand_in=Later(self.scores(f"scores for budgets on the {samples.name}", samples, stand_in)),
        )

    def _review(self, first_export: str, planned: Task[Any]) -> Task[None]:
        checked = self.checked
        exports = [name for name, each in self._plan_of.items() if each is planned]
        limits: dict[str, Backend] = {checked.exports[name].name: self._exporters[name].backend() for name in exports}
        for node in checked.verifies.values():
            if node.config.export in (None, *exports):
                limits[node.name] = node.config.limited(INT8, checked.quantization, checked.overrides)
        pinned = [node.name for node in checked.graph.of(Role.OVERRIDE) if node.config.precision is not Precision.FLOAT]
        return task(
            f"review plan {first_export}",
            measuring.review_plan,
            planned=planned,
            backend=checked.backends.get(first_export, FLOAT32),
            quantization=checked.quantization,
            out_of_reach=out_of_reach(limits, pinned),
        )

    def _verification(self, name: str) -> Task[Any]:
        """Never stored: the point is what the runtimes do today."""
        return task(
            f"verify {name}",
            measuring.verify_exports,
            name=name,
            section=self.checked.verifies[name].config,
            exports=self._exports,
            samples=self.inferences,
            home=self.checked.recipe.path.parent,
            private=self.checked.private,
        )


def _together(**inputs: object) -> dict[str, object]:
    return inputs


def _measured(metrics: Metrics) -> dict[str, object]:
    """With any label mapping or reference file. The items count with their sets, and the parts with the model."""
    sites = [each.site.without_data() for each in metrics.targets]
    budgets = {"quantization.MinSqnr": metrics.min_sqnr, "quantization.MaxAccuracyDrop": metrics.max_accuracy_drop}
    targets = {each.site.section: each.target for each in metrics.targets}
    return {"what is measured": (metrics.outputs, sites), **budgets, **targets}
