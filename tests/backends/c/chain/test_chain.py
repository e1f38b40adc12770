"""The compiled chain against the Python one."""

import json
import subprocess
from functools import cache

import numpy as np
import pytest
import soundfile

import pipeline
from pipeline.backends.c.chain.cost import library_sources
from pipeline.backends.c.device.cores import CORES
from pipeline.backends.c.device.emulator import Emulator
from pipeline.backends.c.folder import read_footprint
from pipeline.backends.c.native.audio import AudioPipe
from pipeline.backends.c.settings import Cpu
from tests.backends.c.building import SANITIZERS, STRICT, call, make, needs_core
from tests.backends.c.chain.recipes import (
    CHAINS,
    COMPLEX_MASK,
    SAMPLES,
    TWO_STAGES,
    Cell,
    export,
    provided,
    step,
    write_recipe,
)
from tests.data.transforms.helpers import agreement_db

FIRMWARE = """#include <stdio.h>
#include "model_chain.h"
int main(void) {
    static model_chain chain;
    int16_t block[MODEL_CHAIN_BLOCK] = {9999};
    model_chain_reset(&chain);
    for (int i = 0; i < 9; i++) model_chain_process(&chain, block, block);
    model_chain_reset(&chain);
    fprintf(stderr, "%d %d", MODEL_CHAIN_DELAY, (int)sizeof chain);
    while (fread(block, sizeof block, 1, stdin) == 1) {
        model_chain_process(&chain, block, block);
        fwrite(block, sizeof block, 1, stdout);
    }
    return 0;
}
"""
ON_A_CORE = """#include <stdio.h>
#include "model_chain.h"
int main(void) {
    static model_chain chain;
    int16_t block[MODEL_CHAIN_BLOCK];
    model_chain_reset(&chain);
    for (int n = 0; n < 6; n++) {
        for (int i = 0; i < MODEL_CHAIN_BLOCK; i++) block[i] = (int16_t)((n + 7) * i * i % 601 * 30 - 9000);
        model_chain_process(&chain, block, block);
        for (int i = 0; i < MODEL_CHAIN_BLOCK; i++) printf("sample %d\\n", block[i]);
    }
    return 0;
}
"""


@pytest.fixture(autouse=True)
def no_leak_check(monkeypatch):
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")  # It needs ptrace.


@pytest.fixture(scope="module")
def built(program, tmp_path_factory):
    @cache
    def build(name):
        program("gcc")
        project = export(tmp_path_factory.mktemp("chain"), CHAINS[name])
        make(project.folder, f"-O0 {SANITIZERS}")
        return project

    return build


def in_c(project, like):
    samples, rate = soundfile.read(project.wav, dtype="float32")
    with AudioPipe([str(project.folder / "model_run")]) as pipe:
        return pipe.through_chain(read_footprint(project.folder)["chain"], samples, rate, like)


@pytest.mark.parametrize("name", CHAINS)
def test_c_gives_pythons_results_from_the_samples(built, name):
    project = built(name)
    expected = project.python()
    actual = in_c(project, expected)
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        # Python pads each filtered waveform's end with zeros, and a stream hears the filter ring on.
        cut = np.s_[..., :-100] if name == "odd_fft_with_context" else np.s_[:]
        assert agreement_db(values[cut], actual[key][cut]) > 90, key


@pytest.mark.parametrize(("name", "delay"), [("two_stages", 48), ("complex_mask", 48), ("on_samples", 0)])
def test_firmware_gets_the_wav_files_samples_a_fixed_delay_later(built, name, delay):
    project = built(name)
    folder, out = project.folder, project.folder.parent / "out.wav"
    call(folder / "model_run", "--wav", project.wav, out)
    written, rate = soundfile.read(out, dtype="int16")
    expected = np.clip(project.python()["speech"].ravel() * 32768, -32768, 32767)
    assert (rate, len(written)) == (16000, SAMPLES)
    assert np.abs(written - expected).max() <= 0.6

    (folder.parent / "main.c").write_text(FIRMWARE)
    sources = [folder.parent / "main.c", *folder.glob("**/*.c")]
    call("gcc", *STRICT.split(), "-ffp-contract=off", f"-I{folder}", *sources, "-lm", "-o", folder.parent / "firmware")
    pcm = np.pad(soundfile.read(project.wav, dtype="int16")[0], (0, 200))
    done = subprocess.run([folder.parent / "firmware"], input=pcm.tobytes(), capture_output=True, check=True)
    assert [*map(int, done.stderr.split())] == [delay, read_footprint(folder)["chain"]["bytes"]]
    np.testing.assert_array_equal(np.frombuffer(done.stdout, np.int16)[: delay + SAMPLES], np.pad(written, (delay, 0)))


