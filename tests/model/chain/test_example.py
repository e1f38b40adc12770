"""The commands of docs/denoiser.md."""

import json
import subprocess
from pathlib import Path

import soundfile

from pipeline.targets.signal import si_sdr
from tests.recipes import desk_fixture  # noqa: F401


def test_the_examples_denoiser_goes_from_recordings_to_c_and_can_be_exported_again(desk, program):
    make, _ = program("make"), program("cc")
    assert desk.quantini("init", "--example", ".").status == 0
    outcome = desk.quantini("run", "denoiser.ini", "--set", "gru.CalibrationFrames=256", "--jobs", "1")
    assert outcome.status == 0, outcome.err
    exports = json.loads(Path("runs/denoiser/metrics.json").read_text())["exports"]
    assert all(exports[name]["targets"]["speech.Target"]["export"]["si_sdr_gain_db"] > 8 for name in ("onnx", "c"))

    subprocess.run([make, "-C", "runs/denoiser/c", "model_run"], check=True, capture_output=True)
    subprocess.run(["runs/denoiser/c/model_run", "--wav", "speech/noisy/07_steph.wav", "denoised.wav"], check=True)
    files = "speech/clean/07_steph.flac", "speech/noisy/07_steph.wav", "denoised.wav"
    clean, noisy, denoised = (soundfile.read(file)[0] for file in files)
    assert si_sdr(clean, denoised) > si_sdr(clean, noisy) + 3

    again = desk.quantini("export", "runs/denoiser", "--out", "again")
    assert again.status == 0, again.out + again.err
