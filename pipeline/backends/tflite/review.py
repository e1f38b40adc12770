"""What would stop a TFLite export, before calibration, and what there is to say of one afterwards."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.backends.base import Assessment, Context
from pipeline.backends.tflite import vela
from pipeline.backends.tflite.folder import design, front_end_of
from pipeline.backends.tflite.runner import TfliteRunner
from pipeline.backends.tflite.settings import INSTALL, MODEL_FILE, Interpreter, TfliteSettings
from pipeline.model.network import Network
from pipeline.qgraph.plan import Plan
from pipeline.quant.preflight import outline
from pipeline.quant.settings import Override, Quantization
from pipeline.runtime.base import Runner
from pipeline.support.errors import ModelError, SectionError

logger = logging.getLogger(__name__)

_NAMED = 4


def find_obstacles(
    section: TfliteSettings,
    network: Network,
    quantization: Quantization,
    overrides: Sequence[Override],
    context: Context,
) -> list[SectionError]:
    if not Interpreter.LITERT.is_installed:
        return [SectionError("Type", "a .tflite file cannot be written without its schema", fix=INSTALL)]
    if not (chosen := section.interpreter).is_installed:
        return [SectionError("Runtime", f"{chosen} is not installed", fix=f"pip install {chosen.distribution}")]
    try:
        sketch = design(section, outline(network, quantization, overrides, section.backend()))
    except ModelError as error:
        return [SectionError("Type", each.message, fix=each.fix) for each in error.problems]
    for notice in front_end_of(section, sketch.ports, context).notices:
        logger.warning(notice)
    if section.vela and not vela.is_installed():
        logger.warning("Vela is not installed, so the run cannot say what stays off the NPU: pip install ethos-u-vela")
    return []


def assess_folder(section: TfliteSettings, plan: Plan, folder: Path, runner: Runner | None) -> Assessment:
    chosen, notices = design(section, plan), []
    in_float = list(filter(None, chosen.graph.float_nodes))
    facts: dict[str, Any] = {
        "scored_by": runner.runtime if runner else "",
        "operators": dict(sorted(Counter(each.code for each in chosen.graph.operators).items())),
        "float_nodes": in_float,
        "arena_bytes": chosen.ports.arena_bytes,
    }
    if section.interpreter is Interpreter.MICRO:
        with TfliteRunner(folder, Interpreter.MICRO) as shipped:  # `runner` may hold inner tensors too.
            facts["arena_used_bytes"] = shipped.arena_used
    if in_float and plan.integer_io:
        notices.append(f"the TFLite file is not all in integers; these compute in float: {_listed(in_float)}")
    if section.vela and vela.is_installed():
        facts["vela"], said = _ask_vela(plan, folder, section.vela)
        notices += said
    return Assessment(facts, (), tuple(notices))


def _ask_vela(plan: Plan, folder: Path, accelerator: str) -> tuple[dict[str, Any], list[str]]:
    """The file is sound even where Vela gives up on it, so that ends no run."""
    try:
        left = vela.cpu_operators(folder / MODEL_FILE, accelerator)
    except ModelError as error:
        return {"accelerator": accelerator, "cpu_operators": None}, [str(error)]
    fix = "" if plan.integer_io else "\n  fix: floats cannot go on the NPU: set Profile=IntegerIO in [quantization]"
    said = [f"with {accelerator}, Vela leaves on the CPU: {_listed(left)}{fix}"] if left else []
    return {"accelerator": accelerator, "cpu_operators": left}, said


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
