import numpy as np
import onnx_ir as ir
import pytest

from pipeline.ops.linear import Linear
from pipeline.runtime.session import Session
from tests.graphs import Builder


@pytest.mark.parametrize(
    ("shape", "op_type", "weight", "attributes"),
    [
        ((4, 21), "Conv", (8, 1, 3), {"group": 4, "dilations": [4], "pads": [8, 0]}),
        ((4, 9, 7), "Conv", (6, 2, 3, 2), {"group": 2, "strides": [2, 3], "pads": [1, 0, 2, 1]}),
        ((3, 8, 8), "Conv", (2, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((3, 8, 8), "Conv", (2, 3, 3, 4), {"strides": [2, 1], "auto_pad": "SAME_LOWER"}),
        ((2, 4, 4, 4), "Conv", (3, 2, 2, 2, 2), {"auto_pad": "VALID"}),
        ((5,), "Gemm", (3, 5), {"transB": 1}),
        ((7, 5), "MatMul", (5, 3), {}),
    ],
)
def test_matrix_times_columns_is_what_the_runtime_computes(shape, op_type, weight, attributes):
    b = Builder(*shape)
    model, x = b.model(b.op(op_type, "x", b.weights(*weight), out="y", **attributes)), b.samples(2)
    layer = Linear.of(ir.from_proto(model).graph[0])
    expected = Session(model).call({"x": x})["y"]
    every = np.arange(layer.positions(x.shape))

    assert len(every) * layer.outputs == expected.size
    np.testing.assert_allclose(layer.matrix() @ layer.columns(x, every), layer.results_at(expected, every), atol=1e-5)
    np.testing.assert_array_equal(layer.weight_from(layer.matrix()), layer.weight)
