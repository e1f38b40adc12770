"""Resize: by nearest neighbour as a rearrangement, and otherwise as a few weighted taps along each axis."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from math import prod

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower.builder import Accumulator, Builder, Node, Symbol, is_integer
from pipeline.backends.c.lower.indexing import take
from pipeline.backends.c.program import Taps, Tensor
from pipeline.backends.c.requantization import requantize_to
from pipeline.ops.base import Attributes, UnsupportedError
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Clamp
from pipeline.recipe.spec import Array

_ONE = 2**14
_LONGEST_AXIS = 2**16
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


@dataclass(frozen=True)
class _Axis:
    index: int
    length: int
    size: int
    """The length after resizing."""
    scale: np.float32


def resize(builder: Builder, node: Node) -> Symbol:
    x, attributes = builder.tensor(node.input(0)), node.attributes
    axes = [axis for axis in _axes(node, x) if axis.size != axis.length or axis.scale != 1]
    if attributes.get("mode", "nearest") == "nearest":
        for axis in axes:
            nearest = _NEAREST[attributes.get("nearest_mode", "round_prefer_floor")](_sources(attributes, axis))
            x = take(builder, x, axis.index, np.clip(nearest, 0, axis.length - 1).astype(int))
        return x
    taps = {axis.index: _taps(attributes, axis) for axis in axes}
    if is_integer(x) and taps and max(taps) - min(taps) <= 1 and max(x.shape) <= _LONGEST_AXIS:
        return _in_integers(builder, x, taps)
    x = builder.real(x)
    for index, each in taps.items():
        x = _in_floats(builder, x, index, each)
    return x


def _axes(node: Node, x: Tensor) -> Iterator[_Axis]:
    if node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise UnsupportedError("it crops to a region as it resizes", fix="crop with Slice, and then resize")
    indices = [axis % len(x.shape) for axis in node.attributes.get("axes", range(len(x.shape)))]
    lengths = np.array([x.shape[axis] for axis in indices], np.float32)
    sizes: Array = np.array(node.integers(3), np.float32)
    scales = sizes / lengths if sizes.size else np.asarray(node.constant(2), np.float32)
    policy = node.attributes.get("keep_aspect_ratio_policy", "stretch")
    if not sizes.size:
        sizes = scales * lengths
    elif policy != "stretch":
        scales = np.full_like(scales, scales.min() if policy == "not_larger" else scales.max())
        sizes = scales * lengths + 0.5
    return map(_Axis, indices, map(int, lengths), map(int, sizes), scales)


def _sources(attributes: Attributes, axis: _Axis) -> Array:
    """Where each output position lies among the input's."""
    at, scale = np.arange(axis.size, dtype=np.float32), axis.scale
    modes: dict[str, Array] = {
        "half_pixel": (at + 0.5) / scale - 0.5,
        "half_pixel_symmetric": (at + 0.5) / scale - 0.5 + (axis.length - axis.size / scale) / 2,
        "pytorch_half_pixel": (at + 0.5) / scale - 0.5 if axis.size > 1 else at,
        "asymmetric": at / scale,
        "align_corners": at * (axis.length - 1) / max(axis.size - 1, 1),
        "tf_half_pixel_for_nn": (at + 0.5) / scale,
    }
    return modes[attributes.get("coordinate_transformation_mode", "half_pixel")]


def _taps(attributes: Attributes, axis: _Axis) -> Taps:
    """Against aliasing, the filter is stretched by as much as the axis shrinks."""
    cubic, sources = attributes["mode"] == "cubic", _sources(attributes, axis).astype(np.float64)[:, None]
    shrink = min(float(axis.scale), 1.0) if attributes.get("antialias") else 1.0
    reach = int(np.ceil((1 + cubic) / shrink))
    positions = np.floor(sources) + np.arange(1 - reach, reach + 1)
    distances = np.abs(positions - sources) * shrink
    weights = _cubic(distances, attributes.get("cubic_coeff_a", -0.75)) if cubic else np.maximum(1 - distances, 0)
    inside = np.clip(positions, 0, axis.length - 1)
    if attributes.get("exclude_outside"):
        weights = weights * (inside == positions)
    return Taps(inside.astype(int), weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30))


def _cubic(distance: Array, a: float) -> Array:
    """Keys' convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    weights: Array = np.where(distance <= 1, near, a * (distance - 1) * (distance - 2) ** 2 * (distance < 2))
    return weights


def _in_floats(builder: Builder, x: Tensor, axis: int, taps: Taps) -> Tensor:
    column = (-1, *(1 for _ in x.shape[axis + 1 :]))
    terms = (
        builder.float_binary("mul", take(builder, x, axis, positions), builder.constant(weights.reshape(column)))
        for positions, weights in zip(taps.positions.T, taps.weights.T, strict=True)
    )
    return reduce(partial(builder.float_binary, "add"), terms)


def _in_integers(builder: Builder, x: Tensor, taps: dict[int, Taps]) -> Accumulator:
    """For one axis or two neighbours. What lies before them counts as channels, or else what lies after."""
    first, end = min(taps), max(taps) + 1
    y, across = _fixed(taps[first]), _fixed(taps[end - 1] if len(taps) > 1 else Taps(np.zeros((1, 1)), np.ones((1, 1))))
    before, after = x.shape[:first], x.shape[end:]
    rows = builder.reshape(x, (prod(before), x.shape[first], prod(x.shape[first + 1 : end]), prod(after)))
    order, back = ((0, 3, 1, 2), (0, 2, 3, 1)) if prod(after) > 1 else ((3, 0, 1, 2), (1, 2, 3, 0))
    image = builder.transpose(rows, order)
    shape = (*before, *(len(taps[axis].positions) for axis in range(first, end)), *after)

    def finish(encoding: Encoding | None, clamp: Clamp) -> Tensor:
        output = builder.new((*image.shape[:2], len(y.positions), len(across.positions)), encoding)
        step, bound = np.array([x.scale / _ONE**2]), np.array([2 * x.reach * _ONE**2])
        requantize = requantize_to(output, step, bound, clamp, builder.mode, from_bytes=False)
        return builder.reshape(
            builder.transpose(builder.emit(ops.Resample((image,), output, y, across, requantize)), back), shape
        )

    return Accumulator(shape, finish)


def _fixed(taps: Taps) -> Taps:
    """Rounding the running totals keeps each row's sum at exactly one."""
    weights = np.diff(np.rint(taps.weights.cumsum(axis=1) * _ONE), axis=1, prepend=0)
    return Taps(taps.positions.astype(np.uint16), weights.astype(np.int16))
