"""Whole networks in TFLite Micro: random ones, TFLite's rules in the plan, layouts and recurrences."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from pipeline.backends.tflite.backend import BACKEND
from pipeline.backends.tflite.lower import lower
from pipeline.qgraph.encoding import Encoding
from pipeline.quant.quantize import quantize
from pipeline.quant.settings import Override
from pipeline.recipe.spec import Spec
from tests.backends.tflite.helpers import codes, feeds_of, in_onnx, plan_for, planned, run
from tests.graphs import Builder, decibels, quantized, request_for
from tests.model.passes.test_recurrent import recurrent_model
from tests.random_graphs import random_graph

PROFILES = ["Portable", "IntegerIO", "Int16Activations", "IntegerIO Symmetric PerTensor", "Int4Weights PowerOfTwo"]


def assert_follows_the_plan(plan, model, samples, folder, least_db=None, **keys):
    """One level that rounds the other way sets off others, so the runtime may be as far from the plan as float is."""
    feeds = feeds_of(samples)
    actual, wanted, exact = run(plan, feeds, folder, **keys), planned(plan, feeds), in_onnx(model, feeds)
    for name, values in exact.items():
        assert actual[name].shape == values.shape
        assert decibels(wanted[name], actual[name]) > min(decibels(values, wanted[name]) - 3, 55), name
        assert least_db is None or decibels(values, actual[name]) > least_db, name


@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph_runs_in_tflite_micro_within_its_stated_arena(seed, tmp_path):
    model, oracle, samples = random_graph(seed)
    plan = plan_for(model, samples, profile := PROFILES[seed % len(PROFILES)], "Fast" if seed % 7 else "Full")
    layout = "ChannelsLast" if seed % 2 else "Source"
    assert_follows_the_plan(plan, oracle, samples, tmp_path, None if "Int4" in profile else 15, layout=layout)


@pytest.mark.parametrize("seed", range(4))
def test_a_plan_made_for_onnx_is_written_too_as_those_of_earlier_releases_must_be(seed, tmp_path):
    model, oracle, samples = random_graph(seed)
    profile = "Int16Activations" if seed == 3 else "Portable"
    plan = quantized(model, samples, effort="Fast", activations="Static", profile=(profile,)).plan
    assert_follows_the_plan(plan, oracle, samples, tmp_path)


def classifier(*shape):
    b = Builder(*shape)
    first = b.op("Relu", b.conv("x", shape[0], 6), out="first")
    joined = b.op("Concat", b.conv(first, 6, 4, gains=2, out="left"), b.conv(first, 6, 2), axis=1, out="joined")
    gate = b.op("Sigmoid", b.conv(b.op("GlobalAveragePool", joined), 6, 6, 1), out="gate")
    window = {"kernel_shape": [2] * len(shape[1:]), "strides": [2] * len(shape[1:])}
    pooled = b.op("AveragePool", b.op("Tanh", b.op("Mul", joined, gate), out="bent"), out="pooled", **window)
    flat = b.op("Flatten", b.conv(pooled, 6, 6, group=6))
    logits = b.op(
        "Gemm", flat, b.weights(5, 6 * int(np.prod(shape[1:])) // 2 ** len(shape[1:])), transB=1, out="logits"
    )
    return b.model(b.op("Softmax", logits, out="y")), b.samples()


@pytest.mark.parametrize("effort", ["Fast", "Full"])
def test_the_plan_keeps_to_tflites_rules_so_that_nothing_is_requantized(effort):
    plan = plan_for(*classifier(3, 8, 8), "IntegerIO", effort)
    found = plan.activations

    assert found["y"] == found["gate"] == Encoding("uint8", 1 / 256, 0)
    assert found["left"] == found["joined"] and "logits" in found
    assert found["bent"] == found["pooled"] == Encoding("uint8", 1 / 128, 128)
    assert {np.abs(layer.weights[1].values).max() > 63 for layer in plan.layers.values()} == {True}
    assert [each.node for each in lower(plan).operators if each.code == "QUANTIZE"] == lower(plan).float_nodes == []


@pytest.mark.parametrize("shape", [(3, 8, 8), (3, 16)])
def test_channels_go_last_once_and_not_at_all_where_the_input_has_them_there(shape, tmp_path):
    model, samples = classifier(*shape)
    plan = plan_for(model, samples)

    assert codes(plan).count("TRANSPOSE") == 1 and "TRANSPOSE" not in codes(plan, layout="ChannelsLast")
    assert_follows_the_plan(plan, model, samples, tmp_path, 25, layout="ChannelsLast")


def test_an_input_that_the_model_transposes_itself_keeps_its_shape(tmp_path):
    b = Builder(6, 5, 3)
    model = b.model(b.op("Transpose", b.conv(b.op("Transpose", "x", perm=[0, 3, 1, 2]), 3, 4), perm=[0, 2, 3, 1]))
    plan = plan_for(model, b.samples(), "IntegerIO")
    assert codes(plan) == codes(plan, layout="ChannelsLast") == ["CONV_2D"]


@pytest.mark.parametrize("precision", ["Int16", "Float"])
@pytest.mark.parametrize("runtime", ["tflite-micro", "litert"])
def test_one_layer_can_be_wider_than_its_neighbours(precision, runtime, tmp_path):
    model, samples = classifier(3, 8, 8)
    plan = plan_for(model, samples, request={"overrides": (Override(layers=("left",), precision=precision),)})

    types = {each.output.dtype for each in lower(plan).operators if each.code == "CONV_2D"}
    assert types == {"int8", "int16" if precision == "Int16" else "float32"}
    assert_follows_the_plan(plan, model, samples, tmp_path, 25, runtime=runtime)


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_a_recurrent_layer_is_unrolled_in_16_bits(kind, tmp_path):
    model, _ = recurrent_model(kind, state=False, direction="bidirectional")
    samples = np.random.default_rng(0).normal(size=(16, 4, 3)).astype(np.float32)
    plan = plan_for(model, samples, "IntegerIO")

    assert lower(plan).float_nodes == []
    assert_follows_the_plan(plan, model, samples, tmp_path, 35)


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_whole_numbers_arrive_as_they_are_and_an_embedding_stays_in_int8(dtype, tmp_path):
    b = Builder(6)
    ids = b.op("Cast", "x", to=onnx.TensorProto.INT64)
    rows = b.op("Gather", b.weights(256, 32), ids)
    model = b.model(b.op("MatMul", rows, b.weights(32, 4)))
    model.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    samples = b.rng.integers(256, size=(16, 6)).astype(dtype)
    request = request_for(model, samples, effort="Fast", request={"backend": BACKEND})
    network = replace(request.network, inputs={"x": Spec((1, 6), samples.dtype.name)})
    plan = quantize(replace(request, network=network)).plan

    assert_follows_the_plan(plan, model, samples, tmp_path, 30)
    assert max(each.bytes for each in lower(plan).tensors) == 256 * 32
