"""The geometry that convolutions and pools share."""

from collections.abc import Sequence

from pipeline.backends.c.lower.builder import Builder, Node, UnsupportedError
from pipeline.backends.c.program import Pair, Tensor, Window


def pair(values: Sequence[int], second: int) -> Pair:
    return int(values[0]), int(values[1]) if len(values) > 1 else second


def as_image(builder: Builder, x: Tensor) -> Tensor:
    if len(x.shape) not in (3, 4):
        raise UnsupportedError(f"it is {len(x.shape) - 2}-D, and C has 1-D and 2-D windows")
    return builder.reshape(x, (*x.shape[:2], *pair(x.shape[2:], 1)))


def unpadded_window(node: Node, kernel: Sequence[int]) -> Window:
    strides, dilations = (pair(node.attributes.get(name, [1]), 1) for name in ("strides", "dilations"))
    return Window(pair(kernel, 1), strides, dilations)


def stated_pads(node: Node) -> tuple[Pair, Pair]:
    pads = node.attributes.get("pads", [0, 0])
    return pair(pads[: len(pads) // 2], 0), pair(pads[len(pads) // 2 :], 0)


def share_out(node: Node, totals: Sequence[int]) -> tuple[Pair, Pair]:
    """Padding before and after, where only its sum is given."""
    smaller, larger = pair([total // 2 for total in totals], 0), pair([total - total // 2 for total in totals], 0)
    return (smaller, larger) if node.attributes.get("auto_pad") == b"SAME_UPPER" else (larger, smaller)


def is_same(node: Node) -> bool:
    return node.attributes.get("auto_pad") in (b"SAME_UPPER", b"SAME_LOWER")


def slide(node: Node, image: Tensor, kernel: Sequence[int]) -> tuple[Window, Pair, Pair]:
    """The node's window, its padding below and to the right, and the output's height and width."""
    window, sizes = unpadded_window(node, kernel), image.shape[2:]
    before, after = stated_pads(node)
    if is_same(node):
        covered = [(sizes[i] - 1) // window.strides[i] * window.strides[i] + window.extent(i) for i in (0, 1)]
        before, after = share_out(node, [max(covered[i] - sizes[i], 0) for i in (0, 1)])
    counts = []
    for axis in (0, 1):
        stride, room = window.strides[axis], before[axis] + sizes[axis] + after[axis] - window.extent(axis)
        count = room // stride + 1
        # ceil_mode adds a window that hangs over the end, unless it would start beyond the input.
        if node.attributes.get("ceil_mode") and room % stride and count * stride < before[axis] + sizes[axis]:
            count += 1
        if count < 1:
            raise UnsupportedError("its window is larger than its input")
        counts.append(count)
    return Window(window.kernel, window.strides, window.dilations, before), after, pair(counts, 1)
