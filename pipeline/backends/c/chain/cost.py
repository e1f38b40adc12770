"""What a whole chain costs on the core that `Cpu=` names."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.backends.c.device.assess import why_not_measured
from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.device.emulator import Emulator
from pipeline.backends.c.settings import Cpu, CSettings

_STEADY_BLOCKS = 4


def library_sources(folder: Path) -> list[Path]:
    """With those of each stage's folder."""
    return [path for path in sorted(folder.glob("**/*.c")) if path.name != "model_run.c"]


def with_measured_chain(section: CSettings, folder: Path, sizes: Mapping[str, Any]) -> dict[str, Any]:
    """`sizes`, with the flash and the stack of all of it, and its instructions, where they can be measured."""
    chain = sizes.get("chain")
    if not chain or section.cpu is Cpu.ANY or why_not_measured(section, sizes):
        return dict(sizes)
    with tempfile.TemporaryDirectory() as work:
        linked, stack, instructions = _measure(chain, folder, section.cpu, Path(work))
    ram, weights = sizes["ram"] | {"stack": stack}, sizes["flash"]["weights"]
    rate = {"instructions_a_second": round(instructions * chain["sample_rate"] / chain["block"])}
    return {
        **sizes,
        "ram": ram,
        "ram_bytes": sum(ram.values()),
        "flash": {"weights": weights, "tables_and_code": linked - weights},
        "flash_bytes": linked,
        "chain": chain | {"instructions": instructions},
        **(rate if chain["sample_rate"] else {}),
    }


def _measure(chain: Mapping[str, Any], folder: Path, cpu: Cpu, work: Path) -> tuple[int, int, int]:
    """Linked flash, stack, and the instructions of the costliest block."""
    objects, name, sources = [], chain["name"], library_sources(folder)
    for number, parent in enumerate(sorted({path.parent for path in sources})):
        (own := work / str(number)).mkdir()  # The stages' kernels have the same file names.
        objects += Emulator(CORES[cpu], own, ("-std=c99", "-O2")).compile(p for p in sources if p.parent == parent)
    emulator = Emulator(CORES[cpu], work)
    given = {"NAME": name, "HEADER": f'"{name}.h"', "BLOCK": chain["block"], "OUTPUT_BLOCK": chain["output_block"]}
    given["BLOCKS"] = chain["flush_blocks"] + _STEADY_BLOCKS
    main = Path(__file__).with_name("measure.c")
    printed = emulator.run([main, *objects], folder, *(f"-D{key}={value}" for key, value in given.items()))
    linked = emulator.flash_bytes(objects, [f"{name}_process", f"{name}_reset"])
    return linked, max(map(int, printed["stack"])), max(map(int, printed["instructions"]))
