"""Recognises one step of a GRU, an LSTM or an RNN that is spelt out in products, sums and activations."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import attribute, constant, is_op, operand, required
from pipeline.recipe.spec import Array

_WHOLE_AXIS = 2**31 - 1
"""A slice's end from here on means all."""


@dataclass(frozen=True)
class Gate:
    """`x @ input + input_bias` and `state @ recurrent + recurrent_bias`."""

    input: Array
    recurrent: Array
    input_bias: Array
    recurrent_bias: Array


@dataclass(frozen=True)
class Cell:
    operator: str
    gates: Sequence[Gate]
    """In ONNX's order."""
    states: Sequence[ir.Value]
    """The hidden state, and then an LSTM's cells, before the step."""
    attributes: Mapping[str, Any] = field(default_factory=dict)


def find_cell(x: ir.Value, updates: Mapping[ir.Value, ir.Value]) -> Cell | None:
    """The cell that makes every state's next value, as in `updates`, from those states and from `x`."""
    if len(updates) == 2:
        found = (cell for h, c in permutations(updates) for cell in _lstms(x, h, c, updates))
    else:
        found = (cell for h, after in updates.items() for match in (_grus, _rnns) for cell in match(x, h, after))
    return next(found, None) if len(updates) <= 2 else None


def bare(value: ir.Value) -> ir.Value:
    while (node := value.producer()) and is_op(node, "Identity"):
        value = required(node, 0)
    return value


def _rnns(x: ir.Value, h: ir.Value, after: ir.Value) -> Iterator[Cell]:
    for function in ("Tanh", "Relu", "Sigmoid"):
        if gate := _gate(after, function, x, h):
            yield Cell("RNN", [gate], [h], {"activations": [function]})


def _lstms(x: ir.Value, h: ir.Value, c: ir.Value, updates: Mapping[ir.Value, ir.Value]) -> Iterator[Cell]:
    """`c = forget * c + enter * candidate`, and `h = leave * tanh(c)`."""
    leaves = [gate for gate, other in _orders(updates[h], "Mul") if _argument(other, "Tanh") is bare(updates[c])]
    for kept, added in _orders(updates[c], "Add"):
        for enter, candidate in _orders(added, "Mul"):
            sigmoids = (_gate(each, "Sigmoid", x, h) for each in (enter, *leaves, *_factors_of(kept, c)))
            gates = [gate for gate in (*sigmoids, _gate(candidate, "Tanh", x, h)) if gate]
            if len(gates) == 4 and len(leaves) == 1:
                yield Cell("LSTM", gates, [h, c])


def _grus(x: ir.Value, h: ir.Value, after: ir.Value) -> Iterator[Cell]:
    """`h = update * h + (1 - update) * candidate`."""
    for kept, added in _orders(after, "Add"):
        for update in _factors_of(kept, h):
            candidates = (each for rest, each in _orders(added, "Mul") if _is_one_less(rest, update))
            gate = _gate(update, "Sigmoid", x, h)
            for reset, candidate, linear in (found for each in candidates for found in _candidates(each, x, h)):
                if gate:
                    yield Cell("GRU", [gate, reset, candidate], [h], {"linear_before_reset": int(linear)})


def _candidates(value: ir.Value, x: ir.Value, h: ir.Value) -> Iterator[tuple[Gate, Gate, bool]]:
    """A GRU's reset gate and candidate, and whether the reset follows the product with the state."""
    total = _sum(argument) if (argument := _argument(value, "Tanh")) else None
    if total is None or len(total.terms) != 2 or (heard := total.terms.get(x)) is None:
        return
    memory, matrix = next((term, matrix) for term, matrix in total.terms.items() if term is not x)
    for gate, gated in _orders(memory, "Mul"):
        reset, inner = _gate(gate, "Sigmoid", x, h), _sum(gated)
        if reset and matrix is not None and gated is h:
            yield reset, Gate(heard, matrix, total.bias, np.zeros(())), False
        elif reset and matrix is None and list(inner.terms) == [h] and (recalled := inner.terms[h]) is not None:
            yield reset, Gate(heard, recalled, total.bias, inner.bias), True


def _gate(value: ir.Value, function: str, x: ir.Value, h: ir.Value) -> Gate | None:
    total = _sum(argument) if (argument := _argument(value, function)) else None
    if total is None or len(total.terms) != 2:
        return None
    heard, recalled = total.terms.get(x), total.terms.get(h)
    return None if heard is None or recalled is None else Gate(heard, recalled, total.bias, np.zeros(()))


