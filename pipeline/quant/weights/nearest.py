"""Scales and integer values for a node's weights and bias."""

import zlib
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import along, constant, node_key, operand
from pipeline.ops.base import Kind
from pipeline.ops.linear import Linear
from pipeline.ops.table import operator
from pipeline.qgraph.encoding import PAIR_LIMIT, SAFE_BITS, Encoding, Layer, Weights, pair_sums
from pipeline.qgraph.onnx_layers import WORTH_SHARING
from pipeline.quant.scheme import Scheme
from pipeline.quant.weights.pairs import paired_columns
from pipeline.recipe.spec import Array
from pipeline.support.errors import ModelError

_SMALLEST_SCALE = 1e-15
_BIAS_LIMIT = 2.0**30  # Half of int32, which leaves the other half to the products.
_SMALLEST_TABLE = 4096  # A smaller Gather source is an index or parameter list, not an embedding.
_CLIPS = np.linspace(1, 0.4, 13)
_IN_ORDER = slice(None)


def weight_inputs(node: ir.Node) -> dict[int, int]:
    """The node's inputs that hold constant float32 weights, each with its axis of output channels."""
    found = {}
    for index, axis in operator(node).weights:
        value = operand(node, index)
        tensor = value.const_value if value else None
        least = _SMALLEST_TABLE if operator(node).kind is Kind.KEEPING else 1
        if tensor is not None and tensor.dtype == ir.DataType.FLOAT and len(tensor.shape) >= 2 and tensor.size >= least:
            found[index] = axis % len(tensor.shape)
    return found


