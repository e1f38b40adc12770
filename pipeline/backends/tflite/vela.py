"""Asks Arm's Vela compiler which operators an Ethos-U NPU takes."""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from pipeline.support.errors import ModelError
from pipeline.support.process import run_program

_SECONDS = 900


def is_installed() -> bool:
    return find_spec("ethosu") is not None


def cpu_operators(model: Path, accelerator: str) -> list[str]:
    """What the compiled file still holds beside the NPU's own operator, as `tensor (OPERATOR)`."""
    from pipeline.backends.tflite.flatbuffer import operators_in

    with tempfile.TemporaryDirectory(prefix="quantini-") as scratch:
        options = ["--accelerator-config", accelerator, "--output-dir", scratch]
        done = run_program([sys.executable, "-P", "-m", "ethosu.vela", str(model.absolute()), *options], _SECONDS)
        compiled = Path(scratch, f"{model.stem}_vela.tflite")
        if done.returncode or not compiled.is_file():
            said = f"{done.stdout}{done.stderr}".splitlines()[-1]
            raise ModelError(f"Vela cannot compile the export for {accelerator}: {said}")
        return [f"{name} ({code})" for code, name in operators_in(compiled.read_bytes()) if code != "CUSTOM"]
