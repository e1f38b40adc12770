"""Logarithms and decibels."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.audio.common import Convention, chosen, convention_of
from pipeline.data.transforms.frames import Features, NonNegative, Positive
from pipeline.recipe.sections.registry import keys, section
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SizeError


class LogScale(StrEnum):
    POWER_DB = "PowerDb"
    AMPLITUDE_DB = "AmplitudeDb"
    NATURAL = "Natural"
    LOG10 = "Log10"


_FACTORS = {
    LogScale.POWER_DB: 10 / math.log(10),
    LogScale.AMPLITUDE_DB: 20 / math.log(10),
    LogScale.NATURAL: 1.0,
    LogScale.LOG10: 1 / math.log(10),
}
_SMALLEST_FLOAT32 = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Logarithm:
    """`factor * ln(max(x, floor) + offset) - shift`, then whatever depends on the stimulus's peak."""

    factor: float
    floor: float
    offset: float
    shift: float
    relative_to_peak: bool
    top_db: float
    peak_per_channel: bool

    def __call__(self, values: Array, channel_axis: int = 2) -> Array:
        axes = tuple(axis for axis in range(values.ndim) if axis != channel_axis or not self.peak_per_channel)
        result = self.factor * np.log(np.maximum(values, self.floor) + self.offset) - self.shift
        if self.relative_to_peak:
            result -= result.max(axes, keepdims=True)
        return np.asarray(np.maximum(result, result.max(axes, keepdims=True) - self.top_db) if self.top_db else result)


@keys
class LogKeys(Transformation):
    log_scale: LogScale | None = None
    """10 log10, 20 log10, ln or log10. TensorFlow: Natural. Others: PowerDb, or in Log AmplitudeDb after Power=1."""
    floor: NonNegative | None = None
    """Smaller values are raised to this first. In decibels 1e-10, or 1e-5 for librosa's AmplitudeDb; otherwise 0."""
    offset: NonNegative | None = None
    """Added before the logarithm. 1e-6 for Natural and Log10 unless Floor is set; otherwise 0."""
    reference: Positive = 1
    """The value that becomes 0."""
    relative_to_peak: bool = False
    """Make each stimulus's peak 0 instead, as librosa's `ref=np.max` does."""
    top_db: NonNegative | None = None
    """Decibels kept below each stimulus's peak; 0 keeps all, as a stream needs. librosa and torchaudio's MFCC: 80."""
    peak_per_channel: bool | None = None
    """Whether each channel has its own peak. librosa: 1, as since its version 1.0. The others: 0."""

    def _logarithm(self, convention: Convention, decibels: LogScale, top_db: float) -> Logarithm:
        scale = self.log_scale or (LogScale.NATURAL if convention is Convention.TENSORFLOW else decibels)
        if scale in (LogScale.POWER_DB, LogScale.AMPLITUDE_DB):
            squared_first = scale is LogScale.AMPLITUDE_DB and convention is Convention.LIBROSA
            floor, offset = chosen(self.floor, 1e-5 if squared_first else 1e-10), self.offset or 0
            top_db = chosen(self.top_db, top_db)
        elif self.top_db:
            raise SizeError("TopDb", f"TopDb needs decibels, but LogScale is {scale}", fix="set LogScale=PowerDb")
        else:
            floor, offset, top_db = self.floor or 0, chosen(self.offset, 0 if self.floor else 1e-6), 0
        if floor + offset < _SMALLEST_FLOAT32:
            key = "Floor" if self.offset is None else "Offset"
            raise SizeError(key, "the logarithm of silence would be infinite", fix="set Floor or Offset, such as 1e-10")
        shift = _FACTORS[scale] * math.log(max(self.reference, floor))
        per_channel = convention is Convention.LIBROSA if self.peak_per_channel is None else self.peak_per_channel
        return Logarithm(_FACTORS[scale], floor, offset, shift, self.relative_to_peak, top_db, per_channel)


@section("LogTransformation")
class Log(LogKeys):
    """Take the logarithm of a spectrogram, or turn it into decibels."""

    convention: Convention | None = None
    """The library whose defaults to take: by default that of the step before, else librosa."""

    def logarithm(self, spec: Spec) -> Logarithm:
        convention = convention_of(spec, self.convention)
        magnitudes = isinstance(spec, Features) and spec.power == 1
        decibels = LogScale.AMPLITUDE_DB if magnitudes else LogScale.POWER_DB
        return self._logarithm(convention, decibels, top_db=80 if convention is Convention.LIBROSA else 0)

    def output_spec(self, spec: Spec) -> Spec:
        self.logarithm(spec)
        return replace(replace(spec, power=None) if isinstance(spec, Features) else spec, dtype="float32")

    def notices(self, spec: Spec) -> list[str]:
        if self._may_lose_values(spec):
            return ["Log's input is not a spectrogram, and must not be negative; MFCC takes its own logarithm"]
        return []

    def _may_lose_values(self, spec: Spec) -> bool:
        is_signed = bool(spec.sample_rate) or (isinstance(spec, Features) and spec.power is None)
        return is_signed and self.floor is None

    def apply(self, frame: Array, spec: Spec) -> Array:
        if self._may_lose_values(spec) and frame.min() < 0:
            fix = "remove this step if MFCC or Log comes before it; to clip them on purpose, set Floor"
            raise SizeError("", "Log's input is not a spectrogram, and its negative values would be lost", fix=fix)
        return self.logarithm(spec)(frame.astype(np.float64)).astype(np.float32)
