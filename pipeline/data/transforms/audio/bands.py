"""Steps on the values of each frame: filter banks, ERB bands, normalization, and joining frames or features."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from pipeline.data.transformation import Combination, Transformation
from pipeline.data.transforms.audio.common import TimeAxis, require_frames, time_axis_of
from pipeline.data.transforms.audio.complex_steps import complex_layout, in_step
from pipeline.data.transforms.audio.spectral import BandCount
from pipeline.data.transforms.frames import Features, Number, Size, resized
from pipeline.data.transforms.matrix_file import read_npy
from pipeline.recipe.sections.registry import keys, section
from pipeline.recipe.spec import Array, Spec, format_shape
from pipeline.support.errors import SectionError, SizeError

_ERB_KNEE_HERTZ = 24.7 * 9.265
"""Glasberg and Moore's ERB scale is in proportion to `log(1 + f / this)`."""


@keys
class Bank(Transformation):
    inverse: bool = False
    """Go from bands back to bins, as a model's gains must before they mask a spectrum."""

    def matrix(self, spec: Spec) -> Array:
        """(outputs, inputs), for each frame."""
        raise NotImplementedError

    def output_spec(self, spec: Spec) -> Spec:
        features = require_frames(spec)
        if not self.inverse and features.power is None and complex_layout(spec):
            fix = "put a MagnitudeTransformation before this step"
            raise SizeError("", f"bands add up magnitudes or power, but the input of {spec} is complex", fix=fix)
        outputs, inputs = self.matrix(spec).shape
        if inputs != features.width:
            problem = f"the bank takes {inputs} {'bands' if self.inverse else 'bins'}, but the frames have"
            raise SizeError("", f"{problem} {features.width} values", fix="check FftLength, the bands and Inverse")
        return features.with_width(outputs, spec.shape[2])

    def apply(self, frame: Array, spec: Spec) -> Array:
        features = require_frames(spec)
        rows = np.ascontiguousarray(features.in_rows(frame).swapaxes(1, 2), np.float64)
        return features.in_rows(np.einsum("tci,oi->toc", rows, self.matrix(spec))).astype(np.float32)


@section("FilterBankTransformation")
class FilterBank(Bank):
    """Multiply each frame by a matrix from a file, such as the very mel filters that a model was trained with."""

    file: Path
    """An `.npy` matrix of bands x bins, or of bins x bands. A square one is taken as bands x bins."""

    def matrix(self, spec: Spec) -> Array:
        stored, width = read_npy(self.file, "File"), require_frames(spec).width
        if stored.ndim != 2 or width not in stored.shape:
            problem = f"{self.file.name} is {format_shape(stored.shape)}, but the frames have {width} values"
            raise SizeError("File", problem, fix=f"store a matrix with {width} columns")
        meant = stored.T if self.inverse else stored
        return np.ascontiguousarray(meant if meant.shape[1] == width else meant.T)


@section("ERBBandsTransformation")
class ERBBands(Bank):
    """Group a spectrum's bins into bands that are equally wide on the ERB scale, as DeepFilterNet does."""

    bands: BandCount = 32
    """Bands from 0 Hz to half the sample rate."""
    min_bins: Annotated[int, Field(ge=1, le=4096)] = 2
    """The fewest bins in a band."""
    pooling: Literal["Mean", "Sum"] = "Mean"
    """How a band's bins become one value. With Inverse, each bin takes its band's value."""

    def matrix(self, spec: Spec) -> Array:
        origin = require_frames(spec).origin
        if not (origin and origin.fft_length and origin.sample_rate):
            fix = "start from an STFT or spectrogram step, with SampleRate if the data has none"
            raise SizeError("", f"the frequencies behind the input of {spec} are unknown", fix=fix)
        places = np.linspace(0, np.log1p(origin.sample_rate / 2 / _ERB_KNEE_HERTZ), self.bands + 1)
        ideal = np.floor(_ERB_KNEE_HERTZ * np.expm1(places) * origin.fft_length / origin.sample_rate + 0.5)
        least = self.min_bins * np.arange(self.bands + 1)
        starts = (np.maximum.accumulate(ideal - least) + least)[:-1]
        if starts[-1] + self.min_bins > origin.bins:
            problem = f"{self.bands} bands of {self.min_bins} or more do not fit in {origin.bins} bins"
            raise SizeError("Bands", problem, fix="lower Bands or MinBins")
        members = np.eye(self.bands)[np.searchsorted(starts, np.arange(origin.bins), "right") - 1]
        if self.inverse:
            return np.asarray(members)
        return np.ascontiguousarray((members / members.sum(axis=0) if self.pooling == "Mean" else members).T)


