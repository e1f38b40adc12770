"""What is exported, what is said about the rest, and where the code builds."""

import subprocess

import pytest

from pipeline.backends.base import FrontEnd
from pipeline.backends.c.frontend import export_front_end
from pipeline.data.transforms.audio.librosa_steps import PCEN, TrimSilence
from pipeline.data.transforms.audio.logarithm import Log
from pipeline.data.transforms.audio.spectral import MelSpectrogram, Spectrogram
from pipeline.data.transforms.audio.waveform import FixLength, MixChannels, Resample
from pipeline.data.transforms.color import ColorSpace
from pipeline.data.transforms.geometry import PadCrop, Rescale
from pipeline.recipe.spec import Spec
from tests.backends.c.frontend.cases import CASES, FIX, KWS_MFCC
from tests.backends.c.frontend.harness import STRICT, cortex_m4_bytes, export, write


def header(exported):
    return " ".join(exported.files["t_frontend.h"].replace("\n *", " ").split())


@pytest.mark.parametrize("name", ["kws", "rescaled", "resampled", "odd_fft_resized", "librosa_mfcc_and_deltas"])
def test_flash_and_stack_estimates_cover_a_cortex_m4_build(program, tmp_path, name):
    exported = export(CASES[name][0], **CASES[name][1])
    code, ram, stack = cortex_m4_bytes(program, tmp_path, exported, "read")
    assert code <= exported.code_bytes <= 1.5 * code
    assert ram <= exported.library_ram_bytes
    assert stack <= exported.stack_bytes


def test_two_front_ends_link_into_one_cpp_program(program, tmp_path):
    for prefix in ("left", "right"):
        source = write(export([FIX], prefix=prefix), tmp_path)
        subprocess.run([program("gcc"), *STRICT, "-O2", "-c", source], check=True, cwd=tmp_path)
    (tmp_path / "main.cpp").write_text(
        '#include "left_frontend.h"\n#include "right_frontend.h"\n'
        "int main() { return *left_frontend_message(LEFT_FRONTEND_OK) != *right_frontend_message(0); }\n"
    )
    objects = ["left_frontend.o", "right_frontend.o"]
    subprocess.run([program("g++"), "-Wall", "-Werror", "main.cpp", *objects], check=True, cwd=tmp_path)
    subprocess.run([tmp_path / "a.out"], check=True)
    symbols = subprocess.check_output([program("nm"), objects[0]], cwd=tmp_path, text=True).splitlines()
    kinds = {line.split()[-1]: line.split()[-2] for line in symbols}
    assert all(name.startswith("left_frontend_") for name, kind in kinds.items() if kind in "TDRB")
    assert not {"malloc", "calloc"} & kinds.keys()
    assert not set(kinds.values()) & set("bB"), "no state of its own"


def test_a_section_name_cannot_break_out_of_a_comment(program, tmp_path):
    name = "sp.Transformation*/ #error é /* {target} {{ 1 }} ??/\n\\"
    front_end = FrontEnd(Spec((1, None, 1), sample_rate=16000), ((name, FIX), (name, Spectrogram()), (name, Log())))
    exported = export_front_end(front_end, Spec((1, 1, 1025, 8)), "t")
    subprocess.run([program("gcc"), *STRICT, "-fsyntax-only", write(exported, tmp_path)], check=True)
    assert "#error" not in "".join(exported.files.values())


def test_the_steps_that_need_the_whole_clip_are_named():
    exported = export(CASES["kws"][0])
    assert exported.whole_clip == ("sp.Transformation-2",)
    assert "the whole clip is needed by [sp.Transformation-2]" in exported.notices[0]
    assert export([FIX, KWS_MFCC]).notices == ()


def test_a_floor_below_the_peak_is_named_unless_it_is_switched_off():
    assert "[sp.Transformation-3]" in export([FIX, MelSpectrogram(), Log()]).notices[0]
    assert export([FIX, MelSpectrogram(), Log(top_db=0)]).notices == ()


def test_there_is_no_push_when_a_clip_has_no_length():
    exported = export([Rescale(width=8000, height=1)])
    assert exported.reads_audio
    assert exported.stream_ram_bytes == 0
    assert "no push()" in exported.notices[0]
    assert "t_frontend_push" not in header(exported)


def test_the_steps_after_one_without_a_c_form_are_still_exported():
    exported = export([TrimSilence(top_db=30), FIX, KWS_MFCC])
    assert not exported.reads_audio
    assert exported.left_out == ("sp.Transformation-1",)
    assert exported.exported == ("sp.Transformation-2", "sp.Transformation-3")
    assert "supplies a waveform of 1xNx1 float32 at 16000 Hz" in header(exported)
    assert "TrimSilenceTransformation TopDb=30" in header(exported)


def test_averaged_channels_are_the_callers_but_weighted_ones_are_left_out():
    assert export([MixChannels(), FIX], channels=2).reads_audio
    assert export([MixChannels(weights=(1, 0)), FIX], channels=2).left_out == ("sp.Transformation-1",)


@pytest.mark.parametrize(
    ("steps", "options", "reason"),
    [
        ([FIX, MelSpectrogram(), PCEN()], {}, "[sp.Transformation-3] is a PCENTransformation"),
        ([FIX, Spectrogram(border_type="MeanBorder")], {}, "[sp.Transformation-2] pads with MeanBorder"),
        ([KWS_MFCC, PadCrop(width=10, height=49)], {}, "add FixLengthTransformation"),
        ([FixLength(length=9)], {"channels": 2}, "takes one channel"),
        ([FIX], {"obstacle": "it opens channels"}, "it opens channels"),
        ([FIX], {"model_input": Spec((1, 512))}, "the model takes 1x512"),
    ],
)
def test_without_a_c_form_the_reason_and_the_tensor_are_given(steps, options, reason):
    exported = export(steps, **options)
    assert not exported.files
    assert not exported.reads_audio
    assert reason in exported.notices[0]
    assert "The caller supplies the model's input" in exported.caller_supplies[0]


def test_steps_that_depend_on_each_files_rate_are_left_to_the_caller():
    steps = (("sp.Transformation-1", FixLength(seconds=1)), ("sp.Transformation-2", Resample(sample_rate=8000)))
    exported = export_front_end(FrontEnd(Spec((1, None, 1)), steps), Spec((1, 1, 8000)), "t")
    assert not exported.files
    assert "start them with ResampleTransformation" in exported.notices[0]


def test_an_images_steps_are_spelt_out_without_a_notice():
    steps = (
        ("sp.Transformation-size", Rescale(width=96, height=64)),
        ("sp.Transformation", ColorSpace(color_space="RGB")),
    )
    front_end = FrontEnd(Spec((None, None, 3), "uint8", layout="HWC"), steps)
    exported = export_front_end(front_end, Spec((1, 3, 64, 96)), "t")
    text = "\n".join(exported.caller_supplies)
    assert exported.notices == ()
    for fact in ("1x3x64x96 float32", "BGR", "Width=96 Height=64", "ColorSpace=RGB", "divide by 255", "as planes"):
        assert fact in text
