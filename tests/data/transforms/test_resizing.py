"""The image steps against the libraries that they imitate, and where every geometry step takes a box."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pipeline.data.provider.chain import Chain, StepError
from pipeline.support.errors import SectionError
from tests.data.transforms.helpers import run, spec_of
from tests.data.transforms.test_sections import make

SIDES = st.integers(20, 90)


def photo(rows, columns):
    return np.random.default_rng(0).integers(0, 256, (rows, columns, 3), np.uint8)


@pytest.mark.parametrize("name", ["Bilinear", "Bicubic", "Lanczos", "Nearest"])
@pytest.mark.parametrize("size", [(17, 23), (90, 70)])
def test_pillows_methods_equal_pillows(name, size):
    image, step = photo(50, 61), make("Resize", Width=size[0], Height=size[1], Interpolation=f"Pillow{name}")
    np.testing.assert_array_equal(run(image, step), Image.fromarray(image).resize(size, Image.Resampling[name.upper()]))


@pytest.mark.parametrize("name", ["Linear", "Cubic", "Area", "Nearest"])
def test_opencvs_methods_equal_opencvs(name):
    image, step = photo(50, 61), make("Resize", Width=17, Height=23, Interpolation=name)
    expected = cv2.resize(image, (17, 23), interpolation=getattr(cv2, f"INTER_{name.upper()}"))
    np.testing.assert_array_equal(run(image, step), expected)


@pytest.mark.parametrize(
    ("keys", "given", "wanted"),
    [
        ({"ShortSide": 256}, (375, 500), (256, 341)),
        ({"ShortSide": 256}, (500, 333), (384, 256)),
        ({"ShortSide": 800, "LongSide": 1333}, (300, 640), (625, 1333)),
        ({"LongSide": 512}, (333, 500), (341, 512)),
        ({"MultipleOf": 32}, (333, 500), (320, 512)),
        ({"MultipleOf": 32, "Rounding": "Up"}, (333, 10), (352, 32)),
        ({"ShortSide": 100, "MultipleOf": 32, "Rounding": "Down"}, (200, 300), (96, 128)),
    ],
)
def test_sizes_in_proportion(keys, given, wanted):
    assert run(photo(*given), make("Resize", **keys)).shape[:2] == wanted


@pytest.mark.parametrize(
    ("keys", "given", "inner", "top_left", "size"),
    [
        ({}, (333, 500), (426, 640), (107, 0), (640, 640)),
        ({}, (500, 334), (640, 428), (0, 106), (640, 640)),
        ({}, (332, 500), (425, 640), (107, 0), (640, 640)),
        ({"MultipleOf": 32}, (332, 500), (425, 640), (11, 0), (448, 640)),
        ({"Centred": False}, (332, 500), (425, 640), (0, 0), (640, 640)),
        ({"ScaleUp": False}, (333, 500), (333, 500), (153, 70), (640, 640)),
    ],
)
def test_the_letterbox_rounds_as_yolos_does(keys, given, inner, top_left, size):
    image, expected = photo(*given), np.full((*size, 3), 114, np.uint8)
    expected[top_left[0] :, top_left[1] :][: inner[0], : inner[1]] = cv2.resize(image, inner[::-1])
    np.testing.assert_array_equal(run(image, make("Letterbox", Width=640, Height=640, **keys)), expected)


def test_the_centre_crop_rounds_half_to_even():
    image = photo(7, 9)
    np.testing.assert_array_equal(run(image, make("CenterCrop", Width=4, Height=4)), image[2:6, 2:6])


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("Resize", {}),
        ("Resize", {"Width": 3}),
        ("Resize", {"Width": 3, "Height": 3, "ShortSide": 3}),
        ("Letterbox", {}),
        ("Letterbox", {"Width": 100, "Height": 96, "MultipleOf": 32}),
    ],
)
def test_keys_that_give_no_one_size_are_refused(name, keys):
    with pytest.raises(SectionError):
        make(name, **keys)


def chain(*steps):
    return Chain(tuple(SimpleNamespace(config=step, name=step.TYPE) for step in steps))


ZEROS = {"BorderType": "ConstantBorder"}
MOVES = [
    make("Rescale", Width=150, Height=131),
    make("Resize", ShortSide=120, MultipleOf=8, Interpolation="PillowBilinear"),
    make("Letterbox", Width=160, Height=140, BorderValue=0),
    make("PadCrop", Width=171, Height=150, **ZEROS),
    make("PadCrop", Width=3, Height=6, AdditiveWH=True, **ZEROS),
    make("SliceExtraction", Width=0, Height=0, OffsetX=3, OffsetY=1, AllowPadding=True, **ZEROS),
    make("Flip", HorizontalFlip=True),
    make("Flip", VerticalFlip=True),
    make("CenterCrop", Width=175, Height=160),
    make("CentroidCrop"),
]


@given(SIDES, SIDES, st.lists(st.sampled_from(MOVES), min_size=1, max_size=2))
def test_a_box_follows_its_pixels(rows, columns, steps):
    image = np.zeros((rows, columns, 1), np.uint8)
    image[5:12, 6:16] = 255

    placement = chain(*steps).place(spec_of(image), lambda: image)

    result = run(image, *steps)[..., 0]
    down, across = np.nonzero(result > 127)
    found = np.array([across.min(), down.min(), across.max() + 1, down.max() + 1])
    assert placement.size == result.shape[::-1]
    wanted = placement.clipped(np.array([6, 5, 16, 12]))
    assert placement.move.undo(found)[0] == pytest.approx(wanted, abs=1 / min(1, *np.abs(placement.move.scale)))


def test_what_a_crop_cut_stays_cut_after_padding():
    steps = chain(make("CenterCrop", Width=10, Height=20), make("Letterbox", Width=80, Height=80))
    assert steps.place(spec_of(photo(20, 30)), None).visible == (10, 0, 20, 20)


def test_boxes_cannot_follow_a_reshape():
    with pytest.raises(StepError):
        chain(make("Reshape", NbRows=10)).place(spec_of(photo(20, 30)), None)
