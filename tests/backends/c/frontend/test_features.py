"""The compiled front end against the Python steps."""

from functools import cache

import numpy as np
import pytest
import soundfile
import soxr

from pipeline.data.transforms.audio.bands import FilterBank, NormalizeBands, StackFrames
from pipeline.data.transforms.audio.complex_steps import STFT, Phase
from pipeline.data.transforms.audio.logarithm import Log
from pipeline.data.transforms.audio.spectral import Spectrogram
from pipeline.data.transforms.audio.waveform import FixLength, NormalizeLevel, Resample
from pipeline.qgraph.encoding import Encoding
from tests.backends.c.frontend.cases import CASES, CLIP, FIX, HOP_BY_HOP, KWS_MFCC
from tests.backends.c.frontend.harness import Built, RefusedError
from tests.data.transforms.helpers import agreement_db, sound

LEAST_DB = 90
RESAMPLED_DB = 70  # Our resampler is not soxr: see the tolerances below.


def least_db(name):
    return RESAMPLED_DB if name == "resampled" else LEAST_DB


@pytest.fixture(scope="module")
def build(program, tmp_path_factory):
    return lambda steps, **options: Built(program("gcc"), tmp_path_factory.mktemp("c"), steps, **options)


@pytest.fixture(scope="module")
def case(build):
    return cache(lambda name: build(CASES[name][0], **CASES[name][1]))


@pytest.mark.parametrize("name", CASES)
def test_clips_of_any_length_give_the_python_features(case, name):
    built = case(name)
    assert built.exported.reads_audio
    for length in (2, 777, CLIP, CLIP + 1, 2 * CLIP + 3):
        clip = sound(length, seed=length)
        assert agreement_db(built.python(clip).ravel(), built.c(clip)) > least_db(name), length
    np.testing.assert_array_equal(built.c(clip, "float"), built.c(clip))


@pytest.mark.parametrize("name", CASES)
def test_silence_gives_finite_features_and_no_samples_a_refusal(case, name):
    assert np.isfinite(case(name).c(np.zeros(1, np.float32))).all()
    with pytest.raises(RefusedError, match="no samples"):
        case(name).c(np.zeros(0, np.float32))


@pytest.mark.parametrize("name", CASES)
def test_a_clip_pushed_in_blocks_gives_the_same_bits(case, name):
    built = case(name)
    for length, block in ((CLIP, 7), (CLIP, 160), (CLIP, CLIP), (1500, 333)):
        clip = sound(length)
        np.testing.assert_array_equal(built.c(clip, "stream", block=block), built.c(clip))


@pytest.mark.parametrize("name", ["tensorflow_mfcc", "resampled", "frames"])
def test_a_long_stream_gives_its_latest_frames(case, name):
    built, audio = case(name), sound(5 * CLIP + 123)
    steps = [step for step in built.steps if not isinstance(step, FixLength) and step.TYPE != "ReshapeTransformation"]
    everything, window = (built.python(each, steps=steps) for each in (audio, audio[:CLIP]))
    time = next(axis for axis in range(3) if everything.shape[axis] != window.shape[axis])
    latest = everything.take(range(-window.shape[time], 0), time)
    actual = built.c(audio, "stream", block=1000)
    if name == "frames":
        actual = actual.reshape(2, -1).T.ravel()
    assert agreement_db(latest.ravel(), actual) > least_db(name)
    assert everything.shape[time] - 3 <= built.counts[0] <= everything.shape[time]


def test_push_reports_a_frame_as_soon_as_its_last_sample_arrives(case):
    built = case("tensorflow_mfcc")
    for samples, frames in ((479, 0), (480, 1), (799, 1), (800, 2)):
        built.c(sound(samples), "stream", block=1)
        assert built.counts[0] == frames


def test_a_stream_that_needs_the_whole_clip_uses_the_latest_one(case):
    built, audio = case("kws"), sound(3 * CLIP + 17)
    np.testing.assert_array_equal(built.c(audio, "stream", block=300), built.c(audio[-CLIP:]))


@pytest.mark.parametrize("name", CASES)
def test_reported_ram_is_the_size_of_the_structs(case, name):
    built = case(name)
    built.c(sound(100), "stream", block=100)
    reported = [built.exported.stream_ram_bytes, built.exported.ram_bytes]
    assert [size + built.exported.library_ram_bytes for size in built.counts[1:]] == reported
    assert bool(built.exported.whole_clip) is (name not in HOP_BY_HOP)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("tensorflow_mfcc", Encoding("int8", 0.125, 20)), ("torchaudio_log_mel", Encoding("int16", 2**-13, 0))],
)
def test_the_networks_integers_are_the_features_quantized(build, case, name, encoding):
    built, clip = build(CASES[name][0], encoding=encoding, **CASES[name][1]), sound(CLIP)
    expected = encoding.quantize(case(name).c(clip))
    assert set(encoding.limits) & set(expected), "some saturate"
    np.testing.assert_array_equal(built.c(clip), expected)
    np.testing.assert_array_equal(built.c(clip, "stream", block=700), expected)
    assert built.counts[1:] == [built.exported.stream_ram_bytes, built.exported.ram_bytes]


