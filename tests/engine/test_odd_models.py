"""Valid models of unusual forms, from the recipe to an export that ONNX Runtime alone judges."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from pipeline.api import check
from pipeline.engine.options import Options, Timing
from pipeline.engine.run import run_recipe
from pipeline.quant.calibration.ranges import ENOUGH_RECORDINGS
from pipeline.recipe.load import load_recipe
from pipeline.support.errors import DataError, ModelError, RecipeError
from tests.graphs import decibels, infer

RECIPE = "[database]\nType=NPZ_Database\nDataPath=data.npz\n[sp]\n[net]\nInput=sp\nType=ONNX\nFile=net.onnx\n"
SHAPES = {"w": (8, 4, 3), "v": (8, 8, 3), "m": (16, 8)}
SIGNATURE = "(float[N,4,16] x) => (float[N,8,T] y)"
LAYERS = "c = Conv(x, w) r = Relu(c) y = Conv(r, v)"
SAMPLES = ENOUGH_RECORDINGS  # With fewer, ranges are widened for louder data.


def run_model(folder, signature, body, dtype=np.float32, opset=17, **settings):
    """The result, and the worst output's SQNR. The first layer's channels differ enough to be equalized."""
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1]> odd {signature} {{ {body} }}'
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


def floats(name, *values):
    return f"{name} = Constant <value = float[{len(values)}] {{{', '.join(map(str, values))}}}> ()"


def integers(name, *values):
    return floats(name, *values).replace("float", "int64")


def between_layers(body):
    return f"c = Conv(x, w) {body} y = Conv(r, v)"


POOL = "r = AveragePool <kernel_shape = [4], strides = [3], {}> (c)"
FORMS = {
    "idle dilations": (19, POOL.format("dilations = [1]")),
    "dilations": (19, POOL.format("dilations = [2]")),
    "an overhanging window": (17, POOL.format("ceil_mode = 1, count_include_pad = 1")),
    "an overhanging window and padding": (17, POOL.format("ceil_mode = 1, count_include_pad = 1, pads = [1, 2]")),
    "pads by axis": (18, f'{integers("p", 1, 2)} {integers("a", -1)} r = Pad <mode = "edge"> (c, p, , a)'),
    "scales by axis": (18, f"{floats('s', 2.0)} r = Resize <axes = [2]> (c, , s)"),
    "sizes by axis": (18, f"{integers('s', 20)} r = Resize <axes = [-1]> (c, , , s)"),
    "an old Resize that shrinks": (10, f"{floats('s', 1.0, 1.0, 0.7)} r = Resize(c, s)"),
}


@pytest.mark.parametrize("form", FORMS)
def test_operator_forms_that_the_runtime_or_the_converter_mishandle_stay_right(tmp_path, form):
    opset, body = FORMS[form]
    result, sqnr = run_model(tmp_path, SIGNATURE, between_layers(body), opset=opset)

    assert result.quantization.int8_layers == 2
    assert sqnr > 25
    export, samples = onnx.load(tmp_path / "out/onnx/model.onnx"), np.load(tmp_path / "data.npz")["x"]
    assert decibels(*infer(export, samples), *infer(export, samples, optimize=False)) > 40


def test_a_model_that_opset_conversion_would_change_is_refused(tmp_path):
    body = f"{floats('s', 1.0, 2.0, 0.7)} c = Conv(x, w) y = Resize(c, s)"
    with pytest.raises(ModelError, match="from opset 10 to 14 changes its output y"):
        run_model(tmp_path, "(float[N,4,16] x) => (float[N,16,T] y)", body, opset=10)
    with pytest.raises(RecipeError, match=r"(?s)odd.ini:\d.*from opset 10 to 14 changes its output y"):
        check(tmp_path / "odd.ini")


@pytest.mark.parametrize(
    ("opset", "body", "in_float"),
    [(11, "r = Softmax <axis = 1> (c)", ("r (Softmax)",)), (9, f"{floats('s', 1.0, 1.0, 2.0)} r = Upsample(c, s)", ())],
)
def test_findings_use_only_the_models_own_names(tmp_path, opset, body, in_float):
    found = run_model(tmp_path, SIGNATURE, between_layers(body), opset=opset)[0].quantization

    assert found.float_operators == in_float
    assert {tensor.name for tensor in found.tensors} == set(found.worst_layers) == {"x", "c", "r", "y"}


@pytest.mark.parametrize("sample", [0, 5])
def test_a_sample_that_the_float_model_cannot_take_is_named(tmp_path, sample):
    run_model(tmp_path, "(int64[N,3] ids) => (float[N,3,8] y)", "y = Gather(m, ids)")
    ids = np.ones((SAMPLES, 3), np.int64)
    ids[sample] = 99
    np.savez(tmp_path / "data.npz", ids=ids)

    with pytest.raises(DataError, match=rf"fails on data.npz\[{sample}\]: ONNX Runtime cannot run the model: Non-zero"):
        run_recipe(load_recipe(tmp_path / "odd.ini"), Options(out=tmp_path / "out"))


def test_a_scored_sample_that_makes_the_float_model_infinite_is_named(tmp_path):
    run_model(tmp_path, SIGNATURE, "a = Abs(x) l = Log(a) y = Conv(l, w)")
    data = np.load(tmp_path / "data.npz")["x"]
    data[-1] = 0
    np.savez(tmp_path / "data.npz", x=data)
    recipe = load_recipe(tmp_path / "odd.ini", {"database.Validation": 0.5, "database.RandomPartitioning": 0})

    with pytest.raises(DataError, match=r"tensor y of the float model holds NaN or infinity for data.npz\[23\]"):
        run_recipe(recipe, Options(out=tmp_path / "out"))


def test_an_operator_that_nothing_can_run_is_refused_with_a_fix(tmp_path):
    with pytest.raises(RecipeError, match=r"(?s)odd.ini:8.*NoSuch.*fix: export the model with standard operators"):
        run_model(tmp_path, SIGNATURE, between_layers("r = com.microsoft.NoSuch(c)"))


def test_a_model_with_no_int8_layer_gets_a_warning(tmp_path):
    result, _ = run_model(tmp_path, "(float[1,4,16] x, float[1,4,3] k) => (float[1,1,14] y)", "y = Conv(x, k)")

    assert any("no layer computes in int8" in notice and "y (Conv)" in notice for notice in result.notices)
