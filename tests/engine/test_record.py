"""What a run leaves behind is true, and is the user's own."""

import hashlib
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
import soundfile

from pipeline.engine.outputs import origin
from tests.engine.project import Project, contents, write_model


def test_the_manifest_hashes_the_model_that_was_quantized_though_it_is_replaced_meanwhile(project):
    model = project.root / "net.onnx"
    original = hashlib.sha256(model.read_bytes()).hexdigest()

    def replacing(items, label, total):
        write_model(model, gain=2.0)
        return items

    project.run(progress=replacing)

    assert hashlib.sha256(model.read_bytes()).hexdigest() != original
    assert project.read("manifest.json")["model"]["[net]"] == original


def test_requirements_never_ask_an_index_for_quantini(project):
    project.run()

    text = (project.out / "requirements.txt").read_text()
    [line] = (line for line in text.splitlines() if line.startswith("quantini"))
    assert line.startswith(("quantini @ git+", "quantini @ file:"))
    assert project.read("manifest.json")["versions"]["quantini code"] in text


def test_a_checkout_is_named_by_its_commit_only_while_that_is_the_code(tmp_path, program):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output([program("git"), *identity, *arguments], cwd=tmp_path, text=True).strip()

    (tmp_path / "pyproject.toml").write_text("")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Start")
    commit = git("rev-parse", "HEAD")
    assert origin._checkout_url(tmp_path) == f"git+{tmp_path.as_uri()}@{commit}"

    git("remote", "add", "origin", "https://me:token@example.com/q.git")
    git("update-ref", "refs/remotes/origin/main", commit)
    assert origin._checkout_url(tmp_path) == f"git+https://example.com/q.git@{commit}"

    (tmp_path / "pyproject.toml").write_text("# edited")
    assert origin._checkout_url(tmp_path) == tmp_path.as_uri()


def test_two_recipes_of_one_name_get_a_default_folder_each(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    other = Project(Path(shutil.copytree(project.root, tmp_path / "other")))
    write_model(other.root / "net.onnx", gain=2.0)
    first = project.run(out=None).folder
    before = contents(first)

    second = other.run(out=None).folder

    assert (first, second) == (Path("runs/tones"), Path("runs/other-tones"))
    assert contents(first) == before
    assert (project.run(out=None).folder, other.run(out=None).folder) == (first, second)


@pytest.mark.parametrize("private", [False, True])
def test_a_private_run_holds_no_sample(project, private):
    project.add("[export.snpe]\nType=SNPE\n[export.onnx]\nType=ONNX")
    pages = []

    project.run({"database.Private": str(int(private))}, render=lambda result: pages.append(result.exhibits) or "")

    stored = list(contents(project.out).values())
    with zipfile.ZipFile(project.out / "exports.zip") as archive:
        stored += map(archive.read, archive.namelist())
    samples = [soundfile.read(path, dtype="float32")[0].tobytes() for path in project.root.glob("tones/*/*.wav")]
    assert any(sample in data for sample in samples for data in stored) is not private
    assert bool(pages[0]) is not private
