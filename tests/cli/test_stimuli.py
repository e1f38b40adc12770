"""`quantini stimuli`: every format, read back by the libraries that its users have."""

import h5py
import numpy as np
import onnx
import pytest

from pipeline.cli.main import invoke
from tests.data.helpers import FOLDER, built, recipe, sound, tone, words
from tests.data.tensors.test_tensors import IDS, TWO, X, assert_feeds, database

LABELS = np.arange(12) // 6


def dump(root, target, *options):
    return invoke(["stimuli", str(root / "recipe.ini"), "--to", str(root / target), *options])


@pytest.fixture
def source(tmp_path):
    np.savez(tmp_path / "d.npz", **{"x": X, "ids:0": IDS, "labels": LABELS})
    recipe(tmp_path, database("NPZ", "d.npz"))
    return tmp_path


def test_an_npz_has_an_array_for_each_input_in_its_own_type(source):
    assert dump(source, "out.npz") == 0

    written = np.load(source / "out.npz")
    assert list(written) == ["x", "ids:0", "labels", "files", "counts"]
    for name, expected in (("x", X), ("ids:0", IDS), ("labels", LABELS), ("counts", np.array([0, 0, 12]))):
        np.testing.assert_array_equal(written[name], expected, strict=True)


@pytest.mark.parametrize(
    ("target", "format", "type"),
    [
        ("out.npz", "npz", "NPZ"),
        ("out.h5", "hdf5", "HDF5"),
        ("out.h5", "hdf5-raw", "HDF5"),
        ("out.h5", "nnpkg", "HDF5"),
        ("out", "nnpkg", "HDF5"),
        ("out/input_list.txt", "list", "RawList"),
        ("out.txt", "one-list", "RawList"),
        ("out", "directory", "RawList"),
    ],
)
def test_every_format_reads_back_and_can_be_written_again(source, target, format, type):
    assert dump(source, target, "--format", format) == dump(source, target, "--format", format) == 0

    assert_feeds(built(source, database(type, target), TWO), X, IDS)
    assert not list(source.rglob(".quantini-*"))


def test_hdf5_has_the_layouts_that_one_reads(source):
    assert dump(source, "set.h5") == dump(source, "case.h5", "--format", "nnpkg", "--limit", "1") == 0

    with h5py.File(source / "set.h5") as many, h5py.File(source / "case.h5") as one:
        assert sorted(many["value"], key=int) == [str(index) for index in range(12)]
        assert "rawData" not in many["value"].attrs
        np.testing.assert_array_equal(many["value/11/1"][()], IDS[11:], strict=True)
        np.testing.assert_array_equal(one["value/0"][()], X[:1].astype(">f4"), strict=True)
        assert dict(one["name"].attrs) == {"0": "x", "1": "ids:0"}


def test_a_list_names_its_inputs_as_snpe_wants(source):
    assert dump(source, "input_list.txt", "--relative-paths") == 0

    line = (source / "input_list.txt").read_text().splitlines()[3]
    assert line == "x:=input_list_raw/000003_0.raw ids:0:=input_list_raw/000003_1.raw"
    np.testing.assert_array_equal(np.fromfile(source / "input_list_raw/000003_0.raw", "<f4"), X[3].ravel())


def test_split_limit_and_channels_last_choose_what_is_written(tmp_path):
    words(tmp_path, no=4, yes=4)
    recipe(tmp_path, FOLDER + "Validation=0.5")

    assert dump(tmp_path, "x.npz", "--split", "Validation", "--limit", "2", "--channels-last") == 0

    written = np.load(tmp_path / "x.npz")
    assert (list(written["files"]), written["stimuli"].shape) == (["no/00.wav", "yes/00.wav"], (2, 1, 160, 1))


