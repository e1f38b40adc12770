"""Half-float files against real runtimes: tract computes in half floats, and ONNX Runtime must load them."""

from contextlib import nullcontext

import numpy as np
import onnx
import onnxruntime
import pytest
import tract
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from pipeline.backends.float16.convert import count_casts, to_half
from pipeline.backends.float16.simulate import HalfSession
from pipeline.model.network import Network
from pipeline.model.passes import prepare
from pipeline.quant.float16 import float32_nodes
from pipeline.recipe.spec import Spec
from pipeline.runtime.latency import measure
from tests.graphs import plan_of
from tests.verify.helpers import corpus_case, normal, parse, run

CONSTANTS = {
    "matrix": normal(8, 8) / 3,
    "row": normal(8),
    "w3": normal(1, 12, 8) / 3,
    "r3": normal(1, 12, 4) / 3,
    "w4": normal(1, 16, 8) / 3,
    "r4": normal(1, 16, 4) / 3,
    "pads": [0, 0, 1, 0, 0, 2],
    "low": -0.5,
    "huge": np.finfo(np.float32).max,
    "scales": [1.0, 1.0, 2.0],
    "flat": [-1, 8],
    "second": [1],
}
TIME_FIRST = "t = Transpose <perm = [1, 0, 2]> (x)"
BODIES = {
    "pad value": "y = Pad(x, pads, low)",
    "clip bounds": "y = Clip(x, low, huge)",
    "constant node": "c = Constant <value_float = 0.25> () y = Mul(x, c)",
    "constant of shape": "s = Shape(x) c = ConstantOfShape <value = float[1] {3}> (s) y = Add(x, c)",
    "default constant of shape": "s = Shape(x) c = ConstantOfShape(s) y = Max(x, c)",
    "resize scales": 'y = Resize <mode = "linear"> (x, "", scales)',
    "cast from bool": "above = Greater(x, low) gate = Cast <to = 1> (above) y = Mul(x, gate)",
    "gemm": "t = Reshape(x, flat) y = Gemm <alpha = 0.5, beta = 2.0, transB = 1> (t, matrix, row)",
    "lstm": f"{TIME_FIRST} y = LSTM <hidden_size = 4> (t, w4, r4)",
    "gru": f"{TIME_FIRST} y = GRU <hidden_size = 4, linear_before_reset = 1> (t, w3, r3)",
    "gru along the open axis": "y = GRU <hidden_size = 4, linear_before_reset = 1> (x, w3, r3)",
    "batch transpose": "u = Unsqueeze(x, second) s = Squeeze(u, second) t = Transpose <perm = [1, 0, 2]> (s)"
    "y = MatMul(t, matrix)",
    "subgraphs": """mean = ReduceMean <keepdims = 0> (x) above = Greater(mean, low)
        y = If(above) <then_branch = a () => (float[N, 4, 8] p) { p = MatMul(x, matrix) },
                       else_branch = b () => (float[N, 4, 8] q) { c = Constant <value_float = 2.0> ()
                                                                  q = Mul(x, c) }>""",
}


def sqnr(expected, actual):
    expected = np.asarray(expected, np.float64)
    return 10 * np.log10(np.sum(expected**2) / max(np.sum((expected - actual) ** 2), 1e-30))


def in_onnxruntime(model, samples):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return [session.run(None, {model.graph.input[0].name: sample[None]})[0] for sample in samples]


def in_tract(path, samples):
    model = tract.onnx().load(path)
    model.set_input_fact(0, ",".join(map(str, [1, *samples[0].shape, "f32"])))
    model.set_output_fact(0, None)
    runnable = model.into_model().into_runnable()
    return [runnable.run([sample[None]])[0].to_numpy() for sample in samples]


def convert(model, samples):
    name = model.graph.input[0].name
    source = prepare(Network(model, {name: Spec((1, *samples[0].shape))}, {}))
    kept = float32_nodes(source, [{name: sample[None]} for sample in samples])
    return to_half(plan_of(source, {}, keep_float32=kept))


