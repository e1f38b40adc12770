"""Describes a run's inputs: for the manifest, and for the result."""

import platform
from collections.abc import Mapping
from pathlib import Path

from pipeline.checks.checked import Checked
from pipeline.engine.job import Job
from pipeline.engine.outputs.environment import cpu_features, optional_versions, origin, versions
from pipeline.engine.outputs.manifest import DataRecord, Manifest
from pipeline.engine.outputs.result import DataSummary, GraphNode
from pipeline.engine.tasks.samples import SampleSet
from pipeline.recipe.sections.registry import Role
from pipeline.runtime.latency import cpu_name
from pipeline.support.formats import plain


def manifest_of(job: Job, outputs: Mapping[str, str]) -> Manifest:
    checked, data = job.checked, data_summary(job)
    cells = {f"[{section}]": sha256 for section, sha256 in checked.model_hashes.items()}
    plugins = {f"plug-in {each.name}": each.fingerprint for each in checked.recipe.plugins}
    return Manifest(
        recipe=plain(checked.graph.resolved()),
        model=cells | {"network": job.model_digest},
        data=DataRecord(
            checked.stimuli.seed,
            data.counts,
            data.calibration_set,
            data.scoring_set,
            _hashes(job.calibration),
            _hashes(job.scored),
        ),
        outputs=outputs,
        versions=versions() | origin() | optional_versions() | plugins,
        cpu={"name": cpu_name(), "machine": platform.machine(), "features": list(cpu_features())},
    )


def model_files(checked: Checked) -> dict[str, Path]:
    files = {node.name: getattr(node.config, "file", None) for node in checked.graph.of(Role.CELL)}
    return {section: path for section, path in files.items() if isinstance(path, Path)}


def data_summary(job: Job) -> DataSummary:
    return DataSummary(
        counts={str(split): count for split, count in job.checked.stimuli.counts().items()},
        labels=tuple(job.checked.stimuli.labels),
        calibration_set=str(job.calibration.split),
        calibration_samples=len(job.calibration),
        scoring_set=str(job.scored.split),
        scored_samples=len(job.scored),
        held_out=job.held_out,
    )


def graph_of(checked: Checked) -> tuple[GraphNode, ...]:
    """One node for each section that has a step, joined in the order in which the data passes."""
    steps = {step.section: step for step in checked.steps}
    nodes = checked.graph.nodes
    graph: list[GraphNode] = []
    for name, step in steps.items():
        wired = name in nodes and nodes[name].role in (Role.CELL, Role.TARGET)
        inputs = [each for each in nodes[name].inputs if each in steps] if wired else []
        inputs = inputs or [each.section for each in graph[-1:]]
        graph.append(GraphNode(name, step.description, str(step.spec), tuple(inputs)))
    return tuple(graph)


def _hashes(samples: SampleSet) -> dict[str, str]:
    hashes: dict[str, str] = {}
    for index, (item, fingerprint) in enumerate(zip(samples.items, samples.fingerprints, strict=True)):
        hashes[f"{item.name} #{index}" if item.name in hashes else item.name] = fingerprint
    return hashes
