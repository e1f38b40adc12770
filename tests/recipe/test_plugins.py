import json
import re
import sys

import numpy as np
import pytest
import soundfile

from pipeline.recipe import plugins
from pipeline.recipe.catalog import load_catalog
from pipeline.recipe.sections import registry
from tests.conftest import ROOT
from tests.recipes import CELL, DATA, RECIPE, WEIGHTS, desk_fixture, parse_model  # noqa: F401

GUIDE = (ROOT / "docs/plugins.md").read_text("utf-8")
TRANSFORMATION, DATABASE, TARGET = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
_RESCALE = "Type=RescaleTransformation\nWidth=8\nHeight=1"


@pytest.fixture(autouse=True)
def _forgotten_afterwards(monkeypatch):
    load_catalog()
    monkeypatch.setattr(registry, "_TYPES", {role: dict(types) for role, types in registry._TYPES.items()})
    plugins._load_installed.cache_clear()
    yield
    plugins._load_installed.cache_clear()


def test_the_manuals_transformation_is_checked_and_run(desk):
    desk.write(TRANSFORMATION, "mine.py")
    desk.write(RECIPE.replace(_RESCALE, "Type=DecimateTransformation\nKeepEvery=${N}"))
    assert "--plugin" in desk.quantini("check", "r.ini", "--set", "N=2").err

    wrong = desk.quantini("check", "r.ini", "--plugin", "mine.py", "--set", "N=3")
    assert "r.ini:12: [sp.Transformation-Rescale] 16 columns do not divide by 3" in wrong.err
    assert desk.quantini("stimuli", "r.ini", "--plugin", "mine.py", "--set", "N=2", "--to", "x.npz").status == 0
    saved = np.load("x.npz")
    clip = soundfile.read(desk.folder / "clips" / saved["files"][0], dtype="float32")[0]
    np.testing.assert_array_equal(saved["stimuli"][0].ravel(), clip[::2])


def test_the_manuals_database_works_from_an_installed_package(desk, monkeypatch):
    (desk.folder / "site/mine-1.0.dist-info").mkdir(parents=True)
    desk.write("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n", "site/mine-1.0.dist-info/METADATA")
    points = "[quantini.plugins]\nmine = my_plugin\nbroken = my_missing_module\n"
    desk.write(points, "site/mine-1.0.dist-info/entry_points.txt")
    desk.write(DATABASE, "site/my_plugin.py")
    monkeypatch.syspath_prepend(desk.folder / "site")
    for clip in list(desk.folder.glob("clips/*/*.wav")):
        clip.rename(desk.folder / "clips" / f"{clip.parent.name}_{clip.name}")

    outcome = desk.quantini("check", "r.ini", "--set", "database.Type=Prefix_Database")

    del sys.modules["my_plugin"]
    assert outcome.status == 0
    assert re.search(r"2 +up +0 +2 +2 +4", outcome.out)
    assert "the installed plug-in broken cannot be loaded" in outcome.err


@pytest.fixture
def angles(desk):
    graph = """angle (float[N,1,8] wave) => (float[N,3] sine, float[N,3] cosine) {
        flat = Flatten(wave)
        sine = MatMul(flat, a)
        cosine = MatMul(flat, b)
    }"""
    desk.save(parse_model(graph, a=WEIGHTS, b=WEIGHTS[::-1]))
    desk.write(TARGET, "mine.py")
    desk.write(f"{DATA}{CELL}[sine.Target]\nType=TargetAngle\nCosine=cosine\n[export.onnx]\nType=ONNX\n")
    return lambda command, *flags: desk.quantini(command, "r.ini", "--plugin", "mine.py", *flags)


def test_the_manuals_target_reads_two_tensors_and_its_budget_changes_the_plan(desk, angles):
    wrong = angles("check", "--set", "sine.Target.Cosine=cosin")
    assert wrong.status == 2 and "did you mean cosine?" in wrong.err

    free, bound = angles("run", "--out", "a"), angles("run", "--out", "b", "--set", "sine.Target.MaxAngleError=0.02")

    assert (free.status, bound.status) == (0, 0), bound.out + bound.err
    assert re.search(r"angle error +\d\.\d\d degrees", free.out)
    results = [json.loads((desk.folder / name / "metrics.json").read_text()) for name in "ab"]
    errors = [each["exports"]["onnx"]["targets"]["sine.Target"]["comparison"]["angle_error"] for each in results]
    assert errors[0] > 0.02 > errors[1] and results[1]["quantization"]["lifts"]
    assert "angle error" in (desk.folder / "a/report.html").read_text("utf-8")
    # The plug-in is not loaded for this.
    worse, better = (
        desk.quantini("compare", "b", "a", "--out", "c"),
        desk.quantini("compare", "a", "b", "--slowdown", 1e6),
    )
    assert worse.status == 1 and "angle error rose by" in worse.out and "angle error rose" not in better.out
    assert "angle_error_a" in (desk.folder / "c/comparison.csv").read_text()


def test_a_sweep_tabulates_a_metric_that_only_a_plugin_knows(desk, angles):
    outcome = angles("sweep", "--vary", "calibration.Samples=2,6", "--out", "s", "--jobs", 1)

    assert outcome.status == 0 and "angle error" in outcome.out
    assert "onnx.angle_error" in (desk.folder / "s/results.csv").read_text()
    assert "angle error against size" in (desk.folder / "s/results.html").read_text("utf-8")
    assert desk.quantini("compare", "s", "s/results.csv").status == 0


def test_an_edited_plugin_is_loaded_again_under_a_new_fingerprint(desk):
    fingerprints = []
    for default in (2, 4):
        desk.write(TRANSFORMATION.replace("PositiveInt = 2", f"PositiveInt = {default}"), "mine.py")
        fingerprints += [plugin.fingerprint for plugin in plugins.load_plugins([desk.folder / "mine.py"])]
        assert registry.section_types(registry.Role.TRANSFORMATION)["DecimateTransformation"]().keep_every == default
    assert len(set(fingerprints)) == 2


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n1 / 0", "mine.py:2: the plug-in failed: ZeroDivisionError"),
        ("\n\ndef f(:", "mine.py:3: the plug-in failed: SyntaxError"),
        (None, "cannot read the plug-in mine.py"),
    ],
)
def test_a_broken_plugin_is_told_with_its_line(desk, source, cause):
    if source:
        desk.write(source, "mine.py")
    outcome = desk.quantini("check", "r.ini", "--plugin", "mine.py")
    assert outcome.status == 2
    assert cause in outcome.err


def test_a_plugin_that_exits_is_no_success(desk):
    desk.write("raise SystemExit(0)", "mine.py")
    assert desk.quantini("check", "r.ini", "--plugin", "mine.py").status == 2
