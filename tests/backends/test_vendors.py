"""Each hand-off, read back from its files, against the plan's own QDQ model."""

import json
import struct
from functools import cache

import h5py
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from pipeline.backends.base import Context
from pipeline.backends.float_model import read_back
from pipeline.backends.ncnn.runner import NcnnRunner
from pipeline.backends.vendors import NcnnExport, NnpkgExport, SnpeExport, TensorRtExport
from pipeline.cli.main import invoke
from pipeline.model.network import Network
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.qdq import to_qdq
from pipeline.quant.quantize import quantize
from pipeline.quant.request import Request
from pipeline.quant.settings import Override, Quantization
from pipeline.recipe.spec import Spec
from pipeline.runtime.session import Session
from tests.engine.project import Project, contents
from tests.graphs import Builder, quantized, replanned

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
net (float[1, 3, 8, 8] image, float[1, 8, 1, 1] gate) => (float[1, 5] scores) {
    a = Conv <pads = [1, 1, 1, 1]> (image, stem, bias)
    b = Relu(a)
    c = Conv <group = 8, pads = [1, 1, 1, 1]> (b, depthwise, bias)
    d = Relu(c)
    e = Conv <group = 2> (d, grouped, bias)
    f = Conv <group = 2> (e, grouped)
    g = Mul(f, gate)
    h = Add(g, b)
    i = GlobalAveragePool(h)
    j = Flatten(i)
    scores = MatMul(j, head)
}
"""
SHAPES = {"stem": (8, 3, 3, 3), "bias": (8,), "depthwise": (8, 1, 3, 3), "grouped": (8, 4, 1, 1), "head": (8, 5)}
INPUTS = {"image": (1, 3, 8, 8), "gate": (1, 8, 1, 1)}


class Samples(list):
    def group(self, index):
        return index

    def name(self, index):
        return str(index)


RANDOM = np.random.default_rng(0)
SAMPLES = Samples({name: RANDOM.standard_normal(s, np.float32) for name, s in INPUTS.items()} for _ in range(24))
CONTEXT = Context(examples=tuple(SAMPLES[:2]))


@cache
def network():
    model, random = onnx.parser.parse_model(GRAPH), np.random.default_rng(1)
    for name, shape in SHAPES.items():
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, np.float32) / 3, name))
    return Network(model, {name: Spec(shape) for name, shape in INPUTS.items()}, {"scores": Spec((1, 5))})


@cache
def plan_for(profile, effort="Fast"):
    settings = Quantization(profile=tuple(profile.split()), effort=effort)
    return quantize(Request(network(), SAMPLES, quantization=settings, backend=NcnnExport().backend())).plan


def scores(runner):
    return np.concatenate([each["scores"] for each in runner.run(SAMPLES)])


def written(exporter, plan, folder):
    folder.mkdir(exist_ok=True)
    exporter.write(plan, CONTEXT, folder)
    return folder


def rms(values):
    return np.sqrt(np.mean(values**2))


def distance_from_plan(exporter, plan, folder):
    """In units of the plan's own distance from float."""
    planned = scores(Session(to_qdq(plan), optimize=False))
    actual = scores(exporter.load(plan, written(exporter, plan, folder), folder))
    return rms(actual - planned) / rms(planned - scores(Session(network().model)))


@pytest.mark.parametrize(
    ("exporter", "profile", "effort"),
    [
        (SnpeExport(), "Portable", "Full"),
        (SnpeExport(version="1.0.0"), "Portable", "Full"),
        (SnpeExport(), "Symmetric PerTensor", "Fast"),
        (SnpeExport(version="1.0.0"), "Int4Weights", "Fast"),
        (TensorRtExport(), "Symmetric", "Fast"),
    ],
)
def test_the_files_reproduce_the_plan_with_the_same_bytes_every_time(exporter, profile, effort, tmp_path):
    plan = plan_for(profile, effort)
    assert distance_from_plan(exporter, plan, tmp_path / "a") < 0.1
    assert contents(tmp_path / "a") == contents(written(exporter, plan, tmp_path / "b"))


