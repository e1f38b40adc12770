"""From a recipe to a program that takes WAV files."""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

from pipeline.backends.base import Context
from pipeline.backends.c.folder import design
from pipeline.backends.c.sections import CExport
from pipeline.checks.recipe import check_recipe, load_recipe
from pipeline.cli.main import invoke
from tests.backends.c.building import SANITIZERS, call, make
from tests.backends.c.plans import network_of, plan_for, run
from tests.recipes import RECIPE, classifier, desk_fixture, parse_model, write_clips  # noqa: F401

EXPORT = "[export.c]\nType=C\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory, program):
    program("make")
    folder = tmp_path_factory.mktemp("project")
    write_clips(folder / "clips", each=12)
    onnx.save(classifier(), folder / "model.onnx")
    (folder / "r.ini").write_text(f"{RECIPE}{EXPORT}MaxFlash=1KiB\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", "cc -DQ_PORTABLE")
        status = invoke(["run", str(folder / "r.ini"), "--out", str(folder / "run")])
    make(folder / "run/c", f"-O0 {SANITIZERS}")
    return folder, status


def test_a_missed_limit_exits_1_and_still_writes_a_verified_export(project):
    folder, status = project

    assert status == 1
    assert '"bit_exact_samples": 18' in json.dumps(json.loads((folder / "run/metrics.json").read_text()))


@pytest.mark.parametrize(
    ("subtype", "container", "channels"),
    [
        ("PCM_16", "WAV", 1),
        ("PCM_24", "WAVEX", 2),
        ("PCM_32", "WAV", 1),
        ("PCM_U8", "WAV", 1),
        ("FLOAT", "WAVEX", 1),
        ("DOUBLE", "WAV", 3),
    ],
)
def test_each_wav_file_gets_a_line_that_ends_in_the_float_models_class(project, tmp_path, subtype, container, channels):
    clips = np.random.default_rng(0).uniform(-0.9, 0.9, (40, 16)).astype(np.float32)
    scores = np.concatenate(
        [each["scores"] for each in run(classifier(), [{"wave": each.reshape(1, 1, 8, 2).mean(-1)} for each in clips])]
    )
    clear = np.flatnonzero(scores.max(axis=1) > 0.6)
    for index in clear:
        soundfile.write(
            tmp_path / f"{index}.wav", np.tile(clips[index, :, None], channels), 16000, subtype, format=container
        )

    lines = call(project[0] / "run/c/model_run", *(f"{index}.wav" for index in clear), cwd=tmp_path).stdout.splitlines()

    assert len(set(scores[clear].argmax(axis=1))) == 3
    assert [(line.split()[0], int(line.split()[-1])) for line in lines] == [
        (f"{i}.wav", scores[i].argmax()) for i in clear
    ]
    assert all(("down", "go", "up")[int(line[-1])] in line for line in lines)


def test_broken_wav_files_are_named_and_the_others_still_run(project, tmp_path):
    good = (project[0] / "clips/go/0.wav").read_bytes()
    broken = {f"cut{size}": good[:size] for size in (0, 11, 20, 36, 44, 45)}
    edits = {"no_channels": (22, "<H", 0), "no_bits": (34, "<H", 0), "adpcm": (20, "<H", 2), "long": (16, "<i", -1)}
    for name, (offset, code, value) in edits.items():
        broken[name] = good[:offset] + struct.pack(code, value) + good[offset + struct.calcsize(code) :]
    usable = {"short": good[:-7], "open_ended": good[:40] + b"\xff" * 4 + good[44:]}
    for name, content in (broken | usable).items():
        (tmp_path / name).write_bytes(content)

    done = call(project[0] / "run/c/model_run", *broken, "missing", *usable, cwd=tmp_path, status=2)

    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == [*broken, "missing"]
    assert [line.split()[0] for line in done.stdout.splitlines()] == list(usable)


def test_check_places_an_unsupported_node_in_the_recipe(desk):
    graph = """words (float[N,1,8] wave) => (float[N,3] scores) {
        flat = Flatten(wave)
        logits = MatMul(flat, w)
        [odd_one] scores = Sin(logits)
    }"""
    desk.save(parse_model(graph, w=np.ones((8, 3), np.float32)))
    desk.append(EXPORT)

    problem = desk.problem()

    assert "node odd_one (Sin) cannot be exported to C" in problem.message
    assert problem.place.text == "Type=C"


