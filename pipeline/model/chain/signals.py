"""A signal is what steps read and write: (rows, columns, channels). Here it becomes a model's tensor, and back."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from pipeline.data.provider.loader import fit
from pipeline.data.transforms.frames import Features, Origin
from pipeline.model.cells.binding import Binding
from pipeline.model.streaming.stream import Framing
from pipeline.recipe.spec import Array, Shape, Spec, format_shape
from pipeline.support.errors import DataError

Axes = tuple[int, ...]

LAYOUT = "HWC"
CHANNELS_FIRST: Axes = (2, 0, 1)
CHANNELS_LAST: Axes = (0, 1, 2)
_TIME = -1
"""Stands for a size along time, which only another such size or an open one can match."""


class Signal(NamedTuple):
    values: Array
    spec: Spec
    """With every size known."""


def time_axis(spec: Spec) -> int | None:
    if isinstance(spec, Features):
        return spec.time_axis
    return 1 if spec.layout and spec.shape[0] == 1 else None


def steps_of(spec: Spec) -> int | None:
    """Its frames or samples."""
    axis = time_axis(spec)
    return None if axis is None else spec.shape[axis]


@dataclass(frozen=True)
class Source:
    """One of the provider's arrays."""

    signal: str
    spec: Spec
    axes: Axes = ()
    """The order in which the provider gives the signal's axes. Empty for a tensor that no step could read."""

    def read(self, array: Array) -> Signal:
        if self.axes:
            laid_out = tuple(self.spec.shape[axis] for axis in self.axes)
            array = _shaped(array, laid_out, self.signal).transpose(np.argsort(self.axes))
        return Signal(array, replace(self.spec, shape=array.shape))


@dataclass(frozen=True)
class Inlet:
    """Feeds a signal to a model's input."""

    tensor: str
    source: str
    axes: Axes
    """The signal's axes in the tensor's order; empty for as they are."""
    spec: Spec
    """For one sample; for a streaming model, a whole recording."""

    def read(self, signal: Signal) -> Array:
        ordered = signal.values.transpose(self.axes) if self.axes else signal.values
        array = _shaped(ordered, self.spec.shape, f"input {self.tensor}")
        return np.ascontiguousarray(Binding(self.tensor, 0, self.spec).tensor([array]))


@dataclass(frozen=True)
class Outlet:
    """Makes a signal of a model's output."""

    signal: str
    tensor: str
    axes: tuple[Axes, Axes, Axes]
    """The tensor's axes that merge into rows, columns and channels. A streaming model's frames are axis 0."""
    spec: Spec
    trimmed: bool = False
    """Whether the last inference may run past the signal that the model is fed."""

    def read(self, array: Array, fed: Spec) -> Signal:
        named = [axis for group in self.axes for axis in group]
        ordered = array.transpose([*named, *(axis for axis in range(array.ndim) if axis not in named)])
        frame = ordered.reshape([math.prod(array.shape[axis] for axis in group) for group in self.axes])
        if self.trimmed:
            frame = frame[: steps_of(fed)] if time_axis(self.spec) == 0 else frame[:, : steps_of(fed)]
        spec = replace(self.spec, shape=frame.shape)
        if isinstance(spec, Features) and spec.origin:
            spec = replace(spec, origin=replace(spec.origin, samples=_samples(fed)))
        return Signal(frame, spec)


def arrange(signal: Spec, wanted: Shape, time_at: int | None) -> tuple[Axes, Shape] | None:
    """The order of the signal's axes that fits an input of `wanted`, and that input's sizes; None if none does.

    `time_at` is the axis along which a streaming model is run. For any other, only the channels may move.
    """
    sizes = [size or _TIME - 1 - axis for axis, size in enumerate(signal.shape)]
    orders, marked = [CHANNELS_FIRST, CHANNELS_LAST], list(wanted)
    if time_at is not None:
        orders = sorted(permutations(range(3)), key=lambda order: order.index(2))
        sizes[time_axis(signal) or 0] = marked[time_at] = _TIME
    for order in orders:
        if shape := fit(tuple(sizes[axis] for axis in order), tuple(marked)):
            return order, tuple(size if size and size > 0 else None for size in shape)
    return None


