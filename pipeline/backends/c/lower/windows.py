"""The geometry that convolutions and pools share."""

from collections.abc import Sequence

from pipeline.backends.c.lower.builder import Builder, Node
from pipeline.backends.c.program import Pair, Tensor, Window
from pipeline.ops.base import UnsupportedError


def pair(values: Sequence[int], second: int) -> Pair:
    return int(values[0]), int(values[1]) if len(values) > 1 else second


def as_image(builder: Builder, x: Tensor) -> Tensor:
    if len(x.shape) not in (3, 4):
        raise UnsupportedError(f"it is {len(x.shape) - 2}-D, and C has 1-D and 2-D windows")
    return builder.reshape(x, (*x.shape[:2], *pair(x.shape[2:], 1)))


def geometry(node: Node) -> tuple[Window, Pair, Pair]:
    """The node's window, its padding below and to the right, and the output's height and width."""
    given = node.planned.window
    if given is None:
        raise UnsupportedError("its input's size depends on values")
    window = Window(pair(given.kernel, 1), pair(given.strides, 1), pair(given.dilations, 1), pair(given.before, 0))
    return window, pair(given.after, 0), pair(given.size, 1)
