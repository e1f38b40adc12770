"""Operators that pick values by their position: Gather, ScatterND and Resize."""

import math
from collections.abc import Callable

import numpy as np

from pipeline.backends.tflite.lower.builder import Builder
from pipeline.backends.tflite.lower.layout import joined, taken
from pipeline.backends.tflite.lower.pointwise import combined
from pipeline.backends.tflite.lower.views import Frame, View, channels_last, framed
from pipeline.ops.base import UnsupportedError
from pipeline.ops.windows import Sizes
from pipeline.qgraph.encoding import Encoding, Weights
from pipeline.qgraph.plan import Node
from pipeline.recipe.spec import Array

_VARIANTS = [{"alignCorners": corners, "halfPixelCenters": half} for corners, half in ((0, 0), (0, 1), (1, 0))]
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def gather(b: Builder, node: Node) -> View:
    shape, indices = b.shape(node), node.inputs[1]
    table = node.layer.weights[0] if node.layer else None
    source = View.of(b.constant(table.dequantize())) if table else b.view(node.inputs[0])
    axis = node.attributes.get("axis", 0) % len(source.shape)
    if indices in b.known:
        return taken(b, source, axis, b.known[indices].ravel() % source.shape[axis]).reshaped(shape)
    if table and axis == 0:
        return _embedding(b, table, b.view(indices)).reshaped(shape)
    return _gathered(b, b.narrow(source), b.view(indices), axis).reshaped(shape)


def _embedding(b: Builder, table: Weights, indices: View) -> View:
    """Only the rows that are asked for become floats."""
    count = len(table.values)
    integers = View.of(b.constant(table.values.reshape(count, -1), Encoding("int8", 1.0, 0)))
    scales = View.of(b.constant(np.resize(table.scale, (count, 1))))
    return combined(b, "MUL", [b.converted(_gathered(b, each, indices, 0), None) for each in (integers, scales)])


def _gathered(b: Builder, source: View, indices: View, axis: int) -> View:
    if source.tensor.dtype not in ("int8", "float32"):
        raise UnsupportedError(f"it looks up values of {source.tensor.dtype}")
    count = indices.tensor.size
    shape = (*source.shape[:axis], count, *source.shape[axis + 1 :])
    return View.of(b.move("GATHER", b.ordered(source), [b.ordered(indices.reshaped((count,)))], shape, axis=axis))


