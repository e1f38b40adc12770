"""A sweep of many small jobs: its memory, its own overhead, and what a second worker gains. Linux only.

Every sweep starts with an empty cache, and every job quantizes, exports, scores and times a model of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

from pipeline.runtime.latency import cpu_name

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
small (float[1, 4, 32] signal) => (float[1, 4] scores) {
    filtered = Conv(signal, filters)
    active = Relu(filtered)
    pooled = GlobalAveragePool(active)
    flat = Flatten(pooled)
    scores = Gemm<transB = 1>(flat, head)
}
"""
RECIPE = """
[database]
Type=NPZ_Database
DataPath=data.npz
Validation=0.5
[sp]
[onnx]
Input=sp
Type=ONNX
File=${MODEL}
[scores.Target]
[quantization]
Effort=Fast
"""


@dataclass(frozen=True)
class Outcome:
    seconds: float
    seconds_in_runs: float
    coordinator_mib: float
    worker_mib: float


def prepare(folder: Path, jobs: int) -> None:
    random = np.random.default_rng(0)
    (folder / "recipe.ini").write_text(RECIPE)
    np.savez(folder / "data.npz", signal=random.standard_normal((32, 4, 32), np.float32), labels=np.arange(32) % 4)
    for number in range(jobs):
        model = parser.parse_model(MODEL)
        for name, shape in (("filters", (8, 4, 3)), ("head", (4, 8))):
            model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
        onnx.save(model, folder / f"{number:05d}{'-few' if number < jobs // 10 else ''}.onnx")


def peak_mib(process: int) -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), 0)


def children(process: int) -> list[int]:
    return [int(each) for file in Path(f"/proc/{process}/task").glob("*/children") for each in file.read_text().split()]


def sweep(folder: Path, models: str, workers: int) -> Outcome:
    out = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, "-m", "pipeline", "sweep", str(folder / "recipe.ini"), "--vary", f"MODEL={models}"]
    command += ["--out", str(out), "--jobs", str(workers)]
    start, coordinator, worker = time.perf_counter(), 0.0, 0.0
    environment = os.environ | {"QUANTINI_CACHE": str(out / "cache")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                coordinator = max(coordinator, peak_mib(process.pid))
                worker = max([worker, *map(peak_mib, children(process.pid))])
            except OSError:  # One of them has just ended.
                pass
            time.sleep(0.05)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"the sweep exited with status {process.returncode}")
    in_runs = sum(json.loads(path.read_bytes())["seconds"] for path in out.glob("jobs/*/job.json"))
    return Outcome(seconds, in_runs, coordinator, worker)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--jobs", type=int, default=1000)
    jobs = max(options.parse_args().jobs, 10)
    with tempfile.TemporaryDirectory() as scratch:
        prepare(folder := Path(scratch), jobs)
        few, one, two = sweep(folder, "*-few.onnx", 1), sweep(folder, "*.onnx", 1), sweep(folder, "*.onnx", 2)
    overhead = (one.seconds - one.seconds_in_runs) / jobs * 1000
    print(f"{jobs:,} jobs on {cpu_name()}\n\n| Measure | Result | Target |\n|---|---|---|")
    print(f"| A job's run | {one.seconds_in_runs / jobs * 1000:.0f} ms | |")
    print(f"| The sweep's own time for each job, start-up and results included | {overhead:.1f} ms | under 50 ms |")
    print(f"| Two workers against one | {one.seconds / two.seconds:.2f}x ({two.seconds:.0f} s) | at least 1.6x |")
    for name, before, after in (
        ("coordinator", few.coordinator_mib, one.coordinator_mib),
        ("worker", few.worker_mib, one.worker_mib),
    ):
        print(f"| Peak memory of the {name}, for ten times the jobs | {after / before:.2f}x ({after:.0f} MiB) | flat |")


if __name__ == "__main__":
    main()
