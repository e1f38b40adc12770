import re

import pytest

from pipeline.cli.main import invoke
from tests.engine.project import Project, contents, write_tone


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path / "project")


def test_a_run_prints_its_figures_and_fills_the_default_folder(project, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    assert invoke(["run", str(project.recipe)]) == 0

    printed = capsys.readouterr().out
    assert "calibrated on 24 Validation samples, scored on 36 Test" in printed
    assert re.search(r"top-1 +100\.0 % +100\.0 %", printed)
    assert re.search(r"SQNR +\d+\.\d dB", printed)
    assert "2 of 2 layers in int8" in printed
    assert set(contents(tmp_path / "runs/tones")) == {
        *("onnx/model.onnx", "metrics.json", "manifest.json", "report.html"),
        *("plan.zip", "exports.zip", "requirements.txt"),
    }


def test_an_unchanged_run_loads_no_runtime_and_says_the_same(project, capsys):
    project.command()
    first, files = capsys.readouterr(), contents(project.out)

    again = project.spawn("--out", project.out, PYTHONPROFILEIMPORTTIME="1")

    imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines() if line.startswith("import time")}
    assert "onnx" in imported
    assert not imported & {"onnxruntime", "scipy", "jinja2"}
    assert (again.stdout, contents(project.out)) == (first.out, files)
    assert first.err.splitlines() == [line for line in again.stderr.splitlines() if not line.startswith("import time")]


def test_a_missed_budget_exits_1_and_says_so(project, capsys):
    for index, file in enumerate(project.test_files):
        write_tone(file, 500, index, loudness=20)

    assert project.command("--set", "quantization.MinSqnr=20") == 1
    assert "FAILED: onnx, on Test: MinSqnr=20 is missed" in capsys.readouterr().out
    assert (project.out / "report.html").exists()


def test_what_a_budget_promoted_is_printed_with_the_reason(project, capsys):
    assert project.command("--set", "quantization.MinSqnr=70") == 0

    printed, lifts = capsys.readouterr().out, project.read("metrics.json")["quantization"]["lifts"]
    assert f"Promoted {lifts[0]['name']} to {lifts[0]['precision']}: {lifts[0]['reason']}" in printed
    assert "met: MinSqnr=70" in printed


def test_figures_that_are_not_held_out_are_marked(project, capsys):
    project.command("--set", "database.Validation=1")

    assert "not held out" in capsys.readouterr().out


def test_the_float_model_is_scored_even_if_no_export_can_be_run(project, monkeypatch, capsys):
    monkeypatch.setattr("pipeline.backends.onnx.sections.OnnxExport.load", lambda *arguments: None)

    assert project.command() == 0
    printed = capsys.readouterr().out
    assert re.search(r"top-1 +100\.0 % *\n", printed)
    assert "onnx is unverified" in printed


def test_names_stay_text_in_the_terminal(project, capsys):
    recipe = project.recipe.rename(project.root / "[bold]a[x]\x1b[2J.ini")

    assert invoke(["run", str(recipe), "--out", str(project.out)]) == 0
    printed = capsys.readouterr()
    assert r"[bold]a[x]\x1b[2J.ini" in printed.out
    assert "\x1b" not in printed.out + printed.err


def test_locked_export_and_cache_work_from_the_command_line(project, capsys):
    project.command()
    assert project.command("--locked", project.out / "manifest.json") == 0
    assert project.command("--locked", project.out, "--set", "calibration.Samples=3") == 1
    assert invoke(["export", str(project.out), "--out", str(project.root / "again")]) == 0
    assert contents(project.root / "again") == {"onnx/model.onnx": contents(project.out)["onnx/model.onnx"]}
    capsys.readouterr()

    assert invoke(["cache"]) == 0
    assert re.search(r"stimulus +60 ", capsys.readouterr().out)
    assert invoke(["cache", "clear"]) == 0
    assert ": 0 B of 4.0 GiB" in capsys.readouterr().out
