import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.transforms.borders import Border
from pipeline.data.transforms.content_crops import CentroidCrop, Trim
from pipeline.data.transforms.geometry import Flip, PadCrop, Rescale, Reshape, SliceExtraction
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SizeError
from tests.data.transforms.helpers import run, run_audio

IMAGE = np.arange(24, dtype=np.uint8).reshape(3, 4, 2)


def test_halving_a_signal_averages_each_pair():
    assert run_audio([1, 3, 10, 20], Rescale(width=2, height=1)).tolist() == [2, 15]


def test_the_deciding_side_reaches_its_size_exactly():
    for side in range(200, 700):
        cover = Rescale(width=256, height=256, keep_aspect_ratio=True, resize_to_fit=False)
        assert cover.output_spec(Spec((side, 2 * side, 3), "uint8")).shape == (256, 512, 3)


@pytest.mark.parametrize("border", ["Constant", "Replicate", "Reflect", "Wrap", "MinusOneReflect"])
@given(rows=st.integers(0, 9), columns=st.integers(0, 9))
def test_padding_is_opencvs_with_the_odd_value_first(border, rows, columns):
    import cv2

    flag = getattr(cv2, "BORDER_REFLECT_101" if border == "MinusOneReflect" else f"BORDER_{border.upper()}")
    expected = cv2.copyMakeBorder(
        IMAGE, rows - rows // 2, rows // 2, columns - columns // 2, columns // 2, flag, value=7
    )
    step = PadCrop(width=columns, height=rows, additive=True, border_type=f"{border}Border", border_value=(7,))
    np.testing.assert_array_equal(run(IMAGE, step), expected)


def test_an_odd_crop_takes_the_extra_value_from_the_end():
    assert run_audio([1, 2, 3, 4, 5], PadCrop(width=2, height=1)).tolist() == [2, 3]


def test_padding_after_a_crop_never_reads_what_was_cropped_off():
    steps = PadCrop(width=3, height=1), PadCrop(width=5, height=1, border_type=Border.MEAN)
    assert run_audio([99, 1, 2, 6, 99], *steps).tolist() == [3, 1, 2, 6, 3]


def test_a_crop_can_be_reshaped():
    assert run(IMAGE, PadCrop(width=2, height=3), Reshape(nb_rows=1, nb_channels=1)).ravel()[3:6].tolist() == [
        5,
        10,
        11,
    ]


def test_an_overrunning_slice_mirrors_its_own_piece():
    step = SliceExtraction(width=4, height=0, offset_x=3, allow_padding=True)
    assert run_audio([1, 2, 3, 4, 5], step).tolist() == [4, 5, 4, 5]


def test_flips_reverse_their_own_axis():
    np.testing.assert_array_equal(run(IMAGE, Flip(horizontal_flip=True)), np.fliplr(IMAGE))
    np.testing.assert_array_equal(run(IMAGE, Flip(vertical_flip=True)), np.flipud(IMAGE))


@pytest.mark.parametrize("method", ["Discretize", "Reduce"])
def test_trim_keeps_the_object_without_its_specks_and_rim(method):
    image = np.full((12, 14, 1), 250, np.uint8)
    image[1, 1], image[3:9, 4:12] = 0, 10
    assert run(image, Trim(nb_levels=2, method=method)).shape == (4, 6, 1)


def test_centroid_crop_centres_the_mass():
    assert run_audio([0, 0, 0, 0, 1, 5, 1], CentroidCrop(axis=0)).tolist() == [0, 1, 5, 1]


@pytest.mark.parametrize(
    ("frame", "step", "key", "message"),
    [
        (IMAGE, SliceExtraction(width=3, height=1, offset_x=2), "Width", "set Width to 2 or less"),
        (IMAGE, SliceExtraction(width=1, height=1, offset_y=3, allow_padding=True), "OffsetY", "lies outside"),
        (IMAGE, Reshape(nb_rows=5), "NbRows", "24 values of 3x4x2 do not divide"),
        (IMAGE, Reshape(nb_rows=2, nb_cols=5), "NbCols", "set NbCols=6"),
        (IMAGE, PadCrop(width=0, height=2), "Width", "empty result"),
        (IMAGE, Rescale(width=10**6, height=10**6), "Width", "over the limit"),
        (IMAGE[:1], Rescale(width=2, height=2, keep_aspect_ratio=True), "KeepAspectRatio", "empty result"),
        (np.zeros((4, 4, 1), np.uint8), Trim(nb_levels=2), "NbLevels", "nothing differs"),
        (np.zeros((4, 4, 1), np.uint8), CentroidCrop(), "Axis", "blank"),
    ],
)
def test_an_impossible_size_names_its_key(frame, step, key, message):
    with pytest.raises(SizeError, match=message) as caught:
        run(frame, step)
    assert caught.value.key == key
