"""The `[verify.NAME]` section."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from pipeline import backends
from pipeline.backends.base import Exporter
from pipeline.backends.tflite.settings import Interpreter
from pipeline.model.network import Network
from pipeline.qgraph.backend import Backend, Compute
from pipeline.quant.settings import Override, Precision, Profile, Quantization
from pipeline.recipe.sections.registry import Role, Section, section
from pipeline.recipe.spec import format_shape
from pipeline.runtime.runtimes import ONNX_RUNTIMES, Form, Runtime
from pipeline.support.errors import QuantiniError, SectionError, SizeError, command_not_allowed, did_you_mean, nearest
from pipeline.verify.sizes import parse_size, size_problems

_Decibels = Annotated[float, Field(ge=0, le=300)]
_C = Runtime(
    "c",
    Path(backends.__file__).with_name("adapter.py"),
    install="install a C compiler and make",
    forms=frozenset({Form.INT8}),
    takes_any_model=False,
    export_type="C",
    can_leak=False,
    keeps_shapes=False,
)
_TFLITE = {
    str(each): replace(
        _C,
        name=str(each),
        options={"runtime": str(each), "distribution": each.distribution},
        packages=(each.package,),
        install=f"pip install {each.distribution}",
        export_type="TFLite",
    )
    for each in Interpreter
}
RUNTIMES = ONNX_RUNTIMES | {"c": _C} | _TFLITE
_PLACEHOLDERS = ("inputs", "outputs", "model", "export")
_PROVIDER_FIX = (
    "install the build of ONNX Runtime that has this provider, such as pip install onnxruntime-gpu, "
    "and use one that runs the whole model"
)

# A key that no listed runtime reads would be a switch that silently does nothing.
_READERS = {
    "Interpreter": ("onnxruntime-other",),
    "Command": ("command",),
    **dict.fromkeys(["Fp16Packed", "Fp16Storage", "Fp16Arithmetic"], ("ncnn", "ncnn-vulkan")),
}


@section()
class Verify(Section):
    """Runs an export on real runtimes and names the first tensor that departs, in a section named `[verify.NAME]`."""

    ROLE: ClassVar[Role] = Role.VERIFY

    export: str | None = None
    """The NAME of an `[export.NAME]` section. Unset: the recipe's only export."""
    runtimes: Annotated[tuple[str, ...], Field(min_length=1)] = ("onnxruntime-unoptimized", "onnxruntime")
    """The first is the reference: `onnxruntime`, `onnxruntime-unoptimized`, `onnxruntime-other`, `tract`, `tract-f16`,
    `ncnn`, `ncnn-vulkan`, `openvino`, `c`, `litert`, `litert-reference`, `tflite-micro` or `command`.
    `onnxruntime:CUDA` picks an execution provider."""
    samples: Annotated[int, Field(ge=1)] = 8
    """How many inputs to compare on."""
    sizes: tuple[str, ...] = ()
    """Input sizes to try beside the recipe's own, such as `3x32x32 3x33x33`; the batch axis is optional, and commas
    join the sizes of several inputs. Samples are cut or repeated to fit."""
    min_sqnr: _Decibels | None = None
    """The least SQNR of an output against the reference's, in dB. Unset: to suit the precision."""
    min_node_sqnr: _Decibels | None = None
    """The least SQNR of one float node's result, given the same inputs. Unset: to suit the precision."""
    max_steps: Annotated[int, Field(ge=0)] = 2
    """The most 8-bit steps by which one quantized node's result may differ, given the same inputs."""
    repeats: Annotated[int, Field(ge=0, le=1_000_000)] = 400
    """The most runs over which memory is watched; 0 skips the leak test."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 120
    """The seconds after which loading or running a model counts as a hang."""
    interpreter: Path | None = None
    """For `onnxruntime-other`, a Python that has NumPy and ONNX Runtime 1.15 or later. Needs `--allow-commands`."""
    command: tuple[str, ...] = ()
    """For `command`, a program and its arguments, run in the recipe's folder without a shell. `{inputs}` and
    `{outputs}` stand for folders of raw files, `{model}` for an ONNX file and `{export}` for the export's folder.
    Needs `--allow-commands`."""
    fp16_packed: bool | None = None
    """ncnn's `use_fp16_packed`. Unset: ncnn's default, which is on."""
    fp16_storage: bool | None = None
    """ncnn's `use_fp16_storage`. Unset: ncnn's default, which is on."""
    fp16_arithmetic: bool | None = None
    """ncnn's `use_fp16_arithmetic`. Unset: ncnn's default, which is on."""

    def __post_init__(self) -> None:
        listed = [_base_name(word) for word in self.runtimes]
        if repeated := [word for word in self.runtimes if list(map(str.lower, self.runtimes)).count(word.lower()) > 1]:
            raise SectionError("Runtimes", f"{repeated[0]} is listed twice", fix="list each runtime once")
        for key, readers in _READERS.items():
            given = getattr(self, re.sub(r"(?<=.)(?=[A-Z])", "_", key).lower()) not in (None, ())
            if given and not set(readers) & set(listed):
                message = f"{key} would do nothing: no listed runtime reads it"
                raise SectionError(key, message, fix=f"add {' or '.join(readers)} to Runtimes, or remove {key}")
            if not given and len(readers) == 1 and readers[0] in listed:
                raise SectionError("Runtimes", f"{readers[0]} needs the key {key}", fix=f"set {key}")
        if self.command and not any("{outputs}" in word for word in self.command):
            message = "the command is not told where to write its results"
            raise SectionError("Command", message, fix="add the arguments {inputs} {outputs}")
        _check_placeholders(" ".join(self.command))
        for size in self.sizes:
            parse_size(size)

    def export_name(self, exports: Mapping[str, Exporter]) -> str:
        if self.export is None and len(exports) == 1:
            return next(iter(exports))
        if self.export is None or self.export not in exports:
            message = f"there is no [export.{self.export}]" if self.export else "Export must say which export to verify"
            fix = did_you_mean(self.export or "", exports) or f"set Export to one of: {', '.join(exports)}"
            raise SectionError("Export", message, fix=fix)
        return self.export

    def export_for(self, runtime: Runtime, exports: Mapping[str, Exporter]) -> str | None:
        """The section's own, unless the runtime runs only another type."""
        names = (self.export_name(exports), *exports)
        return next((name for name in names if runtime.export_type in ("", exports[name].TYPE)), None)

    def listed_runtimes(self) -> list[Runtime]:
        return [self._runtime(word) for word in self.runtimes]

    def limited(self, backend: Backend, quantization: Quantization, overrides: Sequence[Override]) -> Backend:
        """Without the 16-bit tensors and the integer LSTM, where a listed runtime lacks them.

        A recipe that asks for 16 bits itself gets them, and the runtime's refusal as a finding.
        """
        if not all(runtime.takes_integer_lstm for runtime in self.listed_runtimes()) and "LSTM" in backend.operators:
            lstm = backend.without(Compute.DYNAMIC).kernels("LSTM")
            backend = replace(backend, operators={**backend.operators, "LSTM": lstm})
        asked = Profile.INT16_ACTIVATIONS in quantization.profile or any(
            override.precision is Precision.INT16 for override in overrides
        )
        loadable = all(runtime.takes_int16 for runtime in self.listed_runtimes())
        return backend if asked or loadable else backend.without(Compute.INT16)

    def check(self, network: Network, exports: Mapping[str, Exporter], allow_commands: bool) -> list[SectionError]:
        """Everything that would stop this verification, found before calibration."""
        problems = [*self._export_problems(exports), *self._size_problems(network)]
        named = {"Interpreter": [str(self.interpreter)] if self.interpreter else [], "Command": list(self.command)}
        if not allow_commands:
            problems += [command_not_allowed(key, shlex.join(words)) for key, words in named.items() if words]
        elif self.command and _is_absent(program := self.command[0]):
            fix = "install it, or give its path from the recipe's folder, as in ./run.sh"
            problems.append(SectionError("Command", f"there is no program {program}", fix=fix))
        usable = (runtime for runtime in self.listed_runtimes() if allow_commands or not runtime.interpreter)
        return problems + [problem for runtime in usable for problem in self._absence(runtime)]

    def _runtime(self, word: str) -> Runtime:
        name, provider = _base_name(word), word.partition(":")[2]
        runtime = replace(RUNTIMES[name], name=f"{name}:{provider}" if provider else name)
        if provider:
            runtime = runtime.with_options(provider=provider)
            if not provider.lower().startswith("cpu"):  # Accelerators often run float32 models at less precision.
                runtime = replace(runtime, computes_half=True, takes_integer_lstm=False, install=_PROVIDER_FIX)
        if name in _READERS["Interpreter"]:
            return replace(runtime, interpreter=self.interpreter)
        if name in _READERS["Command"]:
            any_model = any("{model}" in word for word in self.command)
            return replace(runtime, takes_any_model=any_model, reaches_inside=any_model)
        if name in _READERS["Fp16Packed"]:
            switches = {"packed": self.fp16_packed, "storage": self.fp16_storage, "arithmetic": self.fp16_arithmetic}
            runtime = runtime.with_options(**{f"use_fp16_{k}": on for k, on in switches.items() if on is not None})
            return replace(runtime, computes_half=set(switches.values()) != {False})
        return runtime

    def _export_problems(self, exports: Mapping[str, Exporter]) -> Iterator[SectionError]:
        try:
            self.export_name(exports)
        except SectionError as error:
            yield error
            return
        reference, *others = self.listed_runtimes()
        for runtime in (each for each in (reference, *others) if self.export_for(each, exports) is None):
            kind = runtime.export_type
            fix = f"add [export.{kind.lower()}] with Type={kind}"
            yield SectionError("Runtimes", f"{runtime.name} needs a {kind} export", fix=fix)
        for other in others:
            if not reference.forms & other.forms or len({reference.export_type, other.export_type} - {""}) > 1:
                message = f"no model runs on both {reference.name} and {other.name}"
                yield SectionError("Runtimes", message, fix="list onnxruntime first, as the reference")

    def _size_problems(self, network: Network) -> Iterator[SectionError]:
        fixed = next((runtime for runtime in self.listed_runtimes() if runtime.export_type), None)
        if self.sizes and fixed:
            sizes = ", ".join(format_shape(spec.shape) for spec in network.inputs.values())
            fix = f"try sizes in a section without {fixed.name}"
            yield SizeError("Sizes", f"a {fixed.export_type} export takes only {sizes}", fix=fix)
        for size in self.sizes:
            yield from size_problems(size, network)

    def _absence(self, runtime: Runtime) -> Iterator[SectionError]:
        if missing := runtime.missing_packages():
            message = f"{runtime.name} cannot be used: no package {' or '.join(missing)} is installed"
            yield SectionError("Runtimes", message, fix=runtime.install)
        elif runtime.interpreter or {"provider", "use_vulkan_compute"} & runtime.options.keys():
            from pipeline.runtime.child import Child

            try:
                with Child(runtime, self.timeout) as child:
                    child.start()
            except QuantiniError as error:
                key = "Interpreter" if runtime.interpreter else "Runtimes"
                yield SectionError(key, error.problems[0].message, fix=error.problems[0].fix)


