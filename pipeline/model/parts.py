"""The parts of a tensor that may hold different things, as far as the last nodes of the graph tell.

It only reads the stored graph. Every Target imports it, and onnx-ir would add about 0.4 s to that.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pipeline.ops.base import Channels, Kind
from pipeline.ops.table import OPERATORS
from pipeline.recipe.spec import Shape

if TYPE_CHECKING:
    import onnx

_MOST_PARTS = 64
_FIRES = 0.1
"""A probability that stays this near to 0, or to 1, never fires."""
_PROBABILITIES = {"Softmax", *(name for name, entry in OPERATORS.items() if entry.gate)}
_KEEPING = {name: entry.channels for name, entry in OPERATORS.items() if entry.kind is Kind.KEEPING}
_WHOLE = (Channels.ANY_AXIS, Channels.PERMUTED, Channels.RESHAPED)
_MOVING = {"Cast", "Dropout", *(name for name, channels in _KEEPING.items() if channels in _WHOLE)}
"""They pass every value on. The first two have no entry, since preparation removes them."""
_CHANNEL_AXES = {"BatchNormalization": 1} | {n: e.channel_axis for n, e in OPERATORS.items() if e.kind is Kind.LAYER}

_Axes = Mapping[int, int]
"""For some axes of an inner tensor, the axis of the output that each becomes. Both count from the end."""


@dataclass(frozen=True)
class Probability:
    full_scale: float
    """What a certain event reads: 1, or 100 for a percentage."""
    quiet: float
    """How far from either end a class may be, and still not fire."""


@dataclass(frozen=True)
class Part:
    """A box within a tensor. Axes count from the end, so that it holds with a batch or frames in front."""

    name: str
    """The input of a final Concat that fills it; empty for a whole tensor."""
    spans: tuple[tuple[int, int, int], ...] = ()
    """An axis, a start and a stop, for each axis that it does not fill."""
    channel_axis: int | None = None
    traced: bool = False
    """Whether the graph shows `channel_axis`. Otherwise that is the shortest axis."""
    probability: Probability | None = None
    classes: bool = False
    """Whether its channels are known to be the scores of classes."""

    @property
    def index(self) -> tuple[Any, ...]:
        spans = {axis: slice(start, stop) for axis, start, stop in self.spans}
        return (..., *(spans.get(axis, slice(None)) for axis in range(min(spans, default=0), 0)))

    @property
    def first_channel(self) -> int:
        return next((start for axis, start, _ in self.spans if axis == self.channel_axis), 0)


class Anatomy:
    """Traces tensors back through the nodes that only arrange them."""

    def __init__(self, model: onnx.ModelProto, shapes: Mapping[str, Shape]) -> None:
        """`shapes` holds the tensors whose rank is known."""
        self._shapes = shapes
        self._producers = {name: node for node in model.graph.node if not node.domain for name in node.output}
        self._constants = {each.name: each for each in model.graph.initializer}
        for name, node in self._producers.items():
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                self._constants[name] = node.attribute[0].t

    def parts(self, tensor: str, shape: Shape) -> tuple[Part, ...]:
        same = {axis: axis for axis in range(-len(shape), 0)}
        found = list(self._split(tensor, same, Part(""), _MOST_PARTS)) if tensor in self._shapes else []
        found = found or [Part("", probability=self._probability(tensor))]
        return tuple(part if part.traced else replace(part, channel_axis=_shortest(shape, part)) for part in found)

    def _split(self, tensor: str, axes: _Axes, part: Part, room: int) -> Iterator[Part]:
        source, source_axes = tensor, axes
        while (node := self._producers.get(source)) and node.op_type in _MOVING:
            source, source_axes = node.input[0], self._across(node, source, source_axes)
        axis = self._axis(node, 0) if node and node.op_type == "Concat" else 0
        sizes = [self._size(name, axis) for name in node.input] if node and axis in source_axes else []
        if not node or not 1 < len(sizes) <= room or None in sizes:
            traced, channel_axis = self._channels(source, source_axes)
            yield replace(part, channel_axis=channel_axis, traced=traced, probability=self._probability(source))
            return
        others = tuple(span for span in part.spans if span[0] != source_axes[axis])
        start = next((span[1] for span in part.spans if span[0] == source_axes[axis]), 0)
        for name, size in zip(node.input, sizes, strict=True):
            if size:
                inner = Part(name, (*others, (source_axes[axis], start, start := start + size)))
                yield from self._split(name, source_axes, inner, room // len(sizes))

    def _channels(self, tensor: str, axes: _Axes) -> tuple[bool, int | None]:
        """Whether the last layer was found, and the output's axis that its channels lie on, if it has several."""
        while (node := self._producers.get(tensor)) and axes and tensor in self._shapes:
            if node.op_type in (*_CHANNEL_AXES, "Softmax", "LogSoftmax"):
                axis = self._axis(node, _CHANNEL_AXES.get(node.op_type, -1))
                single = self._size(tensor, axis) == 1
                return single or axis in axes, None if single else axes.get(axis)
            tensor, axes = self._signal(node), self._across(node, tensor, axes)
        return False, None

    def _signal(self, node: onnx.NodeProto) -> str:
        return next((name for name in node.input if name not in self._constants), "")

    def _across(self, node: onnx.NodeProto, result: str, axes: _Axes) -> _Axes:
        """The mapping of one of the node's results, for its input."""
        near, far = self._shapes.get(result), self._shapes.get(self._signal(node))
        if near is None or far is None:
            return {}
        if node.op_type == "Transpose":
            order = _attribute(node, "perm") or range(len(far))[::-1]
            return {order[axis] - len(far): goal for axis, goal in axes.items()}
        if node.op_type not in _MOVING and len(near) == len(far):
            return axes
        places = {_place(far, axis): axis for axis in range(-len(far), 0)}
        wanted = ((_place(near, axis), goal) for axis, goal in axes.items())
        return {places[place]: goal for place, goal in wanted if place and place in places}

    def _probability(self, tensor: str, depth: int = 0) -> Probability | None:
        node = self._producers.get(tensor)
        if node is None or depth > _MOST_PARTS:
            return None
        if node.op_type in _PROBABILITIES:
            classes = self._size(tensor, self._axis(node, -1)) if node.op_type == "Softmax" else None
            return Probability(1.0, min(_FIRES, 2 / (classes or 1)))
        if node.op_type in (*_MOVING, *_KEEPING, "Resize"):
            return self._probability(node.input[0], depth + 1)
        if node.op_type not in ("Mul", "Concat") or len(node.input) > _MOST_PARTS:
            return None
        factors = [self._factor(name) for name in node.input if name in self._constants]
        inputs = [self._probability(name, depth + 8) for name in node.input if name not in self._constants]
        if not inputs or not inputs[0] or len(set(inputs)) > 1 or not all(factors):
            return None
        return Probability(inputs[0].full_scale * math.prod(factors), inputs[0].quiet * math.prod(factors))

    def _factor(self, name: str) -> float:
        """A constant's value, if it is one positive number; else 0."""
        from onnx.numpy_helper import to_array

        constant = self._constants[name]
        return max(float(to_array(constant).item()), 0.0) if math.prod(constant.dims) == 1 else 0.0

    def _axis(self, node: onnx.NodeProto, default: int) -> int:
        axis: int = _attribute(node, "axis", default)
        return axis - len(self._shapes.get(node.output[0], ())) if axis >= 0 else axis

    def _size(self, tensor: str, axis: int) -> int | None:
        shape = self._constants[tensor].dims if tensor in self._constants else self._shapes.get(tensor, ())
        return shape[axis] if -len(shape) <= axis < 0 else None


def _attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((list(each.ints) or each.i for each in node.attribute if each.name == name), default)


def _place(shape: Shape, axis: int) -> tuple[int, int] | None:
    """An axis's size and the count of values after it. A reshape keeps the axes on which both agree."""
    size, after = shape[axis], math.prod(size or 0 for size in shape[axis:][1:])
    return (size, after) if size and size > 1 and after else None


def _shortest(shape: Shape, part: Part) -> int | None:
    sizes = dict(zip(range(-len(shape), 0), shape, strict=True)) | {a: stop - start for a, start, stop in part.spans}
    return min((axis for axis, size in sizes.items() if size and size > 1), key=lambda a: sizes[a] or 0, default=None)