@pytest.mark.parametrize(
    ("target", "options", "fault"),
    [
        ("kept.npz", ["--force"], "cannot be stacked"),
        ("kept.npz", ["--split", "learn"], "the Learn set is empty"),
        ("kept.bin", [], "give --format"),
        ("other", ["--format", "directory"], "holds other files"),
        ("data/yes/00.wav", ["--format", "hdf5"], "the recipe's own data"),
    ],
)
def test_a_failure_exits_2_and_changes_nothing(tmp_path, capsys, target, options, fault):
    words(tmp_path, yes=2)
    sound(tmp_path / "data" / "yes" / "short.wav", tone(10))
    sound(tmp_path / "other" / "mine.wav")
    (tmp_path / "kept.npz").write_text("earlier")
    recipe(tmp_path, FOLDER)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    assert dump(tmp_path, target, *options) == 2

    assert fault in capsys.readouterr().err
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_conversion_does_not_shuffle_unlabelled_tensors(tmp_path):
    np.save(tmp_path / "d.npy", X)
    recipe(tmp_path, "[database]\nType=NPZ_Database\nDataPath=d.npy\n")

    assert dump(tmp_path, "out.npz") == 0

    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["stimuli"], X)


def test_a_list_keeps_its_labels(source):
    assert dump(source, "out.txt") == 0

    stimuli = built(source, database("RawList", "out.txt", "LabelPath=out_raw/label_ids.txt"), TWO)
    assert [item.label for item in stimuli.scoring_items()] == LABELS.tolist()


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@pytest.mark.parametrize(
    ("mine", "target", "format"),
    [
        ("notes.txt", "notes.txt", "list"),
        ("features.npz", "features.npz", "npz"),
        ("set.h5", "set.h5", "nnpkg"),
        ("myraw/20261201.raw", "myraw", "directory"),
        ("cases/000000.h5", "cases", "nnpkg"),
        ("list_raw/000000_0.raw", "list.txt", "list"),
    ],
)
def test_only_force_replaces_what_the_user_made_or_changed(source, capsys, mine, target, format):
    (source / mine).parent.mkdir(exist_ok=True)
    for _ in ("made", "changed"):
        (source / mine).write_text("mine")
        before = contents(source)

        assert dump(source, target, "--format", format) == 2

        assert "--force" in capsys.readouterr().err
        assert contents(source) == before
        assert dump(source, target, "--format", format, "--force") == dump(source, target, "--format", format) == 0
        assert b"mine" not in contents(source).values()


@pytest.mark.parametrize(
    ("target", "format"),
    [
        *((name, "npz") for name in ("recipe.ini", "d.npz", "m.onnx", "m.weights", "part.tpl", "link", "clean/0.npy")),
        ("labels.txt", "list"),
        ("clean", "directory"),
        (".", "directory"),
    ],
)
def test_not_even_force_replaces_what_the_recipe_reads(tmp_path, capsys, target, format):
    np.savez(tmp_path / "d.npz", x=np.ones((4, 2), np.float32))
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = onnx.parser.parse_model(header + "g (float[1,2] x) => (float[1,2] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, np.float32), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.weights", size_threshold=0)
    (tmp_path / "labels.txt").write_text("0 0")
    (tmp_path / "part.tpl").write_text("; nothing")
    (tmp_path / "link").symlink_to("labels.txt")
    (tmp_path / "clean").mkdir()
    np.save(tmp_path / "clean" / "0.npy", np.ones(2))
    text = "\n[p@part.tpl]\n[onnx]\nInput=sp\nType=ONNX\nFile=m.onnx\n[y.Target]\nLabelsMapping=labels.txt\n"
    recipe(tmp_path, database("NPZ", "d.npz") + text + "[y.Target-2]\nType=TargetSignal\nReference=clean")
    before = contents(tmp_path)

    assert dump(tmp_path, target, "--format", format, "--force") == 2

    assert ("other folders" if target == "." else "the recipe's own data") in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_smaller_dump_leaves_none_of_the_earlier_one(source):
    assert (
        dump(source, "raw", "--format", "directory")
        == dump(source, "raw", "--format", "directory", "--limit", "2")
        == 0
    )

    assert len(list((source / "raw").iterdir())) == 2


def test_a_list_that_its_tools_could_not_read_is_refused(source):
    assert dump(source, "my data/list.txt") == 2
    assert dump(source, "my data/list.txt", "--relative-paths") == 0
