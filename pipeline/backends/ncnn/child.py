"""Runs an export in ncnn, as a process of its own: ncnn answers some mistakes with a crash.

A request is a uint32 count of repeats and the inputs; the answer is the outputs and each repeat's seconds.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np


def serve(folder: Path, stem: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever ncnn prints stays out of the answers.
    import ncnn

    ports = json.loads((folder / "blobs.json").read_bytes())
    net = ncnn.Net()
    net.opt.num_threads = 1
    if net.load_param(str(folder / f"{stem}.param")) or net.load_model(str(folder / f"{stem}.bin")):
        sys.exit("ncnn refused the model")
    os.write(answers.fileno(), b"ready\n")
    while count := sys.stdin.buffer.read(4):
        arrays = {port["blob"]: _read(port["dims"]) for port in ports["inputs"]}
        inputs = {blob: ncnn.Mat(array).clone() for blob, array in arrays.items()}
        seconds = []
        for _ in range(int.from_bytes(count, "little")):
            start = time.perf_counter()
            outputs = _infer(net, inputs, [port["blob"] for port in ports["outputs"]])
            seconds.append(time.perf_counter() - start)
        for port, output in zip(ports["outputs"], outputs, strict=True):
            answers.write(np.array(output, np.float32).reshape(port["dims"]).tobytes())
        answers.write(np.array(seconds, np.float32).tobytes())
        answers.flush()


def _read(dims: list[int]) -> Any:
    return np.frombuffer(bytearray(sys.stdin.buffer.read(4 * int(np.prod(dims)))), np.float32).reshape(dims)


def _infer(net: Any, inputs: dict[str, Any], wanted: list[str]) -> list[Any]:
    with net.create_extractor() as extractor:
        extractor.set_light_mode(len(wanted) == 1)  # It frees blobs early, and one output may feed another.
        codes = [extractor.input(blob, mat) for blob, mat in inputs.items()]
        results = [extractor.extract(blob) for blob in wanted]
        if any(codes) or any(code for code, _ in results):
            sys.exit("ncnn could not run the model")
        return [mat.clone() for _, mat in results]


if __name__ == "__main__":
    serve(Path(sys.argv[1]), sys.argv[2])
