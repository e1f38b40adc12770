"""Instructions for one inference of the C export under QEMU, beside CMSIS-NN's, and its RAM. Prints Markdown.

    python benchmarks/microcontrollers.py CORPUS

Ours start from float inputs. CMSIS-NN's are a stated baseline, not run here: commit 99f736a, the same layers through
its wrappers with random weights and no interpreter, counted in the same way with GCC 12.2 and QEMU 7.2, at the best of
-O2 and -Ofast and of its rounding options. TensorFlow Lite Micro's arenas include the input, and were measured on x86.
Instructions are not cycles.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from inference import ROOT, call

from pipeline.backends.base import Context
from pipeline.backends.c.device.cost import measure_folder
from pipeline.backends.c.sections import CExport
from pipeline.backends.c.settings import Cpu
from pipeline.qgraph.storage import load_plans

CPUS = (Cpu.CORTEX_M4, Cpu.CORTEX_M55, Cpu.CORTEX_M0PLUS)
CMSIS_NN_MILLIONS = {
    "sound1d": (10.59, 1.55, 32.1),
    "kws_dscnn": (7.23, 1.74, 29.0),
    "resnet8": (28.50, 4.72, 97.6),
    "vww_mobilenet": (22.60, 6.30, 86.9),
}
CMSIS_NN_16_BIT_MILLIONS = (10.5, 3.9)
TFLITE_MICRO_ARENAS = {"kws_dscnn": 24272, "resnet8": 55984, "vww_mobilenet": 103680}
# The baseline has 8 bits throughout, so no layer may be promoted, and the input is held once.
EIGHT_BITS = ("quantization.SplitInput=0", "quantization.MinSqnr=0")
SIXTEEN_BITS = ("quantization.Profile=Int16Activations",)


def plan_of(case, name, settings, arguments):
    run = arguments.runs / name
    if not (run / "plan.zip").is_file():
        keys = (f"--set={each}" for each in (f"CORPUS={arguments.corpus.resolve()}", "export.c.Type=C", *settings))
        call(sys.executable, "-m", "pipeline", "run", ROOT / f"configs/corpus/{case}.ini", "--out", run, *keys)
    return load_plans((run / "plan.zip").read_bytes()).of("c")


def measured(plan, cpu, optimizations):
    """The instructions at each optimization level, and the arena that holds the input too."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name) / "c").mkdir()
        CExport(cpu=cpu).write(plan, Context(), folder)
        costs = [measure_folder(folder, cpu, Path(name), [flag], steps=False) for flag in optimizations]
        if any(cost.differences for cost in costs):
            sys.exit(f"the outputs on {cpu} are not the reference's")
        arena = json.loads((folder / "footprint.json").read_text())["arena_with_inputs_bytes"]
        return [cost.instructions for cost in costs], arena


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--runs", type=Path, help="keep the runs in this folder, and reuse those that are there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.runs = (arguments.runs or Path(scratch)).resolve()
        plans = {case: plan_of(case, case, EIGHT_BITS, arguments) for case in CMSIS_NN_MILLIONS}
        wide = plan_of("kws_dscnn", "kws_dscnn_16", SIXTEEN_BITS, arguments)
    print("| Case | Core | Millions at `-O2` | CMSIS-NN's | Ratio | At `-Os` | Arena with input | Of TFLite Micro's |")
    print("|---|---|" + "--:|" * 6)
    for index, cpu in enumerate(CPUS):
        ratios = [row(case, plans[case], cpu, peers[index]) for case, peers in CMSIS_NN_MILLIONS.items()]
        print(f"| Geometric mean | {cpu} | | | **{statistics.geometric_mean(ratios):.2f}x** | | | |")
    for cpu, peer in zip(CPUS, CMSIS_NN_16_BIT_MILLIONS, strict=False):
        row("kws_dscnn, 16 bits", wide, cpu, peer)


def row(case, plan, cpu, peer):
    (quick, small), arena = measured(plan, cpu, ("-O2", "-Os"))
    ratio, share = 1e6 * peer / quick, f"{arena / TFLITE_MICRO_ARENAS[case]:.0%}" if case in TFLITE_MICRO_ARENAS else ""
    cells = f"`{case}`", cpu, f"{quick / 1e6:.2f}", f"{peer:.2f}", f"{ratio:.2f}x", f"{small / quick - 1:+.0%}"
    print(f"| {' | '.join(cells)} | {arena:,} | {share} |", flush=True)
    return ratio


if __name__ == "__main__":
    main()