def test_float_steps_between_layers_go_by_the_models_own_names(desk, caplog):
    graph = """words (float[N,1,8] wave) => (float[N,3] scores) {
        flat = Flatten(wave)
        bands = MatMul(flat, w)
        level = Exp(bands)
        logits = MatMul(level, v)
        scores = Add(logits, level)
    }"""
    desk.save(parse_model(graph, w=np.ones((8, 3), np.float32), v=np.eye(3, dtype=np.float32)))
    desk.append(EXPORT)

    desk.check()

    assert "in the C export, float steps lie between integer layers, before level" in caplog.messages


@pytest.mark.parametrize(
    ("case", "shape", "most"),
    [("sound1d", (1, 1, 8000), 36000), ("kws_dscnn", (1, 49, 10, 1), 16000), ("resnet8", (1, 32, 32, 3), 49152)],
)
def test_arenas_with_their_scratch_are_no_larger_than_aidges(corpus, case, shape, most):
    model = onnx.load(corpus / f"models/{case}.onnx")
    samples = [{model.graph.input[0].name: np.random.default_rng(0).normal(size=shape).astype(np.float32)}]

    chosen = design(CExport(), plan_for(network_of(model, samples[0]), samples), Context())

    assert chosen.arena.bytes <= most


def test_the_keyword_spotter_and_its_front_end_fit_32_kib_of_ram(corpus, caplog):
    recipe = Path(__file__).parents[3] / "configs/corpus/kws_dscnn.ini"

    def warns(limit):
        caplog.clear()
        check_recipe(load_recipe(recipe, {"CORPUS": str(corpus), "export.c.Type": "C", "export.c.MaxRam": limit}))
        return "MaxRam" in caplog.text

    assert not warns("32KiB")
    assert warns("16KiB")


def test_a_filter_bank_on_the_left_of_its_input_exports(desk):
    graph = """words (float[N,1,8] wave) => (float[N,3] scores) {
        bands = MatMul(bank, wave)
        flat = Flatten(bands)
        scores = MatMul(flat, w)
    }"""
    weights = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
    desk.save(parse_model(graph, bank=np.array([[1], [-0.5]], np.float32), w=weights))
    desk.append(EXPORT)

    assert list(desk.check().exports) == ["c"]


@pytest.mark.parametrize("split", [0, 1])
def test_a_missed_ram_limit_mentions_a_split_input(project, tmp_path, monkeypatch, split):
    monkeypatch.setenv("CC", "cc -DQ_PORTABLE")
    settings = [f"--set=quantization.SplitInput={split}", "--set=export.c.MaxRam=16"]

    assert invoke(["run", str(project[0] / "r.ini"), *settings, "--out", str(tmp_path)]) == 1

    assert ("SplitInput=0" in json.loads((tmp_path / "metrics.json").read_text())["failures"][0]) == split


@pytest.mark.parametrize("compiler", ["cc -DQ_PORTABLE", "no-such-compiler"])
def test_a_budget_holds_for_a_model_that_takes_and_gives_integers(project, tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("CC", compiler)
    settings = ["--set=quantization.Profile=IntegerIO", "--set=quantization.MinSqnr=15", "--set=export.c.MaxFlash=1MiB"]

    assert invoke(["run", str(project[0] / "r.ini"), *settings, "--out", str(tmp_path)]) == 0

    assert {each["met"] for each in json.loads((tmp_path / "metrics.json").read_text())["budgets"]} == {True}


def test_a_failing_compiler_is_an_error_with_its_cause_and_is_not_remembered(project, tmp_path, monkeypatch, capsys):
    compiler, full = tmp_path / "compiler", tmp_path / "full"
    compiler.write_text(f'#!/bin/sh\n[ -e {full} ] && echo "No space left on device" >&2 && exit 1\nexec cc "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", f"{compiler} -DQ_PORTABLE")
    command = ["run", str(project[0] / "r.ini"), "--set=export.c.MaxFlash=1MiB", "--out", str(tmp_path / "run")]
    full.touch()

    assert invoke(command) == 2
    assert "No space left on device" in capsys.readouterr().err

    full.unlink()
    assert invoke(command) == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text())["exports"]["c"]["scored"]
