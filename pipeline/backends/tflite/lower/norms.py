"""Softmax, and the normalizations, which compute in float."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.backends.tflite.lower.builder import Builder
from pipeline.backends.tflite.lower.pointwise import Real, fixed_result, real
from pipeline.backends.tflite.lower.pools import over
from pipeline.backends.tflite.lower.views import View
from pipeline.ops.pointwise import Operand
from pipeline.qgraph.plan import Node

_TINY = 1e-30


def softmax(b: Builder, node: Node) -> View:
    source = b.view(node.inputs[0])
    out, axis = b.result_encoding(node, [source]), node.attributes.get("axis", -1) % len(source.shape)
    frame = (*(each for each in source.frame() if each != axis), axis)
    tensor = b.placed(b.suited(source, out), frame)
    if node.operator == "LogSoftmax":
        return View.of(b.move("LOG_SOFTMAX", tensor, [], tensor.shape), source.shape, frame)
    kind = fixed_result(node, out) if out else "float32"
    return View.of(b.emit("SOFTMAX", [tensor], tensor.shape, kind, beta=1.0), source.shape, frame)


def layer_norm(b: Builder, node: Node) -> View:
    """And RMSNormalization, which does not centre."""
    x = real(b, node.inputs[0])
    axes = range(len(x.view.shape))[node.attributes.get("axis", -1) :]
    x = _standard(node, x, axes, centred=node.operator == "LayerNormalization")
    return _scaled(x, *(real(b, name) for name in node.inputs[1:] if name))


def group_norm(b: Builder, node: Node) -> View:
    """And InstanceNormalization, where each channel is a group."""
    x = real(b, node.inputs[0])
    shape = x.view.shape
    groups = node.attributes.get("num_groups", shape[1])
    if groups == shape[1]:
        x = _standard(node, x, range(2, len(shape)))
    else:
        grouped = (shape[0], groups, shape[1] // groups, int(np.prod(shape[2:])))
        x = _standard(node, replace(x, view=x.view.reshaped(grouped)), (2, 3))
        x = replace(x, view=x.view.reshaped(shape))
    # Before opset 21, a group's channels share their factor.
    given = (np.asarray(b.given(node, index)) for index in (1, 2))
    return _scaled(x, *(np.repeat(each, shape[1] // each.size).reshape(-1, *[1] * len(shape[2:])) for each in given))


def lp_norm(b: Builder, node: Node) -> View:
    x = real(b, node.inputs[0])
    axes = [node.attributes.get("axis", -1) % len(x.view.shape)]
    squared: Operand = over("SUM", x * x if node.attributes.get("p", 2) == 2 else x.apply("abs", x), axes)
    length = np.sqrt(squared) if node.attributes.get("p", 2) == 2 else squared
    result: Real = x / np.maximum(length, _TINY)
    return result.view


def _standard(node: Node, x: Real, axes: Sequence[int], *, centred: bool = True) -> Real:
    x = x - over("MEAN", x, axes) if centred else x
    variance = over("MEAN", x * x, axes) + node.attributes.get("epsilon", 1e-5)
    result: Real = x * variance.apply("rsqrt", variance)
    return result


def _scaled(x: Real, gain: Operand, offset: Operand = None) -> View:
    result: Real = x * gain if offset is None else x * gain + offset
    return result.view
