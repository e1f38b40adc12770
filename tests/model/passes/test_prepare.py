import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from pipeline.model.passes import prepare
from tests.graphs import Builder, infer, network_of, op_types, sqnr
from tests.random_graphs import random_graph

EXACT_DB = 100


def prepared(builder, *outputs, probes=()):
    """Also checks that the result is valid and computes the same."""
    model, samples = builder.model(*outputs), builder.samples(3)
    result = prepare(network_of(model, samples, probes=probes))
    onnx.checker.check_model(result)
    assert sqnr(model, result, samples, optimize=False) > EXACT_DB
    return result


def batch_norm(builder, x, **named):
    return builder.op("BatchNormalization", x, *(builder.rng.uniform(0.5, 2, 4) for _ in range(4)), **named)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_their_function_and_interface(seed):
    model, oracle, samples = random_graph(seed)
    before = model.SerializeToString()

    result = prepare(network_of(model, samples))

    onnx.checker.check_model(result)
    assert sqnr(oracle, result, samples[:3], optimize=False) > EXACT_DB
    assert (list(result.graph.input), list(result.graph.output)) == (list(model.graph.input), list(model.graph.output))
    assert model.SerializeToString() == before


def test_batch_norm_joins_its_convolution_under_its_own_name():
    b = Builder(4, 8)
    result = prepared(b, b.op("Relu", batch_norm(b, b.conv("x", 4, 4), out="normalized")))
    assert op_types(result) == ["Conv", "Relu"]
    assert result.graph.node[0].output == ["normalized"]


def test_unnamed_nodes_take_their_results_names_unless_a_node_has_them():
    b = Builder(4, 8)
    result = prepared(b, b.op("Abs", b.op("Tanh", b.op("Relu", "x", out="first"), out="second"), name="second"))
    assert [node.name for node in result.graph.node] == ["first", "second_2", "second"]


def test_a_probed_tensor_is_not_merged_away():
    b = Builder(4, 8)
    result = prepared(b, batch_norm(b, b.conv("x", 4, 4, out="inner")), probes=("inner",))
    assert op_types(result) == ["Conv", "Mul", "Add"]
    assert result.graph.node[0].output == ["inner"]


def test_folding_into_one_layer_leaves_another_with_the_same_weights_alone():
    b = Builder(4, 8)
    weight, bias = b.constant(b.weights(4, 4, 1)), b.constant(b.rng.normal(size=4))
    first = batch_norm(b, b.op("Conv", "x", weight, bias))
    assert op_types(prepared(b, b.op("Conv", first, weight, bias))) == ["Conv", "Conv"]


@pytest.mark.parametrize(
    ("fill", "mode", "folded"), [(0.0, "constant", True), (-4.0, "constant", False), (0.0, "reflect", False)]
)
def test_only_zero_padding_joins_a_convolution(fill, mode, folded):
    b = Builder(4, 8)
    padded = b.op("Pad", "x", np.array([0, 0, 3, 0, 0, 1]), np.array(fill), mode=mode)
    assert ("Pad" not in op_types(prepared(b, b.conv(padded, 4, 4)))) is folded


@pytest.mark.parametrize("addend", [(5,), (1, 5), (), (1, 1)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_every_gemm_form_becomes_the_standard_one(addend, transposed):
    b = Builder(5)
    y = b.op("Gemm", "x", b.weights(5, 5), b.rng.normal(size=addend), alpha=0.5, beta=2.0, transB=transposed)
    (node,) = prepared(b, y).graph.node
    assert {each.name: each.i for each in node.attribute} == {"transB": 1}


def test_a_gemm_that_adds_an_activation_or_transposes_its_input_is_taken_apart():
    b = Builder(5)
    y = b.op("Gemm", b.op("Transpose", "x"), b.weights(5, 5), "x", beta=3.0, transA=1)
    assert op_types(prepared(b, y)) == ["Transpose", "Transpose", "Gemm", "Mul", "Add"]


def test_matmul_and_add_become_one_gemm():
    b = Builder(5)
    assert op_types(prepared(b, b.op("Add", b.op("MatMul", "x", b.weights(5, 3)), b.rng.normal(size=3)))) == ["Gemm"]


def test_a_mask_is_not_taken_for_a_bias():
    b = Builder(5)
    masked = b.op("Add", b.op("MatMul", "x", b.weights(5, 3)), np.array([0, 0, -1e9]))
    assert op_types(prepared(b, b.op("Softmax", masked))) == ["Gemm", "Add", "Softmax"]


def test_weights_behind_constant_and_cast_nodes_become_initializers():
    b = Builder(4, 8)
    half = b.op("Constant", value=onnx.numpy_helper.from_array(b.weights(4, 4, 3).astype(np.float16)))
    assert op_types(prepared(b, b.op("Conv", "x", b.op("Cast", half, to=TensorProto.FLOAT)))) == ["Conv"]


@pytest.mark.parametrize(("cap", "fused"), [(6.0, True), (5.0, False)])
def test_hard_swish_is_recognized_only_with_its_own_constants(cap, fused):
    b = Builder(4, 8)
    gate = b.op("Clip", b.op("Add", "x", np.array(3.0)), np.array(0.0), np.array(cap))
    assert (op_types(prepared(b, b.op("Div", b.op("Mul", "x", gate), np.array(6.0)))) == ["HardSwish"]) is fused


@pytest.mark.parametrize(("shape", "plain"), [((5,), True), ((5, 3), False)])
def test_an_old_softmax_keeps_its_old_meaning(shape, plain):
    b = Builder(*shape, opset=11)
    assert (op_types(prepared(b, b.op("Softmax", "x", axis=1))) == ["Softmax"]) is plain


def test_a_reshape_to_a_computed_batch_size_still_takes_any_batch():
    b = Builder(4, 2)
    batch = b.op("Slice", b.op("Shape", "x"), np.array([0]), np.array([1]))
    result = prepared(b, b.op("Reshape", "x", b.op("Concat", batch, np.array([8]), axis=0)))
    assert op_types(result) == ["Reshape"]
    assert list(onnx.numpy_helper.to_array(result.graph.initializer[0])) == [-1, 8]


@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_spatial_mean_becomes_a_global_pool(keepdims):
    b = Builder(4, 3, 3)
    assert op_types(prepared(b, b.op("ReduceMean", "x", axes=[-1, 2], keepdims=keepdims)))[0] == "GlobalAveragePool"


def test_sibling_branches_may_use_the_same_names():
    b = Builder(4, 8)

    def branch():
        weight = onnx.numpy_helper.from_array(b.weights(4, 4, 1).astype(np.float32))
        nodes = [helper.make_node("Constant", [], ["w"], value=weight), helper.make_node("Conv", ["x", "w"], ["r"])]
        return helper.make_graph(nodes, "b", [], [helper.make_tensor_value_info("r", TensorProto.FLOAT, ["N", 4, 8])])

    positive = b.op("Greater", b.op("ReduceMean", "x", keepdims=0), np.array(0.0))
    result = prepared(b, b.op("If", positive, then_branch=branch(), else_branch=branch()))
    first, second = (each.g for each in result.graph.node[-1].attribute)
    assert first.node[0].output != second.node[0].output
    assert infer(result, b.samples(1))[0].shape == (1, 4, 8)
