import hashlib
import logging
import os

import numpy as np
import pytest

from pipeline.engine.options import Timing
from pipeline.engine.outputs.result import read_result
from pipeline.support.errors import QuantiniError
from tests.engine.project import CALIBRATING, CLIPS, contents, outputs_of, write_model, write_tone


def test_figures_come_from_the_exported_file_on_the_test_set(project):
    result = project.run(latency=Timing.FRESH)

    exported = project.out / "onnx/model.onnx"
    expected, actual = (outputs_of(model, project.test_files) for model in (project.root / "net.onnx", exported))
    labels = np.repeat(range(3), CLIPS - CALIBRATING)
    export = project.read("metrics.json")["exports"]["onnx"]
    sqnr = 10 * np.log10(np.sum(expected**2) / np.sum((expected - actual) ** 2))
    assert export["outputs"]["scores"]["sqnr_db"] == pytest.approx(sqnr, abs=0.01)
    assert 20 < sqnr < 90
    assert export["targets"]["scores.Target"]["export"]["top1"] == pytest.approx(
        100 * np.mean(actual.argmax(1) == labels)
    )
    assert export["bytes"] == exported.stat().st_size
    assert export["latency"]["median_ms"] > 0
    assert (result.passed, result.data.held_out, result.data.scored_samples) == (True, True, len(labels))
    assert read_result(project.out) == result


def test_the_manifest_holds_the_hashes_of_the_model_the_data_and_each_output(project):
    project.run({"BATCH": "2"})

    def sha256(name):
        return hashlib.sha256((project.root / name).read_bytes()).hexdigest()

    manifest = project.read("manifest.json")
    assert manifest["format"] == 1
    assert manifest["recipe"]["sp"]["BatchSize"] == 2
    assert manifest["model"]["[net]"] == sha256("net.onnx")
    assert manifest["data"]["calibration"]["low/00.wav"] == sha256("tones/low/00.wav")
    assert not manifest["data"]["calibration"].keys() & manifest["data"]["scored"].keys()
    assert manifest["outputs"] == {
        name: sha256(f"out/{name}") for name in ("exports.zip", "onnx/model.onnx", "plan.zip")
    }
    assert f"numpy=={np.__version__}" in (project.out / "requirements.txt").read_text().split()


def test_scoring_on_the_calibration_data_is_marked(project):
    data = project.run({"database.Validation": "1"}).data

    assert (data.held_out, data.scoring_set, data.scored_samples) == (False, "Validation", 3 * CLIPS)


def test_copies_of_calibration_samples_in_the_test_set_are_pointed_out(project):
    for file in project.test_files[:6]:
        file.write_bytes((project.root / "tones/high/00.wav").read_bytes())

    assert "6 of 36 scored samples are copies of calibration samples" in project.run().notices


def test_a_model_with_a_fixed_batch_is_scored_like_one_without(project):
    single = project.run().exports["onnx"]
    write_model(project.root / "net.onnx", batch=5)

    batched = project.run({"BATCH": "3"}).exports["onnx"]

    assert batched.targets["scores.Target"]["float"] == single.targets["scores.Target"]["float"]
    assert batched.outputs["scores"]["sqnr_db"] == pytest.approx(single.outputs["scores"]["sqnr_db"], abs=3)


def test_labels_in_the_wrong_order_give_a_warning_and_right_ones_none(project):
    assert not any("chance" in notice for notice in project.run().notices)
    (project.root / "tones/high").rename(project.root / "tones/top")

    assert any("scores 0.0% top-1, where chance is 33.3%" in notice for notice in project.run().notices)


def test_a_budget_is_checked_on_calibration_and_test_data(project):
    result = project.run({"quantization.MinSqnr": "20"})

    assert [(each.key, each.data, each.met) for each in result.budgets] == [
        ("MinSqnr", "calibration", True),
        ("MinSqnr", "scored", True),
    ]
    assert result.passed


def test_a_budget_that_holds_only_on_calibration_data_fails_and_still_writes_results(project):
    for index, file in enumerate(project.test_files):
        write_tone(file, 500, index, loudness=20)

    result = project.run({"quantization.MinSqnr": "20"})

    [failure] = result.failures
    assert "on Test: MinSqnr=20 is missed" in failure and "held on the calibration data" in failure
    assert project.read("metrics.json")["passed"] is False
    assert (project.out / "onnx/model.onnx").exists()


