"""Chooses a tensor's range from its histogram."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from pipeline.qgraph.encoding import Encoding
from pipeline.quant.calibration.histogram import Histogram
from pipeline.quant.scheme import Scheme
from pipeline.quant.settings import Calibration, Method
from pipeline.recipe.spec import Array

Cost: TypeAlias = Callable[[Histogram, Encoding], float]

_SHRINKS = 0.96 ** np.arange(96)
_PATIENCE = 4
_KL_BINS = 2048
_WIDE_HEADROOM = 2.0
ENOUGH_RECORDINGS = 24
_HEADROOM = 2.5
_CLIPPING_WEIGHT = 4.0
_TAIL_SIZE = 16
_TAIL_POINTS = -np.log((np.arange(8) + 0.5) / 8)  # Evenly spaced quantiles of the unit exponential.


def choose_encoding(
    histogram: Histogram,
    settings: Calibration,
    scheme: Scheme,
    bits: int,
    limits: tuple[float, float] = (-np.inf, np.inf),
) -> Encoding:
    """`limits` are values that the tensor cannot pass, whatever the data."""
    low, high = min(histogram.low, 0.0), max(histogram.high, 0.0)
    if low == high:
        return scheme.encoding(0.0, 1.0, bits)  # Never fired: any ordinary scale holds zero and suits a bias.
    if bits > 8 and settings.method is Method.AUTO:
        # With steps this fine, the only real risk is data beyond what calibration saw.
        return scheme.encoding(max(low * _WIDE_HEADROOM, limits[0]), min(high * _WIDE_HEADROOM, limits[1]), bits)
    if settings.method is Method.AUTO:
        histogram = with_expected_tails(histogram, limits)
    if settings.method is Method.MIN_MAX or bits > 8:
        return scheme.encoding(low, high, bits)
    if settings.method is Method.QUANTILE:
        return scheme.encoding(*_quantiles(histogram, settings.quantile), bits)
    return _search(histogram, scheme, bits, _COSTS[settings.method])


def with_headroom(
    encoding: Encoding, histogram: Histogram, scheme: Scheme, limits: tuple[float, float], recordings: int
) -> Encoding:
    """A few recordings say little about how loud the next will be, however many frames they have.

    An end that the values crowd against is a bound, and stays.
    """
    if recordings >= ENOUGH_RECORDINGS:
        return encoding
    tails, factor = with_expected_tails(histogram, limits), min(1 + _HEADROOM / recordings, _WIDE_HEADROOM)
    (low, high), grows = encoding.range, (tails.low < histogram.low, tails.high > histogram.high)
    if not any(grows):
        return encoding
    return scheme.encoding(
        max(low * factor ** grows[0], limits[0]), min(high * factor ** grows[1], limits[1]), encoding.bits
    )


def with_expected_tails(histogram: Histogram, limits: tuple[float, float]) -> Histogram:
    """Add the values beyond each extreme that as much data again would bring, if the tails fall exponentially.

    This matters for small tensors, such as pooled features. One with a hard bound, such as pixels, gains nothing.
    """
    above = _beyond(histogram.centres[::-1], histogram.counts[::-1], histogram.high)
    below = -_beyond(-histogram.centres, histogram.counts, -histogram.low)
    extra = np.clip(np.concatenate([above[above > 0], below[below < 0]]), *limits)
    tails = Histogram(extra, np.full(len(extra), 1 / len(_TAIL_POINTS)), extra.min(initial=0), extra.max(initial=0))
    return Histogram.merged([histogram, tails])


def _beyond(descending: Array, counts: Array, extreme: float) -> Array:
    largest = np.repeat(descending[:_TAIL_SIZE], np.minimum(counts[:_TAIL_SIZE], _TAIL_SIZE).astype(int))[:_TAIL_SIZE]
    if len(largest) < _TAIL_SIZE or extreme <= 0:
        return np.empty(0)
    points: Array = extreme + np.mean(largest - largest[-1]) * _TAIL_POINTS
    return points


def squared_error(histogram: Histogram, encoding: Encoding, clipping_weight: float = 1.0) -> float:
    clipped = np.clip(histogram.centres, *encoding.range)
    # A value under half a step rounds to zero, so its error is no more than itself.
    rounding = np.minimum(clipped**2, encoding.scale**2 / 12)
    return float(histogram.counts @ (rounding + clipping_weight * (histogram.centres - clipped) ** 2))


def _cautious_error(histogram: Histogram, encoding: Encoding) -> float:
    """Clipping errors share a sign and sit together, so later layers add them up where rounding errors cancel."""
    return squared_error(histogram, encoding, _CLIPPING_WEIGHT)


def divergence(histogram: Histogram, encoding: Encoding) -> float:
    """Kullback-Leibler divergence from the clipped distribution to its form with one level a code."""
    low, high = encoding.range
    nonzero = histogram.centres != 0  # Exact whatever the range, and so common that it would drown the rest.
    edges = np.linspace(low, high, _KL_BINS + 1)
    total = np.cumsum(histogram.counts[nonzero])
    if total.size == 0:
        return 0.0
    below = np.interp(edges, histogram.centres[nonzero], total, left=0.0)
    inside = np.diff(below)
    reference = inside.copy()
    reference[0] += below[0]
    reference[-1] += total[-1] - below[-1]
    occupied = (reference > 0).reshape(256, -1)
    levels = inside.reshape(256, -1).sum(axis=1, keepdims=True) / np.maximum(occupied.sum(axis=1, keepdims=True), 1)
    model = (levels * occupied)[occupied] + 1e-9 * total[-1]
    share = reference[reference > 0] / total[-1]
    return float(share @ np.log(share * model.sum() / model))


def _quantiles(histogram: Histogram, share: float) -> tuple[float, float]:
    """Each tail is cut on its own, so a signed tensor keeps both signs."""
    if share == 1:
        return histogram.low, histogram.high

    def end(centres: Array, counts: Array) -> float:
        total = np.cumsum(counts)
        return float(centres[np.searchsorted(total, share * total[-1])])

    low, high = end(histogram.centres[::-1], histogram.counts[::-1]), end(histogram.centres, histogram.counts)
    return (low, high) if low or high else (histogram.low, histogram.high)


def _search(histogram: Histogram, scheme: Scheme, bits: int, cost: Cost) -> Encoding:
    """Pull in both ends together, then each on its own."""
    ends = np.array([min(histogram.low, 0.0), max(histogram.high, 0.0)])
    best = ends
    least = cost(histogram, scheme.encoding(ends[0], ends[1], bits))
    for moving in ((True, True), (True, False), (False, True)) if ends.all() else ((True, True),):
        start, misses = best, 0
        for shrink in _SHRINKS:
            trial = np.where(moving, ends * shrink, start)
            error = cost(histogram, scheme.encoding(trial[0], trial[1], bits))
            best, least, misses = (trial, error, 0) if error < least else (best, least, misses + (error > least * 1.5))
            if misses > _PATIENCE:
                break
    return scheme.encoding(best[0], best[1], bits)


_COSTS: dict[Method, Cost] = {
    Method.AUTO: _cautious_error,
    Method.MSE: squared_error,
    Method.KL_DIVERGENCE: divergence,
}
