"""Finds the sets of tensors whose channels can be rescaled together without changing the model's function."""

from collections.abc import Callable
from dataclasses import dataclass, field

import onnx_ir as ir

from pipeline.ir.editing import attribute, constant, is_op, rank, required, size_along
from pipeline.ops.base import Channels, Kind
from pipeline.ops.linear import Linear
from pipeline.ops.table import operator
from pipeline.quant.placement import Placement


@dataclass
class EqualizationGroup:
    """Tensors that carry the same factor on each channel, and the places where it comes and goes."""

    channels: int
    axes: dict[ir.Value, int] = field(default_factory=dict)
    writers: list[Linear] = field(default_factory=list)
    readers: list[Linear] = field(default_factory=list)
    biases: list[ir.Node] = field(default_factory=list)
    """Adds of a constant, which must be scaled along."""
    mul_after: list[ir.Value] = field(default_factory=list)
    """Tensors whose producer cannot take the factor, so that a Mul must follow it."""
    mul_before: list[ir.Value] = field(default_factory=list)
    """Tensors that a table reads, so that a Mul must undo the factor first."""


class _BlockedError(Exception):
    pass


def find_groups(placement: Placement, *, allow_mul: bool) -> list[EqualizationGroup]:
    """Each group is grown from the input of a layer, then from the output of one."""
    layers = placement.layers()
    seeds = [(layer.source, layer, layer.inputs) for layer in layers]
    seeds += [(layer.node.outputs[0], layer, layer.outputs) for layer in layers]
    groups = []
    claimed: set[ir.Value] = set()
    blocked: set[tuple[ir.Value, int]] = set()  # Else each layer of a long residual stream would walk all of it.
    for value, layer, channels in seeds:
        if value in claimed or not layer.rank or channels == 1 or (value, layer.channel_axis % layer.rank) in blocked:
            continue
        walk = _Walk(placement, EqualizationGroup(channels))
        try:
            walk.visit(value, layer.channel_axis % layer.rank)
        except _BlockedError:
            blocked.update(walk.group.axes.items())
            continue
        group = walk.group
        needs_mul = group.mul_after or group.mul_before
        # A Mul's factors are shaped by the tensor's rank, which is unknown after an operator that ONNX cannot infer.
        can_mul = allow_mul and all(map(rank, (*group.mul_after, *group.mul_before)))
        if (can_mul or not needs_mul) and claimed.isdisjoint(group.axes):
            claimed.update(group.axes)
            if any(value in placement.group_of for value in group.axes):
                groups.append(group)
    return groups


