"""Steps from a waveform to frames: of samples, spectra, mel bands or cepstra."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.audio.common import Convention, Rate, TimeAxis, chosen, known_rate, require_waveform
from pipeline.data.transforms.audio.conventions import DEFAULTS, Defaults
from pipeline.data.transforms.audio.logarithm import Logarithm, LogKeys, LogScale
from pipeline.data.transforms.audio.mel import DctNorm, MelBank, MelNorm, MelScale, Triangles, dct_matrix
from pipeline.data.transforms.audio.stft import Framing, Normalization, Stft
from pipeline.data.transforms.borders import Border
from pipeline.data.transforms.frames import Features, NonNegative, Origin, Positive, Size, resized
from pipeline.data.transforms.windows import Window
from pipeline.recipe.sections.registry import keys, section
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SectionError, SizeError

FrameSize = Annotated[int, Field(gt=0, le=2**20)]
BandCount = Annotated[int, Field(gt=0, le=4096)]


def framed_spec(spec: Spec, framing: Framing, width: int, time_axis: TimeAxis) -> Features:
    """The spec of frames of `width` values that are cut from the waveform `spec`."""
    require_waveform(spec)
    _, samples, channels = spec.shape
    frames = samples and framing.count(samples)
    resized(spec, (frames, max(framing.span, width), channels), "Hop")  # The frames themselves must fit in memory.
    shape = (frames, width, channels) if time_axis is TimeAxis.ROWS else (width, frames, channels)
    frame_rate = spec.sample_rate and spec.sample_rate / framing.hop
    origin = Origin(spec.sample_rate, samples, channels or 1, framing.hop, framing.length, framing.offset)
    return Features(shape, layout=spec.layout, time_axis=time_axis.axis, frame_rate=frame_rate, origin=origin)


def laid_out(values: Array, time_axis: TimeAxis) -> Array:
    """(frames, channels, width) as a float32 frame."""
    return np.ascontiguousarray(values.transpose((0, 2, 1) if time_axis is TimeAxis.ROWS else (2, 0, 1)), np.float32)


@section("FrameTransformation")
class Frame(Transformation):
    """Cut a waveform into overlapping frames."""

    frame_length: FrameSize
    """Samples in a frame."""
    hop: Size
    """Samples from the start of one frame to the start of the next."""
    pad_end: bool = False
    """Fill out the last frames with zeros instead of dropping them."""
    causal: bool = False
    """Cut frames as a device does: the first ends after Hop samples, and zeros flush the last sample through."""
    time_axis: TimeAxis = TimeAxis.ROWS
    """Rows gives frames x samples, as TensorFlow does; Columns gives samples x frames, as librosa does."""

    @property
    def framing(self) -> Framing:
        length = self.frame_length
        return Framing(length, self.hop, length, False, Border.CONSTANT, self.pad_end, self.causal)

    def output_spec(self, spec: Spec) -> Spec:
        return framed_spec(spec, self.framing, self.frame_length, self.time_axis)

    def apply(self, frame: Array, spec: Spec) -> Array:
        return laid_out(self.framing.cut(frame), self.time_axis)


@keys
class StftKeys(Transformation):
    convention: Convention = Convention.LIBROSA
    """The library whose defaults fill every key that is not set."""
    sample_rate: Rate | None = None
    """The rate that the input must have, or has where its data carries none. It does not resample."""
    fft_length: FrameSize | None = None
    """Points of the FFT. librosa: 2048. torchaudio: 400. TensorFlow: FrameLength, up to a power of two."""
    frame_length: FrameSize | None = None
    """Samples under the window. TensorFlow: required. The others: FftLength."""
    hop: Size | None = None
    """Samples between frames. librosa: a quarter frame, or 512 for bands. torchaudio: half. TensorFlow: required."""
    window: Window = Window.HANN
    """The window's shape."""
    window_parameter: Annotated[float, Field(gt=0, le=700)] | None = None
    """Gaussian's sigma (0.4), Blackman's alpha (0.16) or Kaiser's beta (5)."""
    periodic: bool = True
    """0 gives the symmetric window."""
    centered_window: bool | None = None
    """Frames span FftLength samples with the window in their middle, not FrameLength. On, except for TensorFlow."""
    center: bool | None = None
    """Pad both ends, so that frame t is centred on sample t x Hop. On, except for TensorFlow."""
    border_type: Border | None = None
    """What padding is made of. torchaudio: MinusOneReflectBorder. The others: ConstantBorder, which is zeros."""
    pad_end: bool = False
    """Pad the last frames instead of dropping them, as TensorFlow's `pad_end` does."""
    causal: bool = False
    """Cut frames as a device does: the first ends after Hop samples, and zeros flush the last sample through."""
    normalization: Normalization = "None"
    """Divide the spectrum by the root of the window's energy or of FftLength, as torchaudio's `normalized` does."""
    power: Annotated[float, Field(gt=0, le=4)] | None = None
    """1 gives magnitudes, 2 power. TensorFlow: 1. torchaudio: 2. librosa: 1, or 2 for bands."""
    time_axis: TimeAxis | None = None
    """TensorFlow: Rows, which gives frames x features. The others: Columns."""

    def __post_init__(self) -> None:
        stft = self.stft()
        if stft.framing.length > stft.fft_length:
            problem = f"a frame of {stft.framing.length} samples does not fit in an FFT of {stft.fft_length}"
            raise SectionError("FrameLength", problem, fix=f"set FftLength to {stft.framing.length} or more")
        if self.causal and self.center:
            raise SectionError("Causal", "Causal and Center each say where frames lie", fix="keep one of them")
        if self.pad_end and stft.framing.center:
            raise SectionError("PadEnd", "PadEnd and Center both pad the end", fix="set Center=0, or remove PadEnd")

    @property
    def defaults(self) -> Defaults:
        return DEFAULTS[self.convention]

    @property
    def frames_along(self) -> TimeAxis:
        return self.time_axis or self.defaults.time_axis

    def _default_hop_and_power(self) -> tuple[int | None, float]:
        return None, self.defaults.power

    def _required(self, key: str, value: int | None) -> int:
        if value is None:
            raise SectionError(
                "Convention", f"{self.convention} has no default for {key}", fix=f"set {key}, in samples"
            )
        return value

    def stft(self) -> Stft:
        defaults = self.defaults
        default_length = defaults.fft_length and (self.fft_length or defaults.fft_length)
        length = self._required("FrameLength", self.frame_length or default_length)
        fft_length = self.fft_length or defaults.fft_length or 1 << (length - 1).bit_length()
        hop, power = self._default_hop_and_power()
        fraction = defaults.hops_per_frame and max(length // defaults.hops_per_frame, 1)
        framing = Framing(
            length=length,
            hop=self._required("Hop", self.hop or hop or fraction),
            span=fft_length if chosen(self.centered_window, defaults.centered_window) else length,
            center=chosen(self.center, defaults.center and not self.causal),
            border=self.border_type or (Border.CONSTANT if self.causal else defaults.border),
            pad_end=self.pad_end,
            causal=self.causal,
        )
        shape = (self.window, self.periodic, self.window_parameter)
        return Stft(framing, fft_length, *shape, self.normalization, self.power or power)

    def _features(self, spec: Spec, width: int, power: float | None) -> Features:
        stft = self.stft()
        framed_spec(spec, stft.framing, stft.fft_length, self.frames_along)
        framed = framed_spec(spec, stft.framing, width, self.frames_along)
        rate = known_rate(spec, self.sample_rate) if self.sample_rate else spec.sample_rate
        assert framed.origin
        origin = replace(
            framed.origin,
            sample_rate=rate,
            fft_length=stft.fft_length,
            lead=stft.lead,
            window=stft.window.value,
            periodic=stft.periodic,
            window_parameter=stft.window_parameter,
            gain=1 / stft.divisor,
            centered=stft.framing.center,
        )
        frame_rate = rate and rate / stft.framing.hop
        return replace(framed, frame_rate=frame_rate, convention=self.convention.value, power=power, origin=origin)


@section("SpectrogramTransformation")
class Spectrogram(StftKeys):
    """The magnitudes or power of a waveform's short-time Fourier transform."""

    def output_spec(self, spec: Spec) -> Spec:
        stft = self.stft()
        return self._features(spec, stft.bins, stft.power)

    def apply(self, frame: Array, spec: Spec) -> Array:
        return laid_out(self.stft()(frame), self.frames_along)


@keys
class BandKeys(StftKeys):
    def _default_hop_and_power(self) -> tuple[int | None, float]:
        return self.defaults.mel_hop, self.defaults.mel_power


@keys
class MelKeys(BandKeys):
    bands: BandCount | None = None
    """Mel bands. TensorFlow: 20. The others: 128."""
    min_frequency: NonNegative | None = None
    """The first band's lower edge, in Hz. TensorFlow: 125. The others: 0."""
    max_frequency: Positive | None = None
    """The last band's upper edge, in Hz. TensorFlow: 3800. The others: half the sample rate."""
    mel_scale: MelScale | None = None
    """librosa: Slaney. The others: HTK."""
    mel_norm: MelNorm | None = None
    """Slaney gives each triangle an area of 1, as librosa does. The others: None, a height of 1."""
    triangles: Triangles | None = None
    """The axis on which the triangles' sides are straight. TensorFlow: Mels. The others: Hertz."""

    def mel_bank(self, spec: Spec) -> MelBank:
        require_waveform(spec)
        defaults, stft, rate = self.defaults, self.stft(), known_rate(spec, self.sample_rate)
        # torchaudio spreads its bins up to a whole number of hertz, even where the FFT's last one is elsewhere.
        rounds = self.convention is Convention.TORCHAUDIO
        nyquist = rate // 2 if rounds else rate / 2
        true_width = self.convention is Convention.LIBROSA or stft.bins == 1
        low, high = chosen(self.min_frequency, defaults.low), self.max_frequency or defaults.high or nyquist
        if not low < high:
            problem = f"the bands start at {low:g} Hz, but end at {high:g} Hz"
            raise SizeError("MinFrequency", problem, fix="set MinFrequency below MaxFrequency")
        return MelBank(
            bands=self.bands or defaults.bands,
            low=low,
            high=high,
            scale=self.mel_scale or defaults.mel_scale,
            norm=self.mel_norm or defaults.mel_norm,
            triangles=self.triangles or defaults.triangles,
            bins=stft.bins,
            bin_width=rate / stft.fft_length if true_width else nyquist / (stft.bins - 1),
        )

    def notices(self, spec: Spec) -> list[str]:
        bank, nyquist = self.mel_bank(spec), known_rate(spec, self.sample_rate) / 2
        if bank.high > nyquist:
            return [f"the mel bands reach {bank.high:g} Hz, but this audio ends at {nyquist:g} Hz; check its rate"]
        if empty := bank.sparse().empty:
            return [f"{empty} of {bank.bands} mel bands cover no FFT bin and stay 0; check Bands and FftLength"]
        return []


@section("MelSpectrogramTransformation")
class MelSpectrogram(MelKeys):
    """A waveform's spectrogram, summed into mel bands. Follow it with LogTransformation for log-mel features."""

    def output_spec(self, spec: Spec) -> Spec:
        return self._features(spec, self.mel_bank(spec).bands, self.stft().power)

    def apply(self, frame: Array, spec: Spec) -> Array:
        return laid_out(self.mel_bank(spec)(self.stft()(frame)), self.frames_along)


@section("MFCCTransformation")
class MFCC(LogKeys, MelKeys):
    """A waveform's mel-frequency cepstral coefficients: spectrogram, mel bands, logarithm and DCT-II."""

    coefficients: BandCount | None = None
    """Coefficients kept. librosa: 20. TensorFlow: 13. torchaudio: 40."""
    dct_norm: DctNorm | None = None
    """TensorFlow: HTK, which scales the first coefficient like the rest. The others: Orthonormal."""
    lifter: NonNegative = 0
    """librosa's `lifter`: coefficient n is multiplied by 1 + Lifter / 2 x sin(pi (n + 1) / Lifter). 0 is off."""

    def logarithm(self) -> Logarithm:
        return self._logarithm(self.convention, LogScale.POWER_DB, self.defaults.mfcc_top_db)

    def dct(self) -> Array:
        bands = self.bands or self.defaults.bands
        coefficients = self.coefficients or min(self.defaults.coefficients, bands)
        if coefficients > bands:
            problem = f"{bands} mel bands cannot give {coefficients} coefficients"
            raise SizeError("Coefficients", problem, fix=f"set Coefficients to {bands} or less, or raise Bands")
        return dct_matrix(coefficients, bands, self.dct_norm or self.defaults.dct_norm, self.lifter)

    def output_spec(self, spec: Spec) -> Spec:
        self.mel_bank(spec)
        self.logarithm()
        return self._features(spec, len(self.dct()), None)

    def apply(self, frame: Array, spec: Spec) -> Array:
        log_mel = self.logarithm()(self.mel_bank(spec)(self.stft()(frame)), channel_axis=1)
        return laid_out(np.einsum("tcb,kb->tck", np.ascontiguousarray(log_mel), self.dct()), self.frames_along)
