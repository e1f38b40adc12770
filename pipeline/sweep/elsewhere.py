"""`[sweep] Interpreter=`: a run's ONNX exports, scored and timed by the ONNX Runtime of another environment."""

import shlex
from dataclasses import replace
from functools import cache
from pathlib import Path

from pipeline.engine.build import TaskGraph
from pipeline.engine.gate import alone
from pipeline.engine.outputs.result import FLOAT, RunResult
from pipeline.engine.scheduler import Scheduler
from pipeline.engine.task import Task, task
from pipeline.engine.tasks.judgement import misses
from pipeline.engine.tools import Tools
from pipeline.recipe.graph import Graph
from pipeline.recipe.sections.registry import Role
from pipeline.runtime.latency import measure
from pipeline.support.errors import QuantiniError, RecipeError, command_not_allowed
from pipeline.support.process import run_program


class _Remote:
    def __init__(self, tools: Tools, file: Path, interpreter: str, version: str, probes: tuple[str, ...]) -> None:
        from pipeline.runtime.child import RemoteSession

        self.runner = tools.workshop.cleanup.enter_context(RemoteSession(file, Path(interpreter), probes))


def interpreter_of(graph: Graph, allow_commands: bool) -> Path | None:
    node = graph.single(Role.SWEEP)
    interpreter: Path | None = node.config.interpreter if node else None
    if node and interpreter and not allow_commands:
        command = shlex.quote(str(interpreter))
        raise RecipeError(node.locate(command_not_allowed("Interpreter", command)))
    return interpreter


@cache
def runtime_version(interpreter: Path) -> str:
    fix = "name a Python that has NumPy and ONNX Runtime"
    command = [str(interpreter), "-I", "-c", "import onnxruntime; print(onnxruntime.__version__)"]
    done = run_program(command, timeout=120)
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise QuantiniError(f"{interpreter} cannot import onnxruntime: {last_line}", fix=fix)
    return done.stdout.strip()


def measure_elsewhere(
    graph: TaskGraph, scheduler: Scheduler, result: RunResult, folder: Path, interpreter: Path, *, timed: bool
) -> RunResult:
    """`result` with the other runtime's figures. Exports are still held against our own run of the float model."""
    files = {name: folder / export.path for name, export in result.exports.items() if export.type == "ONNX"}
    if not files:
        raise QuantiniError("Interpreter has nothing to run", fix="add an export with Type=ONNX")
    network, version = graph.checked.network, runtime_version(interpreter)

    def remote(name: str, file: Path, probes: tuple[str, ...] = ()) -> Task[_Remote]:
        return task(f"remote {name}", _Remote, file=file, interpreter=str(interpreter), version=version, probes=probes)

    with scheduler.workshop.cleanup:
        probed, latency = {name: remote(name, file, network.probes) for name, file in files.items()}, {}
        scores = {
            name: each.facts for name, each in scheduler.get(graph.scores("scores", graph.scored, probed)).items()
        }
        if timed:
            (original := scheduler.workshop.scratch() / "float.onnx").write_bytes(network.model.SerializeToString())
            plain = {name: remote(name, file) for name, file in files.items()} if network.probes else probed
            runners = {
                name: scheduler.get(each).runner for name, each in {FLOAT: remote(FLOAT, original), **plain}.items()
            }
            latency = measure(runners, scheduler.get(graph.examples)[0], alone)
    exports, failures = dict(result.exports), list(result.failures)
    for name, found in scores.items():
        exports[name] = replace(
            exports[name], outputs=found["outputs"], targets=found["targets"], latency=latency.get(name)
        )
        failures += misses(
            f"{name} in onnxruntime {version}", result.data.scoring_set, [], graph.checked.metrics.verdicts(found)
        )
    reference = replace(result.float, latency=latency.get(FLOAT))
    return replace(result, float=reference, exports=exports, failures=tuple(failures))
