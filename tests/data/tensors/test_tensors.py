import tracemalloc

import h5py
import numpy as np
import pytest

from pipeline.data.stimuli import Split
from pipeline.recipe.spec import Spec
from tests.data.helpers import built, counts, loaded, refusal, step

X = np.arange(12 * 6, dtype=np.float32).reshape(12, 2, 3)
IDS = np.arange(12 * 4, dtype=np.int64).reshape(12, 4)
ONE = {"x": Spec((1, 2, 3))}
TWO = {"x": Spec((None, 2, 3)), "ids:0": Spec((None, 4), "int64")}


def database(type, path, keys=""):
    return f"[database]\nType={type}_Database\nDataPath={path}\nRandomPartitioning=0\n{keys}\n"


def assert_feeds(stimuli, *expected):
    for index, array in enumerate(expected):
        actual = np.stack(loaded(stimuli, index=index))
        np.testing.assert_array_equal(actual, array, strict=True)
    assert len(stimuli.specs) == len(expected)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("stored", [X, X.astype(">f8"), np.asfortranarray(X), X[:, None]])
def test_npz_arrays_feed_the_inputs_of_their_names(tmp_path, save, stored):
    save(tmp_path / "d.npz", **{"ids:0": IDS.astype(np.int32), "x": stored})

    assert_feeds(built(tmp_path, database("NPZ", "d.npz"), TWO), X, IDS)


def test_arrays_with_other_names_feed_the_inputs_in_order(tmp_path):
    np.savez(tmp_path / "d.npz", X, IDS)

    assert_feeds(built(tmp_path, database("NPZ", "d.npz"), TWO), X, IDS)


def test_a_model_with_no_batch_axis_takes_whole_samples(tmp_path):
    np.save(tmp_path / "d.npy", X)

    assert_feeds(built(tmp_path, database("NPZ", "d.npy"), {"x": Spec((2, 3))}), X)


@pytest.mark.parametrize("labels", [np.tile([5, 2], 6), np.tile([5.0, 2.0], 6)[:, None], np.eye(6)[np.tile([5, 2], 6)]])
def test_a_numbered_label_is_its_own_id_and_gaps_starve_no_set(tmp_path, labels):
    np.savez(tmp_path / "d.npz", x=X, labels=labels)

    stimuli = built(tmp_path, database("NPZ", "d.npz", "Validation=0.5"))

    assert counts(stimuli) == (0, 6, 6)
    assert [item.label for item in stimuli.calibration_items(2)] == [2, 5]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_one_sample_is_read_without_the_rest(tmp_path, save):
    save(tmp_path / "d.npz", x=np.zeros((200, 20_000), np.float32))
    built(tmp_path, database("NPZ", "d.npz"))

    tracemalloc.start()
    stimuli = built(tmp_path, database("NPZ", "d.npz"))
    stimuli.load(stimuli.items(Split.TEST)[-1], Split.TEST)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 16_000_000 / 8


def test_a_folder_of_samples_is_in_numeric_order_and_may_vary_in_length(tmp_path):
    (tmp_path / "d").mkdir()
    for index in range(12):
        np.save(tmp_path / "d" / f"s{index}.npy", np.ones((index + 1, 4), np.float32))

    stimuli = built(tmp_path, database("NPZ", "d"), {"x": Spec((1, None, 4))})

    assert [sample.shape for sample in loaded(stimuli)] == [(length, 4) for length in range(1, 13)]
    assert stimuli.specs[0].shape == (None, 4)


def test_a_folder_of_arrays_named_after_the_inputs_is_an_unpacked_npz(tmp_path):
    (tmp_path / "d").mkdir()
    np.save(tmp_path / "d" / "x.npy", X)
    np.save(tmp_path / "d" / "ids:0.npy", IDS)

    assert_feeds(built(tmp_path, database("NPZ", "d"), TWO), X, IDS)


def test_stored_waveforms_can_be_transformed(tmp_path):
    np.save(tmp_path / "d.npy", np.full((2, 100), 16384, np.int16))
    text = database("NPZ", "d.npy", "SampleRate=8000") + "[sp]\nShape=40\n"

    stimuli = built(tmp_path, text + step("Transformation", "FixLength", Length=40))

    assert_feeds(stimuli, np.full((2, 40), 0.5, np.float32))


