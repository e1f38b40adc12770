"""Models that are not plain CNNs: what runs in ONNX Runtime, and how close it stays."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from pipeline.backends.c.sections import CExport
from pipeline.qgraph.encoding import Mode
from pipeline.qgraph.qdq import to_qdq
from pipeline.qgraph.storage import Plans, load_plans, save_plans
from pipeline.quant.quantize import quantize
from pipeline.recipe.spec import Spec
from tests.graphs import Builder, Listed, decibels, infer, min_sqnr, op_types, quantized, request_for, sqnr


def running(model, tmp_path):
    """The operators of ONNX Runtime's optimized graph."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimized.onnx"), 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def worst_channel(model, export, samples):
    (expected,), (actual,) = infer(model, samples), infer(export, samples)
    pairs = zip(*(np.moveaxis(each, 1, 0) for each in (expected, actual)), strict=True)
    return min(decibels(wanted - wanted.mean(), got - wanted.mean()) for wanted, got in pairs)


def product(b, x, inputs, outputs, rows=1.0):
    return b.op("Add", b.op("MatMul", x, b.weights(outputs, inputs).T / np.reshape(rows, (-1, 1))), b.weights(outputs))


def transformer(seed=0):
    """Its norms have a few loud channels with offsets, as trained ones do."""
    b = Builder(16, 64, seed=seed)
    loud = np.where(np.arange(64) % 16 == 0, 40.0, 1.0)
    x = b.op("LayerNormalization", "x", loud, 2 * (loud - 1))
    q, k, v = (product(b, x, 64, 64, loud) for _ in range(3))
    scores = b.op("Softmax", b.op("Mul", b.op("MatMul", q, b.op("Transpose", k, perm=[0, 2, 1])), 0.125))
    mixed = b.op("Add", "x", product(b, b.op("MatMul", scores, v), 64, 64))
    hidden = b.op("Relu", product(b, b.op("LayerNormalization", mixed, loud, 0 * loud), 64, 128, loud))
    return b.model(b.op("Add", mixed, product(b, hidden, 128, 64))), b


@pytest.mark.parametrize("seed", range(2))
def test_a_transformer_runs_on_integer_products_with_smoothing_folded_into_its_norms(seed, tmp_path):
    model, b = transformer(seed)
    samples, unseen = b.samples(), b.samples()

    outcome = quantized(model, samples)

    export = to_qdq(load_plans(save_plans(Plans((outcome.plan,)))).of())
    kernels = running(export, tmp_path)
    assert kernels["DynamicQuantizeMatMul"] + kernels["MatMulIntegerToFloat"] == 6 == outcome.findings.int8_layers
    assert not kernels["DequantizeLinear"] and not kernels["Gemm"]
    assert sqnr(model, outcome.plan.model, unseen) > 100
    assert op_types(outcome.plan.model).count("Mul") <= 2
    plain = to_qdq(quantized(model, samples, equalize=False).plan)
    assert sqnr(model, export, unseen) > max(35, sqnr(model, plain, unseen) + 10)


def test_static_is_plain_qdq_whose_products_still_run_as_integers(tmp_path):
    model, b = transformer()
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1

    export = to_qdq(quantized(model, b.samples(), activations="Static", effort="Fast").plan)

    assert not {"DynamicQuantizeLinear", "MatMulInteger", "Cast"} & set(op_types(export))
    assert not running(export, tmp_path)["Gemm"]


def test_a_loud_token_gets_each_token_a_scale():
    b = Builder(16, 64)
    model = b.model(product(b, "x", 64, 64))
    samples, unseen = (b.samples() * np.where(np.arange(16) == 0, 100, 1)[:, None].astype("f") for _ in range(2))

    plan = quantized(model, samples, activations="Dynamic").plan

    assert [layer.mode for layer in plan.layers.values()] == [Mode.PER_TOKEN]
    assert worst_channel(model, to_qdq(plan), unseen) > 35


@pytest.mark.parametrize(("kind", "gates", "kernel"), [("LSTM", 4, "DynamicQuantizeLSTM"), ("GRU", 3, "GRU")])
@pytest.mark.parametrize("directions", [1, 2])
def test_a_recurrent_layer_converts_no_weights_while_it_runs(kind, gates, kernel, directions, tmp_path):
    b = Builder(12, 33)
    weights = (b.rng.normal(0, 0.15, (directions, gates * 32, width)) for width in (33, 32))
    direction = "bidirectional" if directions == 2 else "forward"
    states = b.op(kind, b.op("Transpose", "x", perm=[1, 0, 2]), *weights, hidden_size=32, direction=direction)
    model = b.model(b.op("Transpose", states, perm=[2, 0, 1, 3]))

    export = to_qdq(quantized(model, b.samples()).plan)

    assert set(running(export, tmp_path)) <= {kernel, "Transpose", "Mul"}
    assert sqnr(model, export, b.samples()) > 33
    assert export.ByteSize() < model.ByteSize() / 2


