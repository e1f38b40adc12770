"""The `[export.NAME]` types that hand a plan to another vendor's tools."""

import filecmp
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from pipeline.backends.base import Assessment, Context, Exporter
from pipeline.backends.tflite.sections import TfliteExport
from pipeline.backends.tflite.settings import MODEL_FILE, Interpreter, Layout
from pipeline.model.network import Network
from pipeline.qgraph.backend import ANY_PRECISION, Backend, Compute, Form, Kernels
from pipeline.qgraph.plan import SPLIT_INPUT, Plan
from pipeline.quant.settings import Override, Precision, Profile, Quantization
from pipeline.recipe.sections.registry import section
from pipeline.runtime.base import Runner, Tensors
from pipeline.runtime.session import CPU, ExecutionProvider
from pipeline.support.errors import ModelError, SectionError

if TYPE_CHECKING:
    import onnx

_log = logging.getLogger(__name__)
_STAND_IN = "ONNX Runtime, from the written files; {} has not been run"


class HandOff(Exporter):
    """Refuses the profiles and precisions that a format cannot express."""

    NEEDS: ClassVar[tuple[Profile, ...]] = ()
    REFUSES: ClassVar[tuple[Profile, ...]] = (Profile.INTEGER_IO,)

    def backend(self) -> Backend:
        product = replace(ANY_PRECISION, forms=(Form.FLOAT_RESULT,))
        recurrent = dict.fromkeys(("GRU", "LSTM", "RNN"), Kernels({Compute.WEIGHT_ONLY: 1.0, Compute.FLOAT: 1.0}))
        found = Backend({"Gemm": product, "MatMul": product, SPLIT_INPUT: Kernels(), **recurrent}, ANY_PRECISION)
        return found.without(Compute.INT16) if Profile.INT16_ACTIVATIONS in self.REFUSES else found

    def check(
        self, network: Network, quantization: Quantization, overrides: Sequence[Override], context: Context
    ) -> list[SectionError]:
        from pipeline.quant.preflight import prepared_for

        errors = self._check_profile(quantization.profile)
        if Profile.INT16_ACTIVATIONS in self.REFUSES and any(o.precision is Precision.INT16 for o in overrides):
            message = f"{self.TYPE} has no 16-bit activations, and an override asks for them"
            errors.append(SectionError("Type", message, fix="set that section's Precision to Float or Int8"))
        # An If on sizes that the model fixes is gone once it is prepared.
        if nested := _control_flow(network.model) and _control_flow(prepared_for(network, self.backend())):
            message = f"{self.TYPE} cannot quantize inside {' or '.join(nested)}"
            errors.append(SectionError("Type", message, fix="use a model without control flow, or Type=ONNX"))
        return errors

    def _check_profile(self, profile: Sequence[Profile]) -> list[SectionError]:
        faults = [f"needs {each}" for each in self.NEEDS if each not in profile]
        faults += [f"cannot express {each}" for each in profile if each in self.REFUSES]
        if not faults:
            return []
        kept = [each for each in profile if each not in (*self.REFUSES, *self.NEEDS, Profile.PORTABLE)]
        fix = f"set Profile={' '.join([*self.NEEDS, *kept]) or Profile.PORTABLE} in [quantization]"
        return [SectionError("Type", f"{self.TYPE} {' and '.join(faults)}", fix=fix)]


def _control_flow(model: "onnx.ModelProto") -> list[str]:
    return sorted({node.op_type for node in model.graph.node if any(each.HasField("g") for each in node.attribute)})


