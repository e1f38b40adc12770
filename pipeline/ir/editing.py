"""Small queries and edits on a model, shared by the passes that rewrite one."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.reading import fresh_name
from pipeline.recipe.spec import Array

_ORIGINS = "quantini.origins"
_PLAIN = {ir.AttributeType[f"{kind}{many}"] for kind in ("INT", "FLOAT", "STRING") for many in ("", "S")}


def editable(model: onnx.ModelProto) -> ir.Model:
    """From a copy: onnx-ir shares its tensors with the message, and renames them with their values."""
    return ir.serde.deserialize_model(copy.deepcopy(model))


def constant(value: ir.Value | None) -> Array | None:
    if value is None or value.const_value is None:
        return None
    return value.const_value.numpy()


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def required(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def attributes_of(node: ir.Node) -> dict[str, Any]:
    """Those that hold numbers, text or a tensor."""
    plain = {name: each.value for name, each in node.attributes.items() if each.type in _PLAIN}
    return plain | {n: a.value.numpy() for n, a in node.attributes.items() if a.type == ir.AttributeType.TENSOR}


def set_attributes(node: ir.Node, **values: Any) -> None:
    for each in ir.convenience.convert_attributes(values):
        node.attributes[each.name] = each


def name_of(value: ir.Value) -> str:
    return value.name or ""


def node_key(node: ir.Node) -> str:
    """The first named output. Node names may be missing or repeated; this is neither."""
    return next((value.name for value in node.outputs if value.name), "")


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.domain == "" and node.op_type in op_types


def rank(value: ir.Value) -> int | None:
    return None if value.shape is None else len(value.shape)


def size_along(value: ir.Value, axis: int) -> int | None:
    if value.shape is None or not -len(value.shape) <= axis < len(value.shape):
        return None
    size = value.shape[axis]
    return size if isinstance(size, int) else None


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for each in node.attributes.values():
        if each.type == ir.AttributeType.GRAPH:
            yield each.as_graph()
        elif each.type == ir.AttributeType.GRAPHS:
            yield from each.as_graphs()


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """Every value that the node needs, counting those that its subgraphs take from outside."""
    yield from (value for value in node.inputs if value is not None)
    for graph in subgraphs(node):
        needed = [value for inner in graph for value in reads(inner)] + list(graph.outputs)
        own = {*graph.inputs, *graph.initializers.values(), *(value for inner in graph for value in inner.outputs)}
        yield from (value for value in needed if value not in own)


def origins(node: ir.Node) -> list[str]:
    """The user's node and tensor names that this node stands for."""
    absorbed: list[str] = json.loads(node.metadata_props.get(_ORIGINS, "[]"))
    return [name for name in (node.name, *(value.name for value in node.outputs), *absorbed) if name]


def add_origins(keeper: ir.Node, *merged: ir.Node) -> None:
    keeper.metadata_props[_ORIGINS] = json.dumps([name for node in (keeper, *merged) for name in origins(node)])


def for_shipping(model: ir.Model) -> onnx.ModelProto:
    """Without our notes, and without inner shapes: runtimes infer those, and tract refuses to fix a size that one
    of them leaves symbolic."""
    for node in model.graph.all_nodes():
        node.metadata_props.pop(_ORIGINS, None)
    for value in all_values(model):
        if not value.is_graph_input() and not value.is_graph_output():
            value.shape = value.type = None
    shipped = ir.serde.serialize_model(model)
    del shipped.graph.value_info[:]
    return shipped


def stored_as(array: Array, dtype: ir.DataType, name: str | None = None) -> ir.TensorProtocol:
    """In another float type. Finite values stay finite, so that a mask or a bound remains one."""
    wide, limit = array.astype(np.float64), float(np.finfo(dtype.numpy()).max)
    return ir.tensor(np.where(np.isfinite(wide), np.clip(wide, -limit, limit), wide).astype(dtype.numpy()), name=name)


def channel_vector(values: Array, tensor_rank: int, axis: int, channels: int) -> Array | None:
    """`values` as one number a channel, if that is all that broadcasting them does."""
    if values.ndim > tensor_rank:
        return None
    shape = (1,) * (tensor_rank - values.ndim) + values.shape
    if values.size != 1 and not values.size == shape[axis] == channels:
        return None
    return np.broadcast_to(values.reshape(-1), (channels,))


def along(vector: Array, axis: int, tensor_rank: int) -> Array:
    """A vector shaped to broadcast along one axis."""
    return vector.reshape([-1 if index == axis % tensor_rank else 1 for index in range(tensor_rank)])