def _check_placeholders(command: str) -> None:
    """Only near misses are refused: other braces may be the program's own, as awk's are."""
    for word in re.findall(r"\{(\w+)\}", command):
        if word not in _PLACEHOLDERS and (meant := nearest(word, _PLACEHOLDERS, 0.75)):
            raise SectionError("Command", f"{{{word}}} is no placeholder", fix=f"did you mean {{{meant}}}?")


def _is_absent(program: str) -> bool:
    """A relative path starts at the recipe's folder, so only the run can tell."""
    relative = bool(os.path.dirname(program)) and not Path(program).is_absolute()  # noqa: PTH120  Keeps "./".
    return not relative and shutil.which(program) is None


def _base_name(word: str) -> str:
    name, colon, provider = word.partition(":")
    name = name.lower()
    if name not in RUNTIMES:
        fix = "separate the runtimes with spaces only" if "," in name else did_you_mean(name, RUNTIMES)
        notes = [f"the runtimes are {', '.join(RUNTIMES)}"]
        raise SectionError("Runtimes", f"there is no runtime {name}", fix=fix, notes=notes)
    if colon and not (provider and name.startswith("onnxruntime")):
        raise SectionError("Runtimes", f"{word} names no provider of ONNX Runtime", fix="write it as onnxruntime:CUDA")
    return name