@section("SNPE")
class SnpeExport(HandOff):
    """For Qualcomm's SNPE, QNN and QAIRT: a float model, its `--quantization_overrides`, and an input list."""

    SHIPS_SAMPLES: ClassVar[bool] = True

    version: Literal["0.6.1", "1.0.0"] = "0.6.1"
    """The version of the encodings format."""
    layout: Layout = "Source"
    """Of the raw inputs. `qairt-converter` keeps the model's; the older converters want ChannelsLast."""
    mark_float: bool = True
    """Whether tensors that the plan leaves in float are marked so. If not, the vendor's quantizer picks their
    ranges, as a target without floats needs."""

    def check(
        self, network: Network, quantization: Quantization, overrides: Sequence[Override], context: Context
    ) -> list[SectionError]:
        errors = super().check(network, quantization, overrides, context)
        if len(network.inputs) > 1:
            errors += [
                SectionError("Type", f"an input list cannot name the input {name!r}", fix="rename it in the model")
                for name in network.inputs
                if name.split() != [name] or ":=" in name or name.startswith(("#", "%"))
            ]
        return errors

    def write(self, plan: Plan, context: Context, folder: Path) -> None:
        from pipeline.backends import snpe

        snpe.write_encodings(plan, folder, self.version, mark_float=self.mark_float)
        if context.examples:
            snpe.write_inputs([_arrange(each, self.layout) for each in _examples(plan, context)], folder)

    def load(
        self, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str] = (), on: ExecutionProvider = CPU
    ) -> Runner | None:
        from pipeline.backends import snpe

        return snpe.load(folder, probes)

    def assess(self, plan: Plan, folder: Path, runner: Runner | None, samples: Sequence[Tensors]) -> Assessment:
        return Assessment({"scored_by": _STAND_IN.format("Qualcomm's SDK")})


@section("TensorRT")
class TensorRtExport(HandOff):
    """For NVIDIA's TensorRT: a model with explicit quantization, and a calibration cache for releases up to 10."""

    NEEDS: ClassVar[tuple[Profile, ...]] = (Profile.SYMMETRIC,)
    # The cache holds no weight scales: TensorRT picks its own, for each channel, at 8 bits.
    REFUSES: ClassVar[tuple[Profile, ...]] = (
        Profile.INTEGER_IO,
        Profile.INT16_ACTIVATIONS,
        Profile.INT4_WEIGHTS,
        Profile.PER_TENSOR,
        Profile.POWER_OF_TWO,
    )

    header: Annotated[str, Field(pattern=r"^TRT-\d+-\w+$")] = "TRT-8600-EntropyCalibration2"
    """The cache's first line. Copy it from a cache that your TensorRT release wrote."""

    def write(self, plan: Plan, context: Context, folder: Path) -> None:
        from pipeline.backends import tensorrt

        tensorrt.write(plan, self.artifact(folder), self.header)

    def load(
        self, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str] = (), on: ExecutionProvider = CPU
    ) -> Runner | None:
        from pipeline.backends.float_model import ReadBack

        return ReadBack(self.artifact(folder), probes, optimize=False)

    def assess(self, plan: Plan, folder: Path, runner: Runner | None, samples: Sequence[Tensors]) -> Assessment:
        return Assessment({"scored_by": _STAND_IN.format("TensorRT")})

    def same_outputs(self, plan: Plan, folder: Path, scratch: Path, earlier: Mapping[str, Path]) -> tuple[bool, str]:
        same = all((folder / name).is_file() and filecmp.cmp(folder / name, at, False) for name, at in earlier.items())
        return (
            (True, "its files are unchanged, beside a new one")
            if same
            else super().same_outputs(plan, folder, scratch, earlier)
        )

    def artifact(self, folder: Path) -> Path:
        return folder / "model.qdq.onnx"


