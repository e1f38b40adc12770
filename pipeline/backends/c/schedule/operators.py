"""Calls of the kernels in q_operators.h, which read their operands in one fixed order."""

from collections.abc import Callable
from math import prod

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.program import Op, Sizes, Taps
from pipeline.backends.c.schedule.calls import Call, Data, Fields, Schedule, Struct, requantize_fields
from pipeline.backends.c.schedule.views import Buffer, Kind, channels_last, laid_out
from pipeline.backends.c.schedule.windows import window_fields
from pipeline.recipe.spec import Array


def add_call(
    schedule: Schedule,
    op: Op,
    kernel: str,
    layer: Struct,
    order: Callable[[Sizes], Array] = laid_out,
    *,
    macs: int = 0,
    scratch_bytes: int = 0,
    in_place: bool = False,
) -> None:
    inputs = tuple(schedule.arranged(each, order(each.shape), reads_past=False) for each in op.inputs)
    call = Call(
        op.output.name,
        kernel,
        layer,
        inputs,
        schedule.produce(op.output, order(op.output.shape)),
        scratch=Buffer(op.output.name, Kind.SCRATCH, scratch_bytes) if scratch_bytes else None,
        may_overwrite=inputs if in_place and op.output.bytes <= op.inputs[0].bytes else (),
        macs=macs,
    )
    schedule.calls.append(call)


def optional(values: Array | None, *, is_weights: bool = False) -> Data | None:
    return None if values is None else Data(values, is_weights=is_weights)


def _rows(op: Op) -> Fields:
    x = op.inputs[0]
    return {"type": x.itemsize, "rows": x.size // x.shape[-1], "columns": x.shape[-1]}


def product(schedule: Schedule, op: ops.Product) -> None:
    a, b = op.inputs
    fields: Fields = {
        **dict(zip(("matrices", "rows", "columns", "depth"), (*op.output.shape, a.shape[-1]), strict=True)),
        **{"a_type": a.itemsize, "a_zero": a.zero_point, "b_type": b.itemsize, "b_zero": b.zero_point},
        "requantize": requantize_fields(op.requantize, op.output),
    }
    add_call(schedule, op, "q_product", Struct("q_product_layer", fields), macs=op.output.size * a.shape[-1])


def softmax(schedule: Schedule, op: ops.IntegerSoftmax) -> None:
    fields: Fields = {
        **_rows(op),
        **{"factor": op.factor, "shift": op.shift, "powers": Data(op.powers)},
        "requantize": requantize_fields(op.requantize, op.output),
    }
    add_call(schedule, op, "q_integer_softmax", Struct("q_softmax_layer", fields), in_place=True)


def normalize(schedule: Schedule, op: ops.Normalize) -> None:
    fields: Fields = {
        **_rows(op),
        **{"centred": int(op.centred), "zero_point": op.inputs[0].zero_point, "count": len(op.gains), "run": op.run},
        "gains": Data(op.gains, is_weights=True),
        "bias": Data(op.bias, is_weights=True),
        "epsilon": Data(np.array([op.epsilon], np.int64)),
        "requantize": requantize_fields(op.requantize, op.output),
    }
    add_call(schedule, op, "q_normalize", Struct("q_normalize_layer", fields), in_place=True)


def resample(schedule: Schedule, op: ops.Resample) -> None:
    def along(taps: Taps) -> Fields:
        size, count = taps.positions.shape
        return {"size": size, "taps": count, "positions": Data(taps.positions), "weights": Data(taps.weights)}

    x = op.inputs[0]
    fields: Fields = {
        **dict(zip(("images", "channels", "height", "width"), x.shape, strict=True)),
        **{"type": x.itemsize, "zero_point": x.zero_point, "y": along(op.y), "x": along(op.x)},
        "requantize": requantize_fields(op.requantize, op.output),
    }
    add_call(schedule, op, "q_resample", Struct("q_resample_layer", fields), channels_last)


def gather(schedule: Schedule, op: ops.Gather) -> None:
    values, indices = op.inputs
    blocks, length, size = values.shape
    fields: Fields = {
        **{"blocks": blocks, "length": length, "count": indices.size, "item_bytes": size * values.itemsize},
        **{"index_type": indices.itemsize, "index_zero": indices.zero_point},
    }
    add_call(schedule, op, "q_gather", Struct("q_gather_layer", fields))


def extreme(schedule: Schedule, op: ops.Extreme) -> None:
    fields = {**_rows(op), "smallest": int(op.smallest), "last": int(op.last), "index": int(op.index)}
    add_call(schedule, op, "q_extreme", Struct("q_extreme_layer", fields))


def float_conv(schedule: Schedule, op: ops.FloatConv) -> None:
    fields: Fields = {
        "window": window_fields(op),
        "out_channels": op.output.shape[1],
        "groups": op.groups,
        "scales": optional(op.scales),
        "bias": optional(op.bias, is_weights=True),
    }
    macs = op.output.size * prod(op.inputs[1].shape[1:])
    add_call(schedule, op, "q_float_conv", Struct("q_float_conv_layer", fields), channels_last, macs=macs)