@pytest.mark.parametrize(
    ("encoding", "offset", "symmetric"),
    [
        (Encoding("uint8", 0.5, 20), -20, "False"),
        (Encoding("int8", 0.5, 0), -128, "True"),
        (Encoding("uint16", 0.5, 0), 0, "False"),
    ],
)
def test_snpe_offsets_follow_aimets_unsigned_grid(encoding, offset, symmetric, tmp_path):
    plan = plan_for("Symmetric")
    written(SnpeExport(), replanned(plan, activations={**plan.activations, "image": encoding}), tmp_path)
    document = json.loads((tmp_path / "model.encodings").read_text())
    (found,) = document["activation_encodings"]["image"]

    assert (found["offset"], found["is_symmetric"], found["bitwidth"]) == (offset, symmetric, encoding.bits)
    assert (found["min"], found["max"]) == encoding.range
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in (node for node in model.graph.node if node.op_type == "Conv"):
        scales = np.array([each["scale"] for each in document["param_encodings"][node.input[1]]])
        quantized = constants[node.input[1]] / scales.reshape(-1, 1, 1, 1)
        np.testing.assert_allclose(quantized, plan.layers[node.output[0]].weights[1].values, atol=1e-4)


@pytest.mark.parametrize("rows", [3, 7])
def test_snpe_gets_no_scales_that_it_would_read_along_the_wrong_axis(rows, tmp_path):
    b = Builder(7, 5)
    bank = b.constant(b.weights(rows, 7) * np.geomspace(1, 100, rows)[:, None], "bank")
    samples = b.samples()
    plan = quantized(b.model(b.op("MatMul", bank, "x", out="bands")), samples, effort="Fast").plan
    feeds = Samples({"x": sample[None]} for sample in samples)

    SnpeExport().write(plan, Context(examples=tuple(feeds[:1])), tmp_path)

    assert json.loads((tmp_path / "model.encodings").read_text())["param_encodings"] == {
        "bank": [{"dtype": "float", "bitwidth": 32}]
    }
    actual, planned = (
        each.run(feeds)[0]["bands"]
        for each in (SnpeExport().load(plan, tmp_path, tmp_path), Session(to_qdq(plan), optimize=False))
    )
    np.testing.assert_allclose(actual, planned, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("layout", "order"), [("Source", (0, 1, 2, 3)), ("ChannelsLast", (0, 2, 3, 1))])
def test_the_input_list_names_raw_files_in_the_chosen_layout(layout, order, tmp_path):
    lines = (written(SnpeExport(layout=layout), plan_for("Symmetric"), tmp_path) / "input_list.txt").read_text()
    for line, sample in zip(lines.splitlines(), CONTEXT.examples, strict=True):
        files = dict(item.split(":=") for item in line.split(" "))
        assert list(files) == list(INPUTS)
        np.testing.assert_array_equal(
            np.fromfile(tmp_path / files["image"], "<f4"), sample["image"].transpose(order).ravel()
        )


def test_the_tensorrt_cache_holds_the_bits_of_each_scale(tmp_path):
    plan = plan_for("Symmetric")
    unit = Encoding("int8", float(np.float32(1 / 127)), 0)
    plan = replanned(plan, activations={**plan.activations, "image": unit})
    header, *lines = (written(TensorRtExport(), plan, tmp_path) / "calibration.cache").read_text().splitlines()

    assert header == "TRT-8600-EntropyCalibration2" and "image: 3c010204" in lines
    scales = {line[:-10]: struct.unpack("!f", bytes.fromhex(line[-8:]))[0] for line in lines}
    assert scales == {name: encoding.scale for name, encoding in plan.activations.items()}


