"""Makes the embedded example: synthetic spoken words, and a small 1-D network trained on other voices.

Needs espeak-ng on PATH, and torch beside Quantini's own dependencies:

    python data/make_example.py [--out data/example]
"""

import argparse
import io
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import soundfile
import soxr
import torch
from torch import nn

WORDS = ("down", "go", "left", "no", "off", "on", "right", "stop", "up", "yes")  # In the folders' order.
RATE = 16_000
# British English is "en": under the name "en-gb", espeak-ng 1.51 ignores the voice.
ACCENTS = ("en-us", "en", "en-gb-scotland", "en-gb-x-rp", "en-gb-x-gbclan", "en-gb-x-gbcwmd", "en-029")
SHIPPED_VOICES = ("m2", "m5", "m7", "f2", "f4", "klatt3", "Andy", "steph")
TRAINING_VOICES = (
    *("m1", "m3", "m4", "m6", "m8", "f1", "f3", "f5", "klatt", "klatt2", "klatt4", "croak"),
    *("Annie", "linda", "belinda", "aunty", "grandma", "grandpa", "david", "edward", "john", "max", "paul", "robert"),
)
SHIPPED_PER_WORD = 30
TRAINING_PER_WORD = 160
EPOCHS = 36
BATCH = 32


def speak(word: str, voice: str, rng: np.random.Generator) -> np.ndarray:
    """One utterance at a random accent, speed and pitch, trimmed and with a peak of 1."""
    options = [
        "-v",
        f"{rng.choice(ACCENTS)}+{voice}",
        "-s",
        str(rng.integers(120, 220)),
        "-p",
        str(rng.integers(25, 76)),
    ]
    text = word + rng.choice([".", "?", "!", ","])
    wav = subprocess.run(["espeak-ng", *options, "--stdout", text], check=True, capture_output=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    samples = soxr.resample(samples, rate, RATE)
    samples /= np.abs(samples).max()
    audible = np.flatnonzero(np.abs(samples) > 0.01)
    return samples[audible[0] : audible[-1]][: RATE - 1]


def make_noises(rng: np.random.Generator) -> np.ndarray:
    """Rows of noise of unit power, from pink to a low rumble."""
    frequencies = np.maximum(np.fft.rfftfreq(8 * RATE, 1 / RATE), 100)
    spectra = np.fft.rfft(rng.standard_normal((16, 8 * RATE))) / frequencies ** np.linspace(0.5, 1.3, 16)[:, None]
    noises = np.fft.irfft(spectra)
    return (noises / noises.std(axis=1, keepdims=True)).astype(np.float32)


def record(utterance: np.ndarray, noises: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A second with the utterance somewhere in it, 5 to 30 dB above the noise, as a 12-bit converter gives it."""
    speech = utterance * 10 ** rng.uniform(-0.9, -0.3)
    offset, start = rng.integers(noises.shape[1] - RATE), rng.integers(RATE - len(speech))
    clip = noises[rng.integers(len(noises)), offset : offset + RATE] * speech.std() * 10 ** -rng.uniform(0.25, 1.5)
    clip[start : start + len(speech)] += speech
    return np.round(clip * 2048) / 2048


def model_input(clips: list[np.ndarray]) -> torch.Tensor:
    """Halving a clip with the recipe's RescaleTransformation averages each pair of samples."""
    stacked = np.stack(clips).astype(np.float32)[:, None]
    return torch.from_numpy((stacked[..., 0::2] + stacked[..., 1::2]) / 2)


def make_network() -> nn.Module:
    def block(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
        convolution = nn.Conv1d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        return [convolution, nn.BatchNorm1d(outputs), nn.ReLU()]

    layers = [*block(1, 32, 63, stride=16), nn.MaxPool1d(4)]
    for inputs, outputs in ((32, 48), (48, 64), (64, 64)):
        layers += [*block(inputs, inputs, 9, stride=2, groups=inputs), *block(inputs, outputs, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, len(WORDS)))


def train(rng: np.random.Generator) -> nn.Module:
    labels = np.repeat(np.arange(len(WORDS)), TRAINING_PER_WORD)
    utterances = [speak(WORDS[label], rng.choice(TRAINING_VOICES), rng) for label in labels]
    noises, network = make_noises(rng), make_network()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=EPOCHS * (len(labels) // BATCH))
    for epoch in range(EPOCHS):
        losses = []
        for batch in rng.permutation(len(labels)).reshape(-1, BATCH):
            scores = network(model_input([record(utterances[index], noises, rng) for index in batch]))
            loss = nn.functional.cross_entropy(scores, torch.from_numpy(labels[batch]), label_smoothing=0.05)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.3f}", flush=True)
    return network.eval()


def write_words(folder: Path, rng: np.random.Generator) -> None:
    noises = make_noises(rng)
    for word in WORDS:
        (folder / word).mkdir(parents=True, exist_ok=True)
        for index in range(SHIPPED_PER_WORD):
            voice = SHIPPED_VOICES[index % len(SHIPPED_VOICES)]
            clip = record(speak(word, voice, rng), noises, rng)
            path = folder / word / f"{index:02}_{voice.lower()}.flac"
            soundfile.write(path, (clip * 32768).astype(np.int16), RATE, compression_level=1.0)


def write_model(network: nn.Module, path: Path) -> None:
    names = {"input_names": ["waveform"], "output_names": ["scores"]}
    torch.onnx.export(network, (torch.zeros(1, 1, RATE // 2),), path, opset_version=17, dynamo=False, **names)
    onnx.checker.check_model(path, full_check=True)


def print_accuracy(network: nn.Module, folder: Path) -> None:
    paths = sorted(folder.glob("*/*.flac"))
    with torch.no_grad():
        predicted = network(model_input([soundfile.read(path)[0] for path in paths])).argmax(1)
    hits = [WORDS[index] == path.parent.name for index, path in zip(predicted, paths, strict=True)]
    print(f"top-1 on the {len(paths)} shipped clips: {100 * np.mean(hits):.1f}%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "example")
    out = parser.parse_args().out
    if not shutil.which("espeak-ng"):
        parser.error("espeak-ng is not on PATH")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    write_words(out / "words", np.random.default_rng(1))
    network = train(np.random.default_rng(2))
    write_model(network, out / "sound1d.onnx")
    print_accuracy(network, out / "words")


if __name__ == "__main__":
    main()