class _Walk:
    def __init__(self, placement: Placement, group: EqualizationGroup) -> None:
        self.placement, self.group = placement, group

    def visit(self, value: ir.Value, axis: int) -> None:
        pending = [(value, axis)]
        while pending:
            value, axis = pending.pop()
            if self.group.axes.get(value, axis) != axis or self.placement.is_visible(value):
                raise _BlockedError
            if value not in self.group.axes:
                self.group.axes[value] = axis
                pending += self._upstream(value, axis) + self._downstream(value, axis)

    def _upstream(self, value: ir.Value, axis: int) -> list[tuple[ir.Value, int]]:
        node = value.producer()
        if value in self.placement.group_of and self.placement.is_entry(value):
            self.group.mul_after.append(value)
            return []
        if node is None:
            raise _BlockedError
        if layer := Linear.of(node):
            self._require(layer, axis, layer.outputs)
            self.group.writers.append(layer)
            return []
        links = self._links(node, axis, _input_axis)
        if links is None and self._is_table(node) and value in self.placement.group_of:
            self.group.mul_after.append(value)
            return []
        if links is None:
            raise _BlockedError
        if node in self.placement.fused and is_op(node, "Add"):
            self.group.biases.append(node)
        return links

    def _downstream(self, value: ir.Value, axis: int) -> list[tuple[ir.Value, int]]:
        found, tables = [], []
        for node in self.placement.readers(value):
            if node not in self.placement.integer_nodes and node not in self.placement.fused:
                raise _BlockedError
            if layer := Linear.of(node):
                self._require(layer, axis, layer.inputs)
                self.group.readers.append(layer)
            elif (links := self._links(node, axis, _output_axis)) and value in dict(links):
                found.append((node.outputs[0], links[0][1]))
            elif self._is_table(node) and value in self.placement.group_of:
                tables.append(node)
            else:
                raise _BlockedError
        if tables and (len(tables) != len(self.placement.readers(value)) or value in self.group.mul_after):
            raise _BlockedError
        if tables:
            self.group.mul_before.append(value)
        return found

    def _is_table(self, node: ir.Node) -> bool:
        """Bounded functions are left out: their channels fill the range already."""
        pointwise = self.placement.kinds[node] is Kind.POINTWISE and node not in self.placement.fused
        return pointwise and not (
            (operator(node).gate or is_op(node, "Tanh")) and node.outputs[0] in self.placement.group_of
        )

    def _require(self, layer: Linear, axis: int, channels: int) -> None:
        if not layer.rank or layer.channel_axis % layer.rank != axis or channels != self.group.channels:
            raise _BlockedError

    def _links(
        self, node: ir.Node, axis: int, across: Callable[[ir.Node, int], int | None]
    ) -> list[tuple[ir.Value, int]] | None:
        """The inputs whose factor reaches the node's output, with the channel axis on the far side of the node."""
        rule, far_axis = operator(node).channels, across(node, axis)
        carriers = self.placement.operands(node)
        if rule is Channels.BLOCKED or far_axis is None or not carriers or len(node.outputs) > 1:
            return None
        if rule in (Channels.SUMMED, Channels.GATED):
            carriers = self._binary_carriers(node, carriers)
            if any(rank(v) != rank(node.outputs[0]) or size_along(v, axis) != self.group.channels for v in carriers):
                return None
        return [(value, far_axis) for value in carriers] or None

    def _binary_carriers(self, node: ir.Node, operands: list[ir.Value]) -> list[ir.Value]:
        if node in self.placement.fused:
            return operands
        if self.placement.kinds[node] is not Kind.BINARY:
            by_constant = is_op(node, "Mul") and any(constant(value) is not None for value in node.inputs)
            return operands if by_constant and operands[0] in self.placement.group_of else []
        if operator(node).channels is Channels.SUMMED:
            return operands
        # In squeeze-and-excite, the gate is the operand that a sigmoid bounds.
        signals = [value for value in operands if not ((producer := value.producer()) and operator(producer).gate)]
        return signals if len(signals) == 1 else []


def _output_axis(node: ir.Node, axis: int) -> int | None:
    order = _permutation(node)
    return order.index(axis) if order else _same_axis(node, required(node, 0), node.outputs[0], axis)


def _input_axis(node: ir.Node, axis: int) -> int | None:
    order = _permutation(node)
    return order[axis] if order else _same_axis(node, node.outputs[0], required(node, 0), axis)


def _permutation(node: ir.Node) -> list[int]:
    return list(attribute(node, "perm", [])) if operator(node).channels is Channels.PERMUTED else []


def _same_axis(node: ir.Node, near: ir.Value, far: ir.Value, axis: int) -> int | None:
    rule = operator(node).channels
    if rule is Channels.RESHAPED:
        return _axis_after_reshape(near, far, axis)
    return None if rule is Channels.PERMUTED or (rule is Channels.SPATIAL and axis != 1) else axis


def _axis_after_reshape(near: ir.Value, far: ir.Value, axis: int) -> int | None:
    """The axis with the same size and the same number of values after it, and so the same index for each value."""

    def layout(value: ir.Value, index: int) -> tuple[int, int] | None:
        after = 1
        for later in range(index + 1, rank(value) or 0):
            after *= size_along(value, later) or 0
        size = size_along(value, index)
        return (size, after) if size and after else None

    wanted = layout(near, axis)
    return next((index for index in range(rank(far) or 0) if wanted and layout(far, index) == wanted), None)
