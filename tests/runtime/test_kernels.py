import numpy as np
import onnx
import pytest
from onnx import helper

from pipeline.backends.onnx.backend import Precision
from pipeline.backends.onnx.files import facts_about
from pipeline.engine.tasks.kernels import as_run
from pipeline.qgraph.qdq import to_qdq
from pipeline.quant.settings import Activations
from pipeline.runtime.kernels import LayerKernels, layer_kernels
from pipeline.runtime.session import Session
from tests.graphs import Builder, quantized


def saved(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_layer_that_the_runtime_does_not_fuse_is_not_counted_as_int8(tmp_path):
    b = Builder(16, 32)
    model = b.model(b.conv(b.op("Relu", b.conv("x", 16, 16, name="first")), 16, 16, name="second"))
    outcome = quantized(model, b.samples(), split_input=False)
    export = to_qdq(outcome.plan)
    assert layer_kernels(saved(export, tmp_path)) == LayerKernels(2, 0, ())

    # A layer whose float result is seen cannot become an integer kernel.
    second = next(node for node in export.graph.node if node.name == "second")
    export.graph.output.append(helper.make_tensor_value_info(second.output[0], onnx.TensorProto.FLOAT, None))
    found = as_run(outcome.findings, facts_about(saved(export, tmp_path), outcome.plan, Precision.INT8))

    assert (outcome.findings.int8_layers, found.int8_layers, found.layers) == (2, 1, 2)
    assert found.census == "1 of 2 layers in int8, 1 with int8 weights and float sums"
    assert found.float_operators[0] == "second (Conv)"


def test_dynamic_layers_are_told_apart(tmp_path):
    b = Builder(24, 96)
    normed = b.op("LayerNormalization", "x", np.ones(96))
    model = b.model(b.op("Add", *(b.op("MatMul", normed, b.weights(96, 96)) for _ in range(2))))
    outcome = quantized(model, b.samples(), activations=Activations.DYNAMIC)

    assert layer_kernels(saved(to_qdq(outcome.plan), tmp_path)) == LayerKernels(2, 2, ())
    assert outcome.findings.census == "2 of 2 layers in int8 (2 with dynamic scales)"


def test_the_profile_finds_the_node_with_nearly_all_of_the_work(tmp_path):
    b = Builder(256, 256)
    model = b.model(b.op("ReduceMax", b.op("MatMul", "x", b.weights(256, 2048), name="large"), name="small"))

    profile = Session(saved(model, tmp_path)).profile({"x": b.samples(1)})

    assert [node[:2] for node in sorted(profile, key=lambda node: -node.seconds)] == [
        ("large", "MatMul"),
        ("small", "ReduceMax"),
    ]


@pytest.mark.parametrize("activation", ["Relu", "Sigmoid", "Tanh", "LeakyRelu"])
def test_a_last_layer_stays_an_integer_kernel_before_a_float_activation(tmp_path, activation):
    b = Builder(256)
    model = b.model(b.op(activation, b.op("Gemm", "x", b.weights(64, 256), transB=1)))

    assert layer_kernels(saved(to_qdq(quantized(model, b.samples()).plan), tmp_path)) == LayerKernels(1, 0, ())
