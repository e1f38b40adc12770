"""A small labelled project on disk: tones of three pitches, and a network that tells them apart."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import soundfile
from onnx import numpy_helper

from pipeline.cli.main import invoke
from pipeline.engine.digest import files_in
from pipeline.engine.options import Options, Timing
from pipeline.engine.run import run_recipe
from pipeline.recipe.load import load_recipe

PITCHES = {"high": 2500, "low": 500, "mid": 1500}
RATE, LENGTH, CLIPS, CALIBRATING = 8000, 128, 20, 8

RECIPE = """\
$BATCH=4
[database]
Type=DIR_Database
DataPath=tones
ValidExtensions=wav
RandomPartitioning=0
Learn=0
Validation=0.4
[sp]
Size=128 1 1
BatchSize=${BATCH}
[net]
Input=sp
Type=ONNX
File=net.onnx
[scores.Target]
[quantization]
Effort=Fast
"""

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
tones (float[{batch}, 1, 128] wave) => (float[{batch}, 3] scores) {{
    filtered = Conv <strides = [2]> (wave, filters)
    rectified = Relu(filtered)
    pooled = GlobalAveragePool(rectified)
    flat = Flatten(pooled)
    scores = Gemm <transB = 1> (flat, mixing, bias)
}}
"""


def write_model(path, batch=1, gain=1.0):
    phases = 2 * np.pi * np.outer(list(PITCHES.values()), np.arange(16)) / RATE
    weights = {
        "filters": np.concatenate([np.sin(phases), np.cos(phases)])[:, None] / 8,
        "mixing": np.tile(np.eye(3), 2) * 8 * gain - 1,
        "bias": np.array([0.01, -0.02, 0.03]),
    }
    model = onnx.parser.parse_model(GRAPH.format(batch=batch))
    model.graph.initializer.extend(numpy_helper.from_array(v.astype(np.float32), k) for k, v in weights.items())
    onnx.save(model, path)


def write_tone(path, pitch, seed, loudness=1.0):
    random = np.random.default_rng(seed)
    tone = random.uniform(0.3, 0.5) * np.sin(2 * np.pi * pitch * np.arange(LENGTH) / RATE + random.uniform(0, 6))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, loudness * (tone + random.normal(0, 0.05, LENGTH)), RATE, subtype="FLOAT")


def outputs_of(model, files):
    """By ONNX Runtime alone."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    waves = (soundfile.read(file, dtype="float32")[0][None, None] for file in files)
    return np.concatenate([session.run(None, {"wave": wave})[0] for wave in waves]).astype(np.float64)


def contents(folder):
    return {name: path.read_bytes() for name, path in files_in(folder).items() if not name.startswith(".")}


def shipped(folder):
    """The files whose bytes must be reproducible."""
    return {name: data for name, data in contents(folder).items() if "/" in name or name.endswith(".zip")}


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def create(cls, root):
        for label, pitch in PITCHES.items():
            for index in range(CLIPS):
                write_tone(root / "tones" / label / f"{index:02}.wav", pitch, pitch + index)
        write_model(root / "net.onnx")
        (root / "tones.ini").write_text(RECIPE)
        return cls(root)

    @property
    def recipe(self):
        return self.root / "tones.ini"

    @property
    def out(self):
        return self.root / "out"

    @property
    def test_files(self):
        return [path for label in PITCHES for path in sorted((self.root / "tones" / label).iterdir())[CALIBRATING:]]

    def add(self, text):
        self.recipe.write_text(self.recipe.read_text() + text + "\n")

    def run(self, overrides=None, **options):
        options = {"out": self.out, "jobs": 1, "latency": Timing.NONE} | options
        return run_recipe(load_recipe(self.recipe, overrides), Options(**options))

    def command(self, *arguments):
        """The exit status of `quantini run`, in this process."""
        return invoke(["run", str(self.recipe), "--out", str(self.out), *map(str, arguments)])

    def read(self, name):
        return json.loads((self.out / name).read_text())

    def spawn(self, *arguments, cwd=None, **environment):
        """`quantini run` in a process of its own."""
        command = [sys.executable, "-m", "pipeline", "run", self.recipe, *arguments]
        return subprocess.run(
            command, cwd=cwd or self.root, env=os.environ | environment, capture_output=True, text=True, timeout=300
        )
