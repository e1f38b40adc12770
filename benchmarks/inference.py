"""One inference of the C export, taking turns with ONNX Runtime and LiteRT: one thread, batch 1. Prints Markdown.

    python benchmarks/inference.py CORPUS --litert PYTHON_WITH_AI_EDGE_LITERT

Every runtime takes and returns floats. The peers are called from Python with their buffers bound, which adds a few
microseconds to theirs. LiteRT gets the plan's own layers, but without a split input's second copy: less work.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower import lower
from pipeline.backends.c.reference import run_program
from pipeline.qgraph.storage import load_plans
from pipeline.runtime.latency import cpu_name

ROOT = Path(__file__).resolve().parent.parent
CASES = ("sound1d", "kws_dscnn", "resnet8", "vww_mobilenet")
AIDGE_ARENAS = {"sound1d": 36000, "kws_dscnn": 16000, "resnet8": 49152}
EXPORTS = ("export.onnx.Type=ONNX", "export.c.Type=C")
SECONDS_A_TURN = 0.1


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} exited {done.returncode}:\n{done.stderr[-3000:]}")
    return done.stdout


def exported(case, arguments):
    run = arguments.runs / case
    if not (run / "c").is_dir():
        settings = (f"--set={each}" for each in (f"CORPUS={arguments.corpus.resolve()}", *EXPORTS, *arguments.set))
        call(sys.executable, "-m", "pipeline", "run", ROOT / f"configs/corpus/{case}.ini", "--out", run, *settings)
    call("make", "-B", "test", *([f"CFLAGS={arguments.cflags}"] if arguments.cflags else []), cwd=run / "c")
    return run


def median_microseconds(work):
    seconds, end = [], time.perf_counter() + SECONDS_A_TURN
    while len(seconds) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return 1e6 * statistics.median(seconds)


def onnx_runtime(model, sample):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input(session.get_inputs()[0].name, sample)
    binding.bind_output(session.get_outputs()[0].name)
    return lambda: median_microseconds(lambda: session.run_with_iobinding(binding))


def describe_for_litert(program, sample):
    """The program's layers as JSON, for a network in which only the first and last tensors change shape."""
    values = run_program(program, dict.fromkeys(program.inputs.values(), sample))
    first = next(op for op in program.ops if isinstance(op, ops.Conv))
    copies = 2 if any(isinstance(op, ops.Split) for op in program.ops) else 1
    image = first.inputs[0].encoding.dequantize(values[first.inputs[0]])[:, : first.inputs[0].shape[1] // copies]
    layers = [{"kind": "Quantize", "inputs": [], **tensor_fields(first.inputs[0], image)}]
    index = {first.inputs[0]: 0}
    for op in program.ops[program.ops.index(first) :]:
        if isinstance(op, ops.Reshape | ops.Transpose):
            index[op.output] = index.get(op.inputs[0])
            continue
        layer = {"kind": type(op).__name__, "inputs": [index[each] for each in op.inputs]}
        layer |= tensor_fields(op.output, values[op.output])
        if isinstance(op, ops.Conv | ops.MaxPool | ops.AveragePool):
            layer |= vars(op.window)
        if isinstance(op, ops.Conv):
            steps = op.requantize.factors * 2.0**-op.requantize.shift * op.output.scale
            weights = op.weights[:, : image.shape[1]] if op is first else op.weights
            layer |= {"weights": weights.tolist(), "bias": op.bias.tolist(), "steps": steps.tolist()}
        index[op.output] = len(layers)
        layers.append(layer)
    return {"layers": layers, "input": image.transpose(0, 2, 3, 1).tolist(), "expected": values[op.output].tolist()}


def tensor_fields(tensor, values):
    """LiteRT has no float result for an integer layer, so the logits get a range of their own."""
    shape = [values.shape[axis] for axis in (0, 2, 3, 1)] if values.ndim == 4 else [1, 1, 1, values.size]
    if tensor.encoding:
        return {"shape": shape, "scale": tensor.scale, "zero_point": tensor.zero_point - 128}
    return {"shape": shape, "scale": float(np.abs(values).max()) / 100, "zero_point": 0}


def litert(python, plan, sample):
    command = [python, Path(__file__).with_name("inference_litert.py"), str(SECONDS_A_TURN)]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(line=""):
        print(line, file=child.stdin, flush=True)
        return float(child.stdout.readline() or sys.exit("LiteRT stopped"))

    if (sqnr := ask(json.dumps(describe_for_litert(lower(plan), sample)))) < 5:
        sys.exit(f"LiteRT's outputs are only {sqnr:.1f} dB from the plan's, so it is not running the same network")
    return ask


def row(case, arguments):
    run = exported(case, arguments)
    plan = load_plans((run / "plan.zip").read_bytes()).of("c")
    (spec,) = plan.inputs.values()
    sample = np.fromfile(run / "c/test/input.f32", np.float32, np.prod(spec.shape)).reshape(spec.shape)
    timers = {
        "c": lambda: float(call(run / "c/model_run", "--bench").split()[-1]),
        "int8": onnx_runtime(run / "onnx/model.onnx", sample),
        "float": onnx_runtime(plan.source.SerializeToString(), sample),
    }
    if arguments.litert and case in CASES:
        timers["litert"] = litert(arguments.litert, plan, sample)
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(arguments.rounds)]
    best = {name: min(each[name] for each in rounds) for name in timers}
    fastest = min(microseconds for name, microseconds in best.items() if name != "c")
    sizes = json.loads((run / "c/footprint.json").read_text())
    cells = [
        f"`{case}`",
        *(f"{best[name]:,.0f}" if name in best else "not run" for name in ("c", "int8", "float", "litert")),
        verdict(best["int8"] / best["c"], 1),
        verdict(fastest / best["c"], 1.5),
        f"{sizes['arena_bytes']:,} + {sizes['scratch_bytes']:,}",
        f"{AIDGE_ARENAS[case]:,}" if case in AIDGE_ARENAS else "",
    ]
    return f"| {' | '.join(cells)} |", call(run / "c/model_run", "--bench").split(",")[0]


def verdict(ratio, goal):
    return f"{ratio:.2f}x" if ratio >= goal else f"**{ratio:.2f}x (missed)**"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--litert", type=Path, help="a Python that has ai-edge-litert")
    parser.add_argument("--cases", nargs="+", default=CASES)
    parser.add_argument("--runs", type=Path, help="keep the runs in this folder, and reuse those that are there")
    parser.add_argument("--set", action="append", default=[], help="passed on to quantini run")
    parser.add_argument("--cflags", help="instead of the Makefile's, such as '-O2 -march=haswell'")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print("| Case | C, µs | ONNX Runtime int8 | ONNX Runtime float | LiteRT int8 | Speed against ONNX Runtime int8 "
          "(goal 1x) | Against the fastest (goal 1.5x) | Arena + scratch, bytes | Aidge's arena |")  # fmt: skip
    print("|---|" + "--:|" * 8)
    with tempfile.TemporaryDirectory() as scratch:
        arguments.runs = (arguments.runs or Path(scratch)).resolve()
        for case in arguments.cases:
            line, kernels = row(case, arguments)
            print(line, flush=True)
    print(f"\n{cpu_name()}; {kernels} kernels; each figure is the best median of {arguments.rounds} turns.")


if __name__ == "__main__":
    main()
