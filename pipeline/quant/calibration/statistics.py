"""Histograms of whole tensors, and summaries of each channel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import name_of
from pipeline.ops.base import Kind
from pipeline.quant.calibration.histogram import Collector, Histogram, Observation
from pipeline.quant.calibration.observe import NotFiniteError, Observer, require_finite
from pipeline.quant.calibration.saturation import saturated
from pipeline.quant.placement import Group, Placement
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors

_COUNTED_IN_A_SAMPLE = 16384
_AVERAGED = 256  # Values of each channel in a chunk.
_PEAK_NORM = 12
_LARGEST_PEAK = 1e20  # Keeps its power finite.


def group_histograms(observer: Observer, placement: Placement) -> dict[str, Histogram]:
    """One streaming pass. Each group's histogram holds what its readers get to see."""
    watched = {group.name: _seen_members(group, placement) for group in placement.groups}
    tensors = [value for members in watched.values() for value in members]

    def look(results: Tensors, index: int) -> list[Observation]:
        limit = _COUNTED_IN_A_SAMPLE * len(observer.chunks.spans[index])
        arrays = (
            results[name_of(v)] if placement.is_visible(v) else saturated(v, results[name_of(v)]) for v in tensors
        )
        seen = [Observation.of(values, limit, index) for values in arrays]
        for value, observation in zip(tensors, seen, strict=True):
            if not observation.is_finite:
                raise NotFiniteError(name_of(value))
        return seen

    def collect() -> dict[str, Array]:
        collectors = [Collector() for _ in tensors]
        for seen in observer.reduce(tensors, look, "Calibrating"):
            for collector, observation in zip(collectors, seen, strict=True):
                collector.add(observation)
        return {str(index): collector.result().to_array() for index, collector in enumerate(collectors)}

    stored = observer.cached(["histograms", [value.name for value in tensors]], tensors, collect)
    each = {value: Histogram.from_array(stored[str(index)]) for index, value in enumerate(tensors)}
    return {name: Histogram.merged([each[value] for value in members]) for name, members in watched.items()}


def _seen_members(group: Group, placement: Placement) -> list[ir.Value]:
    """A value that only a MaxPool reads counts as far as the pool passes it on."""
    seen = [
        value
        for value in group.members
        if placement.is_visible(value)
        or any(placement.kinds.get(node) is not Kind.KEEPING for node in placement.readers(value))
    ]
    return seen or group.members[:1]


@dataclass(frozen=True)
class ChannelSummary:
    low: Array
    high: Array
    """A smooth maximum over samples, which unlike the true one is not set by a single sample."""
    mean: Array
    variance: Array
    active: Array
    """The share of values that are not zero."""

    def scaled(self, gain: Array) -> ChannelSummary:
        return ChannelSummary(self.low * gain, self.high * gain, self.mean * gain, self.variance * gain**2, self.active)


def channel_summaries(observer: Observer, axes: Mapping[ir.Value, int]) -> dict[str, ChannelSummary]:
    """`axes` gives the channel axis of each tensor to summarize."""
    tensors: Sequence[ir.Value] = list(axes)

    def look(results: Tensors, index: int) -> list[Array]:
        return [_channel_sums(value, results[name_of(value)], axes[value]) for value in tensors]

    def collect() -> dict[str, Array]:
        totals: list[Array] = []
        for sums in observer.reduce(tensors, look, "Measuring channels"):
            totals = [a + b for a, b in zip(totals, sums, strict=True)] if totals else sums
        return {str(index): total for index, total in enumerate(totals)}

    stored = observer.cached(["channels", [(v.name, axis) for v, axis in axes.items()]], tensors, collect)
    return {name_of(value): _summary(stored[str(index)]) for index, value in enumerate(tensors)}


def _channel_sums(value: ir.Value, values: Array, axis: int) -> Array:
    values = saturated(value, values)
    channels = values.shape[axis]
    if values.size == 0:
        return np.zeros((6, channels))
    axis %= values.ndim
    planes = (
        np.moveaxis(values, axis, 1).reshape(len(values), channels, -1) if axis else values.reshape(1, channels, -1)
    )
    lows, highs = planes.min(axis=2).astype(np.float64), planes.max(axis=2).astype(np.float64)
    require_finite(name_of(value), lows + highs)
    # Peaks need every value; averages settle on far fewer.
    some = planes[: 1 + _AVERAGED // planes.shape[2]].astype(np.float64)  # An offset would swamp a float32 variance.
    averages = (some.sum(axis=(0, 2)), np.einsum("ncs,ncs->c", some, some), np.count_nonzero(some, axis=(0, 2)))
    peaks = ((np.clip(ends, 0, _LARGEST_PEAK) ** _PEAK_NORM).mean(axis=0) for ends in (-lows, highs))
    rows = [*peaks, *(total * channels / some.size for total in averages), np.ones(channels)]
    return np.array(rows, np.float64) * len(planes)


def _summary(sums: Array) -> ChannelSummary:
    low, high, mean, square, active = sums[:5] / np.maximum(sums[5], 1)
    variance = np.maximum(square - mean**2, 0)
    return ChannelSummary(-(low ** (1 / _PEAK_NORM)), high ** (1 / _PEAK_NORM), mean, variance, active)
