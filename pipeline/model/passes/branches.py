"""Takes the branch of an If whose condition is known: always, or at the recipe's sizes and Constants."""

import json
from collections.abc import Callable, Mapping
from enum import Enum, auto

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import Editor, add_origins, constant, for_shipping, is_op, name_of, subgraphs
from pipeline.model.network import Network
from pipeline.ops.table import operator

_HOISTED = "quantini.hoisted"
"""Marks an If whose branch was moved out, and lists the tensors that must stay outside it."""

Choices = dict[str, bool]
"""Each If's condition, by the node's name."""


class Branches(Enum):
    """What becomes of an If that only the recipe decides."""

    KEEP = auto()
    HOIST = auto()
    """Its branch's layers move in front of it, where the quantizer sees them. The export has them back inside."""
    INLINE = auto()
    """Its branch replaces it, for a format that holds only the recipe's sizes and Constants."""


def take_known(editor: Editor, choices: Choices | None = None) -> None:
    """Replace each If on a constant by its branch, and note that in `choices`."""
    for node in editor.nodes("If"):
        condition = constant(node.inputs[0])
        if condition is not None and condition.size == 1:
            if choices is not None:
                choices[node.name or ""] = bool(condition.item())
            _inline(editor, node, bool(condition.item()))


def recipe_choices(model: ir.Model, network: Network, settle: Callable[[ir.Model, Choices], None]) -> Choices:
    """Found on a copy that has the recipe's sizes and Constants built in. `settle` folds it, and notes its choices."""
    pinned = ir.from_proto(ir.to_proto(model))
    for value in list(pinned.graph.inputs):
        name = name_of(value)
        if name in network.constants:
            pinned.graph.inputs.remove(value)
            value.const_value = ir.tensor(np.asarray(network.constants[name]), name=name)
            value.shape = ir.Shape(value.const_value.shape.numpy())
            pinned.graph.register_initializer(value)
        elif value.shape is not None and len(value.shape) == len(sizes := network.inputs[name].shape):
            value.shape = ir.Shape(
                [own if isinstance(own, int) else size for own, size in zip(value.shape, sizes, strict=True)]
            )
    choices: Choices = {}
    count = -1
    while count < len(choices):  # Each If can hide the sizes that decide the next.
        count = len(choices)
        settle(pinned, choices)
    return choices


def follow(editor: Editor, choices: Mapping[str, bool], how: Branches, probes: tuple[str, ...]) -> None:
    for node in editor.nodes("If"):
        condition = choices.get(node.name or "")
        if condition is None or node.graph is not editor.model.graph:
            continue
        if how is Branches.INLINE:
            _inline(editor, node, condition)
        elif any(operator(inner).weights and not is_op(inner, "Gather") for inner in _of(node, condition).all_nodes()):
            _hoist(editor, node, _of(node, condition))
            node.metadata_props[_HOISTED] = json.dumps(probes)


def with_branches_restored(stored: onnx.ModelProto) -> onnx.ModelProto:
    """Move back into a hoisted branch all that only it needs, so that other inputs take the other branch unharmed."""
    if not any(entry.key == _HOISTED for node in stored.graph.node for entry in node.metadata_props):
        return stored
    model = ir.serde.deserialize_model(stored)
    marked = {node: node.metadata_props.pop(_HOISTED) for node in model.graph if _HOISTED in node.metadata_props}
    branches = {graph: node for node in marked for graph in subgraphs(node)}
    kept = {name for listed in marked.values() for name in json.loads(listed)}
    owners = {graph: node for node in model.graph.all_nodes() for graph in subgraphs(node)}

    def enclosing(node: ir.Node) -> list[ir.Graph]:
        assert node.graph is not None
        return [*enclosing(owners[node.graph]), node.graph] if node.graph in owners else []

    for node in reversed(list(model.graph)):
        if any(value.is_graph_output() or value.name in kept for value in node.outputs):
            continue
        paths = [enclosing(use.node) for value in node.outputs for use in value.uses()]
        shared = [level[0] for level in zip(*paths, strict=False) if len(set(level)) == 1 and level[0] in branches]
        if shared:
            model.graph.remove(node)
            shared[-1].insert_before(shared[-1][0], node)
    return for_shipping(model)


def _of(node: ir.Node, condition: bool) -> ir.Graph:
    return node.attributes["then_branch" if condition else "else_branch"].as_graph()


def _move_out(node: ir.Node, branch: ir.Graph) -> list[ir.Value]:
    """Empty a branch into the graph around `node`, and return what were its outputs."""
    assert node.graph is not None
    results, nodes, weights = list(branch.outputs), list(branch), list(branch.initializers.values())
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    for weight in weights:
        node.graph.register_initializer(weight)
    node.graph.insert_before(node, nodes)
    for inner in nodes:
        add_origins(inner, node)  # An override that names the If still selects its layers.
    return results


def _inline(editor: Editor, node: ir.Node, condition: bool) -> None:
    assert node.graph is not None
    results = _move_out(node, _of(node, condition))
    copies = [editor.insert(node, "Identity", [result], f"{result.name}/taken") for result in results]
    # The other branch must let go of what it reads, or that would still count as needed.
    for other in list(_of(node, not condition).all_nodes()):
        assert other.graph is not None
        other.graph.remove(other)
        for index in range(len(other.inputs)):
            other.replace_input_with(index, None)
    for old, new in zip(node.outputs, copies, strict=True):
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        new.name, new.type = old.name or new.name, old.type or new.type
    node.graph.remove(node, safe=True)


def _hoist(editor: Editor, node: ir.Node, branch: ir.Graph) -> None:
    for result in _move_out(node, branch):
        copy = ir.Value(name=editor.fresh(f"{result.name}/taken"), type=result.type)
        branch.append(ir.node("Identity", [result], outputs=[copy], name=copy.name))
        branch.outputs.append(copy)
