"""Calls of the recurrent kernels."""

from dataclasses import asdict

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.program import FloatRows, Projection, Tensor
from pipeline.backends.c.schedule.calls import Data, Fields, Schedule, Struct
from pipeline.backends.c.schedule.operators import add_call, optional


def in_integers(schedule: Schedule, op: ops.Recurrent) -> None:
    sequence, initial, *_ = op.inputs
    fields: Fields = {
        "shape": _shape(op),
        "type": sequence.itemsize,
        "headroom": op.headroom,
        "input": _projection_fields(op.input, sequence),
        "recurrent": _projection_fields(op.recurrent, initial),
    }
    scratch = 2 * (sequence.shape[2] + 2 * initial.shape[1])
    add_call(schedule, op, "q_recurrent", Struct("q_recurrent_layer", fields), macs=_macs(op), scratch_bytes=scratch)


def in_floats(schedule: Schedule, op: ops.FloatRecurrent) -> None:
    roles = zip(("gate", "candidate", "result"), op.activations, strict=False)
    fields: Fields = {
        "shape": _shape(op),
        "input": _row_fields(op.input),
        "recurrent": _row_fields(op.recurrent),
        **{role: asdict(each) | {"function": f"Q_{each.function.upper()}"} for role, each in roles},
        "peepholes": optional(op.peepholes, is_weights=True),
        "coupled": int(op.coupled),
        "clip": op.clip,
    }
    layer, scratch = Struct("q_float_recurrent_layer", fields), 4 * op.output.shape[2]
    add_call(schedule, op, "q_float_recurrent", layer, macs=_macs(op), scratch_bytes=scratch)


def _shape(op: ops.Recurrent | ops.FloatRecurrent) -> Fields:
    sizes = dict(zip(("steps", "sequences", "inputs"), op.inputs[0].shape, strict=True))
    return {"cell": f"Q_{op.cell.upper()}", **sizes, "units": op.output.shape[2]}


def _macs(op: ops.Recurrent | ops.FloatRecurrent) -> int:
    steps, sequences, _ = op.inputs[0].shape
    return steps * sequences * (op.input.weights.size + op.recurrent.weights.size)


def _projection_fields(projection: Projection, x: Tensor) -> Fields:
    """The kernel centres values on the middle of their range; the offsets move them on to the zero point."""
    offsets = (256**x.itemsize // 2 - x.zero_point) * projection.weights.sum(axis=1, dtype=np.int64)
    return {
        "weights": Data(projection.weights, is_weights=True),
        "offsets": Data(offsets) if offsets.any() else None,
        "factors": Data(projection.factors),
        "bias": Data(projection.bias, is_weights=True),
        "columns": projection.weights.shape[1],
        "shift": projection.shift,
    }


def _row_fields(rows: FloatRows) -> Fields:
    weights, bias = (Data(each, is_weights=True) for each in (rows.weights, rows.bias))
    return {"weights": weights, "scales": optional(rows.scales), "bias": bias}