@pytest.mark.parametrize(
    ("arrays", "inputs", "fault"),
    [
        ({"x": X[..., :2]}, ONE, "is 2x2 float32, but the model's input x takes 1x2x3 float32"),
        ({"x": X.transpose(0, 2, 1)}, ONE, "ChannelsLast=1"),
        ({"x": X}, TWO, "the data has 1 arrays (x), but there are 2 inputs"),
        ({"x": X, "ids:0": IDS[:5]}, TWO, "x has 12, ids:0 has 5"),
        ({"x": X, "ids:0": IDS + 0.5}, TWO, "store it as int64"),
        ({"x": IDS * 100}, {"x": Spec((1, 4), "int8")}, "d.npz[0]: x holds values that do not fit"),
        ({"x": np.where(X == 20, np.nan, X)}, ONE, "d.npz[3]: x holds NaN"),
        ({"x": np.array([{}, []], object)}, ONE, "never unpickled"),
        ({"x": X, "labels": np.linspace(0, 1, 12)}, ONE, "not whole numbers"),
        ({"x": X, "labels": np.full(12, 10**9)}, ONE, "too large to be a class index"),
        ({"x": X[:0]}, ONE, "holds no stimuli"),
    ],
)
def test_arrays_that_cannot_feed_the_model_are_refused(tmp_path, arrays, inputs, fault):
    np.savez(tmp_path / "d.npz", **arrays)

    assert fault in refusal(tmp_path, database("NPZ", "d.npz"), inputs)


@pytest.mark.parametrize(("type", "name"), [("NPZ", "d.npz"), ("NPZ", "d.npy"), ("HDF5", "d.h5")])
def test_a_cut_file_is_refused_by_name(tmp_path, type, name):
    np.savez(tmp_path / "d.npz", X)
    np.save(tmp_path / "d.npy", X)
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file["value/0"] = X
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])

    assert f"{name} is " in refusal(tmp_path, database(type, name))


@pytest.mark.parametrize("inputs", [TWO, None])
@pytest.mark.parametrize("order", "<>")
def test_a_calibration_set_is_read_in_numeric_order_and_native_bytes(tmp_path, inputs, order):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        for index in range(12):
            file[f"value/{index}/0"] = X[index : index + 1].astype(f"{order}f4")
            file[f"value/{index}/1"] = IDS[index : index + 1].astype(f"{order}i8")

    assert_feeds(built(tmp_path, database("HDF5", "d.h5"), inputs), X, IDS)


