"""ONNX Runtime, of any version from 1.15 and on any provider."""

from __future__ import annotations

from typing import Any

import onnxruntime

_CPU = "CPUExecutionProvider"


def version(options: dict[str, Any]) -> str:
    _provider(options)
    return str(onnxruntime.__version__)


def load(model: str, feeds: dict[str, Any], outputs: list[str], options: dict[str, Any]) -> Any:
    provider = _provider(options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 4
    if not options.get("optimize", True):
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if provider != _CPU:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = onnxruntime.InferenceSession(model, settings, providers=[provider])
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" in str(error):
            raise ImportError(f"{provider} would leave some nodes to the CPU") from error
        raise
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise ImportError(f"{provider} did not start, and ONNX Runtime fell back to the CPU")

    def run(inputs: dict[str, Any]) -> dict[str, Any]:
        values = session.run(outputs, inputs)
        return {name: values[index] for index, name in enumerate(outputs)}

    return run


def _provider(options: dict[str, Any]) -> str:
    wanted, installed = options.get("provider") or _CPU, onnxruntime.get_available_providers()
    for provider in installed:
        if wanted.lower() in (provider.lower(), provider.lower().replace("executionprovider", "")):
            return str(provider)
    raise ImportError(f"this ONNX Runtime has no provider {wanted}, only {', '.join(installed)}")
