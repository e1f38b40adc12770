"""A run: check, quantize, export, score, verify, and write the results."""

import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from pipeline.engine.job import Job
from pipeline.engine.options import Options, Timing
from pipeline.engine.outputs.default_folder import default_folder
from pipeline.engine.outputs.environment import requirements
from pipeline.engine.outputs.folder import Staging, staged, writing_to
from pipeline.engine.outputs.locked import check_lock
from pipeline.engine.outputs.manifest import MANIFEST, Manifest, read_manifest
from pipeline.engine.outputs.rebuild import EXPORTS_FILE, PLAN_FILE
from pipeline.engine.outputs.record import manifest_of
from pipeline.engine.outputs.result import METRICS, RunResult, without_clips
from pipeline.engine.preflight import check_destination, checked_job
from pipeline.engine.scheduler import Product, Scheduler
from pipeline.engine.tasks.exhibits import exhibits
from pipeline.engine.tasks.exporting import Export
from pipeline.engine.tasks.measuring import measure_all
from pipeline.engine.tasks.planning import Plannings
from pipeline.recipe.load import Recipe
from pipeline.support.cache import Cache
from pipeline.support.errors import DataError, QuantiniError
from pipeline.support.formats import json_bytes
from pipeline.support.notices import recorded_notices
from pipeline.support.threads import available_cores

_REPORT_FILE = "report.html"
_REQUIREMENTS_FILE = "requirements.txt"
_OWN_FILES = (METRICS.file, MANIFEST.file, PLAN_FILE, EXPORTS_FILE, _REPORT_FILE, _REQUIREMENTS_FILE)
_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OPENCV_FOR_THREADS_NUM")
_ONE_RUN_AT_A_TIME = threading.RLock()  # Notices and thread limits belong to the whole process.

logger = logging.getLogger(__name__)


def run_recipe(recipe: Recipe, options: Options) -> RunResult:
    """Raises QuantiniError where the exit status is 2. Where it is 1, the result has `failures`."""
    locked = read_manifest(options.locked) if options.locked else None
    with _ONE_RUN_AT_A_TIME, _one_thread_each(), recorded_notices() as notices, ExitStack() as cleanup:
        job = checked_job(recipe, _scheduler(recipe, options, cleanup), options.allow_commands)
        folder = _destination(job, options, locked, cleanup)
        check_destination(job.checked, folder, _OWN_FILES)
        target = folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="quantini-")))
        with staged(target, [f"verify.{name}" for name in job.checked.verifies]) as staging:
            result, manifest = _export_and_measure(job, staging, options.latency)
            result = replace(_against_lock(result, locked, manifest), notices=tuple(notices))
            staging.write(METRICS.file, json_bytes(without_clips(result).to_json()))
            staging.write(MANIFEST.file, json_bytes(manifest.to_json()))
            staging.write(_REQUIREMENTS_FILE, requirements().encode())
            if folder and options.render:
                staging.write(_REPORT_FILE, _report(job, result, options.render))
    return replace(without_clips(result), folder=folder)


def _export_and_measure(job: Job, staging: Staging, timing: Timing) -> tuple[RunResult, Manifest]:
    plannings = Plannings(job)
    plannings.store(staging)
    with ExitStack() as loaded:
        with writing_to(staging.path.parent):
            exports = {
                name: Export(name, job, plannings.of(name), staging.path, loaded) for name in job.checked.exports
            }
            for export in job.scheduler.progress(exports.values(), "Exporting", len(exports)):
                export.write()
        manifest = manifest_of(job, staging.hashes())
        return measure_all(job, plannings, exports, staging.path, timing), manifest


def _scheduler(recipe: Recipe, options: Options, cleanup: ExitStack) -> Scheduler:
    if options.jobs is not None and options.jobs < 1:
        raise QuantiniError(f"jobs is {options.jobs}", fix="use 1 or more")
    cache = Cache.from_environment() if options.cache else None
    if cache:
        cleanup.callback(cache.finish)
    return Scheduler(
        cache, options.jobs or available_cores(), options.progress, recipe.plugins, options.execution_provider
    )


def _destination(job: Job, options: Options, locked: Manifest | None, cleanup: ExitStack) -> Path | None:
    """None where the results would replace the run that is being checked, even through a copy of its manifest."""
    own = default_folder(job.checked.recipe.path, related=partial(_is_related, job))
    folder = options.out or cleanup.enter_context(own)
    if options.locked and folder.is_dir():
        if folder.samefile(options.locked if options.locked.is_dir() else options.locked.resolve().parent):
            return None
        with suppress(DataError):
            return None if read_manifest(folder) == locked else folder
    return folder


def _is_related(job: Job, folder: Path) -> bool:
    """Whether the folder holds no run, or one that has a model or calibration data in common with this one."""
    try:
        earlier = read_manifest(folder)
    except DataError:
        return True
    hashes = {*job.checked.model_hashes.values(), *job.calibration.fingerprints}
    return not hashes.isdisjoint([*earlier.model.values(), *earlier.data.calibration.values()])


def _against_lock(result: RunResult, locked: Manifest | None, manifest: Manifest) -> RunResult:
    if locked is None:
        return result
    failures, notices = check_lock(locked, manifest)
    for notice in notices:
        logger.warning(notice)
    return replace(result, failures=(*result.failures, *failures), reproduced=not failures)


def _report(job: Job, result: RunResult, render: Callable[[RunResult], str]) -> bytes | memoryview:
    def draw() -> Product:
        page = render(without_clips(result) if private else replace(result, exhibits=exhibits(job, result)))
        return Product(files={_REPORT_FILE: page.encode(errors="backslashreplace")})

    private = job.checked.private
    shown = json_bytes(result.to_json()), job.scored.labelled_key, private
    return job.scheduler.task("report", shown, compute=draw).product.files[_REPORT_FILE]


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
