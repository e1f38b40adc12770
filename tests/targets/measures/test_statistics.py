import numpy as np
import pytest
from scipy import stats

from pipeline.targets.measures.statistics import Ratio, paired_drop, poisson, wilson


@pytest.mark.parametrize(("hits", "total"), [(0, 10), (7, 10), (960, 960), (871, 960)])
def test_wilson_equals_scipys(hits, total):
    expected = stats.binomtest(hits, total).proportion_ci(method="wilson")
    assert wilson(hits, total) == pytest.approx([100 * expected.low, 100 * expected.high], abs=1e-9)


def test_poisson_equals_the_chi_squared_form():
    assert poisson(5, 2.0) == pytest.approx([stats.chi2.ppf(0.025, 10) / 4, stats.chi2.ppf(0.975, 12) / 4])
    assert poisson(0, 1.0) == pytest.approx([0, -np.log(0.025)])


def _ratio(tops, bottoms):
    ratio = Ratio()
    for top, bottom in zip(tops, bottoms, strict=True):
        ratio.add(top, bottom)
    return ratio


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda rng: _ratio(rng.exponential(100, 100), rng.exponential(1, 100)).decibels_interval(), 20),
        (lambda rng: _ratio(rng.binomial(200, rng.beta(9, 1, 60)), [200] * 60).percent_interval(), 90),
        (lambda rng: paired_drop(*rng.multinomial(400, [0.05, 0.03, 0.92])[:2], 400), 2),
    ],
    ids=["sqnr", "frames that go together", "accuracy drop"],
)
def test_intervals_cover_the_truth_about_95_times_in_100(draw, truth):
    rng = np.random.default_rng(0)
    covered = [low <= truth <= high for low, high in (draw(rng) for _ in range(500))]
    assert 0.92 <= np.mean(covered) <= 0.98
