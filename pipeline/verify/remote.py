"""An ONNX file run and timed by ONNX Runtime under another interpreter."""

import tempfile
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import onnx

from pipeline.runtime.base import Tensors
from pipeline.runtime.session import Session
from pipeline.verify.child import Child, Loaded
from pipeline.verify.runtimes import RUNTIMES


class RemoteSession(Session):
    """A `Session` in a child process, whose interpreter needs only NumPy and ONNX Runtime 1.15 or later.

    It raises QuantiniError where the runtime is missing, refuses the model, crashes or hangs.
    """

    def __init__(
        self, model: Path, interpreter: Path | None = None, probes: Sequence[str] = (), timeout: float = 120
    ) -> None:
        proto = onnx.load(model)
        stored = {tensor.name for tensor in proto.graph.initializer}
        given = [value for value in proto.graph.input if value.name not in stored]
        self.inputs = [value.name for value in given]
        self.outputs = list(dict.fromkeys([*(value.name for value in proto.graph.output), *probes]))
        self._leading = {value.name: dims[0].dim_value for value in given if (dims := value.type.tensor_type.shape.dim)}
        self._scratch = tempfile.TemporaryDirectory(prefix="quantini-")
        if added := self.outputs[len(proto.graph.output) :]:
            proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in added)
            model = Path(self._scratch.name, "probed.onnx")
            onnx.save(proto, model)
        self._lock = threading.Lock()
        self._timeout = timeout
        runtime = RUNTIMES["onnxruntime-other" if interpreter else "onnxruntime"]
        self._child = Child(replace(runtime, name=f"{interpreter or 'onnxruntime'}", interpreter=interpreter), timeout)
        try:
            self._loaded: Loaded = self._child.load(model, {}, self.outputs)
        except BaseException:
            self.close()
            raise
        self.runtime = f"onnxruntime {self._child.version}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, feeds: Tensors) -> Tensors:
        with self._lock:
            return self._loaded.run({name: feeds[name] for name in self.inputs})

    def time(self, sample: Tensors, repeats: int) -> Sequence[float]:
        """The seconds that each run takes, measured in the child after one run to warm up."""
        feeds = self.fill_batch([sample])
        with self._lock:
            repetition = self._loaded.repeat({name: feeds[name] for name in self.inputs}, repeats + 1, self._timeout)
        return repetition.seconds[1:]

    def close(self) -> None:
        self._child.close()
        self._scratch.cleanup()