@section("ncnn")
class NcnnExport(HandOff):
    """For Tencent's ncnn: an int8 model that is ready to load, and a float model with its `ncnn2int8` table."""

    NEEDS: ClassVar[tuple[Profile, ...]] = (Profile.SYMMETRIC,)
    REFUSES: ClassVar[tuple[Profile, ...]] = (Profile.INTEGER_IO, Profile.INT16_ACTIVATIONS)

    def check(
        self, network: Network, quantization: Quantization, overrides: Sequence[Override], context: Context
    ) -> list[SectionError]:
        from pipeline.backends.ncnn.convert import convert
        from pipeline.quant.preflight import outline

        if errors := super().check(network, quantization, overrides, context):
            return errors
        try:
            convert(outline(network, quantization, overrides, self.backend()))
        except ModelError as error:
            return [SectionError("Type", problem.message, fix=problem.fix) for problem in error.problems]
        if not find_spec("ncnn"):
            _log.warning("ncnn is not installed, so its export is written but not run: pip install ncnn")
        return []

    def write(self, plan: Plan, context: Context, folder: Path) -> None:
        from pipeline.backends.ncnn.convert import write

        write(plan, folder)

    def load(
        self, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str] = (), on: ExecutionProvider = CPU
    ) -> Runner | None:
        from pipeline.backends.ncnn.runner import NcnnRunner

        return NcnnRunner(folder) if find_spec("ncnn") else None

    def same_outputs(self, plan: Plan, folder: Path, scratch: Path, earlier: Mapping[str, Path]) -> tuple[bool, str]:
        from pipeline.backends.ncnn.runner import agree

        if not find_spec("ncnn") or "blobs.json" not in earlier:
            return super().same_outputs(plan, folder, scratch, earlier)
        same = agree(plan, folder, earlier["blobs.json"].parent)
        return same, f"ncnn gives {'the same' if same else 'other'} outputs for both"

    def artifact(self, folder: Path) -> Path | None:
        return folder / "model.bin"


@section("nnpkg")
class NnpkgExport(HandOff):
    """For Samsung's ONE: the int8 model as TFLite with an nnpkg test case, and a float model with a calibration set."""

    SHIPS_SAMPLES: ClassVar[bool] = True

    layout: Layout = "Source"
    """Of the inputs and outputs. ChannelsLast gives them to `model.tflite` and its test case as NHWC, and to the
    calibration set too, for a ONE configuration that converts the float model's."""

    def _tflite(self) -> TfliteExport:
        return TfliteExport(layout=self.layout, runtime=Interpreter.REFERENCE)

    def backend(self) -> Backend:
        return self._tflite().backend()

    def check(
        self, network: Network, quantization: Quantization, overrides: Sequence[Override], context: Context
    ) -> list[SectionError]:
        errors = self._check_profile(quantization.profile)
        return errors or self._tflite().check(network, quantization, overrides, Context())

    def write(self, plan: Plan, context: Context, folder: Path) -> None:
        from pipeline.backends import one

        examples = _examples(plan, context)
        one.write_models(self._tflite(), plan, context.release, folder)
        if examples:
            one.write_test_case(examples[0], folder)
            one.write_calibration_set([_arrange(each, self.layout) for each in examples], folder / "calibration.h5")

    def load(
        self, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str] = (), on: ExecutionProvider = CPU
    ) -> Runner | None:
        return self._tflite().load(plan, folder, scratch, probes)

    def assess(self, plan: Plan, folder: Path, runner: Runner | None, samples: Sequence[Tensors]) -> Assessment:
        return Assessment({"scored_by": "LiteRT's reference kernels; ONE has not been run"})

    def same_outputs(self, plan: Plan, folder: Path, scratch: Path, earlier: Mapping[str, Path]) -> tuple[bool, str]:
        from pipeline.backends import one

        if one.EXPECTED not in earlier:
            return super().same_outputs(plan, folder, scratch, earlier)
        same = one.agree(earlier[one.EXPECTED], folder / one.EXPECTED)
        return same, f"their test cases {'agree to within rounding' if same else 'differ'}"

    def artifact(self, folder: Path) -> Path | None:
        return folder / MODEL_FILE


def _examples(plan: Plan, context: Context) -> list[Tensors]:
    """With every input, in the model's order."""
    names = [value.name for value in plan.model.graph.input]
    return [{name: {**plan.constants, **example}[name] for name in names} for example in context.examples]


def _arrange(tensors: Tensors, layout: Layout) -> Tensors:
    if layout == "Source":
        return tensors
    return {name: np.moveaxis(array, 1, -1) if array.ndim > 2 else array for name, array in tensors.items()}
