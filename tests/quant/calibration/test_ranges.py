import numpy as np
import pytest

from pipeline.quant.calibration.histogram import Collector, Observation
from pipeline.quant.calibration.ranges import choose_encoding
from pipeline.quant.scheme import Scheme
from pipeline.quant.settings import Calibration, Method

RNG = np.random.default_rng(0)
HEAVY = RNG.standard_t(4, 400_000).astype(np.float32)


def histogram(*parts):
    collector = Collector()
    for part in parts:
        collector.add(Observation.of(np.asarray(part, np.float32), limit=10**9))
    return collector.result()


def chosen(values, method, scheme=None, bits=8, **settings):
    return choose_encoding(histogram(values), Calibration(method=method, **settings), scheme or Scheme(), bits)


def error(values, encoding):
    return np.mean((values - encoding.dequantize(encoding.quantize(values))) ** 2)


def test_a_histogram_is_the_same_in_any_order_and_grouping():
    whole, pieces = histogram(HEAVY), histogram(*np.array_split(HEAVY[::-1], 37))
    np.testing.assert_array_equal(whole.to_array(), pieces.to_array())
    assert (whole.low, whole.high, whole.counts.sum()) == (HEAVY.min(), HEAVY.max(), HEAVY.size)


@pytest.mark.parametrize("magnitude", [1e-12, 1.0, 1e12])
def test_bins_are_narrow_at_any_magnitude(magnitude):
    values = HEAVY[:5000] * np.float32(magnitude)
    result = histogram(values)
    np.testing.assert_allclose(np.repeat(result.centres, result.counts.astype(int)), np.sort(values), rtol=0.004)


def test_a_thinned_tensor_still_shows_every_channel_and_its_true_extremes():
    values = np.tile(np.arange(1, 9, dtype=np.float32), 1000)
    values[4321] = 99
    seen = Observation.of(values, limit=1000)
    assert len(seen.bins) <= 1000
    assert len(np.unique(seen.bins)) >= 8
    assert seen.high == 99


def test_mse_comes_close_to_a_brute_force_search():
    values = np.abs(HEAVY)
    best = min(error(values, Scheme().encoding(0, top, 8)) for top in np.linspace(3, values.max(), 80))
    assert error(values, chosen(values, Method.MSE)) < 1.03 * best < error(values, chosen(values, Method.MIN_MAX))


def test_quantile_clips_each_tail_on_its_own():
    values = np.where(HEAVY < 0, HEAVY * 0.2, HEAVY)
    expected = np.quantile(values, [0.001, 0.999])
    np.testing.assert_allclose(chosen(values, Method.QUANTILE, quantile=0.999).range, expected, rtol=0.03)


def test_kl_drops_an_outlier_but_keeps_a_flat_distribution_whole():
    assert 2.5 < chosen(np.append(RNG.normal(size=2_000_000), 60), Method.KL_DIVERGENCE).range[1] < 20
    assert chosen(RNG.uniform(0, 1, 100_000), Method.KL_DIVERGENCE).range[1] > 0.95


def test_auto_leaves_room_beyond_a_few_samples_but_not_beyond_a_hard_bound():
    few = RNG.exponential(size=500)
    assert chosen(few, Method.AUTO).range[1] > 1.1 * few.max()
    pixels = chosen(RNG.integers(0, 256, 100_000), Method.AUTO)
    assert (pixels.scale, pixels.zero_point) == (1.0, 0)


@pytest.mark.parametrize("method", list(Method))
@pytest.mark.parametrize("scheme", [Scheme(), Scheme(symmetric=True), Scheme(power_of_two=True)])
@pytest.mark.parametrize("values", [[0.0] * 9, [3.0] * 9, [-2.0, -1.0], [1e-38, 2e-38], [0.0, 3e38], [-3e38, 3e38]])
@pytest.mark.parametrize("bits", [8, 16])
def test_every_range_is_finite_and_holds_zero_exactly(method, scheme, values, bits):
    encoding = chosen(values, method, scheme, bits)
    assert 0 < encoding.scale < np.inf
    assert encoding.dequantize(encoding.quantize(np.zeros(1, np.float32))) == 0
