"""Each operator's ncnn layer, run in ncnn, against ONNX Runtime on the original node."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from pipeline.backends.ncnn.convert import convert, write
from pipeline.backends.ncnn.runner import NcnnRunner
from pipeline.qgraph.encoding import Encoding, Layer, Weights
from pipeline.recipe.spec import Spec
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError
from tests.graphs import Builder, plan_of, replanned

RANDOM = np.random.default_rng(0)
INPUTS = {"image": (1, 8, 7, 9), "signal": (1, 4, 21), "rows": (1, 5, 6), "flat": (1, 6), "gate": (1, 8, 1, 1)}


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


CASES = [
    ("Conv", ["image", floats(6, 8, 3, 2), floats(6)], {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}),
    ("Conv", ["image", floats(8, 1, 3, 3)], {"group": 8, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ("Conv", ["image", floats(8, 4, 2, 4)], {"group": 2, "auto_pad": "SAME_LOWER"}),
    ("Conv", ["signal", floats(8, 2, 3), floats(8)], {"group": 2, "pads": [8, 0], "dilations": [4]}),
    ("ConvTranspose", ["signal", floats(4, 3, 3), floats(6)], {"group": 2, "strides": [2], "output_padding": [1]}),
    ("ConvTranspose", ["image", floats(8, 3, 3, 2)], {"strides": [2, 1], "pads": [1, 0, 0, 1]}),
    ("Gemm", ["flat", floats(3, 6), floats(3)], {"transB": 1}),
    ("MatMul", ["rows", floats(6, 3)], {}),
    ("MaxPool", ["image"], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    ("MaxPool", ["signal"], {"kernel_shape": [3], "strides": [2], "pads": [1, 1]}),
    ("AveragePool", ["image"], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
    ("AveragePool", ["image"], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    ("AveragePool", ["image"], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "count_include_pad": 1}),
    ("GlobalAveragePool", ["signal"], {}),
    ("GlobalMaxPool", ["image"], {}),
    *[(name, ["signal"], {}) for name in ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid")],
    *[(name, ["signal"], {}) for name in ("Abs", "Neg", "Floor", "Ceil", "Exp", "Sin", "Cos", "Reciprocal")],
    *[(name, ["gate"], {}) for name in ("Sqrt", "Log", "Flatten", "Identity")],
    ("Clip", ["rows", np.float32(-0.123456), np.float32(0.5)], {}),
    ("Clip", ["rows", "", np.float32(0.5)], {}),
    ("PRelu", ["image", floats(8, 1, 1)], {}),
    ("BatchNormalization", ["signal", floats(4), floats(4), floats(4), floats(4) ** 2], {}),
    *[(name, ["image", "gate"], {}) for name in ("Add", "Sub", "Mul", "Div", "Max", "Min")],
    ("Sub", [floats(9), "image"], {}),
    ("Sub", [np.float32(2), "rows"], {}),
    ("Mul", ["rows", "rows"], {}),
    ("Add", ["rows", "flat"], {}),
    ("Pow", ["gate", np.float32(2)], {}),
    *[("Softmax", ["image"], {"axis": axis}) for axis in (1, 2, -1)],
    *[("Concat", ["image", "image"], {"axis": axis}) for axis in (0, 1, 2, -1)],
    *[("Transpose", ["image"], {"perm": [0, *p]}) for p in ((1, 3, 2), (2, 1, 3), (2, 3, 1), (3, 1, 2), (3, 2, 1))],
    ("Transpose", ["signal"], {"perm": [2, 0, 1]}),
    ("Reshape", ["image", ints(1, 4, -1)], {}),
    ("Pad", ["image", ints(0, 1, 0, 2, 0, 0, 1, 3), np.float32(-4)], {}),
    *[("Pad", ["signal", ints(0, 0, 3, 0, 0, 2)], {"mode": mode}) for mode in ("edge", "reflect")],
    ("Slice", ["image", ints(1, -4), ints(5, 2**62), ints(1, -1)], {}),
    ("ReduceMean", ["image"], {"axes": [2, 3], "keepdims": 0}),
    ("ReduceSum", ["rows", ints(1)], {}),
    ("ReduceMax", ["rows"], {"axes": [-1]}),
    ("ReduceMin", ["rows"], {}),
]


def float_plan(cases, shapes=INPUTS):
    """One model with a node for each case, so that ncnn starts once."""
    nodes, constants = [], []
    for number, (operator, inputs, attributes) in enumerate(cases):
        names = [each if isinstance(each, str) else f"c{number}_{index}" for index, each in enumerate(inputs)]
        pairs = zip(inputs, names, strict=True)
        constants += [numpy_helper.from_array(np.asarray(v), name) for v, name in pairs if not isinstance(v, str)]
        nodes.append(helper.make_node(operator, names, [f"case {number}_param_"], **attributes))
    inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    outputs = [onnx.ValueInfoProto(name=node.output[0]) for node in nodes]
    graph = helper.make_graph(nodes, "cases", inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return plan_of(model, {name: Spec(shape) for name, shape in shapes.items()})


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    pytest.importorskip("ncnn")
    plan, folder = float_plan(CASES), tmp_path_factory.mktemp("ncnn")
    sample = {name: floats(*shape) for name, shape in INPUTS.items()}
    sample["gate"] = np.abs(sample["gate"]) + 0.5
    write(plan, folder)
    return NcnnRunner(folder).run([sample])[0], Session(plan.model).call(sample)


@pytest.mark.parametrize("number", range(len(CASES)), ids=[f"{n}-{case[0]}" for n, case in enumerate(CASES)])
def test_ncnn_computes_what_the_node_does(outputs, number):
    actual, expected = (each[f"case {number}_param_"] for each in outputs)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (("Erf", ["flat"], {}), r"\(Erf\) has no ncnn layer"),
        (("MaxPool", ["image"], {"kernel_shape": [2, 2], "dilations": [2, 2]}), "is dilated"),
        (("Slice", ["rows", ints(0), ints(4), ints(1), ints(2)], {}), "step other than 1"),
    ],
)
def test_what_ncnn_cannot_do_is_refused_by_name(case, message):
    with pytest.raises(ModelError, match=message):
        convert(float_plan([case]))


@pytest.mark.parametrize(("largest_weight", "winograd"), [(127, False), (20, True)])
def test_winograd_is_switched_off_only_where_its_sums_would_overflow(largest_weight, winograd, tmp_path):
    pytest.importorskip("ncnn")
    quantized, shape = np.full((32, 64, 3, 3), largest_weight, np.int8), (1, 64, 12, 12)
    plan = float_plan([("Conv", ["wide", quantized.astype(np.float32)], {})], {"wide": shape})
    layers = {"case 0_param_": Layer({1: Weights(quantized, np.ones(32, np.float32), 0)})}
    write(replanned(plan, activations={"wide": Encoding("int8", 1.0, 0)}, layers=layers), tmp_path)

    (actual,) = NcnnRunner(tmp_path).run([{"wide": np.full(shape, 127, np.float32)}])[0].values()

    np.testing.assert_allclose(actual, 127 * largest_weight * 64 * 9, rtol=1e-6)
    mask = int(re.findall(r"Convolution .* 31=(\d+)", (tmp_path / "model.param").read_text())[0])
    assert (not mask & 64) is winograd


def test_a_damaged_model_is_an_error_and_not_a_crash(tmp_path):
    pytest.importorskip("ncnn")
    write(float_plan(CASES[:1]), tmp_path)
    (tmp_path / "model.bin").write_bytes(b"")
    with pytest.raises(ModelError, match="ncnn refused the model"):
        NcnnRunner(tmp_path).run([{"image": floats(*INPUTS["image"])}])


def test_fusing_an_activation_renames_no_layer():
    b = Builder(4, 6, 6)
    first = b.op("Relu", b.op("Conv", "x", b.weights(4, 4, 1, 1), out="conv"), out="relu")
    model = b.model(b.op("Relu", b.op("Add", first, "x", out="sum"), out="y"))

    net, _ = convert(plan_of(model, {"x": Spec((1, 4, 6, 6))}))

    assert [layer.name for layer in net.layers] == ["x", "conv", "sum", "y"]