def test_the_tensorrt_cache_and_its_float_model_reproduce_the_plan(tmp_path):
    plan = plan_for("Symmetric")
    lines = (written(TensorRtExport(), plan, tmp_path) / "calibration.cache").read_text().splitlines()[1:]
    activations = {line[:-10]: Encoding("int8", struct.unpack("!f", bytes.fromhex(line[-8:]))[0], 0) for line in lines}

    actual = scores(read_back(onnx.load(tmp_path / "model.onnx"), activations, {}, []))

    planned = scores(Session(to_qdq(plan), optimize=False))
    assert rms(actual - planned) < 0.1 * rms(planned - scores(Session(network().model)))


def test_the_explicit_tensorrt_model_has_only_int8_without_zero_points_and_float_biases(tmp_path):
    model = onnx.load(written(TensorRtExport(), plan_for("Symmetric"), tmp_path) / "model.qdq.onnx")
    onnx.checker.check_model(model, full_check=True)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    makers = {node.output[0]: node for node in model.graph.node}

    for node in (node for node in model.graph.node if node.op_type == "DequantizeLinear"):
        zero = constants[node.input[2]]
        assert zero.dtype == np.int8 and not zero.any() and makers[node.input[0]].op_type == "QuantizeLinear"
    layers = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm")]
    assert len(layers) == 5
    for node in layers:
        assert [makers[name].op_type for name in node.input[:2]] == ["DequantizeLinear"] * 2
        assert constants[node.input[2]].dtype == np.float32


@pytest.mark.parametrize(("layout", "order"), [("Source", (0, 1, 2, 3)), ("ChannelsLast", (0, 2, 3, 1))])
def test_ones_tflite_file_passes_its_test_case_and_its_float_model_takes_the_calibration_set(layout, order, tmp_path):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    export = NnpkgExport(layout=layout)
    plan = quantize(Request(network(), SAMPLES, export.backend(), quantization=Quantization(effort="Fast"))).plan
    case = written(export, plan, tmp_path / "a") / "metadata" / "tc"
    kernels = {"experimental_op_resolver_type": litert.OpResolverType.BUILTIN_REF}

    with h5py.File(case / "input.h5") as inputs, h5py.File(case / "expected.h5") as expected:
        assert inputs["value/0"].dtype == expected["value/0"].dtype == np.dtype(">f4")
        np.testing.assert_array_equal(inputs["value/0"], SAMPLES[0]["image"].transpose(order))
        feeds = {name: inputs["value"][index][()].astype(np.float32) for index, name in inputs["name"].attrs.items()}
        actual = litert.Interpreter(str(tmp_path / "a/model.tflite"), **kernels).get_signature_runner()(**feeds)
        np.testing.assert_array_equal(actual[expected["name"].attrs["0"]], expected["value/0"])
    with h5py.File(tmp_path / "a/calibration.h5") as calibration:
        np.testing.assert_array_equal(calibration["value/1/0"], SAMPLES[1]["image"].transpose(order))
    exact = scores(Session(network().model))
    np.testing.assert_allclose(scores(Session(tmp_path / "a/float.onnx")), exact, atol=1e-4)
    assert rms(actual["scores"] - exact[0]) < 0.05 * rms(exact)
    assert contents(tmp_path / "a") == contents(written(export, plan, tmp_path / "b"))
    earlier = {"metadata/tc/expected.h5": case / "expected.h5"}
    assert export.same_outputs(plan, tmp_path / "b", tmp_path, earlier)[0]
    with h5py.File(case / "expected.h5", "r+") as expected:
        expected["value/0"][...] *= 2
    assert not export.same_outputs(plan, tmp_path / "b", tmp_path, earlier)[0]


