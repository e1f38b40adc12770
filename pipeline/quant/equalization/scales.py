"""Stretches each channel towards its tensor's full range, and has the next layer's weights undo it.

One scale for a whole tensor leaves its quiet channels only a few levels. Stretching them is free for the layer that
writes them, which has a scale for each channel, but unbalances the rows of the layer that reads them. How far to go
is decided by a model of both errors.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, along, constant, name_of, rank, required
from pipeline.quant.calibration.statistics import ChannelSummary
from pipeline.quant.equalization.groups import EqualizationGroup
from pipeline.quant.placement import Placement
from pipeline.quant.scheme import Scheme
from pipeline.quant.weights.nearest import weight_bits
from pipeline.recipe.spec import Array

_STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)
_LARGEST_GAIN = 16.0  # A channel that calibration barely woke may be louder in use.
_WORTH_A_MUL = 0.8


def choose_scales(
    group: EqualizationGroup,
    summaries: Mapping[str, ChannelSummary],
    placement: Placement,
    scheme: Scheme,
    weight_noise: float,
) -> tuple[Array, float] | None:
    """A factor for each channel and the share of the error that it removes, or None where none helps.

    `weight_noise` is the share of plain rounding's error that the weights' rounding method leaves.
    """
    encoded = {value: summaries[name_of(value)] for value in group.axes if value in placement.group_of}
    fill = np.max([_fill(summary, scheme) for summary in encoded.values()], axis=0)
    candidates = [np.maximum(fill, 1 / _LARGEST_GAIN) ** -strength for strength in _STRENGTHS]
    errors = np.array([_errors(group, gain, encoded, scheme, weight_noise) for gain in candidates])
    totals = (errors / np.maximum(errors[0], 1e-300)).mean(axis=1) if errors.size else np.ones(1)
    best = int(np.argmin(totals))
    threshold = _WORTH_A_MUL if group.mul_after or group.mul_before else 1.0
    return (candidates[best], 1 - totals[best] / totals[0]) if totals[best] < threshold * totals[0] else None


def _fill(summary: ChannelSummary, scheme: Scheme) -> Array:
    """How much of the tensor's range each channel uses."""
    low, high = -summary.low, summary.high
    if scheme.symmetric:
        low = high = np.maximum(low, high)
    # Each end of the range can be set on its own, but a short end is cheap to lengthen.
    least = 0.25 * max(low.max(), high.max(), 1e-30)
    fill: Array = np.maximum(low / max(low.max(), least), high / max(high.max(), least))
    return fill


def _errors(
    group: EqualizationGroup,
    gain: Array,
    encoded: Mapping[ir.Value, ChannelSummary],
    scheme: Scheme,
    weight_noise: float,
) -> list[float]:
    """The predicted error of each reader of the group."""
    errors = [float(_rounding_noise(encoded[value], gain, scheme).sum()) for value in group.mul_before]
    for layer in group.readers:
        summary = encoded[layer.source]
        squares = layer.matrix().astype(np.float64) ** 2
        error = np.sum(squares * layer.by_column(_rounding_noise(summary, gain, scheme)))
        peaks = (squares / layer.by_column(gain**2)).max(axis=2, keepdims=True)
        peaks = peaks if scheme.per_channel else np.full_like(peaks, peaks.max())
        steps = peaks / 4.0 ** (weight_bits(layer.node, scheme, scheme.activation_bits) - 1)
        error += weight_noise * np.sum(steps / 12 * layer.by_column(summary.variance * gain**2).sum(2, keepdims=True))
        errors.append(float(error))
    return errors


def _rounding_noise(summary: ChannelSummary, gain: Array, scheme: Scheme) -> Array:
    """Each channel's error from the tensor's rounding, in the units that it had before the gain."""
    scaled = summary.scaled(gain)
    step = scheme.encoding(float(scaled.low.min()), float(scaled.high.max()), scheme.activation_bits).scale
    noise: Array = np.minimum(summary.active * (step / gain) ** 2 / 12, summary.variance + summary.mean**2)
    return noise


def apply_scales(editor: Editor, group: EqualizationGroup, gain: Array) -> None:
    for layer in group.writers:
        layer.scale_outputs(editor, gain)
    for layer in group.readers:
        layer.scale_inputs(editor, 1 / gain)
    for node in group.biases:
        index = 0 if constant(node.inputs[0]) is not None else 1
        editor.set_constant(node, index, np.asarray(constant(required(node, index))) * gain)
    for value in group.mul_before:
        _insert_mul(editor, value, group.axes[value], 1 / gain, "restored")
    for value in group.mul_after:
        _insert_mul(editor, value, group.axes[value], gain, "scaled")


def _insert_mul(editor: Editor, value: ir.Value, axis: int, gain: Array, suffix: str) -> None:
    uses = [use for use in value.uses() if use.node.graph is editor.model.graph]
    readers = {use.node for use in uses}
    first = next(node for node in editor.model.graph if node in readers)
    factors = editor.initializer(first, f"{value.name}/gain", along(gain, axis, rank(value) or 2).astype(np.float32))
    result = editor.insert(first, "Mul", [value, factors], f"{value.name}/{suffix}")
    for use in uses:
        use.node.replace_input_with(use.idx, result)


def channel_axes(groups: list[EqualizationGroup], placement: Placement) -> dict[ir.Value, int]:
    """The tensors whose channels must be measured: those of the groups, and every layer's input."""
    axes = {layer.source: layer.channel_axis for layer in placement.layers() if layer.source in placement.group_of}
    return axes | {v: axis for group in groups for v, axis in group.axes.items() if v in placement.group_of}


def insert_arithmetic(editor: Editor, before: ir.Node, op_type: str, value: ir.Value, values: Array) -> ir.Value:
    vector = editor.initializer(before, f"{value.name}/{op_type}", values.astype(np.float32))
    return editor.insert(before, op_type, [value, vector], f"{value.name}/scaled")
