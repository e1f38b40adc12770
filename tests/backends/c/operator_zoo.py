"""Cases for the kernels of q_operators.h and the float steps around them, as in `zoo`."""

import numpy as np
from onnx import TensorProto

from tests.backends.c.plans import Graph

CASES = {}
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def case(function):
    CASES[function.__name__] = function
    return function


def graph_of(*names, dtypes=("uint8",), seed=0):
    graph = Graph(seed)
    for graph.dtype in dtypes:
        for name in names:
            CASES[name](graph)
    return graph


def add_as_floats(g, *names):
    g.result(*(g.add("Cast", name, to=TensorProto.FLOAT, real=True) for name in names))


def add_recurrent(g, kind, x, width, units, *more, **attributes):
    directions, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * units
    weights = (2 * g.random(directions * rows, columns).reshape(directions, rows, -1) for columns in (width, units))
    shared = {"hidden_size": units, "outputs": 2 + (kind == "LSTM"), "real": True}
    g.result(*g.add(kind, x, *weights, g.random(directions, 2 * rows), *more, **shared, **attributes))


def add_every_cell(g, real):
    x, initial = g.input(5, 2, 19, real=real), g.add("Tanh", g.input(1, 2, 9, real=True), real=True)
    cells = g.add("Mul", g.input(1, 2, 9, real=True), 20.0, real=True)
    add_recurrent(g, "LSTM", x, 19, 9, "", initial, cells)
    add_recurrent(g, "LSTM", x, 19, 4, direction="bidirectional")
    add_recurrent(g, "RNN", x, 19, 9, "", initial, direction="reverse")
    add_recurrent(g, "GRU", x, 19, 9, "", initial)
    add_recurrent(g, "GRU", x, 19, 9, "", initial, linear_before_reset=1)


@case
def integer_cells(g):
    add_every_cell(g, real=False)
    add_recurrent(g, "LSTM", g.input(2, 1, 300), 300, 2)


@case
def float_cells(g):
    g.largest_weight = None
    add_every_cell(g, real=True)
    g.largest_weight = 64
    x = g.input(4, 1, 5)
    add_recurrent(g, "LSTM", x, 5, 3, "", "", "", g.random(1, 9), clip=0.8)
    add_recurrent(g, "LSTM", x, 5, 3, input_forget=1)
    add_recurrent(g, "RNN", x, 5, 3, activations=["Relu"])
    add_recurrent(g, "GRU", x, 5, 3, activations=["HardSigmoid", "Tanh"], activation_alpha=[0.3], activation_beta=[0.4])


@case
def float_layers(g):
    for g.largest_weight in (None, 64):
        x = g.input(2, 6, 5, 4, real=True)
        g.result(g.add("Relu", g.conv(x, 10, 3, 3, 2, group=2, pads=[1, 0, 2, 1], strides=[2, 1], real=True)))
        g.result(g.conv(x, 6, 1, 2, 2, group=6, dilations=[2, 1], real=True))
        g.result(g.add("ConvTranspose", x, g.random(6, 3, 2, 3), g.random(3), strides=[2, 2], real=True))
        g.result(g.add("Gemm", g.input(1, 9, real=True), g.random(7, 9), g.random(7), transB=1, real=True))
        g.result(g.add("Add", g.add("MatMul", x, g.random(4, 5), real=True), g.random(5), real=True))
    g.largest_weight = None
    g.result(g.conv(g.input(1, 3, 8), 5, 3, 3))
    g.largest_weight = 64


@case
def products(g):
    a, b = g.input(2, 3, 4, 21), g.input(3, 21, 5)
    g.result(g.add("MatMul", a, b), g.add("MatMul", a, g.input(21), real=True), g.add("MatMul", g.input(21), b))
    g.result(g.add("MatMul", g.input(3, 4, 21, real=True), b, real=True))
    left, right, addend = (g.input(*shape) for shape in ((6, 3), (6, 4), (3, 1)))
    g.result(g.add("Gemm", left, right, addend, transA=1, alpha=0.5, beta=2.0, real=True))
    g.result(g.add("Conv", g.input(1, 4, 7), g.input(5, 4, 3), g.input(5), pads=[1, 1], real=True))


@case
def integer_softmax(g):
    x = g.input(2, 5, 33)
    g.result(g.add("Softmax", x), g.add("Softmax", g.add("Mul", x, 12.0), axis=1))


