"""Mel filter banks and the cepstrum's DCT, with every setting decided."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from pipeline.recipe.spec import Array

MelScale = Literal["HTK", "Slaney"]
MelNorm = Literal["None", "Slaney"]
Triangles = Literal["Hertz", "Mels"]
DctNorm = Literal["Orthonormal", "HTK", "None"]

# Slaney's scale is linear up to 1 kHz, which is 15 mels, and then takes 27 mels to each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000.0, 15.0, np.log(6.4) / 27


def _to_mels(hertz: Array, scale: MelScale) -> Array:
    if scale == "HTK":
        return np.asarray(np.log1p(hertz / 700))  # The usual factor of 1127 would cancel out.
    above = _KNEE_MELS + np.log(np.maximum(hertz, _KNEE_HERTZ) / _KNEE_HERTZ) / _LOG_STEP
    return np.where(hertz < _KNEE_HERTZ, hertz * _KNEE_MELS / _KNEE_HERTZ, above)


def _to_hertz(mels: Array, scale: MelScale) -> Array:
    if scale == "HTK":
        return np.asarray(700 * np.expm1(mels))
    above = _KNEE_HERTZ * np.exp((mels - _KNEE_MELS) * _LOG_STEP)
    return np.where(mels < _KNEE_MELS, mels * _KNEE_HERTZ / _KNEE_MELS, above)


@dataclass(frozen=True)
class Bands:
    """A filter bank without its zeros. An empty band keeps one, so that every band has a weight."""

    bins: Array
    weights: Array
    starts: Array
    """Where each band begins in `bins` and `weights`."""
    empty: int


@dataclass(frozen=True)
class MelBank:
    bands: int
    low: float
    high: float
    scale: MelScale
    norm: MelNorm
    triangles: Triangles
    bins: int
    bin_width: float

    def sparse(self) -> Bands:
        return _bands(self)

    def __call__(self, spectrum: Array) -> Array:
        bands = self.sparse()
        return np.add.reduceat(np.take(spectrum, bands.bins, axis=-1) * bands.weights, bands.starts, axis=-1)


@lru_cache(maxsize=32)
def _bands(bank: MelBank) -> Bands:
    low, high = _to_mels(np.array([bank.low, bank.high]), bank.scale)
    mels = np.linspace(low, high, bank.bands + 2)
    hertz, frequencies = _to_hertz(mels, bank.scale), np.arange(bank.bins) * bank.bin_width
    edges, places = (hertz, frequencies) if bank.triangles == "Hertz" else (mels, _to_mels(frequencies, bank.scale))
    heights = 2 / (hertz[2:] - hertz[:-2]) if bank.norm == "Slaney" else np.ones(bank.bands)
    bins, weights = [], []
    for left, peak, right, height in zip(edges, edges[1:], edges[2:], heights, strict=False):
        inside = np.arange(np.searchsorted(places, left, "right"), np.searchsorted(places, right, "left"))
        triangle = np.minimum((places[inside] - left) / (peak - left), (right - places[inside]) / (right - peak))
        bins.append(inside if len(inside) else np.zeros(1, int))
        weights.append(height * triangle if len(inside) else np.zeros(1))
    starts = np.cumsum([0, *map(len, bins[:-1])])
    return Bands(np.concatenate(bins), np.concatenate(weights), starts, sum(not each.any() for each in weights))


@lru_cache(maxsize=32)
def dct_matrix(coefficients: int, bands: int, norm: DctNorm, lifter: float) -> Array:
    """The first rows of the DCT-II, scaled and liftered."""
    order = np.arange(coefficients)[:, None]
    matrix = np.cos(np.pi * order * (np.arange(bands) + 0.5) / bands) * (2 if norm == "None" else np.sqrt(2 / bands))
    if norm == "Orthonormal":
        matrix[0] /= np.sqrt(2)
    if lifter:
        matrix *= 1 + lifter / 2 * np.sin(np.pi * (order + 1) / lifter)
    matrix.flags.writeable = False
    return np.asarray(matrix)
