"""The integer program against ONNX Runtime's run of the same plan."""

import numpy as np
import pytest

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower import lower
from pipeline.backends.c.ports import reference_outputs
from pipeline.backends.c.settings import Rescaling
from pipeline.ops.base import Operator
from pipeline.ops.table import OPERATORS
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.qdq import to_qdq
from pipeline.recipe.spec import Spec
from pipeline.support.errors import ModelError
from tests.backends.c.plans import Graph, run
from tests.backends.c.zoo import CASES, graph_of
from tests.graphs import replanned


def errors_in_steps(graph, mode=Rescaling.FIXED_POINT):
    """By output: the differences in steps of its encoding, or for a float output, in thousandths of its peak."""
    plan, samples = graph.plan(), graph.samples()
    program = lower(plan, mode)
    actual, expected = [reference_outputs(program, each) for each in samples], run(to_qdq(plan), samples)
    for name in graph.outputs:
        ours, theirs = (np.stack([each[name] for each in results]) for results in (actual, expected))
        assert ours.shape == theirs.shape, name
        step = plan.activations[name].scale if name in plan.activations else np.abs(theirs).max() / 1000
        yield name, np.abs(ours - theirs) / step


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("case", CASES)
def test_8_bit_results_are_onnx_runtimes_but_for_a_rare_tie(case, dtype):
    for name, errors in errors_in_steps(graph_of(case, dtypes=[dtype])):
        wide = case == "mixed_widths" and dtype == "int8"
        assert errors.max() <= 1.01 or (wide and errors.max() <= 9), name
        assert errors.mean() < (0.6 if name.startswith("Average") else 0.3), name


@pytest.mark.parametrize("case", CASES)
def test_16_bit_results_are_within_a_tables_tolerance_of_onnx_runtimes(case):
    for name, errors in errors_in_steps(graph_of(case, dtypes=["uint16"])):
        assert errors.max() <= 9, name


@pytest.mark.parametrize(
    ("mode", "most"),
    [("Floating-point", 0.001), ("Fixed-point16", 0.05), ("Double-shift", 0.4), ("Single-shift", 0.6)],
)
def test_every_rescaling_mode_stays_near_the_plan(mode, most):
    errors = np.concatenate([each.ravel() for _, each in errors_in_steps(graph_of("convolutions"), Rescaling(mode))])

    assert errors.mean() < most


@pytest.mark.parametrize(("mode", "bits"), [(Rescaling.SINGLE_SHIFT, 1), (Rescaling.DOUBLE_SHIFT, 2)])
def test_shift_modes_multiply_by_one_or_two_powers_of_two(mode, bits):
    program = lower(graph_of("convolutions", "factors_above_one").plan(), mode)

    factors = np.concatenate([op.requantize.factors for op in program.ops if isinstance(op, ops.Conv)])
    assert np.bitwise_count(factors).max() == bits


def test_pixels_that_lie_between_two_steps_round_as_in_onnx():
    graph = Graph()
    graph.result(graph.add("Flatten", graph.input(1, 256)))
    plan = graph.plan()
    plan = replanned(
        plan, activations=dict.fromkeys(plan.activations, Encoding("uint8", float(np.float32(2 / 255)), 128))
    )
    sample = {"x0": (np.arange(256)[None] / 127.5 - 1).astype(np.float32)}

    np.testing.assert_equal(reference_outputs(lower(plan), sample), run(to_qdq(plan), [sample])[0])


def test_a_hard_sigmoid_whose_every_result_is_a_tie_rounds_as_in_onnx():
    graph = Graph()
    graph.result(graph.add("HardSigmoid", graph.input(1, 256)))
    source, gate = (Encoding("uint8", float(np.float32(span / 255)), zero) for span, zero in ((5, 128), (1, 0)))
    plan = replanned(graph.plan(), activations={"x0": source, graph.outputs[0]: gate})
    sample = {"x0": source.dequantize(np.arange(256)[None])}

    np.testing.assert_equal(reference_outputs(lower(plan), sample), run(to_qdq(plan), [sample])[0])


def test_hard_swish_between_channel_gains_needs_no_table_but_a_sigmoid_does():
    program = lower(graph_of("channel_gains").plan())

    kinds = [type(op) for op in program.ops if isinstance(op, ops.Gate | ops.Table)]
    assert kinds == [ops.Gate, ops.Table, ops.Gate, ops.Table]


def test_a_float_step_appears_only_where_the_plan_has_no_encoding():
    program = lower(graph_of(*(case for case in CASES if case not in ("float_ends", "recurrent"))).plan())

    assert not [op for op in program.ops if isinstance(op, ops.FloatUnary | ops.FloatBinary | ops.FloatReduce)]


def test_what_c_cannot_take_is_told_at_once_and_once_for_each_kind():
    graph = Graph()
    x = graph.input(1, 4, 4)
    product, wave = graph.add("Sin", x), graph.add("Sin", x)
    graph.result(
        graph.add("Cos", graph.add("Add", product, wave)), graph.conv(graph.input(1, 1, 3, 3, 3), 2, 1, 1, 1, 1)
    )

    with pytest.raises(ModelError) as caught:
        lower(graph.plan())

    messages = [problem.message for problem in caught.value.problems]
    subjects = ["2 Sin nodes (node_Sin1, node_Sin2)", "node node_Cos4 (Cos)", "node node_Conv6 (Conv)"]
    assert [message.split(" cannot")[0] for message in messages] == subjects
    assert "3-D" in messages[2]
    assert "set Ignore=node_Sin1 node_Sin2 in" in caught.value.problems[0].fix


def test_an_input_of_open_size_is_refused():
    plan = graph_of("pads").plan()

    with pytest.raises(ModelError, match=r"x0 is 1x3x\? float32"):
        lower(replanned(plan, inputs={"x0": Spec((1, 3, None))}))


def test_an_entry_whose_function_has_no_float_step_is_refused(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Exp", Operator(function=lambda _, x: np.sinh(x)))
    graph = Graph()
    graph.result(graph.add("Exp", graph.add("Exp", graph.input(1, 4), real=True), real=True))

    with pytest.raises(ModelError, match="no float step for sinh"):
        lower(graph.plan())


def test_shape_arithmetic_is_worked_out_in_advance():
    graph = Graph()
    x = graph.input(1, 3, 4)
    batch = graph.add("Slice", graph.add("Shape", x, real=True), [0], [1], real=True)
    graph.result(graph.add("Reshape", x, graph.add("Concat", batch, [-1], axis=0, real=True)))

    assert [tensor.shape for tensor in lower(graph.plan()).outputs.values()] == [(1, 12)]
