"""An ONNX file run and timed by ONNX Runtime under another interpreter."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from pipeline.runtime.base import Tensors
from pipeline.runtime.child import Child
from pipeline.runtime.runtimes import ONNX_RUNTIMES
from pipeline.runtime.session import Session

_SECONDS = 120


class RemoteSession(Session):
    """A `Session` in a child process, whose interpreter needs only NumPy and ONNX Runtime 1.15 or later.

    It raises QuantiniError where the runtime is missing, refuses the model, crashes or hangs.
    """

    def __init__(self, model: Path, interpreter: Path | None = None, probes: Sequence[str] = ()) -> None:
        proto = onnx.load(model)
        stored = {tensor.name for tensor in proto.graph.initializer}
        given = [value for value in proto.graph.input if value.name not in stored]
        self.inputs = [value.name for value in given]
        self.outputs = list(dict.fromkeys([*(value.name for value in proto.graph.output), *probes]))
        self._leading = {value.name: dims[0].dim_value for value in given if (dims := value.type.tensor_type.shape.dim)}
        runtime = ONNX_RUNTIMES["onnxruntime-other" if interpreter else "onnxruntime"]
        self._child = Child(replace(runtime, name=f"{interpreter or 'onnxruntime'}", interpreter=interpreter), _SECONDS)
        try:
            if added := self.outputs[len(proto.graph.output) :]:
                proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in added)
                onnx.save(proto, model := self._child.folder / "probed.onnx")
            self._loaded = self._child.load(model, {}, self.outputs)
        except BaseException:
            self.close()
            raise
        self.runtime = f"onnxruntime {self._child.version}"

    def call(self, feeds: Tensors) -> Tensors:
        return self._loaded.call({name: feeds[name] for name in self.inputs})

    def time(self, sample: Tensors, repeats: int) -> Sequence[float]:
        feeds = self.fill_batch([sample])
        return self._loaded.time({name: feeds[name] for name in self.inputs}, repeats)

    def close(self) -> None:
        self._child.close()
