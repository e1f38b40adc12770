"""Each pass's guarantee holds after preparation, and fails without that pass."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper, parser

from pipeline.ir.editing import attribute, constant, is_op, operand
from pipeline.model.passes import PASSES
from pipeline.model.passes.base import Fact, ordered, run_passes
from pipeline.model.passes.normalize import normalized
from tests.graphs import sqnr
from tests.random_graphs import RandomGraph


class Untidy(RandomGraph):
    """Work for every pass, in a random order."""

    def __init__(self, seed):
        super().__init__(seed)
        self.opset, self.spatial, self.shape = 19, 2, (4, 6, 5)

    def head(self, x):
        return self.op("Flatten", self.op("ReduceMean", x, np.array([2, 3])))

    def gate(self, x, flat):
        batch = self.op("Shape", flat, end=1)
        return self.op("Mul", x, self.op("Reshape", flat, self.op("Concat", batch, np.array([4, 1, 1]), axis=0)))

    def product(self, x):
        return self.gate(x, self.op("MatMul", self.head(x), self.op("Neg", self.weights(4, 4))))

    def wide(self, x):
        weight = self.op("Cast", self.weights(5, 5), to=TensorProto.DOUBLE)
        return self.op("Cast", self.op("MatMul", self.op("Cast", x, to=TensorProto.DOUBLE), weight), to=1)

    def pad_some_axes(self, x):
        padded = self.op("Pad", x, np.array([1, 1, 1, 1]), "", np.array([2, 3]))
        return self.op("Conv", self.op("Identity", padded), self.weights(4, 4, 3, 3))

    def resize_some_axes(self, x):
        larger = self.op("Resize", x, "", np.array([2.0, 2.0]), axes=[2, 3])
        return self.op("AveragePool", larger, kernel_shape=[2, 2], strides=[2, 2], dilations=[1, 1])

    def wrapped_softmax(self, x):
        return self.op("Reshape", self.op("Softmax", self.op("Flatten", x, axis=3)), self.op("Shape", x))

    def normalized_layer(self, x):
        return self.batch_norm(self.dense(x))

    def known_if(self, x):
        def branch(op_type):
            name = f"{op_type}_of_{x}"
            return helper.make_graph([helper.make_node(op_type, [x], [name])], name, [], [ValueInfoProto(name=name)])

        wide = self.op("Greater", self.op("Gather", self.op("Shape", x), np.array(1)), np.array(2))
        return self.op("If", wide, then_branch=branch("Sin"), else_branch=branch("Cos"))

    def listed(self, x):
        halves = self.op("SplitToSequence", x, np.array(2), axis=1)
        return self.op("Mul", self.op("ConcatFromSequence", halves, axis=1), self.op("CastLike", np.array(2), x))

    def looped(self, x):
        """An RNN of one step."""
        body = parser.parse_graph("""body (int64 turn, bool on, float[N,4] state) => (bool again, float[N,4] later) {
            step = Gather(steps, turn)
            heard = MatMul(step, eye)
            recalled = MatMul(state, eye)
            both = Add(heard, recalled)
            later = Tanh(both)
            again = Identity(on)
        }""")
        flat = self.head(x)
        body.node[0].input[0] = self.op("Unsqueeze", flat, np.array([0]))
        body.initializer.append(numpy_helper.from_array(np.eye(4, dtype=np.float32), "eye"))
        return self.gate(x, self.op("Loop", np.array(1), "", flat, body=body))

    def mixed_channels(self, x):
        return self.op("Einsum", x, self.weights(4, 4), equation="nchw,dc->ndhw")

    def scaled(self, x):
        return self.gate(x, self.op("Scaler", self.head(x), offset=[1.0], scale=[0.5], domain="ai.onnx.ml"))

    def build(self):
        steps = [self.product, self.wide, self.pad_some_axes, self.resize_some_axes, self.wrapped_softmax]
        steps += [self.known_if, self.listed, self.scaled, self.looped, self.mixed_channels]
        x = "x"
        for step in self.rng.permutation([*steps, self.normalized_layer, self.hard_swish]):
            x = self.op("Tanh", step(x))
        return self.model(x)


def follows(node, *op_types, index=0):
    return is_op(node.inputs[index].producer(), *op_types)


BREACHES = {
    Fact.FOLDED: lambda n: all(constant(value) is not None for value in n.inputs),
    Fact.SHAPES: lambda n: n.outputs[0].shape is None,
    Fact.NO_KNOWN_IFS: lambda n: is_op(n, "If"),
    Fact.NO_SEQUENCES: lambda n: "Sequence" in n.op_type,
    Fact.NAMED_RECURRENCES: lambda n: is_op(n, "Loop"),
    Fact.PLAIN_CASTS: lambda n: is_op(n, "CastLike"),
    Fact.STANDARD_OPERATORS: lambda n: n.domain,
    Fact.FLOAT32: lambda n: n.outputs[0].dtype == ir.DataType.DOUBLE,
    Fact.NO_PASS_THROUGHS: lambda n: is_op(n, "Identity", "Cast"),
    Fact.PLAIN_POOLS: lambda n: is_op(n, "AveragePool") and "dilations" in n.attributes,
    Fact.PLAIN_PADS: lambda n: is_op(n, "Pad") and operand(n, 3) is not None,
    Fact.PLAIN_RESIZES: lambda n: is_op(n, "Resize") and "axes" in n.attributes,
    Fact.CONSTANT_RESHAPES: lambda n: is_op(n, "Reshape") and follows(n, "Concat", index=1),
    Fact.BARE_SOFTMAX: lambda n: is_op(n, "Softmax") and follows(n, "Flatten"),
    Fact.HARD_SWISH: lambda n: is_op(n, "Clip"),
    Fact.GLOBAL_POOLS: lambda n: is_op(n, "ReduceMean"),
    Fact.WEIGHTS_OUT_OF_EINSUM: lambda n: is_op(n, "Einsum"),
    Fact.MATRICES_IN_GEMM: lambda n: is_op(n, "MatMul") and follows(n, "Flatten"),
    Fact.STANDARD_GEMM: lambda n: is_op(n, "Gemm") and not attribute(n, "transB"),
    Fact.PADS_IN_CONV: lambda n: is_op(n, "Conv") and follows(n, "Pad"),
    Fact.NO_BATCH_NORM: lambda n: is_op(n, "BatchNormalization"),
    Fact.AFFINE_IN_LAYERS: lambda n: is_op(n, "Mul", "Add") and follows(n, "Conv"),
    Fact.BIASES: lambda n: is_op(n, "Conv", "Gemm") and operand(n, 2) is None,
}


def breached(model):
    return {fact for fact in Fact if any(map(BREACHES[fact], model.graph))}


@pytest.mark.parametrize("seed", range(12))
def test_every_guarantee_holds_however_the_passes_are_listed(seed):
    builder = Untidy(seed)
    original = builder.build()
    model = normalized(original)

    run_passes(list(builder.rng.permutation(PASSES)) if seed % 2 else PASSES, model)

    assert breached(model) == set()
    for node in original.graph.node:
        node.name = ""  # ONNX Runtime refuses a repeated one.
    assert sqnr(original, ir.to_proto(model), builder.samples(2), optimize=False) > 100


@pytest.mark.parametrize("fact", Fact, ids=lambda fact: fact.name)
def test_a_guarantee_fails_without_its_pass(fact):
    model = normalized(Untidy(0).build())

    run_passes([type(each)(lambda _: None, fact) if each.guarantees is fact else each for each in PASSES], model)

    assert fact in breached(model)


def test_a_pass_comes_after_those_that_it_needs():
    held = Fact(0)
    for each in ordered(PASSES[::-1]):
        assert each.needs in held
        held |= each.guarantees
    assert held == ~Fact(0)
