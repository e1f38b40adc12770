"""A run scores the C export from the audio, through its own front end."""

import json
import subprocess

import numpy as np
import onnx
import pytest
import soundfile

import pipeline
from pipeline.backends.c.frontend import kernel_files

TONES = """
<ir_version: 8, opset_import: ["": 17]>
tones (float[1, 8, 6] mel, float[1, 3] evidence) => (float[1, 3] scores, float[1, 3] carried) {
    heard = Conv(mel, bands)
    flat = Flatten(heard)
    scores = Add(flat, evidence)
    carried = Identity(evidence)
}
"""
RECIPE = """
[database]
Type=DIR_Database
DataPath=tones
Learn=0
Validation=0.5
[sp.Transformation-length]
Type=FixLengthTransformation
Length=800
[sp.Transformation-mel]
Type=MelSpectrogramTransformation
Convention=torchaudio
Bands=8
Hop=160
[sp.Transformation-log]
Type=LogTransformation
[net]
Input=sp
Type=ONNX
File=tones.onnx
{cell}
[scores.Target]
[quantization]
Effort=Fast
{quantization}
[export.onnx]
[export.c]
{export}
"""


@pytest.fixture
def run(tmp_path, program):
    program("gcc")
    model, bands = onnx.parser.parse_model(TONES), np.zeros((3, 8, 6), np.float32)
    for label, (band, pitch) in enumerate([(0, 250), (3, 1500), (7, 5800)]):
        bands[label, band] = 0.01
        (tmp_path / f"tones/{label}").mkdir(parents=True)
        for take in range(4):
            tone = 0.3 * np.sin(2 * np.pi * (pitch + 10 * take) * np.arange(900) / 16000)
            noise = np.random.default_rng(take).normal(0, 0.01, (900, 2))
            soundfile.write(tmp_path / f"tones/{label}/{take}.wav", tone[:, None] + noise, 16000, "PCM_16")
    model.graph.initializer.append(onnx.numpy_helper.from_array(bands, "bands"))

    def run(cell="", quantization="", export=""):
        if not cell:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((1, 3), np.float32), "evidence"))
            del model.graph.input[1], model.graph.output[1], model.graph.node[-1]
        onnx.save(model, tmp_path / "tones.onnx")
        (tmp_path / "tones.ini").write_text(RECIPE.format(cell=cell, quantization=quantization, export=export))
        pipeline.run(tmp_path / "tones.ini", out=tmp_path / "run")
        exports = json.loads((tmp_path / "run/metrics.json").read_text())["exports"]
        return {name: each["outputs"]["scores"]["sqnr_db"] for name, each in exports.items()}

    return run


def test_a_fault_in_the_c_front_end_shows_in_its_score_alone(run, monkeypatch):
    sources = kernel_files.sources
    monkeypatch.setattr(
        kernel_files, "sources", lambda names: [s.replace("0.69314718f", "0.5f") for s in sources(names)]
    )
    sqnr = run()
    assert sqnr["c"] < 20 < 30 < sqnr["onnx"]


def test_a_fixed_point_front_end_hands_the_network_its_integers(run, tmp_path):
    assert run(quantization="Profile=IntegerIO", export="FrontEnd=Fixed-point")["c"] > 30
    assert json.loads((tmp_path / "run/c/footprint.json").read_text())["front_end"]["fixed_point"]
    subprocess.run(["make", "-C", tmp_path / "run/c", "CFLAGS=-Wall -Wextra -Werror"], check=True, capture_output=True)
    clips = sorted(tmp_path.glob("tones/*/*.wav"))
    lines = subprocess.check_output([tmp_path / "run/c/model_run", *clips], text=True).splitlines()
    assert [line.split()[-1] for line in lines] == [clip.parent.name for clip in clips]


def test_reset_sets_a_state_that_does_not_start_at_zero(run, tmp_path):
    assert run(cell="State=evidence=carried\nInitialState=evidence=3,-2,1")["c"] > 30
    subprocess.run(["make", "-C", tmp_path / "run/c", "test", "CFLAGS=-Wall -Werror"], check=True, capture_output=True)
    np.zeros(48, np.float32).tofile(tmp_path / "in")
    subprocess.run([tmp_path / "run/c/model_run", "--tensors", tmp_path / "in", tmp_path / "out"], check=True)
    np.testing.assert_allclose(np.fromfile(tmp_path / "out", np.float32), [3, -2, 1], atol=0.1)
