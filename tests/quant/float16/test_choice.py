"""Which nodes stay float32."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pipeline.quant.float16 import float32_nodes
from pipeline.quant.float16.ranges import Range
from tests.verify.helpers import normal, parse

MIXING = {"w": np.eye(8) / 2}


def kept(body, values, keep=(), **constants):
    """`body` takes `a` to `z` between two matrix products, which keep it away from the float32 boundary."""
    text = f"g (float[1, N, 8] x) => (float[1, ?, ?] y) {{ a = MatMul(x, w) {body} y = MatMul(z, w) }}"
    samples = [{"x": np.asarray(2 * each, np.float32).reshape(1, -1, 8)} for each in values]
    return set(float32_nodes(parse(text, **MIXING, **constants), samples, keep=keep))


@pytest.mark.parametrize(("peak", "expected"), [(150, set()), (200, {"power", "z"})])
def test_a_tensor_needs_half_the_range_to_spare(peak, expected):
    assert kept("power = Mul(a, a) z = Sqrt(power)", [np.ones(8), np.full(8, peak)]) == expected


def test_an_epsilon_that_rounds_to_zero_keeps_its_logarithm_even_if_no_sample_is_silent():
    body = "level = Abs(a) guarded = Add(level, epsilon) z = Log(guarded)"
    assert kept(body, [np.ones(8)], epsilon=1e-10) == {"guarded", "z"}
    assert kept(body, [np.ones(8)], epsilon=1e-3) == set()


@pytest.mark.parametrize(("last", "expected"), [("Log", {"power", "z"}), ("Relu", set())])
def test_tiny_values_count_only_where_an_operator_magnifies_them(last, expected):
    assert kept(f"power = Mul(a, a) z = {last}(power)", [[1, 1, 1, 1, 1, 1, -1, 1e-4] * np.ones(8)]) == expected


def test_a_tensor_that_is_always_faint_underflows():
    body = "small = Mul(a, down) smaller = Mul(small, down) back = Div(smaller, down) z = Div(back, down)"
    assert kept(body, normal(2, 8), down=1e-3) == {"smaller", "back"}


def test_the_sum_inside_an_average_counts():
    body = "z = ReduceMean <axes = [1]> (a)"
    assert kept(body, [np.full((8, 8), 1000)]) == set()
    assert kept(body, [np.full((80, 8), 1000)]) == {"z"}


def test_a_missing_clip_bound_keeps_nothing():
    assert kept("z = Clip(a, low, high)", normal(2, 8), low=0.0, high=np.finfo(np.float32).max) == set()


def test_arithmetic_on_sizes_stays_exact():
    body = """shape = Shape(a) real = Cast <to = 1> (shape) grown = Mul(real, factors) sizes = Cast <to = 7> (grown)
              z = Resize(a, "", "", sizes)"""
    assert kept(body, normal(2, 8), factors=[1.0, 2.0, 1.0]) == {"real", "grown"}


@pytest.mark.parametrize(
    ("between", "merged"), [("c = Neg(b) d = Neg(c)", {"c", "d"}), ("c = MatMul(b, w) d = Neg(c)", set())]
)
def test_light_nodes_between_two_regions_join_them_and_heavy_ones_do_not(between, merged):
    assert kept(f"b = Tanh(a) {between} z = Tanh(d)", normal(2, 8), keep=["b", "z"]) == {"b", "z", *merged}


BRANCHES = """
    mean = ReduceMean <keepdims = 0> (a)
    positive = Greater(mean, zero)
    z = If(positive) <
        then_branch = loud () => (float[1, ?, 8] root) { power = Mul(a, a) root = Sqrt(power) },
        else_branch = quiet () => (float[1, ?, 8] product) { product = MatMul(a, w) }
    >
"""


def test_ranges_are_measured_inside_branches(caplog):
    assert kept(BRANCHES, [np.full(8, 300), -np.ones(8)], zero=0.0) == {"power", "root"}
    assert kept(BRANCHES, [np.full(8, 3), -np.ones(8)], zero=0.0) == set()
    assert not caplog.records


def test_a_branch_that_no_sample_takes_stays_float32_with_a_notice(caplog):
    assert kept(BRANCHES, [-np.ones(8)], zero=0.0) == {"power", "root"}
    assert "no calibration sample reaches 2 nodes" in caplog.text


@pytest.mark.parametrize(("turns", "expected"), [(2, set()), (6, {"power", "root"})])
def test_ranges_cover_every_turn_of_a_loop(turns, expected):
    body = """
        z, history = Loop(turns, "", a) <body = turn (int64 i, bool go, float[1, ?, 8] before) =>
            (bool on, float[1, ?, 8] after, float[1, ?, 8] seen) {
                on = Identity(go) power = Mul(before, before) root = Sqrt(power)
                after = MatMul(root, gain) seen = MatMul(root, w)
        }>
    """
    assert kept(body, [np.ones(8)], turns=turns, gain=3 * np.eye(8)) == expected


def test_ranges_cover_every_step_of_a_scan():
    body = """
        z = Scan(a) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
            body = step (float[1, 8] row) => (float[1, 8] out) {
                before = MatMul(row, w) power = Mul(before, before) root = Sqrt(power) out = MatMul(root, w)
        }>
    """
    assert kept(body, [np.repeat([1, 900, 1], 8)]) == {"power", "root"}


@given(arrays(np.float32, st.integers(0, 20), elements=st.floats(width=32)))
def test_a_range_describes_the_finite_values(values):
    magnitudes = [abs(float(value)) for value in values if np.isfinite(value) and value]
    found = Range.of(values)
    assert (found.peak, found.least) == (max(magnitudes, default=0), min(magnitudes, default=np.inf))
    assert found.loudest == pytest.approx(np.sqrt(np.mean(np.square(magnitudes or [0]))), rel=1e-5)
