"""Makes what ort_versions.ini needs: labelled patterns, 36 classifiers for them, and an environment for each runtime.

Each classifier is a stack of random convolutions under a last layer that is fitted by ridge regression, on patterns
other than those that are saved. So nothing is downloaded but the runtimes, and the models still have real accuracy.
"""

import argparse
import itertools
import subprocess
import venv
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pipeline.runtime.session import Session

CLASSES, SIDE = 8, 24
FAMILY = list(itertools.product(("plain", "separable"), (8, 16, 24, 32, 64, 96), (2, 3, 5)))


def patterns(count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Stripes under noise. The class is their direction."""
    labels = np.arange(count) % CLASSES
    angle = (np.pi * (labels + random.normal(0, 0.15, count)) / CLASSES)[:, None, None]
    pitch, phase = random.uniform(1.1, 1.5, (count, 1, 1)), random.uniform(0, 2 * np.pi, (count, 1, 1))
    rows, columns = np.mgrid[:SIDE, :SIDE]
    stripes = np.sin(pitch * (rows * np.cos(angle) + columns * np.sin(angle)) + phase)
    return (stripes + random.normal(0, 0.7, stripes.shape)).astype(np.float32)[:, None], labels


class Stack:
    def __init__(self, random: np.random.Generator) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.last, self.channels, self.random = "pattern", 1, random

    def add(self, operator: str, *constants: np.ndarray, name: str = "", **attributes: object) -> None:
        name = name or f"{operator.lower()}{len(self.nodes)}"
        tensors = [numpy_helper.from_array(each.astype(np.float32), f"{name}_{i}") for i, each in enumerate(constants)]
        self.nodes.append(helper.make_node(operator, [self.last, *(t.name for t in tensors)], [name], **attributes))
        self.constants += tensors
        self.last = name

    def convolve(self, channels: int, kernel: int, groups: int = 1) -> None:
        weights = self.random.standard_normal((channels, self.channels // groups, kernel, kernel))
        weights *= np.sqrt(2 / weights[0].size)
        self.add("Conv", weights, self.random.normal(0, 0.1, channels), group=groups, pads=[kernel // 2] * 4)
        self.add("Relu")
        self.channels = channels

    def model(self, width: int) -> onnx.ModelProto:
        source = helper.make_tensor_value_info("pattern", onnx.TensorProto.FLOAT, [1, 1, SIDE, SIDE])
        result = helper.make_tensor_value_info(self.last, onnx.TensorProto.FLOAT, [1, width])
        graph = helper.make_graph(self.nodes, "classifier", [source], [result], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def classifier(kind: str, width: int, depth: int) -> onnx.ModelProto:
    stack = Stack(np.random.default_rng([width, depth]))
    stack.convolve(width, 5)
    for _ in range(depth - 1):
        if kind == "separable":
            stack.convolve(width, 3, groups=width)
        stack.convolve(width, 1 if kind == "separable" else 3)
    stack.add("GlobalAveragePool")
    stack.add("Flatten")
    images, labels = patterns(480, np.random.default_rng(1))
    outputs = Session(stack.model(width)).run([{"pattern": image[None]} for image in images])
    features = np.concatenate([each[stack.last] for each in outputs]).astype(np.float64)
    centred = features - features.mean(axis=0)
    gram = centred.T @ centred
    weights = np.linalg.solve(gram + 0.02 * np.trace(gram) / width * np.eye(width), centred.T @ np.eye(CLASSES)[labels])
    stack.add("Gemm", weights.T, -features.mean(axis=0) @ weights, name="scores", transB=1)
    return stack.model(CLASSES)


def write_family(folder: Path, family: list[tuple[str, int, int]], samples: int = 400) -> None:
    (folder / "models").mkdir(parents=True, exist_ok=True)
    images, labels = patterns(samples, np.random.default_rng(2))
    np.savez(folder / "patterns.npz", pattern=images, labels=labels)
    for kind, width, depth in family:
        onnx.save(classifier(kind, width, depth), folder / "models" / f"{kind}_{width:02d}x{depth}.onnx")


def make_environment(folder: Path, version: str) -> None:
    venv.create(folder, with_pip=True, symlinks=True)
    numpy = "numpy<2" if [int(part) for part in version.split(".")[:2]] < [1, 19] else "numpy"
    pip = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, f"onnxruntime=={version}", numpy], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "versions", nargs="*", default=["1.15.0", "1.32.0"], help="of ONNX Runtime; 1.15.0 needs Python 3.11"
    )
    parser.add_argument("--to", type=Path, default=Path(__file__).resolve().parent.parent / "runs" / "ort_versions")
    arguments = parser.parse_args()
    write_family(arguments.to, FAMILY)
    for version in arguments.versions:
        make_environment(arguments.to / f"onnxruntime-{version}", version)
    print(f"Wrote {len(FAMILY)} models and {len(arguments.versions)} environments to {arguments.to}")


if __name__ == "__main__":
    main()