def test_an_embedding_is_gathered_before_it_is_converted():
    b = Builder(8)
    model = b.model(b.op("Gather", b.weights(200, 32), b.op("Cast", b.op("Abs", "x"), to=7)))

    export = to_qdq(quantized(model, b.samples() * 30).plan)

    tables = {each.name: each.data_type for each in export.graph.initializer if list(each.dims) == [200, 32]}
    assert list(tables.values()) == [onnx.TensorProto.INT8]
    assert {node.op_type for node in export.graph.node if set(node.input) & set(tables)} == {"Gather"}
    assert sqnr(model, export, b.samples() * 30) > 40


def test_shared_weights_stay_shared():
    b = Builder(64)
    weights, x = b.constant(b.weights(64, 64)), "x"
    for _ in range(6):
        x = b.op("Relu", b.op("MatMul", x, weights))
    model = b.model(x)

    export = to_qdq(quantized(model, b.samples(64)).plan)

    assert sum(list(each.dims) == [64, 64] for each in export.graph.initializer) == 1
    assert sqnr(model, export, b.samples()) > 22


def test_an_offset_and_a_small_channel_stay_outside_the_last_rounding():
    b = Builder(3, 40)
    last = b.conv(b.op("Relu", b.conv("x", 3, 8)), 8, 3, gains=[1, 100, 0.01])
    model = b.model(b.op("Add", last, np.array([310.0, 0, -5])[:, None], out="y"))

    outcome = quantized(model, b.samples())

    assert worst_channel(model, to_qdq(outcome.plan), b.samples()) > 25
    assert (outcome.findings.int8_layers, outcome.findings.lifts) == (2, ())


def test_a_class_that_calibration_never_saw_can_still_fire():
    b = Builder(3, 40)
    model = b.model(b.op("Conv", b.op("Relu", "x"), np.eye(3)[..., None] * 4, np.array([300.0, 300, 297]), out="y"))
    quiet = b.samples() * np.array([1, 1, 0.01], "f")[:, None]

    export = to_qdq(quantized(model, quiet, equalize=True, effort="Fast").plan)

    (actual,) = infer(export, np.full((1, 3, 40), 0.15, "f"))
    assert actual[0, 2].mean() - 297 == pytest.approx(0.6, abs=0.1)


@pytest.mark.parametrize("joined", [False, True])
def test_inputs_in_different_units_are_centred_and_scaled(joined):
    b = Builder(4)
    spread, offset = np.array([5, 0.01, 300, 1]), np.array([1013, 0.3, 0, 0])
    x, weights = "x", b.weights(8, 4) / spread
    if joined:
        features = b.op("Relu", b.op("Gemm", b.op("Div", b.op("Sub", x, offset), spread), b.weights(8, 4), transB=1))
        x, weights = b.op("Concat", x, features, axis=1), np.hstack([weights, b.weights(8, 8)])
    model = b.model(b.op("Gemm", x, weights, -weights[:, :4] @ offset, transB=1))
    samples, unseen = ((b.samples(200) * spread + offset).astype("f") for _ in range(2))

    outcome = quantized(model, samples)

    assert worst_channel(model, to_qdq(outcome.plan), unseen) > 28
    assert outcome.findings.int8_layers == 1 + joined


def test_a_spectrum_stays_out_of_8_bits_on_its_way_to_a_log():
    b = Builder(1, 256)
    phases = np.outer(np.arange(1, 9), np.arange(32)) * np.pi / 16
    parts = (b.op("Conv", "x", wave(phases)[:, None], strides=[16]) for wave in (np.sin, np.cos))
    power = b.op("Add", *(b.op("Mul", each, each) for each in parts))
    model = b.model(b.conv(b.op("Log", b.op("Add", power, 1e-6)), 8, 4))
    samples, unseen = (b.samples() * np.logspace(-2, 0, 32, dtype="f")[:, None, None] for _ in range(2))

    outcome = quantized(model, samples, request=min_sqnr(model, samples, None))

    assert worst_channel(model, to_qdq(outcome.plan), unseen) > 25
    assert sum("spectrum" in each.reason for each in outcome.findings.lifts) == 2


def test_state_that_feeds_back_starts_at_16_bits_and_the_rest_at_8():
    b = Builder(8)
    hidden = b.op("Relu", b.op("MatMul", "x", b.weights(8, 8)), out="hidden")
    both = b.op("Add", b.op("MatMul", hidden, b.weights(8, 8)), b.op("MatMul", "h", b.weights(8, 8) / 2))
    b.op("Tanh", both, out="next")
    model = b.model("next")
    model.graph.input.append(onnx.helper.make_tensor_value_info("h", 1, ["N", 8]))
    request = request_for(model, b.samples(), effort="Fast", request={"backend": CExport().backend()})
    network = replace(request.network, inputs=dict.fromkeys("xh", Spec((1, 8))), state={"h": "next"})
    samples = Listed({"x": each["x"], "h": np.tanh(each["x"])} for each in request.samples)

    activations = quantize(replace(request, network=network, samples=samples)).plan.activations

    assert (activations["h"].bits, activations["hidden"].bits) == (16, 8)
