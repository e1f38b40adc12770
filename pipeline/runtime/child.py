"""A runtime in a child process, where a crash or a hang cannot take the run with it."""

from __future__ import annotations

import itertools
import json
import os
import re
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from pipeline.runtime.base import Runner, Tensors
from pipeline.runtime.runtimes import ADAPTERS, ONNX_RUNTIMES, Runtime
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError, QuantiniError
from pipeline.support.process import ChildProcess, NoAnswerError

_START_SECONDS = 120.0  # Importing a large library from a cold disk is not a hang.
_REMOTE_SECONDS = 120.0
_LONGEST_MESSAGE = 400


class RuntimeFaultError(ModelError):
    """A runtime crashed, hung or refused a model."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.args = (kind, message)


class Child(AbstractContextManager["Child"]):
    """Starts on first use, and again after a crash or a hang, which also lose its loaded models."""

    def __init__(self, runtime: Runtime, timeout: float) -> None:
        self.runtime = runtime
        self.timeout = timeout
        self._scratch = tempfile.TemporaryDirectory(prefix="quantini-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        self.process: ChildProcess | None = None
        self.lock = threading.Lock()  # All models share the files that arrays travel in.
        self._handles = itertools.count()
        self.version = ""

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop()
        self._scratch.cleanup()

    def start(self) -> None:
        """Raises QuantiniError where the runtime or its device cannot be had."""
        if self.process is not None:
            return
        interpreter = self.runtime.interpreter or sys.executable
        try:
            self.process = ChildProcess([interpreter, ADAPTERS / "serve.py"], self._environment(), group=True)
        except OSError as error:
            message = f"{interpreter} cannot be started: {error.strerror}"
            raise QuantiniError(message, fix="name a Python interpreter, such as env/bin/python") from error
        adapter = {"adapter": str(self.runtime.adapter), "options": dict(self.runtime.options)}
        try:
            self.version = self.ask("start", "starting", adapter, grace=_START_SECONDS)["version"]
        except RuntimeFaultError as fault:
            self._stop()
            raise QuantiniError(str(fault), fix=self.runtime.install) from fault

    def load(self, model: Path, feeds: Tensors, outputs: Sequence[str]) -> Loaded:
        """`feeds` are the model's inputs in order, in the sizes to come."""
        self.start()
        handle = next(self._handles)
        self.ask(
            "load",
            "loading the model",
            {"handle": handle, "model": str(model.absolute()), "outputs": list(outputs)},
            feeds,
        )
        return Loaded(self, handle)

    def ask(
        self, action: str, doing: str, fields: dict[str, Any], feeds: Tensors | None = None, grace: float = 0
    ) -> dict[str, Any]:
        """Calls a method of the server, allowing it `grace` seconds beyond the timeout."""
        name, process, timeout = self.runtime.name, self.process, self.timeout + grace
        request = fields | {"action": action}
        if feeds is not None:
            np.savez(path := self.folder / "inputs.npz", *(np.asarray(array, order="C") for array in feeds.values()))
            request["feeds"] = {"path": str(path), "names": list(feeds)}
        if process is None:
            raise RuntimeFaultError("crash", f"{name} ended before {doing}")
        try:
            line = process.ask(json.dumps(request).encode() + b"\n", timeout)
            while (reply := _reply(line)) is None:
                line = process.ask(b"", timeout)
        except NoAnswerError as error:
            self._stop()
            if error.hung:
                raise RuntimeFaultError("hang", f"{name} hangs {doing}: {error}") from None
            raise RuntimeFaultError("crash", f"{name} crashes {doing}: {error}{_last_words(error.printed)}") from None
        printed = process.printed()
        failure = reply.get("failure")
        if failure == "unavailable":
            raise QuantiniError(f"{name} cannot be used: {_one_line(reply['message'])}", fix=self.runtime.install)
        if failure:
            verb = "crashes" if failure == "crash" else "fails"
            cause = _one_line(reply["message"]) + _last_words(printed)
            raise RuntimeFaultError(failure, f"{name} {verb} {doing}: {cause}")
        return reply

    def _stop(self) -> None:
        if self.process:
            self.process.close()
        self.process = None

    def _environment(self) -> dict[str, str]:
        """Temporary files go where they are removed even after a crash."""
        environment = os.environ | {"TMPDIR": str(self.folder), "RUST_BACKTRACE": "0", "OPENBLAS_NUM_THREADS": "1"}
        if self.runtime.interpreter:  # These would hand it this environment's packages.
            return {name: value for name, value in environment.items() if name not in {"PYTHONPATH", "PYTHONHOME"}}
        return environment


class Loaded(Runner):
    def __init__(self, child: Child, handle: int) -> None:
        self.child, self._process, self._model = child, child.process, {"handle": handle}
        self.runtime = f"{child.runtime.name} {child.version}"

    def __exit__(self, error: object = None, *_: object) -> None:
        if not isinstance(error, type) or issubclass(error, RuntimeFaultError):  # After an interrupt, it may be busy.
            self.close()

    def close(self) -> None:
        if self._process and self._process is self.child.process:  # Else it went with its process.
            self._process = None
            self.child.ask("unload", "freeing the model", self._model)

    def call(self, feeds: Tensors) -> Tensors:
        path = self.child.folder / "outputs.npz"
        with self.child.lock:
            names = self.child.ask("run", "running the model", self._model | {"path": str(path)}, feeds)["names"]
            with np.load(path, allow_pickle=False) as arrays:
                return {name: arrays[f"arr_{index}"] for index, name in enumerate(names)}

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        return [self.call(sample) for sample in samples]

    def time(self, sample: Tensors, repeats: int) -> Sequence[float]:
        return self.repeat(sample, repeats + 1, self.child.timeout)[0][1:]  # The first warms up.

    def repeat(self, feeds: Tensors, runs: int, seconds: float) -> tuple[list[float], list[float]]:
        """The seconds of up to `runs` runs, and the resident bytes after each. None starts after `seconds`."""
        fields = self._model | {"runs": runs, "seconds": seconds}
        with self.child.lock:
            reply = self.child.ask("repeat", "repeating a run", fields, feeds, grace=seconds)
        return reply["seconds"], reply["memory"]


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
        self._child = Child(
            replace(runtime, name=f"{interpreter or 'onnxruntime'}", interpreter=interpreter), _REMOTE_SECONDS
        )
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


def _reply(line: bytes) -> dict[str, Any] | None:
    """None for a line of its own that an interpreter's start-up may print."""
    with suppress(ValueError):
        if isinstance(reply := json.loads(line), dict):
            return reply
    return None


def _last_words(printed: str) -> str:
    """The last lines, unless Rust panicked: an abort then ends in a backtrace, and the first panic has the reason."""
    lines = printed.splitlines()[-3:]
    if panic := re.search(r" panicked at (.*)\n?(.*)", printed):
        lines = [panic[2], f"({Path(panic[1]).name.rstrip(':')})"]
    return f"; it last printed: {_one_line(' '.join(lines))}" if lines else ""


def _one_line(text: str) -> str:
    words = " ".join(re.sub(r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f]", " ", text).split()).rstrip(".")
    return words if len(words) <= _LONGEST_MESSAGE else f"{words[:_LONGEST_MESSAGE]} [...]"
