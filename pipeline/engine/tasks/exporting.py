"""One export: written from the plan, loaded back from its files, and assessed."""

import logging
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pipeline.backends.base import Context, Exporter
from pipeline.engine.digest import files_in
from pipeline.engine.outputs.environment import optional_versions
from pipeline.engine.outputs.folder import is_inside, writing_to
from pipeline.engine.task import Product
from pipeline.engine.tasks.planning import Planned
from pipeline.engine.tasks.samples import Inferences
from pipeline.engine.tools import Tools
from pipeline.runtime.base import Runner
from pipeline.runtime.session import ExecutionProvider
from pipeline.support.errors import DataError

_TOOL_VARIABLES = ("PATH", "CC", "CFLAGS")
_CROSS_TOOLS = ("arm-none-eabi-gcc", "qemu-system-arm", "riscv64-unknown-elf-gcc", "qemu-system-riscv32")
_TOOLS = ("cc", "gcc", "clang", "make", *_CROSS_TOOLS)

logger = logging.getLogger(__name__)


def write_export(tools: Tools, exporter: Exporter, planned: Planned, context: Context) -> Product:
    staging = tools.workshop.staging.path
    with writing_to(staging.parent), tempfile.TemporaryDirectory(dir=staging) as folder:
        exporter.write(planned.plan, context, Path(folder))
        files = files_in(Path(folder))
        executable = [name for name, path in files.items() if path.stat().st_mode & 0o100]
        return Product({"executable": executable}, {name: path.read_bytes() for name, path in files.items()})


def place(tools: Tools, name: str, product: Product) -> Path:
    """Put an export's files among the results, and return its folder."""
    if not is_inside(name) or len(Path(name).parts) != 1:
        raise DataError(f"[export.{name}] cannot name a folder", fix="use letters, digits, - and _")
    folder = tools.workshop.staging.path / name
    with writing_to(folder.parent.parent):
        folder.mkdir(exist_ok=True)
        for file, content in product.files.items():
            path = folder / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            if file in product.facts["executable"]:
                path.chmod(path.stat().st_mode | 0o111)
    return folder


@dataclass(frozen=True)
class Export:
    """An export as this machine builds and runs it."""

    tools: Tools
    exporter: Exporter
    planned: Planned
    folder: Path
    precision: str
    probes: Sequence[str]
    on: ExecutionProvider
    toolchain: object

    @cached_property
    def runner(self) -> Runner | None:
        """For single inferences, with the inner tensors that Targets read."""
        return self.load(self.probes)

    def load(self, probes: Sequence[str]) -> Runner | None:
        runner = self.exporter.load(self.planned.plan, self.folder, self.tools.workshop.scratch(), probes, self.on)
        return self.tools.workshop.cleanup.enter_context(runner) if runner else None


def assess(export: Export, samples: Inferences) -> Product:
    found = export.exporter.assess(export.planned.plan, export.folder, export.runner, samples)
    for notice in found.notices:
        logger.warning(notice)
    return Product({"runnable": export.runner is not None, "facts": found.facts, "failures": found.failures})


def toolchain() -> dict[str, object]:
    """Changes when a compiler or a runtime is installed, removed or replaced."""
    names = (*_TOOLS, *shlex.split(os.environ.get("CC", "")))
    programs = (Path(found).stat() for found in map(shutil.which, names) if found)
    compilers = {
        "a compiler": [(each.st_size, each.st_mtime_ns) for each in programs],
        "a runtime": optional_versions(),
    }
    return compilers | {f"${name}": os.environ.get(name) for name in _TOOL_VARIABLES}
