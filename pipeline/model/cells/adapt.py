"""The edits that an ONNX cell's keys ask for: Ignore, Transpose and IgnoreInputSize."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import onnx

from pipeline.ir.protos import defined_names, fresh_name, reads, rename_tensors
from pipeline.model.signature import has_rank, infer, value_info
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SectionError, did_you_mean


def drop_nodes(model: onnx.ModelProto, names: Sequence[str]) -> None:
    """Remove the named nodes and all that follows them. What they read becomes an output, unless it leads to one."""
    graph = model.graph
    named = [node for name in names for node in _nodes_named(graph, name)]
    gone = _descendants(graph, {output for node in named for output in node.output})
    varying = _descendants(graph, {value.name for value in graph.input}) - gone
    inferred = infer(model)
    outputs = [value for value in graph.output if value.name not in gone]
    stumps = [next((name for name in node.input if name in varying), "") for node in named]
    stumps = [name for name in dict.fromkeys(stumps) if name and name not in {value.name for value in graph.input}]
    inner = {name for node in _ancestors(graph, [*stumps, *(v.name for v in outputs)]) for name in reads(node)}
    for name in stumps:
        if name not in inner and name not in (value.name for value in outputs):
            element_type = inferred[name].type.tensor_type.elem_type if name in inferred else onnx.TensorProto.FLOAT
            outputs.append(onnx.helper.make_tensor_value_info(name, element_type, None))
    if not outputs:
        problem = "Ignore leaves nothing of the model: a node is dropped with all that follows it, not bypassed"
        raise SectionError("Ignore", problem, fix="name only nodes at the model's end")
    _keep_only(graph, outputs)


def swap_last_axes(model: onnx.ModelProto, inputs: Iterable[str]) -> None:
    """Make these inputs take their last two axes swapped. A 1-D signal counts as one row, so it becomes a column."""
    graph = model.graph
    for value in [value for value in graph.input if value.name in inputs]:
        dims = value.type.tensor_type.shape.dim
        if len(dims) < 3:
            continue
        name = value.name
        inner = fresh_name(f"{name}/transposed", defined_names(graph))
        rename_tensors(graph, {name: inner})
        value.name = name
        if len(dims) == 3:
            dims.add(dim_value=1)
            graph.initializer.append(onnx.numpy_helper.from_array(np.array([0, 0, -1], np.int64), f"{inner}/shape"))
            node = onnx.helper.make_node("Reshape", [name, f"{inner}/shape"], [inner], inner)
        else:
            dims.append(dims.pop(-2))
            axes = [*range(len(dims) - 2), len(dims) - 1, len(dims) - 2]
            node = onnx.helper.make_node("Transpose", [name], [inner], inner, perm=axes)
        graph.node.insert(0, node)


def resize_input(model: onnx.ModelProto, name: str, spec: Spec) -> None:
    """Declare another size for one input, keeping its batch axis, and forget the sizes that followed from it."""
    value = next(value for value in model.graph.input if value.name == name)
    value.CopyFrom(value_info(name, spec, batch_of(model)))
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")


def declare_outputs(model: onnx.ModelProto, specs: Mapping[str, Spec]) -> None:
    """Give a shape to each output that has none: a valid model needs one."""
    fixed = all(dim.dim_value > 0 for value in model.graph.input for dim in value.type.tensor_type.shape.dim[1:])
    for output in model.graph.output:
        if not has_rank(output):
            spec = specs[output.name]
            shape = spec.shape if fixed else (*spec.shape[:1], *[None] * (len(spec.shape) - 1))
            output.CopyFrom(value_info(output.name, Spec(shape, spec.dtype), batch_of(model)))


def batch_of(model: onnx.ModelProto) -> int | str:
    """The first input's leading size, or its name if it is open."""
    first = next(iter(model.graph.input[0].type.tensor_type.shape.dim), onnx.TensorShapeProto.Dimension())
    return int(first.dim_value) if first.dim_value > 0 else str(first.dim_param) or "batch"


def _nodes_named(graph: onnx.GraphProto, name: str) -> list[onnx.NodeProto]:
    found = [node for node in graph.node if name in node.output] or [node for node in graph.node if node.name == name]
    if found:
        return found
    of_type = [node.output[0] for node in graph.node if fnmatchcase(node.op_type.lower(), name.lower())]
    tail = ", ".join(f"{node.output[0]} ({node.op_type})" for node in graph.node[-5:] if node.output)
    guess = did_you_mean(name, [output for node in graph.node for output in node.output])
    fix = f"name a node by its output, such as {of_type[-1]}" if of_type else guess or "name a node by its output"
    raise SectionError("Ignore", f"the model has no node {name}", notes=[f"its last nodes are {tail}"], fix=fix)


def _descendants(graph: onnx.GraphProto, names: set[str]) -> set[str]:
    reached = set(names)
    for node in graph.node:
        if reads(node) & reached:
            reached.update(node.output)
    return reached - {""}


def _ancestors(graph: onnx.GraphProto, names: Iterable[str]) -> list[onnx.NodeProto]:
    needed, nodes = set(names), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed |= reads(node)
            nodes.append(node)
    return nodes[::-1]


def _keep_only(graph: onnx.GraphProto, outputs: list[onnx.ValueInfoProto]) -> None:
    nodes = _ancestors(graph, [value.name for value in outputs])
    needed = {*(name for node in nodes for name in reads(node)), *(value.name for value in outputs)}
    kept = onnx.GraphProto(
        name=graph.name,
        node=nodes,
        input=[value for value in graph.input if value.name in needed],
        output=outputs,
        initializer=[weight for weight in graph.initializer if weight.name in needed],
        sparse_initializer=graph.sparse_initializer,
    )
    graph.CopyFrom(kept)
