import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.provider.loader import fit
from pipeline.data.stimuli import Split
from pipeline.support.errors import DataError
from tests.data.helpers import FOLDER, built, loaded, picture, refusal, sound, step, tone, words

HALVE = step("TransformationRescale", "Rescale", Width=80, Height=1)
PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)


def affine(name, operator, value, **keys):
    return step(name, "RangeAffine", FirstOperator=operator, FirstValue=value, **keys)


@pytest.fixture
def clips(tmp_path):
    words(tmp_path, no=4, yes=4)
    return tmp_path


@pytest.fixture
def image(tmp_path):
    picture(tmp_path / "data" / "x.png", PIXELS)
    return tmp_path


def test_the_size_of_the_files_in_place_of_the_final_size_is_explained(clips):
    lines = refusal(clips, FOLDER + "[sp]\nSize=160 1 1\n" + HALVE).replace(f"{clips}/", "").splitlines()

    assert lines == [
        "recipe.ini:7: [sp] Size=160 1 1 is the size after the transformations, but they give 80 1 1",
        "    7 | Size=160 1 1",
        "  read from no/00.wav and 7 more: 160 samples at 16000 Hz, 1 channel",
        "  after [sp.TransformationRescale] Width=80 (recipe.ini:10): 80 samples at 8000 Hz, 1 channel",
        "  the declared size is that of the files, before the transformations",
        "  fix: set Size=80 1 1 if that is what the model takes, or make the transformations end at Width=160 and "
        "Height=1",
    ]


def test_each_step_reports_its_size_and_rate(clips):
    sound(clips / "data" / "no" / "short.wav", tone(100))

    stimuli = built(clips, FOLDER + "[sp]\nSize=80 1 1\n" + step("Transformation", "FixLength", Length=80))

    assert [(each.section, str(each.spec)) for each in stimuli.steps] == [
        ("database", "1x?x1 float32 at 16000 Hz"),
        ("sp.Transformation", "1x80x1 float32 at 16000 Hz"),
        ("sp", "1x1x80 float32 at 16000 Hz"),
    ]


def test_one_odd_file_is_named(clips):
    sound(clips / "data" / "no" / "short.wav", tone(100))

    message = refusal(clips, FOLDER + "[sp]\nSize=160 1 1")

    assert "read from no/short.wav: 100 samples" in message
    assert "8 of the 9 stimuli do fit" in message


@pytest.mark.parametrize(("samples", "rate", "fault"), [(100, 16000, "Size=160 1 1"), (160, 8000, "8000 Hz")])
def test_a_file_that_changes_after_the_check_is_caught_when_read(clips, samples, rate, fault):
    stimuli = built(clips, FOLDER + "[sp]\nSize=160 1 1")
    sound(clips / "data" / "yes" / "01.wav", tone(samples), rate)

    with pytest.raises(DataError, match=f"yes/01.wav.*{fault}"):
        loaded(stimuli)


def test_a_step_that_cannot_take_its_input_is_told_where_that_came_from(clips):
    message = refusal(clips, FOLDER + "[sp]\n" + HALVE + step("Transformation-2", "Apodization", Size=160))

    assert "recipe.ini:13: [sp.Transformation-2]" in message
    assert "after [sp.TransformationRescale] Width=80" in message


def test_a_step_whose_result_would_fill_the_memory_is_refused_by_the_check(clips):
    assert "above the limit" in refusal(
        clips, FOLDER + "[sp]\nSampleRange=Integer\n" + step("Transformation", "Rescale", Width=16000, Height=16000)
    )


def test_faults_in_data_provider_and_steps_come_together(tmp_path):
    message = refusal(tmp_path, FOLDER + "[sp]\nSizeX=3\n" + step("Transformation", "Rescale", Width=3))

    assert all(fault in message for fault in ("does not exist", "SizeX needs SizeY", "Height is required"))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("Size=4 2 3", PIXELS.transpose(2, 0, 1)),
        ("Shape=3 2 4", PIXELS.transpose(2, 0, 1)),
        ("Shape=2 -1 3\nLayout=HWC", PIXELS),
        ("Shape=1 2 4 3\nLayout=hwc", PIXELS[None]),
        ("Size=4 2 3\nLayout=HWC", PIXELS),
    ],
)
def test_size_shape_and_layout_order_the_axes(image, keys, expected):
    (actual,) = loaded(built(image, FOLDER + f"[sp]\n{keys}"))

    np.testing.assert_allclose(actual, expected.astype(np.float32) / 255, strict=True)
    assert actual.flags.c_contiguous


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ("Shape=2 4 3", "set Layout=HWC"),
        ("Size=3 2 4", "the order is columns, rows, channels"),
        ("SizeX=8\nSizeY=8\nNbChannels=3", "RescaleTransformation with Width=8 and Height=8"),
        ("Shape=24", "set Shape=3 2 4"),
        ("Size=4 2 3\nShape=3 2 4", "keep one of them"),
    ],
)
def test_a_wrong_declaration_gets_its_own_fix(image, keys, fix):
    assert fix in refusal(image, FOLDER + f"[sp]\n{keys}")


