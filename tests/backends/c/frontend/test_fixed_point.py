"""The front end for cores with no FPU, against the Python steps."""

from functools import cache

import numpy as np
import pytest
import soundfile

from pipeline.data.transforms.arithmetic import RangeAffine
from pipeline.data.transforms.audio.logarithm import Log
from pipeline.data.transforms.audio.spectral import Spectrogram
from pipeline.data.transforms.audio.waveform import FixLength, NormalizeLevel, Resample
from pipeline.data.transforms.geometry import Rescale
from pipeline.data.transforms.levels import Normalize
from pipeline.qgraph.encoding import Encoding
from tests.backends.c.frontend.cases import CASES, CLIP, FIX, KWS_MFCC
from tests.backends.c.frontend.harness import Built, cortex_m4_bytes, export
from tests.data.transforms.helpers import agreement_db, sound

LEAST_DB = 60
SHARED = ["kws", "librosa_mfcc_and_deltas", "torchaudio_log_mel", "erb_bands_stacked", "rescaled", "centred", "wrapped"]
FIXED_CASES = {name: CASES[name] for name in SHARED} | {
    "odd_fft_resized": (
        [
            Resample(sample_rate=16000),
            RangeAffine(first_operator="Divides", first_value=(300,)),
            FIX,
            Spectrogram(fft_length=105, hop=300, power=1.5, normalization="Window"),
            Log(log_scale="Natural", offset=0.3),
            Rescale(width=16, height=64),
            Normalize(norm_min=-1),
        ],
        {"sample_scale": 32768.0},
    ),
}


@pytest.fixture(scope="module")
def build(program, tmp_path_factory):
    return lambda steps, **keys: Built(program("gcc"), tmp_path_factory.mktemp("c"), steps, fixed_point=True, **keys)


@pytest.fixture(scope="module")
def case(build):
    return cache(lambda name: build(FIXED_CASES[name][0], **FIXED_CASES[name][1]))


def clips():
    """From a whisper to the harshest that 16 bits can hold."""
    loud = sound(CLIP + 9)
    square = np.where(np.arange(CLIP) % 46 < 23, 32767, -32768) / np.float32(32768)
    noisy_square = np.rint(square * np.random.default_rng(0).uniform(0.9, 1, CLIP) * 32768) / 32768
    return [loud, loud[:777], np.rint(loud * 100) / 32768, noisy_square.astype(np.float32)]


@pytest.mark.parametrize("name", FIXED_CASES)
def test_quiet_and_loud_clips_give_the_python_features(case, name):
    built = case(name)
    assert built.exported.fixed_point
    for number, clip in enumerate(clips()):
        assert agreement_db(built.python(clip).ravel(), built.c(clip)) > LEAST_DB, number
    np.testing.assert_array_equal(built.c(clip, "float"), built.c(clip))
    if built.exported.stream_ram_bytes:
        np.testing.assert_array_equal(built.c(clip), built.c(clip, "stream", block=333))
        assert built.counts[1:] == [built.exported.stream_ram_bytes, built.exported.ram_bytes]


@pytest.mark.parametrize("name", FIXED_CASES)
def test_silence_gives_the_python_features_and_no_extreme_overflows(case, name):
    built, silence = case(name), np.zeros(CLIP, np.float32)
    if name != "torchaudio_log_mel":  # It standardizes a constant, which leaves only its rounding errors.
        np.testing.assert_allclose(built.c(silence), built.python(silence).ravel(), rtol=1e-4, atol=2e-2)
    for extreme in (silence - 1, np.resize(np.float32([32767 / 32768, -1]), CLIP), np.float32([2**-15, -1, -1])):
        assert np.isfinite(built.c(extreme)).all()  # The sanitizer stops at any overflow.


def test_recorded_words_give_the_networks_integers_within_one_step(build, corpus):
    stored = np.load(corpus / "speech_commands_mfcc.npz")
    low, high = stored["mfcc"].min(), stored["mfcc"].max()
    encoding = Encoding("int8", float(np.float32((high - low) / 255)), round(-128 - low * 255 / (high - low)))
    steps = [FixLength(length=16000), NormalizeLevel(method="SignedPeak"), KWS_MFCC]
    built, steps_off = build(steps, channels_last=True, encoding=encoding), []
    for name, expected in zip(stored["files"][::50], stored["mfcc"][::50], strict=True):
        clip = soundfile.read(corpus / "speech_commands" / name, dtype="float32")[0]
        steps_off.append(built.c(clip).astype(int) - encoding.quantize(expected).ravel())
    assert np.abs(steps_off).max() <= 1
    assert np.mean(np.array(steps_off) != 0) < 0.01


@pytest.mark.parametrize("name", ["kws", "torchaudio_log_mel"])
def test_flash_and_stack_estimates_cover_a_cortex_m4_build(program, tmp_path, name):
    exported = export(FIXED_CASES[name][0], fixed_point=True, **FIXED_CASES[name][1])
    code, ram, stack = cortex_m4_bytes(program, tmp_path, exported, "read")
    assert code <= exported.code_bytes <= 1.5 * code
    assert (ram, stack <= exported.stack_bytes) == (0, True)


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([Resample(sample_rate=8000), FIX], "[sp.Transformation-1] changes the sample rate"),
        ([FIX, Spectrogram()], "the features are a spectrum"),
        ([FIX, Spectrogram(fft_length=8192), Log()], "more than 4096 points"),
        ([FIX, KWS_MFCC, RangeAffine(first_operator="Multiplies", first_value=(500,))], "multiplies by 500"),
        ([FIX, KWS_MFCC, RangeAffine(first_operator="Divides", first_value=(1e5,))], "shrink their values"),
    ],
)
def test_steps_without_that_form_stay_in_float_and_are_named(steps, reason):
    exported = export(steps, fixed_point=True)
    assert not exported.fixed_point
    assert exported.files == export(steps).files
    assert reason in exported.notices[0]
