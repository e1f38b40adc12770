"""Holds a folder against the core that `Cpu=` names: its outputs, and its measured sizes in place of the estimates."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.backends.base import Assessment
from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.device.cost import Cost, measure_folder
from pipeline.backends.c.device.emulator import missing_tools
from pipeline.backends.c.settings import Cpu, CSettings

_BOARD_BYTES = 14 * 2**20
"""What fits the smallest emulated board, beside the test bench."""


def why_not_measured(section: CSettings, sizes: Mapping[str, Any]) -> str:
    """Nothing if it can be."""
    core = CORES[section.cpu]
    if missing := missing_tools(core):
        return f"{' and '.join(missing)} cannot be found (on Debian, install {core.board.toolchain.packages})"
    if sizes["flash_bytes"] + sizes["ram_bytes"] > _BOARD_BYTES:
        return f"it needs more than the {_BOARD_BYTES // 2**20} MiB of the emulated board"
    return ""


def assess_on_core(section: CSettings, folder: Path, sizes: Mapping[str, Any]) -> Assessment:
    """Its facts are `sizes`, corrected by whatever was measured."""
    facts = {**sizes, "cpu": section.cpu.value, "max_instructions": section.max_instructions}
    if section.cpu is Cpu.ANY:
        return Assessment(facts)
    if reason := why_not_measured(section, sizes):
        if section.max_instructions:
            return Assessment(facts, (f"MaxInstructions cannot be checked, because {reason}",))
        notice = f"the C export was not run on {section.cpu}, and its sizes are estimates, because {reason}"
        return Assessment(facts, notices=(notice,))
    with tempfile.TemporaryDirectory() as work:
        cost = measure_folder(folder, section.cpu, Path(work))
    facts |= _measured(sizes, cost)
    return Assessment(facts, tuple(_failures(section, cost, facts["steps"])))


def _measured(sizes: Mapping[str, Any], cost: Cost) -> dict[str, Any]:
    """A front end's flash and stack remain estimates."""
    ram = sizes["ram"] | {"stack": max(cost.stack_bytes, sizes["front_end"]["stack_bytes"])}
    tables = min(sizes["flash"]["tables"], cost.flash_bytes - sizes["flash"]["weights"])
    flash = sizes["flash"] | {"tables": tables, "code": cost.flash_bytes - sizes["flash"]["weights"] - tables}
    counted = zip(sizes["steps"], cost.step_instructions, strict=True)
    return {
        "ram": ram,
        "ram_bytes": sum(ram.values()),
        "flash": flash,
        "flash_bytes": sum(flash.values()),
        "instructions": cost.instructions,
        "steps": [step | {"instructions": count} for step, count in counted],
        "core": {
            "kernels": cost.kernels,
            "bit_exact_vectors": 0 if cost.differences else cost.vectors,
            "linked_flash_bytes": cost.flash_bytes,
            "stack_bytes": cost.stack_bytes,
        },
    }


def _failures(section: CSettings, cost: Cost, steps: list[dict[str, Any]]) -> list[str]:
    failures = []
    if cost.differences:
        failures.append(f"on {section.cpu}, {cost.differences:,} outputs differ from the C export's test vectors")
    if section.max_instructions and cost.instructions > section.max_instructions:
        costliest = sorted(steps, key=lambda step: -step["instructions"])[:3]
        failures.append(
            f"MaxInstructions is {section.max_instructions:,}, and an inference takes {cost.instructions:,} on "
            f"{section.cpu}. The costliest layers are "
            + ", ".join(f"{step['name']} ({step['kernel']}) {step['instructions']:,}" for step in costliest)
        )
    return failures
