"""One case for each form that the C export takes. Each adds a short, separate branch to a graph."""

from functools import cache

import numpy as np

from tests.backends.c.plans import Graph

CASES = {}
WIDE_CASES = ("convolutions", "depthwise_convolutions", "pools", "channel_gains", "mixed_widths", "pads", "recurrent")
WIDE_CASES += ("fused_pools", "four_bit_weights", "sums_past_32_bits", "residual_sums")


def case(function):
    CASES[function.__name__] = function
    return function


def graph_of(*names, dtypes=("uint8",), seed=0):
    graph = Graph(seed)
    for graph.dtype in dtypes:
        for name in names:
            CASES[name](graph)
    return graph


@cache
def whole_zoo():
    """A plan of every case, and again in 16 bits of those that have other kernels for that."""
    graph = graph_of(*CASES)
    graph.dtype = "int16"
    for name in WIDE_CASES:
        CASES[name](graph)
    return graph.plan()


def random_convolution(g, depthwise):
    """Channel counts straddle every vector width, and some images are tall enough for several bands."""

    def pick(*choices):
        return choices[g.rng.integers(len(choices))]

    rank, g.largest_weight = pick(1, 2, 2), pick(64, 127)
    groups = pick(2, 3, 4, 8, 12, 16, 24, 32, 40, 70) if depthwise else pick(1, 1, 1, 2, 3)
    inputs, outputs = (1, 1) if depthwise else (pick(1, 2, 3, 5, 16, 21), pick(1, 2, 7, 8, 16, 24, 33, 48, 64, 85))
    kernel, strides, dilations, pads = ([pick(*of) for _ in range(n)] for of, n in _geometry(rank))
    sizes = [(k - 1) * d + 1 + pick(0, 1, 4, 9, 22) for k, d in zip(kernel, dilations, strict=True)]
    x = g.input(pick(1, 1, 1, 2), groups * inputs, *sizes)
    shape = {"group": groups, "strides": strides, "dilations": dilations, "pads": pads}
    relu = pick(False, True)
    y = g.conv(x, groups * outputs, inputs, *kernel, real=relu, **shape)
    g.result(g.add("Relu", y) if relu else y)
    g.largest_weight = 64


def _geometry(rank):
    return ((1, 2, 3, 5), rank), ((1, 1, 2, 3), rank), ((1, 1, 2), rank), ((0, 1, 3), 2 * rank)


@case
def convolutions(g):
    for _ in range(24 if g.dtype == "uint8" else 4):
        random_convolution(g, depthwise=False)


@case
def depthwise_convolutions(g):
    for _ in range(20 if g.dtype == "uint8" else 4):
        random_convolution(g, depthwise=True)


@case
def few_filters_with_many_taps(g):
    x = g.input(1, 16, 6, 5)
    g.result(*(g.conv(x, channels, 16, 3, 3, pads=[1, 1, 1, 1]) for channels in (4, 7, 8, 16, 32)))
    g.result(*(g.conv(x, channels, 8, 3, 3, group=2) for channels in (4, 8, 16, 32)))


@case
def weights_written_as_words(g):
    g.result(g.add("Gemm", g.input(1, 1001), g.random(33, 1001), g.random(33), transB=1))


