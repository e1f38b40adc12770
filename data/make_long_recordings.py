"""Prepares what configs/silero_vad.ini reads: long recordings, their annotations, and Silero's models.

    python data/make_long_recordings.py SPEECH_COMMANDS [--out build/silero]

SPEECH_COMMANDS holds a folder of 16 kHz WAV clips for each word. The models are copied from the installed
silero-vad package, which is never imported: `pip install --no-deps silero-vad==6.3` is enough.
"""

import argparse
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np
import soundfile

RATE = 16_000
CLIPS_PER_RECORDING = 10
WINDOW = RATE // 100


def split_clips(root: Path) -> tuple[list[Path], list[Path]]:
    """The first fifth of every folder, for calibration, and the rest."""
    folders = [sorted(path.glob("*.wav")) for path in sorted(root.iterdir()) if path.name != "_background_noise_"]
    first = [clip for clips in folders for clip in clips[: len(clips) // 5]]
    return first, [clip for clips in folders for clip in clips[len(clips) // 5 :]]


def spoken_part(clip: np.ndarray) -> tuple[int, int]:
    """An estimate from energy: the first to the last 10 ms within 25 dB of the loudest, and above the noise."""
    power = np.square(clip[: len(clip) // WINDOW * WINDOW]).reshape(-1, WINDOW).mean(axis=1)
    loud = np.flatnonzero(power >= min(max(power.max() / 10**2.5, 4 * np.quantile(power, 0.2)), power.max()))
    return int(loud[0]) * WINDOW, int(loud[-1] + 1) * WINDOW


def join(clips: list[Path], rng: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    """The clips with 0.1 to 1 s of silence before each, and a line of annotation for each word."""
    parts, lines = [], []
    for path in clips:
        clip, rate = soundfile.read(path)
        if rate != RATE or clip.ndim != 1:
            raise SystemExit(f"{path} is not mono at {RATE} Hz")
        parts.append(np.zeros(rng.integers(RATE // 10, RATE)))
        if "silence" not in path.parent.name:
            start, end = ((sum(map(len, parts)) + edge) / RATE for edge in spoken_part(clip))
            lines.append(f"{start:.3f}\t{end:.3f}\t{path.parent.name}\n")
        parts.append(clip)
    return np.concatenate(parts), lines


def write_recordings(clips: list[Path], count: int, prefix: str, out: Path) -> None:
    rng = np.random.default_rng(0)
    if count * CLIPS_PER_RECORDING > len(clips):
        raise SystemExit(f"{len(clips)} clips are too few for {count} {prefix} recordings: lower --recordings")
    for index, chosen in enumerate(rng.choice(len(clips), (count, CLIPS_PER_RECORDING), replace=False)):
        samples, lines = join([clips[each] for each in chosen], rng)
        soundfile.write(out / "recordings" / f"{prefix}{index:03}.wav", samples, RATE)
        (out / "annotations" / f"{prefix}{index:03}.txt").write_text("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech_commands", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent.parent / "build/silero")
    parser.add_argument("--recordings", type=int, default=60, help="a multiple of 5; the first fifth calibrates")
    arguments = parser.parse_args()
    out, count = arguments.out, arguments.recordings
    if not arguments.speech_commands.is_dir():
        parser.error(f"{arguments.speech_commands} is not a folder")
    if count < 5 or count % 5:
        parser.error("--recordings must be a multiple of 5")
    if (out / "recordings").exists():
        parser.error(f"{out} already holds recordings: remove it, or give another --out")
    try:
        models = Path(str(metadata.distribution("silero-vad").locate_file("silero_vad/data")))
    except metadata.PackageNotFoundError:
        parser.error("the models are missing: pip install --no-deps silero-vad==6.3")
    for folder in ("recordings", "annotations"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    calibration, scoring = split_clips(arguments.speech_commands)
    write_recordings(calibration, count // 5, "calibration", out)
    write_recordings(scoring, count - count // 5, "scoring", out)
    for model in models.glob("*.onnx"):
        shutil.copyfile(model, out / model.name)


if __name__ == "__main__":
    main()
