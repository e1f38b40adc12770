"""`[sweep] Interpreter=`: a run's ONNX exports, scored and timed by the ONNX Runtime of another environment."""

import shlex
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pipeline.engine.digest import digest
from pipeline.engine.gate import alone
from pipeline.engine.job import Job
from pipeline.engine.outputs.result import FLOAT, RunResult
from pipeline.engine.tasks.judgement import misses
from pipeline.engine.tasks.scoring import score
from pipeline.recipe.graph import Graph
from pipeline.recipe.sections.registry import Role
from pipeline.runtime.base import Runner
from pipeline.runtime.latency import measure
from pipeline.support.errors import QuantiniError, RecipeError
from pipeline.support.process import run_program


@dataclass(frozen=True)
class _Candidate:
    name: str
    key: str
    runner: Runner


def interpreter_of(graph: Graph, allow_commands: bool) -> Path | None:
    node = graph.single(Role.SWEEP)
    interpreter: Path | None = node.config.interpreter if node else None
    if node and interpreter and not allow_commands:
        message = f"the recipe would run: {shlex.quote(str(interpreter))}"
        raise RecipeError(node.problem("Interpreter", message, fix="pass --allow-commands if you trust this recipe"))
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


def measure_elsewhere(job: Job, result: RunResult, folder: Path, interpreter: Path, *, timed: bool) -> RunResult:
    """`result` with the other runtime's figures. Exports are still held against our own run of the float model."""
    from pipeline.runtime.child import RemoteSession

    files = {name: folder / export.path for name, export in result.exports.items() if export.type == "ONNX"}
    if not files:
        raise QuantiniError("Interpreter has nothing to run", fix="add an export with Type=ONNX")
    network, version = job.checked.network, runtime_version(interpreter)
    with ExitStack() as stack:

        def load(path: Path, probes: tuple[str, ...] = ()) -> Runner:
            return stack.enter_context(RemoteSession(path, interpreter, probes))

        scored = [_Candidate(name, digest(path, version), load(path, network.probes)) for name, path in files.items()]
        scores, latency = score(job, job.scored, scored), {}
        if timed:
            source = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="quantini-")), "float.onnx")
            source.write_bytes(network.model.SerializeToString())
            runners = {each.name: load(files[each.name]) if network.probes else each.runner for each in scored}
            latency = measure({FLOAT: load(source)} | runners, job.calibration_inferences[0], alone)
    exports, failures = dict(result.exports), list(result.failures)
    for name, found in scores.items():
        exports[name] = replace(
            exports[name], outputs=found["outputs"], targets=found["targets"], latency=latency.get(name)
        )
        failures += misses(f"{name} in onnxruntime {version}", job.scored.split, [], job.metrics.verdicts(found))
    reference = replace(result.float, latency=latency.get(FLOAT))
    return replace(result, float=reference, exports=exports, failures=tuple(failures))
