"""Softmax and the normalizations. Each works along rows: in integers if it is given integers, else in float steps."""

import math
from dataclasses import dataclass, field
from math import prod

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower.builder import Accumulator, Builder, Node, Symbol, is_integer
from pipeline.backends.c.lower.real import Real, real_operand
from pipeline.backends.c.lower.refusals import FOR_INFERENCE
from pipeline.backends.c.program import Sizes, Tensor
from pipeline.backends.c.requantization import fixed_point, requantize_to
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Clamp
from pipeline.recipe.spec import Array

_SHARE_ONE = 2**24
_POWERS = np.rint(2.0 ** (22 - np.arange(65) / 64)).astype(np.int32)
_LARGEST_GAIN = 2**17
_LONGEST_ROW = 2**21
"""Its squares stay within 61 bits."""
_EPSILON = 1e-5


def softmax(builder: Builder, node: Node) -> Symbol:
    """A result that nothing rounds is computed in float."""
    order = _axis_last(node.input(0), node.attributes.get("axis", -1))
    if node.operator == "Softmax" and is_integer(node.input(0)) and node.encodings[0]:
        return _transposed(
            builder, _integer_softmax(builder, builder.transpose(builder.tensor(node.input(0)), order)), order
        )
    x = builder.transpose(builder.real(node.input(0)), order)
    if node.operator == "Softmax":
        return builder.transpose(builder.emit(ops.Softmax((x,), builder.new(x.shape, None))), order)
    below_peak = Real(builder, x) - Real(builder, x).fold("maximum", [-1])
    total = below_peak.apply("exp", below_peak).fold("add", [-1])
    return builder.transpose((below_peak - total.apply("log", total)).tensor, order)


def _integer_softmax(builder: Builder, x: Tensor) -> Accumulator:
    # A step of more than 32 halvings leaves nothing, as one of 32 does.
    factors, shift = fixed_point(np.array([min(x.scale / math.log(2), 32) * 2**16]), np.array([2**16]))

    def finish(encoding: Encoding | None, clamp: Clamp) -> Tensor:
        output, one = builder.new(x.shape, encoding), np.array([_SHARE_ONE])
        requantize = requantize_to(output, 1 / one, one, clamp, builder.mode, from_bytes=False)
        return builder.emit(ops.IntegerSoftmax((x,), output, int(factors[0]), shift, _POWERS, requantize))

    return Accumulator(x.shape, finish)


