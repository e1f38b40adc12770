"""Samples as small pictures and sounds inside the page."""

import base64
import io
import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.data.provider.conversion import to_channels, to_depth
from pipeline.data.readers import images
from pipeline.engine.outputs.result import Exhibit
from pipeline.recipe.spec import Array
from pipeline.report.html.charts import waveform
from pipeline.report.html.svg import Drawing
from pipeline.support.errors import DataError

_SECONDS = 5
_PIXELS, _PHOTO_PIXELS = 192, 480
_LOWEST_PLAYABLE_RATE, _HIGHEST_KEPT_RATE = 8000, 48000
_SOUND_FILES = {".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff"}
_PICTURE_FILES = {".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp"}
_HEAT = np.array([(24, 22, 64), (79, 70, 229), (20, 184, 166), (254, 240, 138)])


@dataclass(frozen=True)
class Media:
    sound: str = ""
    picture: str = ""
    drawing: Drawing | None = None


def present(exhibit: Exhibit) -> Media:
    """The sample's own file where people can see or hear it, and otherwise what the model was fed."""
    path, stimulus = exhibit.path, np.squeeze(exhibit.stimulus)
    suffix = path.suffix.lower() if path else ""
    if path and suffix in _PICTURE_FILES and (image := _picture_file(path, _PIXELS, exhibit.upright)) is not None:
        return Media(picture=png(image))
    sound = _sound_file(path) if path and suffix in _SOUND_FILES else ""
    if not stimulus.size or stimulus.dtype.kind not in "fiub":
        return Media(sound)
    if exhibit.sample_rate or stimulus.ndim < 2:
        samples = np.atleast_1d(stimulus)
        if samples.ndim > 1:  # The first channel.
            samples = np.moveaxis(samples, int(np.argmax(samples.shape)), -1).reshape(-1, max(samples.shape))[0]
        return Media(
            sound or (_sound(samples, exhibit.sample_rate) if exhibit.sample_rate else ""), "", waveform(samples)
        )
    return Media(sound, png(_colours(stimulus, _PIXELS)))


def photograph(exhibit: Exhibit) -> str:
    """The whole image, large enough to draw on; empty if it cannot be read."""
    from PIL import Image

    stimulus = np.squeeze(exhibit.stimulus)
    if exhibit.path:
        image = _picture_file(exhibit.path, _PHOTO_PIXELS, upright=exhibit.upright)
    else:
        image = _colours(np.stack([stimulus] * 3) if stimulus.ndim == 2 else stimulus, _PHOTO_PIXELS)
    if image is None:
        return ""
    Image.fromarray(image).save(stream := io.BytesIO(), "JPEG", quality=80)
    return _uri("image/jpeg", stream.getvalue())


def _sound_file(path: Path) -> str:
    import soundfile

    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            return _sound(file.read(_SECONDS * file.samplerate, always_2d=True).mean(axis=1), file.samplerate)
    except (OSError, RuntimeError):
        return ""


def _sound(samples: Array, rate: float) -> str:
    samples = np.nan_to_num(samples[: int(_SECONDS * rate)].astype(float), posinf=0, neginf=0)
    if not samples.size:
        return ""
    played = round(min(max(rate, _LOWEST_PLAYABLE_RATE), _HIGHEST_KEPT_RATE))
    samples = np.interp(np.arange(0, samples.size, rate / played), np.arange(samples.size), samples)
    stream = io.BytesIO()
    with wave.open(stream, "wb") as file:
        file.setparams((1, 2, played, 0, "NONE", ""))
        file.writeframes((samples / max(np.abs(samples).max(), 1) * 32767).astype(np.int16).tobytes())
    return _uri("audio/wav", stream.getvalue())


def _picture_file(path: Path, pixels: int, upright: bool) -> Array | None:
    import cv2

    try:
        image = to_channels(to_depth(images.read(str(path), None, upright=upright)[1], "uint8"), 3)
    except (OSError, DataError):
        return None
    shrink = min(1, pixels / max(image.shape[:2]))
    size = [max(1, round(each * shrink)) for each in image.shape[1::-1]]
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA)[..., ::-1])


def _colours(values: Array, pixels: int) -> Array:
    """Three channels as a photograph; anything else as a heat map with its longer axis across."""
    values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    values = (values - values.min()) / (np.ptp(values) or 1)
    if values.ndim == 3 and 3 in (values.shape[0], values.shape[2]):
        image = 255 * (values if values.shape[2] == 3 else np.moveaxis(values, 0, -1))
    else:
        plane = values.reshape(-1, values.shape[-1])
        plane = (plane.T if len(plane) > plane.shape[1] else plane)[::-1]
        image = np.dstack([np.interp(plane, np.linspace(0, 1, len(_HEAT)), channel) for channel in _HEAT.T])
    rows, columns = (-(-each // pixels) for each in image.shape[:2])
    return np.asarray(image[::rows, ::columns], np.uint8)


def png(rgb: Array) -> str:
    from PIL import Image

    Image.fromarray(rgb).save(stream := io.BytesIO(), "PNG")
    return _uri("image/png", stream.getvalue())


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
