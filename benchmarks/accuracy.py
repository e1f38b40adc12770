"""Accuracy, time and size of Quantini's defaults beside the peers'. Prints the tables of docs/accuracy.md.

    python benchmarks/accuracy.py --corpus CORPUS --resnet18 resnet18.onnx --second CASES

The first corpus needs `pip install nncf`. A case of the second is a folder in CASES, with model.onnx, recipe.ini and:
feeds/, an .npz for each recording with a row for each inference, of which the first half calibrates; state.json, which
maps each state input to its output; and peers/static.onnx and dynamic.onnx, where ONNX Runtime's quantizers gave one.

Every tool calibrates on the same tensors. Every file is scored on the same other tensors by this script alone, in a
default ONNX Runtime session on one thread.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from dataclasses import dataclass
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
SECOND_PEERS = {"ONNX Runtime, static": "static.onnx", "ONNX Runtime, dynamic": "dynamic.onnx"}
ROUNDS, MOST_TIMED, SECONDS_A_ROUND = 9, 200, 0.2


def open_session(path, *, optimize=True):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True, order=True)
class Score:
    sqnr: float
    time: float
    size: float

    def __str__(self):
        return f"{self.sqnr:.1f} dB, {self.time:.2f}x, {self.size:.0%}"


class Judge:
    """Scores files against the float model. A recording is a list of feeds, along which the state is carried."""

    def __init__(self, model, recordings, state):
        self.model, self.recordings, self.state = model, recordings, state
        self.reference = open_session(model)
        self.expected, self.timed = self.follow(self.reference)

    def follow(self, session):
        """Each output that is not state, as one vector, and the first complete feeds."""
        names = [each.name for each in session.get_outputs()]
        shapes = {each.name: [n if isinstance(n, int) else 1 for n in each.shape] for each in session.get_inputs()}
        outputs, fed = {name: [] for name in names if name not in self.state.values()}, []
        for recording in self.recordings:
            carried = {name: np.zeros(shapes[name], np.float32) for name in self.state}
            for feed in recording:
                fed += [feed | carried] * (len(fed) < MOST_TIMED)
                results = dict(zip(names, session.run(None, feed | carried), strict=True))
                carried = {name: results[source] for name, source in self.state.items()}
                for name, pieces in outputs.items():
                    pieces.append(results[name].ravel())
        return {name: np.concatenate(pieces).astype(np.float64) for name, pieces in outputs.items()}, fed

    def sqnr(self, session):
        """Of the worst output. One that is not finite counts as ruined."""
        actual, _ = self.follow(session)
        ratios = [np.sum(each**2) / np.sum((each - actual[name]) ** 2) for name, each in self.expected.items()]
        return 10 * np.log10(min(np.nan_to_num(ratios, nan=0.0)))

    def seconds(self, session, count):
        start = time.thread_time()
        for feed in self.timed[:count]:
            session.run(None, feed)
        return time.thread_time() - start

    def score(self, path):
        """The two models take turns, and each one's quickest round counts."""
        session = open_session(path)
        sqnr, count = self.sqnr(session), max(1, int(SECONDS_A_ROUND / max(self.seconds(self.reference, 1), 1e-6)))
        rounds = [[self.seconds(each, count) for each in (session, self.reference)] for _ in range(ROUNDS)]
        own, reference = np.min(rounds, axis=0)
        return Score(sqnr, own / reference, path.stat().st_size / self.model.stat().st_size)


@dataclass(frozen=True)
class Quantini:
    python: str
    recipe: list
    scratch: Path

    def call(self, command, *options):
        """Exit status 1 is a verdict on a file that was written, which is scored like any other."""
        done = subprocess.run(
            [self.python, "-m", "pipeline", command, *self.recipe, *options], stdout=sys.stderr, check=False
        )
        if done.returncode != 1 or command != "run":
            done.check_returncode()

    def export(self, effort):
        self.call("run", f"--set=quantization.Effort={effort}", "--out", self.scratch / effort)
        return self.scratch / effort / "onnx/model.onnx"