class Editor:
    """Edits one model, keeping every new name unique in all of it."""

    def __init__(self, model: ir.Model, protected: Sequence[str] = ()) -> None:
        """`protected` tensors must keep their name and their values, as outputs do."""
        self.model = model
        self._protected = set(protected)
        self._taken = {name_of(value) for value in all_values(model)} | {n.name or "" for n in model.graph.all_nodes()}

    def nodes(self, *op_types: str) -> Iterator[ir.Node]:
        """The nodes of these types, or all, in subgraphs too. They may be edited meanwhile."""
        for node in list(self.model.graph.all_nodes()):
            if node.graph is not None and (not op_types or is_op(node, *op_types)):
                yield node

    def is_visible(self, value: ir.Value) -> bool:
        return value.is_graph_output() or value.name in self._protected

    def sole_reader(self, value: ir.Value) -> ir.Node | None:
        """The only node that depends on `value`, where nothing else can see it."""
        uses = list(value.uses())
        if len(uses) != 1 or self.is_visible(value) or uses[0].node.graph is not value.graph:
            return None
        return uses[0].node

    def fresh(self, wanted: str) -> str:
        name = fresh_name(wanted, self._taken)
        self._taken.add(name)
        return name

    def initializer(self, near: ir.Node, name: str, values: Array) -> ir.Value:
        assert near.graph is not None
        tensor = ir.tensor(np.asarray(values, order="C"), name=self.fresh(name))
        value = ir.Value(name=tensor.name, shape=ir.Shape(values.shape), type=ir.TensorType(tensor.dtype))
        value.const_value = tensor
        near.graph.register_initializer(value)
        return value

    def set_constant(self, node: ir.Node, index: int, values: Array) -> None:
        """Give one input of one node new float values, leaving any other reader of the old ones alone."""
        old, values = operand(node, index), np.asarray(values, np.float32, order="C")
        if old is not None and old.is_initializer() and len(old.uses()) == 1 and not self.is_visible(old):
            old.const_value, old.shape = ir.tensor(values, name=old.name), ir.Shape(values.shape)
            return
        if index >= len(node.inputs):
            node.resize_inputs(index + 1)
        name = name_of(old) if old is not None else f"{node_key(node)}/bias"
        node.replace_input_with(index, self.initializer(node, name, values))

    def insert(
        self,
        before: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value],
        name: str,
        attributes: Mapping[str, Any] | None = None,
        domain: str = "",
    ) -> ir.Value:
        """Add a node, and return its result, which takes the first input's type and shape."""
        assert before.graph is not None
        shape = inputs[0].shape
        result = ir.Value(name=self.fresh(name), type=inputs[0].type, shape=None if shape is None else shape.copy())
        node = ir.node(op_type, inputs, attributes, domain=domain, outputs=[result], name=result.name)
        before.graph.insert_before(before, node)
        return result

    def end_with(self, output: ir.Value, op_type: str, suffix: str, **attributes: Any) -> ir.Value:
        """Put a node behind one of the model's outputs. Its result takes the output's name and place."""
        result = ir.Value(name=output.name, type=output.type, shape=output.shape)
        output.name = self.fresh(f"{output.name}/{suffix}")
        self.model.graph.append(ir.node(op_type, [output], attributes, outputs=[result]))
        for index in [index for index, each in enumerate(self.model.graph.outputs) if each is output]:
            self.model.graph.outputs[index] = result
        return result

    def take_over(self, result: ir.Value, *gone: ir.Node) -> None:
        """`absorb`, for the node that makes `result`."""
        producer = result.producer()
        assert producer is not None
        self.absorb(producer, *gone)

    def absorb(self, keeper: ir.Node, *gone: ir.Node) -> None:
        """Remove the nodes `gone`, whose work `keeper` now does; it takes over the last one's result."""
        result, old = keeper.outputs[0], gone[-1].outputs[0]
        add_origins(keeper, *gone)
        name = old.name
        old.replace_all_uses_with(result, replace_graph_outputs=True)
        assert keeper.graph is not None
        keeper.graph.remove(gone, safe=True)
        result.name, result.shape = name, old.shape


def all_values(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from graph.inputs
        yield from graph.initializers.values()
        yield from (value for node in graph for value in node.outputs)


def remove_unused(model: ir.Model, protected: Sequence[str] = ()) -> None:
    for node in reversed(list(model.graph.all_nodes())):
        needed = any(v.uses() or v.is_graph_output() or v.name in protected for v in node.outputs)
        if node.graph is not None and not needed:
            node.graph.remove(node, safe=True)
    for graph in model.graphs():
        for name, value in list(graph.initializers.items()):
            if not value.uses() and not value.is_graph_output() and name not in protected:
                del graph.initializers[name]
