"""Each method helps where it should, and stays away where it should not."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.backends.onnx.backend import INT8
from pipeline.qgraph.backend import Kernels
from pipeline.qgraph.qdq import to_qdq
from pipeline.quant.settings import Calibration, Method
from tests.graphs import Builder, decibels, infer, op_types, quantized, sqnr

UNEVEN = np.geomspace(1, 0.02, 8)


def uneven(activation, **attributes):
    """The middle tensor's channels differ fiftyfold, and the next layer needs them all alike."""
    b = Builder(4, 32)
    hidden = b.op(activation, b.conv("x", 4, 8, gains=UNEVEN), out="hidden", **attributes)
    return b, b.model(b.op("Conv", hidden, b.weights(8, 1, 3) / UNEVEN[:, None, None], group=8))


def score(model, samples, unseen, **settings):
    return sqnr(model, to_qdq(quantized(model, samples, **settings).plan), unseen)


@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "HardSwish"])
def test_equalization_keeps_the_float_function_and_recovers_quiet_channels(activation):
    b, model = uneven(activation)
    samples, unseen = b.samples(64), b.samples(16)
    plan = quantized(model, samples, effort="Fast").plan

    assert sqnr(model, plan.model, unseen * 10) > 100
    assert sqnr(model, to_qdq(plan), unseen) > score(model, samples, unseen, effort="Fast", equalize=False) + 6


def test_no_gain_is_added_for_an_export_that_cannot_hold_one():
    b, model = uneven("HardSwish")
    plan = quantized(
        model, b.samples(), request={"backend": replace(INT8, operators={**INT8.operators, "Mul": Kernels()})}
    ).plan
    assert "Mul" not in op_types(plan.model)


def test_a_probed_tensor_keeps_its_values():
    b, model = uneven("Relu")
    samples = b.samples()
    export = to_qdq(quantized(model, samples, probes=("hidden",)).plan)
    for each in (model, export):
        each.graph.output.add(name="hidden")
    assert sqnr(model, export, samples) > 10
    assert decibels(infer(model, samples)[1], infer(export, samples)[1]) > 30


def test_bias_correction_removes_the_shift_that_rounded_weights_cause():
    b = Builder(64)
    model = b.model(b.op("Gemm", "x", b.weights(8, 64), transB=1))
    samples = b.samples(64) * 0.3 + 5
    plan = quantized(model, samples, effort="Fast", profile=("Int4Weights",), equalize=False).plan

    error = infer(to_qdq(plan), samples)[0] - infer(model, samples)[0]

    (layer,) = plan.layers.values()
    uncorrected = samples.mean(0) @ layer.weights[1].dequantize().T - infer(model, samples)[0].mean(0)
    assert np.abs(error.mean(0)).max() < np.abs(uncorrected).max() / 10


def test_full_effort_beats_fast_on_correlated_inputs():
    b = Builder(16, 32)
    model = b.model(b.conv(b.op("Relu", b.conv("x", 16, 16)), 16, 8))
    samples, unseen = (np.cumsum(b.samples(count), axis=1) for count in (64, 16))
    narrow = {"profile": ("Int4Weights",)}
    assert score(model, samples, unseen, **narrow) > score(model, samples, unseen, effort="Fast", **narrow) + 4


def rumble_filter():
    """Quiet detail under a loud constant, which the first layer rejects."""
    b = Builder(1, 64)
    weight = np.zeros((8, 1, 8))
    weight[:, 0, 0], weight[np.arange(8), 0, np.arange(8) % 7 + 1] = 1, -1
    model = b.model(b.conv(b.op("Relu", b.op("Conv", "x", weight)), 8, 4))
    return model, [b.samples(n) * 0.03 + b.rng.uniform(-1, 1, (n, 1, 1)).astype(np.float32) for n in (64, 16)]


def test_the_input_is_split_where_its_rounding_dominates():
    model, (samples, unseen) = rumble_filter()
    outcome = quantized(model, samples)
    assert "input splitting" in outcome.findings.methods
    assert outcome.findings.int8_layers == 2
    assert sqnr(model, to_qdq(outcome.plan), unseen) > score(model, samples, unseen, split_input=False) + 6


def test_pixels_are_not_split():
    b = Builder(3, 8, 8)
    model = b.model(b.conv(b.op("Relu", b.conv("x", 3, 8)), 8, 4))
    pixels = b.rng.integers(0, 256, (32, 3, 8, 8)).astype(np.float32)
    assert "input splitting" not in quantized(model, pixels).findings.methods


def test_a_range_is_tuned_to_what_the_output_depends_on():
    """One loud channel sets the tensor's range, but nothing reads it."""
    b = Builder(4, 32)
    hidden = b.op("Relu", b.conv("x", 4, 4, gains=np.array([12, 1, 1, 1])))
    model = b.model(b.op("Gemm", b.op("Flatten", hidden), b.weights(6, 128) * (np.arange(128) >= 32), transB=1))
    samples, unseen = b.samples(64), b.samples(32)
    plain = {"equalize": False, "request": {"calibration": Calibration(method=Method.MSE)}}
    assert score(model, samples, unseen, equalize=False) > score(model, samples, unseen, **plain) + 4


def test_a_probe_ahead_of_a_relu_keeps_its_negative_values():
    b = Builder(4, 32)
    model, samples = b.model(b.conv(b.op("Relu", b.conv("x", 4, 4, out="signed")), 4, 4)), b.samples()
    export = to_qdq(quantized(model, samples, probes=("signed",)).plan)
    for each in (model, export):
        each.graph.output.add(name="signed")
    assert sqnr(model, export, samples) > 30


def test_a_hard_sigmoid_adds_no_rounding_of_its_own():
    b = Builder(4, 32)
    gate = b.op("HardSigmoid", b.conv("x", 4, 4, gains=3.0, out="level"), out="gate")
    activations = quantized(b.model(b.conv(gate, 4, 4)), b.samples(), effort="Fast").plan.activations
    exact = np.clip(0.2 * activations["level"].dequantize(np.arange(256)) + 0.5, 0, 1)
    np.testing.assert_allclose(activations["gate"].dequantize(activations["gate"].quantize(exact)), exact, atol=1e-6)


def test_a_wide_layer_is_fitted_in_blocks():
    b = Builder(2500)
    model = b.model(b.op("Gemm", "x", b.weights(8, 2500), transB=1))
    mixing = b.rng.normal(size=(10, 2500))
    samples, unseen = ((b.rng.normal(size=(count, 10)) @ mixing + 2).astype(np.float32) for count in (256, 16))
    narrow = {"profile": ("Int4Weights",), "equalize": False}
    assert score(model, samples, unseen, **narrow) > score(model, samples, unseen, effort="Fast", **narrow) + 4
