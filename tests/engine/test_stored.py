"""What release 0.1.0 stored still opens.

`stored/0.1.0.tar.xz` holds a run and a sweep that it made from the bundled example, and their recipe. The manifests'
paths were made relative.
"""

import json
import shutil
import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from pipeline import __version__
from pipeline.cli.main import invoke
from pipeline.engine.digest import file_digest
from pipeline.engine.outputs.locked import check_lock
from pipeline.engine.outputs.manifest import read_manifest
from pipeline.engine.outputs.rebuild import export_again
from tests.conftest import ROOT
from tests.engine.project import contents

SETTINGS = ["--set=database.TestSamples=10", "--jobs=1"]
EXPORTS = ["--set=export.onnx.Type=ONNX", "--set=export.c.Type=C"]


@pytest.fixture(autouse=True)
def _stored(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data/example", tmp_path, dirs_exist_ok=True)
    with tarfile.open(Path(__file__).parent / "stored/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_the_stored_plan_gives_the_same_onnx_bytes_and_c_outputs(capsys, program):
    assert invoke(["export", "run", "--out", "again"]) == 0

    said = capsys.readouterr().out
    assert "onnx: every file has the hash that Quantini 0.1.0 recorded" in said
    assert "the rebuilt network gives the same outputs, bit for bit, on the run's 4 test vectors" in said
    assert Path("again/onnx/model.onnx").read_bytes() == Path("run/onnx/model.onnx").read_bytes()
    shutil.copytree("run/c/test", "again/c/test", dirs_exist_ok=True)
    subprocess.run([program("make"), "-C", "again/c", "test"], check=True, capture_output=True)


@pytest.mark.parametrize(("recorded", "told"), [(True, "gives OTHER outputs"), (False, "is not known")])
def test_c_is_never_called_the_same_without_proof(capsys, recorded, told):
    expected, manifest = Path("run/c/test/expected.f32"), Path("run/manifest.json")
    before = file_digest(expected)
    (np.fromfile(expected, "<f4") + 1).tofile(expected)
    if recorded:
        manifest.write_text(manifest.read_text().replace(before, file_digest(expected)))

    assert invoke(["export", "run", "--out", "again"]) == 1
    assert told in capsys.readouterr().out


def test_a_sweep_exports_resumes_and_compares():
    jobs = sorted(Path("sweep/jobs").glob("M*"))
    for job in jobs:
        assert invoke(["export", str(job), "--out", "again"]) == 0
        assert contents(Path("again/onnx")) == contents(job / "onnx")
    shutil.copytree("sweep", "old")

    assert invoke(["sweep", "sound1d.ini", "--vary=calibration.Method=MinMax,MSE", "--out=sweep", *SETTINGS]) == 0

    assert sorted(Path("sweep/jobs").glob("M*")) == jobs
    assert not list(Path("sweep").rglob("*.kept-*"))
    for pair in ("old", "sweep"), ("run", str(jobs[0])):
        assert invoke(["compare", *pair, "--max-slowdown=inf", "--max-model-slowdown=inf"]) == 0


def test_a_lock_tells_the_release_from_a_change():
    """Calibration may round otherwise on this CPU, so today's exports come from the stored plan."""
    locked = read_manifest(Path("run"))
    outputs = export_again(Path("run"), Path("today"), __version__).hashes | {"plan.zip": "0" * 64}
    today = replace(locked, outputs=outputs, versions={"quantini": __version__})
    assert onnx.load("today/onnx/model.onnx").producer_version == __version__

    failures, notices = check_lock(locked, Path("run"), today)
    assert not failures and "differ because of the release" in notices[0]
    failures, notices = check_lock(locked, Path("today"), today)
    assert failures and "name the manifest in the run's own folder" in notices[0]
    outputs["c/model_network.c"] = "0" * 64
    failures, notices = check_lock(locked, Path("run"), today)
    assert "c/model_network.c is not what the plan stored by 0.1.0 gives" in failures[0]
    assert "`quantini export run` rebuilds" in notices[0]


def test_a_locked_run_finds_the_inputs_intact_and_names_the_exports_that_this_release_improves(caplog):
    status = invoke(["run", "sound1d.ini", "--locked=run/manifest.json", "--out=new", *SETTINGS, *EXPORTS])

    failures = json.loads(Path("new/metrics.json").read_text())["failures"]
    assert not [each for each in failures if "manifest, model" in each or "manifest, data" in each]
    assert not [each for each in failures if "it was absent and is None" in each]
    assert status == 1
    assert "output onnx/model.onnx is not what the plan stored by 0.1.0 gives" in "\n".join(failures)
    assert "onnx: every file has the hash that Quantini 0.1.0 recorded" in caplog.text
    assert "the rebuilt network gives the same outputs, bit for bit" in caplog.text
