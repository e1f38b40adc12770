"""Kernels that go element by element or row by row."""

import math

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.program import Op, Tensor
from pipeline.backends.c.schedule.calls import Data, Fields, Schedule, Struct, requantize_fields
from pipeline.backends.c.schedule.views import Kind, Pointer, channels_last, find_loops, laid_out, with_last
from pipeline.recipe.spec import Array

_LANES = 16


def _unary(schedule: Schedule, op: Op, kernel: str, layer: Struct, pattern: Array | None = None) -> None:
    x = op.inputs[0]
    pattern = schedule.own_order(x) if pattern is None else pattern
    source = schedule.arranged(x, pattern, reads_past=isinstance(op, ops.Gate))
    if isinstance(op, ops.Split):
        pattern = np.stack([2 * pattern, 2 * pattern + 1], axis=-1)
    schedule.add_elementwise(kernel, layer, [(x, source)], op.output, pattern)


def _conversion(op: Op, quantized: Tensor, **more: float) -> Struct:
    fields = {"type": quantized.itemsize, "count": op.inputs[0].size, "zero_point": quantized.zero_point}
    return Struct("q_convert_layer", {**fields, "scale": quantized.scale, **more})


def quantize(schedule: Schedule, op: ops.Quantize) -> None:
    _unary(schedule, op, "q_quantize", _conversion(op, op.output))


def split(schedule: Schedule, op: ops.Split) -> None:
    layer = _conversion(op, op.output, coarse_low=op.low, coarse_high=op.high, gain=op.gain)
    _unary(schedule, op, "q_split", layer)


def dequantize(schedule: Schedule, op: ops.Dequantize) -> None:
    # Any reordering for the caller is done first, on the narrower integers.
    layer = _conversion(op, op.inputs[0])
    _unary(schedule, op, "q_dequantize", layer, laid_out(op.output.shape))


def flip_sign(schedule: Schedule, op: ops.FlipSign) -> None:
    _unary(schedule, op, "q_flip_sign", _conversion(op, op.output))


def _by_channel(op: ops.Gate | ops.Table | ops.Leaky, channels: int) -> tuple[Fields, Array | None]:
    x = op.inputs[0]
    fields = {"type": x.itemsize, "pixels": x.size // channels, "channels": channels}
    return fields, None if op.axis is None else with_last(x.shape, op.axis)


def gate(schedule: Schedule, op: ops.Gate) -> None:
    channels = len(op.bias)
    # A few channels are repeated for several pixels, to fill the widest vector.
    repeats = math.gcd(_LANES // math.gcd(channels, _LANES), op.output.size // channels) if 1 < channels < 64 else 1
    shape, pattern = _by_channel(op, repeats * channels)
    fields: Fields = {
        **shape,
        "zero_point": op.inputs[0].zero_point,
        "offset": op.offset,
        "limit": op.limit,
        "bias": Data(np.tile(op.bias, repeats)),
        "slopes": Data(np.tile(op.slopes, repeats)),
        "requantize": {
            **requantize_fields(op.requantize, op.output),
            "factors": Data(np.tile(op.requantize.factors, repeats)),
        },
    }
    _unary(schedule, op, "q_gate", Struct("q_gate_layer", fields), pattern)


def table(schedule: Schedule, op: ops.Table) -> None:
    shape, pattern = _by_channel(op, len(op.tables))
    fields: Fields = {"out_type": op.output.itemsize, "entries": op.tables.shape[1], "shift": op.shift}
    _unary(schedule, op, "q_table", Struct("q_table_layer", {**shape, **fields, "tables": Data(op.tables)}), pattern)


def leaky(schedule: Schedule, op: ops.Leaky) -> None:
    shape, pattern = _by_channel(op, len(op.bias))
    fields: Fields = {
        **shape,
        "zero_point": op.inputs[0].zero_point,
        **{"below": Data(op.below), "above": Data(op.above), "bias": Data(op.bias)},
        "requantize": requantize_fields(op.requantize, op.output),
    }
    _unary(schedule, op, "q_leaky", Struct("q_leaky_layer", fields), pattern)


def _broadcast(schedule: Schedule, op: Op) -> tuple[list[tuple[Tensor, Pointer]], Fields, Array]:
    """Both operands, the q_broadcast that walks the second beside the first, and the result's order."""
    a, b = op.inputs
    leader = b if b.shape == a.shape and schedule.views[a].buffer.kind is Kind.CONSTANT else a
    pattern = schedule.own_order(leader)
    first, order = (a, schedule.arranged(a, pattern)), np.argsort(pattern, axis=None)
    for own in (pattern,) if b.shape == a.shape else (schedule.own_order(b), channels_last(b.shape)):
        loops = find_loops(np.broadcast_to(own, a.shape).ravel()[order], np.arange(a.size))
        if loops and len(loops) <= 2 and loops[-1].input_step in (0, 1):
            steps = {"b_row_step": loops[0].input_step, "b_column_step": loops[-1].input_step}
            shape = {"rows": a.size // loops[-1].repeats, "columns": loops[-1].repeats, **steps}
            return [first, (b, schedule.arranged(b, own))], shape, pattern
    view = schedule.views[b]
    spread = schedule.rearranged(b, view.at(np.broadcast_to(view.offsets, a.shape)), pattern)
    return [first, (b, spread)], {"rows": 1, "columns": a.size, "b_column_step": 1}, pattern


def combine(schedule: Schedule, op: ops.Combine) -> None:
    operands, shape, pattern = _broadcast(schedule, op)
    sides = {"product": int(op.weights is None)}
    for side, tensor, weight in zip("ab", op.inputs, op.weights or (1, 1), strict=True):
        sides |= {f"{side}_type": tensor.itemsize, f"{side}_zero": tensor.zero_point, f"{side}_weight": weight}
    fields: Fields = {"shape": shape, **sides, "requantize": requantize_fields(op.requantize, op.output)}
    schedule.add_elementwise("q_combine", Struct("q_combine_layer", fields), operands, op.output, pattern)


def _float_layer(shape: Fields, function: str) -> Struct:
    return Struct("q_float_layer", {"shape": shape, "function": f"Q_{function.upper()}"})


def _rows(x: Tensor) -> Fields:
    return {"rows": x.size // x.shape[-1], "columns": x.shape[-1]}


def float_binary(schedule: Schedule, op: ops.FloatBinary) -> None:
    operands, shape, pattern = _broadcast(schedule, op)
    schedule.add_elementwise("q_float_binary", _float_layer(shape, op.function), operands, op.output, pattern)


def float_unary(schedule: Schedule, op: ops.FloatUnary) -> None:
    _unary(schedule, op, "q_float_unary", _float_layer({"columns": op.output.size}, op.function))


def softmax(schedule: Schedule, op: ops.Softmax) -> None:
    _unary(schedule, op, "q_softmax", _float_layer(_rows(op.output), "exp"), laid_out(op.output.shape))


def float_reduce(schedule: Schedule, op: ops.FloatReduce) -> None:
    x, layer = op.inputs[0], _float_layer(_rows(op.inputs[0]), op.function)
    operand = (x, schedule.arranged(x, laid_out(x.shape)))
    schedule.add_elementwise("q_float_reduce", layer, [operand], op.output, laid_out(op.output.shape))