@case
def norms(g):
    for real in (False, True):
        x = g.add("Add", g.input(2, 6, 4, 5, real=real), 3.0, real=real)
        g.result(g.add("LayerNormalization", x, g.random(5), g.random(5), real=real))
        g.result(g.add("LayerNormalization", x, 9 * g.random(4, 5), axis=2, epsilon=0.5, real=True))
        g.result(g.add("InstanceNormalization", x, g.random(6), g.random(6), real=real))
        g.result(g.add("GroupNormalization", x, g.random(6), g.random(6), num_groups=2, real=real))
        g.result(g.add("LpNormalization", x, axis=1, real=real), g.add("LpNormalization", x, p=1, real=True))
        g.result(g.add("LpNormalization", g.add("Relu", g.input(9, 2, real=real), real=real), real=real))


@case
def resizes(g):
    for real in (False, True):
        x = g.input(1, 3, 5, 4, real=real)
        g.result(g.add("Resize", x, "", [1.0, 1.0, 2.0, 2.0], mode="linear", real=real))
        corners = {"coordinate_transformation_mode": "align_corners"}
        g.result(g.add("Resize", x, "", "", [1, 3, 3, 7], mode="linear", real=real, **corners))
        g.result(g.add("Resize", x, "", [1.0, 1.0, 1.5, 0.8], mode="cubic", real=real))
    g.result(g.add("Resize", g.input(1, 4, 5, 3), "", [1.0, 2.0, 3.0, 1.0], mode="linear"))
    g.result(g.add("Resize", g.input(2, 3, 9), "", [1.0, 1.0, 2.5], mode="linear"))


@case
def indexing(g):
    x, shuffle = g.input(4, 30, 3), g.rng.permutation(30)
    g.result(g.add("Gather", x, shuffle, axis=1), g.add("GatherND", x, [[1, 2], [-1, 7], [0, 0]]))
    g.result(g.add("GatherElements", x, g.rng.integers(-30, 30, (4, 5, 2)), axis=1))
    cache = g.add("ScatterND", x, [[2]], g.input(1, 30, 3), real=True)
    g.result(g.add("Gather", cache, 1, real=True), g.add("Gather", cache, 2, real=True))
    g.result(g.add("ScatterND", cache, [[[0, 4], [0, 6]]], g.input(1, 2, 3)))
    g.result(g.add("ScatterElements", x, np.broadcast_to(shuffle[:12, None], (1, 12, 3)), g.input(1, 12, 3), axis=1))
    g.result(g.add("ScatterND", x, [[1, 1], [3, 0], [1, 1]], g.input(3, 3), reduction="add", real=True))


@case
def embeddings(g):
    tokens = g.add("ArgMax", g.input(2, 5, 11, real=True), axis=2, keepdims=0, real=True)
    for g.largest_weight in (None, 64):
        g.result(g.add("Gather", g.random(11, 6), g.add("Sub", tokens, 11, real=True), real=True))
    g.result(g.add("Gather", g.input(3, 11), tokens, axis=1))


@case
def extremes(g):
    for real in (False, True):
        x = g.add("Relu", g.input(3, 4, 5, real=real), real=real)
        add_as_floats(g, g.add("ArgMax", x, axis=1, real=True), g.add("ArgMin", x, axis=-1, keepdims=0, real=True))
        add_as_floats(g, g.add("ArgMin", x, select_last_index=1, real=True))
        g.result(
            g.add("ReduceMin", g.input(3, 4, real=real), [0], real=real),
        )
    x = g.add("Abs", g.input(3, 4, 5, real=True), real=True)
    kinds = ("Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
    g.result(*(g.add(f"Reduce{kind}", x, [0, 2], real=True) for kind in kinds))


@case
def selections(g):
    a, b = (
        g.add("Round", g.add("Mul", g.input(*shape, real=True), 2.0, real=True), real=True) for shape in ((4, 6), (6,))
    )
    tests = [g.add(name, a, b, real=True) for name in ("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal")]
    add_as_floats(g, *tests, *(g.add(name, tests[0], tests[2], real=True) for name in ("And", "Or", "Xor")))
    x = g.input(4, 6, real=True)
    g.result(
        g.add(
            "Softmax",
            g.add("Where", g.add("Not", g.add("Less", x, -1.0, real=True), real=True), x, -np.inf, real=True),
            real=True,
        )
    )
    g.result(*(g.add(name, x, real=True) for name in ("Floor", "Ceil", "Sign", "Shrink", "ThresholdedRelu", "Trilu")))
    add_as_floats(
        g,
        *(
            g.add("Cast", g.add("Mul", a, 0.7, real=True), to=to, real=True)
            for to in (TensorProto.INT32, TensorProto.BOOL)
        ),
    )


@case
def many_channels(g):
    x, gains = g.input(1, 40, 3), g.rng.uniform(-1, 2, (40, 1))
    g.result(g.add("PRelu", x, gains), g.add("Sigmoid", g.add("Add", x, gains, real=True)))
    shifted = g.add("Add", x, gains, real=True)
    g.result(g.add("Mul", shifted, g.add("Sigmoid", shifted, real=True)))
