import platform
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from pipeline.backends.base import Context
from pipeline.backends.onnx.sections import OnnxExport
from tests.graphs import Builder, decibels, infer, op_types, quantized, sqnr


def written(model, samples, folder, precision="Int8", **settings):
    exporter, plan = OnnxExport(precision=precision), quantized(model, samples, effort="Fast", **settings).plan
    exporter.write(plan, Context(), folder)
    return exporter, plan, onnx.load(folder / "model.onnx")


def mobile_block(*shape):
    b = Builder(8, *shape)
    stem = b.op("Relu", b.conv("x", 8, 16))
    depthwise = b.op("Clip", b.conv(stem, 16, 16, group=16), np.array(0.0), np.array(3.0))
    joined = b.op("Concat", b.op("Relu", b.op("Add", b.conv(depthwise, 16, 16, 1), stem)), stem, axis=1)
    pooled = b.op("GlobalAveragePool", b.op("Relu", b.conv(joined, 32, 16, group=2)))
    return b.model(b.op("Gemm", b.op("Flatten", pooled), b.weights(5, 16), transB=1, out="y")), b.samples()


@pytest.mark.parametrize("shape", [(12,), (6, 6)])
def test_a_default_session_runs_it_on_integer_kernels(shape, tmp_path):
    written(*mobile_block(*shape), tmp_path)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 4
    onnxruntime.InferenceSession(tmp_path / "model.onnx", options, providers=["CPUExecutionProvider"])

    fused = op_types(onnx.load(tmp_path / "fused.onnx"))

    assert (fused.count("QLinearConv"), fused.count("QGemm"), fused.count("QuantizeLinear")) == (4, 1, 1)
    assert "DequantizeLinear" not in fused


RUN_FILES = """
import sys, numpy, onnxruntime
x = numpy.load(sys.argv[1])
for path in sys.argv[2:]:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    numpy.save(path + ".npy", session.run(None, {"x": x})[0])
"""


def test_the_default_cannot_saturate_on_a_cpu_without_vnni(tmp_path, program):
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 Python to emulate")
    b = Builder(16, 24)
    depthwise = b.op("Conv", "x", b.rng.uniform(0.9, 1, (16, 1, 3)), group=16)
    model = b.model(b.op("Conv", depthwise, b.rng.uniform(0.9, 1, (16, 16, 3))))
    bright = b.rng.uniform(0.9, 1, (8, 16, 24)).astype(np.float32)
    np.save(tmp_path / "x.npy", bright)
    for profile in ("Portable", "FullRange"):
        (tmp_path / profile).mkdir()
        written(model, bright, tmp_path / profile, profile=(profile,), equalize=False)
    # Dynamic layers keep most of the eighth bit, and bound each pair of weights instead.
    p = Builder(16, 24)
    product = p.model(p.op("MatMul", "x", p.rng.uniform(0, 1, (24, 32)) ** 3))
    (tmp_path / "Dynamic").mkdir()
    plan = written(product, bright, tmp_path / "Dynamic", activations="Dynamic", equalize=False)[1]

    files = [tmp_path / "x.npy", *(tmp_path / name / "model.onnx" for name in ("Portable", "FullRange", "Dynamic"))]
    command = [program("qemu-x86_64"), "-cpu", "Haswell", sys.executable, "-c", RUN_FILES, *files]
    subprocess.run(command, check=True, capture_output=True, timeout=600)

    portable, full_range = (decibels(infer(model, bright)[0], np.load(f"{path}.npy")) for path in files[1:3])
    assert portable > 45
    assert full_range < 20  # The emulated CPU does saturate.
    assert decibels(infer(product, bright)[0], np.load(f"{files[3]}.npy")) > 45
    assert [layer.weights[1].values.max() > 100 for layer in plan.layers.values()] == [True]


def test_integer_io_takes_and_gives_integers(tmp_path):
    model, samples = mobile_block(12)
    exporter, plan, export = written(model, samples, tmp_path, profile=("IntegerIO",))

    results = exporter.load(plan, tmp_path, tmp_path).run([{"x": sample[None]} for sample in samples])

    ends = (*export.graph.input, *export.graph.output)
    assert {(v.name, v.type.tensor_type.elem_type) for v in ends} == {(name, onnx.TensorProto.UINT8) for name in "xy"}
    assert decibels(infer(model, samples)[0], np.concatenate([each["y"] for each in results])) > 30
    assert set(exporter.assess(plan, tmp_path, None, []).facts["encodings"]) == {"x", "y"}


def test_float32_is_the_same_function(tmp_path):
    model, samples = mobile_block(12)
    assert sqnr(model, written(model, samples, tmp_path, "Float32")[2], samples) > 100
