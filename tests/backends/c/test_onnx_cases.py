"""ONNX's own cases for every operator that C takes: each is computed rightly, or refused."""

import copy
import warnings

import numpy as np
from onnx import numpy_helper

from pipeline.backends.c.lower import HANDLERS, lower
from pipeline.backends.c.ports import reference_outputs
from pipeline.model.passes import prepare
from pipeline.recipe.spec import Spec
from pipeline.support.errors import ModelError
from tests.backends.c.plans import network_of
from tests.graphs import plan_of


def onnx_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases(None)
    for case in every:
        nodes, (inputs, outputs) = case.model.graph.node, case.data_sets[0]
        if len(nodes) == 1 and nodes[0].op_type in HANDLERS and all(map(is_plain, (*inputs, *outputs))):
            yield from [case] * all(each.size for each in (inputs[0], *outputs))


def is_plain(value):
    return isinstance(value, np.ndarray | np.generic) and (value.dtype.kind in "biu" or value.dtype == np.float32)


def outcome(case):
    """With the first input computed, and the others constant."""
    model, (inputs, outputs) = copy.deepcopy(case.model), case.data_sets[0]
    named = {value.name: np.asarray(array) for value, array in zip(model.graph.input, inputs, strict=True)}
    sample = dict(list(named.items())[:1])
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in named.items() if name not in sample)
    del model.graph.input[1:]
    specs = {name: Spec(values.shape, values.dtype.name) for name, values in sample.items()}
    try:
        actual = reference_outputs(lower(plan_of(prepare(network_of(model, sample)), specs)), sample)
    except ModelError as error:
        return f"refused: {error.problems[0].message.partition('C: ')[2] or error}"
    for value, expected in zip(model.graph.output, outputs, strict=True):
        if actual[value.name].shape != expected.shape or not np.allclose(
            actual[value.name], expected, 2e-3, 2e-5, True
        ):
            return "wrong"
    return "right"


REFUSALS = ("it computes in", "it is 3-D", "training mode", "its output 1", "is empty", "it crops", "cannot convert")


def test_each_case_is_right_or_refused_for_a_stated_reason():
    outcomes = {case.name: outcome(case) for case in onnx_cases()}

    assert {
        name: each for name, each in outcomes.items() if each != "right" and not any(map(each.count, REFUSALS))
    } == {}
    assert list(outcomes.values()).count("right") > 0.85 * len(outcomes) > 400
