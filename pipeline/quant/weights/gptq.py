"""Least-squares refit of a layer, and rounding that lets later weights make up for earlier ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.quant.weights.moments import Moments
from pipeline.quant.weights.nearest import round_to
from pipeline.recipe.spec import Array

_DAMPINGS = (0.001, 0.01, 0.1, 1.0, 100.0)
_HOPELESS = 1e4
_WIDEST_SEARCHED = 600
_BLOCK = 64
_MOST_SCALES = 32
_SCALE_SEARCH_SIZE = 400_000  # Weights that one layer's search may round in all.
_SCALE_SPAN = (0.9, 1.08)


@dataclass(frozen=True)
class Fit:
    integers: Array
    scale: Array
    shift: Array
    """What to add to the bias."""


@dataclass(frozen=True)
class Problem:
    matrix: Array
    scales: Callable[[Array], Array]
    """The row scales for a matrix."""
    bits: int
    has_bias: bool
    free_scales: bool = True
    """Whether each row's scale may be nudged."""
    bound: Callable[[Array], Array] | None = None
    """Brings rows of integers within a limit that rounding knows nothing of."""


class _Normal:
    """The normal equations, with the strongest inputs last: they are rounded first, while many others are left to
    absorb their error."""

    def __init__(self, moments: Moments, *, centred: bool) -> None:
        self.x_mean, self.r_mean = (each / moments.count * centred for each in (moments.x, moments.r))
        hessian, gradient = moments.about(self.x_mean, self.r_mean)
        power = np.maximum(np.diagonal(hessian, axis1=1, axis2=2), 0)
        self._order = np.argsort(power, axis=1, kind="stable")[:, None]
        self._hessian = hessian
        for group, (order,) in zip(hessian, self._order, strict=True):
            np.take(group[order], order, axis=1, out=group, mode="clip")
        self._gradient = self.ordered(gradient)
        self._power = self.ordered(power[:, None])[:, 0]
        # The sums were taken in float32 before the means came off, which leaves a constant input with noise for power.
        raw = self.ordered(np.diagonal(moments.xx, axis1=1, axis2=2)[:, None])[:, 0]
        self._noise = 1e-5 * (raw + raw.mean(axis=1, keepdims=True)) + 1e-30

    def ordered(self, matrix: Array) -> Array:
        return np.take_along_axis(matrix, self._order, axis=2)

    def restored(self, matrix: Array) -> Array:
        return np.take_along_axis(matrix, np.argsort(self._order, axis=2), axis=2)

    def solve(self, damping: float) -> tuple[Array, Array]:
        """The damped Hessian's Cholesky factor, and the best change of the weights."""
        damped, diagonal = self._hessian.copy(), np.arange(self._hessian.shape[1])
        damped[:, diagonal, diagonal] += damping * (self._power + self._power.mean(1, keepdims=True)) / 2 + self._noise
        try:
            return _factor_and_solve(damped, self._gradient)
        except np.linalg.LinAlgError:
            if damping < _HOPELESS:
                return self.solve(damping * 30)
            return np.broadcast_to(np.eye(len(diagonal)), damped.shape), np.zeros_like(self._gradient)

    def shift(self, change: Array) -> Array:
        shift: Array = self.r_mean - change @ self.x_mean
        return shift


def fit_layer(problem: Problem, seen: Moments, held_back: Moments | None = None) -> Fit:
    """Damping holds the refit near the original weights. Samples that it has not seen decide how much."""
    width = problem.matrix.shape[2]
    total = seen + held_back if held_back else seen
    normal = _Normal(total, centred=problem.has_bias)
    factor, change = normal.solve(0.002 + 0.5 * width / total.count)
    if held_back is not None and width <= _WIDEST_SEARCHED:
        trial = _Normal(seen, centred=problem.has_bias)
        changes = [trial.restored(trial.solve(damping)[1]) for damping in _DAMPINGS]
        losses = [_loss(each, trial.shift(each), held_back) for each in changes]
        change = normal.solve(_DAMPINGS[int(np.argmin(losses))])[1]
    target = normal.ordered(problem.matrix) + change
    integers, scale = _round(problem, target, problem.scales(normal.restored(target)), factor, normal)
    integers = normal.restored(integers)
    return Fit(integers, scale, normal.shift(integers * scale - problem.matrix))