def test_a_poor_result_fails_unless_a_budget_accepts_it(project):
    assert project.run().passed
    for index, file in enumerate(project.test_files):
        write_tone(file, 500, index, loudness=20)

    result = project.run()

    [failure] = result.failures
    assert "POOR ACCURACY" in failure
    assert f"the layers that cost most: {result.quantization.worst_layers[0]}" in failure
    assert project.run({"quantization.MinSqnr": "-40"}).passed


def test_labels_in_the_wrong_order_fail_a_run_that_ships_them(project):
    (project.root / "tones/high").rename(project.root / "tones/top")
    project.add("[export.c]\nType=C")

    [failure] = project.run().failures

    assert "`top 0`" in failure and "`low 1`" in failure


def test_a_budget_stands_even_if_no_export_can_be_run(project, monkeypatch):
    from pipeline.backends.onnx.sections import OnnxExport

    monkeypatch.setattr(OnnxExport, "load", lambda *arguments: None)
    for index, file in enumerate(project.test_files):
        write_tone(file, 500, index, loudness=20)

    result = project.run({"quantization.MinSqnr": "20"})

    assert not result.exports["onnx"].scored
    assert "the plan, in ONNX Runtime, on Test: MinSqnr=20 is missed" in result.failures[0]


def test_a_bad_file_in_the_test_set_is_named_and_earlier_results_stay(project):
    project.run()
    before = contents(project.out)
    project.test_files[-1].write_bytes(project.test_files[-1].read_bytes()[:100])

    with pytest.raises(QuantiniError, match=r"mid/19\.wav"):
        project.run({"calibration.Method": "MinMax"})

    assert contents(project.out) == before
    assert [path.name for path in project.out.glob(".*")] == [".quantini-files.json"]


def test_an_export_may_not_land_on_the_recipes_own_model(project):
    (project.out / "onnx").mkdir(parents=True)
    write_model(project.out / "onnx/model.onnx")

    with pytest.raises(QuantiniError, match="where the recipe's own model lies"):
        project.run({"net.File": "out/onnx/model.onnx"})


@pytest.mark.parametrize("name", ["float", "metrics.json", "../up"])
def test_an_export_cannot_take_a_name_that_would_do_harm(project, name):
    project.add(f"[export.{name}]\nType=ONNX")

    with pytest.raises(QuantiniError, match="name"):
        project.run()

    assert not project.out.exists()


def test_a_run_leaves_the_process_as_it_found_it(project, monkeypatch):

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "7")
    environment, handlers = dict(os.environ), list(logging.getLogger("pipeline").handlers)

    project.run()

    assert (dict(os.environ), logging.getLogger("pipeline").handlers) == (environment, handlers)


def test_a_budget_out_of_reach_names_the_sections_that_limit_the_search(project):
    project.add("MinSqnr=200\nProfile=Symmetric\n[export.device]\nType=TensorRT")
    project.add("\n[quantization.head]\nLayers=scores\nPrecision=Int8")

    (notice,) = (each for each in project.run().notices if "no layer was promoted" in each)

    assert "[export.device] rules out 16 bits; [quantization.head] pins layers" in notice


@pytest.mark.parametrize(
    ("profile", "saturates", "warned"),
    [("FullRange", True, True), ("FullRange", False, False), ("Symmetric Portable", True, False)],
)
def test_full_range_weights_get_a_warning_on_a_cpu_that_saturates(project, monkeypatch, profile, saturates, warned):
    monkeypatch.setattr("pipeline.engine.tasks.kernels.sums_saturate", lambda: saturates)

    notices = project.run({"quantization.Profile": profile}).notices

    assert any("sums can saturate" in each for each in notices) is warned


def test_adding_an_export_does_not_change_another(project):
    project.add("MinSqnr=50\n[export.onnx]\nType=ONNX\n[verify.tract]\nExport=onnx\nRuntimes=onnxruntime tract")
    project.run()
    alone = (project.out / "onnx/model.onnx").read_bytes()
    project.add("[export.c]\nType=C")

    result = project.run()

    assert (project.out / "onnx/model.onnx").read_bytes() == alone
    assert {each.precision for each in result.quantization.lifts} <= {
        "Float",
        "Float weights",
    } and result.quantization.lifts
    assert {each.precision for each in result.exports["c"].quantization.lifts} == {"Int16"}
