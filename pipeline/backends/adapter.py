"""The adapter that runs a C or TFLite export in a child process."""

import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

import pipeline
from pipeline.backends.base import Exporter
from pipeline.backends.c.sections import CExport
from pipeline.backends.tflite.sections import TfliteExport
from pipeline.qgraph.storage import load_plans
from pipeline.support.errors import ModelError


def version(options: dict[str, Any]) -> str:
    return metadata.version(options["distribution"]) if "distribution" in options else pipeline.__version__


def load(model: str, feeds: dict[str, Any], outputs: list[str], options: dict[str, Any]) -> Any:
    """The export stands for `model`, and returns those of `outputs` that it can reach."""
    exporter: Exporter
    if "runtime" in options:
        exporter = TypeAdapter(TfliteExport).validate_python(options["keys"] | {"runtime": options["runtime"]})
    else:
        exporter = TypeAdapter(CExport).validate_python(options["keys"])
    plan = load_plans(Path(options["plan"]).read_bytes()).of()
    probes = [name for name in outputs if name not in plan.outputs]
    runner = exporter.load(plan, Path(options["folder"]), Path(tempfile.mkdtemp()), probes)
    if runner is None:
        raise ImportError("the export cannot be built here")

    def run(inputs: dict[str, Any]) -> dict[str, Any]:
        try:
            (results,) = runner.run([inputs])
        except ModelError as error:
            raise ChildProcessError(str(error)) from error
        return {name: results[name] for name in outputs if name in results}

    return run
