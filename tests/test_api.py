import re
from pathlib import Path

import pytest

import pipeline
from pipeline.cli.main import invoke
from tests.engine.project import Project

MANUAL = (Path(__file__).parent.parent / "docs/python.md").read_text()


def test_the_manuals_example_runs(tmp_path, monkeypatch, capsys):
    invoke(["init", "--example", str(tmp_path / "example")])
    monkeypatch.chdir(tmp_path / "example")
    capsys.readouterr()
    names = {}

    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], names)

    printed = capsys.readouterr().out
    assert "sp 1x1x8000 float32" in printed and "True onnx/model.onnx" in printed and "16000" in printed
    assert names["result"].data.calibration_samples == 60
    assert names["export"].targets["scores.Target"]["export"]["top1"] > 80
    assert Path("runs/fast/report.html").exists()


def test_the_public_names_are_these_and_all_are_documented():
    assert sorted(pipeline.__all__) == [
        *("CheckResult", "QuantiniError", "Recipe", "RunResult"),
        *("check", "load_recipe", "run", "section"),
    ]
    assert all(getattr(pipeline, name).__name__ == name and f"`{name}" in MANUAL for name in pipeline.__all__)
    with pytest.raises(AttributeError):
        pipeline.quantize  # noqa: B018


def test_the_api_prints_nothing_and_a_recipe_can_be_run_twice(tmp_path, capfd):
    project = Project.create(tmp_path)
    recipe = pipeline.load_recipe(project.recipe)

    first, second = (pipeline.run(recipe, out=project.out) for _ in range(2))

    assert first == second
    assert first.to_json() == project.read("metrics.json")
    assert pipeline.check(str(project.recipe)).counts == {"Learn": 0, "Validation": 24, "Test": 36}
    assert tuple(capfd.readouterr()) == ("", "")
