"""Layout operations. Most only change the view; bytes move when a kernel needs another order."""

from collections.abc import Callable

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.schedule.calls import Schedule
from pipeline.backends.c.schedule.views import Buffer, Kind, View, channels_last, is_regular, laid_out
from pipeline.recipe.spec import Array


def constant(schedule: Schedule, op: ops.Constant) -> None:
    buffer = Buffer(op.output.name, Kind.CONSTANT, op.output.bytes, op.values.ravel())
    schedule.views[op.output] = View(buffer, laid_out(op.output.shape), op.output.itemsize)


def reshape(schedule: Schedule, op: ops.Reshape) -> None:
    # The result of a convolution that is fused with its pool has no view.
    if view := schedule.views.get(op.inputs[0]):
        schedule.views[op.output] = view.at(view.offsets.reshape(op.output.shape))


def transpose(schedule: Schedule, op: ops.Transpose) -> None:
    _review(schedule, op, lambda offsets: offsets.transpose(op.order))


def slice_(schedule: Schedule, op: ops.Slice) -> None:
    _review(schedule, op, lambda offsets: offsets[op.index])


def expand(schedule: Schedule, op: ops.Expand) -> None:
    _review(schedule, op, lambda offsets: np.broadcast_to(offsets, op.output.shape))


def _review(schedule: Schedule, op: ops.Op, change: Callable[[Array], Array]) -> None:
    """Every view must be one that nested loops can walk. From a row-major input, it always is."""
    x = op.inputs[0]
    view = schedule.views[x]
    if not is_regular(change(view.offsets)):
        start = schedule.arranged(x, laid_out(x.shape), reads_past=False)
        view = View(start.buffer, laid_out(x.shape) + start.offset // x.itemsize, x.itemsize)
    schedule.views[op.output] = view.at(change(view.offsets))


def assemble(schedule: Schedule, op: ops.Assemble) -> None:
    """Integer tensors are joined in the order that convolutions want, and floats in the caller's."""
    whole = schedule.allocate(op.output, (channels_last if op.output.encoding else laid_out)(op.output.shape))
    for part, place in zip(op.inputs, op.places, strict=True):
        schedule.copy(schedule.views[part], whole.at(whole.offsets[place]))
    schedule.views[op.output] = whole
