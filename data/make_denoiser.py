"""Makes the embedded example's denoiser: noisy synthetic speech, and a small GRU trained on other voices and noises.

Needs espeak-ng on PATH, and torch beside Quantini itself:

    python data/make_denoiser.py [--out data/example]
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import onnx
import soundfile
import torch
from make_example import RATE, SHIPPED_VOICES, TRAINING_VOICES, WORDS, speak
from torch import nn

from pipeline.data.transforms.audio.bands import ERBBands
from pipeline.data.transforms.audio.complex_steps import STFT
from pipeline.data.transforms.windows import Window
from pipeline.recipe.spec import Spec

SAMPLES = 5 * RATE // 2
BANDS, HIDDEN = 32, 64
SHIPPED = 8
UTTERANCES, CLIPS, STEPS, BATCH = 480, 1200, 700, 32

# The very steps of denoiser.ini.
TRANSFORM = STFT(fft_length=256, hop=128, window=Window.ROOT_HANN, causal=True)
BANK = ERBBands(bands=BANDS).matrix(TRANSFORM.output_spec(Spec((1, SAMPLES, 1), sample_rate=RATE)))
FLOOR = 1e-10


def sentence(utterances: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Words with pauses between, for as long as they fit."""
    clip, start = np.zeros(SAMPLES), rng.integers(RATE // 8, RATE // 2)
    while start + len(word := utterances[rng.integers(len(utterances))]) < SAMPLES:
        clip[start : start + len(word)] = word * rng.uniform(0.6, 1)
        start += len(word) + rng.integers(RATE // 20, RATE // 3)
    return clip * 10 ** rng.uniform(-1.1, -0.4)


def with_noise(clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Noise from white to a rumble, which swells and fades, 0 to 10 dB under the speech."""
    frequencies = np.maximum(np.fft.rfftfreq(SAMPLES, 1 / RATE), 100)
    noise = np.fft.irfft(np.fft.rfft(rng.standard_normal(SAMPLES)) / frequencies ** rng.uniform(0, 1))
    phase = 2 * np.pi * (rng.uniform(0.2, 2) * np.arange(SAMPLES) / RATE + rng.random())
    noise *= 1 + rng.uniform(0, 0.6) * np.sin(phase)
    return clean + noise * clean.std() / noise.std() * 10 ** -rng.uniform(0, 0.5)


class Denoiser(nn.Module):
    """Each band's level in, and its gain out."""

    def __init__(self) -> None:
        super().__init__()
        self.before = nn.Sequential(nn.Linear(BANDS, HIDDEN), nn.ReLU())
        self.memory = nn.GRU(HIDDEN, HIDDEN, batch_first=True)
        self.after = nn.Sequential(nn.Linear(HIDDEN, BANDS), nn.Sigmoid())

    def forward(self, levels: torch.Tensor, state: torch.Tensor | None = None) -> tuple[torch.Tensor, torch.Tensor]:
        hidden, state = self.memory(self.before(levels), state)
        return self.after(hidden), state


def band_powers(clean: np.ndarray, noisy: np.ndarray) -> np.ndarray:
    """(3, frames, bands): the noisy power, the cross power and the clean power, which give any gains' error."""
    wanted, heard = (TRANSFORM.stft().spectrum(each[None, :, None])[:, 0] for each in (clean, noisy))
    return np.stack([abs(heard) ** 2, (heard * wanted.conj()).real, abs(wanted) ** 2]) @ BANK.T


def train(folder: Path, rng: np.random.Generator) -> nn.Module:
    utterances = [speak(rng.choice(WORDS), rng.choice(TRAINING_VOICES), rng) for _ in range(UTTERANCES)]
    sentences = (sentence(utterances, rng) for _ in range(CLIPS))
    powers = np.stack([band_powers(clean, with_noise(clean, rng)).astype(np.float32) for clean in sentences])
    levels = 10 * np.log10(np.maximum(powers[:, 0], FLOOR))
    mean, deviation = levels.mean(axis=(0, 1), dtype=np.float64), levels.std(axis=(0, 1), dtype=np.float64)
    np.save(folder / "denoiser_mean.npy", mean.astype(np.float32))
    np.save(folder / "denoiser_deviation.npy", deviation.astype(np.float32))
    inputs = torch.from_numpy(((levels - mean) / deviation).astype(np.float32))
    energies = torch.from_numpy(powers * np.count_nonzero(BANK, axis=1).astype(np.float32))
    network = Denoiser()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=STEPS)
    for step in range(STEPS):
        batch = rng.choice(CLIPS, BATCH, replace=False)
        gains, (noisy, cross, clean) = network(inputs[batch])[0], energies[batch].unbind(1)
        error = (gains**2 * noisy - 2 * gains * cross + clean).sum((1, 2))
        snr = 10 * torch.log10(clean.sum((1, 2)) / error).mean()
        optimizer.zero_grad()
        (-snr).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5)
        optimizer.step()
        schedule.step()
        if step % 100 == 99:
            print(f"step {step + 1}: SNR {snr.item():.1f} dB", flush=True)
    return network.eval()


def write_recordings(folder: Path, rng: np.random.Generator) -> None:
    for index in range(SHIPPED):
        voice = SHIPPED_VOICES[index * len(SHIPPED_VOICES) // SHIPPED]
        clean = sentence([speak(word, voice, rng) for word in rng.choice(WORDS, 6)], rng)
        for kind, suffix, clip in (("clean", "flac", clean), ("noisy", "wav", with_noise(clean, rng))):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            samples = np.round(clip * 32768).astype(np.int16)
            soundfile.write(folder / kind / f"{index:02}_{voice.lower()}.{suffix}", samples, RATE)


def write_model(network: nn.Module, path: Path) -> None:
    names = {"input_names": ["levels", "state"], "output_names": ["gains", "next_state"]}
    frame = torch.zeros(1, 1, BANDS), torch.zeros(1, 1, HIDDEN)
    torch.onnx.export(network, frame, path, opset_version=17, dynamo=False, **names)
    onnx.checker.check_model(path, full_check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "example")
    out = parser.parse_args().out
    if not shutil.which("espeak-ng"):
        parser.error("espeak-ng is not on PATH")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    write_recordings(out / "speech", np.random.default_rng(3))
    write_model(train(out, np.random.default_rng(4)), out / "denoiser.onnx")


if __name__ == "__main__":
    main()
