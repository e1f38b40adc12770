"""The recipe section of the C export."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from pipeline.backends.base import Assessment, Context, Exporter
from pipeline.backends.c.settings import Cpu, CSettings
from pipeline.model.chain.links import Stage
from pipeline.model.network import Network
from pipeline.qgraph.backend import Backend, Form
from pipeline.qgraph.plan import Plan
from pipeline.quant.settings import Override, Quantization
from pipeline.recipe.sections.registry import section
from pipeline.runtime.base import Runner, Tensors
from pipeline.runtime.session import CPU, ExecutionProvider
from pipeline.support.errors import SectionError


@section("C")
class CExport(CSettings):
    """A self-contained C99 folder: the integer network, the audio front end, and a Makefile for `model_run`."""

    SHIPS_LABELS: ClassVar[bool] = True

    def backend(self) -> Backend:
        from pipeline.backends.c.lower import BACKEND

        return BACKEND if self.cpu is Cpu.ANY else BACKEND.without(Form.PAIRED_SUMS)

    def for_stages(self, stages: tuple[Stage, ...]) -> Exporter:
        from pipeline.backends.c.stages import c_stages

        return c_stages(self, stages)

    def check(
        self, network: Network, quantization: Quantization, overrides: Sequence[Override], context: Context
    ) -> list[SectionError]:
        from pipeline.backends.c.check import find_obstacles

        return find_obstacles(self, network, quantization, overrides, context)

    def write(self, plan: Plan, context: Context, folder: Path) -> None:
        from pipeline.backends.c.folder import write_folder

        write_folder(self, plan, context, folder)

    def load(
        self, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str] = (), on: ExecutionProvider = CPU
    ) -> Runner | None:
        from pipeline.backends.c.native.runner import load_binary

        return load_binary(self, plan, folder, scratch, probes)

    def assess(self, plan: Plan, folder: Path, runner: Runner | None, samples: Sequence[Tensors]) -> Assessment:
        from pipeline.backends.c.native.assess import assess_folder

        return assess_folder(self, plan, folder, runner, samples)

    def same_outputs(self, plan: Plan, folder: Path, scratch: Path, earlier: Mapping[str, Path]) -> tuple[bool, str]:
        from pipeline.backends.c.native.assess import replay_vectors

        return replay_vectors(self, plan, self.load(plan, folder, scratch), earlier)
