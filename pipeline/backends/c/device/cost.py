"""What one inference of a written folder costs on a core."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.device.emulator import HERE, Emulator
from pipeline.backends.c.settings import Cpu


@dataclass(frozen=True)
class Cost:
    kernels: str
    vectors: int
    differences: int
    """Output values that are not the test vectors', bit for bit."""
    instructions: int
    """Of the costliest test vector."""
    step_instructions: tuple[int, ...]
    """Each includes about twenty for reading the clock."""
    flash_bytes: int
    """The network and the library routines that it calls, without a front end."""
    stack_bytes: int


def measure_folder(folder: Path, cpu: Cpu, work: Path, flags: Sequence[str] = ("-O2",), *, steps: bool = True) -> Cost:
    """Builds in the existing folder `work`. Raises a ModelError if a tool is missing or fails."""
    emulator = Emulator(CORES[cpu], work, ("-std=c99", *flags))
    count = len(json.loads((folder / "footprint.json").read_text("utf-8"))["steps"])
    entries = re.findall(r"#define (?:INFER|RESET)\(arena\) (\w+)", (folder / "model_run_ports.h").read_text("utf-8"))
    objects = emulator.compile(path for path in sorted(folder.glob("*.c")) if path.name != "model_run.c")
    flash = emulator.flash_bytes(objects, entries)

    def run() -> dict[str, list[str]]:
        return emulator.run([HERE / "measure.c", *objects], folder, f"-DSTEPS={count}", *flags)

    printed, by_step = run(), list[str]()
    totals = [int(each) for each in printed["instructions"]]
    if steps:  # A second build, since reading the clock adds instructions.
        emulator.compile(folder.glob("*_network.c"), "-DQ_TRACE")
        by_step = run()["step"][totals.index(max(totals)) * count :][:count]
    return Cost(
        kernels=printed["kernels"][0],
        vectors=len(totals),
        differences=sum(map(int, printed["differences"])),
        instructions=max(totals),
        step_instructions=tuple(map(int, by_step)),
        flash_bytes=flash,
        stack_bytes=max(map(int, printed["stack"])),
    )
