"""Steps that librosa computes. It is imported on first use, because that takes seconds."""

import math
import warnings
from dataclasses import replace
from operator import attrgetter
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.audio.common import Convention, Rate, TimeAxis, known_rate, require_waveform
from pipeline.data.transforms.audio.spectral import BandCount, BandKeys, FrameSize, framed_spec, laid_out
from pipeline.data.transforms.audio.stft import Framing
from pipeline.data.transforms.borders import Border
from pipeline.data.transforms.frames import Features, NonNegative, Positive, Size, resized
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SizeError

_HANN_BANDWIDTH = 1.50018310546875  # In FFT bins, as librosa tabulates it.
_Tuning = Annotated[float, Field(ge=-1, le=1)]


def _librosa(name: str, *arguments: Any, **options: Any) -> Any:
    """Call a function such as `effects.trim`, turning its refusal into ours."""
    import librosa

    # Short and silent clips are ordinary stimuli. Lasting filters, since `catch_warnings` is not safe in threads.
    warnings.filterwarnings("ignore", message="n_fft=.* is too large|Trying to estimate tuning", module="librosa")
    try:
        return attrgetter(name)(librosa)(*arguments, **options)
    except librosa.ParameterError as error:
        raise SizeError(
            "", f"librosa's {name} refused the input: {error}", fix="check the file and the keys"
        ) from error


@section("TrimSilenceTransformation")
class TrimSilence(Transformation):
    """Drop a waveform's quiet start and end, with `librosa.effects.trim`. Follow it with FixLengthTransformation."""

    top_db: Positive = 60
    """Frames that are this many decibels below the loudest one are silence."""
    frame_length: FrameSize = 2048
    """Samples in a measured frame."""
    hop: Size = 512
    """Samples between frames."""

    def output_spec(self, spec: Spec) -> Spec:
        require_waveform(spec)
        return resized(spec, (1, None, spec.shape[2]))

    def apply(self, frame: Array, spec: Spec) -> Array:
        framing = {"frame_length": self.frame_length, "hop_length": self.hop}
        _, (start, end) = _librosa("effects.trim", frame[0].T, top_db=self.top_db, **framing)
        return frame[:, start:end] if end > start else frame


@section("PCENTransformation")
class PCEN(Transformation):
    """Per-channel energy normalization of a spectrogram or its mel bands, with `librosa.pcen`."""

    input_scale: Positive = 1
    """Multiplies the input first. librosa's defaults suit magnitudes multiplied by 2147483648."""
    gain: NonNegative = 0.98
    """The exponent on the smoothed energy."""
    bias: NonNegative = 2
    """Added before compression."""
    power: NonNegative = 0.5
    """The compression's exponent; 0 takes a logarithm."""
    time_constant: Positive = 0.4
    """The smoothing's time constant, in seconds."""
    smoothing: Annotated[float, Field(gt=0, le=1)] | None = None
    """The smoothing's coefficient, librosa's `b`, instead of TimeConstant."""
    epsilon: Positive = 1e-6
    """Keeps the division finite."""

    def _energies(self, spec: Spec) -> Features:
        if not isinstance(spec, Features) or spec.power is None:
            fix = "put it straight after a spectrogram or mel step, in place of LogTransformation"
            raise SizeError("", f"PCEN takes a spectrogram, but its input is {spec}", fix=fix)
        if not (spec.frame_rate or self.smoothing):
            fix = "set SampleRate in the spectrogram's section, or set Smoothing"
            raise SizeError("TimeConstant", "the frames' rate is unknown", fix=fix)
        return spec

    def output_spec(self, spec: Spec) -> Spec:
        return replace(self._energies(spec), power=None)

    def apply(self, frame: Array, spec: Spec) -> Array:
        source = self._energies(spec)
        timing = {"sr": source.frame_rate, "hop_length": 1, "time_constant": self.time_constant, "b": self.smoothing}
        levels = {"gain": self.gain, "bias": self.bias, "power": self.power, "eps": self.epsilon}
        energies = frame.astype(np.float64) * self.input_scale
        return np.asarray(_librosa("pcen", energies, axis=source.time_axis, **timing, **levels), np.float32)


@section("ChromaTransformation")
class Chroma(BandKeys):
    """A waveform's energy by pitch class, each frame scaled to a peak of 1, with `librosa.feature.chroma_stft`."""

    bins: BandCount = 12
    """Pitch classes in an octave."""
    tuning: _Tuning | None = None
    """The distance from A440, in bins. Unset, it is estimated from each clip."""

    def output_spec(self, spec: Spec) -> Spec:
        features = self._features(spec, self.bins, self.stft().power)
        known_rate(spec, self.sample_rate)
        return features

    def apply(self, frame: Array, spec: Spec) -> Array:
        stft, rate = self.stft(), known_rate(spec, self.sample_rate)
        options = {"sr": rate, "n_fft": stft.fft_length, "n_chroma": self.bins, "tuning": self.tuning}
        chroma = _librosa("feature.chroma_stft", S=stft(frame).transpose(1, 2, 0), **options)
        return laid_out(chroma.transpose(2, 0, 1), self.frames_along)


@section("CQTTransformation")
class CQT(Transformation):
    """The magnitudes of a waveform's constant-Q transform, with `librosa.cqt`."""

    hop: Size = 512
    """Samples between frames."""
    bins: BandCount = 84
    """Frequency bins."""
    bins_per_octave: BandCount = 12
    """Bins in each octave."""
    min_frequency: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 440 * 2 ** (-45 / 12)
    """The first bin's frequency, in Hz: C1 by default."""
    sample_rate: Rate | None = None
    """The rate that the input must have, or has where its data carries none. It does not resample."""
    time_axis: TimeAxis = TimeAxis.COLUMNS
    """Columns gives bins x frames; Rows, frames x bins."""

    @property
    def _framing(self) -> Framing:
        return Framing(length=2, hop=self.hop, span=2, center=True, border=Border.CONSTANT, pad_end=False)

    def output_spec(self, spec: Spec) -> Spec:
        framed, rate = framed_spec(spec, self._framing, self.bins, self.time_axis), known_rate(spec, self.sample_rate)
        spread = 2 ** (2 / self.bins_per_octave)
        first_edge = self.min_frequency * (1 + _HANN_BANDWIDTH / 2 * (spread - 1) / (spread + 1))
        most = max(1 + math.floor(self.bins_per_octave * math.log2(rate / 2 / first_edge)), 0)
        if self.bins > most:
            problem = (
                f"{self.bins} bins from {self.min_frequency:.1f} Hz pass the {rate / 2:g} Hz where this audio ends"
            )
            raise SizeError("Bins", problem, fix=f"set Bins to {most} or less, or lower MinFrequency")
        return replace(framed, frame_rate=rate / self.hop, convention=Convention.LIBROSA.value, power=1)

    def apply(self, frame: Array, spec: Spec) -> Array:
        bins = {"fmin": self.min_frequency, "n_bins": self.bins, "bins_per_octave": self.bins_per_octave}
        spectrum = _librosa("cqt", frame[0].T, sr=known_rate(spec, self.sample_rate), hop_length=self.hop, **bins)
        frames = self._framing.count(frame.shape[1])  # librosa's early downsampling can round up to one more.
        return laid_out(np.abs(spectrum[..., :frames]).transpose(2, 0, 1), self.time_axis)
