"""The cache saves exactly the work that a change leaves valid."""

import os

import pytest

from pipeline.support.cache import Cache
from pipeline.support.errors import DataError
from tests.engine.project import contents, shipped, write_model, write_tone


def new_work(project, overrides=None):
    """How many entries of each kind a run adds to the cache. Its results must be those of a run without the cache."""
    before = {file.path for file in Cache.from_environment().files()}
    project.run(overrides)
    added = [file.kind for file in Cache.from_environment().files() if file.path not in before]
    project.run(overrides, out=project.root / "uncached", cache=False)
    assert contents(project.out) == contents(project.root / "uncached")
    return {kind: added.count(kind) for kind in added}


@pytest.fixture
def warm(project):
    project.run()
    return project


def test_an_unchanged_recipe_does_no_work(warm):
    assert new_work(warm) == {}


def test_another_batch_size_and_newer_dates_change_nothing(warm):
    for file in warm.root.rglob("*.*"):
        os.utime(file, (2e9, 2e9))

    assert new_work(warm, {"BATCH": "7"}) == {}


def test_another_clipping_method_reuses_stimuli_statistics_and_float_outputs(warm):
    work = new_work(warm, {"calibration.Method": "KL-Divergence"})

    assert "plan" in work
    assert not work.keys() & {"stimulus", "statistics", "float-outputs"}


def test_another_export_reuses_the_plan(warm):
    warm.add("[export.onnx]\nType=ONNX\n[export.second]\nType=ONNX")

    work = new_work(warm)

    assert work["export"] == work["scores"] == 1
    assert not work.keys() & {"stimulus", "statistics", "plan", "float-outputs"}


def test_another_backend_gets_its_own_plan_from_the_same_statistics(warm):
    warm.add("[export.onnx]\nType=ONNX\n[export.c]\nType=C")

    work = new_work(warm)

    assert work["plan"] == work["export"] == work["scores"] == 1
    assert not work.keys() & {"stimulus", "statistics", "float-outputs"}


@pytest.mark.parametrize(("name", "calibrates"), [("00.wav", True), ("19.wav", False)])
def test_one_changed_file_is_noticed_though_its_size_and_date_stay(warm, name, calibrates):
    file = warm.root / "tones/low" / name
    status = file.stat()
    write_tone(file, 2500, 0, loudness=3)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    work = new_work(warm)

    assert (work["stimulus"], work["scores"], "plan" in work) == (1, 1, calibrates)


def test_a_changed_label_mapping_is_scored_again(project):
    mapping, overrides = project.root / "labels.txt", {"scores.Target.LabelsMapping": "labels.txt"}
    mapping.write_text("/high 0\n/low 1\n/mid 2\n")
    assert project.run(overrides).float.targets["scores.Target"]["top1"] == 100
    mapping.write_text("/high 1\n/low 0\n/mid 2\n")

    work = new_work(project, overrides)

    assert project.read("metrics.json")["float"]["targets"]["scores.Target"]["top1"] == pytest.approx(33.3, abs=0.1)
    assert not work.keys() & {"stimulus", "statistics", "plan", "float-outputs"}


def test_a_changed_model_reuses_only_the_stimuli(warm):
    write_model(warm.root / "net.onnx", gain=1.5)

    work = new_work(warm)

    assert "stimulus" not in work
    assert work.keys() >= {"statistics", "plan", "float-outputs", "scores"}


def test_a_changed_transformation_reuses_no_stimulus(warm):
    warm.add("[sp.Transformation]\nType=RangeAffineTransformation\nFirstOperator=Multiplies\nFirstValue=2")
    warm.run()

    assert new_work(warm, {"sp.Transformation.FirstValue": "3"})["stimulus"] == 60


def test_damaged_entries_are_made_again(warm):
    before = shipped(warm.out)
    for index, file in enumerate(Cache.from_environment().files()):
        data = bytearray(file.path.read_bytes())
        data[len(data) // 2] ^= 0x40
        file.path.write_bytes(data if index % 2 else data[: len(data) // 3])

    warm.run()

    assert shipped(warm.out) == before
    assert all(Cache.from_environment().get(file.path.name) for file in Cache.from_environment().files())


def test_no_cache_leaves_the_cache_alone(project):
    project.run(cache=False)

    assert not list(Cache.from_environment().folder.iterdir())


def test_a_tiny_cache_keeps_to_its_limit_and_changes_no_result(warm, monkeypatch):
    before = shipped(warm.out)
    monkeypatch.setenv("QUANTINI_CACHE", str(warm.root / "tiny"))
    monkeypatch.setenv("QUANTINI_CACHE_LIMIT", "8KiB")

    warm.run()

    assert shipped(warm.out) == before
    assert 0 < sum(file.bytes for file in Cache.from_environment().files()) <= 8192


def test_a_file_that_changes_after_it_was_hashed_stops_the_run(project):
    def edit_before_scoring(items, label, total):
        if label == "Scoring Test":
            write_tone(project.test_files[0], 500, 0)
        return items

    with pytest.raises(DataError, match=r"high/08\.wav changed during the run"):
        project.run(progress=edit_before_scoring)
