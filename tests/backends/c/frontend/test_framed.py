"""The front end of a model that is run along a recording, against the frames that calibration cuts."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

import pipeline
from pipeline.data.transforms.arithmetic import Clamp, RangeAffine
from pipeline.data.transforms.audio.bands import NormalizeBands, StackFrames
from pipeline.data.transforms.audio.complex_steps import STFT
from pipeline.data.transforms.audio.deltas import Deltas
from pipeline.data.transforms.audio.logarithm import Log
from pipeline.data.transforms.audio.spectral import MelSpectrogram
from pipeline.data.transforms.audio.waveform import NormalizeLevel, PreEmphasis, Resample
from pipeline.model.streaming.stream import Framing
from pipeline.qgraph.encoding import Encoding
from pipeline.recipe.spec import Spec
from tests.backends.c.frontend.cases import KWS_MFCC
from tests.backends.c.frontend.harness import SANITIZERS, STRICT, cortex_m4_bytes, export, write
from tests.data.transforms.helpers import run

MEL = MelSpectrogram(convention="torchaudio", bands=8, hop=160)
LOG_MEL = [PreEmphasis(), MEL, Log(top_db=0), RangeAffine(first_operator="Divides", first_value=(20,))]

# name -> (steps, how they are cut, the model's input, the least SNR against the Python steps)
CASES = {
    "waveform_with_context": ([], Framing(512, 512, 64), (1, 576), 200),
    "overlapping": ([PreEmphasis()], Framing(400, 160), (1, 1, 400), 90),
    "with_gaps": ([], Framing(100, 333, 7), (1, 107), 200),
    "resampled": ([Resample(sample_rate=8000)], Framing(256, 256, 32), (1, 288), 50),
    "time_in_columns": (LOG_MEL, Framing(4, 3, 2), (1, 8, 6), 90),
    "time_in_rows": ([KWS_MFCC], Framing(3, 1, 0, axis=1), (1, 3, 10), 90),
    "stacked": ([KWS_MFCC], Framing(stacked=True), (1, 10), 90),
    "runs_of_frames": (
        [KWS_MFCC, NormalizeBands(mean=tuple(range(10))), StackFrames(frames=2), Clamp(min=-3)],
        Framing(stacked=True),
        (1, 20),
        90,
    ),
    "complex": (
        [STFT(convention="TensorFlow", frame_length=64, hop=32, causal=True)],
        Framing(2, 1, axis=1),
        (1, 2, 33, 2),
        90,
    ),
}


def exported(name, **options):
    steps, framing, shape, _ = CASES[name]
    return export(steps, model_input=Spec(shape), framing=framing, channels_last=True, **options)


def cut_in_python(name, pcm):
    steps, framing, shape, _ = CASES[name]
    features = run((pcm / np.float32(32768))[None, :, None], *steps, rate=16000)
    recording = features.reshape([-1 if size is None else size for size in framing.recording_spec(Spec(shape)).shape])
    return np.array([framing.cut(recording, n).ravel() for n in range(framing.count(framing.steps(recording)))])


def build(compiler, folder, front_end, dtype="float32"):
    integers = [f"-DINTEGER={dtype}_t"] * front_end.quantizes
    sources = [write(front_end, folder), Path(__file__).with_name("framed_driver.c")]
    subprocess.run(
        [compiler, *STRICT, *SANITIZERS, *integers, f"-I{folder}", *sources, "-lm", "-o", folder / "driver"], check=True
    )

    def call(pcm, block):
        with (folder / "inputs").open("wb") as out:
            options = {"input": pcm.tobytes(), "stderr": subprocess.PIPE, "env": {"ASAN_OPTIONS": "detect_leaks=0"}}
            done = subprocess.run([folder / "driver", str(block)], stdout=out, **options)
        assert done.returncode in (0, 12), done.stderr.decode()
        return done.returncode, np.fromfile(folder / "inputs", dtype), [int(n) for n in done.stderr.split()]

    return call


@pytest.mark.parametrize("name", CASES)
def test_a_recording_gives_the_calibrated_inputs_whole_or_in_blocks(program, tmp_path, name):
    front_end, random = exported(name), np.random.default_rng(0)
    call = build(program("gcc"), tmp_path, front_end)
    assert front_end.notices == ()
    for length in 1000, 1024, 3331, 9000:
        pcm = random.integers(-9000, 9000, length, dtype=np.int16)
        expected, (_, whole, [work_bytes]) = cut_in_python(name, pcm), call(pcm, 0)
        assert whole.size == expected.size
        assert np.sum((whole - expected.ravel()) ** 2) <= np.sum(expected**2) / 10 ** (CASES[name][3] / 10)
        for block in 1, 160, 777, 100_000:
            _, pushed, [stream_bytes, before_finish] = call(pcm, block)
            np.testing.assert_array_equal(pushed, whole)
            assert before_finish >= len(expected) - 2, "push() gives each input as soon as it can"
    sizes = front_end.ram_bytes, front_end.stream_ram_bytes
    assert [size - front_end.library_ram_bytes for size in sizes] == [work_bytes, stream_bytes]


@pytest.mark.parametrize("fixed_point", [False, True])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [("waveform_with_context", Encoding("int16", 2**-17, -100)), ("time_in_columns", Encoding("int8", 2**-6, 9))],
)
def test_a_sink_can_have_the_networks_integers(program, tmp_path, name, encoding, fixed_point):
    front_end = exported(name, encoding=encoding, fixed_point=fixed_point)
    call = build(program("gcc"), tmp_path, front_end, encoding.dtype)
    pcm = np.random.default_rng(1).integers(-9000, 9000, 5000, dtype=np.int16)
    _, whole, [work_bytes] = call(pcm, 0)
    steps_off = whole.astype(int) - encoding.quantize(cut_in_python(name, pcm)).ravel()
    assert front_end.fixed_point == fixed_point
    assert np.abs(steps_off).max() <= 1
    assert np.mean(steps_off != 0) < 0.01
    _, pushed, [stream_bytes, _] = call(pcm, 100)
    np.testing.assert_array_equal(pushed, whole)
    assert (front_end.ram_bytes, front_end.stream_ram_bytes) == (work_bytes, stream_bytes)


@pytest.mark.parametrize("length", [0, 479])
def test_a_recording_without_a_frame_is_refused(program, tmp_path, length):
    call = build(program("gcc"), tmp_path, exported("stacked"))
    for block in 0, 100:
        status, inputs, _ = call(np.ones(length, np.int16), block)
        assert (status, inputs.size) == (12, 0)


@pytest.mark.parametrize("name", ["waveform_with_context", "resampled", "time_in_columns", "stacked"])
def test_flash_and_stack_estimates_cover_a_cortex_m4_build(program, tmp_path, name):
    front_end = exported(name)
    code, ram, stack = cortex_m4_bytes(program, tmp_path, front_end, "finish")
    slack = 0 if CASES[name][0] else 1500  # With no steps, the estimate's fixed part is over twice the real code.
    assert code <= front_end.code_bytes <= 1.5 * code + slack
    assert ram <= front_end.library_ram_bytes
    assert stack <= front_end.stack_bytes


def test_a_step_on_the_whole_waveform_leaves_no_push():
    front_end = export([NormalizeLevel()], model_input=Spec((1, 64)), framing=Framing(64, 64))
    assert "whole recording is needed by [sp.Transformation-1]" in front_end.notices[0]
    assert "t_frontend_run(" in front_end.files["t_frontend.h"]
    assert "t_frontend_push" not in front_end.files["t_frontend.h"]


@pytest.mark.parametrize(
    ("steps", "shape", "axis", "reason"),
    [
        ([MEL, Log(top_db=80)], (1, 8, 8), -1, "[sp.Transformation-2] looks for the whole recording's peak"),
        ([MEL, Deltas()], (1, 8, 8), -1, "[sp.Transformation-2] has no C form that works frame by frame"),
        ([MEL], (1, 8, 8), 1, "not run along the steps' time axis"),
    ],
)
def test_otherwise_the_header_says_how_to_cut_the_frames(steps, shape, axis, reason):
    front_end = export(steps, model_input=Spec(shape), framing=Framing(6, 5, 2, axis))
    assert not front_end.files
    assert reason in front_end.notices[0]
    assert (
        f"input n holds the 8 steps from n x 5 - 2 on, along the input's axis {axis}" in front_end.caller_supplies[-1]
    )


SPOTTER = """
<ir_version: 8, opset_import: ["": 17]>
spotter (float[1, 8, 4] mel, float[1, 3] evidence) => (float[1, 3] scores, float[1, 3] carried) {
    heard = Conv(mel, bands)
    flat = Flatten(heard)
    scores = Add(flat, evidence)
    half = Constant <value = float {0.5}> ()
    carried = Mul(scores, half)
}
"""
RECIPE = """
[database]
Type=DIR_Database
DataPath=tones
Learn=0
Validation=0.5
[sp]
[sp.Transformation-mel]
Type=MelSpectrogramTransformation
Convention=torchaudio
Bands=8
Hop=160
[sp.Transformation-log]
Type=LogTransformation
TopDb=0
[spotter]
Input=sp
Type=ONNX
File=spotter.onnx
State=evidence=carried
Context=1
[scores.Target]
[quantization]
Effort=Fast
[export.c]
Type=C
"""


def test_a_streaming_spotter_names_wav_files_in_c(program, tmp_path):
    model, bands = onnx.parser.parse_model(SPOTTER), np.zeros((3, 8, 4), np.float32)
    for label, (band, pitch) in enumerate([(0, 250), (3, 1500), (7, 5800)]):
        bands[label, band] = 0.01
        (tmp_path / f"tones/{label}").mkdir(parents=True)
        for take in range(4):
            tone = 0.3 * np.sin(2 * np.pi * (pitch + 10 * take) * np.arange(4000 + 500 * take) / 16000)
            soundfile.write(tmp_path / f"tones/{label}/{take}.wav", tone, 16000, "PCM_16")
    model.graph.initializer.append(onnx.numpy_helper.from_array(bands, "bands"))
    onnx.save(model, tmp_path / "spotter.onnx")
    (tmp_path / "spotter.ini").write_text(RECIPE)

    assert pipeline.run(tmp_path / "spotter.ini", out=tmp_path / "run").passed
    subprocess.run([program("make"), "-C", tmp_path / "run/c"], check=True, capture_output=True)
    clips = sorted(tmp_path.glob("tones/*/*.wav"))
    lines = subprocess.check_output([tmp_path / "run/c/model_run", *clips], text=True).splitlines()

    assert [line.split()[-1] for line in lines] == [clip.parent.name for clip in clips]
    again = [sys.executable, "-m", "pipeline", "export", tmp_path / "run", "--out", tmp_path / "again"]
    subprocess.run(again, check=True, capture_output=True)
    assert (tmp_path / "again/c/model_frontend.c").read_bytes() == (tmp_path / "run/c/model_frontend.c").read_bytes()
