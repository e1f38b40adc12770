"""Times, verifies and judges the written exports, and gathers all into a result."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.backends.base import Assessment
from pipeline.backends.stages import ByStage, StageSamples, stage_plan
from pipeline.engine.gate import alone
from pipeline.engine.outputs.result import FLOAT, Budget, DataSummary, ExportResult, GraphNode, RunResult, Scores
from pipeline.engine.task import Product
from pipeline.engine.tasks.exporting import Export
from pipeline.engine.tasks.judgement import budgets_of, misses, near_chance, under_the_floor, wrong_labels
from pipeline.engine.tasks.kernels import as_run, saturation_notice
from pipeline.engine.tasks.planning import Planned
from pipeline.engine.tasks.samples import FloatModel, Inferences, SampleSet
from pipeline.engine.tools import Tools
from pipeline.qgraph.backend import Backend, Form
from pipeline.qgraph.storage import Plans
from pipeline.quant.scheme import Scheme
from pipeline.quant.settings import Profile, Quantization
from pipeline.runtime.base import Tensors
from pipeline.runtime.latency import Latency, is_slower, measure, slower_notice
from pipeline.runtime.session import Session
from pipeline.support.formats import plain
from pipeline.targets.base import Json
from pipeline.targets.metrics import Metrics

if TYPE_CHECKING:
    from pipeline.verify.sections import Verify

_DUPLICATE_SHARE = 0.1
_NAMED = 5

logger = logging.getLogger(__name__)


def judge(
    metrics: Metrics,
    data: DataSummary,
    scores: Mapping[str, Json],
    on_calibration: Callable[[], Mapping[str, Json]],
    plans: Mapping[str, Planned],
    ships_labels: bool,
) -> tuple[list[Budget], list[str]]:
    """Each budget's verdict, and a sentence for each failure."""
    budgets, failures = [], []
    for name, result in scores.items() if metrics.has_budget else ():
        seen = metrics.verdicts(on_calibration()[name]) if data.held_out else []
        scored = metrics.verdicts(result)
        budgets += budgets_of(name, "calibration", seen) + budgets_of(name, "scored", scored)
        failures += misses(name, data.scoring_set, seen, scored)
    if metrics.has_budget and not scores:
        failures.append("the budgets cannot be checked: nothing here can run any of the exports")
    for name, result in scores.items():
        failures += under_the_floor(name, metrics.symptoms(result), plans[name].findings.worst_layers)
    # Wrong labels fail the run where something rests on them. A mapping is the user's own word.
    unmapped = [each.site.section for each in metrics.targets if not getattr(each.target, "labels_mapping", None)]
    results = {name: each for result in scores.values() for name, each in result["targets"].items() if name in unmapped}
    labels = [failure for section, result in results.items() for failure in wrong_labels(section, result)]
    relied_on = ships_labels or metrics.max_accuracy_drop is not None
    _warn(*(() if relied_on else labels), *(w for each in scores.values() for w in near_chance(each["targets"])))
    for result in list(scores.values())[:1]:
        measured = ((each, result["targets"].get(each.site.section)) for each in metrics.targets)
        _warn(*(f"[{each.site.section}] {w}" for each, found in measured if found for w in each.target.doubts(found)))
    return budgets, failures + labels * relied_on


def review_plan(planned: Planned, backend: Backend, quantization: Quantization, out_of_reach: str) -> None:
    found = planned.findings
    if not found.budget_reachable:
        _warn(out_of_reach)
    if found.int8_layers and backend.has_layers(Form.HOST_SUMS):
        _warn(saturation_notice(Scheme.of(quantization)))
    asked = found.lifts or Profile.INT16_ACTIVATIONS in quantization.profile
    if found.float_operators and not (asked or found.int8_layers or found.int16_layers or found.weight_only_layers):
        names = ", ".join(found.float_operators[:_NAMED])
        _warn(f"no layer computes in int8 in ONNX Runtime; these run in float: {names}")


def review_data(data: DataSummary, calibration: SampleSet, scored: SampleSet) -> None:
    seen = set(calibration.fingerprints)
    copies = sum(each in seen for each in scored.fingerprints)
    if data.held_out and copies >= _DUPLICATE_SHARE * len(scored):
        _warn(f"{copies} of {len(scored)} scored samples are copies of calibration samples")


