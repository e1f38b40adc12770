"""Whatever changes, a run on a warm cache equals a run without one, and it can say why it worked again."""

import re

import pytest

from pipeline.cli.main import invoke
from pipeline.report.html import render
from tests.engine.project import Project, contents, write_model, write_tone

SECTIONS = """
[sp.Transformation]
Type=RangeAffineTransformation
FirstOperator=Multiplies
FirstValue=2
[export.onnx]
Type=ONNX
"""
C = "export.c.Type=C "
BUDGET = "quantization.MinSqnr=20 "
MAPPED = "scores.Target.LabelsMapping=labels.txt "

# The last setting of a line is the change, and those before it give it an effect.
SETTINGS = f"""
calibration.Samples=6
calibration.Method=MinMax
calibration.Method=Quantile calibration.Quantile=0.9
quantization.Effort=Full
quantization.Profile=PerTensor
{BUDGET} quantization.MinSqnr=60
quantization.MaxAccuracyDrop=1
quantization.Activations=Dynamic
quantization.Equalize=0
quantization.SplitInput=1
quantization.WeightClipping=MSE
quantization.head.Layers=scores quantization.head.Precision=Float quantization.head.Precision=Int16
quantization.head.Layers=scores quantization.head.Precision=Float quantization.head.Layers=filtered
export.onnx.Precision=Float16
export.second.Type=SNPE
export.second.Type=SNPE database.Private=1
{C} export.c.Prefix=tones
{C} export.c.Rescaling=Floating-point
{C} export.c.FrontEnd=Fixed-point
{C} export.c.Cpu=cortex-m4
{C} export.c.Cpu=cortex-m4 export.c.MaxInstructions=16
{C} export.c.MaxRam=16
{C} export.c.MaxFlash=16
database.RandomPartitioning=1
database.RandomPartitioning=1 database.Seed=7
database.Validation=0.2
database.TestSamples=9
database.Convention=N2D2
database.IgnoreMasks=*/mid/*
sp.BatchSize=3
sp.SampleRange=Integer
sp.Transformation.FirstValue=3
sp.Transformation.FirstOperator=Divides
sp.Transformation.ApplyTo=TestOnly
scores.Target.TopN=2
scores.Target.MinAgreement=99
{MAPPED}
pooled.Target.Type=TargetScore
""".strip().splitlines()

INPUTS = {
    "model": lambda root: write_model(root / "net.onnx", gain=1.5),
    "calibration file": lambda root: write_tone(root / "tones/low/00.wav", 900, 0, 3),
    "scored file": lambda root: write_tone(root / "tones/low/19.wav", 2500, 0),
    "file's name": lambda root: (root / "tones/low/19.wav").rename(root / "tones/low/20.wav"),
    "file's label": lambda root: (root / "tones/low/19.wav").rename(root / "tones/mid/20.wav"),
    "mapping": lambda root: (root / "labels.txt").write_text("/high 1\n/low 0\n/mid 2\n"),
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """One for all cases, so that each also meets what the others left."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def project(project, cache, monkeypatch):
    monkeypatch.setenv("QUANTINI_CACHE", str(cache))
    project.add(SECTIONS)
    (project.root / "labels.txt").write_text("/high 0\n/low 1\n/mid 2\n")
    return project


def overrides(words):
    return dict(word.split("=") for word in words)


def assert_as_without_cache(project, settings):
    project.run(settings, out=project.root / "warm", render=render)
    project.run(settings, out=project.root / "cold", render=render, cache=False)
    assert contents(project.root / "warm") == contents(project.root / "cold")


@pytest.mark.parametrize("line", SETTINGS, ids=lambda line: line.split()[-1])
def test_a_changed_setting(project, line):
    project.run(overrides(line.split()[:-1]), render=render)

    assert_as_without_cache(project, overrides(line.split()))


@pytest.mark.parametrize("name", INPUTS)
def test_a_changed_input(project, name):
    settings = overrides((BUDGET + MAPPED).split())
    project.run(settings, render=render)
    INPUTS[name](project.root)

    assert_as_without_cache(project, settings)


def test_every_key_of_the_quantizer_and_the_exports_is_tried(project):
    project.run(overrides(C.split()))
    recipe = project.read("manifest.json")["recipe"]

    sections = "calibration", "quantization", "export.onnx", "export.c"
    keys = {f"{name}.{key}" for name in sections for key in recipe[name] if key != "Type"}
    assert keys <= {line.split()[-1].partition("=")[0] for line in SETTINGS}


def test_explain_names_the_change(tmp_path, capsys):
    project = Project.create(tmp_path / "own")
    project.add(SECTIONS)

    def explained(*settings):
        assert project.command("--explain", "--jobs=1", *(f"--set={each}" for each in settings)) == 0
        return dict(re.findall(r"^(.+): ((?:ran|from the cache).*)$", capsys.readouterr().err, re.MULTILINE))

    assert explained()["plan onnx"] == "ran, as it is new"
    assert set(explained().values()) == {"from the cache"}
    write_tone(project.test_files[0], 2500, 1)
    said = explained()
    assert said["plan onnx"] == "from the cache"
    assert said["scores on the scored set of onnx"] == "ran after a change of the Test samples"
    assert explained("calibration.Method=MinMax")["export onnx"] == "ran after a change of calibration.Method"


def test_each_plan_has_its_findings_in_the_report(project):
    project.run(overrides(C.split()), render=render)

    page = (project.out / "report.html").read_text()
    assert re.findall(r"<h2>Error by layer(.*)</h2>", page) == [": onnx", ": c"]


def test_dot_draws_the_tasks(project, capsys):
    assert invoke(["check", str(project.recipe), "--dot", "-", "--tasks", f"--set={C.strip()}"]) == 0

    dot = capsys.readouterr().out
    names = dict(re.findall(r'(t\d+) \[label="(.*?)"', dot))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(t\d+) -> (t\d+)", dot)}
    assert {("statistics", "plan onnx"), ("statistics", "plan c"), ("graph c", "export c")} <= edges
    assert len(set(names.values())) == len(names)
