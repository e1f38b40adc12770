"""What a run keeps so that its exports can be written again, on any CPU and without the data."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.backends.base import Context, Exporter, FrontEnd
from pipeline.engine.digest import file_digest
from pipeline.engine.outputs.folder import is_inside, recover, staged, writing_to
from pipeline.engine.outputs.manifest import MANIFEST, Manifest, read_manifest
from pipeline.model.streaming.stream import Framing
from pipeline.qgraph.storage import load_plans
from pipeline.recipe.catalog import load_catalog
from pipeline.recipe.sections.registry import Role, section_types
from pipeline.recipe.spec import Spec
from pipeline.support.archive import Archive
from pipeline.support.errors import DataError

PLAN_FILE = "plan.zip"
EXPORTS_FILE = "exports.zip"


@dataclass(frozen=True)
class ExportSettings:
    exports: Mapping[str, Exporter]
    context: Context


@dataclass(frozen=True)
class Rebuilt:
    files: Mapping[str, tuple[str, ...]]
    """Each export's files, by their path from the output folder."""
    different: tuple[str, ...]
    """Those files that are not, byte for byte, what the run wrote."""


def save_settings(settings: ExportSettings) -> bytes:
    return _archive().pack(settings)


def export_again(run: Path, out: Path) -> Rebuilt:
    load_catalog()
    run = run.parent if run.name == MANIFEST.file else run
    recover(run)
    if not (run / MANIFEST.file).is_file():
        raise DataError(f"{run} is not a run's folder: it has no {MANIFEST.file}", fix="name the --out of a run")
    manifest = read_manifest(run)
    plans = load_plans(_read(run, PLAN_FILE, manifest), run / PLAN_FILE)
    in_place = out.is_dir() and out.samefile(run)
    with tempfile.TemporaryDirectory() as scratch, staged(out, same_run=in_place) as staging:
        settings = _archive().unpack(_read(run, EXPORTS_FILE, manifest), run / EXPORTS_FILE, Path(scratch))
        for name, exporter in settings.exports.items():
            with writing_to(out):
                exporter.write(plans.of(name), settings.context, export_folder(staging.path, name))
        written = staging.hashes()
    files = {name: tuple(file for file in written if file.startswith(f"{name}/")) for name in settings.exports}
    expected = {name: sha for name, sha in manifest.outputs.items() if name not in (PLAN_FILE, EXPORTS_FILE)}
    return Rebuilt(files, tuple(name for name in expected | written if expected.get(name) != written.get(name)))


def export_folder(parent: Path, name: str) -> Path:
    if not is_inside(name) or len(Path(name).parts) != 1:
        raise DataError(f"[export.{name}] cannot name a folder", fix="use letters, digits, - and _")
    (parent / name).mkdir(exist_ok=True)
    return parent / name


def _read(run: Path, name: str, manifest: Manifest) -> bytes:
    if file_digest(run / name) != manifest.outputs.get(name):
        message = f"{run / name} is damaged or replaced: its hash is not the one in {MANIFEST.file}"
        raise DataError(message, fix="restore it, or run the recipe again")
    return (run / name).read_bytes()


def _archive() -> Archive:
    """Made anew each time, since plug-ins add section types."""
    roles = Role.EXPORT, Role.TRANSFORMATION
    sections = {f"{role} {name}": kind for role in roles for name, kind in section_types(role).items()}
    records = {kind.__name__: kind for kind in (ExportSettings, Context, FrontEnd, Framing, Spec)}
    return Archive("set of export settings", 1, records | sections)
