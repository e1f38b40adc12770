"""Seeded random networks: 1-D and 2-D, with branches, shared weights and awkward names."""

import numpy as np

from tests.graphs import Builder

ODD_NAMES = ["", "b", "b0", "x/q", "x/s", "t1/scaled", "t0/1q", "a b", "é:0", "0", "y/f", "t2/bias", '"*/', "[1]"]


class RandomGraph(Builder):
    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.spatial = int(rng.integers(1, 3))
        super().__init__(4, *[6, 5][: self.spatial], seed=seed, opset=int(rng.choice([11, 13, 17, 19])))
        self.unused_names = list(rng.permutation(ODD_NAMES))
        self.tensors = ["x"]
        self.shared = self.constant(self.weights(4, 4, *[3] * self.spatial)), self.constant(self.rng.normal(size=4))

    def op(self, op_type, *inputs, out=None, **attributes):
        odd = str(self.unused_names.pop()) if self.unused_names and self.rng.random() < 0.3 else None
        return super().op(op_type, *inputs, out=out or odd, name=str(self.rng.choice(["", "same"])), **attributes)

    def per_channel(self, low, high):
        return self.rng.uniform(low, high, (4, *[1] * self.spatial))

    def earlier(self):
        return self.tensors[self.rng.integers(len(self.tensors))]

    def dense(self, x):
        return self.conv(x, 4, 4, int(self.rng.choice([1, 3])), gains=self.rng.uniform(0.2, 2, 4))

    def grouped(self, x):
        return self.conv(x, 4, 4, group=int(self.rng.choice([2, 4])))

    def sharing(self, x):
        return self.op("Conv", x, *self.shared, auto_pad="SAME_UPPER")

    def padded(self, x):
        widths = np.array([0, 0, *[2] * self.spatial, 0, 0, *[0] * self.spatial])
        x = self.op("Pad", x, widths, np.array(self.rng.choice([0.0, -1.0])))
        return self.op("Conv", x, self.weights(4, 4, *[3] * self.spatial))

    def transposed(self, x):
        return self.op(
            "ConvTranspose", x, self.weights(4, 2, *[3] * self.spatial), group=2, pads=[1] * 2 * self.spatial
        )

    def channels_last(self, x):
        order = [0, *range(2, 2 + self.spatial), 1]
        x = self.op("MatMul", self.op("Transpose", x, perm=order), self.weights(4, 4))
        return self.op("Transpose", self.op("Add", x, self.rng.normal(size=4)), perm=np.argsort(order).tolist())

    def batch_norm(self, x):
        return self.op("BatchNormalization", x, *(self.rng.uniform(low, 1.5, 4) for low in (0.5, -1, -1, 0.5)))

    def affine(self, x):
        return self.op(str(self.rng.choice(["Add", "Sub", "Mul", "Div"])), x, self.per_channel(0.5, 2))

    def activation(self, x):
        return self.op(str(self.rng.choice(["Relu", "Relu", "LeakyRelu", "Tanh", "Identity"])), x)

    def relu6(self, x):
        return self.op("Clip", x, np.array(0.0), np.array(self.rng.choice([1.0, 6.0])))

    def hard_swish(self, x):
        gate = self.op("Clip", self.op("Add", x, np.array(3.0)), np.array(0.0), np.array(6.0))
        return self.op("Div", self.op("Mul", x, gate), np.array(6.0))

    def swish(self, x):
        return self.op("Mul", x, self.op("Sigmoid", x))

    def excite(self, x):
        return self.op("Mul", x, self.op("HardSigmoid", self.conv(self.op("GlobalAveragePool", x), 4, 4, 1)))

    def pool(self, x):
        kind = str(self.rng.choice(["MaxPool", "AveragePool"]))
        return self.op(kind, x, kernel_shape=[3] * self.spatial, pads=[1] * 2 * self.spatial)

    def residual(self, x):
        return self.op("Add", x, self.earlier())

    def joined(self, x):
        return self.conv(self.op("Concat", x, self.earlier(), axis=1), 8, 4, 1)

    def float_only(self, x):
        return self.op("Sin", x)

    def build(self):
        layers = [self.dense, self.dense, self.grouped, self.sharing, self.padded, self.transposed, self.channels_last]
        others = [self.batch_norm, self.affine, self.activation, self.activation, self.relu6, self.hard_swish]
        others += [self.swish, self.excite, self.pool, self.residual, self.residual, self.joined, self.float_only]
        for step in range(self.rng.integers(4, 11)):
            choices = layers if step % 3 == 0 else others
            self.tensors.append(choices[self.rng.integers(len(choices))](self.tensors[-1]))
        flat = self.op("Flatten", self.op("GlobalMaxPool", self.tensors[-1]))
        head = self.op("Gemm", flat, self.weights(4, 5), self.rng.normal(size=(1, 5)), alpha=0.5, beta=2.0, out="y")
        side = self.tensors[self.rng.integers(1, len(self.tensors))]
        return self.model(head, *([side] if self.rng.random() < 0.3 else []))


def random_graph(seed):
    """A model and samples for it. Node names repeat, so the oracle gets a copy without them."""
    builder = RandomGraph(seed)
    model = builder.build()
    oracle = type(model).FromString(model.SerializeToString())
    for node in oracle.graph.node:
        node.name = ""
    return model, oracle, builder.samples(32)
