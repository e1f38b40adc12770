"""Quantini: one INI recipe takes recordings and a float ONNX model to a checked, measured int8 model."""

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.api import CheckResult, check, run
    from pipeline.engine.outputs.result import RunResult
    from pipeline.recipe.load import Recipe, load_recipe
    from pipeline.recipe.sections.registry import section
    from pipeline.support.errors import QuantiniError

__all__ = ["CheckResult", "QuantiniError", "Recipe", "RunResult", "check", "load_recipe", "run", "section"]
__version__ = "0.2.0"

# These libraries phone home on import unless told not to beforehand. Child processes inherit the settings.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["NNCF_CI"] = "1"

# Imported on first use, so that `quantini --help` loads no numerical library.
_HOMES = {
    "CheckResult": "api",
    "QuantiniError": "support.errors",
    "Recipe": "recipe.load",
    "RunResult": "engine.outputs.result",
    "check": "api",
    "load_recipe": "recipe.load",
    "run": "api",
    "section": "recipe.sections.registry",
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
        return getattr(importlib.import_module(f"pipeline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
