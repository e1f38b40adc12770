"""The operator zoo: its program against ONNX Runtime, and its C against the reference."""

from functools import cache

import numpy as np
import pytest

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower import lower
from pipeline.backends.c.settings import Cpu
from tests.backends.c.building import SANITIZERS, export, make, needs_core
from tests.backends.c.device.test_cores import KERNELS, kernels_if_exact
from tests.backends.c.operator_zoo import CASES, graph_of
from tests.backends.c.plans import Graph
from tests.backends.c.test_lower import errors_in_steps

IN_FLOAT = (ops.FloatUnary, ops.FloatBinary, ops.FloatReduce, ops.FloatConv, ops.FloatRecurrent, ops.Softmax)
WIDE_CASES = ("integer_cells", "products", "integer_softmax", "norms", "resizes", "many_channels")


@pytest.mark.parametrize("case", CASES)
def test_8_bit_results_are_onnx_runtimes_but_for_a_rare_tie(case):
    for name, errors in errors_in_steps(graph_of(case)):
        assert errors.max() <= 1.01, name
        assert errors.mean() < 0.3, name


@pytest.mark.parametrize("case", WIDE_CASES)
def test_16_bit_results_are_within_a_tables_tolerance_of_onnx_runtimes(case):
    for name, errors in errors_in_steps(graph_of(case, dtypes=["int16"])):
        assert errors.max() <= 9, name


@cache
def whole_zoo():
    graph = graph_of(*CASES)
    graph.dtype = "int16"
    for name in WIDE_CASES:
        CASES[name](graph)
    return graph.plan()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return export(tmp_path_factory.mktemp("operators"), whole_zoo())


def test_plain_c_is_exact_and_clean_under_the_sanitizers(folder, program):
    program("make")

    assert "passed: 4 samples on portable" in make(folder, f"-O0 -DQ_PORTABLE {SANITIZERS}", "test")


def test_this_computers_instructions_are_exact(folder, program):
    program("make")

    assert "passed: 4 samples" in make(folder, "-O2 -march=native", "test")


@pytest.mark.parametrize("cpu", [Cpu.CORTEX_M0PLUS, Cpu.CORTEX_M4, Cpu.CORTEX_M55])
def test_each_kind_of_core_is_exact_in_an_arena_of_any_alignment(cpu, tmp_path, program):
    needs_core(program, cpu)

    assert kernels_if_exact(export(tmp_path / "c", whole_zoo(), cpu=cpu), cpu, tmp_path, "-O2") == KERNELS[cpu]


def test_a_gate_after_a_dense_layers_bias_has_one_table():
    graph = Graph()
    graph.result(graph.add("Sigmoid", graph.add("Add", graph.input(1, 256), graph.random(256), real=True)))

    assert [len(op.tables) for op in lower(graph.plan()).ops if isinstance(op, ops.Table)] == [1]
    assert all(errors.max() <= 1.01 for _, errors in errors_in_steps(graph))


def test_a_16_bit_chain_over_many_channels_needs_neither_a_table_for_each_nor_floats():
    program = lower(graph_of("many_channels", dtypes=["uint16"]).plan())

    assert sum(op.tables.nbytes for op in program.ops if isinstance(op, ops.Table)) < 5000
    assert not [op for op in program.ops if isinstance(op, IN_FLOAT)]


def test_a_streaming_cache_is_updated_in_integers_by_one_step():
    graph = Graph()
    cache = current = graph.input(3, 8, 5)
    for index in range(3):
        joined = graph.add(
            "Concat", graph.add("Gather", current, index, real=True), graph.input(8, 1), axis=1, real=True
        )
        graph.result(graph.add("Identity", joined))
        latest = graph.add("Unsqueeze", graph.add("Slice", joined, [1], [6], [1], real=True), [0], real=True)
        current = graph.add("ScatterND", current, [[index]], latest, real=True)
    graph.result(current)

    program = lower(graph.plan(state={cache: current}))

    assert [op.output.encoding is not None for op in program.ops if isinstance(op, ops.Assemble)] == [True] * 7
    assert sum(op.output.shape == (3, 8, 5) for op in program.ops) == 1


def test_a_batch_of_sequences_shares_one_copy_of_the_weights():
    graph = Graph()
    graph.result(graph.add("GRU", graph.input(1, 33, 8), graph.random(1, 24, 8), graph.random(1, 24, 8), hidden_size=8))

    assert sum(isinstance(op, ops.Recurrent) for op in lower(graph.plan()).ops) == 1


def test_an_lstms_cell_keeps_counting_far_beyond_one():
    """With every gate open and a candidate of one, the cell is the number of steps."""
    graph = Graph()
    weights = np.full((1, 4, 1), 1e-3)
    outputs = graph.add(
        "LSTM", graph.input(500, 1, 1), weights, weights, np.full((1, 8), 10.0), hidden_size=1, outputs=3, real=True
    )
    graph.result(outputs[2])

    ((_, errors),) = errors_in_steps(graph)
    assert errors.max() < 0.01
