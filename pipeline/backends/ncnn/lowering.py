"""What the handlers share while a plan becomes an ncnn network."""

from pipeline.backends.float_model import rounded_parameters
from pipeline.backends.ncnn.net import Blob, Dims, Net
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.plan import Node, Plan
from pipeline.recipe.spec import Array
from pipeline.support.errors import ModelError


class Lowering:
    def __init__(self, plan: Plan) -> None:
        for name, spec in plan.inputs.items():
            if None in spec.shape:
                raise ModelError(
                    f"ncnn needs fixed sizes, and the input {name} is {spec}", fix="give [sp] a fixed size"
                )
            if plan.edges[name].shape != spec.shape:
                raise ModelError("ncnn runs one sample at a time", fix="export the ONNX model with a batch size of 1")
        self.plan = plan
        self.net = Net()
        self.blobs: dict[str, Blob] = {}
        self.constants = {name: values for name, values in plan.known().items() if name not in plan.inputs}
        self.shapes = {name: edge.shape for name, edge in plan.edges.items() if edge.shape is not None}
        self.shapes |= {name: values.shape for name, values in self.constants.items()}

    def blob(self, name: str, dims: Dims | None = None) -> Blob:
        """The tensor in these sizes; without any, in whatever sizes it has. Reshapes are added only here."""
        if name in self.constants:
            return self.memory(name, self.constants[name], dims or mat_dims(self.shapes[name]))
        return self.net.reshape(self.blobs[name], dims or self.blobs[name].dims)

    def memory(self, hint: str, values: Array, dims: Dims) -> Blob:
        blob = self.net.source("MemoryData", hint, dims)
        self.net.layers[-1].arrays = (values,)
        return blob

    def constant(self, node: Node, index: int) -> Array | None:
        """An optional input that has to be a constant."""
        if (rounded := dict(rounded_parameters(self.plan, node)).get(index)) is not None:
            return rounded
        name = node.inputs[index] if index < len(node.inputs) else ""
        if name and name not in self.constants:
            raise UnsupportedError(f"computes its input {name} at run time")
        return self.constants.get(name)

    def planes(self, name: str) -> Dims:
        """Channels, rows and columns. A 1-D signal becomes one row, since ncnn has no int8 for 1-D layers."""
        batch, channels, *space = self.shapes[name]
        if batch != 1 or len(space) not in (1, 2):
            raise UnsupportedError("needs a batch of 1, and one or two spatial axes")
        return (channels, *[1, *space][-2:])


def mat_dims(shape: Dims) -> Dims:
    """How ncnn's users hold a tensor: without its batch axis."""
    dims = (shape[1:] if len(shape) > 1 and shape[0] == 1 else shape) or (1,)
    if len(dims) > 4:
        raise UnsupportedError("has more than four axes beside the batch")
    return dims