@pytest.mark.parametrize("profile", ["Symmetric", "Symmetric PerTensor"])
def test_ncnn_gives_the_plans_results_where_it_rounds_only_the_layers_inputs(profile, tmp_path):
    pytest.importorskip("ncnn")
    plan = plan_for(profile)
    rounded = {node.input[0] for node in plan.model.graph.node if node.output[0] in plan.layers}
    # ncnn's Add reads `b` before the next layer rounds it, so the oracle gets a copy of it to round.
    model = onnx.ModelProto()
    model.CopyFrom(plan.model)
    activations = {f"{name}/in": plan.activations[name] for name in rounded}
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.output[0] in plan.layers:
            source, node.input[0] = node.input[0], f"{node.input[0]}/in"
            model.graph.node.insert(index, onnx.helper.make_node("Sum", [source], [f"{source}/in"]))
    expected = scores(Session(to_qdq(replanned(plan, model=model, activations=activations)), optimize=False))

    actual = scores(NcnnExport().load(plan, written(NcnnExport(), plan, tmp_path), tmp_path))

    # A value on a rounding tie falls either way with the CPU's order of float sums. Samples without one are exact.
    errors, unrounded = (abs(each - expected).max(axis=1) for each in (actual, scores(NcnnRunner(tmp_path, "float"))))
    assert np.sum(errors > 1e-5) <= 2
    assert errors.max() < np.median(unrounded)
    assert unrounded.min() > 1e-3


def test_the_ncnn_table_has_weight_rows_then_input_rows_of_multipliers(tmp_path):
    plan = plan_for("Symmetric")
    rows = [
        line.split(" ") for line in (written(NcnnExport(), plan, tmp_path) / "model.table").read_text().splitlines()
    ]
    layers = [line.split()[1] for line in (tmp_path / "model.param").read_text().splitlines() if " 8=1" in line]
    first = next(node for node in plan.model.graph.node if node.op_type == "Conv")

    assert [row[0] for row in rows] == [f"{name}_param_0" for name in layers] + layers
    assert [len(row) - 1 for row in rows] == [8, 8, 4, 4, 4, 4, 5] + [1] * 7
    np.testing.assert_allclose(np.array(rows[0][1:], float) * plan.layers[first.output[0]].weights[1].scale, 1, 1e-6)
    assert float(rows[7][1]) * plan.activations["image"].scale == pytest.approx(1)


@pytest.mark.parametrize(
    ("exporter", "profile", "fix"),
    [
        (TensorRtExport(), "Portable", "set Profile=Symmetric in"),
        (TensorRtExport(), "Symmetric PerTensor Int16Activations", "set Profile=Symmetric in"),
        (NcnnExport(), "PerTensor", "set Profile=Symmetric PerTensor in"),
        (SnpeExport(), "IntegerIO", "set Profile=Portable in"),
        (SnpeExport(), "Int16Activations", None),
        (NcnnExport(), "Symmetric", None),
    ],
)
def test_check_names_the_profile_that_the_format_can_express(exporter, profile, fix):
    errors = exporter.check(network(), Quantization(profile=tuple(profile.split())), (), CONTEXT)
    assert [fix in str(error) for error in errors] == [True] * bool(fix)


def test_check_refuses_a_16_bit_override_where_there_are_none():
    overrides = [Override(layers=("e",), precision="Int16")]
    (error,) = TensorRtExport().check(network(), Quantization(profile=("Symmetric",)), overrides, CONTEXT)
    assert "no 16-bit activations" in str(error)


def test_one_run_writes_and_scores_every_hand_off_and_writes_them_again_without_data(tmp_path):
    pytest.importorskip("ncnn")
    project, types = Project.create(tmp_path), ("SNPE", "TensorRT", "ncnn", "nnpkg")
    project.add("Profile=Symmetric\nMinSqnr=20\n" + "".join(f"[export.{each}]\nType={each}\n" for each in types))

    assert project.command() == 0
    exports = project.read("metrics.json")["exports"]
    assert [name for name, each in exports.items() if each["latency"]] == ["ncnn"]
    assert all(each["targets"]["scores.Target"]["export"]["top1"] == 100 for each in exports.values())
    assert invoke(["export", str(project.out), "--out", str(tmp_path / "again")]) == 0
    assert all(contents(tmp_path / "again" / each) == contents(project.out / each) for each in types)