def test_datasets_feed_inputs_in_order_even_if_those_are_named_by_numbers(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file["value/0/0"], file["value/0/1"] = X[:1], X[1:2]

    assert_feeds(built(tmp_path, database("HDF5", "d.h5"), dict.fromkeys("12", ONE["x"])), X[:1], X[1:2])


def test_bytes_that_feed_a_float_input_are_not_scaled_and_say_so(tmp_path, caplog):
    np.save(tmp_path / "d.npy", X.astype(np.uint8))

    assert_feeds(built(tmp_path, database("NPZ", "d.npy"), ONE), X)
    assert "unscaled" in caplog.text


def test_a_test_case_is_one_sample_paired_by_its_names(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file["value/0"], file["value/1"] = IDS[:1], X[:1].astype(">f4")
        file.create_group("name").attrs.update({"0": "ids:0", "1": np.bytes_("x")})

    assert_feeds(built(tmp_path, database("HDF5", "d.h5"), TWO), X[:1], IDS[:1])


@pytest.mark.parametrize("marked", [True, False])
def test_raw_hdf5_takes_type_and_shape_from_the_model(tmp_path, marked):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        for index in range(12):
            file[f"value/{index}/0"] = np.frombuffer(X[index].tobytes(), np.uint8)
        file["value"].attrs.update({"rawData": "0"} if marked else {})

    assert_feeds(built(tmp_path, database("HDF5", "d.h5"), ONE), X)


def test_an_hdf5_file_in_neither_layout_is_told_both(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file["train/images"] = X

    assert "/value/<sample>/<input>" in refusal(tmp_path, database("HDF5", "d.h5"))


@pytest.fixture
def raws(tmp_path):
    for folder in ("my raws", "joined"):
        (tmp_path / folder).mkdir()
    for index in range(12):
        for name, array in (("x", X), ("i", IDS), ("my raws/x", X)):
            array[index].tofile(tmp_path / f"{name}{index}.raw")
        (tmp_path / "joined" / f"{index}.bin").write_bytes(X[index].tobytes() + IDS[index].tobytes())
    return tmp_path


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("#layer\n%tensor\n", "ids:0:=i{0}.raw x:=my raws/x{0}.raw"),
        ("", "x{0}.raw i{0}.raw"),
        ("\N{BYTE ORDER MARK}", '"my raws\\x{0}.raw"  i{0}.raw \r'),
        ("", "joined/{0}.bin"),
    ],
)
def test_every_form_of_list_gives_the_same_tensors(raws, head, line):
    (raws / "list.txt").write_bytes((head + "".join(line.format(index) + "\n" for index in range(12))).encode())

    assert_feeds(built(raws, database("RawList", "list.txt"), TWO), X, IDS)


def test_a_directory_holds_joined_inputs(raws):
    (raws / "joined" / ".DS_Store").write_text("litter")

    assert_feeds(built(raws, database("RawList", "joined"), TWO), X, IDS)


def test_raw_bytes_may_be_big_endian_and_channels_last(tmp_path):
    (tmp_path / "d").mkdir()
    image = X[:4].reshape(1, 4, 2, 3)
    image.transpose(0, 2, 3, 1).astype(">f4").tofile(tmp_path / "d" / "0.raw")

    stimuli = built(tmp_path, database("RawList", "d", "ByteOrder=Big\nChannelsLast=1"), {"x": Spec(image.shape)})

    assert_feeds(stimuli, image)


@pytest.mark.parametrize(
    ("line", "inputs", "fault"),
    [
        ("i0.raw", ONE, "holds 32 bytes for x, but 1x2x3 float32 takes 24"),
        ("x0.raw", TWO, "the inputs joined take 56"),
        ("x:=x0.raw ids:=i0.raw", TWO, "list.txt:1 names the unknown input ids"),
        ("x99.raw", ONE, "x99.raw: No such file"),
        ("x0.raw", None, "raw bytes have no shape or type"),
    ],
)
def test_raw_files_that_do_not_fit_are_refused(raws, line, inputs, fault):
    (raws / "list.txt").write_text(line)

    assert fault in refusal(raws, database("RawList", "list.txt"), inputs)


def test_a_name_in_another_case_or_without_its_port_still_finds_its_input(tmp_path):
    np.savez(tmp_path / "d.npz", Right=X + 1, Left=X)

    assert_feeds(built(tmp_path, database("NPZ", "d.npz"), {"left:0": ONE["x"], "right:0": ONE["x"]}), X, X + 1)


def test_named_arrays_that_go_in_order_are_told(tmp_path, caplog):
    np.savez(tmp_path / "d.npz", audio=X, tokens=IDS)

    built(tmp_path, database("NPZ", "d.npz"), TWO)

    assert "audio feeds x, tokens feeds ids:0" in caplog.text


@pytest.mark.parametrize(("type", "name"), [("NPZ", "d.npz"), ("HDF5", "d.h5")])
def test_plain_arrays_take_their_labels_from_label_array(tmp_path, type, name):
    arrays = {"features": X, "y": np.arange(12) // 6}
    np.savez(tmp_path / "d.npz", **arrays)
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update(arrays)

    stimuli = built(tmp_path, database(type, name, "LabelArray=y"), ONE)

    assert_feeds(stimuli, X)
    assert [item.label for item in stimuli.items(Split.TEST)] == arrays["y"].tolist()
    assert "name it with LabelArray" in refusal(tmp_path, database(type, name), ONE)
    assert "has no array z" in refusal(tmp_path, database(type, name, "LabelArray=z"), ONE)


def test_a_stacked_test_case_feeds_a_model_with_a_fixed_batch(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file["value/0"] = X

    assert_feeds(built(tmp_path, database("HDF5", "d.h5"), {"x": Spec((5, 2, 3))}), X)


def test_an_archive_for_each_sample_may_hold_its_label(tmp_path):
    (tmp_path / "d").mkdir()
    for index, sample in enumerate(X):
        np.savez(tmp_path / "d" / f"{index}.npz", features=sample, labels=index // 6)

    stimuli = built(tmp_path, database("NPZ", "d"), ONE)

    assert_feeds(stimuli, X)
    assert [item.label for item in stimuli.items(Split.TEST)] == [0] * 6 + [1] * 6
