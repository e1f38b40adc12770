import os

import numpy as np
import pytest

from pipeline.data.stimuli import Split
from tests.data.helpers import FOLDER, built, counts, loaded, names, picture, refusal, sound, tone, words


def test_labels_and_files_are_in_byte_order(tmp_path):
    for name in ("a/2.wav", "a/10.wav", "_/x.wav", "B/é.wav", "B/z.WAV"):
        sound(tmp_path / "data" / name)

    stimuli = built(tmp_path, FOLDER + "EquivLabelPartitioning=0\nValidExtensions=.WAV")

    assert stimuli.labels == ("/B", "/_", "/a")
    assert names(stimuli) == ["B/z.WAV", "B/é.wav", "_/x.wav", "a/10.wav", "a/2.wav"]


@pytest.mark.parametrize("extensions", ["", "ValidExtensions=wav"])
def test_litter_is_no_stimulus_and_shifts_no_label(tmp_path, extensions):
    words(tmp_path, no=2, yes=2)
    litter = ".DS_Store README.txt README LICENSE notes.csv no/._00.wav no/Thumbs.db no/00.txt yes/cover.jpg"
    for name in (*litter.split(), ".ipynb_checkpoints/a.wav", "__MACOSX/no/a.wav"):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_text("1 2 3")
    os.mkfifo(tmp_path / "data" / "no" / "pipe.wav")

    stimuli = built(tmp_path, FOLDER + extensions)

    assert stimuli.labels == ("/no", "/yes")
    assert names(stimuli) == ["no/00.wav", "no/01.wav", "yes/00.wav", "yes/01.wav"]


def test_a_folder_of_text_matrices_is_read_without_its_readme(tmp_path):
    (tmp_path / "data" / "a").mkdir(parents=True)
    (tmp_path / "data" / "a" / "m.txt").write_text("1 2 3\n4 5 6\n")
    (tmp_path / "data" / "Readme.txt").write_text("About this set")

    stimuli = built(tmp_path, FOLDER)

    assert stimuli.labels == ("/a",)
    np.testing.assert_array_equal(loaded(stimuli), [[[[1, 2, 3], [4, 5, 6]]]])


def test_a_flat_folder_is_unlabelled_and_still_divided(tmp_path):
    for index in range(5):
        sound(tmp_path / "data" / f"{index}.wav")

    stimuli = built(tmp_path, FOLDER + "Validation=0.2")

    assert (stimuli.labels, counts(stimuli)) == ((), (0, 1, 4))
    assert {item.label for item in stimuli.items(Split.TEST)} == {-1}


def test_under_n2d2s_convention_what_shifts_label_ids_is_warned_of(tmp_path, caplog):
    words(tmp_path, yes=1)
    sound(tmp_path / "data" / "stray.wav")
    (tmp_path / "data" / "no").mkdir()

    assert built(tmp_path, FOLDER + "Convention=N2D2").labels == ("", "/yes")
    assert "shift the others: stray.wav" in caplog.text
    assert "shifts the later ids: no" in caplog.text


def test_a_default_label_takes_the_first_id(tmp_path):
    words(tmp_path, no=1, yes=1)

    assert built(tmp_path, FOLDER + "DefaultLabel=/yes").labels == ("/yes", "/no")


@pytest.mark.parametrize("mask", ["*/no", "data/no", "*/n?/*.wav"])
def test_a_mask_matches_the_path_as_it_was_written(tmp_path, mask):
    words(tmp_path, no=1, yes=1)

    assert names(built(tmp_path, FOLDER + f"IgnoreMasks={mask}")) == ["yes/00.wav"]


def test_a_link_back_up_is_not_followed_for_ever(tmp_path):
    words(tmp_path, yes=1)
    (tmp_path / "data" / "yes" / "up").symlink_to(tmp_path / "data")

    assert names(built(tmp_path, FOLDER + "Depth=-1")) == ["yes/00.wav"]


@pytest.mark.parametrize(
    ("file", "keys", "expected"),
    [
        (None, "", ["recipe.ini:3", "does not exist"]),
        ("data/.keep", "", ["recipe.ini:3", "it is empty"]),
        ("data", "", ["is a file, not a folder"]),
        ("data/a/b/x.wav", "", ["Depth=1", "raise Depth"]),
        ("data/a/x.flac", "ValidExtensions=wav", ["recipe.ini:6", "set ValidExtensions=flac"]),
        ("data/a/x.wav", "ValidExtensions=wavv", ["did you mean wav"]),
        ("data/a/x.npy", "", ["NPZ_Database"]),
        ("data/a/x.wav", "Validation=20", ["recipe.ini:6", "add up to 20"]),
    ],
)
def test_a_folder_that_gives_nothing_says_why(tmp_path, file, keys, expected):
    if file:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()

    message = refusal(tmp_path, FOLDER + keys)

    assert [words for words in expected if words not in message] == []


