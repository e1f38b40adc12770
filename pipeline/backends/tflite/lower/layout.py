"""Operators that move values."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline.backends.tflite.lower.builder import Builder
from pipeline.backends.tflite.lower.views import View, framed
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.plan import Node
from pipeline.recipe.spec import Array

_MOST_JOINED = 10  # In TFLite Micro.
_MOST_SLICES = 8


def reshape(b: Builder, node: Node) -> View:
    return b.view(node.inputs[0]).reshaped(b.shape(node))


def transpose(b: Builder, node: Node) -> View:
    source = b.view(node.inputs[0])
    return b.transposed(source, tuple(node.attributes.get("perm", range(len(source.shape))[::-1])))


def move_blocks(b: Builder, node: Node) -> View:
    source, size = b.view(node.inputs[0]), node.attributes["blocksize"]
    batch, channels, rows, columns = source.shape
    if node.operator == "SpaceToDepth":
        shape, order = (batch, channels, rows // size, size, columns // size, size), (0, 3, 5, 1, 2, 4)
    elif node.attributes.get("mode", "DCR") == "DCR":
        shape, order = (batch, size, size, channels // size**2, rows, columns), (0, 3, 4, 1, 5, 2)
    else:
        shape, order = (batch, channels // size**2, size, size, rows, columns), (0, 1, 4, 2, 5, 3)
    return b.transposed(source.reshaped(shape), order).reshaped(b.shape(node))


def slice_(b: Builder, node: Node) -> View:
    source = b.view(node.inputs[0])
    starts, ends, axes, steps = (b.given(node, index) for index in (1, 2, 3, 4))
    assert starts is not None and ends is not None
    spans = list(map(range, source.shape))
    for index, axis in enumerate(range(len(starts)) if axes is None else axes.tolist()):
        step = 1 if steps is None else int(steps[index])
        spans[axis] = spans[axis][max(int(starts[index]), -source.shape[axis]) : int(ends[index]) : step]
    return sliced(b, source, spans)


def split(b: Builder, node: Node) -> list[View]:
    source, axis = b.view(node.inputs[0]), node.attributes.get("axis", 0)
    ends = np.cumsum([0, *(b.shape(node, index)[axis] for index in range(len(node.outputs)))]).tolist()
    return [along(b, source, axis, range(*ends[index : index + 2])) for index in range(len(node.outputs))]


def concat(b: Builder, node: Node) -> View:
    parts = [view for view in map(b.view, node.inputs) if view.tensor.size]
    encoding = b.encoding(node.outputs[0])
    return joined(b, [b.converted(each, encoding) for each in parts], node.attributes["axis"])


def tile(b: Builder, node: Node) -> View:
    result = b.view(node.inputs[0])
    for axis, count in enumerate(np.asarray(b.given(node, 1)).tolist()):
        result = joined(b, [result] * count, axis)
    return result


def expand(b: Builder, node: Node) -> View:
    shape = b.shape(node)
    source = b.view(node.inputs[0]).aligned(len(shape))
    if source.shape == shape:
        return source
    frame = source.frame(shape)
    sizes = framed(shape, frame, 1)
    return View.of(b.move("BROADCAST_TO", b.placed(source, frame), [sizes], sizes), shape, frame)


def pad(b: Builder, node: Node) -> View:
    source, mode = b.view(node.inputs[0]), node.attributes.get("mode", "constant")
    amounts, value, axes = (b.given(node, index) for index in (1, 2, 3))
    sides = np.zeros((2, len(source.shape)), int)
    sides[:, slice(None) if axes is None else axes] = np.reshape(np.asarray(amounts), (2, -1))
    if mode == "constant":
        source = b.converted(source, b.encoding(node.outputs[0]))
        return padded(b, source, sides.T.tolist(), 0.0 if value is None else float(value.item()))
    source = padded(b, source, np.minimum(sides, 0).T.tolist())
    for axis, widths in enumerate(np.maximum(sides, 0).T.tolist()):
        source = taken(b, source, axis, np.pad(np.arange(source.shape[axis]), widths, mode))
    return source


def padded(b: Builder, source: View, sides: Sequence[Sequence[int]], value: float = 0.0) -> View:
    """`sides` are before and after each axis. A negative one crops."""
    pairs = zip(source.shape, sides, strict=True)
    source = sliced(b, source, [range(max(-before, 0), size + min(after, 0)) for size, (before, after) in pairs])
    widths = [(max(before, 0), max(after, 0)) for before, after in sides]
    shape = tuple(size + sum(each) for size, each in zip(source.shape, widths, strict=True))
    if shape == source.shape:
        return source
    frame = source.frame(shape)
    tensor = b.placed(source, frame)
    filler = [b.constant(np.full((), value, "float32" if tensor.encoding else tensor.dtype), tensor.encoding)]
    others = [framed(widths, frame, (0, 0)), *(filler if value else [])]
    return View.of(b.move("PADV2" if value else "PAD", tensor, others, framed(shape, frame, 1)), shape, frame)


def sliced(b: Builder, source: View, spans: Sequence[range]) -> View:
    if list(spans) == list(map(range, source.shape)):
        return source
    shape, frame = tuple(map(len, spans)), source.frame()
    if not math.prod(shape):
        return View.of(b.constant(np.zeros(shape, np.float32), source.encoding))
    tensor, sizes = b.placed(source, frame), framed(shape, frame, 1)
    own = [each if len(each) > 1 else range(each[0], each[0] + 1) for each in framed(spans, frame, range(1))]
    starts, steps = [each[0] for each in own], [each.step for each in own]
    if set(steps) == {1}:
        return View.of(b.move("SLICE", tensor, [starts, sizes], sizes), shape, frame)
    ends = [each[-1] + int(np.sign(each.step)) for each in own]
    to_the_start = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    return View.of(b.move("STRIDED_SLICE", tensor, [starts, ends, steps], sizes, endMask=to_the_start), shape, frame)


def along(b: Builder, source: View, axis: int, span: range) -> View:
    spans = list(map(range, source.shape))
    spans[axis] = span
    return sliced(b, source, spans)


def joined(b: Builder, parts: Sequence[View], axis: int) -> View:
    """All have one format."""
    if len(parts) == 1:
        return parts[0]
    if len(parts) > _MOST_JOINED:
        starts = range(0, len(parts), _MOST_JOINED)
        return joined(b, [joined(b, parts[start : start + _MOST_JOINED], axis) for start in starts], axis)
    axis %= len(parts[0].shape)
    shape = tuple(sum(each.shape[axis] for each in parts) if i == axis else n for i, n in enumerate(parts[0].shape))
    frame = leader(parts).frame(shape)
    first, *others = (b.placed(each, frame) for each in parts)
    result = b.move("CONCATENATION", first, others, framed(shape, frame, 1), axis=frame.index(axis))
    return View.of(result, shape, frame)


def leader(views: Sequence[View]) -> View:
    """Whose layout the others take: the largest computed one, and of equals one that a kernel has rearranged."""
    return max(views, key=lambda each: (each.tensor.values is None, each.tensor.size, not each.is_plain))


def taken(b: Builder, source: View, axis: int, indices: Array) -> View:
    """The positions that a constant vector names."""
    if spans := spans_of(indices):
        return joined(b, [along(b, source, axis, span) for span in spans], axis)
    shape = tuple(len(indices) if i == axis else size for i, size in enumerate(source.shape))
    frame = source.frame(shape)
    tensor, sizes = b.placed(b.narrow(source), frame), framed(shape, frame, 1)
    if tensor.dtype not in ("int8", "float32"):
        raise UnsupportedError(f"it picks scattered values of {tensor.dtype}")
    return View.of(b.move("GATHER", tensor, [indices.tolist()], sizes, axis=frame.index(axis)), shape, frame)


def spans_of(indices: Array) -> list[range]:
    """The same indices as a few slices; none if that takes many."""
    spans: list[range] = []
    rest = indices
    while len(rest) and len(spans) < _MOST_SLICES:
        steps = np.diff(rest)
        step = int(steps[0]) if len(steps) else 0
        count = 1 + int(np.argmax(np.append(steps != step, True))) if step else 1
        spans.append(range(int(rest[0]), int(rest[0]) + count * (step or 1), step or 1))
        rest = rest[count:]
    return [] if len(rest) else spans
