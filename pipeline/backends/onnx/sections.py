"""The `Type=ONNX` export."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.backends.base import Assessment, Context, Exporter
from pipeline.backends.onnx.backend import FLOAT16, FLOAT32, INT8, Precision
from pipeline.qgraph.backend import Backend
from pipeline.qgraph.plan import Plan
from pipeline.recipe.sections.registry import section
from pipeline.runtime.base import Runner, Tensors
from pipeline.runtime.session import CPU, ExecutionProvider, Session


@section("ONNX")
class OnnxExport(Exporter):
    """Writes `model.onnx`, with the original's input and output names, shapes and float types."""

    precision: Precision = Precision.INT8
    """Int8 is in QDQ form, which runtimes fuse into integer kernels. Float16 keeps in float32 the nodes whose
    values would not fit. Float32 is the model with its constants and BatchNorm folded."""

    def backend(self) -> Backend:
        return {Precision.INT8: INT8, Precision.FLOAT16: FLOAT16, Precision.FLOAT32: FLOAT32}[self.precision]

    def write(self, plan: Plan, context: Context, folder: Path) -> None:
        from pipeline.backends.onnx.files import model_for

        model = model_for(plan, self.precision)
        model.producer_name, model.producer_version = "quantini", context.release
        self.artifact(folder).write_bytes(model.SerializeToString(deterministic=True))

    def load(
        self, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str] = (), on: ExecutionProvider = CPU
    ) -> Runner:
        from pipeline.backends.float16.simulate import HalfSession
        from pipeline.backends.onnx.files import IntegerInterface

        session = (HalfSession if self.precision is Precision.FLOAT16 else Session)(
            self.artifact(folder), probes, on=on
        )
        return IntegerInterface(session, plan) if self.precision is Precision.INT8 and plan.integer_io else session

    def assess(self, plan: Plan, folder: Path, runner: Runner | None, samples: Sequence[Tensors]) -> Assessment:
        from pipeline.backends.onnx.files import facts_about

        return Assessment({"precision": str(self.precision)} | facts_about(self.artifact(folder), plan, self.precision))

    def artifact(self, folder: Path) -> Path:
        return folder / "model.onnx"
