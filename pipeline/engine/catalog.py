"""Every built-in section type. A type is known once the module that declares it has been imported."""

from functools import cache
from importlib import import_module

_MODULES = (
    "data.sections",
    "transforms.sections",
    "model.sections",
    "targets.sections",
    "quant.settings",
    "export.onnx.sections",
    "export.c.sections",
    "export.vendor.sections",
    "verify.sections",
    "engine.sweep.sections",
)


@cache
def load_catalog() -> None:
    for module in _MODULES:
        import_module(f"pipeline.{module}")
