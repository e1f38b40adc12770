"""Unrolls a GRU, LSTM or RNN of fixed length into Gemm and pointwise nodes, for a backend that lacks the operator."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import (
    Editor,
    add_origins,
    attribute,
    constant,
    editable,
    is_op,
    name_of,
    node_key,
    operand,
    remove_unused,
    required,
)
from pipeline.model.network import Network
from pipeline.ops.recurrent import MOST_UNROLLED_STEPS
from pipeline.recipe.spec import Array
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError

State: TypeAlias = ir.Value | None
"""None is all zeros."""

_MARK = "quantini.unrolled"
_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_WITHOUT_SETTINGS = {"Relu", "Sigmoid", "Tanh"}
_MOVES = ("Expand", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze")


def unrolled(network: Network, operators: Collection[str]) -> Network | None:
    """The prepared `network` with these operators spelt step by step. None if it has none that can be."""
    if not any(node.op_type in operators for node in network.model.graph.node):
        return None
    model = editable(network.model)
    nodes = [node for node in model.graph if is_op(node, *operators) and _is_plain(node)]
    lengths, editor = _lengths(network, nodes), Editor(model, network.probes)
    for node, steps in lengths.items():
        _Unroller(editor, node, steps).run()
    remove_unused(model, network.probes)
    return replace(network, model=ir.serde.serialize_model(model)) if lengths else None


def is_unrolled(node: ir.Node) -> bool:
    """Whether it is part of a recurrence, whose errors grow from step to step."""
    return _MARK in node.metadata_props


def _is_plain(node: ir.Node) -> bool:
    parameters = [operand(node, index) for index in (1, 2, 3, 7)]
    known = all(value is None or value.const_value is not None for value in parameters)
    usual = _WITHOUT_SETTINGS.issuperset(attribute(node, "activations", ()))
    return known and usual and not any(attribute(node, name) for name in ("input_forget", "clip", "layout"))


def _lengths(network: Network, nodes: list[ir.Node]) -> dict[ir.Node, int]:
    """Of the nodes whose sequences all have one fixed length, from a run on zeros."""
    fed = {name: spec for name, spec in network.inputs.items() if name not in network.constants}
    if not nodes or any(None in spec.shape for spec in fed.values()):
        return {}
    wanted = {name_of(value) for node in nodes for value in (required(node, 0), operand(node, 4)) if value}
    stored = {name_of(v): values for node in nodes for v in node.inputs if v and (values := constant(v)) is not None}
    zeros = {name: np.zeros([size or 0 for size in spec.shape], spec.dtype) for name, spec in fed.items()}
    try:
        session = Session(network.model, sorted(wanted - network.inputs.keys() - stored.keys()), optimize=False)
        feeds = session.fill_batch([zeros | dict(network.constants)])
        seen = stored | feeds | session.call(feeds)
    except ModelError:
        return {}
    found = {}
    for node in nodes:
        steps, given = seen[name_of(required(node, 0))].shape[0], operand(node, 4)
        if 0 < steps <= MOST_UNROLLED_STEPS and (given is None or np.all(seen[name_of(given)] == steps)):
            found[node] = steps
    return found


def _is_zero(value: ir.Value) -> bool:
    """Exporters build the default state from the batch size, so that it is no constant."""
    node, values = value.producer(), constant(value)
    if node is None:
        return values is not None and not values.any()
    if is_op(node, "ConstantOfShape"):
        return "value" not in node.attributes or not attribute(node, "value").numpy().any()
    return is_op(node, *_MOVES) and _is_zero(required(node, 0))


class _Unroller:
    def __init__(self, editor: Editor, node: ir.Node, steps: int) -> None:
        self._editor, self._node, self._steps = editor, node, steps
        self._hidden = np.asarray(constant(node.inputs[2])).shape[-1]

    def run(self) -> None:
        node, way = self._node, attribute(self._node, "direction", "forward")
        rows = self._reshaped(required(node, 0), -1, np.asarray(constant(node.inputs[1])).shape[-1])
        backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[way]
        ends = [_Direction(self, node, index).run(rows, self._steps, back) for index, back in enumerate(backwards)]
        for index, old in enumerate(node.outputs):
            if old.name:
                new = self._sequence([each[0] for each in ends]) if index == 0 else self._last(ends, index)
                name = old.name
                old.replace_all_uses_with(new, replace_graph_outputs=True)
                old.name, new.name, new.shape = self._editor.fresh(name), name, old.shape
        assert node.graph is not None
        node.graph.remove(node, safe=True)

    def _sequence(self, directions: list[list[ir.Value]]) -> ir.Value:
        rows = self._joined([value for step in zip(*directions, strict=True) for value in step])
        return self._reshaped(rows, self._steps, len(directions), -1, self._hidden)

    def _last(self, ends: list[tuple[Any, ...]], index: int) -> ir.Value:
        both = self._joined([each[index] for each in ends])
        return self._reshaped(both, len(ends), -1, self._hidden)

    def op(self, op_type: str, *inputs: ir.Value | Array, **attributes: Any) -> ir.Value:
        editor, node, name = self._editor, self._node, f"{node_key(self._node)}/{op_type}"
        values = [
            each if isinstance(each, ir.Value) else editor.initializer(node, f"{name}/c", each) for each in inputs
        ]
        result = editor.insert(node, op_type, values, name, attributes)
        made, result.shape = result.producer(), None
        assert made is not None
        add_origins(made, node)
        made.metadata_props[_MARK] = "1"
        return result

    def initial(self, index: int, direction: int) -> State:
        value = operand(self._node, index)
        if value is None or _is_zero(value):
            return None
        return self.op("Gather", value, np.array(direction), axis=0)

    def by_step(self, rows: ir.Value, width: int) -> list[ir.Value]:
        if self._steps == 1:
            return [rows]
        steps = self._reshaped(rows, self._steps, -1, width)
        return [self.op("Gather", steps, np.array(step), axis=0) for step in range(self._steps)]

    def _reshaped(self, value: ir.Value, *shape: int) -> ir.Value:
        return self.op("Reshape", value, np.array(shape))

    def _joined(self, values: list[ir.Value]) -> ir.Value:
        return self.op("Concat", *values, axis=0) if len(values) > 1 else values[0]


class _Direction:
    """One direction's parameters and its step. Gates lie in ONNX's order: z, r, h for a GRU, and i, o, f, c."""

    def __init__(self, unroller: _Unroller, node: ir.Node, index: int) -> None:
        self._unroller, self._node, self._index, self._op = unroller, node, index, unroller.op
        given = [constant(operand(node, each)) for each in (1, 2, 3, 7)]
        self._input, self._recurrent = (np.asarray(each)[index] for each in given[:2])
        width, self._size = self._recurrent.shape
        biases = np.zeros((2, width), np.float32) if given[2] is None else given[2][index].reshape(2, width)
        self._peepholes = None if given[3] is None else given[3][index].reshape(3, -1)
        self._resets_last = is_op(node, "GRU") and bool(attribute(node, "linear_before_reset", 0))
        # Only a bias that the reset gate scales has to stay with the recurrent product.
        self._inner_bias = biases[1] * (np.arange(width) >= 2 * self._size) * self._resets_last
        self._bias = biases[0] + biases[1] - self._inner_bias
        usual = _ACTIVATIONS[node.op_type]
        self._functions = attribute(node, "activations", usual * 2)[index * len(usual) :][: len(usual)]

    def run(self, rows: ir.Value, steps: int, backwards: bool) -> tuple[list[ir.Value], State, State]:
        """Each step's hidden state, the last one, and the last cell state."""
        inputs = self._unroller.by_step(self._op("Gemm", rows, self._input, self._bias, transB=1), len(self._bias))
        hidden, cell = (self._unroller.initial(index, self._index) for index in (5, 6))
        results = {}
        for step in range(steps)[:: -1 if backwards else 1]:
            if is_op(self._node, "LSTM"):
                hidden, cell = self._lstm(inputs[step], hidden, cell)
            elif is_op(self._node, "GRU"):
                hidden = self._gru(inputs[step], hidden)
            else:
                hidden = self._op(self._functions[0], self._plus(inputs[step], self._product(hidden, 0, 1)))
            results[step] = hidden
        return [results[step] for step in range(steps)], hidden, cell

    def _lstm(self, given: ir.Value, hidden: State, cell: State) -> tuple[ir.Value, ir.Value]:
        sums, (squash, propose, emit) = self._plus(given, self._product(hidden, 0, 4)), self._functions

        def gate(index: int, seen: State) -> ir.Value:
            peeps = None if seen is None or self._peepholes is None else self._op("Mul", seen, self._peepholes[index])
            return self._op(squash, self._plus(self._gates(sums, index), peeps))

        written = self._op("Mul", gate(0, cell), self._op(propose, self._gates(sums, 3)))
        cell = self._plus(written, cell and self._op("Mul", gate(2, cell), cell))
        return self._op("Mul", gate(1, cell), self._op(emit, cell)), cell

    def _gru(self, given: ir.Value, hidden: State) -> ir.Value:
        squash, propose = self._functions
        gates = self._op(squash, self._plus(self._gates(given, 0, 2), self._product(hidden, 0, 2)))
        update, reset = self._gates(gates, 0), self._gates(gates, 1)
        recalled: State
        if self._resets_last:
            recalled = self._op("Mul", reset, self._product(hidden, 2, 1) or self._inner_bias[2 * self._size :])
        else:
            recalled = self._product(hidden and self._op("Mul", reset, hidden), 2, 1)
        proposed = self._op(propose, self._plus(self._gates(given, 2), recalled))
        if hidden is None:
            return self._op("Sub", proposed, self._op("Mul", update, proposed))
        return self._op("Add", proposed, self._op("Mul", update, self._op("Sub", hidden, proposed)))

    def _product(self, hidden: State, first: int, count: int) -> State:
        rows = slice(first * self._size, (first + count) * self._size)
        return hidden and self._op("Gemm", hidden, self._recurrent[rows], self._inner_bias[rows], transB=1)

    def _gates(self, sums: ir.Value, first: int, count: int = 1) -> ir.Value:
        return self._op("Slice", sums, *np.array([[first * self._size], [(first + count) * self._size], [1]]))

    def _plus(self, value: ir.Value, other: State) -> ir.Value:
        return value if other is None else self._op("Add", value, other)