def test_helium_gives_this_computers_samples(program, built, tmp_path):
    needs_core(program, Cpu.CORTEX_M55)
    folder, emulator = built("complex_mask").folder, Emulator(CORES[Cpu.CORTEX_M55], tmp_path)
    (tmp_path / "main.c").write_text(ON_A_CORE)
    sources = [tmp_path / "main.c", *library_sources(folder)]
    call("gcc", "-ffp-contract=off", f"-I{folder}", *sources, "-lm", "-o", tmp_path / "main")
    here = call(tmp_path / "main").stdout.split()[1::2]
    assert len(set(here)) > 100
    assert emulator.run(sources, folder)["sample"] == here


def test_wav_refuses_what_it_cannot_do_and_spares_the_files(built, tmp_path):
    project = built("two_stages")
    model_run, before = project.folder / "model_run", project.wav.read_bytes()
    soundfile.write(tmp_path / "slow.wav", np.zeros(99), 8000)
    for arguments, problem in [
        (("--wav", project.wav, project.wav), "it is also the output"),
        (("--wav", tmp_path / "slow.wav", tmp_path / "out.wav"), "must be at 16000 Hz"),
        (("--wav", project.wav, tmp_path / "no/out.wav"), "cannot be written"),
        ((project.wav,), "use --wav"),
    ]:
        assert problem in call(model_run, *arguments, status=2).stderr
    assert project.wav.read_bytes() == before
    assert not (tmp_path / "out.wav").exists()


def test_a_chain_that_ends_in_frames_prints_its_highest_result(built):
    project = built("denoiser_then_detector")
    [frames] = project.python().values()
    words = call(project.folder / "model_run", project.wav).stdout.replace(",", "").split()
    frame, index = np.unravel_index(frames.argmax(), (len(frames), 24))
    assert (float(words[-5]), int(words[-3]), int(words[-1])) == (pytest.approx(frames.max(), 1e-4), index, frame)


def test_a_lone_model_on_samples_writes_a_wav_file_too(program, tmp_path):
    program("gcc")
    project = export(tmp_path, [Cell("net", "sp", (1, 50), "FrameLength=50")])
    make(project.folder, "-O0")
    call(project.folder / "model_run", "--wav", project.wav, tmp_path / "out.wav")
    assert np.abs(soundfile.read(tmp_path / "out.wav")[0] - project.python()["y"].ravel()[:SAMPLES]).max() < 2e-5


def test_steps_before_one_model_become_its_front_end(tmp_path):
    mel = step("mel", "sp", "MelSpectrogram", "Convention=TensorFlow FrameLength=100 Hop=48 Bands=4")
    project = export(tmp_path, [mel, Cell("net", "mel", (1, 1, 4))])
    assert read_footprint(project.folder)["front_end"]["exported"] == ["mel"]
    assert "model_frontend_push" in (project.folder / "model_frontend.h").read_text()


@pytest.mark.parametrize(
    ("parts", "notice"),
    [
        ([provided("level", "NormalizeLevel"), *COMPLEX_MASK], "so the C chain starts after [sp.Transformation-level]"),
        (
            [*TWO_STAGES, step("loud", "speech", "NormalizeLevel")],
            "because [loud] has no C form that works frame by frame",
        ),
        (
            [
                *TWO_STAGES[:2],
                step("db", "level", "Log"),
                Cell("net", "db", (1, 1, 33)),
                step("x", "spectrum,net", "ApplyMask"),
            ],
            "set TopDb=0",
        ),
    ],
)
def test_check_names_the_step_that_has_no_c_form(tmp_path, parts, notice):
    assert any(notice in each for each in map(str, pipeline.check(write_recipe(tmp_path, parts)).notices))


def test_a_run_scores_integer_ports_from_the_files_and_counts_a_second_on_a_core(program, tmp_path):
    needs_core(program, Cpu.CORTEX_M4)
    more = "[quantization]\nEffort=Fast\nProfile=IntegerIO\n[export.c]\nCpu=cortex-m4\nMaxRam=1KiB\n"
    result = pipeline.run(write_recipe(tmp_path, TWO_STAGES, more), out=tmp_path / "run")
    c = json.loads((tmp_path / "run/metrics.json").read_text())["exports"]["c"]
    facts, estimates = c["facts"], read_footprint(tmp_path / "run/c")

    assert "int8_t port" in (tmp_path / "run/c/model_chain.h").read_text()
    assert 15 < c["outputs"]["speech"]["sqnr_db"] < 60
    assert facts["instructions_a_second"] == 1000 * facts["chain"]["instructions"] > 1000 * facts["instructions"]
    assert facts["flash_bytes"] <= estimates["flash_bytes"]
    assert facts["chain"]["bytes"] + facts["ram"]["stack"] <= estimates["ram_bytes"]
    assert any(f"needs {facts['ram_bytes']:,}" in failure for failure in result.failures)
    call(program("cmake"), "-S", tmp_path / "run/c", "-B", tmp_path / "build", "-DCMAKE_BUILD_TYPE=Debug")
    call("cmake", "--build", tmp_path / "build")
    call(tmp_path / "build/model_run", "--wav", tmp_path / "audio/1.wav", tmp_path / "out.wav")