@pytest.mark.parametrize("time_axis", ["Rows", "Columns"])
def test_band_steps_also_follow_a_step_on_all_frames(build, tmp_path, time_axis):
    np.save(tmp_path / "bank.npy", np.triu(np.random.default_rng(0).normal(size=(5, 16))))
    bands = [FilterBank(file=tmp_path / "bank.npy"), NormalizeBands(mean=(1, 2, 3, 4, 5)), StackFrames(frames=4, hop=3)]
    built = build([FIX, Spectrogram(fft_length=30, hop=200, time_axis=time_axis), Log(top_db=30), *bands])
    assert agreement_db(built.python(sound(CLIP)).ravel(), built.c(sound(CLIP))) > LEAST_DB


def test_phases_point_the_same_way(build):
    built, clip = build([FIX, STFT(fft_length=96, hop=500, complex_layout="Interleaved"), Phase()]), sound(CLIP)
    assert np.abs(np.exp(1j * built.python(clip).ravel()) - np.exp(1j * built.c(clip))).max() < 1e-3


def test_another_rate_is_refused_unless_the_recipe_resamples(case):
    with pytest.raises(RefusedError, match="must be at 16000 Hz"):
        case("kws").c(sound(CLIP), rate=8000)
    with pytest.raises(RefusedError, match="must be from 1 to"):
        case("resampled").c(sound(CLIP), rate=0)


def test_a_length_fixed_before_resampling_ties_the_rate(build):
    built = build([FixLength(seconds=0.05), Resample(sample_rate=8000), FixLength(length=400)])
    assert agreement_db(built.python(sound(CLIP)).ravel(), built.c(sound(CLIP))) > 60
    with pytest.raises(RefusedError, match="must be at 16000 Hz"):
        built.c(sound(CLIP), rate=44100)


def test_another_length_is_refused_unless_the_recipe_fixes_it(build):
    built = build([KWS_MFCC], samples=CLIP)
    assert agreement_db(built.python(sound(CLIP)).ravel(), built.c(sound(CLIP))) > LEAST_DB
    for mode, length in (("pcm", CLIP // 2), ("pcm", 2 * CLIP), ("stream", CLIP // 2)):
        with pytest.raises(RefusedError, match="4000 samples at 16000 Hz"):
            built.c(sound(length), mode, block=500)


@pytest.fixture(scope="module")
def resampler(build):
    return build([Resample(sample_rate=16000), FixLength(length=1000)], rate=44100)


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 22050, 32000, 44100, 48000, 96000])
def test_the_resampler_is_within_70_db_of_soxr_in_the_passband_and_50_db_on_white_noise(resampler, rate):
    time = np.arange(rate // 20 + 1) / rate
    noise = np.random.default_rng(rate).uniform(-0.5, 0.5, len(time))
    frequencies = np.linspace(0.02, 0.85, 12) * min(rate, 16000) / 2
    tones = np.mean([np.sin(2 * np.pi * each * time + each) for each in frequencies], axis=0) * np.hanning(len(time))
    for signal, least in ((tones.astype(np.float32), RESAMPLED_DB), (noise.astype(np.float32), 50)):
        expected = soxr.resample(signal, rate, 16000, "HQ")
        assert agreement_db(np.pad(expected, (0, 1000 - len(expected))), resampler.c(signal, "float", rate)) > least


def test_a_stream_is_resampled_at_an_uneven_ratio(resampler):
    audio = sound(9000, 44100)
    expected = resampler.python(audio, steps=resampler.steps[:1]).ravel()[-1000:]
    assert agreement_db(expected, resampler.c(audio, "stream", block=441)) > RESAMPLED_DB
    np.testing.assert_array_equal(resampler.c(audio[:2756], "stream", block=100), resampler.c(audio[:2756]))


def test_recorded_words_give_tensorflows_features(build, corpus):
    built = build([FixLength(length=16000), NormalizeLevel(method="SignedPeak"), KWS_MFCC], channels_last=True)
    stored = np.load(corpus / "speech_commands_mfcc.npz")
    for name, expected in zip(stored["files"][::100], stored["mfcc"][::100], strict=True):
        clip = soundfile.read(corpus / "speech_commands" / name, dtype="float32")[0]
        assert agreement_db(expected.ravel(), built.c(clip)) > LEAST_DB, name
