"""A convolution as the microcontroller kernels in kernels/tiles/ take it: which one, its weights, and its work area."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from pipeline.backends.c.device.cores import Packing
from pipeline.backends.c.program import Conv, Requantize
from pipeline.backends.c.requantization import for_32_bits
from pipeline.backends.c.schedule.calls import Data, Fields, Struct, requantize_fields
from pipeline.backends.c.schedule.packing import in_quads, input_offsets, is_depthwise, tap_places
from pipeline.recipe.spec import Array

_CHUNK_INPUTS = 256
"""So many products of a 16-bit input always fit 32 bits."""
_TOTALS_BLOCK = 8
_UNPACKED_BYTES = 1024
_FOLDED_SUMS = 2**23
_MOST_FOLDED_SHIFT = 54
"""Beyond it, the zero point no longer fits beside the bits that are shifted out."""


@dataclass(frozen=True)
class _Loops:
    """The constants of a q_tiles_*.h."""

    pixels: int
    step: int
    sum_row: int
    depthwise_pixels: int
    depthwise_lanes: int


_SCALAR = _Loops(4, 4, 32, 1, 4)
_LOOPS = {Packing.PLAIN: _SCALAR, Packing.DSP: _SCALAR, Packing.HELIUM: _Loops(3, 16, 64, 2, 8)}


@dataclass(frozen=True)
class Tiled:
    kernel: str
    fields: Fields
    """What differs in the q_conv_layer."""
    work_bytes: int


def tile(op: Conv, packing: Packing, padded_width: int, channel_places: Array, patch_bytes: float) -> Tiled:
    """A dense layer whose tile of patches would pass `patch_bytes` takes one pixel at a time."""
    layer = _Layer(op, packing)
    if is_depthwise(op):
        return _depthwise(layer, tap_places(op, padded_width))
    return _dense(layer, input_offsets(op, padded_width, channel_places), patch_bytes)


@dataclass(frozen=True)
class _Layer:
    op: Conv
    packing: Packing

    @property
    def loops(self) -> _Loops:
        return _LOOPS[self.packing]

    @property
    def itemsize(self) -> int:
        return self.op.inputs[0].itemsize

    @cached_property
    def rows(self) -> Array:
        return self.op.weights.reshape(len(self.op.weights), -1)

    @cached_property
    def four_bits(self) -> bool:
        return bool(self.rows.min() >= -8 and self.rows.max() < 8)

    @property
    def flip(self) -> int:
        """What the inner loops take from each input, where they multiply signed numbers."""
        if self.itemsize == 2:
            return 0 if self.packing is Packing.PLAIN else 0x8000
        return 0x80 if self.packing is Packing.HELIUM and not is_depthwise(self.op) else 0

    def sum_range(self, bias: Array | int, zero: int) -> Array:
        """Each channel's least, then greatest, sum of `bias` and the products with inputs less `zero`."""
        up, down = (part.sum(axis=1, dtype=np.int64) for part in (self.rows.clip(min=0), self.rows.clip(max=0)))
        low, high = -zero, 256**self.itemsize - 1 - zero
        return np.array([bias + up * low + down * high, bias + up * high + down * low])

    def largest_sum(self, bias: Array | int, zero: int) -> int:
        return int(np.abs(self.sum_range(bias, zero)).max())

    @cached_property
    def bound(self) -> int:
        return self.largest_sum(self.op.bias, self.op.inputs[0].zero_point)

    @cached_property
    def requantize(self) -> Requantize:
        quick = self.op.output.encoding and for_32_bits(self.op.requantize, self.bound)
        return quick or replace(self.op.requantize, quick=False, left_shift=0)

    @property
    def is_bytewise(self) -> bool:
        """From 8 bits to 8 bits, by fixed point in 32 bits."""
        narrow = self.itemsize == self.op.output.itemsize == 1
        return narrow and self.requantize.quick and self.requantize.factors.dtype == np.int32

    def chunk(self, inputs: int) -> int:
        """How many of a row's inputs are summed in 32 bits."""
        return inputs if self.requantize.quick or self.largest_sum(0, self.flip) < 2**31 else _CHUNK_INPUTS

    @property
    def bias(self) -> Array:
        """In 32 bits it may wrap, as the sums that it joins do."""
        bias: Array = self.op.bias + (self.flip - self.op.inputs[0].zero_point) * self.rows.sum(axis=1, dtype=np.int64)
        return bias.astype(np.int32 if self.requantize.quick else np.int64)

    def stored(self, weights: Array) -> Array:
        """Four-bit weights in the order of q_unpack."""
        if not self.four_bits:
            return weights
        unit, excess = (16, 0) if self.packing is Packing.HELIUM else (4, 8)
        halves = (np.pad(weights, (0, -weights.size % (2 * unit))).reshape(-1, 2, unit) + excess).astype(np.uint8) & 15
        packed: Array = (halves[:, 0] | halves[:, 1] << 4).view(np.int8).ravel()
        return packed

    def tiled(self, kernel: str, offsets: Array, weights: Array, areas: dict[str, int], **tiling: int) -> Tiled:
        """`areas` are the parts of the work area, with their sizes."""
        starts = np.cumsum([0, *(-(-size // 8) * 8 for size in areas.values())]).tolist()
        places = {name: start for name, start in zip(areas, starts, strict=False) if name != "patches"}
        groups = 1 if is_depthwise(self.op) else self.op.groups
        tiling |= {"four_bits": int(self.four_bits), "group_weight_bytes": weights.nbytes // groups}
        tiling |= {
            "group_outputs": len(self.rows) // groups,
            "group_input_bytes": self.op.weights.shape[1] * self.itemsize,
        }
        fields: Fields = {
            "taps": len(offsets),
            "tap_offsets": Data((offsets * self.itemsize).astype(np.int32)),
            "weights": Data(weights, is_weights=True),
            "bias": Data(self.bias, is_weights=True),
            "requantize": requantize_fields(self.requantize, self.op.output),
            "tiling": Struct("q_tiling", tiling | places),
        }
        return Tiled(kernel, fields, starts[-1])

    def sum_areas(self, pixels: int, block: int) -> dict[str, int]:
        totals = 0 if self.requantize.quick else 8 * pixels * block
        return {"sums": 4 * ((pixels - 1) * self.loops.sum_row + block), "totals": totals}


def _padded(values: Array, *units: int) -> Array:
    return np.pad(values, [(0, -size % unit) for size, unit in zip(values.shape, units, strict=True)])


def _pieces(values: Array, size: int, axis: int = 0) -> list[Array]:
    return np.split(values, range(size, values.shape[axis], size), axis)


def _interleaved(rows: Array, block: int, chunk: int, lanes: int, unit: int) -> Array:
    """[block of rows][chunk of columns][`lanes` rows][`unit` columns][row][column]."""
    parts = [part for some in _pieces(_padded(rows, lanes, 1), block) for part in _pieces(some, chunk, 1)]
    return np.concatenate([part.reshape(len(part) // lanes, lanes, -1, unit).swapaxes(1, 2).ravel() for part in parts])


def _depthwise(layer: _Layer, taps: Array) -> Tiled:
    op, loops, rows = layer.op, layer.loops, layer.rows
    slides = op.window.kernel == (3, 3) and op.window.dilations == (1, 1) and op.window.strides[1] <= 2
    if slides and layer.is_bytewise and not layer.requantize.left_shift and layer.packing is not Packing.HELIUM:
        order = [0, 1, 3, 4, 2, 6, 5, 7, 8] if layer.packing is Packing.DSP else slice(None)
        weights = layer.stored(rows[:, order].ravel())
        return layer.tiled("q_sliding_depthwise", taps, weights, {"unpacked": 2 * weights.size * layer.four_bits})
    lanes, chunk = loops.depthwise_lanes, layer.chunk(len(taps))
    rows = _padded(rows, lanes, 1)
    if layer.packing is Packing.DSP and layer.itemsize == 2:
        rows = rows.reshape(-1, 4, len(taps))[:, [0, 2, 1, 3]].reshape(rows.shape)
    block = min(len(rows), 64 if layer.requantize.quick else _TOTALS_BLOCK)
    weights = layer.stored(_interleaved(rows, block, chunk, lanes, 1))
    areas = layer.sum_areas(loops.depthwise_pixels, block) | {"unpacked": 2 * weights.size * layer.four_bits}
    return layer.tiled("q_tiled_depthwise", taps, weights, areas, block=block, chunk=chunk, flip=layer.flip)


def _dense(layer: _Layer, offsets: Array, patch_bytes: float) -> Tiled:
    loops, wide = layer.loops, layer.itemsize == 2
    step = 8 if wide and layer.packing is Packing.HELIUM else loops.step
    run, starts, rows = (_in_runs if layer.packing is Packing.HELIUM else _in_quads)(layer, offsets)
    rows = _padded(rows, 1, loops.step if layer.four_bits else step)
    inputs, outputs = rows.shape[1], len(rows) // layer.op.groups
    patch = inputs * (2 if layer.packing is Packing.DSP else layer.itemsize)
    whole_tile = prod(layer.op.output.shape[2:]) >= loops.pixels and loops.pixels * patch <= patch_bytes
    pixels = loops.pixels if whole_tile else 1
    shape = {"pixels": pixels, "steps": inputs // step, "run": run * layer.itemsize}
    if folded := _folded(layer, rows):
        tiled = layer.tiled("q_folded_dense", starts, folded[0], {"patches": pixels * patch}, **shape)
        requantize = {**requantize_fields(folded[1], layer.op.output), "factors": None}
        return replace(tiled, fields={**tiled.fields, "bias": None, "requantize": requantize})
    chunk = layer.chunk(inputs)
    block = min(outputs + outputs % 2, loops.sum_row if layer.requantize.quick else _TOTALS_BLOCK)
    if layer.four_bits:
        block = min(block, max(_UNPACKED_BYTES // chunk // 4 * 4, 4 if 2 * chunk <= _UNPACKED_BYTES else 2))
    groups = [layer.stored(_interleaved(group, block, chunk, 2, step)) for group in np.split(rows, layer.op.groups)]
    areas = {"patches": pixels * patch, **layer.sum_areas(pixels, block), "unpacked": block * chunk * layer.four_bits}
    return layer.tiled(
        "q_tiled_dense", starts, np.concatenate(groups), areas, **shape, block=block, chunk=chunk // step
    )


def _in_runs(layer: _Layer, offsets: Array) -> tuple[int, Array, Array]:
    """A window as equal runs of neighbouring inputs: their length, their starts, and the rows in that order."""
    order = np.argsort(offsets)
    run = int(np.gcd.reduce([len(offsets), *(np.flatnonzero(np.diff(offsets[order]) != 1) + 1)]))
    return run, offsets[order][::run], layer.rows[:, order]


def _in_quads(layer: _Layer, offsets: Array) -> tuple[int, Array, Array]:
    starts, quads = in_quads(layer.rows, offsets)
    if layer.packing is Packing.DSP and layer.itemsize == 2:
        quads = quads[..., [0, 2, 1, 3]]
    return 4, starts, quads.reshape(len(quads), -1)


def _folded(layer: _Layer, rows: Array) -> tuple[Array, Requantize] | None:
    """The words that q_folded_dense.c describes, and how it requantizes, if it can take the layer."""
    if layer.packing is not Packing.DSP or not layer.is_bytewise or layer.four_bits or len(rows) // layer.op.groups % 2:
        return None
    if layer.bound >= _FOLDED_SUMS:
        layer, rows = _with_small_constants(layer, rows)
    requantize = replace(layer.requantize, shift=layer.requantize.shift + 8, left_shift=0)
    if layer.bound >= _FOLDED_SUMS or not 32 < requantize.shift <= _MOST_FOLDED_SHIFT or rows.min() == -128:
        return None
    first, second = rows[:, ::2].astype(np.int16), rows[:, 1::2]
    words = np.ascontiguousarray(256 * first + second, "<i2").view("<i4")
    bias = (256 * layer.bias.astype(np.int64) + 32513 * second.sum(axis=1, dtype=np.int64)).astype(np.int32)
    columns = np.column_stack([bias, words, requantize.factors])
    return _interleaved(columns, len(columns), columns.shape[1], 2, 1).astype("<i4").view(np.int8), requantize


def _with_small_constants(layer: _Layer, rows: Array) -> tuple[_Layer, Array]:
    """Tiny weights give a dead channel a huge bias. It gets no weights and a modest bias, for the same output."""
    op, exact = layer.op, layer.requantize

    def scaled(sums: Array, factors: Array) -> Array:
        steps: Array = (sums * factors.astype(np.int64) + (1 << exact.shift >> 1)) >> exact.shift
        return steps.clip(exact.low - op.output.zero_point, exact.high - op.output.zero_point)

    least, most = (scaled(sums, exact.factors) for sums in layer.sum_range(op.bias, op.inputs[0].zero_point))
    bias = np.full_like(op.bias, _FOLDED_SUMS // 2)
    factors = np.rint(least * 2.0**exact.shift / bias).clip(1 - 2**31, 2**31 - 1).astype(np.int32)
    dead = (least == most) & (scaled(bias, factors) == least)
    requantize = replace(exact, factors=np.where(dead, factors, exact.factors))
    weights = op.weights * ~dead[:, None, None, None]
    op = replace(op, weights=weights, bias=np.where(dead, bias, op.bias), requantize=requantize)
    return _Layer(op, layer.packing), rows * ~dead[:, None]
