"""Keras 3's recurrent layers, in the form that tf2onnx gives them."""

import numpy as np
import onnx
import pytest

from pipeline.model.passes import prepare
from tests.backends.c.plans import network_of, run

STEPS, WIDTH, UNITS = 5, 3, 4
HEARD = "heard = MatMul(x_t, w)\nrecalled = MatMul(h, r_carried)\n"
MIX = """kept = Mul(z, h)\nrest = Sub(one, z)\nadded = Mul(rest, candidate)
h_next = Add(kept, added)\nc_next = Identity(c)"""
CELLS = {
    "RNN": (1, f"{HEARD}a = Add(heard, b)\ns = Add(a, recalled)\nh_next = Relu(s)\nc_next = Identity(c)"),
    "LSTM": (
        4,
        f"""{HEARD}a = Add(heard, recalled)\ns = Add(a, b)
        s0, s1, s2, s3 = Split<axis=1>(s)
        i = Sigmoid(s0)\nf = Sigmoid(s1)\ng = Tanh(s2)\no = Sigmoid(s3)
        kept = Mul(f, c)\nadded = Mul(i, g)\nc_next = Add(kept, added)\nt = Tanh(c_next)\nh_next = Mul(o, t)""",
    ),
    "GRU": (
        3,
        f"""{HEARD}a = Add(heard, b)\nm = Add(recalled, b2)
        a0, a1, a2 = Split<axis=-1>(a)
        m0 = Slice(m, at0, to1)\nm1 = Slice(m, at1, to2)\nm2 = Slice(m, at2, to3)
        s0 = Add(a0, m0)\nz = Sigmoid(s0)\ns1 = Add(a1, m1)\nreset = Sigmoid(s1)
        memory = Mul(reset, m2)\ns2 = Add(a2, memory)\ncandidate = Tanh(s2)\n{MIX}""",
    ),
    "GRU that resets first": (
        3,
        f"""{HEARD}a = Add(heard, b)
        a0, a1, a2 = Split<axis=-1>(a)\nm0, m1, m2 = Split<axis=1>(recalled)\nr0, r1, r2 = Split<axis=1>(r_carried)
        s0 = Add(a0, m0)\nz = Sigmoid(s0)\ns1 = Add(a1, m1)\nreset = Sigmoid(s1)
        gated = Mul(reset, h)\nmemory = MatMul(gated, r2)\ns2 = Add(a2, memory)\ncandidate = Tanh(s2)\n{MIX}""",
    ),
}


def looped(kind, *edits, stride=1, limit=STEPS):
    gates, step = CELLS[kind]
    cells = ", float[2,4] c_last" if kind == "LSTM" else ""
    text = f"""<ir_version: 8, opset_import: ["" : 15]>
    keras (float[{STEPS},2,{WIDTH}] x, float[2,4] start) => (float[T,2,4] every, float[2,4] h_last{cells}) {{
        counted, h_last, c_last, r_last, every = Loop(most, yes, zero, start, start, r) <body = step (
            int64 round, bool going, int32 at, float[N,4] h, float[N,4] c, float[4,M] r_carried
        ) => (bool goes, int32 at_next, float[N,4] h_next, float[N,4] c_next, float[4,M] r_next, float[N,4] shown) {{
            x_t = Gather(x, at)\nat_next = Add(at, stride)\ngoes = Less(at_next, limit)\nr_next = Identity(r_carried)
            {step}
            shown = Identity(h_next)
        }}>
    }}"""
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    rng, columns = np.random.default_rng(0), gates * UNITS
    shapes = {"w": (WIDTH, columns), "r": (UNITS, columns), "b": (columns,), "b2": (columns,)}
    constants = {name: rng.normal(size=shape).astype(np.float32) / 2 for name, shape in shapes.items()}
    constants |= {"most": np.int64(99), "yes": np.True_, "one": np.float32(1)}
    constants |= {"zero": np.int32(0), "stride": np.int32(stride), "limit": np.int32(limit)}
    constants |= {f"at{i}": np.array([0, i * UNITS]) for i in range(3)}
    constants |= {f"to{i}": np.array([2**31 - 1, i * UNITS]) for i in range(1, 4)}
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model


def prepared_operators(model):
    rng = np.random.default_rng(1)
    sample = {"x": rng.normal(size=(STEPS, 2, WIDTH)).astype("f"), "start": rng.normal(size=(2, UNITS)).astype("f")}
    prepared = prepare(network_of(model, sample))
    (expected,), (actual,) = run(model, [sample]), run(prepared, [sample])
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=1e-5, strict=True)
    return {node.op_type for node in prepared.graph.node}


@pytest.mark.parametrize("limit", [STEPS, STEPS - 2])
@pytest.mark.parametrize("kind", CELLS)
def test_a_loop_over_a_cell_becomes_that_layer(kind, limit):
    assert prepared_operators(looped(kind, limit=limit)) & {"Loop", "GRU", "LSTM", "RNN"} == {kind.split()[0]}


@pytest.mark.parametrize(
    "model",
    [
        looped("GRU", stride=2),
        looped("GRU", ("Sub(one, z)", "Sub(z, one)")),
        looped("GRU", ("Sub(one, z)", "Sub(one, reset)")),
        looped("LSTM", ("t = Tanh(c_next)", "t = Tanh(c)")),
        looped("LSTM", ("g = Tanh(s2)", "g = Softsign(s2)")),
        looped("LSTM", ("shown = Identity(h_next)", "shown = Identity(c_next)")),
    ],
    ids=["every other step", "negated", "another gate", "the old cells", "softsign", "shows its cells"],
)
def test_a_loop_that_is_nearly_a_layer_stays(model):
    assert "Loop" in prepared_operators(model)
