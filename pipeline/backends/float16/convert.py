"""Rewrites a float32 model in half floats."""

from collections.abc import Set
from typing import NamedTuple

import onnx
import onnx_ir as ir

from pipeline.backends.float16.portable import make_portable
from pipeline.backends.float16.retype import FLOAT, HALF, cast, insert_after, set_type
from pipeline.ir.editing import Editor, for_shipping, name_of, node_key, stored_as
from pipeline.qgraph.plan import Plan
from pipeline.quant.float16.slots import (
    Slot,
    can_be_half,
    float_inputs,
    float_outputs,
    float_results,
    is_float32,
    typed,
)


def to_half(plan: Plan) -> onnx.ModelProto:
    """The plan's float model in half floats, but for its inputs, its outputs and the nodes that it keeps float32."""
    model = typed(plan.source)
    editor = Editor(model)
    kept = frozenset(plan.keep_float32)
    for node in editor.nodes():
        if _is_half(node, kept):
            make_portable(node, editor)
    _Conversion(editor).apply(_demands(model.graph, kept))
    converted = for_shipping(model)
    for output, original in zip(converted.graph.output, plan.source.graph.output, strict=True):
        output.CopyFrom(original)
    return converted


def count_casts(model: onnx.ModelProto) -> int:
    """Conversions between float32 and float16, in subgraphs too."""
    casts = (node for node in typed(model).graph.all_nodes() if node.op_type == "Cast")
    return sum({value.dtype for value in (*node.inputs, *node.outputs) if value} == {HALF, FLOAT} for node in casts)


class _Demands(NamedTuple):
    inputs: list[tuple[ir.Node, int, ir.Value, ir.DataType]]
    """The type in which each node reads each tensor."""
    outputs: list[tuple[ir.Graph, int, ir.Value, ir.DataType]]
    halved: list[ir.Value]
    """The tensors that are made in half floats."""


def _is_half(node: ir.Node, kept: Set[str]) -> bool:
    return can_be_half(node) and node_key(node) not in kept


def _demands(main: ir.Graph, kept: Set[str]) -> _Demands:
    boundary = [(main, index, value, FLOAT) for index, value in enumerate(main.outputs) if is_float32(value)]
    demands = _Demands([], boundary, [])
    for node in main.all_nodes():
        dtype = HALF if _is_half(node, kept) else FLOAT
        wanted = {Slot.FOLLOWS: dtype, Slot.FIXED: FLOAT}
        demands.inputs.extend((node, i, value, wanted[slot]) for i, value, slot in float_inputs(node) if slot in wanted)
        demands.outputs.extend((*result, dtype) for result in float_results(node))
        demands.halved.extend(value for value, slot in float_outputs(node) if wanted[slot] == HALF)
    return demands


class _Conversion:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._twins: dict[ir.Value, ir.Value] = {}

    def apply(self, demands: _Demands) -> None:
        for value in demands.halved:
            set_type(value, HALF)
        for node, index, value, dtype in demands.inputs:
            node.replace_input_with(index, self._as(value, dtype))
        for graph, index, value, dtype in demands.outputs:
            graph.outputs[index] = self._as(value, dtype)
        for value, twin in self._twins.items():
            self._settle_names(value, twin)

    def _as(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        """`value` in the given type. All its readers share one cast, or one converted copy of a constant."""
        if value.dtype == dtype:
            return value
        if value not in self._twins:
            name = self._editor.fresh(f"{value.name}_{dtype.numpy().name}")
            twin = self._twins[value] = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
            if value.const_value is None:
                insert_after(value, [cast(value, twin)])
            else:
                assert value.graph is not None
                twin.const_value = stored_as(value.const_value.numpy(), dtype, name)
                value.graph.register_initializer(twin)
        return self._twins[value]

    def _settle_names(self, value: ir.Value, twin: ir.Value) -> None:
        """The user's name belongs to the float32 output, and to the weight that is actually stored."""
        name = name_of(value)
        if twin in self._editor.model.graph.outputs:
            value.name, twin.name = self._editor.fresh(f"{name}_float16"), name
        elif value.is_initializer() and not value.uses() and not value.is_graph_output():
            assert value.graph is not None
            del value.graph.initializers[name]
            twin.name = name
