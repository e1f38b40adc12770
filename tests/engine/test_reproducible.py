import json
import shutil

import pytest

from pipeline.engine.outputs.rebuild import export_again
from pipeline.support.errors import QuantiniError
from tests.engine.project import Project, contents, shipped, write_model, write_tone

EXPORTS = """
[export.onnx]
Type=ONNX
[export.half]
Type=ONNX
Precision=Float16
[export.c]
Type=C
[sp.Transformation]
Type=RangeAffineTransformation
FirstOperator=Multiplies
FirstValue=2
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A project with three exports at full effort, and the folder of its run."""
    project = Project.create(tmp_path_factory.mktemp("finished"))
    project.add(EXPORTS)
    project.run({"quantization.Effort": "Full"}, cache=False)
    return project


def test_bytes_depend_on_no_batch_size_thread_count_folder_or_hash_seed(finished, tmp_path):
    moved = Project(shutil.copytree(finished.root, tmp_path / "else where", ignore=shutil.ignore_patterns("out")))
    options = ["--set", "quantization.Effort=Full", "--set", "BATCH=7", "--jobs", "3", "--out", moved.out]

    process = moved.spawn(*options, cwd=tmp_path, PYTHONHASHSEED="12345", OMP_NUM_THREADS="2")

    assert process.returncode == 0, process.stderr
    assert shipped(moved.out) == shipped(finished.out)
    assert (
        moved.read("metrics.json")["exports"]["c"]["outputs"]
        == finished.read("metrics.json")["exports"]["c"]["outputs"]
    )


def test_exports_are_written_again_from_the_runs_folder_alone(finished, tmp_path):
    run = shutil.copytree(finished.out, tmp_path / "run", ignore=shutil.ignore_patterns("c", "onnx", "half"))

    rebuilt = export_again(run, tmp_path / "again")

    assert contents(tmp_path / "again") == {name: data for name, data in shipped(finished.out).items() if "/" in name}
    assert (list(rebuilt.files), rebuilt.failures) == (["onnx", "half", "c"], ())


def test_a_stored_plan_that_was_changed_is_refused(finished, tmp_path):
    run = shutil.copytree(finished.out, tmp_path / "run")
    (run / "plan.zip").write_bytes((run / "plan.zip").read_bytes()[:-1])

    with pytest.raises(QuantiniError, match=r"plan\.zip is damaged"):
        export_again(run, tmp_path / "again")

    assert not (tmp_path / "again").exists()


@pytest.fixture
def manifest(project):
    project.run()
    return project.out / "manifest.json"


def test_a_locked_run_passes_on_the_same_bytes_and_leaves_the_checked_run_alone(project, manifest):
    dates = {path: path.stat().st_mtime_ns for path in project.out.rglob("*")}

    result = project.run({"BATCH": "9"}, locked=manifest, cache=False)

    assert (result.passed, result.reproduced, result.folder) == (True, True, None)
    assert "recipe [sp] BatchSize differs: it was 4 and is 9" in result.notices[-1]
    assert {path: path.stat().st_mtime_ns for path in project.out.rglob("*")} == dates


def test_a_copy_of_the_manifest_protects_its_run_too(project, manifest):
    before, lock = contents(project.out), shutil.copy(manifest, project.root / "lock.json")

    assert not project.run({"calibration.Samples": "3"}, locked=lock).passed
    assert contents(project.out) == before


def test_a_locked_run_writes_to_another_folder(project, manifest):
    assert project.run(locked=manifest, out=project.root / "second").passed
    assert shipped(project.root / "second") == shipped(project.out)


@pytest.mark.parametrize(
    ("change", "named", "not_named"),
    [
        (
            lambda root: write_tone(root / "tones/low/03.wav", 900, 0, 2),
            "data low/03.wav (calibration) differs",
            "[net]",
        ),
        (lambda root: write_tone(root / "tones/low/19.wav", 900, 0), "data low/19.wav (scored) differs", "output"),
        (
            lambda root: (root / "tones/low/19.wav").rename(root / "tones/low/20.wav"),
            "19.wav (scored) is missing",
            "output",
        ),
        (lambda root: write_model(root / "net.onnx", gain=2), "model [net] differs", ".wav"),
        (lambda root: Project(root).add("Profile=PerTensor"), "recipe [quantization] Profile differs", ".wav"),
    ],
)
def test_a_locked_run_names_exactly_what_differs(project, manifest, change, named, not_named):
    before = contents(project.out)
    change(project.root)

    failures = "\n".join(project.run(locked=manifest).failures)

    assert named in failures
    assert not_named not in failures
    assert contents(project.out) == before


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda content: json.dumps(content | {"format": 2}), "has format 2, and this Quantini reads format 1"),
        (lambda content: json.dumps(content | {"outputs": 3}), "damaged: outputs"),
        (lambda content: json.dumps(content)[:50], "not valid JSON"),
        (lambda content: "[]", "no format version"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_refused(project, manifest, edit, message):
    manifest.write_text(edit(project.read("manifest.json")))

    with pytest.raises(QuantiniError, match=message):
        project.run(locked=manifest)


def test_a_lost_export_is_restored_in_place_without_a_warning(project, caplog):
    project.run()
    before = shipped(project.out)
    (project.out / "onnx/model.onnx").unlink()
    caplog.clear()

    export_again(project.out, project.out)

    assert shipped(project.out) == before
    assert not caplog.text
