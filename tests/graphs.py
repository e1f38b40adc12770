"""Small models for the quantizer's tests, and ONNX Runtime as their oracle."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from pipeline.backends.onnx.backend import INT8
from pipeline.model.network import Network
from pipeline.qgraph.build import build_plan
from pipeline.qgraph.encoding import Assignment
from pipeline.quant.quantize import quantize
from pipeline.quant.request import Request
from pipeline.quant.settings import Quantization
from pipeline.recipe.spec import Spec
from pipeline.runtime.session import Session
from pipeline.targets.evaluator import BudgetEvaluator
from pipeline.targets.metrics import Metrics


class Builder:
    """Writes a model node by node. Arrays among a node's inputs become initializers."""

    def __init__(self, *shape, seed=0, opset=17):
        self.shape, self.opset, self.rng = shape, opset, np.random.default_rng(seed)
        self.nodes, self.constants = [], []

    def constant(self, values, name=None):
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype == np.float64 else values
        self.constants.append(numpy_helper.from_array(values, name or f"c{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, op_type, *inputs, out=None, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op_type, names, [out or f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weights(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def conv(self, x, inputs, outputs, kernel=3, *, gains=1.0, group=1, **attributes):
        """Keeps the spatial size. `gains` makes some output channels louder than others."""
        spatial = len(self.shape) - 1
        gains = np.broadcast_to(gains, outputs)
        weight = self.weights(outputs, inputs // group, *[kernel] * spatial) * gains.reshape(-1, *[1] * (spatial + 1))
        bias = self.rng.normal(size=outputs) * 0.1 * gains
        return self.op("Conv", x, weight, bias, pads=[kernel // 2] * 2 * spatial, group=group, **attributes)

    def model(self, *outputs):
        graph = helper.make_graph(
            self.nodes,
            "test",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", *self.shape])],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.constants,
        )
        opsets = {"": self.opset} | {node.domain: 1 for node in self.nodes if node.domain}
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()], ir_version=8
        )
        return onnx.shape_inference.infer_shapes(model)

    def samples(self, count=32):
        return self.rng.normal(size=(count, *self.shape)).astype(np.float32)


class Listed(list):
    def name(self, index):
        return f"clip{index}.wav"

    def group(self, index):
        return index


def network_of(model, samples, **fields):
    outputs = {value.name: Spec(()) for value in model.graph.output}
    return Network(model, {"x": Spec((1, *samples[0].shape))}, outputs, **fields)


def request_for(model, samples, *, probes=(), request=None, **settings):
    feeds = Listed({"x": sample[None]} for sample in samples)
    network = network_of(model, samples, probes=probes)
    return Request(network, feeds, quantization=Quantization(**settings), **{"backend": INT8} | (request or {}))


def plan_of(model, inputs=None, activations=None, layers=None, **rest):
    return build_plan(model, Assignment(model, activations or {}, layers or {}), inputs or {}, **rest)


def replanned(plan, **changes):
    """The plan with another model, inputs, activations or layers."""
    given = {name: getattr(plan, name) for name in ("model", "inputs", "activations", "layers", "saturation_safe")}
    return plan_of(**given | changes)


def quantized(model, samples, **settings):
    return quantize(request_for(model, samples, **settings))


def infer(model, samples, *, optimize=True):
    """Each output, for the samples fed one at a time."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    results = [session.run(None, {"x": sample[None]}) for sample in samples]
    return [np.concatenate(each).astype(np.float64) for each in zip(*results, strict=True)]


def decibels(expected, actual):
    return 10 * np.log10(np.sum(expected**2) / max(np.sum((expected - actual) ** 2), 1e-30))


def sqnr(original, other, samples, **options):
    """Of the worst output."""
    pairs = zip(infer(original, samples), infer(other, samples, **options), strict=True)
    return min(decibels(*pair) for pair in pairs)


def min_sqnr(original, samples, wanted):
    """The `request` of a recipe with this MinSqnr, or with no budget for None."""
    metrics = Metrics([value.name for value in original.graph.output], min_sqnr=wanted)
    items = [SimpleNamespace(feeds={"x": sample[None]}) for sample in samples]
    return {"evaluator": BudgetEvaluator(metrics, items, lambda item: item.feeds, Session(original), Session)}


def op_types(model):
    return [node.op_type for node in model.graph.node]
