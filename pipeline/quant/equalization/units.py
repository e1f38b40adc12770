"""Brings values in different units to one before they share a scale. Each rewrite keeps the float function."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, add_origins, along, attribute, name_of, node_key, rank
from pipeline.ops.base import Kind
from pipeline.ops.linear import Linear
from pipeline.quant.calibration.observe import Observer
from pipeline.quant.calibration.saturation import is_score_map
from pipeline.quant.calibration.statistics import ChannelSummary, channel_summaries
from pipeline.quant.equalization.scales import insert_arithmetic
from pipeline.quant.placement import Placement
from pipeline.recipe.spec import Array

_TOO_NARROW = 16.0
"""A spread under this share of the tensor's range has lost four of its eight bits."""
_ROOM_TO_WAKE = 2.0
_WIDTH = 8.0  # Of a channel's range, in standard deviations.


def uneven_concats(observer: Observer, placement: Placement) -> frozenset[str]:
    """Those that would drown one of their inputs. They join floats, and the layer after them gets its input evened."""
    nodes = [node for node in placement.kinds if node.op_type == "Concat" and node in placement.integer_nodes]
    axes = {value: attribute(node, "axis") for node in nodes for value in placement.operands(node)}
    seen = channel_summaries(observer, axes) if nodes else {}

    def drowns(parts: list[ChannelSummary]) -> bool:
        span = max(part.high.max() for part in parts) - min(part.low.min() for part in parts)
        return any(0 < _WIDTH * np.sqrt(part.variance.mean()) * _TOO_NARROW < span for part in parts)

    return frozenset(node_key(n) for n in nodes if drowns([seen[name_of(value)] for value in placement.operands(n)]))


def standardize(editor: Editor, observer: Observer, placement: Placement, fixed: Collection[str]) -> int:
    """Centre and scale the tensors at the edge of the integer network that need it, and count them."""
    layers = [
        layer
        for layer in placement.layers()
        if layer.node in placement.integer_nodes and node_key(layer.node) not in fixed
    ]
    entries: dict[ir.Value, list[Linear]] = {}
    for layer in layers:
        if placement.is_entry(layer.source) and layer.rank:
            entries.setdefault(layer.source, []).append(layer)
    entries = {value: each for value, each in entries.items() if len(each) == len(placement.readers(value))}
    exits = {layer.node.outputs[0]: layer for layer in layers if layer.takes_bias and _is_exit(layer, placement)}
    axes = {value: each[0].channel_axis for value, each in entries.items()} | {
        v: e.channel_axis for v, e in exits.items()
    }
    seen = channel_summaries(observer, axes) if axes else {}
    changed = [_even_input(editor, value, each, seen[name_of(value)]) for value, each in entries.items()]
    return sum(changed) + sum([_even_result(editor, layer, seen[name_of(value)]) for value, layer in exits.items()])


def _is_exit(layer: Linear, placement: Placement) -> bool:
    """Whether its result is rounded only because its kernel must."""
    result = layer.node.outputs[0]
    readers = placement.readers(result)
    in_float = all(node not in placement.integer_nodes or placement.kinds[node] is Kind.FLOAT for node in readers)
    return result in placement.group_of and in_float and bool(rank(result)) and not is_score_map(result)


def _standard(seen: ChannelSummary, units: Array, *, centred: bool) -> tuple[Array, Array]:
    """Each channel's centre, and the factor that brings it within about -1..1.

    The weights tell each channel's `units`. One that is quiet for its unit, as an absent class is, keeps room to wake.
    """
    centre = seen.mean * centred
    peak = np.where(centred, _WIDTH / 2 * np.sqrt(seen.variance), 0)
    # A range always holds zero, which a channel with an offset never nears.
    reach = np.where(np.abs(centre) > peak, peak, np.maximum(seen.high - centre, centre - seen.low))
    known = units > 0
    reach = np.maximum(reach, units * np.max(reach[known] / units[known], initial=0) / _ROOM_TO_WAKE)
    fallback = np.maximum(np.abs(centre), reach.max() or 1)
    return centre, 1 / np.where(reach > 1e-6 * np.abs(centre) + 1e-30, reach, fallback)


def _span(seen: ChannelSummary) -> float:
    return float(seen.high.max() - seen.low.min())


def _even_input(editor: Editor, value: ir.Value, layers: list[Linear], seen: ChannelSummary) -> bool:
    if len({layer.channel_axis for layer in layers}) > 1:
        return False
    squares = [(layer, np.square(layer.matrix(), dtype=np.float64)) for layer in layers]
    power = np.sum([each.sum(axis=1).reshape(layer.inputs, -1).sum(axis=1) for layer, each in squares], axis=0)
    units = np.where(power > 0, 1 / np.sqrt(np.maximum(power, 1e-60)), 0)
    centre, scale = _standard(seen, units, centred=all(map(_meets_no_padding, layers)))
    now = sum(each.sum() for _, each in squares) * _span(seen) ** 2
    then = sum((each * layer.by_column((2 / scale) ** 2)).sum() for layer, each in squares)
    if not now > then * _TOO_NARROW**2 / 4:
        return False
    first, result = next(node for node in editor.model.graph if node in value.consumers()), value
    for op_type, values in (("Sub", centre), ("Mul", scale))[0 if centre.any() else 1 :]:
        result = insert_arithmetic(
            editor, first, op_type, result, along(values, layers[0].channel_axis, layers[0].rank or 2)
        )
    for layer in layers:
        shift = (layer.matrix().astype(np.float64) * layer.by_column(centre)).sum(axis=2).reshape(-1)
        layer.scale_outputs(editor, np.ones(layer.outputs), shift)
        layer.scale_inputs(editor, 1 / scale)
        layer.node.replace_input_with(0, result)
    return True


def _meets_no_padding(layer: Linear) -> bool:
    """Only then can its bias make up for a shift of the input."""
    padded = any(attribute(layer.node, "pads", ())) or attribute(layer.node, "auto_pad", "").startswith("SAME")
    return layer.takes_bias and layer.node.op_type != "ConvTranspose" and not padded


def _even_result(editor: Editor, layer: Linear, seen: ChannelSummary) -> bool:
    """The layer gives each channel centred and scaled, and floats after it put the offset and the factor back."""
    centre, scale = _standard(seen, np.linalg.norm(layer.matrix(), axis=2).reshape(-1), centred=True)
    if not np.any(2 / scale * _TOO_NARROW < _span(seen)):
        return False
    node, dimensions = layer.node, rank(layer.node.outputs[0]) or 2
    layer.scale_outputs(editor, scale, -centre * scale)
    inputs, given = [value for value in node.inputs if value], dict(node.attributes)
    result = editor.insert(node, node.op_type, inputs, f"{node_key(node)}/even", given)
    result.shape, producer = node.outputs[0].shape, result.producer()
    assert producer is not None
    for op_type, values in (("Mul", 1 / scale), ("Add", centre)):
        result = insert_arithmetic(editor, node, op_type, result, along(values, layer.channel_axis, dimensions))
    last = result.producer()
    assert last is not None
    add_origins(producer, node)
    editor.absorb(last, node)
    return True