@case
def taps_that_meet_only_padding(g):
    g.result(*(g.conv(g.input(1, 4, 2, 9), 4, 4 // groups, 5, 5, group=groups, pads=[2] * 4) for groups in (1, 4)))


@case
def automatic_padding(g):
    x = g.input(1, 3, 8, 7)
    g.result(*(g.conv(x, 5, 3, 3, 4, strides=[2, 2], auto_pad=pad) for pad in ("SAME_UPPER", "SAME_LOWER", "VALID")))


@case
def saturating_pairs(g):
    """Bright inputs and weights near 127 pass 16 bits in pairs."""
    g.largest_weight = 127
    g.result(g.add("Conv", g.input(1, 16, 24), g.rng.uniform(0.9, 1, (20, 16, 3)), np.zeros(20)))
    g.largest_weight = 64


@case
def factors_above_one(g):
    """A filter of zeros has the scale 1, and a narrow clip makes the output's steps finer than the sums'."""
    weights = g.random(6, 4, 1)
    weights[2] = 0
    g.result(g.add("Conv", g.input(1, 4, 9), weights, g.random(6)))
    for groups in (1, 4):
        g.result(g.add("Clip", g.conv(g.input(1, 4, 90), 4, 4 // groups, 1, group=groups, real=True), -0.01, 0.02))


@case
def transposed_convolutions(g):
    x, image = g.input(1, 12, 9), g.input(1, 3, 4, 5)
    grouped = {"group": 2, "strides": [2], "pads": [1, 1], "output_padding": [1]}
    g.result(g.add("ConvTranspose", x, g.random(12, 4, 3), g.random(8), **grouped))
    g.result(g.add("ConvTranspose", x, g.random(12, 2, 2), g.random(2), pads=[3, 0], dilations=[2]))
    g.result(g.add("ConvTranspose", image, g.random(3, 5, 3, 2), g.random(5), strides=[2, 1], auto_pad="SAME_UPPER"))


@case
def matrix_products(g):
    flat = g.add("Flatten", g.conv(g.input(1, 2, 5, 4), 6, 2, 3, 3))
    g.result(*(g.add("Gemm", flat, g.random(19, 36), g.random(19), transB=1, real=real) for real in (False, True)))
    rows = g.input(1, 7, 10)
    g.result(g.add("Add", g.add("MatMul", rows, g.random(10, 18), real=True), g.random(18)))
    g.result(g.add("MatMul", g.random(5, 7), rows))


@case
def fused_pools(g):
    g.result(g.add("MaxPool", g.conv(g.input(1, 1, 2100), 32, 1, 9, strides=[2]), kernel_shape=[8], strides=[8]))
    image = g.conv(g.input(1, 3, 31, 18), 20, 3, 3, 3, pads=[1, 1, 1, 1])
    g.result(g.add("MaxPool", image, kernel_shape=[2, 3], strides=[3, 2], pads=[0, 1, 0, 1]))


@case
def pools(g):
    image, signal = g.input(2, 21, 9, 8), g.input(1, 70, 11)
    padded = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 0], "ceil_mode": 1}
    g.result(g.add("MaxPool", image, **padded), g.add("MaxPool", signal, kernel_shape=[3], dilations=[2], pads=[1, 2]))
    g.result(*(g.add("AveragePool", image, count_include_pad=included, **padded) for included in (0, 1)))
    g.result(g.add("AveragePool", signal, kernel_shape=[2], strides=[2]))
    g.result(g.add("GlobalAveragePool", image), g.add("GlobalMaxPool", signal))
    g.result(g.add("ReduceMean", image, [1, 3], keepdims=0), g.add("ReduceMax", signal, [1]))
    g.result(g.add("ReduceSum", signal, [-1]))


@case
def two_tensors(g):
    x = g.conv(g.input(1, 2, 5, 7), 19, 2, 1, 1)
    for shape in ((1, 19, 5, 7), (1, 19, 1, 1), (1, 1, 5, 7), (5, 1), (1,)):
        y = g.input(*shape)
        g.result(g.add("Relu", g.add("Add", x, y, real=True)), g.add("Sub", y, x), g.add("Mul", x, y))
    g.result(g.add("Add", g.input(1, 3, 1), g.input(1, 1, 4)), g.add("Add", x, g.random(19, 5, 7)))
    square = g.add("Tanh", g.input(1, 6, 6))
    g.result(g.add("Add", square, g.add("Transpose", square, perm=[0, 2, 1])))


@case
def activations(g):
    x = g.input(1, 5, 13)
    for name in ("Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Elu", "Gelu", "Softplus", "Relu", "Abs"):
        g.result(g.add(name, x))
    gate = g.add("Clip", g.add("Add", x, 3.0, real=True), 0.0, 6.0, real=True)
    g.result(g.add("Div", g.add("Mul", x, gate, real=True), 6.0), g.add("Mul", x, x))


@case
def channel_gains(g):
    x, gains = g.input(1, 18, 3, 4), g.rng.uniform(0.05, 3, (18, 1, 1))
    for name in ("HardSwish", "Sigmoid"):
        g.result(g.add("Div", g.add(name, g.add("Mul", x, gains, real=True), real=True), gains))
    normalized = g.add("Add", g.add("Mul", x, gains - 1, real=True), g.random(18, 1, 1), real=True)
    g.result(g.add("Relu", normalized), g.add("PRelu", x, gains))


@case
def mixed_widths(g):
    own, g.dtype = g.dtype, "int16" if g.dtype == "uint8" else "int8"
    other = g.input(1, 4, 10)
    g.dtype = own
    x = g.input(1, 4, 10)
    g.result(g.add("Identity", other), g.add("Tanh", other), g.add("Add", x, other), g.add("Mul", other, x))
    g.result(g.conv(other, 5, 4, 3), g.conv(other, 4, 1, 3, group=4), g.add("Concat", x, other, axis=1))


@case
def layouts(g):
    x = g.conv(g.input(1, 2, 4, 6), 8, 2, 1, 1)
    shuffled = g.add("Transpose", g.add("Reshape", x, [1, 2, 4, 4, 6]), perm=[0, 2, 1, 3, 4])
    g.result(g.conv(g.add("Reshape", shuffled, [1, 8, -1, 6]), 8, 1, 3, 3, group=8))
    g.result(g.add("Transpose", g.add("Reshape", x, [0, 3, 64]), perm=[2, 0, 1]))
    g.result(g.add("Slice", g.add("Flatten", x), [5], [100], [1], [7]), g.add("Slice", x, [-2], [-99], [3], [-2]))
    g.result(*g.add("Split", x, [3, 5], axis=1, outputs=2), g.add("Gather", x, [[3, 0], [1, 1]], axis=2))
    g.result(g.add("Concat", x, g.input(1, 8, 2, 6), g.random(1, 8, 1, 6), axis=-2), g.add("Tile", x, [1, 2, 1, 2]))
    g.result(g.add("DepthToSpace", x, blocksize=2, mode="CRD"), g.add("SpaceToDepth", x, blocksize=2))
    g.result(g.add("Resize", x, "", [1.0, 1.0, 2.0, 1.5]), g.add("Expand", g.add("Unsqueeze", x, [0]), [2, 1, 1, 1, 1]))


@case
def pads(g):
    x = g.add("Relu", g.input(1, 3, 9))
    g.result(g.add("Pad", x, [0, 0, 2, 0, 1, 3], -4.0), g.add("Pad", x, [0, 0, -2, 0, 0, 1], ""))
    g.result(*(g.add("Pad", x, [0, 1, 3, 0, 0, 2], mode=mode) for mode in ("reflect", "edge")))


@case
def recurrent(g):
    x, units = g.input(6, 2, 19), 17

    def parameters(directions):
        weights = (
            g.random(directions * 3 * units, columns).reshape(directions, -1, columns) for columns in (19, units)
        )
        return *(2 * each for each in weights), g.random(directions, 6 * units)

    initial = g.add("Tanh", g.input(1, 2, units, real=True), real=True)
    shared = {"hidden_size": units, "outputs": 2, "real": True}
    g.result(*g.add("GRU", x, *parameters(1), "", initial, linear_before_reset=1, **shared))
    g.result(*g.add("GRU", x, *parameters(2), direction="bidirectional", **shared))


@case
def float_ends(g):
    x = g.input(1, 6, 5, real=True)
    level = g.add("Log", g.add("Add", g.add("Pow", x, 2.0, real=True), 0.01, real=True), real=True)
    scores = g.add("MatMul", g.add("Transpose", level, perm=[0, 2, 1]), g.random(6, 4), real=True)
    g.result(*(g.add(name, scores, axis=1, real=True) for name in ("Softmax", "LogSoftmax")))
    g.result(*(g.add(name, scores, real=True) for name in ("Sigmoid", "Tanh", "Relu", "Gelu", "Mish", "Selu")))
    g.result(g.add("Sqrt", g.add("ReduceMean", g.add("Abs", x, real=True), [1], real=True), real=True))
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 0], "ceil_mode": 1, "real": True}
    g.result(g.add("AveragePool", x, **window), g.add("MaxPool", x, **window))
    masked = g.add("Mul", g.add("Sigmoid", g.input(1, 6, 5), real=True), x, real=True)
    g.result(g.add("Concat", masked, g.add("Div", 2.0, g.add("Exp", x, real=True), real=True), axis=2, real=True))


@case
def small_depthwise_windows(g):
    """Microcontrollers have a kernel for 3x3 alone, and saturate before they apply a narrower clamp."""
    for stride, channels, size in ((1, 5, (23, 40)), (2, 8, (9, 8)), (1, 3, (3, 1)), (2, 70, (2, 3))):
        shape = {"group": channels, "strides": [3 - stride, stride], "pads": [1] * 4}
        g.result(g.conv(g.input(1, channels, *size), channels, 1, 3, 3, **shape))
    own, g.dtype = g.dtype, g.dtype.lstrip("u")
    x = g.input(1, 6, 5, 5)
    g.result(*(g.add("Clip", g.conv(x, 6, 6 // n, 3, 3, group=n, real=True), 0.1, 0.5) for n in (1, 6)))
    g.dtype = own


@case
def four_bit_weights(g):
    g.largest_weight = 7
    x = g.input(1, 21, 4, 5)
    g.result(*(g.conv(x, *shape, group=21 // shape[1]) for shape in ((37, 21, 3, 1), (21, 1, 3, 3), (21, 1, 2, 1))))
    g.result(g.conv(x, 9, 7, 1, 1, group=3), g.add("Gemm", g.input(5, 600), g.random(7, 600), transB=1, real=True))
    g.largest_weight = 64


@case
def sums_past_32_bits(g):
    """Bright 16-bit inputs overflow them, and 8-bit ones overflow the 24 bits of the quickest kernel."""
    g.largest_weight = 127
    x = g.add("Sigmoid", g.add("Mul", g.add("Abs", g.input(1, 9, 1204), real=True), 9.0, real=True))
    g.result(g.add("Conv", x, g.rng.uniform(0.9, 1, (10, 9, 131)), np.zeros(10), strides=[200]))
    g.result(g.add("Conv", x, g.rng.uniform(0.9, 1, (9, 1, 1200)), np.zeros(9), group=9))
    g.largest_weight = 64


@case
def dead_channels(g):
    """Their tiny weights make their biases huge."""
    weights, bias = g.random(8, 6, 1), np.array([0.7, -0.4, 0.02, 0, 0.1, 0.1, 0.1, 0.1])
    weights[:3] *= 2e-4
    g.result(g.add("Conv", g.input(1, 6, 9), weights, bias))


@case
def residual_sums(g):
    for shape in ((1, 8, 5), (1, 7, 3)):
        g.result(g.add("Add", g.input(*shape), g.input(*shape)))
