"""Streaming models from recipe to export."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile

import pipeline
from pipeline.support.errors import QuantiniError
from tests import denoiser

ROOT = Path(__file__).resolve().parents[2]

DENOISER = """
[database]
Type=DIR_Database
DataPath=noisy
Learn=0
Validation=0.5
RandomPartitioning=0

[sp]

[denoiser]
Input=sp
Type=ONNX
File=denoiser.onnx
State=conv_state=conv_state_out gru_state=gru_state_out tail=tail_out
Context=64

[enhanced.Target]
Type=TargetSignal
Reference=clean
Delay=64
MaxSiSdrDrop=0.5

[export.int8]
Type=ONNX

[export.half]
Type=ONNX
Precision=Float16
"""


def stream_by_hand(path, samples, hop, context, names, state, **constants):
    """The loop that a user of the file would write. `state` maps each input to its output and shape."""
    session, outputs = onnxruntime.InferenceSession(path), []
    feeds = {name: np.zeros(shape, np.float32) for name, (_, shape) in state.items()}
    padded = np.pad(samples, (context, -len(samples) % hop))[None]
    for start in range(0, len(samples), hop):
        frame = {names[0]: padded[:, start : start + context + hop]}
        output, *carried = session.run([names[1], *(source for source, _ in state.values())], frame | feeds | constants)
        feeds = dict(zip(state, carried, strict=True))
        outputs.append(output.ravel())
    return np.concatenate(outputs)


def share_of_weights_in_8_bits(path):
    weights = [tensor for tensor in onnx.load(path).graph.initializer if len(tensor.dims) > 1]
    narrow = [tensor for tensor in weights if tensor.data_type in (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)]
    return sum(np.prod(tensor.dims) for tensor in narrow) / sum(np.prod(tensor.dims) for tensor in weights)


@pytest.fixture
def recipe(tmp_path):
    onnx.save(denoiser.waveform_denoiser(), tmp_path / "denoiser.onnx")
    for index in range(8):
        for folder, samples in zip(("noisy", "clean"), denoiser.noisy_tones(4000 + 333 * index, index), strict=True):
            (tmp_path / folder).mkdir(exist_ok=True)
            soundfile.write(tmp_path / folder / f"{index}.wav", samples, 16000, "FLOAT")
    (tmp_path / "denoiser.ini").write_text(DENOISER)
    return tmp_path / "denoiser.ini"


def test_a_gru_denoiser_goes_through_int8_and_half_floats(recipe, tmp_path):
    assert pipeline.run(recipe, out=tmp_path / "run").passed

    state = {name: (source, denoiser.STATE_SHAPES[name]) for name, source in denoiser.WAVEFORM_STATE.items()}
    scored = [soundfile.read(tmp_path / f"noisy/{index}.wav", dtype="float32")[0] for index in range(4, 8)]

    def enhanced(path):
        return np.concatenate([stream_by_hand(path, each, 64, 64, ("frame", "enhanced"), state) for each in scored])

    expected = enhanced(tmp_path / "denoiser.onnx")
    errors = {name: enhanced(tmp_path / f"run/{name}/model.onnx") - expected for name in ("int8", "half")}
    sqnr = {name: 10 * np.log10(np.sum(expected**2) / np.sum(error**2)) for name, error in errors.items()}
    assert sqnr["int8"] > 25
    assert sqnr["half"] > 50
    assert share_of_weights_in_8_bits(tmp_path / "run/int8/model.onnx") > 0.95
    reported = json.loads((tmp_path / "run/metrics.json").read_text())["exports"]["int8"]
    assert reported["outputs"]["enhanced"]["sqnr_db"] == pytest.approx(sqnr["int8"], abs=0.01)
    assert (tmp_path / "run/report.html").read_text().count("data:audio/wav") >= 6


def test_check_reports_crossed_state_pairs_with_their_line(recipe):
    recipe.write_text(DENOISER.replace("=gru_state_out tail=tail_out", "=tail_out tail=gru_state_out"))
    with pytest.raises(QuantiniError) as caught:
        pipeline.check(recipe)
    assert [problem.place.line for problem in caught.value.problems] == [15, 15]
    assert "output tail_out (1x64 float32) cannot feed input gru_state (1x1x32 float32)" in str(caught.value)


def test_check_finds_a_missing_reference(recipe, tmp_path):
    (tmp_path / "clean/6.wav").unlink()
    with pytest.raises(QuantiniError, match=r"has no 6\.wav"):
        pipeline.check(recipe)


def test_silero_vad_keeps_its_decisions_with_weights_in_8_bits(corpus, tmp_path):
    script = [sys.executable, ROOT / "data/make_long_recordings.py", corpus / "speech_commands"]
    subprocess.run([*script, "--out", tmp_path, "--recordings", "10"], check=True)
    # Full effort takes minutes. With Fast, the budget may keep two small layers, 12% of the weights, in float.
    quick = {"DATA": str(tmp_path), "vad.CalibrationFrames": "256", "quantization.Effort": "Fast"}
    recipe = pipeline.load_recipe(ROOT / "configs/silero_vad.ini", quick)

    assert pipeline.run(recipe, out=tmp_path / "run").passed

    def decisions(model, path):
        samples, state = soundfile.read(path, dtype="float32")[0], {"state": ("stateN", (2, 1, 128))}
        return stream_by_hand(model, samples, 512, 64, ("input", "output"), state, sr=np.array(16000)) > 0.5

    models = tmp_path / "silero_vad_16k_op15.onnx", tmp_path / "run/onnx/model.onnx"
    scored = sorted(tmp_path.glob("recordings/scoring*"))
    before, after = (np.concatenate([decisions(model, path) for path in scored]) for model in models)
    assert 0.1 < before.mean() < 0.5
    assert np.mean(before == after) >= 0.99
    assert share_of_weights_in_8_bits(models[1]) > 0.85