def require_finite_weights(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        weights = [constant(node.inputs[index]) for index in weight_inputs(node)]
        bias = constant(operand(node, 2)) if operator(node).bias else None
        if any(each is not None and not np.isfinite(each).all() for each in (*weights, bias)):
            raise ModelError(f"the weights of {node_key(node)} hold NaN or infinity", fix="export the model again")


def weight_bits(node: ir.Node, scheme: Scheme, input_bits: int | None) -> int:
    """Only dense uint8 x int8 kernels add pairs of products in 16 bits; depthwise ones widen first."""
    layer = Linear.of(node)
    at_risk = scheme.saturation_safe and input_bits == 8 and layer is not None and not layer.is_depthwise
    return min(scheme.weight_bits, SAFE_BITS if at_risk else 8)


def plain_layer(node: ir.Node, scheme: Scheme, bits: int) -> Layer:
    """Weights rounded to nearest, for a node whose input is float."""
    weights = {}
    for index, axis in weight_inputs(node).items():
        values = np.asarray(constant(node.inputs[index]))
        even = np.pad(values, [(0, 0), (0, 0), (0, values.shape[-1] % 2)]) if scheme.paired else values
        scale = row_scales(np.moveaxis(even, axis, 0).reshape(values.shape[axis], -1), scheme, bits)
        integers = within_pairs(round_to(values / along(scale, axis, values.ndim), bits), scheme)
        weights[index] = _weights(integers, scale, axis, bits, scheme)
    return Layer(weights)


def layer_scales(
    layer: Linear, matrix: Array, bias: Array, source: Encoding | None, scheme: Scheme, bits: int
) -> Array:
    """One scale for each row of `matrix`, as (groups, outputs, 1), wide enough for the bias to fit its int32."""
    floor = np.abs(bias) / (source.scale * _BIAS_LIMIT) if source else np.zeros(len(bias))
    groups, outputs, columns = matrix.shape
    pairs = np.arange(columns)[pairs_of(layer, source)]
    if layer.shape[weight_inputs(layer.node)[1]] == groups * outputs:
        return row_scales(matrix.reshape(-1, columns), scheme, bits, floor, pairs).reshape(groups, outputs, 1)
    # ConvTranspose's groups share the axis that its scales run along.
    rows, floor = matrix.swapaxes(0, 1).reshape(outputs, -1), floor.reshape(groups, outputs).max(axis=0)
    pairs = np.add.outer(np.arange(groups) * columns, pairs).ravel()
    return np.tile(row_scales(rows, scheme, bits, floor, pairs).reshape(1, outputs, 1), (groups, 1, 1))


def pairs_of(layer: Linear, source: Encoding | None) -> Array | slice:
    """The matrix's columns in the order in which they pair up. A dynamic layer has no `source`."""
    return paired_columns(layer) if source else _IN_ORDER


def row_scales(
    rows: Array, scheme: Scheme, bits: int, floor: Array | float = 0.0, pairs: Array | slice = _IN_ORDER
) -> Array:
    peaks = np.abs(rows).max(axis=1).astype(np.float64)
    if scheme.paired:
        sums = np.abs(pair_sums(rows[:, pairs])).max(axis=1, initial=0)
        peaks = np.maximum(peaks, sums * (PAIR_LIMIT - 1) / PAIR_LIMIT)
    peaks = np.where(peaks > 0, peaks, peaks.max() or 1.0)
    if not scheme.per_channel:
        peaks = np.full_like(peaks, peaks.max())
    scale = peaks / (2 ** (bits - 1) - 1)
    if scheme.clip_weights:
        steps = [(scale * clip)[:, None].astype(np.float32) for clip in _CLIPS]
        errors = np.array([np.sum((round_to(rows / step, bits) * step - rows) ** 2, axis=1) for step in steps])
        scale = scale * _CLIPS[np.argmin(errors, axis=0) if scheme.per_channel else np.argmin(errors.sum(axis=1))]
    scale = np.maximum(scale, np.maximum(floor if scheme.per_channel else np.max(floor), _SMALLEST_SCALE))
    return np.asarray(2.0 ** np.ceil(np.log2(scale) - 1e-6) if scheme.power_of_two else scale, np.float32)


def round_to(values: Array, bits: int) -> Array:
    top = 2 ** (bits - 1) - 1
    rounded: Array = np.clip(np.rint(values), -top, top)
    return rounded


def integer_layer(
    layer: Linear, integers: Array, scale: Array, bias: Array, source: Encoding | None, scheme: Scheme, bits: int
) -> Layer:
    """Pack a quantized matrix, its row scales and a float bias for the plan."""
    axis = weight_inputs(layer.node)[1]
    values = layer.weight_from(within_pairs(integers, scheme, pairs_of(layer, source)))
    weights = _weights(values, scale.reshape(-1)[: layer.shape[axis]], axis, bits, scheme)
    if source is None or not layer.takes_bias:
        return Layer({1: weights})
    steps = (np.float32(source.scale) * scale.reshape(-1)).astype(np.float64)
    return Layer({1: weights}, np.clip(np.rint(bias / steps), -1.5 * _BIAS_LIMIT, 1.5 * _BIAS_LIMIT).astype(np.int32))


def nearest_layer(layer: Linear, source: Encoding | None, scheme: Scheme, bits: int, mean: Array | None) -> Layer:
    """Weights rounded to nearest. Given each input channel's `mean`, the bias takes up the shift that this causes."""
    matrix, bias = layer.matrix(), layer.bias.astype(np.float64)
    scale = layer_scales(layer, matrix, bias, source, scheme, bits)
    integers = within_pairs(round_to(matrix / scale, bits), scheme, pairs_of(layer, source))
    if mean is not None and layer.node.op_type != "ConvTranspose":  # Its outputs each meet only some of the taps.
        bias = bias + np.sum((matrix - integers * scale) * layer.by_column(mean), axis=2).reshape(-1)
    return integer_layer(layer, integers, scale, bias, source, scheme, bits)


def within_pairs(rows: Array, scheme: Scheme, pairs: Array | slice = _IN_ORDER) -> Array:
    """Rounding can take a pair a step or two past the limit."""
    if scheme.paired:
        ordered = rows[..., pairs]
        sums = pair_sums(ordered)
        excess, end = sums - np.clip(sums, -PAIR_LIMIT, PAIR_LIMIT), 2 * sums.shape[-1]
        ordered[..., 0:end:2] -= np.floor(excess / 2)
        ordered[..., 1:end:2] -= np.ceil(excess / 2)
        rows[..., pairs] = ordered
    return rows


def for_another_input(fitted: Layer, before: Encoding, now: Encoding) -> Layer | None:
    """The same layer with its bias in the steps of a new input; None if that would not fit."""
    if fitted.bias is None:
        return fitted
    bias = np.rint(fitted.bias * (before.scale / now.scale))
    return replace(fitted, bias=bias.astype(np.int32)) if np.abs(bias).max() <= 1.5 * _BIAS_LIMIT else None


def shared_layers(model: ir.Model) -> frozenset[str]:
    """The keys of layers that have the same weights as another. They stay shared, so none is rescaled or refitted."""
    users: dict[object, list[str]] = {}
    for node in model.graph.all_nodes():
        for values in (np.asarray(constant(node.inputs[index])) for index in weight_inputs(node)):
            if operator(node).kind is not Kind.KEEPING and values.size >= WORTH_SHARING:
                users.setdefault((values.shape, zlib.crc32(np.ascontiguousarray(values).data)), []).append(
                    node_key(node)
                )
    return frozenset(key for keys in users.values() if len(keys) > 1 for key in keys)


def _weights(integers: Array, scale: Array, axis: int, bits: int, scheme: Scheme) -> Weights:
    values = np.ascontiguousarray(integers, np.int8)
    return Weights(values, scale if scheme.per_channel else scale[0].reshape(()), axis, bits)
