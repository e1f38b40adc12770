"""Labels, sets and photos are right by default, and as in N2D2 under Convention=N2D2."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from pipeline.data.stimuli import Split
from tests.data.helpers import FOLDER, built, counts, loaded, names, picture, refusal, sound, words

N2D2 = "Convention=N2D2\n"


def ids(stimuli):
    return {item.name.partition("/")[0]: item.label for item in stimuli.items(Split.TEST)}


def test_a_stray_file_is_left_out_with_a_notice(tmp_path, caplog):
    words(tmp_path, down=1, go=1)
    sound(tmp_path / "data" / "test.wav")

    assert ids(built(tmp_path, FOLDER)) == {"down": 0, "go": 1}
    assert "left out: test.wav" in caplog.text


def test_a_stray_file_between_levels_of_labels_is_left_out(tmp_path):
    words(tmp_path, **{"a": 1, "a/x": 1, "a/y": 1, "b": 1})

    assert built(tmp_path, FOLDER + "Depth=2\nLabelDepth=2").labels == ("/a/x", "/a/y", "/b")


def test_most_of_the_files_are_no_strays(tmp_path):
    words(tmp_path, **{".": 3, "old": 1})

    assert "Depth=0" in refusal(tmp_path, FOLDER)


@pytest.mark.parametrize("content", [None, "notes.txt", ".DS_Store"])
def test_an_empty_label_folder_is_refused_with_both_ways_out(tmp_path, content):
    words(tmp_path, go=1, up=1)
    (tmp_path / "data" / "no").mkdir()
    if content:
        (tmp_path / "data" / "no" / content).write_text("to do")

    message = refusal(tmp_path, FOLDER)

    assert all(part in message for part in ("no stimuli: no", "put at least one file", "IgnoreMasks=*/no"))
    assert built(tmp_path, FOLDER + "IgnoreMasks=*/no").labels == ("/go", "/up")


def test_folders_of_arrays_have_no_strays_or_empty_labels_either(tmp_path):
    for name in ("a/0", "c/0", "mean"):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "data" / name, np.ones(2))
    text = FOLDER.replace("DIR", "NPZ")

    assert names(built(tmp_path, text)) == ["a/0.npy", "c/0.npy"]
    (tmp_path / "data" / "b").mkdir()
    assert "no stimuli: b" in refusal(tmp_path, text)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", {"0": 0, "2": 2, "10": 10}),
        ("", {"00": 0, "01": 1, "03": 3}),
        ("", {"000": 0, "180": 1}),
        (N2D2, {"0": 0, "10": 1, "2": 2}),
    ],
)
def test_numbered_folders_are_their_own_ids(tmp_path, keys, expected):
    words(tmp_path, **dict.fromkeys(expected, 1))

    assert ids(built(tmp_path, FOLDER + keys)) == expected


@pytest.mark.parametrize(("keys", "labels"), [("", ("/a", "/b", "/c")), (N2D2, ("/a", "/c", "/b"))])
def test_the_labels_of_all_sections_are_sorted_together(tmp_path, keys, labels):
    words(tmp_path, a=1, c=1)
    words(tmp_path / "more", b=1)

    assert built(tmp_path, FOLDER + keys + "LoadMore=more\n[more]\nDataPath=more/data\nLearn=0\n").labels == labels


@pytest.mark.parametrize(("keys", "calibrating"), [("", 4), (N2D2, 0), ("EquivLabelPartitioning=1", 0)])
def test_a_small_class_does_not_starve_the_others(tmp_path, keys, calibrating):
    words(tmp_path, down=10, go=10, no=2)

    assert counts(built(tmp_path, FOLDER + "Validation=0.2\n" + keys))[1] == calibrating


@pytest.mark.parametrize(
    ("keys", "fault"),
    [("IgnoreMasks=no", "write */no"), ("PerLabelPartitioning=0\nValidation=0.5", "Validation is a count")],
)
def test_a_key_that_would_do_nothing_is_refused(tmp_path, keys, fault):
    words(tmp_path, no=2, yes=2)

    assert fault in refusal(tmp_path, FOLDER + keys)


def test_a_data_sets_own_split_is_used_where_no_shares_are_given(tmp_path):
    words(tmp_path, yes=3)
    (tmp_path / "data" / "validation_list.txt").write_text("yes/00.wav")
    (tmp_path / "data" / "testing_list.txt").write_text("yes/01.wav")

    assert names(built(tmp_path, FOLDER)) == ["yes/01.wav"]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_photos_are_turned_as_pillow_turns_them(tmp_path, suffix, orientation):
    path, exif = tmp_path / "data" / f"x.{suffix}", Image.Exif()
    path.parent.mkdir()
    stored = Image.fromarray(np.kron(np.arange(6).reshape(2, 3) * 50, np.ones((8, 8))).astype(np.uint8)).convert("RGB")
    exif[0x0112] = orientation
    stored.save(path, exif=exif, **({} if suffix == "tif" else {"quality": 100, "lossless": True}))
    stored.info["exif"] = exif.tobytes()
    upright = np.asarray(ImageOps.exif_transpose(stored)).transpose(2, 0, 1) / 255

    stimuli = built(tmp_path, FOLDER)

    assert stimuli.specs[0].shape == upright.shape
    np.testing.assert_allclose(loaded(stimuli)[0], upright, atol=0.01)
    if suffix != "tif":  # OpenCV, and so N2D2, turns these itself.
        n2d2 = built(tmp_path, FOLDER + N2D2)
        np.testing.assert_allclose(loaded(n2d2)[0][0], np.asarray(stored)[..., 0] / 255, atol=0.01)
        assert n2d2.settings_key() != stimuli.settings_key()


def test_one_deep_image_does_not_change_the_range_of_the_others(tmp_path):
    for name, dtype in (("a", np.uint16), ("b", np.uint8), ("c", np.uint8)):
        picture(tmp_path / "data" / f"{name}.png", np.ones((2, 2), dtype))

    assert built(tmp_path, FOLDER).steps[0].spec.dtype == "uint8"
