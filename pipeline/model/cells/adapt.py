"""The edits that an ONNX cell's keys ask for: Ignore, Transpose and IgnoreInputSize."""

from collections.abc import Container, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import Editor, editable, name_of, node_key, reads, remove_unused
from pipeline.model.signature import infer
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SectionError, did_you_mean


def without_nodes(original: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """Remove the named nodes and all that follows them. What they read becomes an output, unless it leads to one."""
    model = editable(original)
    graph = model.graph
    named = [node for name in names for node in _nodes_named(graph, name)]
    gone = _descendants(graph, (value for node in named for value in node.outputs))
    varying = _descendants(graph, graph.inputs) - gone
    stumps = (next((value for value in node.inputs if value in varying), None) for node in named)
    ends = [value for value in dict.fromkeys(stumps) if value and value.producer() and not value.is_graph_output()]
    for value in [value for value in graph.outputs if value in gone]:
        graph.outputs.remove(value)
    remove_unused(model, [name_of(value) for value in ends])
    inferred = infer(original)
    for value in (value for value in ends if not value.uses()):
        known = inferred.get(name_of(value))
        value.dtype, value.shape = ir.DataType(known.type.tensor_type.elem_type) if known else ir.DataType.FLOAT, None
        graph.outputs.append(value)
    if not graph.outputs:
        problem = "Ignore leaves nothing of the model: a node is dropped with all that follows it, not bypassed"
        raise SectionError("Ignore", problem, fix="name only nodes at the model's end")
    for value in [value for value in graph.inputs if not value.uses() and not value.is_graph_output()]:
        graph.inputs.remove(value)
    return without_inner_sizes(model)


def with_last_axes_swapped(original: onnx.ModelProto, inputs: Container[str]) -> onnx.ModelProto:
    """Make these inputs take their last two axes swapped. A 1-D signal counts as one row, so it becomes a column."""
    editor = Editor(editable(original))
    graph = editor.model.graph
    for value in [value for value in graph.inputs if name_of(value) in inputs]:
        sizes, name, uses = list(value.shape or ()), f"{value.name}/transposed", list(value.uses())
        if len(sizes) < 3:
            continue
        if len(sizes) == 3:
            target = editor.initializer(graph[0], f"{name}/shape", np.array([0, 0, -1], np.int64))
            inner = editor.insert(graph[0], "Reshape", [value, target], name)
            value.shape = ir.Shape([*sizes, 1])
        else:
            axes = [*range(len(sizes) - 2), len(sizes) - 1, len(sizes) - 2]
            inner = editor.insert(graph[0], "Transpose", [value], name, {"perm": axes})
            value.shape = ir.Shape([sizes[axis] for axis in axes])
        for use in uses:
            use.node.replace_input_with(use.idx, inner)
    return without_inner_sizes(editor.model)


def with_input_size(original: onnx.ModelProto, name: str, spec: Spec) -> onnx.ModelProto:
    """Declare another size for one input, keeping its batch axis, and forget the sizes that followed from it."""
    model = editable(original)
    for output in model.graph.outputs:
        output.shape = None
    declare(next(value for value in model.graph.inputs if value.name == name), spec, _batch(model.graph))
    return without_inner_sizes(model)


def with_output_sizes(original: onnx.ModelProto, specs: Mapping[str, Spec]) -> onnx.ModelProto:
    """Give a shape to each output that has none: a valid model needs one."""
    model = editable(original)
    fixed = all(is_fixed(size) for value in model.graph.inputs for size in list(value.shape or ())[1:])
    for output in (output for output in model.graph.outputs if output.shape is None):
        spec = specs[name_of(output)]
        shape = spec.shape if fixed else (*spec.shape[:1], *[None] * (len(spec.shape) - 1))
        declare(output, Spec(shape, spec.dtype), _batch(model.graph))
    return without_inner_sizes(model)


def declare(value: ir.Value, spec: Spec, batch: int | str = "batch") -> ir.Value:
    value.type = ir.TensorType(ir.DataType.from_numpy(np.dtype(spec.dtype)))
    value.shape = ir.Shape([batch, *spec.shape[1:]] if spec.shape[:1] == (1,) else spec.shape)
    return value


def is_fixed(size: object) -> bool:
    return isinstance(size, int) and size > 0


def without_inner_sizes(model: ir.Model) -> onnx.ModelProto:
    """An edit may have outdated them."""
    stored = ir.serde.serialize_model(model)
    del stored.graph.value_info[:]
    return stored


def _batch(graph: ir.Graph) -> int | str:
    """The first input's leading size, or its name if it is open."""
    size = next(iter(graph.inputs[0].shape or ()), 0)
    return (max(size, 0) if isinstance(size, int) else size.value) or "batch"


def _nodes_named(graph: ir.Graph, name: str) -> list[ir.Node]:
    makers = {value.name: node for node in graph for value in node.outputs if value.name}
    if found := [makers[name]] if name in makers else [node for node in graph if node.name == name]:
        return found
    of_type = [node_key(node) for node in graph if fnmatchcase(node.op_type.lower(), name.lower())]
    tail = ", ".join(f"{node_key(node)} ({node.op_type})" for node in list(graph)[-5:])
    guess = did_you_mean(name, list(makers))
    fix = f"name a node by its output, such as {of_type[-1]}" if of_type else guess or "name a node by its output"
    raise SectionError("Ignore", f"the model has no node {name}", notes=[f"its last nodes are {tail}"], fix=fix)


def _descendants(graph: ir.Graph, values: Iterable[ir.Value]) -> set[ir.Value]:
    reached = set(values)
    for node in graph:
        if not reached.isdisjoint(reads(node)):
            reached.update(node.outputs)
    return reached
