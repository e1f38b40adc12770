"""Models as exporters write them. ONNX Runtime on the original is the oracle."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from pipeline.model.load import load_model
from pipeline.model.network import Network
from pipeline.model.passes import prepare
from pipeline.model.passes.branches import Branches
from pipeline.model.passes.opsets import with_opset
from pipeline.qgraph.qdq import to_qdq
from pipeline.quant.quantize import quantize
from pipeline.quant.settings import Effort
from pipeline.recipe.spec import Spec
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError
from tests.graphs import Builder, Listed, decibels, network_of, op_types, quantized, request_for, sqnr
from tests.model.passes.test_prepare import prepared
from tests.recipes import parse_model

RNG = np.random.default_rng(0)
ML = {"domain": "ai.onnx.ml"}


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def run(model, **feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def loaded(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    return load_model(tmp_path / "model.onnx")[0]


def two_rates():
    """As Silero VAD: a model for each rate, and within one a squeeze that depends on the length."""
    text = """net (float[N,8,T] x, int64 rate) => (float[N,16] y) {
        wide = Equal(rate, high)
        y = If(wide) <then_branch = a () => (float[N,16] p) {
            c = Conv(x, w) r = Relu(c) sizes = Shape(r) length = Gather(sizes, last) lone = Equal(length, one)
            p = If(lone) <then_branch = b () => (float[N,16] s) { e = Conv(r, v) s = Squeeze(e, last) },
                          else_branch = c () => (float[N,16] m) { m = ReduceMax<axes=[2], keepdims=0>(r) }>
        }, else_branch = d () => (float[N,16] q) { f = Conv(x, u) q = ReduceMean<axes=[2], keepdims=0>(f) }>
    }"""
    numbers = {"high": np.int64(16000), "last": np.array([-1]), "one": np.array([1])}
    model = parse_model(text, 14, w=normal(16, 8, 6), v=normal(16, 16, 1), u=normal(16, 8, 2), **numbers)
    inputs = {"x": Spec((1, 8, 6)), "rate": Spec((), "int64")}
    return Network(model, inputs, {"y": Spec((1, 16))}, constants={"rate": np.array(16000)})


def test_a_format_of_one_size_gets_the_recipes_branches_alone():
    network, x = two_rates(), normal(1, 8, 6)
    result = prepare(network, Branches.INLINE)

    assert op_types(result) == ["Conv", "Relu", "Conv", "Squeeze"]
    np.testing.assert_allclose(*(run(m, x=x, rate=np.array(16000)) for m in (network.model, result)), atol=1e-4)


def test_an_onnx_export_has_the_recipes_branch_in_int8_and_still_takes_the_others():
    network = two_rates()
    samples = Listed({"x": normal(1, 8, 6), **network.constants} for _ in range(64))
    outcome = quantize(replace(request_for(network.model, [normal(8, 6)]), network=network, samples=samples))
    export = to_qdq(outcome.plan)

    onnx.checker.check_model(export)
    assert outcome.findings.int8_layers == 2
    assert "Conv" not in op_types(export)
    for rate, length in ((16000, 6), (16000, 9), (8000, 3)):  # The first branch cannot run on the last.
        feeds = {"x": normal(16, 8, length), "rate": np.array(rate)}
        assert decibels(run(network.model, **feeds)[0], run(export, **feeds)[0]) > 25


def test_an_if_on_the_data_is_kept():
    text = """net (float[N,4] x) => (float[N,4] y) {
        top = ReduceMax<keepdims=0>(x) up = Greater(top, zero)
        y = If(up) <then_branch = a () => (float[N,4] p) { p = Relu(x) },
                    else_branch = b () => (float[N,4] q) { q = Neg(x) }>
    }"""
    network = network_of(parse_model(text, zero=np.float32(0)), [normal(4)])
    assert "If" in op_types(prepare(network, Branches.INLINE))


@pytest.mark.parametrize(
    ("split", "attributes"),
    [
        ((), {"keepdims": 0}),
        ((), {}),
        ((np.array(4),), {}),
        ((np.array([1, 2, 3]),), {}),
        ((np.array(1),), {"axis": 0}),
    ],
)
@pytest.mark.parametrize("position", [0, -1])
def test_a_member_of_a_split_needs_no_sequence(split, attributes, position):
    b = Builder(6, 5)
    pieces = b.op("SplitToSequence", "x", *split, **{"axis": 1} | attributes)
    result = prepared(b, b.op("Neg", b.op("SequenceAt", pieces, np.array(position))))
    last_of_any_batch = attributes == {"axis": 0} and position < 0
    assert ("SequenceAt" in op_types(result)) == last_of_any_batch


@pytest.mark.parametrize("new_axis", [0, 1])
def test_a_list_that_is_built_and_joined_becomes_a_concat(new_axis):
    b = Builder(3, 5)
    members = b.op("SequenceEmpty")
    for op_type, *position in (("Sin",), ("Cos",), ("Abs", np.array(-1)), ("Neg", np.array(0))):
        members = b.op("SequenceInsert", members, b.op(op_type, "x"), *position)
    joined = b.op("ConcatFromSequence", b.op("SequenceErase", members, np.array(1)), axis=-1, new_axis=new_axis)
    assert set(op_types(prepared(b, joined))) - {"Unsqueeze"} == {"Neg", "Abs", "Cos", "Concat"}


def test_weights_behind_cast_like_are_constants():
    b = Builder(8)
    assert op_types(prepared(b, b.op("MatMul", "x", b.op("CastLike", b.weights(8, 4).astype(np.float16), "x")))) == [
        "Gemm"
    ]


@pytest.mark.parametrize(
    ("equation", "weights", "becomes_layer"),
    [
        ("abcd,de->abce", (5, 2), True),
        ("abcd,cde->abe", (4, 5, 2), True),
        ("abcd,bef->afcde", (3, 2, 6), True),
        ("...d, ed -> ...e", (2, 5), True),
        ("abcd,dcef->feab", (5, 4, 2, 6), True),
        ("abcd,bde->abce", (3, 5, 2), False),
        ("abcd,de->abe", (5, 2), False),
    ],
)
def test_an_einsum_with_one_matrix_of_weights_is_a_layer(equation, weights, becomes_layer):
    b = Builder(3, 4, 5)
    result = prepared(b, b.op("Einsum", "x", b.weights(*weights), equation=equation))
    assert ("Einsum" not in op_types(result)) == becomes_layer


def classifier(labels, transform="SOFTMAX", norm="L1"):
    kind, text = ("strings", True) if isinstance(labels[0], str) else ("ints", False)
    weights = {"coefficients": normal(12).tolist(), "intercepts": normal(3).tolist(), f"classlabels_{kind}": labels}
    nodes = [
        helper.make_node(
            "Imputer", ["x"], ["whole"], imputed_value_floats=[1.0, 2, 3, 4], replaced_value_float=np.nan, **ML
        ),
        helper.make_node("Scaler", ["whole"], ["z"], offset=normal(4).tolist(), scale=normal(4).tolist(), **ML),
        helper.make_node("LinearClassifier", ["z"], ["label", "scores"], post_transform=transform, **weights, **ML),
        helper.make_node("Normalizer", ["scores"], ["shares"], norm=norm, **ML),
        helper.make_node("ZipMap", ["shares"], ["p"], **{f"classlabels_{kind if text else 'int64s'}": labels}, **ML),
    ]
    key = TensorProto.STRING if text else TensorProto.INT64
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(key, helper.make_tensor_type_proto(1, [])))
    outputs = [helper.make_tensor_value_info("label", key, [None]), helper.make_value_info("p", maps)]
    graph = helper.make_graph(nodes, "pipeline", [helper.make_tensor_value_info("x", 1, [None, 4])], outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("ai.onnx.ml", 1)], ir_version=8)


@pytest.mark.parametrize("form", [("SOFTMAX", "L1"), ("LOGISTIC", "L1"), ("NONE", "L2"), ("NONE", "L1")])
def test_a_scikit_learn_pipeline_becomes_standard_operators(tmp_path, form):
    original, x = classifier([7, -2, 30], *form), normal(50, 4)
    x[3, 2] = np.nan
    result = prepare(network_of(loaded(original, tmp_path), x))
    (labels, maps), (new_labels, rows) = run(original, x=x), run(result, x=x)

    assert [each.domain for each in result.opset_import] == [""]
    np.testing.assert_array_equal(new_labels, labels)
    np.testing.assert_allclose(rows, [[each[label] for label in (7, -2, 30)] for each in maps], atol=1e-5)


def test_labels_as_text_are_left_out_with_their_order(tmp_path, caplog):
    result = prepare(network_of(loaded(classifier(["go", "up", "no"]), tmp_path), normal(1, 4)))

    assert [value.name for value in result.graph.output] == ["p"]
    assert "Gemm" in op_types(result)
    assert "go, up, no" in caplog.text


def test_a_regressor_on_chosen_columns_becomes_a_layer():
    b = Builder(6)
    chosen = b.op("ArrayFeatureExtractor", "x", np.array([4, 0, 2]), **ML)
    y = b.op("LinearRegressor", chosen, coefficients=normal(6).tolist(), intercepts=[1.0, 2.0], targets=2, **ML)
    assert op_types(prepared(b, b.op("Reshape", y, np.array([-1, 2])))) == ["Gather", "Gemm", "Reshape"]


def test_stale_sizes_and_types_are_not_believed(tmp_path):
    b = Builder(4, 8)
    inner = b.conv("x", 4, 4)
    model, samples = b.model(b.op("Reshape", b.op("Relu", inner), b.op("Shape", inner))), b.samples(3)
    stale = onnx.ModelProto.FromString(model.SerializeToString())
    del stale.graph.value_info[:]
    stale.graph.value_info.append(helper.make_tensor_value_info(inner, TensorProto.DOUBLE, [1, 8, 4]))
    stale.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [1, 32]))

    result = with_opset(prepare(network_of(loaded(stale, tmp_path), samples)), 21)

    assert sqnr(model, result, samples) > 100
    assert [size.dim_value for size in result.graph.output[0].type.tensor_type.shape.dim[1:]] == [4, 8]


def runs_in_float(opset):
    try:
        return bool(Session(parse_model("net (float[1] x) => (float[1] y) { y = Celu(x) }", opset)))
    except ModelError:
        return False


@pytest.mark.parametrize("opset", [*filter(runs_in_float, range(22, onnx.defs.onnx_opset_version() + 1))])
def test_any_opset_that_runs_in_float_is_quantized(opset):
    b = Builder(4, 4, 4, opset=opset)
    folded = b.op("DepthToSpace", b.op("Celu", b.conv("x", 4, 16)), blocksize=2)
    model, samples = b.model(b.conv(b.op("Cast", b.op("Cast", folded, to=11), to=1), 4, 4)), b.samples()

    assert sqnr(model, to_qdq(quantized(model, samples, effort=Effort.FAST).plan), samples) > 25


@pytest.mark.parametrize("sizes", [["N", 4, 8, 8], ["N", 4, "H", "W"]])
def test_a_resize_to_another_tensors_size_is_quantized(sizes):
    b = Builder(4, 8, 8)
    small = b.op("Relu", b.conv(b.op("MaxPool", b.conv("x", 4, 4), kernel_shape=[2, 2], strides=[2, 2]), 4, 4))
    leading = b.op("Slice", b.op("Shape", small), np.array([0]), np.array([2]))
    target = b.op("Concat", leading, b.op("Gather", b.op("Shape", "x"), np.array([2, 3])), axis=0)
    model, samples = b.model(b.conv(b.op("Resize", small, "", "", target, mode="linear"), 4, 4)), b.samples()
    model.graph.input[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, sizes))

    assert sqnr(model, to_qdq(quantized(model, samples).plan), samples) > 30