def first_case(name, arguments, scratch):
    """Quantini, the judge, and each kind of peer's most accurate setting."""
    model = arguments.resnet18 if name == "resnet18" else arguments.corpus / f"models/{name}.onnx"
    recipe = [ROOT / f"configs/corpus/{name}.ini", f"--set=CORPUS={arguments.corpus}"]
    quantini = Quantini(arguments.python, recipe + [f"--set=MODEL={model}"] * (name == "resnet18"), scratch)
    for split in "validation", "test":
        quantini.call("stimuli", "--split", split, "--to", scratch / f"{split}.npz")
    judge = Judge(model, [[feed] for feed in load(model, scratch / "test.npz")[1]], {})

    def peer(quantize):
        with redirect_stdout(sys.stderr):
            quantize(*load(model, scratch / "validation.npz"), scratch / "peer.onnx")
        return judge.score(scratch / "peer.onnx")

    return quantini, judge, [max(map(peer, settings)) for settings in PEERS.values()]


def second_case(name, arguments, scratch):
    folder = arguments.second / name
    files = sorted((folder / "feeds").glob("*.npz"))
    recordings = [
        [dict(zip(arrays, map(np.asarray, row), strict=True)) for row in zip(*arrays.values(), strict=True)]
        for arrays in (dict(np.load(path)) for path in files[len(files) // 2 :])
    ]
    judge = Judge(folder / "model.onnx", recordings, json.loads((folder / "state.json").read_text()))
    peers = [
        judge.score(path) if (path := folder / "peers" / file).exists() else None for file in SECOND_PEERS.values()
    ]
    return Quantini(arguments.python, [folder / "recipe.ini"], scratch), judge, peers


def print_table(names, make_case, peer_names, arguments):
    columns = ["Case", "Quantini", "Optimizations off", "`Effort=Fast`", *peer_names, "Lead"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    leads = []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            quantini, judge, peers = make_case(name, arguments, Path(scratch))
            full = quantini.export("Full")
            ours, unoptimized = judge.score(full), judge.sqnr(open_session(full, optimize=False))
            cells = [f"`{name}`", f"**{ours}**", f"{unoptimized:.1f} dB", judge.score(quantini.export("Fast"))]
        lead = [ours.sqnr - max(filter(None, peers)).sqnr] if any(peers) else []
        cells += [*(each or "none" for each in peers), f"{lead[0]:+.1f}" if lead else ""]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        leads += lead
    print(f"\nThe mean lead over the most accurate peer is {np.mean(leads):.1f} dB.\n" if leads else "")


def main():
    def absolute(text):
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--corpus", type=absolute, help="the first corpus")
    parser.add_argument("--resnet18", type=absolute, help="its model; without it, its row is left out")
    parser.add_argument("--second", type=absolute, help="the folder of the second corpus's cases")
    parser.add_argument("--cases", nargs="+", help="only these")
    parser.add_argument("--python", default=sys.executable, help="a Python with Quantini")
    arguments = parser.parse_args()
    first = [name for name in CASES if arguments.corpus and (name != "resnet18" or arguments.resnet18)]
    second = sorted(path.parent.name for path in arguments.second.glob("*/recipe.ini")) if arguments.second else []
    wanted = arguments.cases or first + second
    if (unknown := set(wanted) - {*first, *second}) or not wanted:
        parser.error(f"there is no case {' or '.join(sorted(unknown))}" if wanted else "give --corpus or --second")
    print("Each cell is the worst output's SQNR, then CPU time and file size against the float model's.")
    print(f"ONNX Runtime {onnxruntime.__version__}, one thread.\n")
    for names, make_case, peers in (first, first_case, PEERS), (second, second_case, SECOND_PEERS):
        if chosen := [name for name in names if name in wanted]:
            print_table(chosen, make_case, peers, arguments)


if __name__ == "__main__":
    main()
