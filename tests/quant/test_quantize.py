import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from pipeline.backends.onnx.backend import INT8
from pipeline.model.network import Network
from pipeline.qgraph.qdq import to_qdq
from pipeline.quant.quantize import quantize
from pipeline.quant.request import Request
from pipeline.quant.settings import Profile
from pipeline.recipe.spec import Spec
from pipeline.support.errors import DataError, ModelError
from tests.graphs import Builder, Listed, infer, network_of, op_types, quantized, sqnr
from tests.random_graphs import random_graph


def classifier():
    b = Builder(4, 16)
    hidden = b.op("Relu", b.conv(b.op("Relu", b.conv("x", 4, 8)), 8, 8, group=8))
    logits = b.op("Gemm", b.op("Flatten", hidden), b.weights(5, 128), transB=1, out="logits")
    return b.model(b.op("Softmax", logits)), b.samples()


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_export_load_and_stay_close(seed):
    model, oracle, samples = random_graph(seed)
    plan = quantized(model, samples, effort="Fast" if seed % 4 else "Full", split_input=seed % 5 == 0).plan
    export = to_qdq(plan)

    onnx.checker.check_model(export, full_check=True)
    if seed % 5:
        assert sqnr(oracle, plan.model, samples[:4]) > 100
    assert sqnr(oracle, export, samples) > 22
    assert sqnr(oracle, export, samples, optimize=False) > 22
    assert (list(export.graph.input), list(export.graph.output)) == (list(model.graph.input), list(model.graph.output))


def test_the_plan_does_not_depend_on_threads():
    model, samples = classifier()
    one, three = (to_qdq(quantized(model, samples, request={"jobs": jobs}).plan) for jobs in (1, 3))
    assert one.SerializeToString() == three.SerializeToString()


def test_final_logits_and_softmax_stay_float():
    outcome = quantized(*classifier(), effort="Fast")
    assert "logits" not in outcome.plan.activations
    assert (outcome.findings.int8_layers, outcome.findings.layers) == (3, 3)
    assert [line.split()[-1] for line in outcome.findings.float_operators] == ["(Softmax)"]


def peaks(plan):
    return [int(np.abs(layer.weights[1].values).max()) for layer in plan.layers.values()]


def scales(plan):
    weights = [layer.weights[1].scale.ravel() for layer in plan.layers.values()]
    return np.concatenate([*weights, [each.scale for each in plan.activations.values()]])


PROMISES = {
    Profile.PORTABLE: lambda plan: [peak.bit_length() for peak in peaks(plan)] == [6, 7, 6],
    Profile.FULL_RANGE: lambda plan: min(peaks(plan)) > 120,
    Profile.SYMMETRIC: lambda plan: {(e.dtype, e.zero_point) for e in plan.activations.values()} == {("int8", 0)},
    Profile.POWER_OF_TWO: lambda plan: np.all(np.frexp(scales(plan))[0] == 0.5),
    Profile.PER_TENSOR: lambda plan: all(layer.weights[1].scale.ndim == 0 for layer in plan.layers.values()),
    Profile.INT16_ACTIVATIONS: lambda plan: {e.bits for e in plan.activations.values()} == {16},
    Profile.INT4_WEIGHTS: lambda plan: TensorProto.INT4 in {t.data_type for t in to_qdq(plan).graph.initializer},
}


@pytest.mark.parametrize("profile", PROMISES)
@pytest.mark.parametrize("effort", ["Fast", "Full"])
def test_each_profile_keeps_its_promise(profile, effort):
    model, samples = classifier()
    plan = quantized(model, samples, profile=(profile,), effort=effort).plan
    onnx.checker.check_model(to_qdq(plan), full_check=True)
    assert PROMISES[profile](plan)
    assert sqnr(model, to_qdq(plan), samples, optimize=False) > (15 if profile is Profile.INT4_WEIGHTS else 30)


def test_nan_names_the_first_bad_tensor_and_its_file():
    b = Builder(4, 8)
    model = b.model(b.conv(b.op("Tanh", b.conv(b.op("Log", "x", out="level"), 4, 4)), 4, 4))
    samples = np.abs(b.samples(40)) + 0.1
    samples[37, 2] = 0
    with pytest.raises(DataError, match=r"tensor level \(the output of a Log\) .* clip37\.wav"):
        quantized(model, samples)


def test_nan_weights_are_blamed_and_not_the_data():
    b = Builder(4, 8)
    model = b.model(b.op("Conv", "x", b.weights(4, 4, 1) * [[[np.nan]], [[1]], [[1]], [[1]]], out="bad"))
    with pytest.raises(ModelError, match="weights of bad"):
        quantized(model, b.samples())


