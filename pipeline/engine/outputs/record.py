"""Records a run's inputs: for the manifest, for the result, and for exporting again."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.backends.base import Context, Exporter, FrontEnd
from pipeline.checks.checked import Checked
from pipeline.data.stimuli import Stimuli
from pipeline.data.transforms.frames import Features, Origin
from pipeline.engine.outputs.environment import cpu_features, optional_versions, origin, versions
from pipeline.engine.outputs.manifest import DataRecord, Manifest
from pipeline.engine.outputs.result import DataSummary, GraphNode
from pipeline.engine.task import Product
from pipeline.engine.tasks.planning import PLAN_FILE
from pipeline.engine.tasks.samples import SampleSet
from pipeline.engine.tools import Tools
from pipeline.model.chain.links import Chain, Operation, Stage
from pipeline.model.chain.signals import Inlet, Outlet, Source
from pipeline.model.streaming.stream import Framing, Stream
from pipeline.recipe.load import Recipe
from pipeline.recipe.sections.registry import Role, section_types
from pipeline.recipe.spec import Spec
from pipeline.runtime.latency import cpu_name
from pipeline.support.archive import Archive
from pipeline.support.formats import plain

EXPORTS_FILE = "exports.zip"


@dataclass(frozen=True)
class ExportSettings:
    exports: Mapping[str, Exporter]
    context: Context


def settings_archive() -> Archive:
    """Made anew each time, since plug-ins add section types."""
    roles = Role.EXPORT, Role.TRANSFORMATION
    sections = {f"{role} {name}": kind for role in roles for name, kind in section_types(role).items()}
    chain = Chain, Source, Operation, Stage, Inlet, Outlet, Stream, Features, Origin
    records = {kind.__name__: kind for kind in (ExportSettings, Context, FrontEnd, Framing, Spec, *chain)}
    return Archive("set of export settings", 1, records | sections)


def store_run(tools: Tools, plans: Product, exports: Mapping[str, Exporter], context: Context) -> None:
    """What lets the exports be written again, on any CPU and without the data."""
    tools.workshop.staging.write(PLAN_FILE, plans.files[PLAN_FILE], plans.facts["sha256"])
    tools.workshop.staging.write(EXPORTS_FILE, settings_archive().pack(ExportSettings(exports, context)))


def manifest_of(
    tools: Tools,
    files: object,
    recipe: Recipe,
    cells: Mapping[str, str],
    network: str,
    seed: int,
    data: DataSummary,
    calibration: SampleSet,
    scored: SampleSet,
) -> Manifest:
    plugins = {f"plug-in {each.name}": each.fingerprint for each in recipe.plugins}
    return Manifest(
        recipe=plain(recipe.graph.resolved()),
        model={f"[{section}]": sha256 for section, sha256 in cells.items()} | {"network": network},
        data=DataRecord(
            seed, data.counts, data.calibration_set, data.scoring_set, _hashes(calibration), _hashes(scored)
        ),
        outputs=tools.workshop.staging.hashes(),
        versions=versions() | origin() | optional_versions() | plugins,
        cpu={"name": cpu_name(), "machine": platform.machine(), "features": list(cpu_features())},
    )


def data_summary(stimuli: Stimuli, calibration: SampleSet, scored: SampleSet) -> DataSummary:
    return DataSummary(
        counts={str(split): count for split, count in stimuli.counts().items()},
        labels=tuple(stimuli.labels),
        calibration_set=str(calibration.split),
        calibration_samples=len(calibration),
        scoring_set=str(scored.split),
        scored_samples=len(scored),
        held_out=stimuli.held_out,
    )


def graph_of(checked: Checked) -> tuple[GraphNode, ...]:
    """One node for each section that has a step, joined in the order in which the data passes."""
    steps = {step.section: step for step in checked.steps}
    nodes = checked.graph.nodes
    graph: list[GraphNode] = []
    for name, step in steps.items():
        wired = name in nodes and nodes[name].role in (Role.CELL, Role.STEP, Role.TARGET)
        inputs = [each for each in nodes[name].inputs if each in steps] if wired else []
        inputs = inputs or [each.section for each in graph[-1:]]
        graph.append(GraphNode(name, step.description, str(step.spec), tuple(inputs)))
    return tuple(graph)


def _hashes(samples: SampleSet) -> dict[str, str]:
    hashes: dict[str, str] = {}
    for index, (item, fingerprint) in enumerate(zip(samples.items, samples.fingerprints, strict=True)):
        hashes[f"{item.name} #{index}" if item.name in hashes else item.name] = fingerprint
    return hashes