@section("NormalizeBandsTransformation")
class NormalizeBands(Transformation):
    """Take each band's mean off, and divide by its deviation."""

    mean: tuple[Number, ...] = ()
    """One value for each band, or one for all. Unset: 0."""
    deviation: tuple[Number, ...] = ()
    """Likewise. Unset: 1."""
    mean_file: Path | None = None
    """An `.npy` file, instead of Mean."""
    deviation_file: Path | None = None
    """An `.npy` file, instead of Deviation."""
    time_axis: TimeAxis | None = None
    """Only needed for features that no earlier step made."""

    def __post_init__(self) -> None:
        for key, listed, file in self._given():
            if listed and file:
                raise SectionError(f"{key}File", f"{key} and {key}File are both set", fix="keep one of them")
        if not any(listed or file for _, listed, file in self._given()):
            raise SectionError("", "this step has nothing to apply", fix="set Mean and Deviation, or their files")

    def _given(self) -> list[tuple[str, tuple[float, ...], Path | None]]:
        return [("Mean", self.mean, self.mean_file), ("Deviation", self.deviation, self.deviation_file)]

    def operands(self, spec: Spec) -> tuple[Array, Array]:
        """The mean and the deviation of each band."""
        width, found = spec.shape[1 - time_axis_of(spec, self.time_axis)], []
        for neutral, (name, listed, file) in enumerate(self._given()):
            key = f"{name}File" if file else name
            values = np.atleast_1d(read_npy(file, key).squeeze() if file else np.array(listed or neutral, np.float64))
            if values.ndim > 1 or (width and values.size not in (1, width)):
                problem = f"{key} has {format_shape(values.shape)} values, but the frames of {spec} have {width}"
                raise SizeError(key, problem, fix="give one value for each band, or one for all")
            if neutral and values.astype(np.float32).min() <= 0:
                problem = f"the deviation of band {values.argmin()} is {values.min():g}"
                raise SizeError(key, problem, fix="give deviations above 0")
            found.append(np.broadcast_to(values, width or values.size))
        return found[0], found[1]

    def output_spec(self, spec: Spec) -> Spec:
        self.operands(spec)
        return replace(replace(spec, power=None) if isinstance(spec, Features) else spec, dtype="float32")

    def apply(self, frame: Array, spec: Spec) -> Array:
        axes = (time_axis_of(spec, self.time_axis), 2)
        mean, deviation = (np.expand_dims(each, axes) for each in self.operands(spec))
        return np.asarray((frame - mean) / deviation, np.float32)


@section("StackFramesTransformation")
class StackFrames(Transformation):
    """Join each run of frames into one wider frame, oldest first: five frames of 128 bands become one of 640."""

    frames: Size
    """Frames in a run."""
    hop: Size = 1
    """Frames from the start of one run to the start of the next."""
    time_axis: TimeAxis | None = None
    """Only needed for features that no earlier step made."""

    def output_spec(self, spec: Spec) -> Spec:
        time = time_axis_of(spec, self.time_axis)
        count, width = spec.shape[time], spec.shape[1 - time]
        if count and count < self.frames:
            problem = f"a run of {self.frames} frames does not fit in the {count} of {spec}"
            raise SizeError("Frames", problem, fix="lower Frames, or pad the clip with FixLengthTransformation")
        sizes = (count and 1 + (count - self.frames) // self.hop, width and width * self.frames)
        stacked = resized(spec, (*sizes[:: -1 if time else 1], spec.shape[2]), "Frames")
        if not (isinstance(stacked, Features) and (origin := stacked.origin)):
            return stacked
        length = origin.length + (self.frames - 1) * origin.hop
        origin = replace(origin, hop=origin.hop * self.hop, length=length, fft_length=0)
        return replace(stacked, frame_rate=stacked.frame_rate and stacked.frame_rate / self.hop, origin=origin)

    def apply(self, frame: Array, spec: Spec) -> Array:
        time = time_axis_of(spec, self.time_axis)
        runs = sliding_window_view(frame.swapaxes(0, time), self.frames, axis=0)[:: self.hop]
        return np.array(np.moveaxis(runs, 3, 1).reshape(len(runs), -1, frame.shape[2]).swapaxes(0, time))


@section("ConcatenateTransformation")
class Concatenate(Combination):
    """Join the frames of several inputs, in the order of `Input`."""

    stack: Literal["Features", "Channels"] = "Features"
    """Whether each further input gives further features or further channels."""

    def combined_spec(self, specs: Sequence[Spec]) -> Spec:
        features = in_step(specs)
        widths, channels = [each.width or 0 for each in features], [each.shape[2] or 0 for each in features]
        wider = self.stack == "Features"
        if len(set(channels if wider else widths)) > 1:
            problem = f"{' and '.join(map(str, specs))} differ in their {'channels' if wider else 'width'}"
            raise SizeError(
                "Stack", problem, fix=f"make them agree, or set Stack={'Channels' if wider else 'Features'}"
            )
        sizes = (sum(widths), channels[0]) if wider else (widths[0], sum(channels))
        return replace(features[0].with_width(*sizes), power=None)

    def combine(self, frames: Sequence[Array], specs: Sequence[Spec]) -> Array:
        features = in_step(specs)
        rows = [spec.in_rows(frame) for frame, spec in zip(frames, features, strict=True)]
        return features[0].in_rows(np.concatenate(rows, 1 if self.stack == "Features" else 2, dtype=np.float32))