def _argument(value: ir.Value, function: str) -> ir.Value | None:
    node = bare(value).producer()
    return bare(required(node, 0)) if node and is_op(node, function) else None


def _orders(value: ir.Value, op_type: str) -> list[tuple[ir.Value, ir.Value]]:
    """The two operands of its producer, both ways round."""
    node = bare(value).producer()
    if node is None or not is_op(node, op_type):
        return []
    a, b = (bare(required(node, index)) for index in (0, 1))
    return [(a, b), (b, a)]


def _factors_of(product: ir.Value, known: ir.Value) -> list[ir.Value]:
    return [factor for factor, other in _orders(product, "Mul") if other is known][:1]


def _is_one_less(value: ir.Value, gate: ir.Value) -> bool:
    ones = (constant(first) for first, second in _orders(value, "Sub")[:1] if second is gate)
    return any(one is not None and one.size == 1 and one.item() == 1 for one in ones)


@dataclass(frozen=True)
class _Sum:
    """Of a bias and of tensors, each times its matrix or, for None, as it is."""

    terms: Mapping[ir.Value, Array | None]
    bias: Array = field(default_factory=lambda: np.zeros(()))

    @property
    def width(self) -> int | None:
        widths = {None if matrix is None else matrix.shape[1] for matrix in self.terms.values()}
        return widths.pop() if len(widths) == 1 else None

    def cut(self, columns: slice) -> "_Sum":
        terms = {term: None if matrix is None else matrix[:, columns] for term, matrix in self.terms.items()}
        return _Sum(terms, self.bias[columns] if self.bias.ndim else self.bias)


def _sum(value: ir.Value) -> _Sum:
    """A tensor of (sequences, columns) as far back as it is linear."""
    value = bare(value)
    node, known = value.producer(), constant(value)
    if known is not None and known.size == max(known.shape[-1:], default=1):
        return _Sum({}, known.ravel() if known.size > 1 else known.reshape(()))
    found = None
    if node and is_op(node, "Add"):
        found = _added(_sum(required(node, 0)), _sum(required(node, 1)))
    elif node and is_op(node, "MatMul", "Gemm"):
        found = _product(node)
    elif node and is_op(node, "Split", "Slice") and (whole := _sum(required(node, 0))).width:
        columns = _piece(node, value, whole.width) if is_op(node, "Split") else _columns(node)
        found = whole.cut(columns) if columns else None
    return found or _Sum({value: None})


def _added(a: _Sum, b: _Sum) -> _Sum | None:
    return None if a.terms.keys() & b.terms.keys() else _Sum({**a.terms, **b.terms}, a.bias + b.bias)


def _product(node: ir.Node) -> _Sum | None:
    matrix, addend = constant(required(node, 1)), operand(node, 2)
    plain = all(attribute(node, name, usual) == usual for name, usual in (("transA", 0), ("alpha", 1), ("beta", 1)))
    if matrix is None or matrix.ndim != 2 or not plain:
        return None
    product = _Sum({bare(required(node, 0)): matrix.T if attribute(node, "transB") else matrix})
    return _added(product, _sum(addend)) if addend else product


def _piece(split: ir.Node, value: ir.Value, width: int) -> slice | None:
    count, given = len(split.outputs), operand(split, 1)
    sizes = constant(given) if given else np.full(count, -(-width // count))
    if sizes is None or attribute(split, "axis", 0) not in (1, -1):
        return None
    index = list(split.outputs).index(value)
    return slice(int(sizes[:index].sum()), int(sizes[: index + 1].sum()))


def _columns(node: ir.Node) -> slice | None:
    """Those that a Slice takes, if it takes every row."""
    given = [operand(node, index) for index in range(1, 5)]
    starts, ends, axes, steps = map(constant, given)
    if starts is None or ends is None or any(each and constant(each) is None for each in given):
        return None
    axes, steps = np.arange(len(starts)) if axes is None else axes, np.ones_like(starts) if steps is None else steps
    cuts = {int(axis) % 2: slice(*map(int, cut)) for axis, *cut in zip(axes, starts, ends, steps, strict=True)}
    rows = cuts.get(0, slice(0, _WHOLE_AXIS, 1))
    return cuts.get(1) if (rows.start, rows.step) == (0, 1) and rows.stop >= _WHOLE_AXIS else None