def outlet(signal: str, tensor: str, given: Spec, framing: Framing | None, fed: Spec, inlet: Inlet) -> Outlet:
    """How `given`, one inference's output, reads as a signal. The model takes the signal `fed` through `inlet`."""
    if framing:
        return _along_frames(signal, tensor, given, framing, fed, inlet)
    shape, steps = given.shape, steps_of(fed)
    long = [axis for axis, size in enumerate(shape) if size != 1]
    times = [axis for axis in long if shape[axis] == steps and time_axis(fed) is not None]
    times = [axis for axis in times if inlet.spec.shape[axis : axis + 1] == (steps,)] or times
    rest = [axis for axis in long if axis not in times[:1]]
    axes: tuple[Axes, Axes, Axes]
    if times and isinstance(fed, Features):
        width, channels = _width_and_channels(shape, rest)
        in_columns = bool(width) and width[0] < times[0]
        axes = (width, (times[0],), channels) if in_columns else ((times[0],), width, channels)
        spec: Spec = replace(fed, shape=_sizes(shape, axes), time_axis=int(in_columns), power=None)
    elif times and len(rest) < 2:
        axes = ((), (times[0],), tuple(rest))
        spec = replace(fed, shape=_sizes(shape, axes))
    else:
        axes = (tuple(long[-2:-1]), tuple(long[-1:]), tuple(long[:-2]))
        spec = Spec(_sizes(shape, axes), layout=LAYOUT)
    return Outlet(signal, tensor, axes, replace(spec, dtype=given.dtype))


def _along_frames(signal: str, tensor: str, given: Spec, framing: Framing, fed: Spec, inlet: Inlet) -> Outlet:
    shape, steps = (None, *given.shape), steps_of(fed)
    is_waveform = time_axis(fed) is not None and not isinstance(fed, Features)
    # A model that takes several steps at a time may give as many back, along an axis of its own.
    candidates = [framing.axis % len(given.shape) + 1] if len(given.shape) == len(inlet.spec.shape) else []
    candidates += [len(given.shape)] if is_waveform else []
    inner = tuple(axis for axis in candidates if shape[axis] == framing.hop > 1)[:1]
    rest = [axis for axis in range(1, len(shape)) if shape[axis] != 1 and axis not in inner]
    count = steps if inner else steps and framing.count(steps)
    if is_waveform and inner:
        spec = replace(fed, shape=(1, count, *_sizes(shape, [tuple(rest)])), dtype=given.dtype)
        return Outlet(signal, tensor, ((), (0, *inner), tuple(rest)), spec, trimmed=True)
    width, channels = _width_and_channels(shape, rest)
    frames = Features((count, *_sizes(shape, [width, channels])), given.dtype, layout=LAYOUT)
    if is_waveform:
        length, offset = framing.context + framing.length, -framing.context
        origin = Origin(fed.sample_rate, steps, fed.shape[2] or 1, framing.hop, length, offset)
        frames = replace(frames, origin=origin, frame_rate=fed.sample_rate and fed.sample_rate / framing.hop)
    elif isinstance(fed, Features):
        stride = 1 if inner else framing.hop
        frames = replace(
            frames,
            convention=fed.convention,
            frame_rate=fed.frame_rate and fed.frame_rate / stride,
            origin=fed.origin and replace(fed.origin, hop=fed.origin.hop * stride),
        )
    return Outlet(signal, tensor, ((0, *inner), width, channels), frames, trimmed=bool(inner))


def _width_and_channels(shape: Shape, axes: list[int]) -> tuple[Axes, Axes]:
    """Of two axes, the shorter holds the channels, as the two parts of a spectrum are. More are one wide row."""
    if len(axes) != 2:
        return tuple(axes), ()
    channels, width = sorted(axes, key=lambda axis: shape[axis] or math.inf)
    return (width,), (channels,)


def _sizes(shape: Shape, groups: list[Axes] | tuple[Axes, ...]) -> Shape:
    return tuple(math.prod(shape[axis] or 0 for axis in group) or None for group in groups)


def _samples(spec: Spec) -> int | None:
    return (spec.origin.samples if spec.origin else None) if isinstance(spec, Features) else steps_of(spec)


def _shaped(array: Array, wanted: Shape, reader: str) -> Array:
    shape = fit(array.shape, wanted)
    if shape is None:
        problem = f"a signal of {format_shape(array.shape)} cannot feed {reader} ({format_shape(wanted)})"
        raise DataError(problem, fix="give every stimulus the model's size")
    return array.reshape([size or 0 for size in shape])
