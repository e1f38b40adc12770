"""Valid models of unusual forms, from the recipe to an export that ONNX Runtime alone judges."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from pipeline.engine.options import Options, Timing
from pipeline.engine.recipe import load_recipe
from pipeline.engine.run import run_recipe
from tests.graphs import decibels

RECIPE = "[database]\nType=NPZ_Database\nDataPath=data.npz\n[sp]\n[net]\nInput=sp\nType=ONNX\nFile=net.onnx\n"
SHAPES = {"w": (8, 4, 3), "v": (8, 8, 3), "m": (16, 8)}
SIGNATURE = "(float[N,4,16] x) => (float[N,8,T] y)"
LAYERS = "c = Conv(x, w) r = Relu(c) y = Conv(r, v)"
SAMPLES = 16


def run_model(folder, signature, body, dtype=np.float32, **settings):
    """The result, and the worst output's SQNR. The first layer's channels differ enough to be equalized."""
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> odd {signature} {{ {body} }}'
    )
    weights = {name: random.normal(0, 0.3, shape) for name, shape in SHAPES.items()}
    weights["w"] *= np.geomspace(0.1, 1, 8)[:, None, None]
    weights["v"] /= np.geomspace(0.1, 1, 8)[:, None]
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(v.astype(dtype), k) for k, v in weights.items() if k in read)
    onnx.save(model, folder / "net.onnx")
    types = {value.name: value.type.tensor_type for value in model.graph.input}
    data = {
        name: random.normal(size=(SAMPLES, *(size.dim_value for size in kind.shape.dim[1:]))).astype(
            helper.tensor_dtype_to_np_dtype(kind.elem_type)
        )
        for name, kind in types.items()
    }
    np.savez(folder / "data.npz", **data)
    (folder / "odd.ini").write_text(RECIPE)
    recipe = load_recipe(folder / "odd.ini", {f"quantization.{key}": value for key, value in settings.items()})
    result = run_recipe(recipe, Options(out=folder / "out", jobs=1, latency=Timing.NONE))

    export = onnx.load(folder / "out/onnx/model.onnx")
    assert (list(export.graph.input), list(export.graph.output)) == (list(model.graph.input), list(model.graph.output))
    feeds = [
        {name: np.array(data[name][index])[None if kind.shape.dim else ...] for name, kind in types.items()}
        for index in range(SAMPLES)
    ]
    return result, min(map(decibels, outputs_of(model, feeds), outputs_of(export, feeds)))


def outputs_of(model, feeds):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return [np.array(each, np.float64) for each in zip(*(session.run(None, feed) for feed in feeds), strict=True)]


MODELS = {
    "an input that is an output": ("(float[N,4,16] x) => (float[N,8,T] y, float[N,4,16] x)", LAYERS),
    "constant outputs": (
        "(float[N,4,16] x) => (float[N,8,T] y, float[8,8,3] v, float k)",
        LAYERS + " k = Constant <value_float = 2.0> ()",
    ),
    "scalars": (
        "(float[N,4,16] x, float g) => (float[N,8,T] y, float s)",
        "c = Conv(x, w) q = Mul(c, g) y = Conv(q, v) s = ReduceL1 <keepdims = 0> (y)",
    ),
    "an unknown rank": (SIGNATURE, "c = Conv(x, w) g = com.microsoft.Gelu(c) y = Conv(g, v)"),
    "float16": (SIGNATURE.replace("float", "float16"), LAYERS, np.float16),
    "float16 inside": (
        SIGNATURE,
        "h = Cast <to = 10> (x) c = Conv(h, w) r = Relu(c) d = Conv(r, v) y = Cast <to = 1> (d)",
        np.float16,
    ),
    "float64": ("(double[N,16] x) => (double[N,8] y)", "p = MatMul(x, m) y = Relu(p)", np.float64),
}


@pytest.mark.parametrize("kind", MODELS)
def test_every_layer_of_an_odd_model_becomes_int8_and_stays_close(tmp_path, kind):
    result, sqnr = run_model(tmp_path, *MODELS[kind])

    assert result.quantization.int8_layers == result.quantization.layers > 0
    assert sqnr > 22
    assert not result.notices or all("held out" in notice for notice in result.notices)


def test_a_model_with_no_int8_layer_gets_a_warning(tmp_path):
    result, _ = run_model(tmp_path, "(float[1,4,16] x, float[1,4,3] k) => (float[1,1,14] y)", "y = Conv(x, k)")

    assert any("no layer computes in int8" in notice and "y (Conv)" in notice for notice in result.notices)
