"""Steps from a waveform to a waveform."""

import math
from dataclasses import replace
from enum import StrEnum
from fractions import Fraction
from typing import Annotated

import numpy as np
from pydantic import Field

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.audio.common import Convention, Rate, known_rate, require_waveform
from pipeline.data.transforms.borders import Border, Margins, pad_crop
from pipeline.data.transforms.frames import TO_FLOAT, Number, Positive, Size, require_dtype, resized
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SectionError, SizeError


@section("ResampleTransformation")
class Resample(Transformation):
    """Change the sample rate with soxr's high-quality filter, as librosa does. Files may differ in rate before it."""

    sample_rate: Rate
    """The rate of the result, in Hz. Its length is rounded up."""
    input_rate: Rate | None = None
    """The input's rate, for data that does not carry one, such as arrays."""

    def output_spec(self, spec: Spec) -> Spec:
        require_waveform(spec)
        _, samples, channels = spec.shape
        rate = known_rate(spec, self.input_rate, "InputRate") if spec.sample_rate or self.input_rate else None
        length = self._length(samples, rate) if samples and rate else None
        return replace(resized(spec, (1, length, channels), "SampleRate"), sample_rate=self.sample_rate)

    def _length(self, samples: int, rate: float) -> int:
        return math.ceil(samples * self.sample_rate / Fraction(rate))

    def apply(self, frame: Array, spec: Spec) -> Array:
        import soxr

        rate = known_rate(spec, self.input_rate, "InputRate")
        if rate == self.sample_rate:
            return frame
        result = soxr.resample(np.ascontiguousarray(frame[0]), rate, self.sample_rate, quality="HQ")[None]
        return pad_crop(result, (0, 0), (0, self._length(frame.shape[1], rate) - result.shape[1]), Border.CONSTANT)


@section("MixChannelsTransformation")
class MixChannels(Transformation):
    """Mix a waveform's channels into one."""

    weights: tuple[Number, ...] = ()
    """A factor for each channel: `1 0` keeps the left one. By default they are averaged."""

    def output_spec(self, spec: Spec) -> Spec:
        require_waveform(spec)
        _, samples, channels = spec.shape
        if self.weights and channels not in (None, len(self.weights)):
            problem = f"Weights has {len(self.weights)} values, but the input is {spec}, with {channels} channel(s)"
            raise SizeError("Weights", problem, fix="give one for each channel, or remove Weights to average them")
        return resized(spec, (1, samples, 1))

    def apply(self, frame: Array, spec: Spec) -> Array:
        weights = np.array(self.weights or 1 / frame.shape[2])
        return np.asarray((frame * weights).sum(axis=2, keepdims=True), frame.dtype)


class Align(StrEnum):
    START = "Start"
    CENTER = "Center"
    END = "End"


@section("FixLengthTransformation")
class FixLength(Transformation):
    """Pad or crop a waveform to one length, without stretching it."""

    length: Size | None = None
    """The length in samples."""
    seconds: Positive | None = None
    """The length in seconds, instead."""
    align: Align = Align.START
    """The part of the clip that stays in place: Start pads or crops the end."""
    border_type: Border = Border.CONSTANT
    """What padding is made of: silence by default; WrapBorder repeats the clip."""

    def __post_init__(self) -> None:
        if (self.length is None) == (self.seconds is None):
            key = "Seconds" if self.seconds else ""
            raise SectionError(key, "FixLength takes one of Length and Seconds", fix="set either, but not both")

    def _samples(self, spec: Spec) -> int:
        return self.length or round(Fraction(self.seconds or 0) * Fraction(known_rate(spec, None, "Length instead")))

    def output_spec(self, spec: Spec) -> Spec:
        require_waveform(spec)
        return resized(spec, (1, self._samples(spec), spec.shape[2]), "Length" if self.length else "Seconds")

    def _margins(self, missing: int) -> Margins:
        before = {Align.START: 0, Align.CENTER: int(missing / 2), Align.END: missing}[self.align]
        return before, missing - before

    def apply(self, frame: Array, spec: Spec) -> Array:
        return pad_crop(frame, (0, 0), self._margins(self._samples(spec) - frame.shape[1]), self.border_type)


class Measure(StrEnum):
    PEAK = "Peak"
    SIGNED_PEAK = "SignedPeak"
    RMS = "RMS"
    STANDARD = "Standard"


_MEASURES = {
    Measure.PEAK: lambda values: np.abs(values).max(),
    Measure.SIGNED_PEAK: lambda values: values.max(),
    Measure.RMS: lambda values: np.sqrt(np.mean(values * values)),
    Measure.STANDARD: lambda values: np.sqrt(np.mean(values * values)),
}


@section("NormalizeLevelTransformation")
class NormalizeLevel(Transformation):
    """Scale each clip, or its features, to one level. A clip that measures 0 is not scaled."""

    method: Measure = Measure.PEAK
    """Peak is the largest magnitude, SignedPeak the largest value. Standard takes off the mean, then measures RMS."""
    level: Positive = 1
    """What the result measures: 0.1 is -20 dBFS."""

    def output_spec(self, spec: Spec) -> Spec:
        require_dtype(spec, "float32", "float64", fix=TO_FLOAT)
        return spec

    def apply(self, frame: Array, spec: Spec) -> Array:
        values = frame.astype(np.float64, order="C")
        if self.method is Measure.STANDARD:
            values -= values.mean()
        measured = _MEASURES[self.method](values)
        return np.asarray(values * (self.level / measured) if measured else values, frame.dtype)


class FirstSample(StrEnum):
    KEEP = "Keep"
    EXTRAPOLATE = "Extrapolate"


@section("PreEmphasisTransformation")
class PreEmphasis(Transformation):
    """Lift the high frequencies: `y[n] = x[n] - Coefficient * x[n-1]`."""

    coefficient: Annotated[float, Field(ge=-1, le=1)] = 0.97
    """The previous sample's share."""
    convention: Convention = Convention.LIBROSA
    """The library whose first sample to take."""
    first_sample: FirstSample | None = None
    """Keep gives x[0], as torchaudio does; Extrapolate gives librosa's 3 x[0] - x[1]."""

    @property
    def extrapolates(self) -> bool:
        if self.first_sample:
            return self.first_sample is FirstSample.EXTRAPOLATE
        return self.convention is Convention.LIBROSA

    def output_spec(self, spec: Spec) -> Spec:
        require_waveform(spec)
        return spec

    def apply(self, frame: Array, spec: Spec) -> Array:
        result = frame.copy()
        result[:, 1:] -= self.coefficient * frame[:, :-1]
        if self.extrapolates and frame.shape[1] > 1:
            result[:, 0] += 2 * frame[:, 0] - frame[:, 1]
        return result
