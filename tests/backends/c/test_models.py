"""Whole models of the kinds that C once refused, from a recipe to a built and verified folder."""

import json
import re

import numpy as np
import onnx
import pytest

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower import lower
from pipeline.backends.c.ports import reference_outputs
from pipeline.cli.main import invoke
from pipeline.support.errors import ModelError
from tests.backends.c.building import call, make
from tests.backends.c.plans import Graph, network_of, plan_for, run
from tests.backends.c.test_runner import sqnr
from tests.recipes import CELL, DATA, desk_fixture, parse_model  # noqa: F401

EXPORT = "[export.c]\nType=C\n"
RECIPE = f"[database]\nType=NPZ_Database\nDataPath=data.npz\n[sp]\n[net]\nInput=sp\nType=ONNX\nFile=net.onnx\n{EXPORT}"
TOKENS, WIDTH = 12, 16


def random(*shape, seed=0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) / np.sqrt(shape[0])).astype(np.float32)


def encoder(signature, embedding):
    """One block with two heads, normalized after each half, and a classifier."""
    text = f"""encoder ({signature}) => (float[1,5] y) {{
        {embedding}
        q = MatMul(e, wq)\nk = MatMul(e, wk)\nv = MatMul(e, wv)
        q4 = Reshape(q, heads)\nk4 = Reshape(k, heads)\nv4 = Reshape(v, heads)
        qt = Transpose<perm=[0,2,1,3]>(q4)\nkt = Transpose<perm=[0,2,3,1]>(k4)\nvt = Transpose<perm=[0,2,1,3]>(v4)
        logits = MatMul(qt, kt)\nscaled = Mul(logits, share)\nweights = Softmax(scaled)
        mixed = MatMul(weights, vt)\nback = Transpose<perm=[0,2,1,3]>(mixed)\njoined = Reshape(back, flat)
        attended = MatMul(joined, wo)\nsum1 = Add(attended, e)\nnormal1 = LayerNormalization(sum1, gain, bias)
        [widen] wide = MatMul(normal1, w1)\nactive = Relu(wide)\nnarrow = MatMul(active, w2)
        sum2 = Add(narrow, normal1)\nnormal2 = LayerNormalization(sum2, gain, bias)
        pooled = ReduceMean<axes=[1], keepdims=0>(normal2)\ny = MatMul(pooled, head)
    }}"""
    constants = {name: random(WIDTH, WIDTH, seed=seed) for seed, name in enumerate(("wq", "wk", "wv", "wo"))}
    constants |= {"w1": random(WIDTH, 32), "w2": random(32, WIDTH), "head": random(WIDTH, 5)}
    constants |= {"gain": 1 + random(WIDTH), "bias": random(WIDTH, seed=1), "share": np.float32(8**-0.5)}
    constants |= {"heads": np.array([1, TOKENS, 2, 8]), "flat": np.array([1, TOKENS, WIDTH])}
    constants |= {"stem": random(6, WIDTH), "table": 17 * random(300, WIDTH)}
    return parse_model(text, opset=17, **{name: each for name, each in constants.items() if name in text})


def run_recipe(folder, model, x, more=""):
    onnx.save(model, folder / "net.onnx")
    np.savez(folder / "data.npz", x=x)
    (folder / "r.ini").write_text(f"{RECIPE}[quantization]\nEffort=Fast\n{more}")
    assert invoke(["run", str(folder / "r.ini"), "--out", str(folder / "run")]) == 0
    assert re.search(r'"bit_exact_samples": [1-9]', (folder / "run/metrics.json").read_text())
    return folder / "run/c"


def decibels_of_model_run(folder, model, x):
    make(folder, "-O0")
    x.astype(np.float32).tofile(folder / "in")
    call("./model_run", "--tensors", "in", "out", cwd=folder)
    actual = [{"y": each} for each in np.fromfile(folder / "out", np.float32).reshape(len(x), 1, -1)]
    return sqnr(run(model, [{"x": each[None]} for each in x]), actual, "y")


def test_attention_runs_in_integers_from_its_first_layer_to_its_last():
    model = encoder(f"float[1,{TOKENS},6] x", "e = MatMul(x, stem)")
    samples = [{"x": each} for each in np.random.default_rng(0).normal(size=(80, 1, TOKENS, 6)).astype(np.float32)]

    program = lower(plan_for(network_of(model, samples[0]), samples[:64]))

    kinds = [type(op) for op in program.ops]
    assert [kinds.count(each) for each in (ops.Product, ops.IntegerSoftmax, ops.Normalize)] == [2, 1, 2]
    assert not {ops.FloatBinary, ops.FloatUnary, ops.FloatConv, ops.Dequantize} & set(kinds)
    assert sqnr(run(model, samples[64:]), [reference_outputs(program, each) for each in samples[64:]], "y") > 30


def test_token_ids_are_embedded_and_a_float_layer_stays_float(tmp_path, program):
    program("make")
    model = encoder(f"int64[1,{TOKENS}] x", "e = Gather(table, x)")
    tokens = np.random.default_rng(0).integers(0, 300, (80, TOKENS))

    folder = run_recipe(tmp_path, model, tokens[:64], "[quantization.kept]\nLayers=widen\nPrecision=Float\n")

    steps = json.loads((folder / "footprint.json").read_text())["steps"]
    sizes = {
        kernel: [step["flash_bytes"] for step in steps if step["kernel"] == kernel]
        for kernel in ("q_float_conv", "q_gather")
    }
    assert sizes["q_float_conv"][0] > 4 * WIDTH * 32
    assert sum(sizes["q_gather"]) < 2 * 300 * WIDTH
    assert decibels_of_model_run(folder, model, tokens[64:]) > 28


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_whole_number_inputs_arrive_in_their_own_type_and_never_become_floats(dtype):
    text = f"""pixels ({dtype}[1,6,2] x) => (float[1,3,4] y) {{
        real = Cast<to=1>(x)\nscaled = Mul(real, gains)\nplanar = Transpose<perm=[0,2,1]>(scaled)\ny = Conv(planar, w)
    }}"""
    model, limits = parse_model(text, gains=np.float32([0.01, 0.02]), w=random(3, 2, 3)), np.iinfo(dtype)
    samples = [{"x": each} for each in np.random.default_rng(0).integers(limits.min, limits.max, (48, 1, 6, 2), dtype)]
    network = network_of(model, samples[0])

    program = lower(plan_for(network, samples[:32]))

    assert program.inputs["x"].dtype == dtype
    assert [op.output for op in program.ops if op.output.encoding is None] == [program.outputs["y"]]
    assert sqnr(run(model, samples[32:]), [reference_outputs(program, each) for each in samples[32:]], "y") > 35


def test_a_refusals_fix_can_be_followed_and_is_not_offered_before_a_layer(desk):
    text = (
        "words (float[N,1,8] wave) => (float[N,3] scores) { flat = Flatten(wave) a = MatMul(flat, w) scores = Sin(a) }"
    )
    desk.save(parse_model(text, w=random(8, 3)))
    desk.write(f"{DATA}{CELL}{EXPORT}")
    graph = Graph()
    graph.result(graph.conv(graph.add("Sin", graph.input(1, 2, 4)), 2, 2, 1))

    desk.edit("File=model.onnx", f"File=model.onnx\n{re.search('Ignore=[^ ]+', desk.problem().fix)[0]}")

    desk.check()
    with pytest.raises(ModelError) as caught:
        lower(graph.plan())
    assert "Ignore" not in caught.value.problems[0].fix
