"""Decides which tensors are held in integers.

A layer's inputs are. So is whatever lies between one layer and the next, where every operator on the way has an
integer form. Anything that only leads to a float operator or an output stays float, since rounding it would buy
nothing: that keeps attention masks, mixed-unit outputs and final logits out of every range.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from math import inf

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, constant, is_op, name_of, node_key, operand
from pipeline.ops.base import Kind
from pipeline.ops.linear import Linear
from pipeline.ops.table import operator
from pipeline.qgraph.backend import Backend, Compute, Form
from pipeline.qgraph.plan import DOMAIN

_MASK = 1e4


@dataclass
class Group:
    """Tensors that share one encoding. The first gives the group its name."""

    members: list[ir.Value] = field(default_factory=list)

    @property
    def name(self) -> str:
        return name_of(self.members[0])


@dataclass(frozen=True)
class Rules:
    backend: Backend
    state: Mapping[str, str] = field(default_factory=dict)
    probes: Collection[str] = ()
    integer_io: bool = False
    floats: Collection[str] = ()
    """The keys of nodes that read floats, though they have a static integer form."""


class Placement:
    def __init__(self, model: ir.Model, rules: Rules) -> None:
        self._graph = model.graph
        self._rules = rules
        state, integer_io = rules.state, rules.integer_io
        self.kinds: dict[ir.Node, Kind] = {}
        self.fused: set[ir.Node] = set()
        """Clamps and biases that belong to the operator before them."""
        self._roots: dict[ir.Value, ir.Value] = {}
        for node in self._graph:
            self.kinds[node] = self._classify(node)
        self._supplied = {v for v in self._graph.inputs if _is_activation(v) and (integer_io or v.name in state)}
        self._after_a_layer: set[ir.Value] = set()
        self._supply()
        self._wanted = {v for v in self._graph.outputs if integer_io and v in self._supplied}
        self.integer_nodes: set[ir.Node] = set()
        self._want()
        self.groups = self._group(state)
        self.group_of = {value: group for group in self.groups for value in group.members}

    def operands(self, node: ir.Node) -> list[ir.Value]:
        """The inputs that carry the node's signal."""
        return [value for value in node.inputs[: operator(node).operands] if value and _is_activation(value)]

    def layers(self) -> list[Linear]:
        return [layer for node in self._graph if (layer := Linear.of(node))]

    def readers(self, value: ir.Value) -> list[ir.Node]:
        return [node for node in value.consumers() if operator(node).kind is not Kind.MEASURING]

    def is_visible(self, value: ir.Value) -> bool:
        return value.is_graph_output() or value.name in self._rules.probes

    def is_entry(self, value: ir.Value) -> bool:
        """Whether an encoded tensor is computed in float, so that rounding it is a step of its own."""
        return value not in self._supplied

    def follows_a_layer(self, value: ir.Value) -> bool:
        return value in self._after_a_layer

    def _classify(self, node: ir.Node) -> Kind:
        kind, operands = operator(node).kind, self.operands(node)
        if node_key(node) in self._rules.floats:
            return Kind.FLOAT
        if kind is Kind.LAYER:
            product = is_op(node, "MatMul") and len(operands) == 2
            return kind if product or Linear.of(node) else Kind.FLOAT
        if not operands or node.domain == DOMAIN:
            return Kind.FLOAT
        backend = self._rules.backend
        if backend.has(node.op_type, Form.INTEGER_ROWS):
            return Kind.RESCALING
        if kind not in (Kind.CLAMP, Kind.POINTWISE, Kind.BINARY):
            return kind
        has_kernel = backend.tables or backend.has(node.op_type, Compute.INT8)
        return self._classify_pointwise(node, kind, operands) if has_kernel else Kind.FLOAT

    def _classify_pointwise(self, node: ir.Node, kind: Kind, operands: list[ir.Value]) -> Kind:
        roots = {self._roots.get(value, value) for value in operands}
        if len(roots) > 1:
            return kind if kind is Kind.BINARY else Kind.FLOAT
        if not all(_is_parameter(value) for value in node.inputs if value and value not in operands):
            return Kind.FLOAT
        if self._fuses(node, operands[0]):
            self.fused.add(node)
        elif self._rules.backend.tables:
            self._roots[node.outputs[0]] = roots.pop()
        return Kind.POINTWISE

    def _fuses(self, node: ir.Node, source: ir.Value) -> bool:
        producer = source.producer()
        if producer is None or len(source.uses()) != 1 or self.is_visible(source):
            return False
        if operator(node).kind is Kind.CLAMP:
            return producer in self.fused or self.kinds[producer] in (Kind.LAYER, Kind.BINARY)
        is_product = is_op(producer, "MatMul") and self.kinds[producer] is Kind.LAYER
        return is_op(node, "Add") and is_product and Linear.of(producer) is not None

    def _supply(self) -> None:
        """Mark what integer operators could compute. An operand that no layer precedes can always be rounded."""
        after_a_layer = self._after_a_layer
        for node, kind in self.kinds.items():
            operands = self.operands(node)
            reachable = all(value in self._supplied or value not in after_a_layer for value in operands)
            fed = reachable and any(value in self._supplied for value in operands)
            if kind is Kind.LAYER or (fed and kind not in (Kind.FLOAT, Kind.MEASURING)):
                self._supplied.update(filter(_is_activation, node.outputs))
            weighted = operator(node).weights and kind is not Kind.KEEPING
            if weighted or (kind is not Kind.MEASURING and after_a_layer.intersection(node.inputs)):
                after_a_layer.update(node.outputs)

    def _want(self) -> None:
        layers = (node for node, kind in self.kinds.items() if kind is Kind.LAYER)
        self._wanted.update(self.unit_result(node) for node in layers if not self._can_end_in_float(node))
        for node, kind in reversed(self.kinds.items()):
            weighted = kind is Kind.LAYER or self._is_quickest_in_integers(node)
            if weighted or any(v in self._wanted and v in self._supplied for v in node.outputs):
                self.integer_nodes.add(node)
                self._wanted.update(self.operands(node))

    def _is_quickest_in_integers(self, node: ir.Node) -> bool:
        """By enough to pay for rounding its input."""
        costs = self._rules.backend.kernels(node.op_type).costs
        weighted = operator(node).weights and operator(node).kind is not Kind.KEEPING
        return bool(weighted) and 2 * costs.get(Compute.INT8, inf) < costs.get(Compute.WEIGHT_ONLY, inf)

    def _can_end_in_float(self, layer: ir.Node) -> bool:
        """A convolution may run on integer kernels only if its result is rounded. On a single position it is a
        classifier head, where precision matters and speed does not."""
        shape = layer.outputs[0].shape
        is_head = shape is not None and all(size == 1 for size in list(shape)[2:])
        forms = self._rules.backend.kernels(layer.op_type).forms
        return (is_head and Form.INTEGER_RESULT not in forms) or Form.FLOAT_RESULT in forms

    def unit_result(self, node: ir.Node) -> ir.Value:
        while (readers := self.readers(node.outputs[0])) and readers[0] in self.fused:
            node = readers[0]
        return node.outputs[0]

    def _is_inside_a_unit(self, value: ir.Value) -> bool:
        readers = [node for node in self.readers(value) if node in self.integer_nodes]
        if any(node in self.fused for node in readers):
            return True
        in_a_table = value in self._roots and value in self._supplied and not value.is_graph_output()
        return in_a_table and all(self.kinds[node] is Kind.POINTWISE for node in readers)

    def _unscaled(self) -> Iterator[tuple[ir.Value, ir.Value]]:
        """Operands that share the result's encoding. One of several keeps its own if others read it too."""
        for node, kind in self.kinds.items():
            integer = node in self.integer_nodes and kind is not Kind.FLOAT
            if integer and self._rules.backend.has(node.op_type, Form.SAME_ENCODING):
                operands = self.operands(node)
                shared = (value for value in operands if len(operands) == 1 or len(self.readers(value)) == 1)
                yield from ((value, node.outputs[0]) for value in shared)

    def origins(self, group: Group) -> list[ir.Value]:
        """The members that bring values of their own, which the others only move."""

        def is_moved(value: ir.Value) -> bool:
            node = value.producer()
            return node is not None and self.kinds[node] is Kind.KEEPING and operand(node, 0) in group.members

        return [value for value in group.members if not is_moved(value)]

    def fixed_range(self, group: Group) -> tuple[float, float] | None:
        """Where the backend dictates it. A state's input and an average stay within the range that they came from."""
        computed = [value for value in self.origins(group) if value.name not in self._rules.state]
        computed = [value for value in computed if not is_op(value.producer(), "AveragePool")]
        nodes = [value.producer() if value in self._supplied else None for value in computed]
        ranges = {self._rules.backend.kernels(node.op_type).fixed_range if node else None for node in nodes}
        return ranges.pop() if len(ranges) == 1 else None

    def _group(self, state: Mapping[str, str]) -> list[Group]:
        group_of: dict[ir.Value, Group] = {}
        for value in (*self._graph.inputs, *(value for node in self._graph for value in node.outputs)):
            producer = value.producer()
            keeps = producer is not None and self.kinds[producer] is Kind.KEEPING and value in self._supplied
            source = operand(producer, 0) if producer and keeps else None
            if source in group_of:
                group_of[value] = group_of[source]
            elif value in self._wanted and not self._is_inside_a_unit(value):
                group_of[value] = Group()
        by_name = {value.name: value for value in group_of}
        carried = [(by_name.get(first), by_name.get(second)) for first, second in state.items()]
        for first, second in (*self._unscaled(), *carried):
            if first in group_of and second in group_of:
                kept, merged = group_of[first], group_of[second]
                group_of = {value: kept if group is merged else group for value, group in group_of.items()}
        for value, group in group_of.items():
            group.members.append(value)
        return list({id(group): group for group in group_of.values()}.values())


