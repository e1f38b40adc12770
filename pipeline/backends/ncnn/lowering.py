"""What the handlers share while a plan becomes an ncnn network."""

from collections import Counter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pipeline.backends.float_model import rounded_float_model
from pipeline.backends.ncnn.net import Blob, Dims, Net
from pipeline.qgraph.plan import Plan
from pipeline.recipe.spec import Array
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError


class UnsupportedError(Exception):
    """A form of an operator that has no ncnn layer here. The message completes "it ..."."""


class Lowering:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.model = rounded_float_model(plan)[0]
        self.net = Net()
        self.blobs: dict[str, Blob] = {}
        graph = self.model.graph
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.shapes = _shapes(plan, self.model) | {name: array.shape for name, array in self.constants.items()}
        self.readers = Counter(name for node in graph.node for name in node.input)
        self.readers.update(value.name for value in graph.output)

    def blob(self, name: str, dims: Dims | None = None) -> Blob:
        """The tensor in these sizes; without any, in whatever sizes it has. Reshapes are added only here."""
        if name in self.constants:
            return self.memory(name, self.constants[name], dims or mat_dims(self.shapes[name]))
        return self.net.reshape(self.blobs[name], dims or self.blobs[name].dims)

    def memory(self, hint: str, values: Array, dims: Dims) -> Blob:
        blob = self.net.source("MemoryData", hint, dims)
        self.net.layers[-1].arrays = (values,)
        return blob

    def constant(self, node: onnx.NodeProto, index: int) -> Array | None:
        """An optional input that has to be a constant."""
        name = node.input[index] if index < len(node.input) else ""
        if name and name not in self.constants:
            raise UnsupportedError(f"computes its input {name} at run time")
        return self.constants.get(name)

    def planes(self, name: str) -> Dims:
        """Channels, rows and columns. A 1-D signal becomes one row, since ncnn has no int8 for 1-D layers."""
        batch, channels, *space = self.shapes[name]
        if batch != 1 or len(space) not in (1, 2):
            raise UnsupportedError("needs a batch of 1, and one or two spatial axes")
        return (channels, *[1, *space][-2:])


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def mat_dims(shape: Dims) -> Dims:
    """How ncnn's users hold a tensor: without its batch axis."""
    dims = (shape[1:] if len(shape) > 1 and shape[0] == 1 else shape) or (1,)
    if len(dims) > 4:
        raise UnsupportedError("has more than four axes beside the batch")
    return dims


def _shapes(plan: Plan, model: onnx.ModelProto) -> dict[str, Dims]:
    """From one run, because shape inference stops at sizes that the graph computes."""
    feeds = dict(plan.constants)
    for name, spec in plan.inputs.items():
        if None in spec.shape:
            raise ModelError(f"ncnn needs fixed sizes, and the input {name} is {spec}", fix="give [sp] a fixed size")
        feeds.setdefault(name, np.zeros([size or 0 for size in spec.shape], spec.dtype))
    session = Session(model, [name for node in model.graph.node for name in node.output if name], optimize=False)
    if session.fixed_batch(feeds) != 1:
        raise ModelError("ncnn runs one sample at a time", fix="export the ONNX model with a batch size of 1")
    return {name: np.shape(array) for name, array in (feeds | session.call(feeds)).items()}
