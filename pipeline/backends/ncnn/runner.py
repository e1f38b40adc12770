"""The written ncnn model as a `Runner`."""

import json
import math
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from pipeline.qgraph.plan import Plan
from pipeline.runtime.base import Tensors
from pipeline.runtime.piped import PipedRunner


class NcnnRunner(PipedRunner):
    def __init__(self, folder: Path, stem: str = "model", python: Sequence[str] = (sys.executable,)) -> None:
        """ncnn keeps its default options, as it does for its users. `python` may be another CPU's, in an emulator."""
        # -P keeps the script's folder off the path, where this package's modules would hide others.
        super().__init__("ncnn", [*python, "-P", str(Path(__file__).with_name("child.py")), str(folder), stem])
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


def agree(plan: Plan, *folders: Path) -> bool:
    """Whether two exports of a plan give the same outputs for noise within its inputs' ranges."""
    random, ranges = np.random.default_rng(0), {name: each.range for name, each in plan.activations.items()}
    noise = {name: random.uniform(*ranges.get(name, (0, 1)), plan.edges[name].shape) for name in plan.inputs}
    results = []
    for folder in folders:
        with NcnnRunner(folder) as runner:
            results += runner.run([noise])
    first, second = results
    return all(np.allclose(first[name], each, rtol=0, atol=1e-4 * np.abs(each).max()) for name, each in second.items())
