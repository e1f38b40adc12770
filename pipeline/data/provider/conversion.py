"""N2D2's conversions between number types, and ours between channel counts."""

import numpy as np

from pipeline.data.provider.section import ProviderConfig
from pipeline.recipe.spec import Array

_MOST_OVERSHOOT = 2.0  # Resampling and lossy codecs pass full scale a little, and are clipped as a recorder would.
_GREY_WEIGHTS = np.array([0.114, 0.587, 0.299])  # Blue, green, red, as in OpenCV.


def unit_value(dtype: np.dtype[np.generic]) -> int:
    """The value that stands for 1."""
    return int(np.iinfo(dtype.name).max) if dtype.kind in "iu" else 1


def to_float(frame: Array, config: ProviderConfig) -> Array:
    """The implicit conversion, last of all: integers are scaled to 0..1 or -1..1, and floats keep their values."""
    values = frame.astype(np.float32, copy=False)
    if frame.dtype.kind == "u" and config.data_signed_mapping:
        half = np.float32((unit_value(frame.dtype) + 1) // 2)
        values = (values - half) / half
    elif frame.dtype.kind in "iu":
        values = values / np.float32(unit_value(frame.dtype))
    if config.quantization_levels:
        low, high, steps = config.quantization_min, config.quantization_max, config.quantization_levels - 1
        values = np.floor(np.clip((values - low) / (high - low), 0, 1) * steps + 0.5) / steps
    return values


def to_integers(frame: Array, dtype: str, *, unit_audio: bool) -> Array:
    """For a model with an integer input: pixels as they are, and audio in -1..1 as 16-bit PCM.

    Raises ValueError, with a clause on the values, where the type cannot hold them.
    """
    limits = np.iinfo(dtype)
    if unit_audio:
        if (peak := float(np.abs(frame).max(initial=0))) > _MOST_OVERSHOOT:
            raise ValueError(f"its samples reach {peak:g}, where 1 stands for full scale")
        return _rounded(frame * (limits.max + 1.0), np.dtype(dtype))
    if frame.dtype == np.uint16 and dtype == "uint8":
        return to_depth(frame, dtype)
    if frame.size and not limits.min <= frame.min() <= frame.max() <= limits.max:
        raise ValueError(f"its values run from {frame.min():g} to {frame.max():g}")
    if frame.dtype.kind == "f" and np.any(frame != np.rint(frame)):
        raise ValueError("its values are not whole numbers")
    return frame.astype(dtype, copy=False)


def to_depth(image: Array, dtype: str) -> Array:
    """The same picture in another number type."""
    target = np.dtype(dtype)
    if image.dtype == target:
        return image
    return _rounded(image * (unit_value(target) / unit_value(image.dtype)), target)


def to_channels(image: Array, channels: int) -> Array:
    """Grey, BGR or BGRA as another of the three. Alpha is dropped, or added as opaque."""
    if image.shape[2] == channels:
        return image
    colour = np.repeat(image[..., :1], 3, axis=2) if image.shape[2] < 3 else image[..., :3]
    if channels == 1:
        return _rounded(colour @ _GREY_WEIGHTS[:, None], image.dtype)
    if channels == 4:
        return np.dstack([colour, np.full_like(colour[..., :1], unit_value(image.dtype))])
    return np.ascontiguousarray(colour)


def _rounded(values: Array, dtype: np.dtype[np.generic]) -> Array:
    if dtype.kind in "iu":
        limits = np.iinfo(dtype.name)
        values = np.clip(np.rint(values), limits.min, limits.max)
    return values.astype(dtype)
