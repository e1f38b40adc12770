"""Faults that show in one runtime alone: outputs that say nothing, and memory that grows."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.runtime.child import Loaded

_USUAL_SECONDS = 1.0
_MOST_SECONDS = 20.0
_LEAST_RUNS = 16
_LEAST_GROWTH = 96 * 1024


def output_fault(found: Sequence[Array], float_model: Sequence[Array], floor: float) -> tuple[str, str] | None:
    """A finding's kind and phrase for one output. What the float model does too, to within `floor`, is no fault."""
    pairs = [(a.astype(np.float64), b.astype(np.float64)) for a, b in zip(found, float_model, strict=True)]
    pairs = [(values, usual) for values, usual in pairs if values.shape == usual.shape and values.size]
    for kind, phrase, test in _TESTS:
        if count := sum(test(values, usual, floor) for values, usual in pairs):
            return kind, f"{phrase} for {count} of {len(found)} samples"
    if len(pairs) > 1 and len({values.shape for values, _ in pairs}) == 1:
        values, usual = (np.stack(side) for side in zip(*pairs, strict=True))
        if (values == values[0]).all() and _varies(usual, floor, axis=0):
            return "constant", f"is the same for all {len(found)} samples"
    return None


def _is_non_finite(values: Array, usual: Array, floor: float) -> bool:
    return bool((~np.isfinite(values) & (values != usual)).any())  # The -inf of a masked score is meant.


def _is_blank(values: Array, usual: Array, floor: float) -> bool:
    return not values.any() and bool(np.abs(usual).max() > floor)


def _is_flat(values: Array, usual: Array, floor: float) -> bool:
    return bool(values.min() == values.max()) and _varies(usual.ravel(), floor, axis=0)


def _varies(usual: Array, floor: float, axis: int) -> bool:
    """By more than rounding could erase."""
    return bool(np.isfinite(usual).all() and np.ptp(usual, axis).max() > max(floor, 0.01 * np.abs(usual).max()))


_TESTS: tuple[tuple[str, str, Callable[[Array, Array, float], bool]], ...] = (
    ("non-finite", "holds inf or NaN", _is_non_finite),
    ("blank", "is all zeros", _is_blank),
    ("constant", "holds one value throughout", _is_flat),
)


def leak_per_run(model: Loaded, feeds: Tensors, runs: int) -> float | None:
    """Bytes lost in each run, or None where the model is too slow to tell.

    Caches and pools level off, so only growth that lasts two rounds counts.
    """
    growth = 0.0
    for _ in range(2):
        seconds, memory = model.repeat(feeds, max(runs, _LEAST_RUNS), _USUAL_SECONDS)
        if len(memory) < _LEAST_RUNS and min(seconds) * _LEAST_RUNS < _MOST_SECONDS:
            seconds, memory = model.repeat(feeds, _LEAST_RUNS, _MOST_SECONDS)
        if len(memory) < _LEAST_RUNS:
            return None
        if not (growth := _steady_growth(memory)):
            break
    return growth


def _steady_growth(memory: Sequence[float]) -> float:
    """The least reading of each quarter, which sees through a collector's sawtooth, must rise every time."""
    lows = np.array([quarter.min() for quarter in np.array_split(np.array(memory), 4)])
    grows = (np.diff(lows) > 0).all() and lows[-1] - lows[0] >= _LEAST_GROWTH
    return float(lows[-1] - lows[1]) / (len(memory) / 2) if grows else 0.0
