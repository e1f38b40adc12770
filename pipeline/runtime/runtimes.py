"""The runtimes that run an ONNX file in a child process, each through its adapter."""

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

ADAPTERS = Path(__file__).with_name("adapters")


class Form(StrEnum):
    """The number format of a model, or of a runtime's arithmetic."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT8 = "int8"


@dataclass(frozen=True)
class Runtime:
    name: str
    adapter: Path
    """A script with `version` and `load`: see the `adapters` package."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for the adapter."""
    packages: tuple[str, ...] = ()
    install: str = ""
    """What to do when a package or the device is missing."""
    forms: frozenset[Form] = frozenset(Form)
    """The models that it takes."""
    computes_half: bool = False
    """Whether it may compute a float32 model in half floats."""
    takes_int16: bool = True
    takes_integer_lstm: bool = True
    """That operator is ONNX Runtime's own."""
    takes_any_model: bool = True
    """False where it runs the export alone, so that a node cannot be tried in isolation."""
    export_type: str = ""
    """For one that runs no ONNX file, the `Type` of the export that it runs."""
    reaches_inside: bool = True
    """Whether it can return inner tensors."""
    keeps_shapes: bool = True
    can_leak: bool = True
    """False where each run is a new process, or where nothing is ever allocated."""
    interpreter: Path | None = None

    def missing_packages(self) -> list[str]:
        return [] if self.interpreter else [name for name in self.packages if not importlib.util.find_spec(name)]

    def with_options(self, **options: Any) -> "Runtime":
        return replace(self, options={**self.options, **options})


_FLOAT_ONLY = frozenset({Form.FLOAT32})

_ONNXRUNTIME = Runtime("onnxruntime", ADAPTERS / "for_onnxruntime.py", install="pip install onnxruntime")
_TRACT = Runtime(
    "tract",
    ADAPTERS / "for_tract.py",
    packages=("tract",),
    install="pip install tract",
    takes_int16=False,
    takes_integer_lstm=False,
)
_NCNN = Runtime(
    "ncnn",
    ADAPTERS / "for_ncnn.py",
    packages=("ncnn", "pnnx"),
    install="pip install ncnn && pip install --no-deps pnnx",
    forms=_FLOAT_ONLY,
    computes_half=True,  # Even on x86, where its fp16 switches round the weights of fully connected layers.
    keeps_shapes=False,
)

ONNX_RUNTIMES: dict[str, Runtime] = {
    runtime.name: runtime
    for runtime in (
        _ONNXRUNTIME,
        replace(_ONNXRUNTIME, name="onnxruntime-unoptimized", options={"optimize": False}),
        replace(_ONNXRUNTIME, name="onnxruntime-other", install="install numpy and onnxruntime for that interpreter"),
        _TRACT,
        replace(_TRACT, name="tract-f16", options={"half": True}, forms=_FLOAT_ONLY, computes_half=True),
        _NCNN,
        replace(
            _NCNN,
            name="ncnn-vulkan",
            options={"use_vulkan_compute": True},
            install=f"{_NCNN.install}; without a GPU, apt install mesa-vulkan-drivers libvulkan1",
        ),
        Runtime("openvino", ADAPTERS / "for_openvino.py", packages=("openvino",), install="pip install openvino"),
        Runtime(
            "command",
            ADAPTERS / "for_command.py",
            install="check the Command key",
            can_leak=False,
            takes_integer_lstm=False,
        ),
    )
}
