"""TensorFlow's convention, sizes and rates, and what the audio steps refuse or warn about."""

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from pipeline.data.transforms.arithmetic import RangeAffine
from pipeline.data.transforms.audio.deltas import Deltas
from pipeline.data.transforms.audio.librosa_steps import PCEN
from pipeline.data.transforms.audio.logarithm import Log
from pipeline.data.transforms.audio.spectral import MFCC, Frame, MelSpectrogram, Spectrogram
from pipeline.data.transforms.audio.waveform import FixLength, MixChannels, NormalizeLevel, PreEmphasis, Resample
from pipeline.data.transforms.geometry import PadCrop, Rescale
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SectionError, SizeError
from tests.data.transforms.helpers import agreement_db, run, run_audio, sound

TENSORFLOW = {"convention": "TensorFlow", "frame_length": 480, "hop": 320}
SECOND = Spec((1, 16000, 1), "float32", 16000, "HWC")
OPEN = Spec((1, None, 1), "float32", None, "HWC")


def inferred(spec, *steps):
    for step in steps:
        spec = step.output_spec(spec)
    return spec


def test_recorded_words_give_tensorflows_mfccs(corpus):
    mfcc = MFCC(**TENSORFLOW, bands=40, min_frequency=20, max_frequency=4000, coefficients=10)
    stored = np.load(corpus / "speech_commands_mfcc.npz")
    for name, expected in zip(stored["files"][::10], stored["mfcc"][::10], strict=True):
        clip = soundfile.read(corpus / "speech_commands" / name, dtype="float32")[0]
        assert agreement_db(expected.reshape(49, 10), run_audio(clip, NormalizeLevel(method="SignedPeak"), mfcc)) > 100


def test_a_tensorflow_frame_starts_at_its_hop_and_is_padded_on_the_right():
    clip = sound(1000)
    last = np.pad(clip[960:], (0, 440)) * np.hanning(481)[:-1]
    spectrogram = run_audio(clip, Spectrogram(**TENSORFLOW, pad_end=True))
    assert spectrogram.shape == (4, 257)
    assert agreement_db(abs(np.fft.rfft(last, 512)), spectrogram[-1]) > 120


@given(
    samples=st.integers(1, 300),
    frame=st.integers(1, 40),
    spare=st.integers(0, 9),
    hop=st.integers(1, 60),
    convention=st.sampled_from(["librosa", "TensorFlow", "torchaudio"]),
    center=st.booleans(),
)
def test_any_framing_gives_its_inferred_size_or_a_size_error(samples, frame, spare, hop, convention, center):
    step = MFCC(convention=convention, frame_length=frame, fft_length=frame + spare, hop=hop, center=center, bands=5)
    span = frame if convention == "TensorFlow" else frame + spare
    if center or samples >= span:
        assert np.isfinite(run_audio(sound(samples), step)).all()
    else:
        with pytest.raises(SizeError, match=f"a frame of {span} samples does not fit in a clip of {samples}"):
            run_audio(sound(samples), step)


def test_features_do_not_depend_on_threads_or_on_other_stimuli():
    steps, quiet = (MFCC(), Deltas()), 1e-3 * sound(16000)
    with threadpool_limits(1):
        alone = run_audio(quiet, *steps)
    with threadpool_limits(4):
        run_audio(sound(16000, seed=1), *steps)
        np.testing.assert_array_equal(run_audio(quiet, *steps), alone)


def test_without_top_db_a_later_burst_leaves_earlier_frames_alone():
    quiet = 1e-5 * sound(8000)
    for top_db, unchanged in ((0, True), (None, False)):
        steps = (MelSpectrogram(center=False), Log(top_db=top_db))
        alone = run_audio(quiet, *steps)
        followed = run_audio(np.concatenate([quiet, sound(8000)]), *steps)
        assert np.array_equal(followed[:, : alone.shape[1]], alone) is unchanged


def test_the_rate_is_tracked_until_frames_are_cut():
    assert inferred(OPEN, Resample(sample_rate=8000), FixLength(seconds=0.5)) == Spec(
        (1, 4000, 1), "float32", 8000, "HWC"
    )
    assert inferred(SECOND, Rescale(width=4000, height=1), PadCrop(width=9, height=1)).sample_rate == 4000
    assert inferred(SECOND, MFCC()).sample_rate is None
    assert inferred(OPEN, MFCC(sample_rate=8000), Deltas(order=2)).shape == (20, None, 3)


