"""Whether a model is safe with the half floats in which ncnn, on Arm, holds every tensor by default."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline.backends.ncnn.lowering import Lowering
from pipeline.ops.base import Kind
from pipeline.ops.table import OPERATORS
from pipeline.qgraph.plan import Node

_LARGEST = 65504 / 4  # A range may clip its tensor, and new data may pass it.
_SMALLEST = 2.0**-14  # Below this a half float has fewer bits, and soon fewer than eight.
_SHARES = ("HardSigmoid", "Sigmoid", "Softmax", "Tanh")
_GENTLE = (Kind.KEEPING, Kind.RESCALING, Kind.CLAMP, Kind.POINTWISE, Kind.BINARY)


def fits_half_floats(low: Lowering, nodes: Sequence[Node]) -> bool:
    """By each tensor's calibrated range, or else by the most that its operator can make of its inputs."""
    peaks = {name: max(map(abs, encoding.range)) for name, encoding in low.plan.activations.items()}
    if not all(_SMALLEST <= peak <= _LARGEST for peak in peaks.values()):
        return False
    for node in (node for node in nodes if node.outputs[0] not in peaks):
        peaks[node.outputs[0]] = _peak(low, node, peaks)
    return all(peak <= _LARGEST for peak in peaks.values())


def _peak(low: Lowering, node: Node, peaks: dict[str, float]) -> float:
    entry = OPERATORS.get(node.operator)
    if entry is None or entry.magnifies is not None:
        return math.inf
    given = [
        float(np.abs(low.constants[name]).max(initial=0)) if name in low.constants else peaks.get(name, math.inf)
        for name in node.inputs[: entry.operands]
    ]
    if node.operator in _SHARES:
        return 1.0 if math.isfinite(given[0]) else math.inf
    if node.layer and 1 in node.layer.weights:
        weights, bias = node.layer.weights[1], low.constant(node, 2) if node.addend is None else node.addend
        rows = np.abs(np.moveaxis(weights.dequantize(), weights.axis, 0))
        return float(given[0] * rows.reshape(len(rows), -1).sum(1).max() + (0 if bias is None else np.abs(bias).max()))
    if entry.kind not in _GENTLE:
        return math.inf
    return math.prod(given) if node.operator == "Mul" else sum(given)