@pytest.mark.parametrize("batch", ["N", "1"])
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_every_constant_and_attribute_is_converted_consistently(tmp_path, body, batch):
    text = f"g (float[N, 4, 8] x) => (y) {{ {body} }}".replace("[N,", f"[{batch},")
    used = {name: values for name, values in CONSTANTS.items() if name in body}
    model = onnx.shape_inference.infer_shapes(parse(text, **used))
    samples = [normal(4, 8), normal(4, 8, seed=1) - 2]
    expected = in_onnxruntime(model, samples)

    half = to_half(plan_of(model, {}))

    onnx.checker.check_model(half, full_check=True)
    onnx.save(half, tmp_path / "half.onnx")
    assert (half.graph.input, half.graph.output) == (model.graph.input, model.graph.output)
    assert count_casts(half) == 2
    stored = {tensor.name for tensor in half.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    assert stored == used.keys() & {"scales"}
    simulated = [outputs["y"] for outputs in HalfSession(half).run([{"x": sample[None]} for sample in samples])]
    for results in (in_tract(tmp_path / "half.onnx", samples), in_onnxruntime(half, samples), simulated):
        assert sqnr(expected, results) > 45


NESTED = """
g (float[1, 4, 8] x) => (float[1, 4, 8] y, float[1, 4, 8] a) {
    a = Tanh(x)
    b, seen = Loop(turns, "", a) <body = turn (int64 i, bool go, float[1, 4, 8] before) =>
        (bool on, float[1, 4, 8] after, float[1, 4, 8] c) {
            on = Identity(go) c = MatMul(before, matrix) first = Less(i, second)
            after = If(first) <then_branch = p () => (float[1, 4, 8] d) { d = Add(c, a) },
                               else_branch = q () => (float[1, 4, 8] e) { e = Mul(c, x) }>
    }>
    f = Scan(b) <num_scan_inputs = 1, body = step (float[4, 8] rows) => (float[4, 8] h) { h = MatMul(rows, matrix) }>
    m = ReduceMean <axes = [0], keepdims = 0> (seen)
    y = Add(f, m)
}
"""


@settings(max_examples=30)
@given(st.sets(st.sampled_from(["a", "b", "c", "after", "d", "e", "f", "h", "m", "y"])))
def test_any_mix_of_precisions_in_nested_subgraphs_is_valid_and_right(kept):
    model = parse(NESTED, matrix=CONSTANTS["matrix"], turns=3, second=1)
    samples = [normal(4, 8)]

    half = to_half(plan_of(model, {}, keep_float32=tuple(kept)))

    onnx.checker.check_model(half, full_check=True)
    (simulated,) = HalfSession(half).run([{"x": samples[0][None]}])
    for results in (in_onnxruntime(half, samples), [simulated["y"]]):
        assert sqnr(in_onnxruntime(model, samples), results) > 55


def test_a_weight_shared_by_both_precisions_is_stored_in_both_and_not_cast():
    model = parse("g (float[1, 8] x) => (float[1, 8] y) { a = MatMul(x, m) y = MatMul(a, m) }", m=normal(8, 8))
    half = to_half(plan_of(model, {}, keep_float32=("y",)))
    assert sorted(tensor.data_type for tensor in half.graph.initializer) == [1, 10]
    assert count_casts(half) == 2


def test_the_runner_rounds_after_each_node_as_the_reference_evaluator_does():
    body = "power = Mul(x, x) shifted = Add(power, c) back = Sub(shifted, c) y = Sqrt(back)"
    model = parse(f"g (float[5] x) => (float[5] y) {{ {body} }}", c=100.0)
    half, feeds = to_half(plan_of(model, {})), {"x": np.array([300, 0.1, 1e-4, 3.3, 200], np.float32)}

    (results,) = HalfSession(half, ["power"]).run([feeds])

    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(results["y"], ReferenceEvaluator(half).run(None, feeds)[0])
    assert list(results["y"][:2]) == [np.inf, 0]
    assert results["power"][0] == np.inf


def test_latency_is_that_of_the_shipped_file_and_not_of_the_rounding_simulation(monkeypatch):
    model = parse("g (float[1] x) => (float[1] y) { power = Mul(x, x) y = Sqrt(power) }")
    half, timed, load = to_half(plan_of(model, {})), [], onnxruntime.InferenceSession

    class Watched(load):
        def run(self, *arguments):
            timed.append(self._model_bytes)
            return super().run(*arguments)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Watched)
    measure({"half": HalfSession(half)}, {"x": np.ones(1, np.float32)}, nullcontext)

    assert [onnx.load_from_string(each) for each in set(timed)] == [half]


@pytest.mark.parametrize(("trap", "casts"), [("fp16_overflow", 4), ("pad_constant_value", 2)])
def test_traps_keep_40_db_in_tract_through_a_recipe(tmp_path, corpus, trap, casts):
    model, samples = (
        onnx.load(corpus / "traps" / trap / "model.onnx"),
        np.load(corpus / "traps" / trap / "samples.npz")["x"],
    )

    result = run(tmp_path, model=model, samples=samples, precision="Float16")

    assert result.status == 0
    assert sqnr(in_onnxruntime(model, samples), in_tract(result.folder / "onnx/model.onnx", samples)) >= 40
    assert count_casts(onnx.load(result.folder / "onnx/model.onnx")) == casts


def test_every_trap_keeps_40_db_in_tract_and_loads_in_onnxruntime(tmp_path, corpus):
    scores = {}
    for folder in sorted(path.parent for path in corpus.glob("traps/*/model.onnx")):
        model, samples = onnx.load(folder / "model.onnx"), np.load(folder / "samples.npz")["x"]
        onnx.save(half := convert(model, samples), tmp_path / "half.onnx")
        runs = in_tract(tmp_path / "half.onnx", samples), in_onnxruntime(half, samples)
        scores[folder.name] = min(sqnr(in_onnxruntime(model, samples), results) for results in runs)
    assert len(scores) >= 16
    assert {name: score for name, score in scores.items() if not score >= 40} == {}


@pytest.mark.parametrize("case", ["sound1d", "kws_dscnn", "resnet8", "vww_mobilenet", "text_mobilenetv3"])
def test_corpus_models_run_in_tract_with_only_their_boundary_casts(tmp_path, corpus, case):
    model, samples = corpus_case(corpus, case, 8)

    onnx.save(half := convert(model, samples), tmp_path / "half.onnx")

    assert count_casts(half) == 2
    assert sqnr(in_onnxruntime(model, samples), in_tract(tmp_path / "half.onnx", samples)) > 30