def test_samples_may_differ_in_length():
    b = Builder(4, "T")
    model = b.model(b.op("GlobalAveragePool", b.conv(b.op("Relu", b.conv("x", 4, 8)), 8, 4)))
    samples = [b.rng.normal(size=(4, length)).astype(np.float32) for length in b.rng.integers(20, 90, 24)]
    network = Network(model, {"x": Spec((1, 4, None))}, {})
    plan = quantize(Request(network, Listed({"x": sample[None]} for sample in samples), INT8)).plan
    assert sqnr(model, to_qdq(plan), samples) > 30


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_fixed_batch_and_very_few_samples_work(count):
    b = Builder(6)
    model = b.model(b.op("Gemm", b.op("Reshape", b.op("Relu", "x"), np.array([4, 6])), b.weights(3, 6), transB=1))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4
    assert quantized(model, b.samples(count)).findings.int8_layers == 1


def test_a_model_that_mixes_its_batch_is_calibrated_a_sample_at_a_time():
    b = Builder(6)
    total = b.op("ReduceSum", "x", np.array([0]), out="total")
    samples = np.ones((64, 6), np.float32)
    plan = quantized(b.model(b.op("MatMul", total, b.weights(6, 3))), samples, split_input=False).plan
    assert plan.activations["total"].range[1] == pytest.approx(1)


@pytest.mark.parametrize("mask", [-1e9, np.finfo(np.float32).min, -np.inf])
def test_an_attention_mask_stays_out_of_every_range(mask):
    b = Builder(6, 8)
    q, k, v = (b.op("MatMul", "x", b.weights(8, 8)) for _ in range(3))
    scores = b.op("MatMul", q, b.op("Transpose", k, perm=[0, 2, 1]))
    masked = b.op("Add", b.op("Mul", scores, np.array(0.3)), np.triu(np.full((6, 6), mask), 1))
    model, samples = b.model(b.op("MatMul", b.op("Softmax", masked), v)), b.samples()
    assert sqnr(model, to_qdq(quantized(model, samples).plan), samples) > 30


def test_an_unknown_operator_stays_in_float_and_is_listed():
    b = Builder(4, 8)
    gelu = b.op("QuickGelu", b.conv("x", 4, 4), domain="com.microsoft", out="odd")
    last = b.conv(gelu, 4, 4)
    samples = b.samples()
    graph = helper.make_graph(
        b.nodes,
        "g",
        *([helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 4, 8])] for name in ("x", last)),
        b.constants,
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)

    outcome = quantized(model, samples)

    assert outcome.findings.float_operators == ("odd (QuickGelu)",)
    assert outcome.findings.int8_layers == 2
    assert sqnr(model, to_qdq(outcome.plan), samples) > 30


def test_embeddings_are_stored_in_8_bits_and_indices_left_alone():
    b = Builder(5)
    indices = b.op("Gather", np.arange(99, -1, -1), b.op("Cast", "x", to=TensorProto.INT64), out="indices")
    model = b.model(b.op("MatMul", b.op("Gather", b.weights(100, 64), indices, out="embedded"), b.weights(64, 4)))
    samples = b.rng.integers(0, 100, (32, 5)).astype(np.float32)
    plan = quantized(model, samples).plan
    assert "embedded" in plan.layers
    assert not {"x", "indices"} & {*plan.activations, *plan.layers}
    assert sqnr(model, to_qdq(plan), samples) > 30


@pytest.mark.parametrize(("op_type", "gates"), [("GRU", 3), ("LSTM", 4)])
def test_recurrent_weights_are_stored_in_8_bits(op_type, gates):
    b = Builder(7, 8)
    weights = (b.rng.normal(size=(1, gates * 16, width)) * 0.3 for width in (8, 16))
    states = b.op(op_type, b.op("Transpose", "x", perm=[1, 0, 2]), *weights, hidden_size=16)
    model, samples = b.model(b.op("Transpose", states, perm=[2, 0, 1, 3])), b.samples()
    export = to_qdq(quantized(model, samples).plan)
    assert max(np.prod(t.dims) for t in export.graph.initializer if t.data_type == TensorProto.FLOAT) == gates * 16
    assert sqnr(model, export, samples) > 35


def test_float_readers_of_a_rounded_tensor_still_get_it_exact():
    b = Builder(4, 8)
    level = b.op("Sin", "x")
    model, samples = b.model(b.conv(level, 4, 4), b.op("Cos", level)), b.samples()
    export = to_qdq(quantized(model, samples).plan)
    np.testing.assert_array_equal(infer(export, samples)[1], infer(model, samples)[1])


def test_a_model_without_weights_comes_back_unchanged():
    b = Builder(4)
    model, samples = b.model(b.op("Tanh", "x")), b.samples()
    assert op_types(to_qdq(quantized(model, samples).plan)) == ["Tanh"]


def test_no_samples_is_an_error():
    model, samples = classifier()
    with pytest.raises(DataError, match="no samples"):
        quantize(Request(network_of(model, samples), Listed(), INT8))
