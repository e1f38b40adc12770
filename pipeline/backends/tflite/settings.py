"""The keys of the TFLite export."""

from enum import StrEnum
from importlib.util import find_spec
from typing import Literal, TypeAlias

from pipeline.backends.base import Exporter
from pipeline.backends.c.settings import require_identifier
from pipeline.recipe.sections.registry import keys

MODEL_FILE = "model.tflite"
INSTALL = "pip install ai-edge-litert, which Quantini's extra [tflite] holds"

Layout: TypeAlias = Literal["Source", "ChannelsLast"]
Accelerator: TypeAlias = Literal[
    "ethos-u55-32",
    "ethos-u55-64",
    "ethos-u55-128",
    "ethos-u55-256",
    "ethos-u65-256",
    "ethos-u65-512",
    "ethos-u85-128",
    "ethos-u85-256",
    "ethos-u85-512",
    "ethos-u85-1024",
    "ethos-u85-2048",
]


class Interpreter(StrEnum):
    MICRO = "tflite-micro"
    REFERENCE = "litert-reference"
    LITERT = "litert"

    @property
    def distribution(self) -> str:
        return "tflite-micro" if self is Interpreter.MICRO else "ai-edge-litert"

    @property
    def package(self) -> str:
        return self.distribution.replace("-", "_")

    @property
    def is_installed(self) -> bool:
        return find_spec(self.package) is not None


@keys
class TfliteSettings(Exporter):
    layout: Layout = "Source"
    """Source keeps the shapes of the ONNX model's inputs and outputs. ChannelsLast moves a convolution's channels
    to their last axis, which spares the file its first and last Transpose."""
    prefix: str = "model"
    """What the C files and their symbols start with."""
    runtime: Interpreter | None = None
    """What scores the file. `litert` has the optimized kernels that a phone uses, and is also timed. Unset:
    `tflite-micro` where it is installed, else `litert-reference`."""
    vela: Accelerator | None = None
    """An Ethos-U NPU. Where Arm's Vela is installed, the run compiles the file for it, and reports the operators
    that stay on the CPU."""

    def __post_init__(self) -> None:
        require_identifier(self.prefix)

    @property
    def stem(self) -> str:
        return self.prefix.rstrip("_")

    @property
    def interpreter(self) -> Interpreter:
        return self.runtime or (Interpreter.MICRO if Interpreter.MICRO.is_installed else Interpreter.REFERENCE)
