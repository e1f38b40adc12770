"""Small models, and recipes that verify them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from pipeline.cli.main import invoke
from pipeline.data.stimuli import Split, build_stimuli
from pipeline.recipe.load import load_recipe

ROOT = Path(__file__).resolve().parents[2]

RESIDUAL = """
residual (float[1, 4, W] x) => (float[1, 4, W] y) {
    first = Conv <pads = [1, 1]> (x, w1)
    active = Relu(first)
    middle = Conv <pads = [1, 1]> (active, w2)
    joined = Add(middle, active)
    rectified = Relu(joined)
    y = Conv <pads = [1, 1]> (rectified, w3)
}
"""

RECIPE = """\
[database]
Type=NPZ_Database
DataPath=samples.npz
Validation=0.5
RandomPartitioning=0
[sp]
[net]
Input=sp
Type=ONNX
File=model.onnx
[quantization]
Effort=Fast
[export.onnx]
Type=ONNX
Precision={precision}
"""


def parse(text, opset=17, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
    for name, values in constants.items():
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def residual(gain=1.0):
    """`gain` scales the middle convolution, and the last one undoes it."""
    w1, w2, w3 = (normal(4, 4, 3, seed=seed) / 3 for seed in (1, 2, 3))
    return parse(RESIDUAL, w1=w1, w2=w2 * gain, w3=w3 / gain)


@dataclass
class Run:
    status: int
    folder: Path

    @property
    def metrics(self):
        return json.loads((self.folder / "metrics.json").read_text(), parse_constant=_refuse)

    @property
    def facts(self):
        return self.metrics["verify"]["device"]

    @property
    def findings(self):
        return [(each["runtime"], each["kind"], each["tensor"]) for each in self.facts["findings"]]


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def write_recipe(folder, model=None, samples=None, precision="Float32", more="", **keys):
    """`keys` make a [verify.device] section, in which the leak test is off unless they say otherwise."""
    model = residual() if model is None else model
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "samples.npz", **{model.graph.input[0].name: normal(8, 4, 32) if samples is None else samples})
    lines = ["[verify.device]", *(f"{key}={value}" for key, value in ({"Repeats": 0} | keys).items())] if keys else []
    text = RECIPE.format(precision=precision) + "\n".join([more, *lines, ""])
    (folder / "recipe.ini").write_text(text)
    return folder / "recipe.ini"


def run_recipe(recipe, out, *arguments):
    return Run(invoke(["run", str(recipe), "--out", str(out), "--jobs", "1", *arguments]), out)


def run(folder, *arguments, **recipe):
    return run_recipe(write_recipe(folder, **recipe), folder / "out", *arguments)


def corpus_case(corpus, case, count=12):
    """The model, and a few of its calibration inputs through its own recipe."""
    model = onnx.load(corpus / "models" / f"{case}.onnx")
    rank = len(model.graph.input[0].type.tensor_type.shape.dim)
    stimuli = build_stimuli(load_recipe(ROOT / "configs" / "corpus" / f"{case}.ini", {"CORPUS": str(corpus)}).graph)
    samples = np.stack([stimuli.load(item, Split.VALIDATION)[0] for item in stimuli.calibration_items(count)])
    return model, samples.reshape(count, *samples.shape[1 - rank :])
