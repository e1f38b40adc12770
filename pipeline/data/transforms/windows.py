"""Window functions."""

from collections.abc import Callable
from enum import StrEnum
from functools import lru_cache

import numpy as np

from pipeline.recipe.spec import Array


class Window(StrEnum):
    RECTANGULAR = "Rectangular"
    HANN = "Hann"
    HAMMING = "Hamming"
    COSINE = "Cosine"
    GAUSSIAN = "Gaussian"
    BLACKMAN = "Blackman"
    KAISER = "Kaiser"
    ROOT_HANN = "RootHann"
    VORBIS = "Vorbis"


DEFAULT_PARAMETERS = {Window.GAUSSIAN: 0.4, Window.BLACKMAN: 0.16, Window.KAISER: 5.0}

# Each takes positions in 0..1 and the window's parameter.
_SHAPES: dict[Window, Callable[[Array, float], Array]] = {
    Window.RECTANGULAR: lambda p, _: np.ones_like(p),
    Window.HANN: lambda p, _: 0.5 - 0.5 * np.cos(2 * np.pi * p),
    Window.HAMMING: lambda p, _: 0.54 - 0.46 * np.cos(2 * np.pi * p),
    Window.COSINE: lambda p, _: np.sin(np.pi * p),
    Window.GAUSSIAN: lambda p, sigma: np.exp(-(((2 * p - 1) / sigma) ** 2) / 2),
    Window.BLACKMAN: lambda p, alpha: (1 - alpha - np.cos(2 * np.pi * p) + alpha * np.cos(4 * np.pi * p)) / 2,
    Window.KAISER: lambda p, beta: np.i0(beta * np.sqrt(1 - (2 * p - 1) ** 2)) / np.i0(beta),
    Window.ROOT_HANN: lambda p, _: np.sin(np.pi * p),
    Window.VORBIS: lambda p, _: np.sin(np.pi / 2 * np.sin(np.pi * p) ** 2),
}


@lru_cache(maxsize=32)
def window(name: Window, size: int, *, periodic: bool, parameter: float | None = None) -> Array:
    """A periodic window is the symmetric one of a sample more, without its last. Vorbis has only one form."""
    if parameter is None:
        parameter = DEFAULT_PARAMETERS.get(name, 0)
    steps = np.arange(size)
    places = (steps + 0.5) / size if name == Window.VORBIS else steps / max(size if periodic else size - 1, 1)
    values = _SHAPES[name](places, parameter) if size > 1 else np.ones(1)
    values.flags.writeable = False
    return values