def _round(problem: Problem, target: Array, scale: Array, factor: Array, normal: _Normal) -> tuple[Array, Array]:
    """Each nearby scale gives a row other rounding errors. A short row has so few that the luckiest scale of a
    few dozen is worth about half a bit."""

    def rounded(values: Array) -> Array:
        integers = round_with_feedback(values, factor, problem.bits)
        return normal.ordered(problem.bound(normal.restored(integers))) if problem.bound else integers

    count = min(_SCALE_SEARCH_SIZE // target.size, _MOST_SCALES) if problem.free_scales else 1
    if count < 2:
        return rounded(target / scale), scale
    groups, outputs, width = target.shape
    nudges = np.append(1.0, np.linspace(*_SCALE_SPAN, count - 1)).astype(np.float32)
    scales = scale[:, :, None] * nudges[:, None]
    wanted = (target[:, :, None] / scales).reshape(groups, -1, width)
    integers = rounded(wanted)
    losses = np.sum((((wanted - integers) @ factor).reshape(groups, outputs, count, width) * scales) ** 2, axis=3)
    best = np.argmin(losses, axis=2)[:, :, None, None]
    integers = integers.reshape(groups, outputs, count, width)
    return np.take_along_axis(integers, best, axis=2)[:, :, 0], np.take_along_axis(scales, best, axis=2)[:, :, 0]


def round_with_feedback(values: Array, factor: Array, bits: int) -> Array:
    """Integers that keep `(values - integers) @ factor` small, where `factor` is lower triangular.

    From the last column to the first, each is rounded after taking up the errors of those already done: Babai's
    nearest plane, which is also what GPTQ computes.
    """
    wanted = np.ascontiguousarray(values.mT, factor.dtype)
    errors, integers = wanted.copy(), np.empty_like(wanted)
    pivots = np.diagonal(factor, axis1=1, axis2=2)[:, :, None]
    for end in range(wanted.shape[1], 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        feedback = factor.mT[:, start:end, start:] / pivots[:, start:end]
        wanted[:, start:end] += feedback[:, :, end - start :] @ errors[:, end:]
        for column in range(end - 1, start - 1, -1):
            row = column - start
            owed = feedback[:, row : row + 1, row + 1 : end - start] @ errors[:, column + 1 : end]
            integers[:, column] = round_to(wanted[:, column] + owed[:, 0], bits)
            errors[:, column] -= integers[:, column]
    return integers.mT


def _factor_and_solve(hessian: Array, gradient: Array) -> tuple[Array, Array]:
    """The Cholesky factor, and `gradient` times the inverse."""
    if hessian.shape[1] <= _WIDEST_SEARCHED:
        return np.linalg.cholesky(hessian), np.linalg.solve(hessian, gradient.mT).mT
    from scipy import linalg  # Slow to import, but it reuses the factor and stays in float32.

    factors = [linalg.cholesky(each.T, lower=True, overwrite_a=True, check_finite=False) for each in hessian]
    changes = [linalg.cho_solve((f, True), g.T, check_finite=False).T for f, g in zip(factors, gradient, strict=True)]
    return (factors[0][None] if len(factors) == 1 else np.stack(factors)), np.stack(changes)


def _loss(change: Array, shift: Array, moments: Moments) -> float:
    """The squared error left on these samples, less the part that no fit changes."""
    quadratic = np.sum((change @ moments.xx) * change) + moments.count * np.sum(shift**2)
    mixed = np.sum(shift * (change @ moments.x - moments.r)) - np.sum(change * moments.rx)
    return float(quadratic + 2 * mixed)
