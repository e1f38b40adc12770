"""Small plans: `plan_for` asks the quantizer, and a `Graph` lets a test choose every encoding.

A tensor whose name ends in `~` gets no encoding: it lives inside a unit, or is float.
"""

from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from pipeline.backends.c.sections import CExport
from pipeline.model.network import Network
from pipeline.qgraph.encoding import Encoding, Layer, Weights
from pipeline.quant.quantize import quantize
from pipeline.quant.request import Request
from pipeline.quant.settings import Effort, Quantization
from pipeline.recipe.spec import Spec
from pipeline.runtime.session import Session
from tests.graphs import plan_of

FAST = Quantization(effort=Effort.FAST)
KEEPING = {"MaxPool", "Reshape", "Transpose", "Slice", "Split", "Flatten", "ReduceMax", "ReduceMin", "GlobalMaxPool"}
WEIGHTS = {"Conv": {1: 0}, "ConvTranspose": {1: 1}, "Gemm": {1: 0}, "MatMul": {0: 0, 1: 1}, "Gather": {0: 0}}
RECURRENT = ("GRU", "LSTM", "RNN")
WEIGHTS |= {name: {1: 1, 2: 1} for name in RECURRENT}


@dataclass
class Graph:
    seed: int = 0
    dtype: str = "uint8"
    """Of the tensors that are added next."""
    largest_weight: int | None = 64
    """None keeps weights in float."""
    nodes: list = field(default_factory=list)
    constants: dict = field(default_factory=dict)
    inputs: dict = field(default_factory=dict)
    outputs: list = field(default_factory=list)
    formats: dict = field(default_factory=dict)

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)

    def random(self, *shape):
        return self.rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))

    def input(self, *shape, real=False):
        name = self._name("x", real)
        self.inputs[name] = shape
        return name

    def add(self, operator, *inputs, real=False, outputs=1, **attributes):
        names = [self._name(operator, real) for _ in range(outputs)]
        operands = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in inputs]
        self.nodes.append(helper.make_node(operator, operands, names, f"node_{names[0]}", **attributes))
        return names[0] if outputs == 1 else names

    def conv(self, x, out_channels, *kernel, **attributes):
        """`kernel` starts with the channels in a group."""
        return self.add("Conv", x, self.random(out_channels, *kernel), self.random(out_channels) / 4, **attributes)

    def result(self, *names):
        self.outputs += names

    def samples(self, count=4):
        rng = np.random.default_rng(self.seed + 1)
        return [
            {name: np.asarray(rng.normal(0.3, 1, shape), np.float32) for name, shape in self.inputs.items()}
            for _ in range(count)
        ]

    def model(self):
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in self.inputs.items()]
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in self.outputs]
        constants = [numpy_helper.from_array(values, name) for name, values in self.constants.items()]
        graph = helper.make_graph(self.nodes, "test", inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def plan(self, **more):
        """Ranges come from two samples, so that the others saturate here and there."""
        model, samples = self.model(), self.samples(2)
        computed = [name for node in self.nodes for name in node.output]
        seen = [sample | found for sample, found in zip(samples, run(model, samples, computed), strict=True)]
        activations = {
            name: encoding_for(np.stack([each[name] for each in seen]), dtype)
            for name, (dtype, _) in self.formats.items()
            if not name.endswith("~") and name in seen[0]
        }
        for node in self.nodes:
            if node.op_type in KEEPING and node.input[0] in activations:
                activations |= dict.fromkeys(node.output, activations[node.input[0]])
        layers = {node.output[0]: layer for node in self.nodes if (layer := self._layer(node, activations))}
        inputs = {name: Spec(shape) for name, shape in self.inputs.items()}
        return plan_of(model, inputs, activations, layers, saturation_safe=False, **more)

    def _name(self, stem, real):
        name = f"{stem}{len(self.formats)}{'~' if real else ''}"
        self.formats[name] = (self.dtype, self.largest_weight)
        return name

    def _constant(self, values):
        name = f"constant{len(self.constants)}"
        self.constants[name] = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        return name

    def _layer(self, node, activations):
        axes = {
            index: axis for index, axis in WEIGHTS.get(node.op_type, {}).items() if node.input[index] in self.constants
        }
        largest = self.formats[node.output[0]][1]
        if largest is None:
            return None
        weights = {index: rounded(self.constants[node.input[index]], axis, largest) for index, axis in axes.items()}
        if not weights or len(node.input) != 3 or node.op_type in RECURRENT or node.input[0] not in activations:
            return weights and Layer(weights)
        bias = self.constants[node.input[2]]
        steps = np.resize(weights[1].scale, bias.shape) * np.float32(activations[node.input[0]].scale)
        return Layer(weights, np.rint(bias / steps).astype(np.int32))


def run(model, samples, probes=()):
    """ONNX Runtime without its fused integer kernels: the arithmetic that the ONNX specification defines."""
    return Session(model, probes, optimize=False).run(samples)


def encoding_for(values, dtype):
    limits, low, high = np.iinfo(dtype), min(values.min(), 0), max(values.max(), 1e-6)
    scale = float(np.float32((high - low) / (limits.max - limits.min)))
    return Encoding(dtype, scale, round(limits.min - low / scale))


def rounded(values, axis, largest):
    peaks = np.abs(values).max(axis=tuple(each for each in range(values.ndim) if each != axis), keepdims=True)
    scale = np.where(peaks > 0, peaks / largest, 1).astype(np.float32)
    return Weights(np.rint(values / scale).astype(np.int8), scale.ravel(), axis)


class Samples(list):
    def name(self, index):
        return str(index)

    group = name


def network_of(model, sample, **more):
    outputs = {value.name: Spec(()) for value in model.graph.output}
    return Network(
        model, {name: Spec(values.shape, values.dtype.name) for name, values in sample.items()}, outputs, **more
    )


def plan_for(network, samples, settings=FAST, **keys):
    backend = CExport(**keys).backend()
    return quantize(Request(network, Samples(samples), quantization=settings, backend=backend)).plan
