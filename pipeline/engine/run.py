"""A run: check, quantize, export, score, verify, and write the results."""

from __future__ import annotations

from typing import Any

from pipeline.engine.options import Options
from pipeline.engine.result import RunResult


def run_recipe(recipe: Any, options: Options) -> RunResult:
    """Run a recipe from `load_recipe`. Raises QuantiniError where the exit status is 2; see `RunResult.passed` for 1."""
    raise NotImplementedError