def test_load_more_inherits_masks_and_cannot_loop(tmp_path):
    words(tmp_path, no=1, noise=1)
    for name in ("no/a.wav", "noise/a.wav"):
        sound(tmp_path / "more" / name)
    text = FOLDER + "IgnoreMasks=*/noise\nLoadMore=more\n[more]\nDataPath=more\n"

    assert names(built(tmp_path, text)) == ["no/00.wav", "../more/no/a.wav"]
    assert "[more] is already loaded" in refusal(tmp_path, text + "LoadMore=more")


def test_speech_commands_lists_set_the_split(tmp_path):
    words(tmp_path, no=3, yes=3)
    (tmp_path / "data" / "validation_list.txt").write_text("no/01.wav\r\nyes\\00.wav\r\n", encoding="utf-16")
    (tmp_path / "data" / "testing_list.txt").write_text("./yes/02.wav\n\n")
    text = FOLDER + "ValidationList=data/validation_list.txt\nTestList=testing_list.txt"

    stimuli = built(tmp_path, text)

    assert [names(stimuli, split) for split in Split] == [
        ["no/00.wav", "no/02.wav", "yes/01.wav"],
        ["no/01.wav", "yes/00.wav"],
        ["yes/02.wav"],
    ]
    (tmp_path / "data" / "testing_list.txt").write_text("no/01.wav")
    assert "both lists name no/01.wav" in refusal(tmp_path, text)


def test_a_speaker_in_the_file_name_stays_in_one_set(tmp_path):
    for name in (f"{word}/{who}_nohash_{take}.wav" for word in ("no", "yes") for who in "abcd" for take in range(2)):
        sound(tmp_path / "data" / name)

    stimuli = built(tmp_path, FOLDER + "Validation=0.25\nGroupPattern=(.+)_nohash_")

    validation, test = ({name.split("/")[1][0] for name in names(stimuli, split)} for split in list(Split)[1:])
    assert (len(validation), len(test), validation & test) == (1, 3, set())


@pytest.mark.parametrize(
    ("keys", "starts"), [("", [0, 160]), ("WindowHop=0.005", [0, 80, 160, 240]), ("WindowTail=Pad", [0, 160, 320])]
)
def test_a_recording_is_cut_into_windows(tmp_path, keys, starts):
    signal = tone(400).astype(np.float32)
    sound(tmp_path / "data" / "long.wav", signal, subtype="FLOAT")

    stimuli = built(tmp_path, FOLDER + f"WindowDuration=0.01\n{keys}\n[sp]\nSize=160 1 1")

    padded = np.pad(signal, (0, 160))
    np.testing.assert_array_equal(np.squeeze(loaded(stimuli)), [padded[start : start + 160] for start in starts])
    assert len({stimuli.fingerprint(item) for item in stimuli.items(Split.TEST)}) == len(starts)


def test_windows_of_a_recording_stay_in_one_set_and_take_turns_in_calibration(tmp_path):
    for index, length in enumerate((480, 320, 50, 480)):
        sound(tmp_path / "data" / f"{index}.wav", tone(length))

    stimuli = built(tmp_path, FOLDER + "Validation=0.5\nWindowDuration=0.01\n[sp]\nSize=160 1 1")

    assert [item.name for item in stimuli.calibration_items(3)] == ["0.wav@0s", "1.wav@0s", "0.wav@0.01s"]
    assert names(stimuli) == ["2.wav@0s", "3.wav@0s", "3.wav@0.01s", "3.wav@0.02s"]
    assert not loaded(stimuli)[0][..., 50:].any()


def test_sibling_files_are_stacked_as_channels(tmp_path):
    for name, value in (("a_r", 255), ("a_g", 51), ("b_r", 102)):
        picture(tmp_path / "data" / f"{name}.png", np.full((1, 1), value, np.uint8))

    stimuli = built(tmp_path, FOLDER + "MultiChannelMatch=(.*)_r.png\nMultiChannelReplace=$1_r.png $1_g.png")

    np.testing.assert_allclose(np.squeeze(loaded(stimuli)), [[1, 0.2], [0.4, 0]])
