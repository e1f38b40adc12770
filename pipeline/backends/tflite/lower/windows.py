"""Convolution kernels, and ONNX's padding in TFLite's terms."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pipeline.backends.tflite.graph import Tensor
from pipeline.backends.tflite.lower.builder import Builder
from pipeline.backends.tflite.lower.formats import NoIntegerFormError
from pipeline.backends.tflite.lower.layout import padded
from pipeline.backends.tflite.lower.views import View, channels_last
from pipeline.ops.base import UnsupportedError
from pipeline.ops.windows import Sizes, Window
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Clamp, Node
from pipeline.recipe.spec import Array

SAME, VALID = 0, 1
NHWC = channels_last(4)


@dataclass(frozen=True)
class Filter:
    weights: Array
    """Output channels first. Integers where there are scales."""
    scales: Array | None
    """One, or one for each output channel."""
    bias: Array
    """Real values."""

    def rows(self, span: range) -> Filter:
        chosen = slice(span.start, span.stop)
        scales = self.scales if self.scales is None or self.scales.size == 1 else self.scales[chosen]
        return Filter(self.weights[chosen], scales, self.bias[chosen])

    def tensors(self, b: Builder, source: Tensor, axis: int = 0) -> list[Tensor]:
        """The weights, with their output channels moved to `axis`, and the bias."""
        weights = np.swapaxes(self.weights, 0, axis)
        if self.scales is None or source.encoding is None:
            return [b.constant(weights.astype(np.float32)), b.constant(self.bias.astype(np.float32))]
        steps, wide = source.encoding.scale * self.scales.astype(np.float64), source.encoding.bits == 16
        bias = np.rint(self.bias / steps)
        if np.abs(bias).max() >= 2 ** (39 if wide else 31):  # Ethos-U holds a wide bias in 40 bits.
            raise NoIntegerFormError
        return [
            b.constant(weights.astype(np.int8), scales=self.scales, axis=axis),
            b.constant(bias.astype(np.int64 if wide else np.int32), scales=steps.astype(np.float32)),
        ]


def planar_window(node: Node) -> Window:
    """A 1-D window becomes one of a single row."""
    window = node.window
    if window is None or len(window.kernel) > 2:
        raise UnsupportedError("it needs one or two spatial axes of known size")
    if len(window.kernel) == 2:
        return window
    ones = (window.kernel, window.strides, window.dilations)
    kernel, strides, dilations = ((1, *each) for each in ones)
    return Window(kernel, strides, dilations, (0, *window.before), (0, *window.after), (1, *window.size))


def planes(view: View) -> View:
    return view.reshaped((*view.shape[:2], 1, view.shape[2])) if len(view.shape) == 3 else view


def overhangs(window: Window, sizes: Sizes) -> list[tuple[int, int]]:
    """How far the windows reach past each end of each axis."""
    axes = zip(window.before, window.size, window.strides, window.extents, sizes, strict=True)
    return [(before, (count - 1) * step + extent - size - before) for before, count, step, extent, size in axes]


def own_padding(window: Window, sizes: Sizes) -> int | None:
    """SAME or VALID, where that gives the same windows."""
    sides = list(zip(overhangs(window, sizes), window.strides, window.size, sizes, strict=True))
    if all(before == 0 and -step < after <= 0 for (before, after), step, _, _ in sides):
        return VALID
    same = all(count == -(-size // step) and a == max(a + z, 0) // 2 for (a, z), step, count, size in sides)
    return SAME if same else None


def windowed(b: Builder, source: View, window: Window, value: float = 0.0, *, pads: bool = True) -> tuple[Tensor, int]:
    """The input with its channels last, and the padding that is left to the kernel, if it `pads` as wanted."""
    padding, tensor = own_padding(window, source.shape[2:]), b.placed(source, NHWC)
    if padding == VALID or (padding == SAME and pads):
        return tensor, padding
    axes = zip(overhangs(window, source.shape[2:]), window.strides, strict=True)
    sides = [(before, 0 if -step < after < 0 else after) for (before, after), step in axes]
    return b.placed(padded(b, View.of(tensor, source.shape, NHWC), [(0, 0), (0, 0), *sides], value), NHWC), VALID


def convolved(b: Builder, source: View, filter_: Filter, window: Window, out: Encoding | None, clamp: Clamp) -> View:
    """The weights are (outputs, inputs, rows, columns). With one input for several channels, it is depthwise."""
    tensor, padding = windowed(b, source, window)
    count, depthwise = len(filter_.weights), filter_.weights.shape[1] < source.shape[1]
    options = {"padding": padding, "strideH": window.strides[0], "strideW": window.strides[1]}
    options |= {"dilationHFactor": window.dilations[0], "dilationWFactor": window.dilations[1]}
    options |= {"depthMultiplier": count // source.shape[1]} if depthwise else {}
    parameters = replace(filter_, weights=np.moveaxis(filter_.weights, 1, -1)).tensors(b, tensor, 3 * depthwise)
    code, sizes = "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D", (source.shape[0], *window.size, count)
    result = b.fuse(code, [tensor, *parameters], sizes, out or "float32", clamp, **options)
    return View.of(result, (source.shape[0], count, *window.size), NHWC)


def by_position(b: Builder, source: View, filter_: Filter, out: Encoding | None, clamp: Clamp) -> Tensor:
    """A 1x1 convolution of a plain view along its last axis. The weights are (outputs, inputs)."""
    shape, depth = source.tensor.shape, source.shape[-1]
    if len(shape) != 4 or shape[0] != 1 or shape[3] != depth or not source.is_plain:
        shape = (1, 1, source.tensor.size // depth, depth)
    tensor = b.ordered(source.reshaped(shape))
    window = Window((1, 1), (1, 1), (1, 1), (0, 0), (0, 0), shape[1:3])
    filter_ = replace(filter_, weights=filter_.weights[..., None, None])
    return convolved(b, View.of(tensor, (1, depth, *shape[1:3]), NHWC), filter_, window, out, clamp).tensor
