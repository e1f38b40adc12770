"""Unrolled recurrent layers against ONNX Runtime's own."""

import numpy as np
import pytest
from onnx import helper

from pipeline.model.passes import prepare
from pipeline.model.passes.recurrent import unrolled
from pipeline.ops.recurrent import MOST_UNROLLED_STEPS
from pipeline.runtime.session import Session
from tests.graphs import Builder, network_of, op_types

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN, INPUTS = 5, 3


def recurrent_model(kind, steps=4, *, state=True, bias=True, peepholes=False, **attributes):
    b = Builder(steps, INPUTS)
    ways, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * HIDDEN
    source = b.op("Transpose", "x", perm=[1, 0, 2])
    inputs = [source, *(b.constant(b.rng.normal(size=(ways, width, n)) / 2) for n in (INPUTS, HIDDEN))]
    inputs += [b.constant(b.rng.normal(size=(ways, 2 * width))) if bias else "", ""]
    for _ in range(1 + (kind == "LSTM")):
        first = b.op(
            "Reshape",
            b.op("MatMul", b.op("Flatten", "x"), b.weights(steps * INPUTS, ways * HIDDEN)),
            np.array([-1, ways, HIDDEN]),
        )
        inputs.append(b.op("Transpose", first, perm=[1, 0, 2]) if state else "")
    inputs += [b.constant(b.rng.normal(size=(ways, 3 * HIDDEN)))] * peepholes
    outputs = ["y", "h", "c"][: 2 + (kind == "LSTM")]
    b.nodes.append(helper.make_node(kind, inputs, outputs, hidden_size=HIDDEN, **attributes))
    return b.model(*outputs), b.samples(2)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *[(kind, {"state": state}) for kind in GATES for state in (True, False)],
        *[(kind, {"direction": "bidirectional"}) for kind in GATES],
        ("RNN", {"activations": ["Relu"], "direction": "reverse", "bias": False}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "state": False}),
        ("LSTM", {"peepholes": True}),
        ("LSTM", {"steps": 1}),
    ],
)
def test_the_steps_compute_what_the_layer_did_for_any_batch(kind, settings):
    model, samples = recurrent_model(kind, **settings)
    stepwise = prepare(unrolled(network_of(prepare(network_of(model, samples)), samples), GATES))
    assert kind not in op_types(stepwise)
    expected, actual = (Session(each).call({"x": samples}) for each in (model, stepwise))
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=2e-5, strict=True)


@pytest.mark.parametrize("settings", [{"steps": MOST_UNROLLED_STEPS + 1}, {"clip": 3.0}, {"activations": ["Softsign"]}])
def test_long_or_unusual_layers_are_left_for_check_to_name(settings):
    assert unrolled(network_of(*recurrent_model("RNN", **settings)), GATES) is None
