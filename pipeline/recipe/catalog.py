"""Every built-in section type. A type is known once the module that declares it has been imported."""

from functools import cache
from importlib import import_module

_MODULES = (
    "data.sections",
    "data.transforms.sections",
    "model.cells.sections",
    "targets.sections",
    "quant.settings",
    "backends.onnx.sections",
    "backends.c.sections",
    "backends.tflite.sections",
    "backends.vendors",
    "verify.sections",
    "sweep.sections",
)


@cache
def load_catalog() -> None:
    for module in _MODULES:
        import_module(f"pipeline.{module}")
