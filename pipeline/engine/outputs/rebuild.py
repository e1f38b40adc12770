"""Writes a stored run's exports again, and holds them against what the run wrote."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline import __version__
from pipeline.backends import stages
from pipeline.engine.build import export_task
from pipeline.engine.digest import file_digest
from pipeline.engine.outputs.folder import recover, staged
from pipeline.engine.outputs.manifest import MANIFEST, Manifest, read_manifest
from pipeline.engine.outputs.record import EXPORTS_FILE, settings_archive
from pipeline.engine.scheduler import Scheduler
from pipeline.engine.task import Product, task
from pipeline.engine.tasks.planning import PLAN_FILE, Planned
from pipeline.engine.tools import Workshop
from pipeline.recipe.catalog import load_catalog
from pipeline.support.errors import DataError


@dataclass(frozen=True)
class Rebuilt:
    files: Mapping[str, tuple[str, ...]]
    """Each export's files, by their path from the output folder."""
    hashes: Mapping[str, str]
    failures: tuple[str, ...]
    notes: tuple[str, ...]
    """For a run of another release, what is the same and what that explains."""


def export_again(run: Path, out: Path, release: str = "") -> Rebuilt:
    """The files name the run's own release as their producer, unless `release` is given."""
    load_catalog()
    run = run.parent if run.name == MANIFEST.file else run
    recover(run)
    if not (run / MANIFEST.file).is_file():
        raise DataError(f"{run} is not a run's folder: it has no {MANIFEST.file}", fix="name the --out of a run")
    manifest, workshop = read_manifest(run), Workshop()
    scheduler, plans = Scheduler(workshop), Product(files={PLAN_FILE: _read(run, PLAN_FILE, manifest)})
    failures, notes, files = [], [], {}
    with staged(out, same_run=out.is_dir() and out.samefile(run)) as workshop.staging, workshop.cleanup:
        settings = settings_archive().unpack(_read(run, EXPORTS_FILE, manifest), run / EXPORTS_FILE, workshop.scratch())
        context = replace(settings.context, release=release or manifest.release)
        for name, section in settings.exports.items():
            exporter = stages.staged(section, context)
            planned = task(f"graph {name}", Planned, product=plans, export=name)
            folder = scheduler.get(export_task(name, exporter, planned, context))
            old, new = _below(name, manifest.outputs), _below(name, workshop.staging.hashes())
            files[name], different = tuple(new), [file for file in old | new if old.get(file) != new.get(file)]
            if manifest.release == __version__:
                failures += [
                    f"{file} is not what the run wrote; its requirements.txt has the versions used"
                    for file in different
                ]
            elif not different:
                notes.append(f"{name}: every file has the hash that Quantini {manifest.release} recorded")
            else:
                intact = {file.partition("/")[2]: run / file for file in old if _is_intact(run, file, manifest)}
                same, how = exporter.same_outputs(scheduler.get(planned).plan, folder, workshop.scratch(), intact)
                told = f"{name}: Quantini {__version__} writes {len(different)} of {len(old | new)} files otherwise"
                (notes if same else failures).append(f"{told} than {manifest.release} did from the same plan; {how}")
        hashes = workshop.staging.hashes()
    return Rebuilt(files, hashes, tuple(failures), tuple(notes))


def _below(export: str, hashes: Mapping[str, str]) -> dict[str, str]:
    return {file: sha for file, sha in hashes.items() if file.startswith(f"{export}/")}


def _is_intact(run: Path, name: str, manifest: Manifest) -> bool:
    return (run / name).is_file() and file_digest(run / name) == manifest.outputs.get(name)


def _read(run: Path, name: str, manifest: Manifest) -> bytes:
    if file_digest(run / name) != manifest.outputs.get(name):
        message = f"{run / name} is damaged or replaced: its hash is not the one in {MANIFEST.file}"
        raise DataError(message, fix="restore it, or run the recipe again")
    return (run / name).read_bytes()
