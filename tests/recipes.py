"""A tiny keyword project on disk, and ways to put a recipe through the check or the command line."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

from pipeline.checks.recipe import check_recipe, load_recipe
from pipeline.cli.main import invoke
from pipeline.support.errors import RecipeError

DATA = """\
[database]
Type=DIR_Database
DataPath=clips
Learn=0
Validation=0.5

[sp]
Size=8 1 1

[sp.Transformation-Rescale]
Type=RescaleTransformation
Width=8
Height=1
"""
CELL = """
[onnx]
Input=sp
Type=ONNX
File=model.onnx
"""
RECIPE = f"""{DATA}{CELL}
[scores.Target]
TopN=2
"""
WEIGHTS = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)


def parse_model(text, opset=13, ir_version=8, **weights):
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    return model


def classifier(batch="N", weights=WEIGHTS, **versions):
    graph = f"""words (float[{batch},1,8] wave) => (float[{batch},{weights.shape[1]}] scores) {{
        flat = Flatten(wave)
        logits = MatMul(flat, w)
        scores = Softmax<axis=1>(logits)
    }}"""
    return parse_model(graph, **versions, w=weights)


def write_clips(folder, labels=("down", "go", "up"), each=4, length=16, rate=16000):
    rng = np.random.default_rng(1)
    for label in labels:
        (folder / label).mkdir(parents=True)
        for index in range(each):
            soundfile.write(folder / label / f"{index}.wav", rng.uniform(-0.9, 0.9, length), rate)


def softmax(values, axis=-1):
    powers = np.exp(values)
    return powers / powers.sum(axis, keepdims=True)


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@dataclass
class Desk:
    """The working directory, with `clips/`, `model.onnx` and `r.ini`."""

    folder: Path
    capsys: object

    def write(self, text, name="r.ini"):
        (self.folder / name).write_text(text, encoding="utf-8")

    def edit(self, old, new):
        text = (self.folder / "r.ini").read_text(encoding="utf-8")
        assert old in text
        self.write(text.replace(old, new, 1))

    def append(self, text):
        self.write((self.folder / "r.ini").read_text(encoding="utf-8") + text + "\n")

    def save(self, model, name="model.onnx", **options):
        onnx.save(model, self.folder / name, **options)

    def check(self, overrides=None):
        return check_recipe(load_recipe("r.ini", overrides))

    def problems(self, overrides=None):
        with pytest.raises(RecipeError) as caught:
            self.check(overrides)
        return caught.value.problems

    def problem(self, overrides=None):
        (only,) = self.problems(overrides)
        return only

    def quantini(self, *arguments):
        self.capsys.readouterr()
        status = invoke([str(argument) for argument in arguments])
        return Outcome(status, *self.capsys.readouterr())


@pytest.fixture(name="desk")
def desk_fixture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    desk = Desk(tmp_path, capsys)
    write_clips(tmp_path / "clips")
    desk.save(classifier())
    desk.write(RECIPE)
    return desk
