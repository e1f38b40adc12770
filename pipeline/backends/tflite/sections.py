"""The recipe section of the TFLite export."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from pipeline.backends.base import Assessment, Context
from pipeline.backends.tflite.settings import MODEL_FILE, TfliteSettings
from pipeline.model.network import Network
from pipeline.qgraph.backend import Backend
from pipeline.qgraph.plan import Plan
from pipeline.quant.settings import Override, Quantization
from pipeline.recipe.sections.registry import section
from pipeline.runtime.base import Runner, Tensors
from pipeline.runtime.session import CPU, ExecutionProvider
from pipeline.support.errors import SectionError


@section("TFLite")
class TfliteExport(TfliteSettings):
    """Writes `model.tflite` for LiteRT, TFLite Micro and NPU compilers, with C files for a firmware project."""

    SHIPS_LABELS: ClassVar[bool] = True

    def backend(self) -> Backend:
        from pipeline.backends.tflite.backend import BACKEND

        return BACKEND

    def check(
        self, network: Network, quantization: Quantization, overrides: Sequence[Override], context: Context
    ) -> list[SectionError]:
        from pipeline.backends.tflite.review import find_obstacles

        return find_obstacles(self, network, quantization, overrides, context)

    def write(self, plan: Plan, context: Context, folder: Path) -> None:
        from pipeline.backends.tflite.folder import write_folder

        write_folder(self, plan, context, folder)

    def load(
        self, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str] = (), on: ExecutionProvider = CPU
    ) -> Runner | None:
        from pipeline.backends.tflite.folder import load_folder

        return load_folder(self, plan, folder, scratch, probes)

    def assess(self, plan: Plan, folder: Path, runner: Runner | None, samples: Sequence[Tensors]) -> Assessment:
        from pipeline.backends.tflite.review import assess_folder

        return assess_folder(self, plan, folder, runner)

    def artifact(self, folder: Path) -> Path:
        return folder / MODEL_FILE
