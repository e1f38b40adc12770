from dataclasses import replace

import numpy as np
import pytest

from pipeline.quant.weights.gptq import Problem, fit_layer, round_with_feedback
from pipeline.quant.weights.moments import Moments, Piece, sum_moments
from pipeline.quant.weights.spool import TensorSpool


def moments(x, errors, pieces=1):
    parts = np.array_split(np.arange(x.shape[2]), pieces)
    return sum_moments((Piece(False, x[:, :, part], errors[:, :, part]) for part in parts), jobs=2)[0]


def problem(matrix, bits=7):
    return Problem(matrix, lambda m: np.abs(m).max(axis=2, keepdims=True) / (2 ** (bits - 1) - 1), bits, has_bias=True)


def correlated(rng, width, count, groups=1):
    return np.cumsum(rng.normal(size=(groups, width, count)), axis=1) + 3


def test_sums_do_not_depend_on_the_batches():
    rng = np.random.default_rng(0)
    x, errors = correlated(rng, 6, 5000), rng.normal(size=(1, 2, 5000))
    result = moments(x, errors, pieces=17)
    xx, rx = result.about(x.mean(2, keepdims=True), errors.mean(2, keepdims=True))
    covariance = np.cov(np.vstack([x[0], errors[0]]), bias=True) * 5000
    np.testing.assert_allclose(np.vstack([xx[0], rx[0]]), covariance[:, :6], atol=1e-6)


def test_feedback_matches_optimal_brain_surgeon_updates():
    rng = np.random.default_rng(1)
    x = correlated(rng, 150, 900)[0]
    hessian, values = x @ x.T, rng.uniform(-40, 40, (3, 150))
    expected = values.copy()
    for column in reversed(range(150)):
        inverse = np.linalg.inv(hessian[: column + 1, : column + 1])
        error = expected[:, column] - np.rint(expected[:, column])
        expected[:, : column + 1] -= np.outer(error / inverse[column, column], inverse[column])

    actual = round_with_feedback(values[None], np.linalg.cholesky(hessian)[None], bits=8)

    np.testing.assert_array_equal(actual[0], np.rint(expected))


@pytest.mark.parametrize(("groups", "width"), [(1, 40), (5, 25), (1, 700)])
def test_rounding_beats_nearest_on_unseen_correlated_inputs(groups, width):
    rng = np.random.default_rng(2)
    matrix = rng.normal(size=(groups, 4, width))
    seen, held_back, unseen = (correlated(rng, width, 3000, groups) for _ in range(3))
    nothing = np.zeros((groups, 4, 3000))

    fit = fit_layer(problem(matrix), moments(seen, nothing), moments(held_back, nothing))

    nearest = np.rint(matrix / fit.scale) * fit.scale
    ours = np.mean(((fit.integers * fit.scale - matrix) @ unseen + fit.shift) ** 2)
    assert np.abs(fit.integers).max() <= 63
    assert ours < np.mean(np.var((nearest - matrix) @ unseen, axis=2)) / 2


def test_the_refit_undoes_a_gain_and_an_offset_in_its_input():
    rng = np.random.default_rng(3)
    matrix, exact = rng.normal(size=(1, 3, 8)), rng.normal(size=(1, 8, 4000))
    distorted = 0.8 * exact + 0.5

    fit = fit_layer(problem(matrix, bits=8), moments(distorted, matrix @ (exact - distorted)))

    np.testing.assert_allclose((fit.integers * fit.scale) @ distorted + fit.shift, matrix @ exact, atol=0.15)


def test_held_back_samples_stop_a_fit_to_noise():
    rng = np.random.default_rng(4)
    matrix = rng.normal(size=(1, 4, 30))
    seen, held_back = (moments(rng.normal(size=(1, 30, 35)), rng.normal(size=(1, 4, 35))) for _ in range(2))

    fit = fit_layer(problem(matrix, bits=8), seen, held_back)

    total = seen + held_back
    plain_change = total.rx @ np.linalg.inv(total.xx)
    assert np.linalg.norm(fit.integers * fit.scale - matrix) < np.linalg.norm(plain_change) / 2


def test_tensors_beyond_the_memory_share_come_back_from_disk():
    arrays = [np.random.default_rng(seed).normal(size=(700, 500)).T for seed in range(4)]
    store = TensorSpool()
    for index in (2, 0, 3, 1):
        store.put(index, arrays[index])
    for index, expected in enumerate(arrays):
        np.testing.assert_array_equal(store.get(index), expected)
    store.close()


def test_sums_that_are_not_positive_definite_fall_back_to_nearest():
    matrix, zeros = np.random.default_rng(5).normal(size=(1, 1, 2)), np.zeros((1, 1, 2))
    broken = Moments(1, zeros.mT, zeros[..., :1], np.array([[[0.0, 1.0], [1.0, 0.0]]]), zeros)
    fit = fit_layer(replace(problem(matrix), free_scales=False), broken)
    np.testing.assert_array_equal(fit.integers, np.rint(matrix / fit.scale))


def test_nudged_scales_lower_the_error_of_short_rows():
    rng = np.random.default_rng(6)
    matrix, x = rng.normal(size=(1, 64, 8)), correlated(rng, 8, 2000)
    sums = moments(x, np.zeros((1, 64, 2000)))
    nudged, fixed = (fit_layer(replace(problem(matrix), free_scales=free), sums) for free in (True, False))
    errors = [np.mean(((fit.integers * fit.scale - matrix) @ x + fit.shift) ** 2) for fit in (nudged, fixed)]
    assert errors[0] < errors[1] / 1.5
