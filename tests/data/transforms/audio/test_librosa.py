"""Convention=librosa, and the steps that librosa computes, against librosa's own calls."""

import librosa
import numpy as np
import pytest
from librosa import feature

from pipeline.data.transforms.audio.deltas import Deltas
from pipeline.data.transforms.audio.librosa_steps import CQT, PCEN, Chroma, TrimSilence
from pipeline.data.transforms.audio.logarithm import Log
from pipeline.data.transforms.audio.spectral import MFCC, Frame, MelSpectrogram, Spectrogram
from pipeline.data.transforms.audio.waveform import FixLength, NormalizeLevel, PreEmphasis, Resample
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SizeError
from tests.data.transforms.helpers import agreement_db, run, run_audio, sound

# The quiet end reaches the floor below the peak.
Y = np.concatenate([sound(6001), 1e-5 * sound(3000)])
AUDIO = {"y": Y, "sr": 16000}
OURS = {"fft_length": 512, "frame_length": 401, "hop": 160, "bands": 40}
THEIRS = AUDIO | {"n_fft": 512, "win_length": 401, "hop_length": 160, "n_mels": 40}

CASES = {
    "stft": ([Spectrogram()], lambda: abs(librosa.stft(Y))),
    "stft_uncentred": (
        [Spectrogram(fft_length=255, frame_length=200, center=False, window="Kaiser", window_parameter=8)],
        lambda: abs(librosa.stft(Y, n_fft=255, win_length=200, center=False, window=("kaiser", 8))),
    ),
    "stft_reflected": (
        [Spectrogram(fft_length=256, hop=300, border_type="MinusOneReflectBorder", window="Blackman")],
        lambda: abs(librosa.stft(Y, n_fft=256, hop_length=300, pad_mode="reflect", window="blackman")),
    ),
    "amplitude_to_db": ([Spectrogram(), Log()], lambda: librosa.amplitude_to_db(abs(librosa.stft(Y.astype(float))))),
    "amplitude_floor": (
        [Spectrogram(), Log(top_db=0, reference=3)],
        lambda: librosa.amplitude_to_db(abs(librosa.stft(Y.astype(float))), top_db=None, ref=3),
    ),
    "mel": ([MelSpectrogram()], lambda: feature.melspectrogram(**AUDIO)),
    "mel_htk": (
        [MelSpectrogram(**OURS, mel_scale="HTK", mel_norm="None", min_frequency=50, max_frequency=7000, power=1)],
        lambda: feature.melspectrogram(**THEIRS, htk=True, norm=None, fmin=50, fmax=7000, power=1),
    ),
    "power_to_db": (
        [MelSpectrogram(**OURS), Log(relative_to_peak=True)],
        lambda: librosa.power_to_db(feature.melspectrogram(**THEIRS), ref=np.max),
    ),
    "mfcc": ([MFCC()], lambda: feature.mfcc(**AUDIO)),
    "mfcc_liftered": (
        [MFCC(**OURS, coefficients=13, lifter=22, dct_norm="None", time_axis="Rows")],
        lambda: feature.mfcc(**THEIRS, n_mfcc=13, lifter=22, norm=None).T,
    ),
    "deltas_as_channels": (
        [MFCC(), Deltas(order=2)],
        lambda: np.stack([(m := feature.mfcc(**AUDIO)), feature.delta(m), feature.delta(m, order=2)], axis=2),
    ),
    "deltas_as_features": (
        [MFCC(time_axis="Rows"), Deltas(width=5, stack="Features")],
        lambda: np.vstack([(m := feature.mfcc(**AUDIO)), feature.delta(m, width=5)]).T,
    ),
    "second_deltas": ([MFCC(), Deltas(order=2, stack="None")], lambda: feature.delta(feature.mfcc(**AUDIO), order=2)),
    "pre_emphasis": ([PreEmphasis()], lambda: librosa.effects.preemphasis(Y)),
    "resample": ([Resample(sample_rate=22050)], lambda: librosa.resample(Y, orig_sr=16000, target_sr=22050)),
    "fix_length": ([FixLength(seconds=1)], lambda: librosa.util.fix_length(Y, size=16000)),
    "pad_center": ([FixLength(length=9100, align="Center")], lambda: librosa.util.pad_center(Y, size=9100)),
    "normalize": ([NormalizeLevel()], lambda: librosa.util.normalize(Y)),
    "frame": (
        [Frame(frame_length=400, hop=160, time_axis="Columns")],
        lambda: librosa.util.frame(Y, frame_length=400, hop_length=160),
    ),
    "trim": ([TrimSilence(top_db=40)], lambda: librosa.effects.trim(Y, top_db=40)[0]),
    "pcen": (
        [MelSpectrogram(**OURS, power=1, time_axis="Rows"), PCEN(input_scale=2**31)],
        lambda: librosa.pcen(feature.melspectrogram(**THEIRS, power=1) * 2**31, sr=16000, hop_length=160).T,
    ),
    "chroma": ([Chroma(tuning=0.1)], lambda: feature.chroma_stft(**AUDIO, tuning=0.1)),
    "cqt": ([CQT(min_frequency=500, bins=36)], lambda: abs(librosa.cqt(**AUDIO, fmin=500, n_bins=36))),
}


@pytest.mark.parametrize("name", CASES)
def test_features_match_librosas(name):
    steps, expected = CASES[name]
    assert agreement_db(expected(), run_audio(Y, *steps)) > 110


STEREO = np.stack([Y, 0.3 * Y[::-1]])


@pytest.mark.parametrize("name", ["mfcc", "decibels"])
def test_each_channel_of_stereo_gets_its_own_features(name):
    if name == "mfcc":
        steps, expected = [MFCC()], [feature.mfcc(y=y, sr=16000) for y in STEREO]
    else:
        steps = [MelSpectrogram(), Log(relative_to_peak=True)]
        expected = [librosa.power_to_db(feature.melspectrogram(y=y, sr=16000), ref=np.max) for y in STEREO]
    actual = run(STEREO.T[None], *steps, rate=16000)
    assert agreement_db(np.stack(expected), actual.transpose(2, 0, 1)) > 110


def test_channels_can_share_a_peak_as_before_librosa_1():
    decibels = librosa.power_to_db(feature.melspectrogram(y=STEREO, sr=16000), top_db=None)
    expected = feature.mfcc(S=np.maximum(decibels, decibels.max() - 80))
    actual = run(STEREO.T[None], MFCC(peak_per_channel=False), rate=16000)
    assert agreement_db(expected, actual.transpose(2, 0, 1)) > 110


def test_cqt_bins_are_refused_where_librosa_would_refuse_them():
    assert run_audio(Y, CQT(min_frequency=1000, bins=36)).shape == (36, 18)
    with pytest.raises(librosa.ParameterError):
        librosa.cqt(**AUDIO, fmin=1000, n_bins=37)
    with pytest.raises(SizeError, match="set Bins to 36 or less"):
        CQT(min_frequency=1000, bins=37).output_spec(Spec((1, None, 1), sample_rate=16000))
