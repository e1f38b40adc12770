"""Names the recurrent layers that Keras 3 writes as a Loop over the steps of a sequence."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import (
    Editor,
    add_origins,
    attribute,
    constant,
    is_op,
    name_of,
    node_key,
    operand,
    rank,
    reads,
    required,
    size_along,
)
from pipeline.ir.extract import extract, free_inputs
from pipeline.model.passes.cells import Cell, bare, find_cell
from pipeline.recipe.spec import Array
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError

_MOST_STEPS = 2**14


def name_recurrent_layers(editor: Editor) -> None:
    """A Loop that does anything else, or whose length is not known in advance, stays."""
    for loop in editor.nodes("Loop"):
        body: ir.Graph = attribute(loop, "body")
        starts = {value: required(loop, 2 + index) for index, value in enumerate(body.inputs[2:])}
        updates = dict(zip(starts, body.outputs[1:], strict=False))
        for value in [value for value, after in updates.items() if bare(after) is value]:
            _read_from_outside(value, starts[value], updates.pop(value))
        for gather in (node for node in body if _takes_a_step(node, body)):
            control = _control([body.outputs[0], required(gather, 1)], updates, body)
            counted = set(free_inputs(control)) | {required(gather, 1)}
            cell = find_cell(gather.outputs[0], {k: after for k, after in updates.items() if k not in counted})
            counters = {value: after for value, after in updates.items() if value in counted}
            results = cell and _results(editor, loop, cell, updates)
            if cell and results and (steps := _steps(editor.model, loop, control, required(gather, 1), counters)):
                sequence = _first_steps(editor, loop, required(gather, 0), steps)
                _replace(
                    editor, loop, _layer(editor, loop, cell, sequence, [starts[each] for each in cell.states]), results
                )
                break


def _read_from_outside(carried: ir.Value, outer: ir.Value, passed_on: ir.Value) -> None:
    """For what a loop only hands on, such as its weights. Folding can then reach them."""
    for use in list(carried.uses()):
        if passed_on not in use.node.outputs:
            use.node.replace_input_with(use.idx, outer)


def _takes_a_step(node: ir.Node, body: ir.Graph) -> bool:
    if not is_op(node, "Gather") or attribute(node, "axis", 0):
        return False
    sequence = required(node, 0)
    return sequence.graph is not body and rank(sequence) == 3 and sequence.dtype == ir.DataType.FLOAT


def _control(wanted: list[ir.Value], updates: Mapping[ir.Value, ir.Value], body: ir.Graph) -> list[ir.Node]:
    """The nodes that these values depend on, in this round or in earlier ones."""
    for value in wanted:
        node = value.producer()
        needs = reads(node) if node and node.graph is body else [updates[value]] if value in updates else []
        wanted += [each for each in needs if each not in wanted]
    return [node for node in body if any(value in wanted for value in node.outputs)]


def _steps(
    model: ir.Model, loop: ir.Node, control: Sequence[ir.Node], index: ir.Value, counters: Mapping[ir.Value, ir.Value]
) -> int:
    """How often the loop runs, found by running its counters. 0 unless it takes the steps 0, 1, 2... in turn."""
    body: ir.Graph = attribute(loop, "body")
    (round_, going), condition = body.inputs[:2], body.outputs[0]
    given = [operand(loop, list(body.inputs).index(value)) for value in (round_, going, *counters)]
    if any(each and constant(each) is None for each in given):
        return 0
    most, goes, *starts = map(constant, given)
    feeds = {name_of(value): np.asarray(start) for value, start in zip(counters, starts, strict=True)}
    try:
        part = extract(model, control, dict.fromkeys([condition, index, *counters.values()]))
        session, needed = Session(part, optimize=False), {each.name for each in part.graph.input}
        for step in range(_MOST_STEPS if needed <= {*feeds, round_.name, going.name} else 0):
            if (most is not None and step >= most) or (goes is not None and not goes):
                return step
            feeds |= {name_of(round_): np.array(step, np.int64), name_of(going): np.array(True)}
            found = session.call({name: feeds[name] for name in needed})
            if found[name_of(index)].ndim or found[name_of(index)] != step:
                break
            feeds = {name_of(value): found[name_of(after)] for value, after in counters.items()}
            goes = None if goes is None else found[name_of(condition)]
    except ModelError:
        pass  # The first inference reports a loop that cannot run.
    return 0


def _results(editor: Editor, loop: ir.Node, cell: Cell, updates: Mapping[ir.Value, ir.Value]) -> dict[ir.Value, int]:
    """For each of the loop's results that is read, the layer's that replaces it. Empty if one has no such."""
    body: ir.Graph = attribute(loop, "body")
    finals = {value: 1 + index for index, value in enumerate(cell.states)}
    every = [0 if bare(each) is bare(updates[cell.states[0]]) else -1 for each in body.outputs[len(body.inputs) - 1 :]]
    places = zip(loop.outputs, [*(finals.get(value, -1) for value in body.inputs[2:]), *every], strict=False)
    results = {value: place for value, place in places if value.uses() or editor.is_visible(value)}
    return {} if -1 in results.values() else results


def _first_steps(editor: Editor, loop: ir.Node, sequence: ir.Value, steps: int) -> ir.Value:
    if size_along(sequence, 0) == steps:
        return sequence
    return _inserted(editor, loop, "Slice", sequence, np.array([0]), np.array([steps]))


def _layer(editor: Editor, loop: ir.Node, cell: Cell, sequence: ir.Value, starts: Sequence[ir.Value]) -> ir.Node:
    units, gates = cell.gates[0].recurrent.shape[1], cell.gates
    biases = [*(gate.input_bias for gate in gates), *(gate.recurrent_bias for gate in gates)]
    parameters = {
        "W": [gate.input.T for gate in gates],
        "R": [gate.recurrent.T for gate in gates],
        "B": [np.broadcast_to(bias, units) for bias in biases],
    }
    constants = (
        editor.initializer(loop, f"{node_key(loop)}/{name}", np.concatenate(parts)[None].astype(np.float32))
        for name, parts in parameters.items()
    )
    states = (_inserted(editor, loop, "Unsqueeze", start, np.array([0])) for start in starts)
    names = (editor.fresh(f"{node_key(loop)}/{cell.operator}") for _ in range(1 + len(starts)))
    layer = ir.node(
        cell.operator,
        [sequence, *constants, None, *states],
        {"hidden_size": units, **cell.attributes},
        outputs=[ir.Value(name=name, type=sequence.type) for name in names],
        name=loop.name,
    )
    loop.prepend(layer)
    add_origins(layer, loop)
    return layer


def _replace(editor: Editor, loop: ir.Node, layer: ir.Node, results: Mapping[ir.Value, int]) -> None:
    for old, place in results.items():
        new = _inserted(editor, loop, "Squeeze", layer.outputs[place], np.array([0 if place else 1]))
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        new.name, old.name, new.shape = old.name, editor.fresh(name_of(old)), old.shape
    # Its nodes would otherwise still count as readers of what they took from outside.
    for node in attribute(loop, "body").all_nodes():
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
    assert loop.graph is not None
    loop.graph.remove(loop, safe=True)


def _inserted(editor: Editor, loop: ir.Node, op_type: str, source: ir.Value, *integers: Array) -> ir.Value:
    name = f"{node_key(loop)}/{op_type}"
    operands = (editor.initializer(loop, f"{name}/given", each.astype(np.int64)) for each in integers)
    result = editor.insert(loop, op_type, [source, *operands], name)
    result.shape = None
    return result
