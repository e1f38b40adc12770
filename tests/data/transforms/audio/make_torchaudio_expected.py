"""Writes torchaudio_expected.npz: torchaudio's own results for a synthetic signal.

Run it from the repository's root, in an environment of its own that has torch, torchaudio and numpy:

    python tests/data/transforms/audio/make_torchaudio_expected.py
"""

from pathlib import Path

import numpy as np
import torch
import torchaudio
from torchaudio import transforms

RATE, SAMPLES = 16000, 1200


def signal():
    time = np.arange(SAMPLES) / RATE
    noise = np.random.default_rng(0).standard_normal(SAMPLES)
    # The quiet end reaches the floor below the peak.
    envelope = np.where(time < 0.05, 1, 1e-5)
    return ((0.5 * np.sin(2 * np.pi * (300 + 30000 * time) * time + 1) + 0.05 * noise) * envelope).astype(np.float32)


def cases():
    small = {"n_fft": 128, "win_length": 101, "hop_length": 150}
    mel = {"n_mels": 20, "hop_length": 100}
    slaney = {"norm": "slaney", "mel_scale": "slaney", "f_min": 100, "f_max": 6000, "power": 1}
    hamming = {"window_fn": torch.hamming_window, "wkwargs": {"periodic": False}}
    return {
        "spectrogram": [transforms.Spectrogram()],
        "window_normalized": [transforms.Spectrogram(**small, normalized=True, power=1, pad_mode="constant")],
        "length_normalized": [transforms.Spectrogram(**small, **hamming, normalized="frame_length", center=False)],
        "mel": [transforms.MelSpectrogram(RATE)],
        "mel_odd_sizes": [transforms.MelSpectrogram(11025, n_fft=255, **mel)],
        "mel_db": [transforms.MelSpectrogram(RATE, **mel), transforms.AmplitudeToDB()],
        "slaney_db": [transforms.MelSpectrogram(RATE, **mel, **slaney), transforms.AmplitudeToDB("magnitude", 60)],
        "mfcc": [transforms.MFCC(RATE)],
        "mfcc_log_mels": [transforms.MFCC(RATE, 13, log_mels=True, melkwargs=mel)],
        "second_deltas": [transforms.MFCC(RATE, 13, melkwargs=mel), *[transforms.ComputeDeltas()] * 2],
        "pre_emphasis": [transforms.Preemphasis()],
    }


if __name__ == "__main__":
    results = {name: torch.nn.Sequential(*steps)(torch.from_numpy(signal())).numpy() for name, steps in cases().items()}
    path = Path(__file__).with_name("torchaudio_expected.npz")
    np.savez_compressed(path, signal=signal(), version=str(torchaudio.__version__), **results)
