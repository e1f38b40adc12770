"""Which of a node's inputs and outputs can change between float32 and float16."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from pipeline.ir.editing import subgraphs

_HALF = "tensor(float16)"


class Slot(Enum):
    FOLLOWS = auto()
    """Takes the node's precision."""
    FIXED = auto()
    """Stays float32, by the specification or because it holds coordinates."""
    EITHER = auto()
    """Reads whichever precision is at hand."""


_SPECIAL_INPUTS = {
    ("Shape", 0): Slot.EITHER,
    ("Size", 0): Slot.EITHER,
    ("Cast", 0): Slot.EITHER,
    ("Resize", 1): Slot.FIXED,
    ("OneHot", 0): Slot.FIXED,
    ("OneHot", 1): Slot.FIXED,
}
# A scale in half floats would shift every integer, and a fixed reinterpretation of bits would change its meaning.
_NEVER_HALF = frozenset({"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearMatMul", "BitCast"})


def typed(model: onnx.ModelProto) -> ir.Model:
    """An editable copy with every inferable type filled in, and with Constant nodes as initializers."""
    copy = ir.from_proto(onnx.shape_inference.infer_shapes(model))
    copy.ir_version = max(copy.ir_version, 4)  # Before 4, every initializer had to be an input too.
    for value in [value for value in copy.graph.inputs if value.is_initializer()]:
        copy.graph.inputs.remove(value)
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(copy)
    for graph in copy.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.dtype, value.shape = value.const_value.dtype, ir.Shape(value.const_value.shape.numpy())
    for node in copy.graph.all_nodes():
        node.version = copy.opset_imports.get(node.domain)
    return copy


def is_float32(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype == ir.DataType.FLOAT


def can_be_half(node: ir.Node) -> bool:
    slots = [slot for _, _, slot in float_inputs(node)] + [slot for _, slot in float_outputs(node)]
    return Slot.FOLLOWS in slots


def float_inputs(node: ir.Node) -> Iterator[tuple[int, ir.Value, Slot]]:
    schema = _schema(node)
    for index, value in enumerate(node.inputs):
        if value is not None and is_float32(value):
            slot = _slot(schema.inputs, index) if schema else Slot.FIXED
            yield index, value, _SPECIAL_INPUTS.get((node.op_type, index), slot) if schema else slot


def float_outputs(node: ir.Node) -> Iterator[tuple[ir.Value, Slot]]:
    """What the node makes: its outputs, and the inputs that it hands to its subgraphs."""
    schema = _schema(node)
    for index, value in enumerate(node.outputs):
        if value.name and is_float32(value):
            yield value, _slot(schema.outputs, index) if schema else Slot.FIXED
    for graph in subgraphs(node):
        yield from ((value, Slot.FOLLOWS if schema else Slot.FIXED) for value in graph.inputs if is_float32(value))


def float_results(node: ir.Node) -> Iterator[tuple[ir.Graph, int, ir.Value]]:
    """The outputs of the node's subgraphs, which take its precision."""
    for graph in subgraphs(node):
        yield from ((graph, index, value) for index, value in enumerate(graph.outputs) if is_float32(value))


def _schema(node: ir.Node) -> onnx.defs.OpSchema | None:
    """None for a node that must be left as it is: unknown, of unknown types, or working on sequences."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    if node.domain or node.op_type in _NEVER_HALF or not all(isinstance(v.type, ir.TensorType) for v in values):
        return None
    try:
        return onnx.defs.get_schema(node.op_type, node.version or onnx.defs.onnx_opset_version())
    except onnx.defs.SchemaError:
        return None


def _slot(formals: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> Slot:
    formal = formals[min(index, len(formals) - 1)]  # The last one may be variadic.
    return Slot.FOLLOWS if _HALF in formal.types else Slot.FIXED
