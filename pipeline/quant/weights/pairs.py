"""Which weights of a layer x86 adds two at a time, where its input is held with channels last."""

import math

import numpy as np

from pipeline.ir.editing import attribute, is_op, required
from pipeline.ops.linear import Linear
from pipeline.recipe.spec import Array


def paired_columns(layer: Linear) -> Array:
    """Columns of its matrix, each followed by its partner. Inputs that lie side by side pair up, from the first.

    A kernel's row is one such run, unless a dilation or other groups come between its taps. An odd one out is left out.
    """
    width = layer.inputs // layer.groups * layer.taps
    by_tap = np.arange(width).reshape(-1, layer.taps * _flattened_pixels(layer)).T
    if is_op(layer.node, "ConvTranspose"):
        by_tap = by_tap[::-1]
    if not is_op(layer.node, "Conv", "ConvTranspose"):
        runs = by_tap.reshape(1, -1)
    elif layer.groups == 1 and attribute(layer.node, "dilations", [1])[-1] == 1:
        runs = by_tap.reshape(-1, layer.shape[-1] * by_tap.shape[1])
    else:
        runs = by_tap
    return runs[:, : runs.shape[1] // 2 * 2].ravel()


def _flattened_pixels(layer: Linear) -> int:
    """How many columns of a product each channel fills, if it reads an image that was flattened with channels first."""
    flatten = layer.source.producer()
    if not (is_op(layer.node, "Gemm", "MatMul") and flatten and is_op(flatten, "Flatten", "Reshape")):
        return 1
    image = required(flatten, 0)
    sizes = [size if isinstance(size, int) else 0 for size in list(image.shape or ())[1:]]
    before = image.producer()
    is_planar = before is not None and not is_op(before, "Transpose") and math.prod(sizes) == layer.inputs
    return math.prod(sizes[1:]) if is_planar else 1
