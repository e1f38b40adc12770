"""Each operator in the real runtimes, against ONNX Runtime: in float, and between integer layers at both widths."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from onnx import TensorProto, helper

from pipeline.backends.tflite.backend import BACKEND
from pipeline.backends.tflite.lower import HANDLERS, lower
from pipeline.qgraph.qdq import stand_in
from pipeline.recipe.spec import Spec
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError
from tests.backends.tflite.helpers import feeds_of, in_onnx, plan_for, run, stacked
from tests.graphs import Builder, plan_of

RANDOM = np.random.default_rng(0)
RUNTIMES = ("tflite-micro", "litert-reference", "litert")


def floats(*shape):
    return (RANDOM.standard_normal(shape) / 2).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def resize(mode, coordinates, sizes=(1, 8, 14, 12), **more):
    return (
        "Resize",
        ["image", "", "", ints(*sizes)],
        {"mode": mode, "coordinate_transformation_mode": coordinates, **more},
    )


SOURCES = ("image", "other", "positive")
ONE = np.float32(1.5)
# image and other are 1x8x7x6, signal is 1x8x42, rows is 1x42x8, flat is 1x336 and gate is 1x8x1x1.
INTEGER = [
    ("Conv", ["image", floats(6, 8, 3, 2), floats(6)], {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}),
    ("Conv", ["image", floats(4, 8, 3, 3)], {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
    ("Conv", ["image", floats(4, 8, 1, 1)], {"strides": [3, 4]}),
    ("Conv", ["image", floats(8, 1, 3, 3)], {"group": 8, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ("Conv", ["image", floats(16, 1, 3, 3), floats(16)], {"group": 8, "dilations": [2, 2]}),
    ("Conv", ["image", floats(8, 4, 2, 4)], {"group": 2, "auto_pad": "SAME_LOWER"}),
    ("Conv", ["signal", floats(8, 2, 3), floats(8)], {"group": 4, "pads": [8, 0], "dilations": [4]}),
    ("ConvTranspose", ["signal", floats(8, 3, 3), floats(6)], {"group": 2, "strides": [2], "output_padding": [1]}),
    ("ConvTranspose", ["image", floats(8, 3, 3, 2)], {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [2, 1]}),
    ("ConvTranspose", ["image", floats(8, 3, 4, 2), floats(3)], {"strides": [2, 2], "pads": [1, 0, 1, 0]}),
    ("ConvTranspose", ["image", floats(8, 1, 3, 2)], {"group": 8, "pads": [3, 0, 0, 2]}),
    ("Gemm", ["flat", floats(3, 336), floats(3)], {"transB": 1}),
    ("MatMul", ["rows", floats(8, 3)], {}),
    ("MatMul", ["signal", floats(42, 3)], {}),
    ("MatMul", ["signal", "rows"], {}),
    ("MatMul", ["rows", "signal"], {}),
    ("MaxPool", ["image"], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    ("MaxPool", ["signal"], {"kernel_shape": [3], "strides": [2], "pads": [1, 1]}),
    ("AveragePool", ["image"], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    ("AveragePool", ["image"], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "count_include_pad": 1}),
    ("GlobalAveragePool", ["signal"], {}),
    ("GlobalMaxPool", ["image"], {}),
    ("ReduceMean", ["image", ints(1, 3)], {"keepdims": 0}),
    *[(name, ["signal"], {}) for name in ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid")],
    *[(name, ["signal"], {}) for name in ("Abs", "Neg", "Flatten", "Identity")],
    ("Clip", ["rows", np.float32(0.123456), np.float32(0.5)], {}),
    ("Clip", ["rows", "", np.float32(0.5)], {}),
    *[(name, ["image", other], {}) for name in ("Add", "Sub", "Mul") for other in ("other", "gate", -ONE)],
    *[(name, ["rows", floats(*shape) + 3], {}) for name in ("Sub", "Div") for shape in ((8,), (42, 1))],
    ("Sub", [floats(6), "image"], {}),
    ("Sub", [ONE, "rows"], {}),
    ("Mul", ["rows", "rows"], {}),
    *[("Softmax", ["image"], {"axis": axis}) for axis in (1, 2, -1)],
    *[("Concat", ["image", "other"], {"axis": axis}) for axis in (0, 1, -1)],
    ("Concat", ["gate"] * 12, {"axis": 2}),
    *[("Transpose", ["image"], {"perm": [0, *p]}) for p in ((1, 3, 2), (2, 1, 3), (2, 3, 1), (3, 2, 1))],
    ("Reshape", ["image", ints(1, 6, 2, -1)], {}),
    ("Unsqueeze", ["signal", ints(2)], {}),
    ("Squeeze", ["gate", ints(2, 3)], {}),
    ("Pad", ["image", ints(0, 1, 0, 2, 0, 0, -1, 3), np.float32(-4)], {}),
    *[("Pad", ["signal", ints(0, 0, 3, 0, 0, 2)], {"mode": mode}) for mode in ("edge", "reflect", "wrap")],
    ("Slice", ["image", ints(1, -4), ints(5, 2**62), ints(1, -1)], {}),
    ("Slice", ["image", ints(1, -1), ints(8, -(2**62)), ints(1, 2), ints(3, -2)], {}),
    ("Gather", ["image", np.array(-2)], {"axis": 1}),
    ("Tile", ["signal", ints(1, 2, 3)], {}),
    ("Expand", ["gate", ints(1, 8, 3, 2)], {}),
    *[("DepthToSpace", ["image"], {"blocksize": 2, "mode": mode}) for mode in ("DCR", "CRD")],
    resize("nearest", "asymmetric", nearest_mode="floor"),
    resize("nearest", "half_pixel", (1, 8, 3, 4)),
]
NARROW = [
    ("PRelu", ["image", np.abs(floats(8, 1, 1)) / 2], {}),
    ("ReduceMax", ["rows", ints(1)], {}),
    ("Gather", ["signal", RANDOM.integers(42, size=(5, 6))], {"axis": 2}),
    resize("nearest", "align_corners", (1, 12, 20, 6), nearest_mode="ceil"),
    *[resize("linear", each) for each in ("half_pixel", "align_corners", "asymmetric")],
]
"""In integers only at 8 bits."""
FLOAT = [
    ("MatMul", [floats(3, 8), "signal"], {}),
    ("MatMul", ["rows", floats(8)], {}),
    ("AveragePool", ["image"], {"kernel_shape": [3, 2], "pads": [2, 1, 0, 1]}),
    *[(name, ["signal"], {}) for name in ("Exp", "Sin", "Cos", "Erf", "Elu", "Selu", "Softplus", "Softsign", "Mish")],
    *[(name, ["signal"], {}) for name in ("LogSoftmax", "LpNormalization")],
    *[(name, ["positive"], {}) for name in ("Sqrt", "Log", "Reciprocal")],
    *[(name, ["image", "gate"], {}) for name in ("Max", "Min", "Sum")],
    *[("Div", pair, {}) for pair in (["image", "positive"], [ONE, "positive"])],
    ("Pow", ["positive", ONE], {}),
    ("Add", ["image", floats(7, 6)], {}),
    *[(f"Reduce{name}", ["rows", ints(1)], {}) for name in ("Sum", "Min", "L1", "L2", "SumSquare")],
    ("LayerNormalization", ["rows", floats(8), floats(8)], {}),
    ("InstanceNormalization", ["image", floats(8), floats(8)], {}),
    ("GroupNormalization", ["image", floats(8), floats(8)], {"num_groups": 2}),
    ("ScatterND", ["image", ints([0, 5], [0, 1]), floats(2, 7, 6)], {}),
    resize("linear", "half_pixel", (1, 12, 7, 6)),
]
CASES = [*INTEGER, *NARROW, *FLOAT]
IDS = [f"{number}-{case[0]}" for number, case in enumerate(CASES)]


@cache
def zoo():
    """One model with a node for each case, all behind convolutions."""
    b = Builder(3, 7, 6, opset=21)
    for name in ("image", "other"):
        b.op("Conv", "x", b.weights(8, 3, 1, 1), b.rng.normal(size=8) / 4, out=name)
    b.op("Reshape", "image", ints(-1, 8, 42), out="signal")
    b.op("Transpose", "signal", perm=[0, 2, 1], out="rows")
    b.op("Flatten", "image", out="flat")
    b.op("GlobalMaxPool", "other", out="gate")
    b.op("Add", b.op("Abs", "other"), ONE, out="positive")
    names = [b.op(kind, *inputs, out=name, **more) for name, (kind, inputs, more) in zip(IDS, CASES, strict=True)]
    model = b.model(*names)
    model.ir_version = 10
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    return model, b.samples(4)


@cache
def zoo_plan(profile):
    model, samples = zoo()
    if profile == "Float":
        return plan_of(model, {"x": Spec((1, *samples[0].shape))}, backend=BACKEND)
    return plan_for(model, samples, f"IntegerIO {profile}", probes=SOURCES)


@cache
def oracle(profile):
    """The plan, with the tensors that the cases read as its inputs, so that no earlier tie is magnified."""
    model = stand_in(zoo_plan(profile))
    for node in model.graph.node:
        node.output[:] = [f"{name}/unused" if name in SOURCES else name for name in node.output]
    model.graph.input.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in SOURCES)
    return Session(model, optimize=False)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    @cache
    def of(profile, runtime):
        plan, feeds = zoo_plan(profile), feeds_of(zoo()[1])
        actual = run(plan, feeds, tmp_path_factory.mktemp("zoo"), runtime, SOURCES)
        given = (each | {name: actual[name][index] for name in SOURCES} for index, each in enumerate(feeds))
        return actual, stacked(map(oracle(profile).call, given))

    return of


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", IDS)
def test_in_float_each_operator_computes_what_onnx_runtime_does(results, name, runtime):
    actual, expected = (each[name] for each in results("Float", runtime))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("profile", ["Portable", "PerTensor Symmetric", "Int16Activations"])
def test_in_integers_each_operator_computes_what_the_plan_does(results, profile, runtime):
    actual, expected = results(profile, runtime)
    encodings, wrong = zoo_plan(profile).activations, {}
    for name in IDS:
        # The 16-bit kernels approximate, so they get a tenth of an 8-bit step. A float result is rounded nowhere.
        step = encodings[name].scale * (25 if "16" in profile else 1) if name in encodings else 1e-4
        errors = np.abs(actual[name] - expected[name]) / step
        wrong |= {} if errors.mean() < 0.5 and errors.max() < 2.1 else {name: (errors.mean(), errors.max())}
    assert wrong == {}


@pytest.mark.parametrize(
    ("profile", "count"), [("Portable", len(INTEGER + NARROW)), ("Int16Activations", len(INTEGER))]
)
def test_the_integer_operators_use_no_float(profile, count):
    assert set(lower(zoo_plan(profile)).float_nodes).isdisjoint(IDS[:count])


def logic_model():
    b = Builder(4, 6, opset=21)
    above, below = b.op("Greater", "x", np.float32(0.3)), b.op("LessOrEqual", "x", floats(6))
    either = b.op("Or", b.op("And", above, below), b.op("Not", b.op("GreaterOrEqual", "x", np.float32(-1))))
    whole = b.op("Cast", b.op("Mul", "x", np.float32(3)), to=TensorProto.INT64)
    b.nodes.append(helper.make_node("Split", ["x"], ["first", "second"], axis=2, num_outputs=2))
    outputs = [
        b.op("Where", either, "x", np.float32(-5)),
        b.op("Cast", b.op("Add", whole, np.array(2)), to=TensorProto.FLOAT),
        b.op("Cast", b.op("Equal", whole, np.array(1)), to=TensorProto.FLOAT),
        b.op("Cast", b.op("Xor", b.op("Cast", whole, to=TensorProto.BOOL), above), to=TensorProto.FLOAT),
        b.op("Gather", floats(6, 5), b.op("ArgMax", "x", axis=2, keepdims=0)),
        b.op("Cast", b.op("ArgMin", "x", axis=1), to=TensorProto.FLOAT),
        b.op("SpaceToDepth", b.op("Unsqueeze", "x", ints(1)), blocksize=2),
        b.op("Less", "first", "second"),
        b.op("Trilu", "x"),
        b.op("Mean", "x", "x", floats(6)),
        b.op("GatherElements", "x", RANDOM.integers(-6, 6, (1, 3, 2)), axis=2),
        b.op("GatherND", "x", ints([0, 3], [0, 1])),
        b.op("ScatterElements", "x", ints([[1, 4, 0]]).reshape(1, 1, 3), floats(1, 1, 3), axis=2),
        *(b.op(name, "x") for name in ("Floor", "Ceil", "Round", "Gelu", "Sign", "ThresholdedRelu")),
        *(b.op(name, b.op("Abs", "x"), ints(1)) for name in ("ReduceLogSum", "ReduceLogSumExp")),
    ]
    model = b.model(*outputs)
    model.ir_version = 10
    for output in model.graph.output:
        output.ClearField("type")
    return model, b.samples(3)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_comparisons_choices_and_casts(runtime, tmp_path):
    model, samples = logic_model()
    plan = plan_of(model, {"x": Spec((1, 4, 6))}, backend=BACKEND)
    actual = run(plan, feeds_of(samples), tmp_path, runtime)
    for name, expected in in_onnx(model, feeds_of(samples)).items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-5, strict=True, err_msg=name)


def test_every_operator_has_a_case():
    tested = {node.op_type for model in (zoo()[0], logic_model()[0]) for node in model.graph.node}
    # These share their handler with one that has a case.
    assert set(HANDLERS) - tested == {"Celu", "Dropout", "RMSNormalization", "Swish"}


def test_each_kind_of_refusal_is_told_once_with_its_nodes():
    b = Builder(2, 6, 6)
    pooled = b.op("MaxPool", b.op("Tan", b.op("Tan", "x", out="first")), kernel_shape=[2, 2], dilations=[2, 2])
    plan = plan_of(b.model(pooled), {"x": Spec((1, 2, 6, 6))}, backend=BACKEND)
    with pytest.raises(ModelError) as caught:
        lower(plan)
    first, second = (each.message for each in caught.value.problems)
    assert first.startswith("first (Tan) and 1 more cannot be written") and second.endswith("it is dilated")
    with pytest.raises(ModelError, match="needs fixed sizes"):
        lower(replace(plan, inputs={"x": Spec((1, 2, None, 6))}))
