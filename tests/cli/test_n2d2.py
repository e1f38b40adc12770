import json

import numpy as np
import onnx
import pytest

from tests.recipes import desk_fixture  # noqa: F401


@pytest.fixture
def translated(desk, monkeypatch):
    """The recipe that a command line would run."""

    def translate(flags):
        recipes = []
        monkeypatch.setattr("pipeline.cli.run.run_and_show", lambda recipe, options: recipes.append(recipe) or 0)
        monkeypatch.setattr("pipeline.cli.n2d2._copy_export", lambda *_: None)
        outcome = desk.quantini("r.ini", *flags.split())
        assert outcome.status == 0, outcome.err
        assert recipes[0].graph.problems == []
        return recipes[0].graph.resolved(), outcome.err

    return translate


@pytest.mark.parametrize(
    ("flags", "section", "key", "value"),
    [
        ("", "database", "Convention", "N2D2"),
        ("--set database.Convention=Quantini", "database", "Convention", "Quantini"),
        ("-seed 7", "database", "Seed", 7),
        ("-nb-test 2", "database", "TestSamples", 2),
        ("-calib 5", "calibration", "Samples", 5),
        ("-calib 5 --set calibration.Samples=3", "calibration", "Samples", 3),
        ("-act-clipping-mode None", "calibration", "Method", "MinMax"),
        ("-act-clipping-mode KL-Divergence -calib-reload", "calibration", "Method", "KL-Divergence"),
        ("-act-clipping-mode Quantile -act-quantile-value 0.99", "calibration", "Quantile", 0.99),
        ("-wt-clipping-mode MSE", "quantization", "WeightClipping", "MSE"),
        ("-no-cle -fuse", "quantization", "Equalize", False),
        ("-no-unsigned -act-rescale-per-output 0", "quantization", "Profile", ["Symmetric", "PerTensor"]),
        ("-act-rescaling-mode Single-shift", "export.c", "Rescaling", "Single-shift"),
    ],
)
def test_a_flag_sets_its_key(translated, flags, section, key, value):
    resolved, _ = translated(f"-export CPP -nbbits 8 -calib -1 {flags}")
    assert resolved[section][key] == value
    assert [name for name in resolved if name.startswith("export")] == ["export.c"]


def test_the_recipes_own_keys_stand_where_no_flag_is_given(desk, translated):
    desk.append("[calibration]\nSamples=4\nMethod=MSE\n[export.c]\nType=C\nMaxRam=32KiB")
    resolved, warnings = translated("-export C")
    assert (resolved["calibration"]["Samples"], resolved["export.c"]["MaxRam"]) == (4, "32KiB")
    assert "calibrating all the same" in warnings


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "quantini run r.ini"),
        ("-learn 1000", "-learn is not supported: training"),
        ("-test -test-index 3", "-test-index is not supported"),
        ("-test -w weights/", "-w with a weights folder is not supported"),
        ("-export CPP_cuDNN", "-export CPP_cuDNN is not supported"),
        ("-export CPP -nbbits -32", "the C export is integer"),
        ("-export ONNX -nbbits 16", "Int16Activations"),
        ("-export ONNX -wt-clipping-mode KL-Divergence", "is not supported"),
        ("-exprot ONNX", "did you mean -export?"),
        ("-export ONNX -calib -5", "-calib -5: [calibration] Samples must be"),
    ],
)
def test_what_is_not_supported_says_so(desk, flags, cause):
    outcome = desk.quantini("r.ini", *flags.split())
    assert outcome.status == 2
    assert cause in outcome.err


def test_a_plain_test_scores_the_float_model(desk):
    outcome = desk.quantini("r.ini", "-seed", "1", "-w", "/dev/null", "-test")
    assert outcome.status == 0
    assert "top-1" in outcome.out
    assert "QuantizeLinear" not in {node.op_type for node in onnx.load("runs/r-test/onnx/model.onnx").graph.node}
    assert not list(desk.folder.glob("export_*"))


def test_an_export_lands_in_n2d2s_folder_and_spares_the_users_files(desk):
    desk.write("numpy", "requirements.txt")
    assert desk.quantini("r.ini", "-export", "ONNX", "-calib", "3", "--set", "quantization.Effort=Fast").status == 0
    assert "QuantizeLinear" in {node.op_type for node in onnx.load("export_ONNX_int8/model.onnx").graph.node}
    assert json.loads((desk.folder / "runs/r-export_ONNX_int8/metrics.json").read_text())
    assert (desk.folder / "requirements.txt").read_text() == "numpy"


def test_a_shortened_test_set_sees_every_label(desk):
    outcome = desk.quantini("r.ini", "-test", "-nb-test", "3")
    assert outcome.status == 0, outcome.err
    assert "3 Test" in outcome.out
    assert desk.quantini("stimuli", "r.ini", "--to", "s.npz", "--set", "database.TestSamples=3").status == 0
    assert np.load("s.npz")["labels"].tolist() == [0, 1, 2]
