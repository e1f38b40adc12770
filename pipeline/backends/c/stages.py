"""The C export of several stages: a folder for each network, and above them the chain that runs them."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pipeline.backends.base import Assessment, Context
from pipeline.backends.c import chain
from pipeline.backends.c import folder as folders
from pipeline.backends.c.chain.cost import library_sources, with_measured_chain
from pipeline.backends.c.frontend import ExportedFrontEnd
from pipeline.backends.c.native.assess import missed_limits
from pipeline.backends.c.native.audio import load_chain
from pipeline.backends.c.settings import CSettings
from pipeline.backends.stages import ByStage, stage_context, stage_plan
from pipeline.model.chain.links import Stage
from pipeline.model.chain.running import SideBySide, stage_network
from pipeline.model.network import Network
from pipeline.qgraph.plan import Plan
from pipeline.quant.preflight import outline
from pipeline.quant.settings import Override, Quantization
from pipeline.runtime.base import Runner, Tensors
from pipeline.runtime.session import CPU, ExecutionProvider
from pipeline.support.errors import SectionError

_LONGEST_PREFIX = 40
_TAKEN = re.compile(r"chain|run|run_.*|zephyr|makefile|model_run|network", re.IGNORECASE)
_HOST_FILES = ("model_run_base.h", "model_run_wav.h", "model_run_serve.h", "model_run_sound.h")

logger = logging.getLogger(__name__)


def c_stages(section: CSettings, stages: tuple[Stage, ...]) -> "CStages":
    """A stage goes by its section's name where those can all be part of a C name, and else by its number."""
    names = [re.sub(r"\W+", "_", stage.name, flags=re.ASCII).strip("_") for stage in stages]
    fit = all(name and not _TAKEN.fullmatch(name) and len(section.stem + name) < _LONGEST_PREFIX for name in names)
    if not fit or len({name.lower() for name in names}) < len(names):
        names = [f"stage{number}" for number in range(len(stages))]
    return CStages(section, tuple(replace(stage, name=name) for stage, name in zip(stages, names, strict=True)))


@dataclass(frozen=True)
class CStages(ByStage):
    exporter: CSettings

    def check(
        self, network: Network, quantization: Quantization, overrides: Sequence[Override], context: Context
    ) -> list[SectionError]:
        if errors := super().check(network, quantization, overrides, context):
            return errors
        plans = (outline(stage_network(network, each), quantization, overrides, self.backend()) for each in self.stages)
        pairs = zip(self.stages, plans, strict=True)
        designs = [folders.design(self.of_stage(stage), plan, stage_context(context, stage)) for stage, plan in pairs]
        for notice in self._chain(designs, context).notices:
            logger.warning(notice)
        return []

    def write(self, plan: Plan, context: Context, folder: Path) -> None:
        designs = []
        for stage in self.stages:
            (folder / stage.name).mkdir()
            told = stage_context(context, stage)
            designs.append(
                folders.write_folder(self.of_stage(stage), stage_plan(plan, stage), told, folder / stage.name)
            )
        exported = self._chain(designs, context)
        sizes = _together([each.sizes for each in designs], exported)
        folders.write_texts(folder, {**exported.files, folders.FOOTPRINT: folders.footprint_text(sizes)})
        if exported.chain:
            folders.write_texts(folder, self._project(folder, sizes))

    def load(
        self, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str] = (), on: ExecutionProvider = CPU
    ) -> Runner | None:
        runner = super().load(plan, folder, scratch, probes, on)
        facts = folders.read_footprint(folder).get("chain")
        if not (facts and isinstance(runner, SideBySide)):
            return runner
        return load_chain(runner, facts, folder, library_sources(folder), scratch)

    def assess(self, plan: Plan, folder: Path, runner: Runner | None, samples: Sequence[Tensors]) -> Assessment:
        found, section = super().assess(plan, folder, runner, samples), self.exporter
        parts = list(found.facts["stages"].values())
        facts = with_measured_chain(section, folder, folders.read_footprint(folder))
        every = {"steps": [step for each in parts for step in each["steps"]]}
        every["arena"] = [block for each in parts for block in each["arena"]]
        failures = missed_limits(section, plan, facts | every)
        if all("instructions" in each for each in parts):
            facts["instructions"] = total = sum(each["instructions"] for each in parts)
            if section.max_instructions and total > section.max_instructions:
                failures.append(f"MaxInstructions is {section.max_instructions:,}, and the networks take {total:,}")
        shared = {key: parts[0][key] for key in ("cpu", "max_ram", "max_flash", "max_instructions", "rescaling")}
        facts |= shared | {key: min(each[key] for each in parts) for key in ("verified", "bit_exact_samples")}
        return Assessment({**facts, **found.facts}, (*found.failures, *failures), found.notices)

    def of_stage(self, stage: Stage) -> CSettings:
        stem = self.exporter.stem[: _LONGEST_PREFIX - 1 - len(stage.name)]
        return replace(self.exporter, prefix=f"{stem}_{stage.name}")

    def _chain(self, designs: Sequence[folders.Design], context: Context) -> ExportedFrontEnd:
        assert context.chain
        networks = []
        for stage, original, design in zip(self.stages, context.chain.stages, designs, strict=True):
            prefix = self.of_stage(stage).stem
            networks.append(
                chain.Network(original, design.program, prefix, f"{stage.name}/{prefix}.h", design.arena.bytes)
            )
        return chain.export_chain(context.front_end, context.chain, networks, self.exporter.stem)

    def _project(self, folder: Path, sizes: Mapping[str, Any]) -> dict[str, str]:
        """The test bench and the build files."""
        values = {
            "prefix": self.exporter.stem,
            "placed": [f"{self.of_stage(stage).stem.upper()}_WEIGHTS_SECTION" for stage in self.stages],
            "stages": [stage.name for stage in self.stages],
            "sources": [path.relative_to(folder).as_posix() for path in library_sources(folder)],
            "flags": " ".join(folders.COMPILER_FLAGS),
            "chain": sizes["chain"],
            "sizes": sizes,
        }
        names = {f"stages/{name}": name for name in ("model_run.c", "Makefile", "README.md")}
        names |= {name: name for name in ("model_run_chain.h", "CMakeLists.txt")} | {"module.yml": "zephyr/module.yml"}
        copied = {name: (folder / self.stages[0].name / name).read_text("utf-8") for name in _HOST_FILES}
        return folders.render(names, values) | copied


def _together(stages: Sequence[Mapping[str, Any]], exported: ExportedFrontEnd) -> dict[str, Any]:
    """The networks run one after another, and their inputs and outputs lie in the chain."""
    ram, flash = Counter[str](), Counter[str]()
    for each in stages:
        ram.update(
            {part: size for part, size in each["ram"].items() if part not in ("input", "output") or not exported.chain}
        )
        flash.update(each["flash"])
    ram["stack"] = max(exported.stack_bytes, *(each["ram"]["stack"] for each in stages))
    ram["front_end"], flash["front_end"] = exported.ram_bytes, exported.flash_bytes
    sizes = {key: sum(each[key] for each in stages) for key in ("macs", "arena_bytes", "scratch_bytes")}
    memory = {"ram_bytes": ram.total(), "ram": dict(ram), "flash_bytes": flash.total(), "flash": dict(flash)}
    return sizes | memory | ({"chain": exported.chain} if exported.chain else {})
