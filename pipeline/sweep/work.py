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
from pipeline.engine.build import TaskGraph
from pipeline.engine.digest import file_digest
from pipeline.engine.options import Options, Timing
from pipeline.engine.outputs.environment import optional_versions
from pipeline.engine.outputs.manifest import read_manifest
from pipeline.engine.outputs.result import METRICS, RunResult
from pipeline.engine.run import run_recipe
from pipeline.engine.scheduler import Scheduler
from pipeline.engine.tools import Workshop
from pipeline.recipe.load import Recipe, load_recipe
from pipeline.support.cache import Cache
from pipeline.support.errors import Code, Problem, QuantiniError
from pipeline.support.files import write_atomically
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
    scheduler = Scheduler(Workshop(Cache.from_environment() if order.cache else None), loaded.plugins)
    graph = TaskGraph(check_recipe(loaded, order.allow_commands, deep=lambda _: False))
    interpreter = interpreter_of(loaded.graph, order.allow_commands)
    runtimes = optional_versions(), runtime_version(interpreter) if interpreter else ""
    key = scheduler.key(graph.job(latency=order.latency, runtimes=runtimes))
    if row := _finished(folder, key):
        return Answer(replace(row, values=order.values), resumed=True)
    (folder / RECEIPT.file).unlink(missing_ok=True)
    timing = Timing.FRESH if order.latency and not interpreter else Timing.NONE
    options = Options(
        out=folder,
        jobs=1,
        cache=order.cache,
        allow_commands=order.allow_commands,
        latency=timing,
        render=render,
        explain=None,
    )
    started = time.perf_counter()
    result = run_recipe(recipe(), options)
    if interpreter:
        result = measure_elsewhere(graph, scheduler, result, folder, interpreter, timed=order.latency)
    seconds = time.perf_counter() - started
    row = row_of(result, read_manifest(folder), order.values, order.folder)
    receipt = {"format": RECEIPT.version} | to_json(_Receipt, _Receipt(key, row, seconds))
    write_atomically(folder / RECEIPT.file, json_bytes(receipt))
    return Answer(row)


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
    return (typed and problem.code is Code.UNKNOWN_NAME) or problem.code is Code.COMMAND_NOT_ALLOWED
