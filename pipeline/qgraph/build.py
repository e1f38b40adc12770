"""Builds the quantized graph from a float model and the formats chosen for its tensors and weights."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import attributes_of, constant, is_op, name_of, node_key, operand, reads, subgraphs
from pipeline.ops.base import Kind
from pipeline.ops.linear import Linear
from pipeline.ops.recurrent import state_bound
from pipeline.ops.table import operator
from pipeline.ops.windows import Window
from pipeline.qgraph.backend import ANY_PRECISION, Backend, Compute, Form
from pipeline.qgraph.encoding import Assignment, Encoding, Mode
from pipeline.qgraph.plan import Edge, Node, Plan
from pipeline.qgraph.qdq import qdq_model
from pipeline.recipe.spec import Array, Spec
from pipeline.runtime.base import Tensors
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError

_SIZED_BY_VALUES = ("NonZero", "NonMaxSuppression", "Unique", "Compress", "If", "Loop")
_CHAINED = (Kind.CLAMP, Kind.POINTWISE, Kind.BINARY)
_ZERO_POINT_SLACK = 1.01  # Fitting a zero point can stretch -1..1 a little.


def build_plan(
    source: onnx.ModelProto,
    assignment: Assignment,
    inputs: Mapping[str, Spec],
    backend: Backend | None = None,
    probes: Collection[str] = (),
    **rest: Any,
) -> Plan:
    """`rest` are the plan's other fields. A tensor in `probes` is not fused away."""
    graph = ir.serde.deserialize_model(assignment.model).graph
    edges = _edges(graph, assignment, inputs, rest.get("constants", {}))
    builder = _Builder(graph, assignment, edges, backend or Backend(others=ANY_PRECISION), probes)
    nodes = tuple(builder.fused(node) for node in graph if node not in builder.absorbed)
    inner = {name for node in nodes for name in node.inner}
    edges |= {n.inputs[0]: replace(edges[n.inputs[0]], dynamic=True) for n in nodes if n.precision is Compute.DYNAMIC}
    kept = {name: edge for name, edge in edges.items() if name not in inner}
    return Plan(source, assignment.model, inputs, nodes, kept, **rest)


def _edges(
    graph: ir.Graph, assignment: Assignment, inputs: Mapping[str, Spec], constants: Mapping[str, Array]
) -> dict[str, Edge]:
    values = {name_of(v): v for v in (*graph.inputs, *(v for node in graph for v in node.outputs)) if v.name}
    seen = dict(constants) | _trial(assignment.model, list(values), inputs, constants)
    known = {name for name in constants if name not in assignment.activations} | set(graph.initializers)
    for node in graph:
        needed, results = set(map(name_of, reads(node))), set(map(name_of, node.outputs))
        if not needed <= known and (is_op(node, *_SIZED_BY_VALUES) or not needed - known <= seen.keys()):
            seen = {name: array for name, array in seen.items() if name not in results}
        elif (needed <= known and not node.op_type.startswith("Random")) or operator(node).kind is Kind.MEASURING:
            known |= (results & seen.keys()) - assignment.activations.keys()
    edges = {}
    for name, value in values.items():
        array, encoding = seen.get(name), assignment.activations.get(name)
        if array is None:
            edges[name] = Edge(value.dtype.numpy().name if value.dtype else "", None, encoding)
        else:
            edges[name] = Edge(array.dtype.name, array.shape, encoding, np.array(array) if name in known else None)
    return edges


def _trial(
    model: onnx.ModelProto, names: list[str], inputs: Mapping[str, Spec], constants: Mapping[str, Array]
) -> Tensors:
    """Every tensor of one run on zeros, since shape inference stops at sizes that the graph computes."""
    fed = {name: spec for name, spec in inputs.items() if name not in constants}
    if not inputs or any(None in spec.shape for spec in fed.values()):
        return {}
    zeros = {name: np.zeros([size or 0 for size in spec.shape], spec.dtype) for name, spec in fed.items()}
    try:
        session = Session(qdq_model(model, {}, {}), [name for name in names if name not in inputs], optimize=False)
        feeds = session.fill_batch([zeros | dict(constants)])
        results = feeds | session.call(feeds)
    except ModelError:
        return {}  # Zero may be no valid length or index. A backend that needs sizes then says so.
    return {name: each for name, each in results.items() if isinstance(each, np.ndarray) and each.dtype != object}


