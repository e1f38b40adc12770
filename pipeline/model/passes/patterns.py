"""Rewrites of operators without weights."""

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import (
    Editor,
    attribute,
    constant,
    is_op,
    node_key,
    operand,
    rank,
    required,
    set_attributes,
    size_along,
)


def drop_pass_throughs(editor: Editor) -> None:
    """Remove Identity, Dropout at inference, and a Cast to the type that its input already has."""
    for node in editor.nodes("Identity", "Dropout", "Cast"):
        source, result = required(node, 0), node.outputs[0]
        if not _passes_through(node):
            continue
        producer = source.producer()
        if not editor.is_visible(result):
            result.replace_all_uses_with(source)
            node.replace_input_with(0, None)  # Or it would count as a reader, for the next in a row of them.
        elif producer is not None and len(producer.outputs) == 1 and editor.sole_reader(source):
            editor.absorb(producer, node)


def _passes_through(node: ir.Node) -> bool:
    training = operand(node, 2)
    if training is not None and (constant(training) is None or np.any(constant(training))):
        return False
    if any(mask.uses() or mask.is_graph_output() for mask in node.outputs[1:]):
        return False
    return attribute(node, "to") in (None, required(node, 0).dtype)


def fix_reshape_targets(editor: Editor) -> None:
    """Where a Reshape's target is computed but only one size in it varies, write that size as -1."""
    for node in editor.nodes("Reshape"):
        joined = required(node, 1).producer()
        if joined is None or not is_op(joined, "Concat"):
            continue
        pieces = [required(joined, index) for index in range(len(joined.inputs))]
        varying = [piece for piece in pieces if constant(piece) is None]
        if len(varying) != 1 or size_along(varying[0], 0) != 1:
            continue
        sizes = np.concatenate([[-1] if (known := constant(piece)) is None else known for piece in pieces])
        if np.count_nonzero(sizes <= 0) == 1:
            node.replace_input_with(1, editor.initializer(node, f"{node_key(node)}/shape", sizes.astype(np.int64)))


def name_global_pools(editor: Editor) -> None:
    """Write a ReduceMean over every spatial axis as GlobalAveragePool, for which runtimes have an integer kernel."""
    for node in editor.nodes("ReduceMean"):
        source = required(node, 0)
        axes, dimensions = attribute(node, "axes", constant(operand(node, 1))), rank(source) or 0
        if axes is None or dimensions < 4 or source.dtype != ir.DataType.FLOAT:
            continue
        if sorted(int(axis) % dimensions for axis in axes) != list(range(2, dimensions)):
            continue
        result = editor.insert(node, "GlobalAveragePool", [source], f"{node_key(node)}/pooled")
        result.shape = None
        if not attribute(node, "keepdims", 1):
            result = editor.insert(node, "Flatten", [result], f"{node_key(node)}/flat")
        editor.take_over(result, node)


def fuse_hard_swish(editor: Editor) -> None:
    """Join `x * HardSigmoid(x)` and `x * Clip(x + 3, 0, 6) / 6`, in their usual spellings, into HardSwish."""
    for product in editor.nodes("Mul"):
        for index in (0, 1):
            source = required(product, index)
            nodes = _hard_swish(editor, product, source, required(product, 1 - index))
            if nodes:
                editor.take_over(editor.insert(product, "HardSwish", [source], node_key(product)), *nodes)
                break


def _hard_swish(editor: Editor, product: ir.Node, source: ir.Value, gate: ir.Value) -> list[ir.Node]:
    before = _chain_from(editor, source, gate)
    if len(before) == 1 and is_op(before[0], "HardSigmoid"):
        slope = (attribute(before[0], "alpha", 0.2), attribute(before[0], "beta", 0.5))
        return [*before, product] if np.allclose(slope, (1 / 6, 0.5), rtol=1e-6) else []
    if len(before) < 2 or not (_applies(before[0], "Add", 3) and _applies(before[1], "Clip", 0, 6)):
        return []
    after = editor.sole_reader(product.outputs[0])
    if len(before) == 3 and _takes_a_sixth(before[2]):
        return [*before, product]
    if len(before) == 2 and after is not None and _takes_a_sixth(after):
        return [*before, product, after]
    return []


def _chain_from(editor: Editor, source: ir.Value, value: ir.Value) -> list[ir.Node]:
    """Up to three nodes that lead from `source` to `value` through their first inputs, and serve nothing else."""
    nodes: list[ir.Node] = []
    while value is not source:
        producer = value.producer()
        first = operand(producer, 0) if producer else None
        if producer is None or first is None or len(nodes) == 3 or not editor.sole_reader(value):
            return []
        nodes.insert(0, producer)
        value = first
    return nodes


def _takes_a_sixth(node: ir.Node) -> bool:
    return _applies(node, "Div", 6) or _applies(node, "Mul", 1 / 6)


def _applies(node: ir.Node, op_type: str, *numbers: float) -> bool:
    given = [constant(value) for value in node.inputs[1:]]
    if not is_op(node, op_type) or len(given) != len(numbers):
        return False
    return all(
        value is not None and value.ndim <= 1 and value.size == 1 and np.isclose(value.item(), number, rtol=1e-6)
        for value, number in zip(given, numbers, strict=True)
    )


def unwrap_softmax(editor: Editor) -> None:
    """Opset conversion wraps a Softmax in Flatten and Reshape, which do nothing where its axis is the last."""
    for flatten in editor.nodes("Flatten"):
        source, softmax = required(flatten, 0), editor.sole_reader(flatten.outputs[0])
        reshape = editor.sole_reader(softmax.outputs[0]) if softmax else None
        if softmax is None or reshape is None or not is_op(softmax, "Softmax") or not is_op(reshape, "Reshape"):
            continue
        last_axes = (-1, (rank(source) or 0) - 1)
        on_last_axis = attribute(flatten, "axis", 1) in last_axes and attribute(softmax, "axis", -1) in (-1, 1)
        if on_last_axis and _is_shape_of(required(reshape, 1), source):
            softmax.replace_input_with(0, source)
            set_attributes(softmax, axis=-1)
            editor.absorb(softmax, reshape)


def _is_shape_of(target: ir.Value, source: ir.Value) -> bool:
    producer, sizes = target.producer(), constant(target)
    if sizes is not None:
        return source.shape is not None and list(source.shape) == sizes.tolist()
    return (
        producer is not None and is_op(producer, "Shape") and producer.inputs[0] is source and not producer.attributes
    )