def separate_entries(editor: Editor, placement: Placement) -> None:
    """Give integer operators their own copy of a float tensor that others read too, so those still get it exact."""
    for value in filter(placement.is_entry, placement.group_of):
        readers = placement.readers(value)
        integer = [node for node in editor.model.graph if node in readers and node in placement.integer_nodes]
        if len(integer) < len(readers) or placement.is_visible(value):
            copy = editor.insert(integer[0], "Identity", [value], f"{value.name}/rounded")
            for use in list(value.uses()):
                if use.node in integer:
                    use.node.replace_input_with(use.idx, copy)


def float_nodes(placement: Placement) -> list[ir.Node]:
    """The nodes that do arithmetic in float."""
    return [
        node
        for node, kind in placement.kinds.items()
        if (node not in placement.integer_nodes or (kind is Kind.FLOAT and not operator(node).weights))
        and node.domain != DOMAIN
        and kind not in (Kind.KEEPING, Kind.MEASURING)
        and any(value.dtype == ir.DataType.FLOAT for value in node.outputs)
    ]


def _is_activation(value: ir.Value) -> bool:
    return value.const_value is None and value.dtype == ir.DataType.FLOAT


def _is_parameter(value: ir.Value) -> bool:
    """Whether a constant is a scalar or a vector along one axis, and no mask."""
    values = constant(value)
    if values is None or values.size != max(values.shape, default=1):
        return False
    return values.size == 1 or bool(np.all(np.abs(values) < _MASK))
