"""Runs a model in ONNX Runtime."""

from __future__ import annotations

import json
import re
import statistics
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.runtime.base import NodeTime, Runner, Tensors
from pipeline.support.errors import ModelError

if TYPE_CHECKING:
    import onnx

_INTERNALS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:h|cc):\d+ [^(\n]*\([^)\n]*\)(?: const)? ")
_PROFILED_RUNS = 5
_KERNEL_EVENT = "_kernel_time"
_TIME_THEIR_BODIES = ("If", "Loop", "Scan")
_LOAD_FIXES = {
    "is not a registered function/op": "export the model with standard operators, or cut this one off with Ignore",
    "Could not find an implementation": "export the model in float32, with a recent opset",
    "ValidateOpsetForDomain": "export the model with an earlier opset, or upgrade onnxruntime",
    "Unsupported model IR version": "export the model with an earlier IR version, or upgrade onnxruntime",
}


class InferenceError(ModelError):
    """A model that loaded cannot run on what it was fed."""


@dataclass(frozen=True)
class ExecutionProvider:
    """Where ONNX Runtime runs samples through a model. Results depend on it, so it is part of every cache key.

    What only inspects a model or folds its constants stays on the CPU.
    """

    name: str = "CPUExecutionProvider"
    options: tuple[tuple[str, str], ...] = ()


CPU = ExecutionProvider()


class Session(Runner):
    """A default session on one thread, so that results never depend on the number of cores.

    Parallelism comes from calling it on several threads.
    """

    def __init__(
        self,
        model: onnx.ModelProto | Path,
        probes: Iterable[str] = (),
        *,
        optimize: bool = True,
        on: ExecutionProvider = CPU,
        save_optimized: Path | None = None,
        trace_in: Path | None = None,
    ) -> None:
        """`probes` are inner tensors to return beside the outputs. `trace_in` is a folder for the profiler."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if save_optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            options.optimized_model_filepath = str(save_optimized)
        if trace_in:
            options.enable_profiling, options.profile_file_prefix = True, str(trace_in / "trace")
        self._file, self._on = model if isinstance(model, Path) else None, on
        source = _with_probes(model, list(probes))
        try:
            self._session: Any = onnxruntime.InferenceSession(
                source, options, [(on.name, dict(on.options))], enable_fallback=False
            )
        except Exception as error:  # Its exceptions share no narrower base.
            fix = next((fix for symptom, fix in _LOAD_FIXES.items() if symptom in str(error)), "")
            raise ModelError(f"ONNX Runtime cannot load the model: {_reason(error)}", fix=fix) from error
        if on.name not in self._session.get_providers():  # It only warns, and goes on with the CPU.
            raise ModelError(f"ONNX Runtime cannot start {on.name}", fix="install a build of onnxruntime that has it")
        self.runtime = f"onnxruntime {onnxruntime.__version__}" + ("" if on.name == CPU.name else f", {on.name}")
        self.inputs: list[str] = [value.name for value in self._session.get_inputs()]
        self.outputs: list[str] = [value.name for value in self._session.get_outputs()]
        self._leading = {value.name: value.shape[0] for value in self._session.get_inputs() if value.shape}

    def output_types(self) -> dict[str, str]:
        """As ONNX writes them, such as `tensor(float)`."""
        return {value.name: value.type for value in self._session.get_outputs()}

    def call(self, feeds: Tensors) -> Tensors:
        """One inference on tensors that already have the model's batch size."""
        try:
            values = self._session.run(None, {name: _as_fed(feeds[name]) for name in self.inputs})
        except Exception as error:
            raise InferenceError(f"ONNX Runtime cannot run the model: {_reason(error)}") from error
        return dict(zip(self.outputs, values, strict=True))

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        size = self.fixed_batch(samples[0]) if samples else 1
        if size == 1:
            return [self.call(sample) for sample in samples]
        results = []
        for start in range(0, len(samples), size):
            group = samples[start : start + size]
            outputs = self.call(self.fill_batch(group))
            results += [_sample_of(outputs, index, size) for index in range(len(group))]
        return results

    def profile(self, sample: Tensors) -> list[NodeTime]:
        """For a model that was read from a file. Each node's time is its median over a few inferences."""
        if self._file is None:
            return []
        with tempfile.TemporaryDirectory() as folder:
            traced = Session(self._file, on=self._on, trace_in=Path(folder))
            for _ in range(_PROFILED_RUNS):
                traced.run([sample])
            events = json.loads(Path(traced._session.end_profiling()).read_bytes())
        times: dict[tuple[str, str], list[float]] = {}
        for event in (event for event in events if event["name"].endswith(_KERNEL_EVENT)):
            node = event["name"].removesuffix(_KERNEL_EVENT), event["args"]["op_name"]
            times.setdefault(node, []).append(event["dur"] * 1e-6)
        return [
            NodeTime(name, operator, statistics.median(each) * len(each) / _PROFILED_RUNS)  # A loop's body runs often.
            for (name, operator), each in times.items()
            if operator not in _TIME_THEIR_BODIES
        ]

    def fixed_batch(self, sample: Tensors) -> int:
        """How many such samples one inference must be given."""
        return max((self._leading[name] for name in self._batched(sample)), default=1)

    def fill_batch(self, samples: Sequence[Tensors]) -> Tensors:
        """Join samples into the model's fixed batch, repeating them where there are too few."""
        size = self.fixed_batch(samples[0])
        filled = [samples[index % len(samples)] for index in range(size)]
        return samples[0] | {name: np.concatenate([s[name] for s in filled]) for name in self._batched(samples[0])}

    def _batched(self, sample: Tensors) -> list[str]:
        fixed = (name for name, size in self._leading.items() if isinstance(size, int) and size > 1)
        return [name for name in fixed if sample[name].shape[:1] == (1,)]


def _reason(error: Exception) -> str:
    """Without the status code, and the C++ file and signature that it came from."""
    return _INTERNALS.sub("", str(error)).strip()


def _as_fed(value: Any) -> Any:
    """Arithmetic on an array without axes gives a NumPy scalar, which the runtime refuses."""
    return np.asarray(value) if isinstance(value, np.generic) else value


def _sample_of(outputs: Tensors, index: int, size: int) -> Tensors:
    return {name: v[index : index + 1] if v.shape[:1] == (size,) else v for name, v in outputs.items()}


def _with_probes(model: onnx.ModelProto | Path, probes: list[str]) -> str | bytes:
    if isinstance(model, Path) and not probes:
        return str(model)
    import onnx

    model = onnx.load(model) if isinstance(model, Path) else model
    present = {value.name for value in model.graph.output}
    added = onnx.ModelProto()
    added.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(probes) if name not in present)
    # Joined protobuf messages merge, which spares a copy of the weights.
    return bytes(model.SerializeToString() + added.SerializeToString())
