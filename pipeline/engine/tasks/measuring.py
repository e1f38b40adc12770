"""Everything that is measured on the written exports, gathered into a result."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

from pipeline.backends.base import Assessment
from pipeline.backends.onnx.backend import INT8
from pipeline.checks.checked import Checked
from pipeline.engine.gate import alone
from pipeline.engine.job import Job
from pipeline.engine.options import Timing
from pipeline.engine.outputs.record import data_summary, graph_of
from pipeline.engine.outputs.result import FLOAT, Budget, ExportResult, RunResult, Scores
from pipeline.engine.scheduler import Product
from pipeline.engine.tasks.exporting import Export
from pipeline.engine.tasks.judgement import budgets_of, misses, near_chance, out_of_reach, under_the_floor, wrong_labels
from pipeline.engine.tasks.kernels import saturation_notice, without_integer_kernels
from pipeline.engine.tasks.planning import Planning, Plannings
from pipeline.engine.tasks.scoring import Candidate, score
from pipeline.qgraph.backend import Backend, Form
from pipeline.quant.request import Findings
from pipeline.quant.scheme import Scheme
from pipeline.quant.settings import Precision, Profile
from pipeline.recipe.sections.registry import Role
from pipeline.runtime.base import Runner
from pipeline.runtime.latency import Latency, cpu_name, measure, slower_notice
from pipeline.runtime.session import Session
from pipeline.support.formats import plain
from pipeline.targets.base import Json

_DUPLICATE_SHARE = 0.1
_NAMED = 5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _PlanInOnnxRuntime:
    """Answers for the budgets where no int8 export can be run, so that they are never dropped unchecked."""

    job: Job
    planning: Planning
    name: str = "the plan, in ONNX Runtime"

    @property
    def key(self) -> str:
        return self.planning.task.key

    @cached_property
    def runner(self) -> Runner:
        from pipeline.qgraph.qdq import stand_in

        return self.job.session(stand_in(self.planning.plan))


def measure_all(
    job: Job, plannings: Plannings, exports: Mapping[str, Export], staging: Path, timing: Timing
) -> RunResult:
    planning = plannings.all[0]
    runnable = {name: export for name, export in exports.items() if export.runnable}
    candidates: list[Candidate] = list(runnable.values())
    if _needs_stand_in(exports):
        candidates.append(_PlanInOnnxRuntime(job, planning))
    scores = score(job, job.scored, candidates)
    budgets, failures = _judge(job, candidates, scores)
    for name, result in scores.items():
        failures += under_the_floor(
            name,
            job.metrics.unguarded(result),
            (plannings.of(name) if name in exports else planning).findings.worst_layers,
        )
    failures += _label_failures(job, scores)
    _warn(job, plannings, scores)
    latency = _latency(job, planning, runnable, timing)
    verified = _verify(job, plannings, exports, staging)
    assessments = [*(export.assessment for export in exports.values()), *verified.values()]
    targets = {name: each["float"] for result in scores.values() for name, each in result["targets"].items()}
    return RunResult(
        recipe=job.checked.recipe.path.name,
        data=data_summary(job),
        graph=graph_of(job.checked),
        float=Scores(job.checked.network.model.ByteSize(), latency.get(FLOAT), targets=targets),
        exports={
            name: _result(each, planning, scores.get(name, {}), latency.get(name)) for name, each in exports.items()
        },
        quantization=planning.findings,
        budgets=tuple(budgets),
        verify={name: plain(each.facts) for name, each in verified.items()},
        failures=(*failures, *(failure for each in assessments for failure in each.failures)),
    )


def _needs_stand_in(exports: Mapping[str, Export]) -> bool:
    integer = [export for export in exports.values() if export.precision == "int8"]
    return not exports or (bool(integer) and not any(export.runnable for export in integer))


def _result(export: Export, first: Planning, scores: Json, latency: Latency | None) -> ExportResult:
    artifact = export.exporter.artifact(export.folder)
    return ExportResult(
        type=export.exporter.TYPE,
        precision=export.precision,
        path=(artifact or export.folder).relative_to(export.folder.parent).as_posix(),
        scored=export.runnable,
        bytes=artifact.stat().st_size if artifact else None,
        latency=latency,
        outputs=scores.get("outputs", {}),
        targets=scores.get("targets", {}),
        facts=export.assessment.facts,
        quantization=export.planning.findings if export.precision == "int8" and export.planning is not first else None,
    )


def _judge(job: Job, candidates: list[Candidate], scores: Mapping[str, Json]) -> tuple[list[Budget], list[str]]:
    if not job.metrics.has_budget:
        return [], []
    on_calibration = score(job, job.calibration, candidates) if job.held_out else {}
    budgets, failures = [], []
    for name, result in scores.items():
        seen = job.metrics.verdicts(on_calibration[name]) if on_calibration else []
        scored = job.metrics.verdicts(result)
        budgets += budgets_of(name, "calibration", seen) + budgets_of(name, "scored", scored)
        failures += misses(name, job.scored.split, seen, scored)
    if not scores:
        failures.append("the budgets cannot be checked: nothing here can run any of the exports")
    return budgets, failures


def _label_failures(job: Job, scores: Mapping[str, Json]) -> list[str]:
    """Wrong labels fail the run where something rests on them. A mapping is the user's own word."""
    shipped = any(node.config.SHIPS_LABELS for node in job.checked.exports.values())
    unmapped = [each.site.section for each in job.metrics.targets if not getattr(each.target, "labels_mapping", None)]
    results = {name: each for result in scores.values() for name, each in result["targets"].items() if name in unmapped}
    found = [failure for section, result in results.items() for failure in wrong_labels(section, result)]
    if shipped or job.metrics.max_accuracy_drop is not None:
        return found
    for warning in found:
        logger.warning(warning)
    return []


