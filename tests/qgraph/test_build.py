import math

import numpy as np

from pipeline.backends.c.sections import CExport
from pipeline.qgraph.backend import Compute
from pipeline.qgraph.plan import NO_CLAMP
from tests.graphs import Builder, quantized


def nodes_of(b, result, **settings):
    plan = quantized(b.model(result), b.samples(), effort="Fast", equalize=False, **settings).plan
    return plan, {node.outputs[0]: node for node in plan.nodes}


def test_a_node_holds_its_padding_activation_weights_and_precision():
    b = Builder(2, 9)
    wide = b.op("Conv", "x", b.weights(4, 2, 4), strides=[2], auto_pad="SAME_LOWER", out="wide")
    active = b.op("Clip", b.op("Relu", wide, out="positive"), -1.0, 6.0, out="active")

    plan, nodes = nodes_of(b, b.op("Softmax", b.conv(active, 4, 3, out="last"), out="y"))

    first = nodes["active"]
    assert (first.operator, first.clamp, first.inner) == ("Conv", (0, 6), ("wide", "positive"))
    assert (first.window.before, first.window.after, first.window.size) == ((2,), (1,), (5,))
    assert first.layer.weights[1].values.shape == (4, 2, 4)
    assert [node.precision for node in plan.nodes] == [Compute.INT8, Compute.INT8, Compute.FLOAT]
    assert (plan.edges["active"].shape, plan.edges["active"].encoding.bits, plan.edges["y"].encoding) == (
        (1, 4, 5),
        8,
        None,
    )
    assert "wide" not in plan.edges


def test_a_product_takes_its_bias_unless_a_target_reads_the_tensor_between():
    b = Builder(5, 4)
    y = b.op("Relu", b.op("Add", b.op("MatMul", "x", b.weights(4, 3), out="product"), np.arange(3.0)), out="y")

    node = nodes_of(b, y, request={"backend": CExport().backend()})[1]["y"]
    assert (node.operator, node.addend.tolist(), node.clamp) == ("MatMul", [0, 1, 2], (0, math.inf))

    node = nodes_of(b, y, probes=("product",))[1]["product"]
    assert (node.addend, node.clamp) == (None, NO_CLAMP)


def test_the_backend_decides_whether_a_gru_runs_in_integers():
    b = Builder(1, 4)
    y = b.op(
        "GRU", "x", b.weights(1, 9, 4), b.weights(1, 9, 3), "", "", np.full((1, 1, 3), 3.0), hidden_size=3, out="y"
    )

    in_onnx, in_c = nodes_of(b, y)[1]["y"], nodes_of(b, y, request={"backend": CExport().backend()})[1]["y"]

    assert (in_onnx.precision, in_onnx.state) == (Compute.WEIGHT_ONLY, None)
    assert (in_c.precision, in_c.state.bits, in_c.state.range[0]) == (Compute.INT8, 16, -4)
