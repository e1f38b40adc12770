"""Least-squares refit of a layer, and rounding that lets later weights make up for earlier ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.graph.spec import Array
from pipeline.quant.moments import Moments
from pipeline.quant.weights import round_to

_DAMPINGS = (0.001, 0.01, 0.1, 1.0, 100.0)
_WIDEST_SEARCHED = 600
_BLOCK = 64


@dataclass(frozen=True)
class Fit:
    codes: Array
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


def fit_layer(problem: Problem, seen: Moments, held_back: Moments | None) -> Fit:
    """Damping pulls the result towards plain rounding. Samples that the fit has not seen decide how much."""
    width = problem.matrix.shape[2]
    total = seen + held_back if held_back else seen
    if held_back is None or width > _WIDEST_SEARCHED:
        return solve(problem, total, 0.01 + 0.5 * width / total.count)
    losses = [_loss(problem, solve(problem, seen, damping), held_back) for damping in _DAMPINGS]
    return solve(problem, total, _DAMPINGS[int(np.argmin(losses))])


def solve(problem: Problem, moments: Moments, damping: float) -> Fit:
    x_mean, r_mean = (each / moments.count * problem.has_bias for each in (moments.x, moments.r))
    hessian, gradient = moments.about(x_mean, r_mean)
    power = np.maximum(np.diagonal(hessian, axis1=1, axis2=2), 0)
    # The strongest inputs are rounded first, while many others are left to absorb their error.
    order = np.argsort(power, axis=1, kind="stable")
    hessian = np.stack([each[index][:, index] for each, index in zip(hessian, order, strict=True)])
    power = np.take_along_axis(power, order, axis=1)
    noise_floor = 1e-5 * np.diagonal(moments.xx, axis1=1, axis2=2).mean(axis=1, keepdims=True) + 1e-30
    diagonal = np.arange(hessian.shape[1])
    hessian[:, diagonal, diagonal] += damping * (power + power.mean(axis=1, keepdims=True)) / 2 + noise_floor
    factor, change = _factor_and_solve(hessian, np.take_along_axis(gradient, order[:, None], axis=2))
    target = np.take_along_axis(problem.matrix, order[:, None], axis=2) + change
    scale = problem.scales(target)
    codes = np.empty_like(problem.matrix)
    np.put_along_axis(codes, order[:, None], round_with_feedback(target / scale, factor, problem.bits), axis=2)
    return Fit(codes, scale, r_mean - (codes * scale - problem.matrix) @ x_mean)


def round_with_feedback(values: Array, factor: Array, bits: int) -> Array:
    """Integers that keep `(values - integers) @ factor` small, where `factor` is lower triangular.

    From the last column to the first, each is rounded after taking up the errors of those already done: Babai's
    nearest plane, which is also what GPTQ computes.
    """
    wanted = np.ascontiguousarray(values.mT, factor.dtype)
    errors, codes = wanted.copy(), np.empty_like(wanted)
    feedback = (factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]).mT
    for end in range(wanted.shape[1], 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        wanted[:, start:end] += feedback[:, start:end, end:] @ errors[:, end:]
        for column in range(end - 1, start - 1, -1):
            owed = feedback[:, column : column + 1, column + 1 : end] @ errors[:, column + 1 : end]
            codes[:, column] = round_to(wanted[:, column] + owed[:, 0], bits)
            errors[:, column] -= codes[:, column]
    return codes.mT


def _factor_and_solve(hessian: Array, gradient: Array) -> tuple[Array, Array]:
    """The Cholesky factor, and `gradient` times the inverse."""
    if hessian.shape[1] <= _WIDEST_SEARCHED:
        return np.linalg.cholesky(hessian), np.linalg.solve(hessian, gradient.mT).mT
    from scipy import linalg  # Slow to import, but it reuses the factor and stays in float32.

    factors = [linalg.cholesky(each.T, lower=True, overwrite_a=True, check_finite=False) for each in hessian]
    changes = [linalg.cho_solve((f, True), g.T, check_finite=False).T for f, g in zip(factors, gradient, strict=True)]
    return np.stack(factors), np.stack(changes)


def _loss(problem: Problem, fit: Fit, moments: Moments) -> float:
    """The squared error left on these samples, less the part that no fit changes."""
    change = fit.codes * fit.scale - problem.matrix
    quadratic = np.sum((change @ moments.xx) * change) + moments.count * np.sum(fit.shift**2)
    mixed = np.sum(fit.shift * (change @ moments.x - moments.r)) - np.sum(change * moments.rx)
    return float(quadratic + 2 * mixed)