def time_exports(model: FloatModel, exports: Mapping[str, Export], examples: Sequence[Tensors], cpu: str) -> Product:
    # Reading an inner tensor keeps a runtime from fusing around it, which the user's own session would do.
    probed = model.network.probes
    runners = {name: export.load(probes=()) if probed else export.runner for name, export in exports.items()}
    reference = Session(model.network.model, on=model.on)
    latency = measure({FLOAT: reference} | {name: each for name, each in runners.items() if each}, examples[0], alone)
    for name, export in exports.items():
        runner = runners[name]
        if runner and export.precision == "int8" and name in latency and is_slower(latency[name], latency[FLOAT]):
            _warn(slower_notice(name, latency[name], latency[FLOAT], runner.profile(examples[0])))
    return Product({name: asdict(each) for name, each in latency.items()})


def verify_exports(
    tools: Tools,
    name: str,
    section: "Verify",
    exports: Mapping[str, Export],
    samples: Inferences,
    home: Path,
    private: bool,
) -> Assessment:
    from pipeline.verify.run import verify

    shop, indices = tools.workshop, {key: index for index, key in enumerate(exports)}
    plans, exporters = [each.planned.plan for each in exports.values()], {k: e.exporter for k, e in exports.items()}
    run = partial(
        verify, section, folder=shop.staging.path, name=name, directory=home, progress=shop.progress, private=private
    )
    staged = {key: each for key, each in exporters.items() if isinstance(each, ByStage)}
    if not staged:
        found = run(Plans(tuple(plans), indices), exporters, samples=samples)
        _warn(*found.notices)
        return found
    for stages in zip(*(each.stages for each in staged.values()), strict=True):
        own = dict(zip(staged, stages, strict=True))
        found = run(
            Plans(tuple(stage_plan(plan, stages[0]) for plan in plans), indices),
            {key: each.of_stage(own[key]) for key, each in staged.items()},
            samples=StageSamples(stages[0], samples),
            inside={key: stage.name for key, stage in own.items()},
        )
        _warn(*found.notices)
        if found.failures:
            break
    failures = tuple(f"{failure}, in [{stages[0].name}]" for failure in found.failures)
    return Assessment({**found.facts, "stage": stages[0].name}, failures, found.notices)


def gather_result(
    recipe: str,
    data: DataSummary,
    graph: tuple[GraphNode, ...],
    model: FloatModel,
    first: Planned,
    exports: Mapping[str, Export],
    assessments: Mapping[str, Product],
    scores: Mapping[str, Json],
    verdict: tuple[list[Budget], list[str]],
    reviews: object,
    times: Product,
    verified: Mapping[str, Assessment],
) -> RunResult:
    latency = {name: Latency(**fields) for name, fields in times.facts.items()}
    results, (budgets, failures) = {}, verdict
    findings = {name: as_run(each.planned.findings, assessments[name].facts["facts"]) for name, each in exports.items()}
    for name, export in exports.items():
        artifact, assessed = export.exporter.artifact(export.folder), assessments[name].facts
        failures = failures + [f"[export.{name}] {each}" for each in assessed["failures"]]
        results[name] = ExportResult(
            type=export.exporter.TYPE,
            precision=export.precision,
            path=(artifact or export.folder).relative_to(export.folder.parent).as_posix(),
            scored=assessed["runnable"],
            bytes=export.exporter.size(export.folder),
            latency=latency.get(name),
            outputs=scores.get(name, {}).get("outputs", {}),
            targets=scores.get(name, {}).get("targets", {}),
            facts=assessed["facts"],
            quantization=findings[name] if export.precision == "int8" and export.planned is not first else None,
        )
    found = {name: each for result in scores.values() for name, each in result["targets"].items()}
    targets = {name: each["float"] | {"metrics": each["metrics"]} for name, each in found.items()}
    return RunResult(
        recipe=recipe,
        data=data,
        graph=graph,
        float=Scores(model.network.model.ByteSize(), latency.get(FLOAT), targets=targets),
        exports=results,
        quantization=next((findings[name] for name, each in exports.items() if each.planned is first), first.findings),
        budgets=tuple(budgets),
        verify={name: plain(each.facts) for name, each in verified.items()},
        failures=(*failures, *(failure for each in verified.values() for failure in each.failures)),
    )


def _warn(*notices: str) -> None:
    for notice in filter(None, notices):
        logger.warning(notice)
