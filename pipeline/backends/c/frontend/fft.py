"""The passes and tables of a real FFT."""

import numpy as np

from pipeline.backends.c.frontend.program import Program, braces
from pipeline.recipe.spec import Array


def fourier(program: Program, size: int, window: Array | None, lead: int, length: int) -> str:
    """Defines a C `fourier`, and gives its address. Transforms of one size share their tables."""
    points = size if size % 2 else size // 2
    if size % 16 or size < 32:
        program.defines["FITS_VECTORS"] = 0
    passes, done = [], 1
    for radix in _radices(points):
        kernel = "odd" if radix % 2 else radix
        program.kernels.add(f"fft/radix_{kernel}")
        groups = points // done // radix
        twiddles = _twiddles(radix, groups)
        table = program.twiddles("twiddles", twiddles) if radix != 2 else "NULL"
        passes.append(braces("odd_radix_pass" if radix % 2 else f"radix_{radix}_pass", radix, done, groups, table))
        done *= radix
    listed = program.constant("fft_pass", "passes", *passes, array=True) if passes else "NULL"
    turns = program.twiddles("turns", _planes(np.arange(1, max(size // 4, 1) + 1) / size))
    weights = "NULL" if window is None else program.twiddles("window", window)
    return "&" + program.constant("fourier", "fft", size, lead, length, weights, turns, len(passes), listed)


def buffer_size(size: int) -> int:
    return 2 * size if size % 2 else size + 2


def _radices(points: int) -> list[int]:
    """Fours first, since vectors need runs of four; and the two last, where it needs no twiddles."""
    radices = []
    for radix in (4, *range(3, points + 1, 2), 2):
        while points % radix == 0:
            radices.append(radix)
            points //= radix
    return radices


def _twiddles(radix: int, groups: int) -> Array:
    shares = np.outer(np.arange(1, radix), np.arange(groups)) / (radix * groups)
    angles = 2 * np.pi * np.arange(radix if radix % 2 else 0) / radix
    return np.concatenate([*map(_planes, shares), np.stack([np.cos(angles), np.sin(angles)], axis=1).ravel()])


def _planes(turns: Array) -> Array:
    return np.concatenate([np.cos(2 * np.pi * turns), -np.sin(2 * np.pi * turns)])
