"""The written ncnn model as a `Runner`."""

import json
import math
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import IO

import numpy as np

from pipeline.runtime.base import Tensors
from pipeline.support.errors import ModelError


class NcnnRunner:
    def __init__(self, folder: Path, stem: str = "model") -> None:
        self.runtime = f"ncnn {version('ncnn')}"
        self._ports = json.loads((folder / "blobs.json").read_bytes())
        self._lock = threading.Lock()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  Closed with the child.
        # -P keeps the script's folder off the path, where this package's modules would hide others.
        command = [sys.executable, "-P", str(Path(__file__).with_name("child.py")), str(folder), stem]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors)
        self.close = weakref.finalize(self, _stop, self._child, self._errors)

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        return [self._ask(sample, 1)[0] for sample in samples]

    def time(self, sample: Tensors, repeats: int) -> Sequence[float]:
        return self._ask(sample, repeats + 1)[1][1:]

    def _ask(self, sample: Tensors, repeats: int) -> tuple[Tensors, list[float]]:
        assert self._child.stdin and self._child.stdout
        inputs = [sample[port["name"]].astype(np.float32).reshape(port["dims"]) for port in self._ports["inputs"]]
        sizes = [math.prod(port["shape"]) for port in self._ports["outputs"]]
        with self._lock:
            with suppress(BrokenPipeError):
                self._child.stdin.write(b"".join([repeats.to_bytes(4, "little"), *(a.tobytes() for a in inputs)]))
                self._child.stdin.flush()
            answer = self._child.stdout.read(length := 4 * (sum(sizes) + repeats))
            if len(answer) < length:
                status = self._child.wait()
                self._errors.seek(0)
                raise ModelError(
                    f"ncnn ended with status {status}: {self._errors.read().decode(errors='replace')[-500:]}"
                )
        *values, seconds = np.split(np.frombuffer(answer, np.float32), np.cumsum(sizes))
        outputs = zip(self._ports["outputs"], values, strict=True)
        return {port["name"]: each.reshape(port["shape"]) for port, each in outputs}, seconds.tolist()


def _stop(child: "subprocess.Popen[bytes]", errors: IO[bytes]) -> None:
    child.kill()
    with suppress(BrokenPipeError), child, errors:
        pass
