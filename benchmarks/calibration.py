"""Whole-process time and peak memory of `quantini run`, taking turns with the peers. Prints a Markdown table.

    python benchmarks/calibration.py CORPUS --resnet18 resnet18.onnx --peers PYTHON_WITH_NNCF

Our figures include decoding, scoring and the report, and start from an empty cache. The peers are handed decoded
tensors and score nothing. ONNX Runtime's Percentile needs about 10 GB.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import wave
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
QUANTINI = [sys.executable, "-m", "pipeline"]
CASES = ("sound1d", "kws_dscnn", "resnet8", "vww_mobilenet", "text_mobilenetv3", "resnet18")
FEW, MANY = 40, 400
FILES = 100_000


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    megabytes: float
    printed: str

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


@dataclass(frozen=True)
class Row:
    measure: str
    ours: object
    against: object
    result: str
    target: str
    met: bool

    def __str__(self):
        cells = self.measure, self.ours, self.against, self.result, self.target, "yes" if self.met else "**no**"
        return f"| {' | '.join(map(str, cells))} |"


class Bench:
    def __init__(self, arguments, scratch):
        self.arguments, self.scratch = arguments, scratch
        self.cases = [case for case in arguments.cases if case != "resnet18" or arguments.resnet18]
        self.scaling = cache(self._scaling)

    def measure(self, *command):
        environment = os.environ | {"QUANTINI_CACHE": str(self.scratch / "cache")}
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
            started = time.perf_counter()
            process = subprocess.Popen(command, stdout=out, stderr=errors, env=environment, cwd=self.scratch)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
            out.seek(0)
            errors.seek(0)
            if process.returncode:
                sys.exit(f"{' '.join(map(str, command))} exited {process.returncode}:\n{errors.read()[-3000:]}")
            return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, out.read())

    def interleaved(self, *jobs, rounds=None):
        """Each job's fastest round."""
        results = [[job() for job in jobs] for _ in range(rounds or self.arguments.rounds)]
        return [min(each) for each in zip(*results, strict=True)]

    def model(self, case):
        return self.arguments.resnet18 if case == "resnet18" else self.arguments.corpus / f"models/{case}.onnx"

    def recipe(self, case, *settings):
        settings += (f"CORPUS={self.arguments.corpus}", *[f"MODEL={self.model(case)}"] * (case == "resnet18"))
        return [ROOT / f"configs/corpus/{case}.ini", *(f"--set={each}" for each in settings)]

    def run(self, case, *settings, cold=True):
        if cold:
            for name in "cache", "out":
                shutil.rmtree(self.scratch / name, ignore_errors=True)
        return self.measure(*QUANTINI, "run", *self.recipe(case, *settings), "--out", self.scratch / "out")

    def peer(self, name, case, *settings):
        """The peer's job on the recipe's calibration samples."""
        stimuli = self.scratch / "stimuli.npz"
        self.measure(*QUANTINI, "stimuli", *self.recipe(case, *settings), "--split=validation", "--to", stimuli)
        script = Path(__file__).with_name("calibration_peers.py")
        return partial(self.measure, self.arguments.peers, script, name, self.model(case), stimuli, "peer.onnx")

    def sqnr(self):
        outputs = json.loads((self.scratch / "out/metrics.json").read_text())["exports"]["onnx"]["outputs"]
        return min(output["sqnr_db"] for output in outputs.values())

    def _scaling(self, case, effort):
        """The costs for few and for many calibration samples, with the same scored samples."""
        settings = "database.Validation=0.8", f"quantization.Effort={effort}"
        jobs = [partial(self.run, case, *settings, f"calibration.Samples={count}") for count in (FEW, MANY)]
        return self.interleaved(*jobs)


def fast(bench):
    case, every_image = "text_mobilenetv3", "database.Validation=1"
    if case in bench.cases:
        our_job = partial(bench.run, case, every_image, "quantization.Effort=Fast")
        ours, theirs = bench.interleaved(our_job, bench.peer("percentile", case, every_image))
        ratio = theirs.seconds / ours.seconds
        against = f"ONNX Runtime Percentile: {theirs}"
        yield Row(f"Fast, `{case}`, 800 images", ours, against, f"{ratio:.1f}x faster", "3x", ratio >= 3)