def _warn(job: Job, plannings: Plannings, scores: Mapping[str, Json]) -> None:
    warnings = [warning for result in scores.values() for warning in near_chance(result["targets"])]
    for planning in plannings.all:
        if not planning.findings.budget_reachable:
            warnings.append(_out_of_reach(job.checked, planning.backend))
        if planning.findings.int8_layers and planning.backend.has_layers(Form.HOST_SUMS):
            warnings.append(saturation_notice(Scheme.of(job.checked.quantization)))
        warnings.append(_all_float(job, planning.findings))
    seen = set(job.calibration.fingerprints)
    copies = sum(each in seen for each in job.scored.fingerprints)
    if job.held_out and copies >= _DUPLICATE_SHARE * len(job.scored):
        warnings.append(f"{copies} of {len(job.scored)} scored samples are copies of calibration samples")
    for warning in filter(None, warnings):
        logger.warning(warning)


def _out_of_reach(checked: Checked, backend: Backend) -> str:
    exports = [name for name, each in checked.backends.items() if each == backend]
    restrictions = {checked.exports[name].name: checked.exports[name].config.backend() for name in exports}
    for node in checked.verifies.values():
        if node.config.export in (None, *exports):
            restrictions[node.name] = node.config.limited(INT8, checked.quantization, checked.overrides)
    pinned = [node.name for node in checked.graph.of(Role.OVERRIDE) if node.config.precision is not Precision.FLOAT]
    return out_of_reach(restrictions, pinned)


def _all_float(job: Job, found: Findings) -> str:
    """A warning if quantization left all the arithmetic in float, unasked; else nothing."""
    asked = found.lifts or Profile.INT16_ACTIVATIONS in job.checked.quantization.profile
    if asked or found.int8_layers or not found.float_operators:
        return ""
    names = ", ".join(found.float_operators[:_NAMED])
    return f"no layer computes in int8 in ONNX Runtime; these run in float: {names}"


def _latency(job: Job, planning: Planning, exports: Mapping[str, Export], timing: Timing) -> dict[str, Latency]:
    def time() -> Product:
        # Reading an inner tensor keeps a runtime from fusing around it, which the user's own session would do.
        network = job.checked.network
        runners = {
            name: export.load(probes=()) if network.probes else export.runner for name, export in exports.items()
        }
        reference = Session(network.model, on=job.scheduler.execution_provider)
        loaded = {FLOAT: reference} | {name: runner for name, runner in runners.items() if runner}
        times = {name: asdict(each) for name, each in measure(loaded, planning.examples[0], alone).items()}
        return Product({"times": times, "without_kernels": without_integer_kernels(planning.plan)})

    if timing is Timing.NONE:
        return {}
    keys = job.network_key, {name: export.key for name, export in exports.items()}, cpu_name()
    product = time() if timing is Timing.FRESH else job.scheduler.task("latency", keys, compute=time).product
    latency = {name: Latency(**fields) for name, fields in product.facts["times"].items()}
    in_float = [*product.facts["without_kernels"], *planning.findings.float_operators]
    for name in (name for name, export in exports.items() if export.precision == "int8" and name in latency):
        if notice := slower_notice(name, latency[name], latency[FLOAT], in_float):
            logger.warning(notice)
    return latency


def _verify(job: Job, plannings: Plannings, exports: Mapping[str, Export], staging: Path) -> dict[str, Assessment]:
    """Never cached: the point is what the runtimes do today."""
    if not job.checked.verifies:
        return {}
    from pipeline.verify.run import verify

    exporters = {name: export.exporter for name, export in exports.items()}
    on_these = partial(
        verify, progress=job.scheduler.progress, directory=job.checked.recipe.path.parent, private=job.checked.private
    )
    verified = {}
    for name, node in job.checked.verifies.items():
        verified[name] = on_these(
            node.config, plannings.plans, exporters, staging, job.calibration_inferences, name=name
        )
        for notice in verified[name].notices:
            logger.warning(notice)
    return verified
