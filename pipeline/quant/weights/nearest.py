"""Scales and integer values for a node's weights and bias."""

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import along, constant, node_key, operand
from pipeline.ops.base import Kind
from pipeline.ops.linear import Linear
from pipeline.ops.table import operator
from pipeline.qgraph.encoding import SAFE_BITS, Encoding, Layer, Weights
from pipeline.quant.scheme import Scheme
from pipeline.recipe.spec import Array
from pipeline.support.errors import ModelError

_SMALLEST_SCALE = 1e-15
_BIAS_LIMIT = 2.0**30  # Half of int32, which leaves the other half to the products.
_SMALLEST_TABLE = 4096  # A smaller Gather source is an index or parameter list, not an embedding.
_CLIPS = np.linspace(1, 0.4, 13)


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
        rows = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
        scale = row_scales(rows, scheme, bits)
        weights[index] = _weights(round_to(values / along(scale, axis, values.ndim), bits), scale, axis, bits, scheme)
    return Layer(weights)


def layer_scales(
    layer: Linear, matrix: Array, bias: Array, source: Encoding | None, scheme: Scheme, bits: int
) -> Array:
    """One scale for each row of `matrix`, as (groups, outputs, 1), wide enough for the bias to fit its int32."""
    floor = np.abs(bias) / (source.scale * _BIAS_LIMIT) if source else np.zeros(len(bias))
    groups, outputs, columns = matrix.shape
    if layer.shape[weight_inputs(layer.node)[1]] == groups * outputs:
        return row_scales(matrix.reshape(-1, columns), scheme, bits, floor).reshape(groups, outputs, 1)
    # ConvTranspose's groups share the axis that its scales run along.
    rows, floor = matrix.swapaxes(0, 1).reshape(outputs, -1), floor.reshape(groups, outputs).max(axis=0)
    return np.tile(row_scales(rows, scheme, bits, floor).reshape(1, outputs, 1), (groups, 1, 1))


def row_scales(rows: Array, scheme: Scheme, bits: int, floor: Array | float = 0.0) -> Array:
    peaks = np.abs(rows).max(axis=1).astype(np.float64)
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
    """Pack a matrix of integers, its row scales and a float bias for the plan."""
    axis = weight_inputs(layer.node)[1]
    weights = _weights(layer.weight_from(integers), scale.reshape(-1)[: layer.shape[axis]], axis, bits, scheme)
    if source is None or not layer.takes_bias:
        return Layer({1: weights})
    steps = (np.float32(source.scale) * scale.reshape(-1)).astype(np.float64)
    return Layer({1: weights}, np.clip(np.rint(bias / steps), -1.5 * _BIAS_LIMIT, 1.5 * _BIAS_LIMIT).astype(np.int32))


def nearest_layer(layer: Linear, source: Encoding | None, scheme: Scheme, bits: int, mean: Array | None) -> Layer:
    """Weights rounded to nearest. Given each input channel's `mean`, the bias takes up the shift that this causes."""
    matrix, bias = layer.matrix(), layer.bias.astype(np.float64)
    scale = layer_scales(layer, matrix, bias, source, scheme, bits)
    integers = round_to(matrix / scale, bits)
    if mean is not None and layer.node.op_type != "ConvTranspose":  # Its outputs each meet only some of the taps.
        bias = bias + np.sum((matrix - integers * scale) * layer.by_column(mean), axis=2).reshape(-1)
    return integer_layer(layer, integers, scale, bias, source, scheme, bits)


def _weights(integers: Array, scale: Array, axis: int, bits: int, scheme: Scheme) -> Weights:
    values = np.ascontiguousarray(integers, np.int8)
    return Weights(values, scale if scheme.per_channel else scale[0].reshape(()), axis, bits)
