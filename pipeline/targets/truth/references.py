"""What an output is held beside: the wanted audio or array for its file, and the recording itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pipeline.data.readers import audio
from pipeline.recipe.spec import Array
from pipeline.support.errors import DataError

EXTENSIONS = (".wav", ".flac", ".npy")


def read_reference(path: Path, rate: int | None, window: tuple[float, float] | None) -> Array:
    """An array as stored, or audio as (channels, samples) at `rate`."""
    import soundfile
    import soxr

    with _reading(path):
        if is_array(path):
            values = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False), np.float64)
        else:
            stored = soundfile.info(path).samplerate
            start, length = (round(seconds * stored) for seconds in window) if window else (0, -1)
            samples, _ = soundfile.read(path, length, start, always_2d=True, fill_value=0 if window else None)
            values = (soxr.resample(samples, stored, rate) if rate and rate != stored else samples).T
    if not np.isfinite(values).all():
        raise DataError(f"the reference {path} holds NaN or infinity", fix="replace the file")
    return values


def reference_shape(path: Path, rate: int | None, window: tuple[float, float] | None) -> tuple[int, ...]:
    """That of `read_reference`'s result, to within a sample, from the header alone."""
    import soundfile

    with _reading(path):
        if is_array(path):
            return tuple(np.load(path, mmap_mode="r", allow_pickle=False).shape)
        header = soundfile.info(path)
        return header.channels, round((window[1] if window else header.duration) * (rate or header.samplerate))


def read_recording(path: Path, rate: int, window: tuple[int, int] | None) -> Array:
    """An item's audio as (channels, samples) at `rate`."""
    import soxr

    header, samples = audio.read(str(path), window)
    stored, rows = header.specs[0].sample_rate, samples.reshape(-1, samples.shape[-1])
    return np.asarray(rows if stored == rate else soxr.resample(rows, stored, rate)).T


def recording_seconds(path: Path) -> float:
    spec = audio.header(str(path)).specs[0]
    return (spec.shape[1] or 0) / (spec.sample_rate or 1)


def is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, EOFError, RuntimeError) as error:
        raise DataError(f"cannot read the reference {path}: {error}", fix="replace the file") from error
