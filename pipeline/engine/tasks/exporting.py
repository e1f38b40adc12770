"""One export: written from the plan, loaded back from its files, and assessed."""

import logging
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from pipeline.backends.base import Assessment
from pipeline.engine.digest import files_in
from pipeline.engine.job import Job
from pipeline.engine.outputs.environment import optional_versions
from pipeline.engine.outputs.rebuild import export_folder
from pipeline.engine.scheduler import Product
from pipeline.engine.tasks.planning import Planning
from pipeline.runtime.base import Runner
from pipeline.support.errors import RecipeError, SectionError

_TOOL_VARIABLES = ("PATH", "CC", "CFLAGS")
_TOOLS = ("cc", "gcc", "clang", "make", "arm-none-eabi-gcc")

logger = logging.getLogger(__name__)


class Export:
    def __init__(self, name: str, job: Job, planning: Planning, staging: Path, cleanup: ExitStack) -> None:
        self.name = name
        self._node = job.checked.exports[name]
        self.exporter = self._node.config
        self.folder = export_folder(staging, name)
        self._job, self.planning, self._cleanup = job, planning, cleanup
        task = job.scheduler.task
        self._files = task(
            "export", planning.task, self.exporter, job.checked.context, job.checked.private, compute=self._write
        )
        self.key = job.scheduler.key("loaded", self._files, _tools())
        """Stands for the export as this machine builds and runs it."""
        self._assessment = task("assessment", self.key, job.scored.key, compute=self._assess)

    @property
    def precision(self) -> str:
        return str(self.planning.backend.precision)

    def write(self) -> None:
        product = self._files.product
        if self._files.cached:
            for name, content in product.files.items():
                path = self.folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                if name in product.facts["executable"]:
                    path.chmod(path.stat().st_mode | 0o111)

    @cached_property
    def runner(self) -> Runner | None:
        """For single inferences, with the inner tensors that Targets read."""
        return self.load(self._job.checked.network.probes)

    def load(self, probes: Sequence[str]) -> Runner | None:
        scratch = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="quantini-")))
        runner = self.exporter.load(
            self.planning.plan, self.folder, scratch, probes, self._job.scheduler.execution_provider
        )
        return self._cleanup.enter_context(runner) if runner else None

    @property
    def runnable(self) -> bool:
        return bool(self._assessment.product.facts["runnable"])

    @property
    def assessment(self) -> Assessment:
        found = self._assessment.product.facts
        return Assessment(found["facts"], tuple(f"[export.{self.name}] {each}" for each in found["failures"]))

    def _write(self) -> Product:
        try:
            self.exporter.write(self.planning.plan, self.planning.context, self.folder)
        except SectionError as error:
            raise RecipeError(self._node.locate(error)) from error
        files = files_in(self.folder)
        executable = [name for name, path in files.items() if path.stat().st_mode & 0o100]
        return Product({"executable": executable}, {name: path.read_bytes() for name, path in files.items()})

    def _assess(self) -> Product:
        found = self.exporter.assess(self.planning.plan, self.folder, self.runner, self._job.scored_inferences)
        for notice in found.notices:
            logger.warning(notice)
        return Product({"runnable": self.runner is not None, "facts": found.facts, "failures": found.failures})


def _tools() -> list[object]:
    """Changes when a compiler or a runtime is installed, removed or replaced."""
    names = (*_TOOLS, *shlex.split(os.environ.get("CC", "")))
    programs = (Path(found).stat() for found in map(shutil.which, names) if found)
    variables = [os.environ.get(name) for name in _TOOL_VARIABLES]
    return [variables, [(each.st_size, each.st_mtime_ns) for each in programs], optional_versions()]