class _Builder:
    def __init__(
        self,
        graph: ir.Graph,
        assignment: Assignment,
        edges: Mapping[str, Edge],
        backend: Backend,
        probes: Collection[str],
    ) -> None:
        self._layers, self._edges, self._backend, self._probes = assignment.layers, edges, backend, probes
        self.absorbed: set[ir.Node] = set()
        self._bits = {name: edge.encoding.bits for name, edge in edges.items() if edge.encoding}
        """Also for the tensors within a chain of pointwise operators, by the chain's input."""
        chained = [node for node in graph if operator(node).kind in _CHAINED]
        rounded_later: set[ir.Node] = set()
        for node in reversed(chained):
            if node_key(node) in self._bits or rounded_later.intersection(node.outputs[0].consumers()):
                rounded_later.add(node)
        for node in filter(rounded_later.__contains__, chained):
            if bits := self._input_bits(node):
                self._bits.setdefault(node_key(node), bits)

    def fused(self, node: ir.Node) -> Node:
        fused, last = self._plain(node), node
        while operator(node).kind in (Kind.LAYER, Kind.BINARY) and (follower := self._follower(last)):
            if (clamp := _clamp_after(fused.clamp, follower)) is not None:
                fused = replace(fused, clamp=clamp)
            elif last is node and (addend := _addend(node, follower)) is not None:
                fused = replace(fused, addend=addend)
            else:
                break
            fused, last = replace(fused, inner=(*fused.inner, node_key(last)), outputs=(node_key(follower),)), follower
            self.absorbed.add(follower)
        return fused

    def _plain(self, node: ir.Node) -> Node:
        precision = self._precision(node)
        integer = precision in (Compute.INT8, Compute.INT16)
        return Node(
            node.name or node_key(node),
            node.op_type,
            tuple(name_of(value) if value else "" for value in node.inputs),
            tuple(map(name_of, node.outputs)),
            precision,
            attributes_of(node),
            node.domain,
            self._window(node),
            self._layers.get(node_key(node)),
            state=self._state(node, index) if integer and (index := operator(node).state) else None,
            body=tuple(self._plain(inner) for graph in subgraphs(node) for inner in graph),
        )

    def _input_bits(self, node: ir.Node) -> int:
        """0 unless all the signal that it reads is in integers."""
        signal = (v for v in node.inputs[: operator(node).operands] if v and v.const_value is None)
        widths = [self._bits.get(name_of(value), 0) for value in signal]
        return max(widths) if widths and all(widths) else 0

    def _precision(self, node: ir.Node) -> Compute:
        entry, has_integers = operator(node), node_key(node) in self._layers
        if has_integers and (mode := self._layers[node_key(node)].mode) is not Mode.STATIC:
            return Compute.DYNAMIC if mode.is_dynamic else Compute.WEIGHT_ONLY
        if entry.kind in _CHAINED and node_key(node) not in self._bits:
            return Compute.FLOAT
        integer = has_integers or entry.kind not in (Kind.FLOAT, Kind.LAYER) or self._is_product(node)
        integer |= node_key(node) in self._bits and self._backend.has(node.op_type, Form.INTEGER_ROWS)
        bits = self._input_bits(node) if integer and node_key(node) in self._edges else 0
        wanted = Compute.INT8 if bits == 8 else Compute.INT16
        if bits and self._backend.has(node.op_type, wanted):
            return wanted
        return Compute.WEIGHT_ONLY if has_integers else Compute.FLOAT

    def _is_product(self, node: ir.Node) -> bool:
        return is_op(node, "MatMul") and all(value and value.const_value is None for value in node.inputs)

    def _shape(self, value: ir.Value | None) -> tuple[int, ...] | None:
        if value and value.const_value is not None:
            return tuple(value.const_value.shape.numpy())
        return edge.shape if value and (edge := self._edges.get(name_of(value))) else None

    def _window(self, node: ir.Node) -> Window | None:
        rule, sizes = operator(node).window, self._shape(operand(node, 0))
        if rule is None or sizes is None:
            return None
        given = attributes_of(node)
        kernel = tuple(given.get("kernel_shape", (self._shape(operand(node, 1)) or ())[2:]))
        return rule(given, kernel, sizes[2:]) if kernel else None

    def _state(self, node: ir.Node, index: int) -> Encoding:
        """16 bits. An initial state that arrives as floats is taken to lie within -1..1."""
        initial = operand(node, index)
        edge = self._edges.get(name_of(initial)) if initial else None
        values, largest = edge.values if edge else constant(initial), 1.0
        if values is not None:
            largest = float(np.abs(values).max())
        elif edge and edge.encoding:
            largest = max(map(abs, edge.encoding.range)) / _ZERO_POINT_SLACK
        return Encoding("uint16", state_bound(largest) / 2**15, 2**15)

    def _follower(self, node: ir.Node) -> ir.Node | None:
        """The only reader of a result that is neither rounded nor seen."""
        result = node.outputs[0]
        readers, edge = list(result.uses()), self._edges[name_of(result)]
        seen = result.is_graph_output() or result.name in self._probes or edge.encoding or edge.values is not None
        return readers[0].node if len(readers) == 1 and not seen and readers[0].node.graph is node.graph else None


def _clamp_after(clamp: tuple[float, float], node: ir.Node) -> tuple[float, float] | None:
    entry, given = operator(node), [value for value in node.inputs[1:] if value]
    if entry.kind is not Kind.CLAMP or entry.function is None or any(value.const_value is None for value in given):
        return None
    low, high = np.ravel(entry.function({}, np.array(clamp), *map(constant, node.inputs[1:])))
    return float(low), float(high)


def _addend(node: ir.Node, follower: ir.Node) -> Array | None:
    layer = Linear.of(node) if is_op(node, "MatMul") and is_op(follower, "Add") else None
    values = next((found for value in follower.inputs if (found := constant(value)) is not None), None)
    if layer is None or values is None or values.ndim > (layer.rank or 1):
        return None
    return values.ravel() if values.size == 1 or values.size == values.shape[-1] == layer.outputs else None