def test_with_no_size_recordings_keep_their_lengths(tmp_path):
    for length in (100, 200):
        sound(tmp_path / "data" / f"{length}.wav", tone(length))

    stimuli = built(tmp_path, FOLDER)

    assert stimuli.specs[0].shape == (1, 1, None)
    assert [clip.shape for clip in loaded(stimuli)] == [(1, 1, 100), (1, 1, 200)]


@given(st.lists(st.integers(1, 3), max_size=4), st.lists(st.integers(1, 3), max_size=4))
def test_shapes_fit_exactly_when_they_differ_by_axes_of_one(shape, wanted):
    same = [size for size in shape if size > 1] == [size for size in wanted if size > 1]

    assert fit(tuple(shape), tuple(wanted)) == (tuple(wanted) if same else None)


@pytest.mark.parametrize(
    ("shape", "wanted", "expected"),
    [
        ((1, 1, 7), (None,), (7,)),
        ((1, 1, None), (1, None), (1, None)),
        ((1, 1, 7), (None, 1), (7, 1)),
        ((1, 5, 40), (None, 40), (5, 40)),
        ((1, 1, 40), (None, 40), (1, 40)),
        ((1, 1, 7), (None, None, 1), (1, 7, 1)),
        ((1, 5, 40), (None, 41), None),
        ((1, None, 40), (None,), None),
    ],
)
def test_an_open_size_takes_what_is_there(shape, wanted, expected):
    assert fit(shape, wanted) == expected


def test_quantization_levels_round_the_stimulus(image):
    text = FOLDER + "[sp]\nConfigSection=c\n[c]\nQuantizationLevels=3\nQuantizationMax=0.08"

    (actual,) = loaded(built(image, text))

    np.testing.assert_array_equal(actual, np.digitize(PIXELS.transpose(2, 0, 1) / 255, [0.02, 0.06]) / 2)


@pytest.mark.parametrize(
    ("keys", "operator", "value", "refused"),
    [
        ("", "Divides", 32768, True),
        ("", "Multiplies", 3.05e-5, True),
        ("", "Divides", 128, True),
        ("", "Divides", 2, False),
        ("SampleRange=Unit", "Divides", 128, False),
        ("", "Minus", 32768, False),
        ("SampleRange=Integer", "Divides", 32768, False),
    ],
)
def test_scaling_unit_range_audio_again_is_refused(clips, keys, operator, value, refused):
    text = FOLDER + f"[sp]\n{keys}\n" + affine("Transformation", operator, value)

    assert "SampleRange=Integer" in refusal(clips, text) if refused else loaded(built(clips, text))


def test_each_set_gets_its_own_steps(clips):
    text = FOLDER + "Validation=0.5\n[sp]\n" + affine("Transformation", "Multiplies", 0, ApplyTo="NoTest")

    stimuli = built(clips, text)

    assert not np.any(loaded(stimuli, Split.VALIDATION))
    assert np.any(loaded(stimuli, Split.TEST))


def test_augmentation_is_accepted_for_learn_alone_and_never_run(clips):
    text = FOLDER.replace("Learn=0", "Learn=0.5") + "[sp]\nSize=80 1 1\n" + HALVE + "ApplyTo=NoLearn\n"
    text += step("OnTheFlyTransformation", "RandomResizeCrop", Width=80, Height=1)

    stimuli = built(clips, text + "ApplyTo=LearnOnly")

    assert loaded(stimuli, Split.LEARN)[0].shape == (1, 1, 80)
    assert "set ApplyTo=LearnOnly" in refusal(clips, text)


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        (step("ChannelTransformation", "Flip"), "ends with 3 planes"),
        (step("ChannelTransformation", "Flip", Channel=0), "there is no channel 0"),
        (step("Transformation", "Flip", Channel=0), "only a ChannelTransformation"),
    ],
)
def test_misused_channels_are_refused(image, steps, fault):
    assert fault in refusal(image, FOLDER + "[sp]\n" + steps)


