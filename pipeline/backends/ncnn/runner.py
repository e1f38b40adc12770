"""The written ncnn model as a `Runner`."""

import json
import math
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from pipeline.runtime.base import Tensors
from pipeline.runtime.piped import PipedRunner


class NcnnRunner(PipedRunner):
    def __init__(self, folder: Path, stem: str = "model") -> None:
        # -P keeps the script's folder off the path, where this package's modules would hide others.
        super().__init__("ncnn", [sys.executable, "-P", str(Path(__file__).with_name("child.py")), str(folder), stem])
        self.runtime = f"ncnn {version('ncnn')}"
        self._ports = json.loads((folder / "blobs.json").read_bytes())

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        return [self._ask(sample, 1)[0] for sample in samples]

    def time(self, sample: Tensors, repeats: int) -> Sequence[float]:
        return self._ask(sample, repeats + 1)[1][1:]

    def _ask(self, sample: Tensors, repeats: int) -> tuple[Tensors, list[float]]:
        inputs = [sample[port["name"]].astype(np.float32).reshape(port["dims"]) for port in self._ports["inputs"]]
        sizes = [math.prod(port["shape"]) for port in self._ports["outputs"]]
        request = b"".join([repeats.to_bytes(4, "little"), *(each.tobytes() for each in inputs)])
        answer = self.ask(request, 4 * (sum(sizes) + repeats))
        *values, seconds = np.split(np.frombuffer(answer, np.float32), np.cumsum(sizes))
        outputs = zip(self._ports["outputs"], values, strict=True)
        return {port["name"]: each.reshape(port["shape"]) for port, each in outputs}, seconds.tolist()
