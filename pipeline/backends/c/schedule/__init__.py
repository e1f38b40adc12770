"""From a program to kernel calls: each tensor's layout, the copies between layouts, and fused pools."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.device.cores import Packing
from pipeline.backends.c.program import Program, Tensor
from pipeline.backends.c.schedule import elementwise, moves, operators, recurrent, windows
from pipeline.backends.c.schedule.calls import Schedule
from pipeline.backends.c.schedule.views import Kind, View, channels_last, laid_out

_HANDLERS: Mapping[type, Callable[[Schedule, Any], None]] = {
    ops.Constant: moves.constant,
    ops.Reshape: moves.reshape,
    ops.Transpose: moves.transpose,
    ops.Slice: moves.slice_,
    ops.Expand: moves.expand,
    ops.Assemble: moves.assemble,
    ops.Conv: windows.conv,
    ops.MaxPool: windows.max_pool,
    ops.AveragePool: windows.average_pool,
    ops.Quantize: elementwise.quantize,
    ops.Split: elementwise.split,
    ops.Dequantize: elementwise.dequantize,
    ops.FlipSign: elementwise.flip_sign,
    ops.Combine: elementwise.combine,
    ops.Gate: elementwise.gate,
    ops.Table: elementwise.table,
    ops.Leaky: elementwise.leaky,
    ops.Product: operators.product,
    ops.IntegerSoftmax: operators.softmax,
    ops.Normalize: operators.normalize,
    ops.Resample: operators.resample,
    ops.Gather: operators.gather,
    ops.Extreme: operators.extreme,
    ops.FloatConv: operators.float_conv,
    ops.Recurrent: recurrent.in_integers,
    ops.FloatRecurrent: recurrent.in_floats,
    ops.FloatUnary: elementwise.float_unary,
    ops.FloatBinary: elementwise.float_binary,
    ops.FloatReduce: elementwise.float_reduce,
    ops.Softmax: elementwise.softmax,
}
_LEAST_BAND_BYTES = 4096
_MOST_PATCH_BYTES = 32768


def schedule_program(program: Program, band_bytes: int | None = None, packing: Packing | None = None) -> Schedule:
    """By default a convolution's scratch may take an eighth of the largest tensor's size, or 4 KiB."""
    patch_bytes = _MOST_PATCH_BYTES if band_bytes is None else 4 * band_bytes
    if band_bytes is None:
        band_bytes = max([_LEAST_BAND_BYTES, *(op.output.bytes // 8 for op in program.ops)])
    schedule = Schedule(band_bytes, packing, patch_bytes)
    for tensor in program.inputs.values():
        schedule.views[tensor] = schedule.allocate(tensor, laid_out(tensor.shape), Kind.INPUT)
        schedule.ports[schedule.views[tensor].buffer] = tensor
    for state in program.state:
        pattern = (channels_last if state.before.encoding else laid_out)(state.before.shape)
        schedule.views[state.before] = schedule.allocate(state.before, pattern, Kind.STATE)
        schedule.state.append(schedule.views[state.before])
    pools = _fusable_pools(program)
    for op in program.ops:
        if isinstance(op, ops.Conv) and op.output in pools:
            windows.conv(schedule, op, pools[op.output])
        elif op.output not in schedule.views:
            _HANDLERS[type(op)](schedule, op)
    for tensor in program.outputs.values():
        _deliver(schedule, tensor)
    _carry_state(schedule, program)
    return schedule


def _fusable_pools(program: Program) -> dict[Tensor, ops.MaxPool]:
    """By their input, the pools that are its only reader."""
    readers = Counter([*program.outputs.values(), *(state.after for state in program.state)])
    for op in reversed(program.ops):
        if readers[op.output]:
            readers.update(op.inputs)
    pools = (op for op in program.ops if isinstance(op, ops.MaxPool) and windows.can_fuse(op))
    return {pool.inputs[0]: pool for pool in pools if readers[pool.inputs[0]] == 1}


def _deliver(schedule: Schedule, tensor: Tensor) -> None:
    """A float result in the right order is computed straight into the caller's buffer."""
    view, plain = schedule.views[tensor], laid_out(tensor.shape)
    whole = view.buffer.kind is Kind.TENSOR and view.buffer.bytes == tensor.bytes
    if whole and tensor.encoding is None and np.array_equal(view.offsets, plain):
        view.buffer.kind = Kind.OUTPUT
        schedule.ports[view.buffer] = tensor
    else:
        target = schedule.allocate(tensor, plain, Kind.OUTPUT)
        schedule.copy(view, target)
        schedule.ports[target.buffer] = tensor


def _carry_state(schedule: Schedule, program: Program) -> None:
    """New state that is a view of old state is set aside first, since the old is about to be overwritten."""
    sources: list[View] = []
    for state in program.state:
        view = schedule.views[state.after]
        if view.buffer.kind is Kind.STATE:
            old, view = view, schedule.allocate(state.after, laid_out(state.after.shape))
            schedule.copy(old, view)
        sources.append(view)
    for source, target in zip(sources, schedule.state, strict=True):
        schedule.copy(source, target)