def gather_rows(b: Builder, node: Node) -> View:
    source = b.view(node.inputs[0])
    places, width = _rows(b, node, source.shape)
    return taken(b, source.reshaped((source.tensor.size // width, width)), 0, places).reshaped(b.shape(node))


def scatter(b: Builder, node: Node) -> View:
    """With constant indices, the result is a choice of rows from the data and the updates."""
    if node.attributes.get("reduction", "none") != "none":
        raise UnsupportedError("it has a reduction")
    places, width = _rows(b, node, b.shape(node))
    rows = np.arange(math.prod(b.shape(node)) // width)
    rows[places] = len(rows) + np.arange(len(places))
    parts = [b.converted(b.view(node.inputs[index]), b.encoding(node.outputs[0])) for index in (0, 2)]
    both = joined(b, [each.reshaped((each.tensor.size // width, width)) for each in parts], 0)
    return taken(b, both, 0, rows).reshaped(b.shape(node))


def _rows(b: Builder, node: Node, shape: Sizes) -> tuple[Array, int]:
    """Which rows of the flattened data the node's constant indices name, and how long a row is."""
    indices = np.asarray(b.given(node, 1))
    if node.attributes.get("batch_dims"):
        raise UnsupportedError("it has batch_dims")
    if node.operator.endswith("ND"):
        places = list(indices.reshape(-1, indices.shape[-1]).T)
    else:
        places = list(np.indices(indices.shape).reshape(indices.ndim, -1))
        places[node.attributes.get("axis", 0)] = indices.ravel()
    return np.asarray(np.ravel_multi_index(places, shape[: len(places)], mode="wrap")), math.prod(shape[len(places) :])


def resize(b: Builder, node: Node) -> View:
    source, shape, given = b.view(node.inputs[0]), b.shape(node), node.attributes
    mode, scales = given.get("mode", "nearest"), b.given(node, 2)
    if mode == "cubic" or given.get("antialias") or given.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnsupportedError("it is cubic, filters, or keeps the aspect ratio")
    factors = np.divide(shape, source.shape) if scales is None or not scales.size else scales
    places = [_places(node, *each) for each in zip(source.shape, shape, factors, strict=True)]
    if mode == "nearest":
        places = [_ROUNDINGS[given.get("nearest_mode", "round_prefer_floor")](each) for each in places]
    places = [np.clip(each, 0, size - 1) for each, size in zip(places, source.shape, strict=True)]
    if mode != "nearest":
        source = b.narrow(source if b.result_encoding(node, [source]) else b.converted(source, None))
    for frame in (source.frame(shape), channels_last(len(shape))) if len(shape) in (3, 4) else ():
        if variant := _variant(source, places, frame, nearest=mode == "nearest"):
            code, sizes = "RESIZE_NEAREST_NEIGHBOR" if mode == "nearest" else "RESIZE_BILINEAR", framed(shape, frame, 1)
            return View.of(b.move(code, b.placed(source, frame), [sizes[1:3]], sizes, **variant), shape, frame)
    for axis, each in enumerate(places):
        source = _interpolated(b, source, axis, each)
    return source


def _places(node: Node, before: int, after: int, factor: float) -> Array:
    """Where in the input each position of the result lies."""
    mode, steps = node.attributes.get("coordinate_transformation_mode", "half_pixel"), np.arange(after, dtype="f4")
    half, scale = np.float32(0.5), np.float32(factor)
    found: dict[str, Array] = {
        "asymmetric": steps / scale,
        "half_pixel": (steps + half) / scale - half,
        "pytorch_half_pixel": ((steps + half) / scale - half) * (after > 1),
        "align_corners": steps * (before - 1) / max(after - 1, 1),
    }
    if mode not in found:
        raise UnsupportedError(f"its coordinates are {mode}")
    return found[mode]


def _variant(source: View, places: list[Array], frame: Frame, *, nearest: bool) -> dict[str, int] | None:
    """The options under which TFLite's kernel reads the same places."""
    if len(frame) != 4:
        return None
    axes = list(zip(framed(source.shape, frame, 1), framed(places, frame, np.zeros(1)), strict=True))
    if not all(np.array_equal(each, np.arange(size)) for size, each in (axes[0], axes[3])):
        return None

    def matches(size: int, wanted: Array, corners: int, half: int) -> bool:
        count = len(wanted)
        ratio = np.float32(size - 1) / (count - 1) if corners and count > 1 else np.float32(size) / count
        found = (np.arange(count, dtype="f4") + np.float32(half / 2)) * ratio
        found = np.floor(found + corners / 2) if nearest else found - half / 2
        return np.allclose(np.clip(found, 0, size - 1), wanted, rtol=0, atol=1e-3)

    return next((each for each in _VARIANTS if all(matches(*axis, *each.values()) for axis in axes[1:3])), None)


def _interpolated(b: Builder, source: View, axis: int, places: Array) -> View:
    below, above = np.floor(places).astype(int), np.ceil(places).astype(int)
    if np.array_equal(below, above):
        return taken(b, source, axis, below)
    source, shape = b.converted(source, None), [len(places) if i == axis else 1 for i in range(len(source.shape))]
    terms = [
        combined(b, "MUL", [taken(b, source, axis, side), View.of(b.constant(share.reshape(shape)))])
        for side, share in ((below, 1 - (places - below)), (above, places - below))
    ]
    return combined(b, "ADD", terms)