def _axis_last(symbol: Symbol, axis: int) -> list[int]:
    """An order that is its own inverse."""
    order = list(range(len(symbol.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    return order


def _transposed(builder: Builder, symbol: Symbol, order: list[int]) -> Symbol:
    if not isinstance(symbol, Accumulator):
        return builder.transpose(builder.tensor(symbol), order)
    shape = tuple(symbol.shape[axis] for axis in order)
    return Accumulator(shape, lambda encoding, clamp: builder.transpose(symbol.finish(encoding, clamp), order))


@dataclass(frozen=True)
class _Norm:
    """`(x - mean) / sqrt(mean of the squares + epsilon) * gain + bias`, over each run of `columns` values."""

    columns: int
    epsilon: float
    centred: bool = True
    gain: Symbol = field(default_factory=lambda: np.ones(()))
    bias: Symbol | None = None
    """Both broadcast to the input's shape."""


def layer_norm(builder: Builder, node: Node) -> list[Symbol]:
    """RMSNormalization too."""
    x = node.input(0)
    axis, epsilon = node.attributes.get("axis", -1) % len(x.shape), node.attributes.get("epsilon", _EPSILON)
    norm = _Norm(prod(x.shape[axis:]), epsilon, node.operator == "LayerNormalization", node.input(1), node.optional(2))
    if not any(node.planned.outputs[1:]):
        return [_normalized(builder, x, norm)]
    _, mean, deviation = _statistics(builder, x, norm)
    kept = (*x.shape[:axis], *(1 for _ in x.shape[axis:]))
    return [_normalized(builder, x, norm), *(builder.reshape(each.tensor, kept) for each in (mean, 1 / deviation))]


def group_norm(builder: Builder, node: Node) -> Symbol:
    """InstanceNormalization has a group for each channel."""
    x = node.input(0)
    groups = node.attributes.get("num_groups", x.shape[1])
    gain, bias = (_by_channel(builder, node.input(index), x.shape) for index in (1, 2))
    return _normalized(
        builder, x, _Norm(prod(x.shape[1:]) // groups, node.attributes.get("epsilon", _EPSILON), True, gain, bias)
    )


def lp_norm(builder: Builder, node: Node) -> Symbol:
    order = _axis_last(node.input(0), node.attributes.get("axis", -1))
    x = builder.transpose(builder.tensor(node.input(0)), order)
    if node.attributes.get("p", 2) == 1:
        values = Real(builder, builder.real(x))
        total = np.maximum(np.maximum(values, values * -1).fold("add", [-1]), np.finfo(np.float32).tiny)  # type: ignore[call-overload]
        return builder.transpose((values / total).tensor, order)
    norm = _Norm(x.shape[-1], 0.0, centred=False, gain=np.array(x.shape[-1] ** -0.5))
    return _transposed(builder, _normalized(builder, x, norm), order)


def batch_norm(builder: Builder, node: Node) -> Symbol:
    """One that preparation has left, as it must if a parameter is computed."""
    if node.attributes.get("training_mode"):
        raise UnsupportedError("it is in training mode", fix=FOR_INFERENCE)
    x = Real(builder, builder.real(node.input(0)))
    gain, bias, mean, variance = (
        real_operand(builder, _by_channel(builder, node.input(index), x.tensor.shape)) for index in range(1, 5)
    )
    result: Real = (x - mean) * (gain / np.sqrt(variance + node.attributes.get("epsilon", _EPSILON))) + bias
    return result.tensor


def _by_channel(builder: Builder, vector: Symbol, shape: Sizes) -> Symbol:
    """Before opset 21, GroupNormalization has a value for each group."""
    count, wanted = vector.shape[0], (shape[1], *(1 for _ in shape[2:]))
    if isinstance(vector, np.ndarray):
        return vector.repeat(shape[1] // count).reshape(wanted)
    column = builder.reshape(builder.real(vector), (count, 1))
    return builder.reshape(builder.expand(column, (count, shape[1] // count)), wanted)


def _normalized(builder: Builder, x: Symbol, norm: _Norm) -> Symbol:
    bias = np.zeros(()) if norm.bias is None else norm.bias
    if (
        is_integer(x)
        and norm.columns <= _LONGEST_ROW
        and isinstance(norm.gain, np.ndarray)
        and isinstance(bias, np.ndarray)
    ):
        return _in_integers(builder, builder.tensor(x), norm, norm.gain, bias)
    distances, _, deviation = _statistics(builder, x, norm)
    result: Real = Real(builder, builder.reshape((distances / deviation).tensor, x.shape)) * real_operand(
        builder, norm.gain
    )
    if norm.bias is not None:
        result = result + real_operand(builder, norm.bias)
    return result.tensor


def _statistics(builder: Builder, x: Symbol, norm: _Norm) -> tuple[Real, Real, Real]:
    """Each row's distances from its mean, that mean, and their deviation."""
    rows = Real(builder, builder.reshape(builder.real(x), (prod(x.shape) // norm.columns, norm.columns)))
    mean = rows.fold("add", [1]) / norm.columns
    distances = rows - mean if norm.centred else rows
    # The least variance keeps a row of zeros at zero.
    variance = (distances * distances).fold("add", [1]) / norm.columns + max(norm.epsilon, 1e-36)
    return distances, mean, variance.apply("sqrt", variance)


def _in_integers(builder: Builder, x: Tensor, norm: _Norm, gain: Array, bias: Array) -> Accumulator:
    gain, bias, run = _in_turns(x.shape, gain.astype(np.float64) * math.sqrt(norm.columns), bias.astype(np.float64))
    step = max(np.abs(gain).max(), np.abs(bias).max(), 1e-30) / _LARGEST_GAIN / _SHARE_ONE
    gains, biases = np.rint(gain / step / _SHARE_ONE).astype(np.int32), np.rint(bias / step).astype(np.int64)
    epsilon = int(np.clip(norm.epsilon * norm.columns * (16 / x.scale) ** 2, 1, 2.0**60))
    rows = builder.reshape(x, (x.size // norm.columns, norm.columns))

    def finish(encoding: Encoding | None, clamp: Clamp) -> Tensor:
        output, bound = builder.new(rows.shape, encoding), np.array([2 * _LARGEST_GAIN * _SHARE_ONE])
        requantize = requantize_to(output, np.array([step]), bound, clamp, builder.mode, from_bytes=False)
        op = ops.Normalize((rows,), output, norm.centred, epsilon, gains, biases, run, requantize)
        return builder.reshape(builder.emit(op), x.shape)

    return Accumulator(x.shape, finish)


def _in_turns(shape: Sizes, gain: Array, bias: Array) -> tuple[Array, Array, int]:
    """The parameters in the order in which a row-major walk meets them, and how many values each serves."""
    own = np.broadcast_shapes((1,) * len(shape), gain.shape, bias.shape)
    varying = [axis for axis, size in enumerate(own) if size > 1] or [0]
    first, end = varying[0], varying[-1] + 1
    spread = (*own[:first], *shape[first:end], *own[end:])
    return np.broadcast_to(gain, spread).ravel(), np.broadcast_to(bias, spread).ravel(), prod(shape[end:])
