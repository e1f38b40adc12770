"""Convolutions and matrix products, seen alike as one weight matrix for each group of channels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, attribute, attributes_of, constant, operand, rank, required
from pipeline.ops.base import Kind
from pipeline.ops.table import operator
from pipeline.ops.windows import sliding_window
from pipeline.recipe.spec import Array


@dataclass(frozen=True)
class Linear:
    """A layer with constant float32 weights. This base serves MatMul, whose weights are (inputs, outputs)."""

    node: ir.Node

    @staticmethod
    def of(node: ir.Node) -> Linear | None:
        if operator(node).kind is not Kind.LAYER or required(node, 0).const_value is not None:
            return None
        weight, bias = required(node, 1).const_value, operand(node, 2)
        if weight is None or weight.dtype != ir.DataType.FLOAT or weight.size == 0:
            return None
        if bias is not None and constant(bias) is None:
            return None
        layer = _FORMS[node.op_type](node)
        return layer if layer.is_standard() else None

    def is_standard(self) -> bool:
        return len(self.shape) == 2

    @property
    def source(self) -> ir.Value:
        return required(self.node, 0)

    @property
    def weight(self) -> Array:
        values = constant(self.node.inputs[1])
        assert values is not None
        return values

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the weights, which are copied each time that they are read."""
        tensor = required(self.node, 1).const_value
        assert tensor is not None
        return tuple(tensor.shape.numpy())

    @property
    def bias(self) -> Array:
        values = constant(operand(self.node, 2))
        return np.zeros(self.outputs, np.float32) if values is None else values

    @property
    def takes_bias(self) -> bool:
        return operator(self.node).bias

    @property
    def channel_axis(self) -> int:
        return operator(self.node).channel_axis

    @property
    def rank(self) -> int | None:
        """Of the input, and of the output."""
        return rank(self.source)

    @property
    def groups(self) -> int:
        return int(attribute(self.node, "group", 1))

    @property
    def outputs(self) -> int:
        return self.groups * self.shape[1]

    @property
    def taps(self) -> int:
        return math.prod(self.shape[2:])

    @property
    def inputs(self) -> int:
        return math.prod(self.shape) * self.groups // (self.outputs * self.taps)

    @property
    def is_depthwise(self) -> bool:
        return self.node.op_type == "Conv" and self.groups == self.outputs == self.inputs > 1

    def matrix(self) -> Array:
        """The weights as (groups, outputs, inputs x taps)."""
        return self.weight.T[None]

    def weight_from(self, matrix: Array) -> Array:
        return np.transpose(matrix[0])

    def positions(self, shape: tuple[int, ...]) -> int:
        """How many input vectors the matrix meets in an input of this shape."""
        return math.prod(shape[:-1])

    def columns(self, source: Array, chosen: Array) -> Array:
        """The input vectors at the `chosen` positions, as (groups, inputs x taps, positions)."""
        vectors: Array = source.reshape(-1, source.shape[-1])[chosen]
        return vectors.T[None]

    def results_at(self, result: Array, chosen: Array) -> Array:
        """The output vectors at the `chosen` positions, as (groups, outputs, positions)."""
        vectors = np.moveaxis(result, self.channel_axis, -1)
        picked: Array = vectors[np.unravel_index(chosen, vectors.shape[:-1])] if vectors.ndim > 1 else vectors[None]
        return picked.T.reshape(self.groups, -1, len(chosen))

    def by_column(self, per_channel: Array) -> Array:
        """One number for each input channel, as (groups, 1, inputs x taps)."""
        return np.repeat(per_channel, self.taps).reshape(self.groups, 1, -1)

    def scale_outputs(self, editor: Editor, gain: Array, offset: Array | None = None) -> None:
        bias = self.bias * gain + (0 if offset is None else offset)
        editor.set_constant(self.node, 1, self.weight_from(self.matrix() * gain.reshape(self.groups, -1, 1)))
        if self.takes_bias:
            editor.set_constant(self.node, 2, bias)

    def scale_inputs(self, editor: Editor, gain: Array) -> None:
        editor.set_constant(self.node, 1, self.weight_from(self.matrix() * self.by_column(gain)))


class Dense(Linear):
    """Gemm, with weights (outputs, inputs)."""

    def is_standard(self) -> bool:
        plain = {"transA": 0, "alpha": 1.0, "beta": 1.0}
        return (
            attribute(self.node, "transB") == 1
            and all(attribute(self.node, name, value) == value for name, value in plain.items())
            and self.bias.shape == (self.outputs,)
        )

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def outputs(self) -> int:
        return self.shape[0]

    def matrix(self) -> Array:
        weight = self.weight
        return weight.reshape(self.groups, len(weight) // self.groups, -1)

    def weight_from(self, matrix: Array) -> Array:
        return matrix.reshape(matrix.shape[0] * matrix.shape[1], -1, *self.shape[2:])


class Convolution(Dense):
    """Conv, with weights (outputs, inputs of a group, *kernel)."""

    def is_standard(self) -> bool:
        return True

    def positions(self, shape: tuple[int, ...]) -> int:
        return shape[0] * math.prod(len(taps[0]) for taps in self._tap_indices(shape[2:]))

    def columns(self, source: Array, chosen: Array) -> Array:
        batch, channels, *sizes = source.shape
        taps = self._tap_indices(tuple(sizes))
        sample, *places = np.unravel_index(chosen, (batch, *(len(axis[0]) for axis in taps)))
        flat, inside = sample[None], np.ones((1, len(chosen)), bool)
        for size, axis, place in zip(sizes, taps, places, strict=True):
            index = axis[:, place]
            flat = (flat[:, None] * size + index).reshape(-1, len(chosen))
            inside = (inside[:, None] & (index >= 0) & (index < size)).reshape(flat.shape)
        # One zero after the values stands for all the padding.
        planes = np.zeros((channels, source.size // channels + 1), source.dtype)
        planes[:, :-1].reshape(channels, batch, -1)[...] = source.reshape(batch, channels, -1).swapaxes(0, 1)
        return np.take(planes, np.where(inside, flat, -1), axis=1).reshape(self.groups, -1, len(chosen))

    def _tap_indices(self, sizes: tuple[int, ...]) -> list[Array]:
        """For each spatial axis, the input index that each tap reads at each output index."""
        window = sliding_window(attributes_of(self.node), self.shape[2:], sizes)
        axes = zip(window.kernel, window.dilations, window.size, window.strides, window.before, strict=True)
        return [np.arange(taps)[:, None] * gap + np.arange(count) * step - pad for taps, gap, count, step, pad in axes]


class TransposedConvolution(Linear):
    """ConvTranspose, with weights (inputs, outputs of a group, *kernel). Its input vectors are not gathered."""

    def is_standard(self) -> bool:
        return True

    @property
    def rank(self) -> int:
        return len(self.shape)

    def matrix(self) -> Array:
        weight = self.weight
        grouped = weight.reshape(self.groups, -1, weight.shape[1], self.taps)
        return grouped.swapaxes(1, 2).reshape(self.groups, weight.shape[1], -1)

    def weight_from(self, matrix: Array) -> Array:
        grouped = matrix.reshape(*matrix.shape[:2], -1, self.taps)
        return grouped.swapaxes(1, 2).reshape(-1, *self.shape[1:])

    def positions(self, shape: tuple[int, ...]) -> int:
        return 0


_FORMS: dict[str, type[Linear]] = {
    "Conv": Convolution,
    "ConvTranspose": TransposedConvolution,
    "Gemm": Dense,
    "MatMul": Linear,
}
