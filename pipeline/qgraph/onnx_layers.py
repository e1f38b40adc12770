"""Spells a layer's integer weights in ONNX, in the patterns that runtimes fuse or fold."""

import hashlib
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, along, attribute, is_op, name_of, node_key, operand, required
from pipeline.ops.linear import Linear
from pipeline.qgraph.encoding import PAIR_LIMIT, SAFE_BITS, Encoding, Layer, Mode, Weights, pair_sums
from pipeline.recipe.spec import Array

CONTRIB = "com.microsoft"
_FLOAT = {"to": int(ir.DataType.FLOAT)}
_AXES_AS_INPUT = 18
WORTH_SHARING = 256  # Values.
_LEAST_PEAK = 1e-20


class LayerWriter:
    def __init__(self, editor: Editor, *, saturation_safe: bool) -> None:
        self._editor, self._safe = editor, saturation_safe
        self._made: dict[Hashable, Any] = {}

    def write(self, node: ir.Node, layer: Layer, source: Encoding | None) -> None:
        """`source` is the encoding of its input."""
        if layer.mode is Mode.STATIC:
            self._static(node, layer, source)
        elif layer.mode.is_dynamic:
            (self._dynamic_lstm if is_op(node, "LSTM") else self._dynamic_product)(node, layer)
        elif is_op(node, "Gather") and attribute(node, "axis", 0) == 0:
            self._gather_first(node, layer.weights[0])
        else:
            for index, weights in layer.weights.items():
                node.replace_input_with(index, self._once(node, weights, "folded", partial(self._folded, node, index)))

    def _static(self, node: ir.Node, layer: Layer, source: Encoding | None) -> None:
        linear = Linear.of(node)
        at_risk = self._safe and source is not None and source.bits == 8 and not (linear and linear.is_depthwise)
        for index, weights in layer.weights.items():
            unsigned = at_risk and weights.bits > SAFE_BITS
            make = partial(self._dequantized_weights, node, index, unsigned)
            node.replace_input_with(index, self._once(node, weights, unsigned, make))
        if layer.bias is not None and source is not None:
            scale = np.float32(source.scale) * layer.weights[1].scale
            scale = np.tile(scale, len(layer.bias) // scale.size) if scale.ndim else np.asarray(scale)
            node.replace_input_with(2, self._dequantized(node, 2, {"q": layer.bias, "s": scale}, 0))

    def _dequantized_weights(self, node: ir.Node, index: int, unsigned: bool, weights: Weights) -> ir.Value:
        values, zero = _stored(weights, unsigned=unsigned)
        return self._dequantized(node, index, {"q": values, "s": weights.scale, "z": zero}, weights.axis)

    def _dequantized(self, node: ir.Node, index: int, parts: dict[str, Array], axis: int) -> ir.Value:
        inputs = [self._constant(node, f"{index}{part}", values) for part, values in parts.items()]
        return self._op(node, str(index), "DequantizeLinear", inputs, {"axis": axis} if parts["s"].ndim else None)

    def _folded(self, node: ir.Node, index: int, weights: Weights) -> ir.Value:
        """Runtimes fold a Cast and a Mul of constants, but run a DequantizeLinear at every inference."""
        floats = self._op(node, f"{index}f", "Cast", [self._constant(node, f"{index}q", weights.values)], _FLOAT)
        scale = self._constant(node, f"{index}s", along(weights.scale, weights.axis, weights.values.ndim))
        return self._op(node, str(index), "Mul", [floats, scale])

    def _gather_first(self, node: ir.Node, weights: Weights) -> None:
        """Only the rows that are asked for become floats."""
        scale = np.broadcast_to(weights.scale, len(weights.values))
        table = self._once(node, weights, "table", lambda each: self._constant(node, "0q", each.values))
        scales = self._constant(node, "0s", along(scale, 0, weights.values.ndim))
        rows, factors = (self._op(node, "rows", "Gather", [each, required(node, 1)]) for each in (table, scales))
        self._take_over(node, self._op(node, "y", "Mul", [self._op(node, "f", "Cast", [rows], _FLOAT), factors]))

    def _dynamic_product(self, node: ir.Node, layer: Layer) -> None:
        weights, source = layer.weights[1], required(node, 0)
        key = node.graph, source, layer.mode
        if key not in self._made:
            self._made[key] = self._quantized_now(node, source, layer.mode)
        quantized, scale, zero, peaks = self._made[key]
        matrix, *matrix_zero = self._once(node, weights, node.op_type, partial(self._matrix, node))
        sums = self._op(node, "i", "MatMulInteger", [quantized, matrix, zero, *matrix_zero])
        step = self._op(node, "s", "Mul", [scale, self._constant(node, "1s", weights.scale)])
        result = self._op(node, "y", "Mul", [self._op(node, "f", "Cast", [sums], _FLOAT), step])
        for op_type, other in (("Mul", peaks), ("Add", operand(node, 2))):
            result = self._op(node, "y", op_type, [result, other]) if other else result
        self._take_over(node, result)

    def _quantized_now(self, node: ir.Node, source: ir.Value, mode: Mode) -> list[ir.Value | None]:
        """The quantized values, their scale and zero point, and what each row was first divided by."""
        peaks = row_peaks(self._editor, node, source) if mode is Mode.PER_TOKEN else None
        source = self._op(node, "even", "Div", [source, peaks]) if peaks else source
        results = [ir.Value(name=self._editor.fresh(f"{node_key(node)}/x{part}")) for part in "qsz"]
        assert node.graph is not None
        node.graph.insert_before(
            node, ir.node("DynamicQuantizeLinear", [source], outputs=results, name=results[0].name)
        )
        return [*results, peaks]

    def _matrix(self, node: ir.Node, weights: Weights) -> list[ir.Value]:
        """As (inputs, outputs), then its zero point if it has one."""
        rows = np.moveaxis(weights.values, weights.axis, 0)
        if self._can_saturate(rows):
            return [self._constant(node, "1q", _unsigned(rows.T)), self._constant(node, "1z", np.array(128, np.uint8))]
        return [self._constant(node, "1q", rows.T)]

    def _dynamic_lstm(self, node: ir.Node, layer: Layer) -> None:
        """ONNX has no integer LSTM, so this is ONNX Runtime's own operator."""
        unsigned = any(self._can_saturate(weights.values) for weights in layer.weights.values())
        node.resize_inputs(12)
        for index, weights in layer.weights.items():
            values, sizes = weights.values.swapaxes(1, 2), weights.values.shape[:2]
            zero = np.full(sizes, 128, np.uint8) if unsigned else np.zeros(sizes, np.int8)
            node.replace_input_with(index, self._constant(node, f"{index}q", _unsigned(values) if unsigned else values))
            node.replace_input_with(
                6 + 2 * index, self._constant(node, f"{index}s", np.broadcast_to(weights.scale, sizes))
            )
            node.replace_input_with(7 + 2 * index, self._constant(node, f"{index}z", zero))
        node.op_type, node.domain = "DynamicQuantizeLSTM", CONTRIB
        node.attributes.pop("layout", None)
        self._editor.model.opset_imports[CONTRIB] = 1

    def _can_saturate(self, rows: Array) -> bool:
        return self._safe and bool(np.abs(pair_sums(rows)).max(initial=0) > PAIR_LIMIT)

    def _once(self, node: ir.Node, weights: Weights, form: Hashable, make: Callable[[Weights], Any]) -> Any:
        """Layers with equal weights share one copy."""
        if weights.values.size < WORTH_SHARING:
            return make(weights)
        content = hashlib.sha1(weights.values.tobytes() + weights.scale.tobytes(), usedforsecurity=False).digest()
        key = node.graph, form, weights.values.shape, weights.axis, content
        if key not in self._made:
            self._made[key] = make(weights)
        return self._made[key]

    def _constant(self, node: ir.Node, suffix: str, values: Array) -> ir.Value:
        return self._editor.initializer(node, f"{node_key(node)}/{suffix}", values)

    def _op(
        self, node: ir.Node, suffix: str, op_type: str, inputs: list[ir.Value], attributes: dict[str, int] | None = None
    ) -> ir.Value:
        return self._editor.insert(node, op_type, inputs, f"{node_key(node)}/{suffix}", attributes)

    def _take_over(self, node: ir.Node, result: ir.Value) -> None:
        producer, result.type = result.producer(), node.outputs[0].type
        assert producer is not None
        self._editor.absorb(producer, node)


def row_peaks(editor: Editor, before: ir.Node, source: ir.Value) -> ir.Value:
    """The largest magnitude in each row, never zero."""
    name = f"{name_of(source)}/peaks"
    sizes = editor.insert(before, "Abs", [source], name)
    if editor.model.opset_imports[""] < _AXES_AS_INPUT:
        peaks = editor.insert(before, "ReduceMax", [sizes], name, {"axes": [-1]})
    else:
        peaks = editor.insert(before, "ReduceMax", [sizes, editor.initializer(before, name, np.array([-1]))], name)
    return editor.insert(
        before, "Add", [peaks, editor.initializer(before, name, np.array(_LEAST_PEAK, np.float32))], name
    )


def _unsigned(values: Array) -> Array:
    return (values.astype(np.int16) + 128).astype(np.uint8)


def _stored(weights: Weights, *, unsigned: bool) -> tuple[Array, Array]:
    """Values and zero points. Kernels for uint8 weights widen before they add, so all 8 bits are safe there."""
    if unsigned:
        return _unsigned(weights.values), np.full(weights.scale.shape, 128, np.uint8)
    dtype = ir.DataType.INT4.numpy() if weights.bits <= 4 else np.dtype(np.int8)
    return weights.values.astype(dtype), np.zeros(weights.scale.shape, dtype)
