"""Output SQNR of Quantini's defaults beside ONNX Runtime's and NNCF's settings. Prints a Markdown table.

    python benchmarks/accuracy.py CORPUS --resnet18 resnet18.onnx

Needs `pip install nncf`. Every tool calibrates on the same tensors, and every file is scored on the same other tensors
in a default ONNX Runtime session, by this script alone.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")

import numpy as np
import onnx
import onnxruntime
from calibration import CASES, ROOT
from calibration_peers import load, with_per_channel_opset
from onnxruntime import quantization


def onnx_runtime(model, feeds, out, **settings):
    class Reader(quantization.CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self):
            return next(self.remaining, None)

    onnx.save(with_per_channel_opset(model), out)
    quantization.quant_pre_process(out, f"{out}.prepared", skip_symbolic_shape=True)
    quantization.quantize_static(f"{out}.prepared", out, Reader(), **settings)


def neural_compression(model, feeds, out, *, mixed):
    import nncf

    nncf.set_log_level(logging.ERROR)
    preset = nncf.QuantizationPreset.MIXED if mixed else None
    onnx.save(
        nncf.quantize(with_per_channel_opset(model), nncf.Dataset(feeds), subset_size=len(feeds), preset=preset), out
    )


SAFE_PER_CHANNEL = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
PEERS = {
    "ONNX Runtime, defaults": [onnx_runtime],
    "ONNX Runtime, best of 3": [
        partial(onnx_runtime, **SAFE_PER_CHANNEL),
        partial(onnx_runtime, **SAFE_PER_CHANNEL, calibrate_method=quantization.CalibrationMethod.Percentile),
        partial(onnx_runtime, **SAFE_PER_CHANNEL | {"reduce_range": False}, weight_type=quantization.QuantType.QUInt8),
    ],
    "NNCF, best of 2": [partial(neural_compression, mixed=False), partial(neural_compression, mixed=True)],
}


def outputs(path, feeds, *, optimize=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return np.concatenate([session.run(None, feed)[0] for feed in feeds]).astype(np.float64)


class Case:
    def __init__(self, name, arguments, scratch):
        self.arguments, self.scratch = arguments, scratch
        self.model = arguments.resnet18 if name == "resnet18" else arguments.corpus / f"models/{name}.onnx"
        self.recipe = [ROOT / f"configs/corpus/{name}.ini", f"--set=CORPUS={arguments.corpus}"]
        self.recipe += [f"--set=MODEL={self.model}"] * (name == "resnet18")
        for split in "validation", "test":
            self.quantini("stimuli", "--split", split, "--to", scratch / f"{split}.npz")
        _, self.scored = load(self.model, scratch / "test.npz")
        self.expected = outputs(self.model, self.scored)

    def quantini(self, command, *options):
        call = [self.arguments.python, "-m", "pipeline", command, *self.recipe, *options]
        subprocess.run(call, check=True, stdout=sys.stderr)

    def sqnr(self, path, **options):
        error = self.expected - outputs(path, self.scored, **options)
        return 10 * np.log10(np.sum(self.expected**2) / np.sum(error**2))

    def ours(self, effort):
        self.quantini("run", f"--set=quantization.Effort={effort}", "--out", self.scratch / effort)
        return self.scratch / effort / "onnx/model.onnx"

    def peer(self, quantize):
        with redirect_stdout(sys.stderr):
            quantize(*load(self.model, self.scratch / "validation.npz"), self.scratch / "peer.onnx")
        return self.sqnr(self.scratch / "peer.onnx")

    def cells(self):
        full = self.ours("Full")
        default, peers = self.sqnr(full), [max(map(self.peer, settings)) for settings in PEERS.values()]
        figures = [self.sqnr(full, optimize=False), self.sqnr(self.ours("Fast")), *peers]
        return [f"**{default:.1f}**", *(f"{figure:.1f}" for figure in figures), f"{default - max(peers):+.1f}"]


def main():
    def absolute(text):
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=absolute)
    parser.add_argument("--resnet18", type=absolute, help="its model; without it, its row is left out")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--python", default=sys.executable, help="a Python with Quantini")
    arguments = parser.parse_args()
    columns = ["Case", "Quantini", "Optimizations off", "`Effort=Fast`", *PEERS, "Lead"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for name in (name for name in arguments.cases if name != "resnet18" or arguments.resnet18):
        with tempfile.TemporaryDirectory() as scratch:
            print(f"| `{name}` | {' | '.join(Case(name, arguments, Path(scratch)).cells())} |", flush=True)


if __name__ == "__main__":
    main()
