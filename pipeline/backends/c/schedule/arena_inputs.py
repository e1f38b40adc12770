"""The calls that remain when the caller writes its inputs into the arena, quantized and in the order of the layers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.backends.c.program import Tensor
from pipeline.backends.c.schedule.calls import Call, Schedule
from pipeline.backends.c.schedule.views import Buffer, Kind, Pointer, laid_out
from pipeline.qgraph.encoding import Encoding
from pipeline.recipe.spec import Array

_CONVERSIONS = ("q_quantize", "q_split", "q_flip_sign")


@dataclass(frozen=True)
class ArenaInput:
    buffer: Buffer
    encoding: Encoding | None
    places: Array
    """Each element's index in the buffer, in the input's shape. A split input has a last axis for its two parts."""
    split: Mapping[str, Any] | None = None
    """The fields of its q_convert_layer."""

    @property
    def itemsize(self) -> int:
        return self.encoding.bits // 8 if self.encoding else 4

    @property
    def steps(self) -> list[int]:
        """In bytes, along each axis."""
        ends = (np.take(self.places, [0, min(size - 1, 1)], axis) for axis, size in enumerate(self.places.shape))
        return [int(np.diff(pair, axis=axis).flat[0]) * self.itemsize for axis, pair in enumerate(ends)]

    @property
    def is_strided(self) -> bool:
        walked = np.tensordot(self.steps, np.indices(self.places.shape), 1)
        return bool(np.all(self.places * self.itemsize == walked))


def inputs_in_arena(schedule: Schedule) -> tuple[list[ArenaInput], dict[int, Call]]:
    """Each input as far on as it is only converted and reordered, and the other calls by their numbers."""
    inputs, calls, moved = [], dict(enumerate(schedule.calls)), {}
    for port, tensor in schedule.ports.items():
        if port.kind is Kind.INPUT:
            found = _furthest(port, tensor, calls)
            moved[found.buffer] = replace(found.buffer, kind=Kind.TENSOR)
            inputs.append(replace(found, buffer=moved[found.buffer]))

    def repointed(pointers: tuple[Pointer, ...]) -> tuple[Pointer, ...]:
        return tuple(replace(each, buffer=moved.get(each.buffer, each.buffer)) for each in pointers)

    return inputs, {
        index: replace(call, inputs=repointed(call.inputs), may_overwrite=repointed(call.may_overwrite))
        for index, call in calls.items()
    }


def _furthest(port: Buffer, tensor: Tensor, calls: dict[int, Call]) -> ArenaInput:
    """Removes the calls that lead there."""
    found = ArenaInput(port, tensor.encoding, laid_out(tensor.shape))
    while True:
        readers = [index for index, call in calls.items() if any(each.buffer is found.buffer for each in call.inputs)]
        after = _after(calls[readers[0]], found) if len(readers) == 1 else None
        if (
            after is None
            or not after.is_strided
            or sum(call.output.buffer is after.buffer for call in calls.values()) > 1
        ):
            return found
        found = after
        del calls[readers[0]]


def _after(call: Call, given: ArenaInput) -> ArenaInput | None:
    """None unless the call only converts or reorders the whole input."""
    fields: Any = call.layer.fields
    target = call.output.buffer
    if target.kind is not Kind.TENSOR or call.inputs[0].offset or call.output.offset:
        return None
    if call.kernel in _CONVERSIONS and fields["count"] == given.places.size:
        encoding = Encoding(f"uint{8 * fields['type']}", fields["scale"], fields["zero_point"])
        if call.kernel == "q_split":
            return ArenaInput(target, encoding, np.stack([2 * given.places, 2 * given.places + 1], axis=-1), fields)
        is_unsigned = given.encoding is not None and given.encoding.limits[0] == 0
        return None if is_unsigned else ArenaInput(target, encoding, given.places)
    if call.kernel != "q_copy" or target.bytes != given.buffer.bytes:
        return None
    indices = np.indices(fields["counts"].values)
    reads, writes = (np.tensordot(fields[key].values, indices, 1).ravel() for key in ("input_steps", "output_steps"))
    if not np.array_equal(np.sort(reads), np.arange(given.places.size)):
        return None
    return replace(given, buffer=target, places=writes[np.argsort(reads)][given.places])
