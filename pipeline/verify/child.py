"""A runtime in a child process, where a crash or a hang cannot take the run with it."""

from __future__ import annotations

import itertools
import json
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from pipeline.runtime.base import Tensors
from pipeline.support.errors import ModelError, QuantiniError
from pipeline.verify.runtimes import ADAPTERS, Runtime

_START_SECONDS = 120.0  # Importing a large library from a cold disk is not a hang.
_LONGEST_MESSAGE = 400
_LOG_TAIL_BYTES = 65536


class RuntimeFaultError(ModelError):
    """A runtime crashed, hung or refused a model."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.args = (kind, message)


class Child:
    """Starts on first use, and again after a crash or a hang, which also lose its loaded models."""

    def __init__(self, runtime: Runtime, timeout: float) -> None:
        self.runtime = runtime
        self._timeout = timeout
        self._scratch = tempfile.TemporaryDirectory(prefix="quantini-", ignore_cleanup_errors=True)
        self._folder = Path(self._scratch.name)
        self._process: subprocess.Popen[bytes] | None = None
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._handles = itertools.count()
        self._loaded: set[int] = set()
        self.version = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop()
        self._scratch.cleanup()

    def start(self) -> None:
        """Raises QuantiniError where the runtime or its device cannot be had."""
        if self._process is not None:
            return
        interpreter = self.runtime.interpreter or sys.executable
        try:
            with (self._folder / "log").open("ab") as log:
                self._process = subprocess.Popen(
                    [interpreter, ADAPTERS / "serve.py"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=self._environment(),
                    start_new_session=True,
                )
        except OSError as error:
            message = f"{interpreter} cannot be started: {error.strerror}"
            raise QuantiniError(message, fix="name a Python interpreter, such as env/bin/python") from error
        self._replies = queue.SimpleQueue()
        threading.Thread(target=_relay, args=(self._process.stdout, self._replies), daemon=True).start()
        request = {"action": "start", "adapter": str(self.runtime.adapter), "options": dict(self.runtime.options)}
        try:
            self.version = self._ask(request, "starting", max(self._timeout, _START_SECONDS))["version"]
        except RuntimeFaultError as fault:
            self._stop()
            raise QuantiniError(str(fault), fix=self.runtime.install) from fault

    def load(self, model: Path, feeds: Tensors, outputs: Sequence[str]) -> Loaded:
        """`feeds` are the model's inputs in order, in the sizes to come."""
        self.start()
        handle = next(self._handles)
        request = {"action": "load", "handle": handle, "model": str(model.absolute()), "outputs": list(outputs)}
        self._ask(request | {"feeds": self._send(feeds)}, "loading the model", self._timeout)
        self._loaded.add(handle)
        return Loaded(self, handle)

    def run(self, handle: int, feeds: Tensors) -> Tensors:
        path = self._folder / "outputs.npz"
        request = {"action": "run", "handle": handle, "feeds": self._send(feeds), "path": str(path)}
        names = self._ask(request, "running the model", self._timeout)["names"]
        with np.load(path, allow_pickle=False) as arrays:
            return {name: arrays[f"arr_{index}"] for index, name in enumerate(names)}

    def repeat(self, handle: int, feeds: Tensors, runs: int, seconds: float) -> Repetition:
        """Up to `runs` runs, starting none after `seconds`."""
        request = {"action": "repeat", "handle": handle, "runs": runs, "seconds": seconds}
        reply = self._ask(request | {"feeds": self._send(feeds)}, "repeating a run", self._timeout + seconds)
        return Repetition(reply["seconds"], reply["memory"])

    def unload(self, handle: int) -> None:
        if handle in self._loaded:
            self._loaded.remove(handle)
            self._ask({"action": "unload", "handle": handle}, "freeing the model", self._timeout)

    def _send(self, feeds: Tensors) -> dict[str, Any]:
        path = self._folder / "inputs.npz"
        np.savez(path, *(np.asarray(array, order="C") for array in feeds.values()))
        return {"path": str(path), "names": list(feeds)}

    def _ask(self, request: dict[str, Any], doing: str, timeout: float) -> dict[str, Any]:
        assert self._process is not None and self._process.stdin is not None
        name = self.runtime.name
        logged = (self._folder / "log").stat().st_size if request["action"] != "start" else 0
        with suppress(BrokenPipeError):  # Its death shows as the end of its replies.
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        try:
            reply = self._reply(timeout)
        except queue.Empty:
            self._stop()
            raise RuntimeFaultError("hang", f"{name} hangs {doing}: no answer in {timeout:g} s") from None
        if reply is None:
            cause = _describe_exit(self._stop(wait=True))
            raise RuntimeFaultError("crash", f"{name} crashes {doing}: {cause}{self._last_words(logged)}")
        failure = reply.get("failure")
        if failure == "unavailable":
            raise QuantiniError(f"{name} cannot be used: {_one_line(reply['message'])}", fix=self.runtime.install)
        if failure:
            verb = "crashes" if failure == "crash" else "fails"
            cause = _one_line(reply["message"]) + self._last_words(logged)
            raise RuntimeFaultError(failure, f"{name} {verb} {doing}: {cause}")
        return reply

    def _reply(self, timeout: float) -> dict[str, Any] | None:
        """None once the process has gone. An interpreter's start-up may print lines of its own, which are skipped."""
        while line := self._replies.get(timeout=timeout):
            with suppress(ValueError):
                if isinstance(reply := json.loads(line), dict):
                    return reply
        return None

    def _stop(self, wait: bool = False) -> int:
        process, self._process = self._process, None
        self._loaded.clear()
        if process is None:
            return 0
        if wait:
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.close()
        return process.wait()

    def _environment(self) -> dict[str, str]:
        """Temporary files go where they are removed even after a crash."""
        environment = os.environ | {"TMPDIR": str(self._folder), "RUST_BACKTRACE": "0", "OPENBLAS_NUM_THREADS": "1"}
        if self.runtime.interpreter:  # These would hand it this environment's packages.
            return {name: value for name, value in environment.items() if name not in {"PYTHONPATH", "PYTHONHOME"}}
        return environment

    def _last_words(self, since: int) -> str:
        with (self._folder / "log").open("rb") as log:
            log.seek(max(since, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            lines = log.read().decode(errors="replace").strip().splitlines()
        return f"; it last printed: {_one_line(' '.join(_telling(lines)))}" if lines else ""


@dataclass(frozen=True)
class Repetition:
    seconds: Sequence[float]
    memory: Sequence[float]
    """Resident bytes after each run."""


@dataclass(frozen=True)
class Loaded:
    child: Child
    handle: int

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None or issubclass(error, RuntimeFaultError):  # After an interrupt, it may still be busy.
            self.child.unload(self.handle)

    def run(self, feeds: Tensors) -> Tensors:
        return self.child.run(self.handle, feeds)

    def repeat(self, feeds: Tensors, runs: int, seconds: float) -> Repetition:
        return self.child.repeat(self.handle, feeds, runs, seconds)


def _relay(stream: IO[bytes], replies: queue.SimpleQueue[bytes]) -> None:
    with stream:
        for line in stream:
            replies.put(line)
    replies.put(b"")


def _telling(lines: list[str]) -> list[str]:
    """The last lines, unless Rust panicked: an abort then ends in a backtrace, and the first panic has the reason."""
    for index, line in enumerate(lines):
        if " panicked at " in line:
            return [*lines[index + 1 : index + 2], f"({Path(line.partition(' panicked at ')[2]).name.rstrip(':')})"]
    return lines[-3:]


def _describe_exit(status: int) -> str:
    with suppress(ValueError):
        return f"killed by {signal.Signals(-status).name}"
    return f"exit status {status}"


def _one_line(text: str) -> str:
    words = " ".join(re.sub(r"\x1b\[[0-9;]*m|[\x00-\x1f\x7f]", " ", text).split()).rstrip(".")
    return words if len(words) <= _LONGEST_MESSAGE else f"{words[:_LONGEST_MESSAGE]} [...]"