def marginal(bench):
    if "resnet18" in bench.cases:
        float_pass = bench.peer("float", "resnet18")
        before, (few, many), after = float_pass(), bench.scaling("resnet18", "Fast"), float_pass()
        theirs = 1e3 * min(float(before.printed), float(after.printed))
        ours = 1e3 * (many.seconds - few.seconds) / (MANY - FEW)
        cells = f"{ours:.1f} ms", f"a float pass: {theirs:.1f} ms", f"{ours / theirs:.2f}x"
        yield Row("Fast, `resnet18`, each further image", *cells, "1.5x", ours <= 1.5 * theirs)


def full(bench):
    for case in bench.cases:
        ours, theirs = bench.interleaved(partial(bench.run, case), bench.peer("nncf", case))
        ratio = ours.seconds / theirs.seconds
        cells = f"{ours}; {bench.sqnr():.1f} dB", f"NNCF: {theirs}", f"{ratio:.2f}x"
        yield Row(f"Full, `{case}`", *cells, "3x", ratio <= 3)
        if case == "resnet18":  # Much of its time goes into scoring, which the peer does not do.
            [ours] = bench.interleaved(partial(bench.run, case, "database.Validation=0.99", "calibration.Samples=100"))
            ratio = ours.seconds / theirs.seconds
            yield Row("The same, scoring 5 images, not 400", ours, f"NNCF: {theirs}", f"{ratio:.2f}x", "3x", ratio <= 3)


def memory(bench):
    for case in (case for case in ("text_mobilenetv3", "resnet18") if case in bench.cases):
        for effort in "Fast", "Full":
            few, many = (cost.megabytes for cost in bench.scaling(case, effort))
            cells = f"{many:,.0f} MB", f"{FEW} samples: {few:,.0f} MB", f"{many / few:.2f}x"
            met = many <= 1.25 * few and max(few, many) < 1500
            yield Row(f"Peak memory, {effort}, `{case}`, {MANY} samples", *cells, "1.25x, 1.5 GB", met)


def unchanged(bench):
    for case in (case for case in ("kws_dscnn", "resnet18") if case in bench.cases):
        settings = "quantization.Effort=Fast", "database.Validation=0.8", f"calibration.Samples={FEW}"
        first = bench.run(case, *settings)
        [again] = bench.interleaved(partial(bench.run, case, *settings, cold=False), rounds=3)
        cells = f"{again.seconds:.2f} s", f"the first run: {first.seconds:.1f} s", ""
        yield Row(f"`{case}` again, unchanged", *cells, "2 s", again.seconds < 2)


def startup(bench):
    [shown] = bench.interleaved(partial(bench.measure, *QUANTINI, "--help"), rounds=5)
    yield Row("`quantini --help`", f"{shown.seconds:.2f} s", "", "", "0.3 s", shown.seconds < 0.3)
    folder = write_many_clips(bench.scratch / "many")
    settings = f"--set=database.DataPath={folder}", "--set=database.ValidExtensions=wav"
    [checked] = bench.interleaved(partial(bench.measure, *QUANTINI, "check", ROOT / "configs/sound1d.ini", *settings))
    yield Row(f"`check` on {FILES:,} files", f"{checked.seconds:.1f} s", "", "", "10 s", checked.seconds < 10)


def write_many_clips(folder):
    """Ten labels of one-second clips. They are hard links, to spare the disk."""
    for label in range(10):
        first = folder / f"{label}/0.wav"
        first.parent.mkdir(parents=True)
        with wave.open(str(first), "wb") as clip:
            clip.setparams((1, 2, 16000, 0, "NONE", ""))
            clip.writeframes(bytes(32000))
        for index in range(1, FILES // 10):
            first.with_stem(str(index)).hardlink_to(first)
    return folder


GROUPS = {group.__name__: group for group in (fast, marginal, full, memory, unchanged, startup)}


def main():
    def absolute(text):
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=absolute)
    parser.add_argument("--resnet18", type=absolute, help="its model; without it, its rows are left out")
    parser.add_argument("--peers", type=absolute, default=sys.executable, help="a Python with nncf and onnxruntime")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--rounds", type=int, default=1, help="the fastest round counts")
    arguments = parser.parse_args()
    print("| Measure | Quantini | Against | Ratio | Target | Met |\n|---|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments, Path(scratch))
        for group in arguments.only:
            for row in GROUPS[group](bench):
                print(row, flush=True)


if __name__ == "__main__":
    main()