def test_log_and_deltas_follow_the_convention_and_the_axis_of_an_earlier_step():
    mel, scale = MelSpectrogram(**TENSORFLOW), RangeAffine(first_operator="Multiplies", first_value=(1,))
    log_mel = np.log(run_audio(sound(4000), mel) + 1e-6)
    slope = (log_mel[3:-1] - log_mel[1:-3] + 2 * (log_mel[4:] - log_mel[:-4])) / 10
    actual = run_audio(sound(4000), mel, scale, Log(), Deltas(stack="None"))
    np.testing.assert_allclose(actual[2:-2], slope, atol=1e-5)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (FixLength(length=6), [1, -4, 2, 0, 0, 0]),
        (FixLength(length=6, align="End"), [0, 0, 0, 1, -4, 2]),
        (FixLength(length=6, align="Center"), [0, 1, -4, 2, 0, 0]),
        (FixLength(length=7, border_type="WrapBorder"), [1, -4, 2, 1, -4, 2, 1]),
        (FixLength(length=2, align="Center"), [1, -4]),
        (FixLength(length=2, align="End"), [-4, 2]),
        (NormalizeLevel(level=0.5), [0.125, -0.5, 0.25]),
        (NormalizeLevel(method="SignedPeak"), [0.5, -2, 1]),
        (NormalizeLevel(method="RMS"), np.array([1, -4, 2]) / np.sqrt(7)),
        (NormalizeLevel(method="Standard"), np.array([4, -11, 7]) / np.sqrt(62)),
        (PreEmphasis(coefficient=0.5, first_sample="Keep"), [1, -4.5, 4]),
        (Frame(frame_length=2, hop=2, pad_end=True), [[1, -4], [2, 0]]),
    ],
)
def test_worked_examples(step, expected):
    np.testing.assert_allclose(run_audio([1, -4, 2], step), expected, rtol=1e-6)


@pytest.mark.parametrize("method", ["Peak", "SignedPeak", "RMS", "Standard"])
def test_silence_stays_silent(method):
    assert not run_audio(np.zeros(9), NormalizeLevel(method=method)).any()


def test_channels_are_averaged_or_weighted():
    stereo = np.array([[[1, 3], [2, 6]]], np.float32)
    assert run(stereo, MixChannels()).ravel().tolist() == [2, 4]
    assert run(stereo, MixChannels(weights=(0, 1))).ravel().tolist() == [3, 6]


@pytest.mark.parametrize(
    ("spec", "steps", "key", "message"),
    [
        (SECOND, lambda: [MFCC(convention="TensorFlow", hop=1)], "Convention", "no default for FrameLength"),
        (SECOND, lambda: [MFCC(convention="TensorFlow", frame_length=9)], "Convention", "no default for Hop"),
        (SECOND, lambda: [MFCC(convention="torchaudio", frame_length=480)], "FrameLength", "FFT of 400"),
        (SECOND, lambda: [MFCC(pad_end=True)], "PadEnd", "set Center=0"),
        (SECOND, lambda: [MFCC(bands=10, coefficients=11)], "Coefficients", "10 mel bands cannot give 11"),
        (SECOND, lambda: [MFCC(min_frequency=9000)], "MinFrequency", "end at 8000 Hz"),
        (SECOND, lambda: [MFCC(sample_rate=8000)], "SampleRate", "add a ResampleTransformation"),
        (SECOND, lambda: [MFCC(**TENSORFLOW, top_db=80)], "TopDb", "needs decibels"),
        (SECOND, lambda: [Spectrogram(), Log(floor=0)], "Floor", "silence would be infinite"),
        (SECOND, lambda: [Spectrogram(), MelSpectrogram()], "", "already features"),
        (SECOND, lambda: [Spectrogram(fft_length=2**20, hop=1)], "Hop", "over the limit"),
        (SECOND, lambda: [MFCC(hop=8000), Deltas()], "Width", "9 frames does not fit in the 3"),
        (SECOND, lambda: [MFCC(), Deltas(width=4)], "Width", "make Width odd"),
        (SECOND, lambda: [Deltas()], "", "does not come in frames"),
        (SECOND, lambda: [MFCC(), PCEN()], "", "takes a spectrogram"),
        (SECOND, lambda: [FixLength()], "", "one of Length and Seconds"),
        (SECOND, lambda: [MixChannels(weights=(1, 1))], "Weights", "2 values"),
        (OPEN, lambda: [MFCC()], "", "set SampleRate"),
        (OPEN, lambda: [FixLength(seconds=1)], "", "set Length instead"),
        (Spec((32, 32, 3), "uint8"), lambda: [Resample(sample_rate=8000)], "", "takes a waveform"),
    ],
)
def test_a_wrong_setting_names_its_key_and_cause(spec, steps, key, message):
    with pytest.raises(SectionError, match=message) as caught:
        inferred(spec, *steps())
    assert caught.value.key == key


def test_doubtful_bands_and_logarithms_earn_a_notice():
    assert "4 of 128 mel bands" in MelSpectrogram(convention="torchaudio").notices(SECOND)[0]
    assert "ends at 8000 Hz" in MelSpectrogram(max_frequency=11025).notices(SECOND)[0]
    assert "MFCC takes its own logarithm" in Log().notices(inferred(SECOND, MFCC()))[0]
    assert MelSpectrogram().notices(SECOND) == Log().notices(inferred(SECOND, MelSpectrogram())) == []


def test_log_drops_negative_values_only_when_asked():
    clip = np.sin(np.arange(4000, dtype=np.float32))
    for steps in ([], [MFCC()], [MelSpectrogram(), Log()]):
        with pytest.raises(SizeError, match="negative values would be lost"):
            run_audio(clip, *steps, Log())
    assert run_audio(clip, Log(floor=0.1)).min() == pytest.approx(-10)
