"""A run: check, quantize, export, score, verify, and write the results."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from pipeline.engine.build import TaskGraph
from pipeline.engine.options import Options
from pipeline.engine.outputs.default_folder import default_folder
from pipeline.engine.outputs.environment import requirements
from pipeline.engine.outputs.folder import staged
from pipeline.engine.outputs.locked import check_lock
from pipeline.engine.outputs.manifest import MANIFEST, Manifest, differences, read_manifest
from pipeline.engine.outputs.record import EXPORTS_FILE
from pipeline.engine.outputs.result import METRICS, RunResult, without_clips
from pipeline.engine.preflight import check_destination, checked_graph
from pipeline.engine.scheduler import Scheduler
from pipeline.engine.tasks.planning import PLAN_FILE
from pipeline.engine.tasks.reporting import REPORT_FILE
from pipeline.engine.tools import Workshop
from pipeline.recipe.load import Recipe
from pipeline.support.cache import Cache
from pipeline.support.errors import DataError, QuantiniError
from pipeline.support.formats import json_bytes
from pipeline.support.notices import recorded_notices
from pipeline.support.threads import available_cores

_REQUIREMENTS_FILE = "requirements.txt"
_OWN_FILES = (METRICS.file, MANIFEST.file, PLAN_FILE, EXPORTS_FILE, REPORT_FILE, _REQUIREMENTS_FILE)
_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OPENCV_FOR_THREADS_NUM")
_ONE_RUN_AT_A_TIME = threading.RLock()  # Notices and thread limits belong to the whole process.

logger = logging.getLogger(__name__)


def run_recipe(recipe: Recipe, options: Options) -> RunResult:
    """Raises QuantiniError where the exit status is 2. Where it is 1, the result has `failures`."""
    locked = read_manifest(options.locked) if options.locked else None
    with _ONE_RUN_AT_A_TIME, _one_thread_each(), recorded_notices() as notices, ExitStack() as cleanup:
        scheduler = _scheduler(recipe, options, cleanup)
        graph, workshop = checked_graph(recipe, scheduler, options), scheduler.workshop
        own = default_folder(recipe.path, related=partial(_is_related, graph, scheduler))
        folder = _unless_locked(options.out or cleanup.enter_context(own), options.locked, locked)
        check_destination(graph.checked, folder, _OWN_FILES)
        target = folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="quantini-")))
        with staged(target, [f"verify.{name}" for name in graph.checked.verifies]) as staging, workshop.cleanup:
            workshop.staging = staging
            manifest, result = scheduler.get(graph.manifest), scheduler.get(graph.result(options.latency))
            if locked and options.locked:
                result = _against_lock(result, locked, options.locked, manifest)
            result = replace(result, notices=tuple(notices))
            staging.write(METRICS.file, json_bytes(without_clips(result).to_json()))
            staging.write(MANIFEST.file, json_bytes(manifest.to_json()))
            staging.write(_REQUIREMENTS_FILE, requirements().encode())
            if folder and options.render:
                staging.write(REPORT_FILE, scheduler.get(graph.report(result, options.render)).files[REPORT_FILE])
        if options.explain:
            options.explain(scheduler.explain(str(recipe.path.resolve())))
    return replace(without_clips(result), folder=folder)


def _scheduler(recipe: Recipe, options: Options, cleanup: ExitStack) -> Scheduler:
    if options.jobs is not None and options.jobs < 1:
        raise QuantiniError(f"jobs is {options.jobs}", fix="use 1 or more")
    cache = Cache.from_environment() if options.cache else None
    if cache:
        cleanup.callback(cache.finish)
    return Scheduler(Workshop(cache, options.jobs or available_cores(), options.progress), recipe.plugins)


def _unless_locked(folder: Path, path: Path | None, locked: Manifest | None) -> Path | None:
    """None where the results would replace the run that is being checked, even through a copy of its manifest."""
    if path and folder.is_dir():
        if folder.samefile(_run_of(path)):
            return None
        with suppress(DataError):
            return None if read_manifest(folder) == locked else folder
    return folder


def _run_of(manifest: Path) -> Path:
    return manifest if manifest.is_dir() else manifest.resolve().parent


def _is_related(graph: TaskGraph, scheduler: Scheduler, folder: Path) -> bool:
    """Whether the folder holds no run, or one that has a model or calibration data in common with this one."""
    try:
        earlier = read_manifest(folder)
    except DataError:
        return True
    hashes = {*graph.checked.model_hashes.values(), *scheduler.get(graph.calibration).fingerprints}
    return not hashes.isdisjoint([*earlier.model.values(), *earlier.data.calibration.values()])


def _against_lock(result: RunResult, locked: Manifest, path: Path, manifest: Manifest) -> RunResult:
    failures, notices = check_lock(locked, _run_of(path), manifest)
    for notice in notices:
        logger.warning(notice)
    same_bytes = not any(each.in_bytes for each in differences(locked, manifest))
    return replace(result, failures=(*result.failures, *failures), reproduced=same_bytes)


@contextmanager
def _one_thread_each() -> Iterator[None]:
    """A Cholesky factor differs between one BLAS thread and two, and our workers use the cores already.

    The variables are for libraries that load during the run, as SciPy's own BLAS does.
    """
    before = {name: os.environ.get(name) for name in _THREAD_VARIABLES}
    os.environ.update(dict.fromkeys(before, "1"))
    try:
        with threadpool_limits(1):
            yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
