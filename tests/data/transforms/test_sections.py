"""Promises that hold for every transformation, and the notices about N2D2's quirks."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.transforms import sections  # noqa: F401  Declares the types.
from pipeline.recipe.sections.registry import Role, section_types
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SectionError, SizeError
from tests.data.transforms.helpers import run, spec_of


def make(name, **keys):
    return section_types(Role.TRANSFORMATION)[f"{name}Transformation"](**keys)


STEPS = [
    make("Rescale", Width=5, Height=3),
    make("Rescale", Width=5, Height=4, KeepAspectRatio=True),
    make("Resize", ShortSide=4, Interpolation="Area"),
    make("Resize", MultipleOf=4, Interpolation="PillowBicubic"),
    make("Letterbox", Width=8, Height=4),
    make("Letterbox", MultipleOf=4),
    make("CenterCrop", Width=5, Height=3),
    make("PadCrop", Width=5, Height=3),
    make("PadCrop", Width=1, Height=2, AdditiveWH=True, BorderType="MeanBorder"),
    make("RangeAffine", FirstOperator="Minus", FirstValue=(1, 2, 3)),
    make("RangeClipping", RangeMin=2),
    make("ColorSpace", ColorSpace="RGB"),
    make("ColorSpace", ColorSpace="YCrCb"),
    make("ColorSpace", ColorSpace="CIELab_to_RGB"),
    make("ChannelExtraction", CSChannel="Red"),
    make("ChannelExtraction", CSChannel="Gray"),
    make("ChannelExtraction", CSChannel="Hue"),
    make("Normalize"),
    make("Normalize", Norm="L2", PerChannel=True),
    make("Flip", HorizontalFlip=True),
    make("Reshape", NbRows=2, NbChannels=1),
    make("Apodization", Size=4, WindowName="Cosine"),
    make("DFT"),
    make("DCT"),
    make("MagnitudePhase"),
    make("Threshold", Threshold=9),
    make("Threshold", Threshold=0, OtsuMethod=True),
    make("Trim", NbLevels=3, Method="Reduce"),
    make("SliceExtraction", Width=2, Height=0, OffsetX=1),
    make("Equalize", Method="CLAHE"),
    make("Filter", Kernel="DoG", size_x=3, size_y=4),
    make("CentroidCrop"),
    make("Resample", SampleRate=11025),
    make("MixChannels"),
    make("FixLength", Length=5, BorderType="MinusOneReflectBorder"),
    make("NormalizeLevel"),
    make("PreEmphasis"),
    make("Frame", FrameLength=2, Hop=3),
    make("MFCC", FftLength=8, Bands=3),
    make("STFT", FftLength=8, Causal=True),
    make("StackFrames", Frames=2, TimeAxis="Columns"),
    make("NormalizeBands", Mean=(1,), TimeAxis="Rows"),
    make("Clamp", Max=3),
    make("Log"),
    make("Deltas", TimeAxis="Rows", Width=3),
]
SHAPES = st.tuples(st.sampled_from([1, 1, 2, 7]), st.integers(1, 8), st.sampled_from([1, 1, 2, 3, 4, 5]))
TYPES = st.sampled_from(["uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"])


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.TYPE)
@given(shape=SHAPES, dtype=TYPES)
def test_a_step_gives_the_size_and_type_it_inferred_or_a_size_error(step, shape, dtype):
    # A reversed view, as a flip or a crop hands on.
    frame = np.random.default_rng(0).integers(0, 128, shape).astype(dtype)[:, ::-1]
    with contextlib.suppress(SizeError):
        result = run(frame, step, rate=8000)
        step.notices(spec_of(frame, 8000))
        vague = step.output_spec(Spec((None, None, None), dtype, 8000))
        assert all(size in (None, actual) for size, actual in zip(vague.shape, result.shape, strict=True))


IMAGE, FLOATS = Spec((8, 8, 3), "uint8"), Spec((8, 8, 3))
AUDIO = Spec((1, 11025, 1), sample_rate=11025)


@pytest.mark.parametrize(
    ("name", "keys", "spec", "notice", "cure"),
    [
        ("Rescale", {"Width": 8, "Height": 1}, AUDIO, "ResampleTransformation, then FixLength", IMAGE),
        ("PadCrop", {"Width": 9, "Height": 8}, IMAGE, "mirror image", {"BorderType": "MinusOneReflectBorder"}),
        ("PadCrop", {"Width": 9, "Height": 8}, IMAGE, "mirror image", {"Width": 8}),
        ("PadCrop", {"Width": 9, "Height": 8, "BorderType": "ConstantBorder", "BorderValue": (9,)}, IMAGE, "1 of 3",
         {"BorderValue": (9, 9, 9)}),
        ("RangeAffine", {"FirstOperator": "Minus", "FirstValue": (0.5,)}, IMAGE, "no longer divided by 255",
         {"FirstOperator": "Multiplies"}),
        ("Threshold", {"Threshold": 9}, IMAGE, "as 1/255", {"MaxValue": 255}),
        ("Normalize", {"NormMin": -1}, IMAGE, "saturate", FLOATS),
        ("Filter", {"Kernel": "*", "matrix": (-1,)}, IMAGE, "negative responses", FLOATS),
        ("Filter", {"Kernel": "Gabor", "size_x": 3, "size_y": 3, "theta": 0}, FLOATS, "1.5708 degrees", {"psi": 90}),
        ("DFT", {}, AUDIO, "from 1x11025 to 1x11250", Spec((1, 512, 1))),
        ("DCT", {}, Spec((1, 8, 1)), "from 1x8 to 2x8", Spec((2, 8, 1))),
    ],
)  # fmt: skip
def test_a_quirk_earns_a_notice_only_where_it_bites(name, keys, spec, notice, cure):
    assert notice in make(name, **keys).notices(spec)[0]
    cured = make(name, **keys).notices(cure) if isinstance(cure, Spec) else make(name, **keys | cure).notices(spec)
    assert cured == []


def test_range_clipping_says_what_a_negative_bound_means():
    assert "RangeMin=-1 stands for each stimulus's own minimum" in make("RangeClipping", RangeMin=-1).notices(FLOATS)[0]


def test_random_steps_are_for_training_only():
    assert make("Distortion").training_only
    assert make("Flip", RandomHorizontalFlip=True).training_only
    assert make("SliceExtraction", Width=1, Height=1, RandomOffsetX=True).training_only
    assert not make("Flip", HorizontalFlip=True).training_only


def test_a_step_that_is_not_implemented_is_refused_unless_it_would_never_run():
    with pytest.raises(SectionError, match="MorphologyTransformation is not implemented"):
        make("Morphology")
    assert make("Morphology", ApplyTo="LearnOnly").training_only
