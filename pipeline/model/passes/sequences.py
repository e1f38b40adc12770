"""Replaces sequences whose members are known by the tensors themselves."""

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, attribute, constant, is_op, node_key, operand, required, size_along

_MOST_PIECES = 1024


def unpack_sequences(editor: Editor) -> None:
    """Exporters write `split`, `unbind`, `chunk` and lists of tensors so. No integer can pass through a sequence."""
    known: dict[ir.Value, list[ir.Value]] = {}
    for node in editor.nodes():
        if "Sequence" not in node.op_type or node.domain:
            continue
        source = operand(node, 0)
        members = known.get(source) if source else None
        if (made := _members(editor, node, members)) is not None:
            known[node.outputs[0]] = made
        elif result := _slice_at(editor, node) if members is None else _read(editor, node, members):
            editor.take_over(result, node)


def _members(editor: Editor, node: ir.Node, before: list[ir.Value] | None) -> list[ir.Value] | None:
    """The tensors in the sequence that the node makes."""
    if is_op(node, "SequenceEmpty", "SequenceConstruct"):
        return [value for value in node.inputs if value]
    if is_op(node, "SplitToSequence"):
        # Where the sequence itself must stay, a Split beside it would only double the work.
        return _split(editor, node) if _only_read(node.outputs[0]) else None
    if before is None:
        return None
    if is_op(node, "SequenceInsert") and (at := _position(node, 2, len(before))) is not None:
        return [*before[:at], required(node, 1), *before[at:]]
    if is_op(node, "SequenceErase") and before and (at := _position(node, 1, -1)) is not None:
        return [value for index, value in enumerate(before) if index != at % len(before)]
    return None


def _only_read(sequence: ir.Value) -> bool:
    readers = sequence.consumers()
    return not sequence.is_graph_output() and all(
        "Sequence" in node.op_type and (not is_op(node, "SequenceAt") or _position(node, 1, 0) is not None)
        for node in readers
    )


def _position(node: ir.Node, index: int, default: int) -> int | None:
    if operand(node, index) is None:
        return default
    given = constant(operand(node, index))
    return None if given is None else int(given.item())


def _read(editor: Editor, node: ir.Node, members: list[ir.Value]) -> ir.Value | None:
    name = f"{node_key(node)}/member"
    if is_op(node, "SequenceLength"):
        return editor.insert(node, "Identity", [editor.initializer(node, name, np.array(len(members), np.int64))], name)
    if is_op(node, "SequenceAt") and (at := _position(node, 1, 0)) is not None and -len(members) <= at < len(members):
        return editor.insert(node, "Identity", [members[at]], name)
    if not (is_op(node, "ConcatFromSequence") and members):
        return None
    axis = attribute(node, "axis")
    if attribute(node, "new_axis", 0):
        members = [_on_axis(editor, node, "Unsqueeze", value, axis) for value in members]
    return editor.insert(node, "Concat", members, name, {"axis": axis})


def _split(editor: Editor, node: ir.Node) -> list[ir.Value] | None:
    assert node.graph is not None
    source, axis, name = required(node, 0), attribute(node, "axis", 0), node_key(node)
    sizes, total = constant(operand(node, 1)) if operand(node, 1) else np.array(1), size_along(source, axis)
    if sizes is not None and sizes.ndim == 0:
        sizes = np.diff([*range(0, total, int(sizes)), total]) if total and sizes > 0 else None
    if sizes is None or not 0 < len(sizes) <= _MOST_PIECES:
        return None
    pieces = [ir.Value(name=editor.fresh(f"{name}/{index}"), type=source.type) for index in range(len(sizes))]
    inputs = [source, editor.initializer(node, f"{name}/sizes", sizes.astype(np.int64))]
    node.graph.insert_before(node, ir.node("Split", inputs, {"axis": axis}, outputs=pieces, name=pieces[0].name))
    return [_on_axis(editor, node, "Squeeze", piece, axis) for piece in pieces] if _drops_axis(node) else pieces


def _slice_at(editor: Editor, node: ir.Node) -> ir.Value | None:
    """One of a varying number of equal pieces, counted from the start."""
    split = required(node, 0).producer() if is_op(node, "SequenceAt") else None
    if split is None or not is_op(split, "SplitToSequence") or (at := _position(node, 1, 0)) is None or at < 0:
        return None
    size, axis = constant(operand(split, 1)) if operand(split, 1) else np.array(1), attribute(split, "axis", 0)
    if size is None or size.ndim:
        return None
    name = f"{node_key(node)}/piece"
    limits = [editor.initializer(node, name, np.array([each], np.int64)) for each in (at * size, (at + 1) * size, axis)]
    piece = editor.insert(node, "Slice", [required(split, 0), *limits], name)
    return _on_axis(editor, node, "Squeeze", piece, axis) if _drops_axis(split) else piece


def _drops_axis(split: ir.Node) -> bool:
    return operand(split, 1) is None and not attribute(split, "keepdims", 1)


def _on_axis(editor: Editor, before: ir.Node, op_type: str, value: ir.Value, axis: int) -> ir.Value:
    axes = editor.initializer(before, f"{value.name}/axis", np.array([axis], np.int64))
    result = editor.insert(before, op_type, [value, axes], f"{value.name}/{op_type}")
    result.shape = None
    return result
