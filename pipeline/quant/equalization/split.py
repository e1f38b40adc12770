"""Gives a first layer a second copy of its input, holding the magnified error of the first.

Audio spans more decades than 256 levels can. The layer's weights for the second copy are its own, scaled down, so
the sum is the same float function and the layer remains an ordinary int8 one.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, name_of
from pipeline.ops.linear import Linear
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import DOMAIN, SPLIT_INPUT
from pipeline.quant.placement import Placement

GAIN = 8.0
"""A larger gain refines the input, but leaves the second copy's weights fewer levels."""


@dataclass(frozen=True)
class Splittable:
    source: ir.Value
    layers: list[Linear]


def splittable_inputs(placement: Placement) -> list[Splittable]:
    """Float tensors, ahead of every layer, that only ungrouped layers read."""
    found = []
    for group in placement.groups:
        source = group.members[0]
        layers = [layer for node in placement.readers(source) if (layer := Linear.of(node)) and layer.groups == 1]
        whole = len(layers) == len(placement.readers(source)) and len({layer.channel_axis for layer in layers}) == 1
        if placement.is_entry(source) and not placement.follows_a_layer(source) and whole:
            found.append(Splittable(source, layers))
    return found


def with_room_for_residual(encoding: Encoding) -> Encoding:
    """The magnified error lies either side of zero, even where the input does not."""
    (first, last), (low, high), room = encoding.limits, encoding.range, int(GAIN / 2)
    zero_point = int(np.clip(encoding.zero_point, first + room, last - room))
    scale = max(low / (first - zero_point), high / (last - zero_point))
    if np.log2(encoding.scale).is_integer():
        scale = encoding.scale
    return (
        encoding
        if zero_point == encoding.zero_point
        else Encoding(encoding.dtype, float(np.float32(scale)), zero_point)
    )


def split_input(editor: Editor, target: Splittable, encoding: Encoding) -> str:
    """Rewrite the model, and return the name of the tensor that now takes `encoding`."""
    low, high = (float(code - encoding.zero_point) for code in encoding.limits)
    nodes = {layer.node for layer in target.layers}
    first = next(node for node in editor.model.graph if node in nodes)
    axis = target.layers[0].channel_axis
    settings = {"axis": axis, "step": encoding.scale, "low": low, "high": high, "gain": GAIN}
    both = editor.insert(first, SPLIT_INPUT, [target.source], f"{target.source.name}/split", settings, DOMAIN)
    if both.shape is not None:
        both.shape = ir.Shape(
            [2 * target.layers[0].inputs if i == axis % len(both.shape) else size for i, size in enumerate(both.shape)]
        )
    editor.model.opset_imports[DOMAIN] = 1
    for layer in target.layers:
        matrix = layer.matrix()
        editor.set_constant(layer.node, 1, layer.weight_from(np.concatenate([matrix, matrix / GAIN], axis=2)))
        layer.node.replace_input_with(0, both)
    return name_of(both)
