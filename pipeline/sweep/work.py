"""One job, as a worker process carries it out."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline import __version__
from pipeline.checks.recipe import check_recipe
from pipeline.engine import gate
from pipeline.engine.digest import digest, file_digest
from pipeline.engine.job import Job
from pipeline.engine.options import Options, Timing
from pipeline.engine.outputs.environment import optional_versions
from pipeline.engine.outputs.manifest import read_manifest
from pipeline.engine.outputs.result import METRICS, RunResult
from pipeline.engine.run import run_recipe
from pipeline.engine.scheduler import Scheduler
from pipeline.recipe.load import Recipe, load_recipe
from pipeline.recipe.sections.registry import Role
from pipeline.support.cache import Cache
from pipeline.support.errors import Problem, QuantiniError
from pipeline.support.formats import Format, from_json, json_bytes, to_json
from pipeline.sweep.elsewhere import interpreter_of, measure_elsewhere, runtime_version
from pipeline.sweep.order import JOBS, Answer, Order
from pipeline.sweep.rows import Row, Status, row_of

RECEIPT = Format("job.json", 1)

Render = Callable[[RunResult], str]


@dataclass(frozen=True)
class _Receipt:
    """Written last, so it stands for a finished job."""

    key: str
    row: Row
    seconds: float
    """How long the run took, for whoever plans the next sweep."""


def carry_out(order: Order, render: Render) -> Answer:
    if fault := _unfit_worker(order):
        return Answer(None, wrong_call=(fault,))
    os.environ.update(QUANTINI_CACHE=str(order.cache_folder), QUANTINI_CACHE_LIMIT=str(order.cache_limit))
    try:
        os.chdir(order.directory)
        with gate.working(order.gate_file(), order.timeout, order.patience):
            return _run_unless_done(order, render)
    except gate.Crowded:
        return Answer(None)
    except QuantiniError as error:
        return Answer(
            Row(order.values, Status.FAILED, str(error)), wrong_call=tuple(filter(_dooms_all, error.problems))
        )
    except Exception as error:
        return order.failure(Status.FAILED, f"{type(error).__name__}: {error}")


def _run_unless_done(order: Order, render: Render) -> Answer:
    def recipe() -> Recipe:
        origins = {name: f"--vary {name}={value}" for name, value in order.values.items()}
        return load_recipe(order.recipe, {**order.overrides, **order.values}, order.plugins, origins=origins)

    folder, loaded = order.sweep_folder / order.folder, recipe()
    scheduler = Scheduler(Cache.from_environment() if order.cache else None, code=loaded.plugins)
    job = Job(check_recipe(loaded, order.allow_commands, deep=lambda _: False), scheduler)
    interpreter = interpreter_of(loaded.graph, order.allow_commands)
    key = _key(job, order.latency, runtime_version(interpreter) if interpreter else "")
    if row := _finished(folder, key):
        return Answer(replace(row, values=order.values), resumed=True)
    (folder / RECEIPT.file).unlink(missing_ok=True)
    timing = Timing.FRESH if order.latency and not interpreter else Timing.NONE
    options = Options(
        out=folder, jobs=1, cache=order.cache, allow_commands=order.allow_commands, latency=timing, render=render
    )
    started = time.perf_counter()
    result = run_recipe(recipe(), options)
    if interpreter:
        result = measure_elsewhere(job, result, folder, interpreter, timed=order.latency)
    seconds = time.perf_counter() - started
    row = row_of(result, read_manifest(folder), order.values, order.folder)
    partial = folder / f".{RECEIPT.file}.{os.getpid()}"
    partial.write_bytes(json_bytes({"format": RECEIPT.version} | to_json(_Receipt, _Receipt(key, row, seconds))))
    partial.replace(folder / RECEIPT.file)
    return Answer(row)


def _key(job: Job, *settings: object) -> str:
    """Stands for all that a job's row depends on, by content. The lists of a `[sweep]` section may grow."""
    graph = job.checked.graph
    sweeps = {node.name for node in graph.of(Role.SWEEP)}
    recipe = {name: keys for name, keys in graph.resolved().items() if name not in sweeps}
    data = job.calibration.labelled_key, job.scored.labelled_key
    return job.scheduler.key(
        "job", digest(recipe, optional_versions()), job.network_key, job.metrics_key, data, settings
    )


def _finished(folder: Path, key: str) -> Row | None:
    """The job's row, if it ran on the same inputs and its files are still whole."""
    path = folder / RECEIPT.file
    if (content := RECEIPT.read(path, damaged={})).get("key") != key:
        return None
    with suppress(QuantiniError):
        outputs = read_manifest(folder).outputs
        if (folder / METRICS.file).is_file() and all(file_digest(folder / name) == outputs[name] for name in outputs):
            return from_json(_Receipt, content, path).row
    return None


def _unfit_worker(order: Order) -> Problem | None:
    host = socket.gethostname()
    if order.version != __version__:
        message = f"the worker on {host} has Quantini {__version__}, and the sweep was started with {order.version}"
        return Problem(message, fix="install the same version everywhere")
    for path in (order.sweep_folder / JOBS, order.directory):
        if not path.is_dir():
            return Problem(f"the worker on {host} cannot see {path}", fix="mount it at the same path on every machine")
    return None


def _dooms_all(problem: Problem) -> bool:
    """A name that nothing reads, or a command that was not allowed. A bad value spoils only its own jobs."""
    typed = problem.place is not None and problem.place.file.startswith("--")
    unknown_name = problem.message.startswith("nothing ") or " has no key " in problem.message
    return (typed and unknown_name) or "--allow-commands" in problem.fix