def test_statistics_standardize_the_stimuli_of_their_set(clips):
    text = FOLDER + "Validation=0.5\n[sp]\n" + affine("Transformation-1", "Plus", 3)
    text += "[sp.StimuliData]\nApplyTo=ValidationOnly\n"
    borrowed = "[sp.StimuliData]_GlobalValue"
    text += affine("Transformation-2", "Minus", f"{borrowed}.mean", SecondOperator="Divides")
    text += f"SecondValue={borrowed}.stdDev"

    values = np.array(loaded(built(clips, text), Split.VALIDATION), np.float64)

    assert (values.mean(), values.std(ddof=1)) == pytest.approx((0, 1), abs=2e-5)


def test_statistics_of_integer_data_are_refused_or_scaled_as_in_n2d2(image, caplog):
    text = FOLDER + "[sp]\n[sp.StimuliData]\n" + affine("Transformation", "Plus", "[sp.StimuliData]_GlobalValue.maxVal")

    assert "the steps below get it unscaled" in refusal(image, text)
    text = text.replace("[sp]", "Convention=N2D2\n[sp]", 1)
    assert np.min(loaded(built(image, text))) == pytest.approx(23 / 255, rel=1e-5)
    assert "the steps below get it unscaled" in caplog.text


def test_the_mean_stimulus_can_be_subtracted(clips):
    text = FOLDER + "[sp]\n[sp.StimuliData]\nMeanData=1\n"
    text += step("Transformation", "Affine", FirstOperator="Minus", FirstValue="[sp.StimuliData]_MeanData")
    raw = np.array(loaded(built(clips, FOLDER)))

    np.testing.assert_allclose(loaded(built(clips, text)), raw - raw.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(
    ("shares", "calibrated", "scored", "held_out"),
    [
        ("Learn=0.5\nValidation=0.25", Split.VALIDATION, Split.TEST, True),
        ("Learn=0.5", Split.LEARN, Split.TEST, True),
        ("Learn=0", Split.TEST, Split.TEST, False),
        ("Learn=0.5\nValidation=0.5", Split.VALIDATION, Split.VALIDATION, False),
    ],
)
def test_calibration_and_scoring_fall_back(clips, shares, calibrated, scored, held_out):
    stimuli = built(clips, FOLDER.replace("Learn=0", shares))

    assert (stimuli.calibration_split, stimuli.scoring_split, stimuli.held_out) == (calibrated, scored, held_out)


def test_every_prefix_of_the_calibration_items_is_spread_over_the_labels(tmp_path):
    words(tmp_path, a=4, b=1, c=2)

    stimuli = built(tmp_path, FOLDER)

    assert [item.label for item in stimuli.calibration_items()] == [0, 1, 2, 0, 2, 0, 0]
    assert stimuli.calibration_items(3) == stimuli.calibration_items()[:3]


def test_keys_follow_content_and_not_place_or_batch_size(tmp_path):
    def keys(root, batch=1):
        subtract = step("Transformation", "Affine", FirstOperator="Minus", FirstValue="mean.png")
        stimuli = built(root, FOLDER + f"[sp]\nBatchSize={batch}\n" + subtract)
        return stimuli.settings_key(), stimuli.fingerprint(stimuli.items(Split.TEST)[0])

    for name in ("a/data/x.png", "a/mean.png"):
        picture(tmp_path / name, PIXELS)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    settings, content = keys(tmp_path / "a")

    assert keys(tmp_path / "b", batch=8) == (settings, content)
    for name in ("b/data/x.png", "b/mean.png"):
        picture(tmp_path / name, PIXELS + 1)
    assert not {settings, content} & set(keys(tmp_path / "b"))


def test_a_plug_in_database_needs_only_entries_and_read(tmp_path, monkeypatch):
    from pipeline.recipe.sections import registry

    monkeypatch.setitem(registry._TYPES, registry.Role.DATABASE, dict(registry._TYPES[registry.Role.DATABASE]))
    (tmp_path / "plugin.py").write_text(
        "import numpy as np\n"
        "from pipeline.data.database import Database, Entry\n"
        "from pipeline.recipe.sections.registry import section\n"
        "@section('Level_Database')\n"
        "class Levels(Database):\n"
        "    count: int\n"
        "    def entries(self):\n"
        "        return [Entry(f'level {n}', 'odd' if n % 2 else 'even', record=n) for n in range(self.count)]\n"
        "    def read(self, entry):\n"
        "        return np.full(160, entry.record / 8), 16000\n"
    )
    text = "[database]\nType=Level_Database\nCount=4\nValidation=0.5\nRandomPartitioning=0\n[sp]\nShape=80\n" + HALVE

    stimuli = built(tmp_path, text, plugins=[tmp_path / "plugin.py"])

    assert stimuli.labels == ("even", "odd")
    np.testing.assert_array_equal(loaded(stimuli), [[0.25] * 80, [0.375] * 80])
