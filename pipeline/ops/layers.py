"""Convolutions and matrix products. `linear` shows each as one matrix a group."""

from pipeline.ops.base import Kind, Operator
from pipeline.ops.windows import sliding_window, transposed_window

ENTRIES = {
    "Conv": Operator(Kind.LAYER, weights=((1, 0),), bias=True, window=sliding_window),
    "ConvTranspose": Operator(Kind.LAYER, weights=((1, 1),), bias=True, window=transposed_window),
    "Gemm": Operator(Kind.LAYER, weights=((1, 0),), bias=True, channel_axis=-1),
    "MatMul": Operator(Kind.LAYER, operands=None, weights=((0, -2), (1, -1)), channel_axis=-1),
}
