"""What is kept above 8 bits, by the recipe's overrides or for a budget."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from pipeline.ir.editing import node_key, origins, subgraphs
from pipeline.quant.placement import Group, Placement
from pipeline.quant.settings import Override, Precision
from pipeline.quant.weights.nearest import weight_inputs


@dataclass(frozen=True)
class Promotions:
    tensors: Mapping[str, Precision] = field(default_factory=dict)
    """By group. Int8 pins a group, so that no budget promotes it."""
    weights: Mapping[str, Precision] = field(default_factory=dict)
    """By layer: Int8 or Float."""

    def __or__(self, other: Promotions) -> Promotions:
        """A tensor that is already in float stays there."""
        wider = {name: to for name, to in other.tensors.items() if self.tensors.get(name) is not Precision.FLOAT}
        return Promotions({**self.tensors, **wider}, {**self.weights, **other.weights})


def matches(mask: str, names: Iterable[str]) -> bool:
    """Brackets are common in tensor names, so only `*` and `?` are special."""
    pattern = re.sub(r"(\\\*)+", ".*", re.escape(mask)).replace(r"\?", ".")
    return any(re.fullmatch(pattern, name, re.DOTALL) for name in names)


def from_overrides(model: ir.Model, placement: Placement, overrides: Sequence[Override]) -> Promotions:
    """Where two overrides meet on a tensor, the later one wins."""
    tensors: dict[str, Precision] = {}
    weights: dict[str, Precision] = {}
    for override in overrides:
        for node in model.graph.all_nodes():
            if any(matches(mask, origins(node)) for mask in override.layers):
                unit = _unit_of(node, placement)
                tensors |= {group.name: override.precision for group in _groups_around(unit, placement)}
                kept = Precision.FLOAT if override.precision is Precision.FLOAT else Precision.INT8
                inner = [each for graph in subgraphs(node) for each in graph.all_nodes()]
                weights |= {node_key(each): kept for each in (*unit, *inner) if weight_inputs(each)}
        inputs = [v for v in model.graph.inputs if any(matches(mask, [v.name or ""]) for mask in override.layers)]
        tensors |= {group.name: override.precision for value in inputs for group in _first_groups(value, placement)}
    return Promotions(tensors, weights)


def _unit_of(node: ir.Node, placement: Placement) -> list[ir.Node]:
    """The node, and those that run as one operator with it."""
    unit = [node]
    for member in unit:
        if member not in placement.integer_nodes:
            continue
        inner = [v for v in (*placement.operands(member), *member.outputs) if v not in placement.group_of]
        touching = (each for value in inner for each in (value.producer(), *value.consumers()))
        unit += [each for each in dict.fromkeys(touching) if each in placement.integer_nodes and each not in unit]
    return unit


def _groups_around(unit: Sequence[ir.Node], placement: Placement) -> list[Group]:
    values = (value for node in unit for value in (*node.inputs, *node.outputs))
    return [placement.group_of[value] for value in values if value in placement.group_of]


def _first_groups(value: ir.Value, placement: Placement) -> list[Group]:
    """Where a model input is first rounded."""
    pending, groups = [value], []
    for each in pending:
        if each in placement.group_of:
            groups.append(placement.group_of[each])
        elif not placement.follows_a_layer(each):
            pending += [output for node in each.consumers() for output in node.outputs if output not in pending]
    return groups
