"""Convention=torchaudio against results that torchaudio computed: see make_torchaudio_expected.py."""

from pathlib import Path

import numpy as np
import pytest

from pipeline.data.transforms.audio.deltas import Deltas
from pipeline.data.transforms.audio.logarithm import Log
from pipeline.data.transforms.audio.spectral import MFCC, MelSpectrogram, Spectrogram
from pipeline.data.transforms.audio.waveform import PreEmphasis
from tests.data.transforms.helpers import agreement_db, run_audio

TORCH = {"convention": "torchaudio"}
SMALL = TORCH | {"fft_length": 128, "frame_length": 101, "hop": 150}
MEL = TORCH | {"bands": 20, "hop": 100}
SLANEY = {"mel_norm": "Slaney", "mel_scale": "Slaney", "min_frequency": 100, "max_frequency": 6000, "power": 1}
CASES = {
    "spectrogram": [Spectrogram(**TORCH)],
    "window_normalized": [Spectrogram(**SMALL, normalization="Window", power=1, border_type="ConstantBorder")],
    "length_normalized": [
        Spectrogram(**SMALL, window="Hamming", periodic=False, normalization="FftLength", center=False)
    ],
    "mel": [MelSpectrogram(**TORCH)],
    "mel_odd_sizes": [MelSpectrogram(**MEL, fft_length=255, sample_rate=11025)],
    "mel_db": [MelSpectrogram(**MEL), Log()],
    "slaney_db": [MelSpectrogram(**MEL, **SLANEY), Log(top_db=60)],
    "mfcc": [MFCC(**TORCH)],
    "mfcc_log_mels": [MFCC(**MEL, coefficients=13, log_scale="Natural")],
    "second_deltas": [MFCC(**MEL, coefficients=13), Deltas(order=2, stack="None")],
    "pre_emphasis": [PreEmphasis(**TORCH)],
}


@pytest.mark.parametrize("name", CASES)
def test_features_match_torchaudios(name):
    with np.load(Path(__file__).with_name("torchaudio_expected.npz")) as stored:
        actual = run_audio(stored["signal"], *CASES[name], rate=getattr(CASES[name][0], "sample_rate", None) or 16000)
        assert agreement_db(stored[name], actual) > 95
