"""Where a model's tensors can be compared, and the parts of the model between those places."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pipeline.runtime.base import Tensors

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
_PLUMBING = frozenset({"QuantizeLinear", "DequantizeLinear", "Cast"})
_PASSED_ON = frozenset({"Cast", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Flatten", "ReduceMean"})
_ROUNDING = frozenset({"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeLSTM"})
_APPROXIMATED = frozenset({"Sigmoid", "HardSigmoid", "Tanh", "Softmax", "Erf", "Gelu", "GRU", "LSTM"})
_FUSED_BEFORE_QUANTIZING = frozenset({"Relu", "Clip"})


@dataclass(frozen=True)
class Point:
    """A tensor at which runtimes are compared."""

    tensor: str
    name: str
    """Its name in the user's model."""
    step: float = 0.0
    """Where it is quantized, the step of an 8-bit grid over its range."""
    approximated: bool = False
    """Whether runtimes approximate its operator to an absolute error, however small the values."""


@dataclass(frozen=True)
class Part:
    """What makes one tensor from those compared before it: a node, with whatever is fused to it."""

    model: onnx.ModelProto
    inputs: tuple[str, ...]
    operator: str
    rounds_inside: bool
    """Whether it quantizes along the way, where a last-bit difference can flip a code."""


class Graph:
    def __init__(self, model: onnx.ModelProto, user_names: Set[str]) -> None:
        self.model = model
        graph = model.graph
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = [value.name for value in graph.input if value.name not in self._stored]
        self.outputs = [value.name for value in graph.output]
        self._nodes = list(graph.node)
        self._position = {name: index for index, node in enumerate(self._nodes) for name in node.output if name}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._data = set(self.inputs)  # Tensors that depend on the inputs' values.
        for node in self._nodes:
            for name in _reads(node):
                self._readers[name].append(node)
            if node.op_type not in {"Shape", "Size"} and self._data.intersection(_reads(node)):
                self._data.update(filter(None, node.output))
        self.points = self._find_points(user_names)

    def exposing(self, tensors: Iterable[str], known: Tensors) -> onnx.ModelProto:
        """The model with these outputs in place of its own, and without the nodes and inputs that they do not need.

        Its inputs and outputs take the sizes and types of those `known`.
        """
        wanted = list(tensors)
        nodes = self._upstream(wanted, set())
        read = {*wanted, *(name for node in nodes for name in _reads(node))}
        inputs = [_described(name, known) for name in self.inputs if name in read]
        return self._assemble(nodes, inputs, [_described(name, known) for name in wanted])

    def ancestors(self, *tensors: str) -> set[str]:
        return {name for node in self._upstream(tensors, set()) for name in _reads(node)}

    def loose_ends(self, points: Sequence[Point]) -> list[str]:
        """The tensors among these that none of the others is made from."""
        read = self.ancestors(*(point.tensor for point in points))
        return [point.tensor for point in points if point.tensor not in read]

    def part(self, tensor: str, known: Tensors) -> Part:
        """What makes `tensor` from the nearest `known` tensors, whose sizes and types its inputs take."""
        cuts = known.keys() - {tensor}
        nodes = self._upstream([tensor], cuts)
        inputs = tuple(dict.fromkeys(name for node in nodes for name in _reads(node) if name in cuts))
        computing = [node.op_type for node in nodes if self._data.intersection(node.output)]
        operator = "+".join(kind for kind in computing if kind not in _PLUMBING) or (computing or ["Constant"])[0]
        quantizers = sum(kind in _ROUNDING for kind in computing) - (self._quantizer_of(tensor) is not None)
        pairs = {name: pair for name in inputs if (pair := self._requantize(name))}
        renamed = {name: pair[-1].output[0] for name, pair in pairs.items()}
        nodes = [*(node for pair in pairs.values() for node in pair), *(_rewired(node, renamed) for node in nodes)]
        model = self._assemble(nodes, [_described(name, known) for name in inputs], [_described(tensor, known)])
        return Part(model, inputs, operator, rounds_inside=quantizers > 0)

    def _find_points(self, user_names: Set[str]) -> list[Point]:
        told = onnx.ModelProto()  # ONNX cannot infer past this operator of ONNX Runtime's. Joined messages merge.
        recurrent = (name for node in self._nodes if node.op_type == "DynamicQuantizeLSTM" for name in node.output)
        told.graph.value_info.extend(
            helper.make_tensor_value_info(name, _FLOATS[0], None) for name in recurrent if name
        )
        typed = self.model.SerializeToString() + told.SerializeToString()
        inferred = onnx.shape_inference.infer_shapes(typed).graph.value_info
        floats = {value.name for value in inferred if value.type.tensor_type.elem_type in _FLOATS}
        points: list[Point] = []
        for tensor in reversed([name for name in self._position if name in self._data or name in self.outputs]):
            quantizer = self._quantizer_of(tensor)
            if tensor in self.outputs or (tensor in user_names and tensor in floats and not self._is_fused(tensor)):
                points.append(Point(tensor, tensor, self._step(tensor), self._is_approximated(tensor)))
            elif quantizer is not None and quantizer.output[0] != tensor:
                # An input's rounded copy goes by the input's name, and a tensor of our own by the next of the user's.
                source = quantizer.input[0]
                name = source if source in user_names or not points else points[-1].name
                points.append(Point(tensor, name, self._step(tensor)))
        return points[::-1]

    def _is_approximated(self, tensor: str) -> bool:
        node = self._producer(tensor)
        if node is not None and node.op_type in _PASSED_ON:
            return self._is_approximated(node.input[0])
        return node is not None and node.op_type in _APPROXIMATED

    def _is_fused(self, tensor: str) -> bool:
        """Whether it lies inside an integer kernel, which exposing it would break up."""
        if self._quantizer_of(tensor) is not None:
            return False
        return all(
            node.op_type == "QuantizeLinear"
            or (node.op_type in _FUSED_BEFORE_QUANTIZING and self._feeds_only_quantizers(node.output[0]))
            for node in self._readers[tensor]
        )

    def _feeds_only_quantizers(self, tensor: str) -> bool:
        return {node.op_type for node in self._readers[tensor]} == {"QuantizeLinear"}

    def _quantizer_of(self, tensor: str) -> onnx.NodeProto | None:
        node = self._producer(tensor)
        if node is not None and node.op_type == "DequantizeLinear":
            node = self._producer(node.input[0])
        return node if node is not None and node.op_type == "QuantizeLinear" else None

    def _producer(self, tensor: str) -> onnx.NodeProto | None:
        return self._nodes[self._position[tensor]] if tensor in self._position else None

    def _step(self, tensor: str) -> float:
        quantizer = self._quantizer_of(tensor)
        if quantizer is None or not all(name in self._stored for name in quantizer.input[1:]):
            return 0.0
        scale, *zero = (numpy_helper.to_array(self._stored[name]) for name in quantizer.input[1:])
        codes = 256.0 if zero and zero[0].itemsize == 2 else 1.0
        return codes if quantizer.output[0] == tensor else codes * float(np.max(scale))

    def _upstream(self, tensors: Iterable[str], cuts: Set[str]) -> list[onnx.NodeProto]:
        found: set[int] = set()
        pending = list(tensors)
        while pending:
            position = self._position.get(pending.pop())
            if position is not None and position not in found:
                found.add(position)
                pending += [name for name in _reads(self._nodes[position]) if name not in cuts]
        return [self._nodes[position] for position in sorted(found)]

    def _requantize(self, tensor: str) -> list[onnx.NodeProto]:
        """A quantized input passes through its own grid again, so that runtimes pick the same integer kernel."""
        quantizer = self._quantizer_of(tensor)
        if quantizer is None or quantizer.output[0] == tensor:
            return []
        exact, codes, grid = quantizer.input[0], quantizer.output[0], quantizer.input[1:]
        return [
            helper.make_node("QuantizeLinear", [tensor, *grid], [codes]),
            helper.make_node("DequantizeLinear", [codes, *grid], [f"{exact}/again"]),
        ]

    def _assemble(
        self,
        nodes: Sequence[onnx.NodeProto],
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
    ) -> onnx.ModelProto:
        needed = dict.fromkeys([*(name for node in nodes for name in _reads(node)), *(each.name for each in outputs)])
        stored = [self._stored[name] for name in needed if name in self._stored]
        return helper.make_model(
            helper.make_graph(nodes, "part", inputs, outputs, stored),
            ir_version=max(self.model.ir_version, 4),
            opset_imports=self.model.opset_import,
            functions=self.model.functions,
        )


def _rewired(node: onnx.NodeProto, names: Mapping[str, str]) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = [names.get(name, name) for name in node.input]
    return copy


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """The node's inputs, and the tensors that its subgraphs take from outside."""
    yield from filter(None, node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in _reads(inner) if name not in own)


def _described(name: str, known: Tensors) -> onnx.ValueInfoProto:
    if name not in known:
        return onnx.ValueInfoProto(name=name)
    array = known[name]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
