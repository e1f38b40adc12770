"""Models that take pixels and PCM as they are, fed from folders."""

import numpy as np
import onnx
import pytest
import soundfile
from PIL import Image

from tests.recipes import CELL, desk_fixture, parse_model  # noqa: F401

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (4, 6, 3)).astype(np.uint8)
PCM = np.array([-32768, -1, 0, 1, 32767, 1234, -20000, 7], np.int16)
DATABASE = "[database]\nType=DIR_Database\nDataPath=data\nLearn=0\nValidation=0.5\n[sp]\n"
RGB = "Size=6 4 3\nLayout=HWC\n[sp.Transformation]\nType=ColorSpaceTransformation\nColorSpace=RGB\n"


def project(desk, kind, sizes, write, keys):
    (desk.folder / "data/a").mkdir(parents=True)
    for index in range(4):
        write(desk.folder / f"data/a/{index}")
    body = "{ f = Cast<to=1>(x) r = Flatten(f) y = MatMul(r, w) }"
    graph = f"net ({kind}[N,{','.join(map(str, sizes))}] x) => (float[N,2] y) {body}"
    desk.save(parse_model(graph, w=RNG.normal(size=(np.prod(sizes), 2)).astype(np.float32)))
    desk.write(DATABASE + keys + CELL)


def images(desk, keys=RGB):
    project(desk, "uint8", (4, 6, 3), lambda path: Image.fromarray(PIXELS).save(path.with_suffix(".png")), keys)


def clips(desk, keys="", subtype="PCM_16"):
    project(
        desk, "int16", (8,), lambda path: soundfile.write(path.with_suffix(".wav"), PCM / 32768, 8000, subtype), keys
    )


def assert_fed(desk, expected):
    checked = desk.check()
    stimuli = checked.stimuli
    fed = checked.feeds(stimuli.load(stimuli.scoring_items()[0], stimuli.scoring_split))["x"]
    np.testing.assert_array_equal(fed, expected[None], strict=True)


def test_pixels_are_fed_as_they_are_and_the_export_takes_them(desk):
    images(desk)
    assert_fed(desk, PIXELS)
    assert desk.quantini("run", "r.ini", "--out", "out").status == 0
    assert onnx.load("out/onnx/model.onnx").graph.input == onnx.load("model.onnx").graph.input


@pytest.mark.parametrize(
    ("keys", "subtype"), [("", "PCM_16"), ("", "PCM_24"), ("", "FLOAT"), ("SampleRange=Integer\n", "PCM_16")]
)
def test_recordings_are_fed_as_16_bit_pcm(desk, keys, subtype):
    clips(desk, keys, subtype)
    assert_fed(desk, PCM)


@pytest.mark.parametrize(("make", "expected"), [(images, PIXELS), (clips, PCM)])
def test_init_adds_no_scaling(desk, make, expected):
    make(desk)
    drafted = desk.quantini("init", "model.onnx", "data")
    assert drafted.status == 0
    desk.write(drafted.out)
    assert_fed(desk, expected)


@pytest.mark.parametrize(
    ("make", "keys", "change", "clause"),
    [
        (images, RGB, "Divides\nFirstValue=255", "not whole numbers"),
        (images, RGB, "Minus\nFirstValue=128", "values run from -1"),
        (clips, "", "Multiplies\nFirstValue=32768", "samples reach 32768"),
    ],
)
def test_steps_that_scale_for_a_float_model_fail_the_check(desk, make, keys, change, clause):
    make(desk, f"{keys}[sp.Transformation-scale]\nType=RangeAffineTransformation\nFirstOperator={change}\n")
    assert clause in desk.problem().message
