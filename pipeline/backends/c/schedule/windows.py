"""Convolutions and pools, which read and write with channels last."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from pipeline.backends.c.program import AveragePool, Conv, FloatConv, MaxPool, Tensor
from pipeline.backends.c.schedule.calls import Call, Data, Fields, Schedule, Struct, requantize_fields
from pipeline.backends.c.schedule.packing import bias_for_raw_values, is_depthwise, pack
from pipeline.backends.c.schedule.tiles import Tiled, tile
from pipeline.backends.c.schedule.views import Buffer, Kind, Pointer, channels_last
from pipeline.recipe.spec import Array

_CACHED_BYTES = 16384
"""A band beyond this leaves the first-level cache, so it grows further only to reach `_ENOUGH_PIXELS`."""
_ENOUGH_PIXELS = 96
_WORK_ALIGNMENT = 8


@dataclass(frozen=True)
class _Bands:
    """A convolution's geometry as q_conv.c walks it, `rows` rows of output at a time."""

    conv: Conv
    pool: MaxPool | None

    @property
    def unit(self) -> int:
        return self.pool.window.strides[0] if self.pool else 1

    @property
    def result(self) -> Tensor:
        return (self.pool or self.conv).output

    @property
    def height(self) -> int:
        """Rows past the last whole pooling window are never computed."""
        return self.result.shape[2] * self.unit

    @property
    def padded_width(self) -> int:
        window = self.conv.window
        reached = (self.conv.output.shape[3] - 1) * window.strides[1] + window.extent(1)
        return max(reached, window.before[1] + self.conv.inputs[0].shape[3])

    def rows_read(self, rows: int) -> int:
        return (rows - 1) * self.conv.window.strides[0] + self.conv.window.extent(0)

    def plane_bytes(self, rows: int) -> int:
        return -(-self.rows_read(rows) * self.padded_width * self.conv.inputs[0].shape[1] // 4) * 4

    def scratch_bytes(self, rows: int) -> int:
        unpooled = rows * _row_bytes(self.conv.output) if self.pool else 0
        return self.plane_bytes(rows) * self.conv.inputs[0].itemsize + unpooled

    def choose_rows(self, budget: int) -> int:
        """The most rows within the budget, evened out between the bands."""
        rows, width = self.unit, self.conv.output.shape[3]
        while rows < self.height:
            limit = budget if rows * width < _ENOUGH_PIXELS else min(budget, _CACHED_BYTES)
            if self.scratch_bytes(rows + self.unit) > limit:
                break
            rows += self.unit
        bands = -(-self.height // rows)
        return -(-self.height // (bands * self.unit)) * self.unit

    def can_overwrite_input(self, rows: int) -> bool:
        """Whether each band's output ends before the first input row that is still to be staged."""
        x, top = self.conv.inputs[0], self.conv.window.before[0]
        for done in range(rows, self.height, rows):
            staged = max(self.rows_read(done) - top, 0)
            if staged < x.shape[2] and done // self.unit * _row_bytes(self.result) > staged * _row_bytes(x):
                return False
        return x.shape[0] == 1


def _row_bytes(image: Tensor) -> int:
    return image.shape[1] * image.shape[3] * image.itemsize


def can_fuse(pool: MaxPool) -> bool:
    """Bands must hold whole windows."""
    window, rows = pool.window, pool.output.shape[2]
    tiles = window.extent(0) <= window.strides[0] and not window.before[0]
    return tiles and rows * window.strides[0] <= pool.inputs[0].shape[2]


def _without_idle_taps(op: Conv) -> Conv:
    """Drops a kernel's outer rows and columns where they only ever meet padding, as on a very low image."""
    window, cuts, before = op.window, [], []
    for axis in (0, 1):
        taps = np.arange(window.kernel[axis]) * window.dilations[axis] - window.before[axis]
        last_step = (op.output.shape[2 + axis] - 1) * window.strides[axis]
        useful = np.flatnonzero((taps + last_step >= 0) & (taps < op.inputs[0].shape[2 + axis])).tolist()
        if not useful or taps[useful[0]] > 0:
            return op
        cuts.append(slice(useful[0], useful[-1] + 1))
        before.append(-int(taps[useful[0]]))
    weights = op.weights[:, :, cuts[0], cuts[1]]
    return replace(op, weights=weights, window=replace(window, kernel=weights.shape[2:], before=(before[0], before[1])))


def conv(schedule: Schedule, op: Conv, pool: MaxPool | None = None) -> None:
    op = _without_idle_taps(op)
    x, window, bands = op.inputs[0], op.window, _Bands(op, pool)
    source, channel_places = _pixels(schedule, op)
    packed, rows = pack(op, bands.padded_width, channel_places), bands.choose_rows(schedule.band_bytes)
    fields: Fields = {
        **_image_fields(x),
        "zero_point": x.zero_point,
        "out_height": bands.height,
        "out_width": op.output.shape[3],
        "out_channels": op.output.shape[1],
        "groups": op.groups,
        "extent_y": window.extent(0),
        **_pair_fields("stride_y", "stride_x", window.strides),
        **_pair_fields("pad_top", "pad_left", window.before),
        "padded_width": bands.padded_width,
        "band_rows": rows,
        "band_bytes": bands.plane_bytes(rows),
        "taps": len(packed.tap_offsets),
        "tap_offsets": Data(packed.tap_offsets),
        "weights": Data(packed.weights, is_weights=True),
        "bias": bias_for_raw_values(op),
        "large_weights": int(packed.large),
        "paired_taps": int(np.array_equal(packed.tap_offsets[::2] + 4, packed.tap_offsets[1::2])),
        "requantize": requantize_fields(op.requantize, op.output),
        "pool": Struct("q_window", {**window_fields(pool), "images": 1}) if pool else None,
    }
    call = Call(
        op.output.name,
        "q_conv",
        Struct("q_conv_layer", fields),
        (source,),
        schedule.produce(bands.result, channels_last(bands.result.shape)),
        scratch=Buffer(op.output.name, Kind.SCRATCH, bands.scratch_bytes(rows)),
        band_kernel=("q_depthwise" if is_depthwise(op) else "q_dense") + ("" if op.requantize.quick else "_wide"),
        may_overwrite=(source,) if bands.can_overwrite_input(rows) else (),
        macs=op.output.size * prod(op.weights.shape[1:]),
    )
    if schedule.packing:
        tiled = tile(op, schedule.packing, bands.padded_width, channel_places, schedule.patch_bytes)
        call = _with_tiles(call, bands, rows, tiled)
    schedule.calls.append(call)


def _with_tiles(call: Call, bands: _Bands, rows: int, tiled: Tiled) -> Call:
    """Both forms share the scratch, so that the arena is the same whichever is built."""
    staged = bands.plane_bytes(rows) * bands.conv.inputs[0].itemsize
    pooled = bands.scratch_bytes(rows) - staged
    if _reads_in_place(call, bands):
        staged, rows = 0, rows if bands.pool else bands.height
    work = -(-(staged + pooled) // _WORK_ALIGNMENT) * _WORK_ALIGNMENT
    fields = {**call.layer.fields, **tiled.fields, "band_rows": rows, "band_bytes": staged, "work": work}
    fields |= {"large_weights": None, "paired_taps": None}
    assert call.scratch
    call.scratch.bytes = max(call.scratch.bytes, work + tiled.work_bytes + _WORK_ALIGNMENT - 1)
    return replace(call, tiled=replace(call, layer=Struct(call.layer.type, fields), band_kernel=tiled.kernel))


def _reads_in_place(call: Call, bands: _Bands) -> bool:
    """Patches are copies already, so they need no band unless there is padding, or the output would overtake them."""
    op, x = bands.conv, bands.conv.inputs[0]
    inside = bands.padded_width == x.shape[3] and bands.rows_read(bands.height) <= x.shape[2]
    grows = op.output.shape[1] * op.output.itemsize > x.shape[1] * x.itemsize
    safe = call.inputs[0].buffer.kind is not Kind.INPUT and not (grows and call.may_overwrite)
    return op.groups == 1 and inside and not any(op.window.before) and safe


def _pixels(schedule: Schedule, op: Conv) -> tuple[Pointer, Array]:
    """The input with channels last. An ungrouped layer takes them in any order, and its weights follow."""
    x = op.inputs[0]
    pattern, wanted, in_order = schedule.views[x].pattern, channels_last(x.shape), np.arange(x.shape[1])
    places = pattern[0, :, 0, 0]
    shuffled = np.array_equal(np.sort(places), in_order) and np.array_equal(pattern, wanted[:, places])
    if op.groups == 1 and shuffled:
        return schedule.views[x].start, places
    return schedule.arranged(x, wanted, reads_past=False), in_order


def max_pool(schedule: Schedule, op: MaxPool) -> None:
    _add_pool(schedule, op, "q_max_pool", Struct("q_window", window_fields(op)))


def average_pool(schedule: Schedule, op: AveragePool) -> None:
    fields: Fields = {
        "window": window_fields(op),
        "zero_point": op.inputs[0].zero_point,
        "factor_indices": Data(op.factor_indices.astype(np.uint16)) if op.factor_indices.any() else None,
        "requantize": requantize_fields(op.requantize, op.output),
    }
    _add_pool(schedule, op, "q_average_pool", Struct("q_average_layer", fields))


def _add_pool(schedule: Schedule, op: MaxPool | AveragePool, kernel: str, layer: Struct) -> None:
    source = schedule.arranged(op.inputs[0], channels_last(op.inputs[0].shape))
    result = schedule.produce(op.output, channels_last(op.output.shape))
    schedule.calls.append(Call(op.output.name, kernel, layer, (source,), result))


def _image_fields(image: Tensor) -> Fields:
    images, channels, height, width = image.shape
    return {"type": image.itemsize, "images": images, "height": height, "width": width, "channels": channels}


def _pair_fields(first: str, second: str, values: tuple[int, ...]) -> Fields:
    return {first: values[0], second: values[1]}


def window_fields(op: MaxPool | AveragePool | FloatConv) -> Fields:
    return {
        **_image_fields(op.inputs[0]),
        **_pair_fields("out_height", "out_width", op.output.shape[2:]),
        **_pair_fields("kernel_y", "kernel_x", op.window.kernel),
        **_pair_fields("stride_y", "stride_x", op.window.strides),
        **_pair_fields("dilation_y", "dilation_x", op.window.dilations),
        **_pair_fields("pad_top", "pad_left", op.window.before),
    }
