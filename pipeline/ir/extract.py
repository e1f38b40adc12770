"""Cuts some nodes out of a model as a model of their own."""

from collections.abc import Iterable, Sequence

import onnx
import onnx_ir as ir

from pipeline.ir.editing import is_op, name_of, rank, reads


def free_inputs(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """What the nodes read and do not make, constants included."""
    made = {value for node in nodes for value in node.outputs}
    return list(dict.fromkeys(value for node in nodes for value in reads(node) if value not in made))


def extract(model: ir.Model, nodes: Sequence[ir.Node], outputs: Iterable[ir.Value]) -> onnx.ModelProto:
    """A model of `nodes` that takes any batch size."""
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in model.opset_imports.items()]
    part = onnx.ModelProto(ir_version=model.ir_version, opset_import=opsets)
    part.graph.name = "part"
    part.graph.node.extend(ir.serde.serialize_node(node) for node in nodes)
    outputs = list(outputs)
    for value in dict.fromkeys([*free_inputs(nodes), *(value for value in outputs if value.producer() is None)]):
        if value.const_value is None:
            part.graph.input.append(_without_sizes(value))
        else:
            part.graph.initializer.append(ir.serde.serialize_tensor(value.const_value))
            part.graph.initializer[-1].name = name_of(value)
    # An output's declaration replaces that of the input with its name.
    inputs = {info.name: info for info in part.graph.input}
    part.graph.output.extend(inputs.get(name) or onnx.ValueInfoProto(name=name) for name in map(name_of, outputs))
    return part


def _without_sizes(value: ir.Value) -> onnx.ValueInfoProto:
    info = ir.serde.serialize_value(value)
    # A list of sizes is as long for any batch, and inference takes one of unknown length for an empty one.
    for dimension in () if _lists_sizes(value) else info.type.tensor_type.shape.dim:
        dimension.Clear()
    return info


def _lists_sizes(value: ir.Value) -> bool:
    """Whether it is a short vector that is made from Shapes and constants alone."""
    pending, seen = [value], {value}
    while pending:
        each = pending.pop()
        maker = each.producer()
        if each.const_value is not None or is_op(maker, "Shape"):
            continue
        if maker is None or rank(each) not in (0, 1) or is_op(maker, "Range", "ConstantOfShape", "Expand", "Tile"):
            return False
        pending += [read for read in reads(maker) if read not in seen]
        seen.update(pending)
    return True


def any_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    """The whole model, without the declared sizes that would refuse a batch."""
    loaded = ir.serde.deserialize_model(model)
    return extract(loaded, list(loaded.graph), loaded.graph.outputs)
