"""Steps from frames back to a waveform, which is aligned with the one that they were cut from."""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.audio.common import require_frames
from pipeline.data.transforms.audio.complex_steps import ComplexKeys
from pipeline.data.transforms.frames import Features, Origin, Size, resized
from pipeline.data.transforms.windows import Window, window
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SizeError

_LEAST_COVER = 1e-8
"""Below this share of the windows' largest overlap, a sample counts as lost."""


@dataclass(frozen=True)
class Synthesis:
    """Frame `t` times `weights` is added from sample `t * hop + offset` on."""

    weights: Array
    hop: int
    offset: int
    samples: int | None = None
    """The result's length; without one it ends with the last frame."""

    def length(self, frames: int | None) -> int | None:
        return self.samples or (frames and max(1, (frames - 1) * self.hop + len(self.weights) + self.offset))

    def __call__(self, frames: Array) -> Array:
        """(frames, samples, channels) to (samples, channels)."""
        count, width, channels = frames.shape
        hops = -(-width // self.hop)
        weighted = np.pad(frames * self.weights[:, None], ((0, 0), (0, hops * self.hop - width), (0, 0)))
        total = np.zeros((count + hops - 1, self.hop, channels))
        for hop, part in enumerate(np.split(weighted, hops, axis=1)):
            total[hop : hop + count] += part
        length = self.length(count) or 0
        padded = np.pad(total.reshape(-1, channels), ((max(self.offset, 0), length), (0, 0)))
        return padded[max(-self.offset, 0) :][:length]


def _normalized(weights: Array, analysis: Array, hop: int) -> Array:
    """`weights` over what both windows add up to at each sample, once all of its frames have come."""
    phases = np.arange(len(weights)) % hop
    cover = np.bincount(phases, weights * analysis, minlength=hop)
    if cover.min() <= _LEAST_COVER * cover.max():
        problem = f"windows of {len(weights)} samples, {hop} apart, leave samples out, so no waveform can be rebuilt"
        raise SizeError("", problem, fix=f"set Hop to {max(len(weights) // 2, 1)} or less where the frames are cut")
    return np.asarray(weights / cover[phases])


def _origin(spec: Spec) -> Origin:
    origin = require_frames(spec).origin
    if origin is None:
        fix = "cut the frames in the recipe, with a Frame or STFT step"
        raise SizeError("", f"nothing says where the frames of {spec} lie in a waveform", fix=fix)
    return origin


def _analysis(origin: Origin) -> Array:
    shape = window(Window(origin.window), origin.length, periodic=origin.periodic, parameter=origin.window_parameter)
    return shape * origin.gain


def _waveform(frames: Features, synthesis: Synthesis, channels: int | None) -> Spec:
    origin = _origin(frames)
    rate = origin.sample_rate and origin.sample_rate * synthesis.hop / origin.hop
    shape = (1, synthesis.length(frames.frames), channels)
    return resized(Spec(shape, sample_rate=rate, layout=frames.layout), shape)


def _inverse_fft(values: Array, origin: Origin) -> Array:
    return np.fft.irfft(values, origin.fft_length, axis=1)[:, origin.lead : origin.lead + origin.length]


@section("InverseFFTTransformation")
class InverseFFT(ComplexKeys):
    """Each frame of a complex spectrum as samples again, still windowed, and not yet overlapped."""

    def output_spec(self, spec: Spec) -> Spec:
        origin = _origin(bins := self.per_bin(spec))
        return replace(bins.with_width(origin.length, origin.channels), origin=replace(origin, fft_length=0))

    def apply(self, frame: Array, spec: Spec) -> Array:
        return require_frames(spec).in_rows(_inverse_fft(self.values(frame, spec), _origin(spec))).astype(np.float32)


@section("OverlapAddTransformation")
class OverlapAdd(Transformation):
    """Add frames of samples up into a waveform, each at the place that it was cut from."""

    hop: Size | None = None
    """Samples between frames, for a model that changes the sample rate. Unset: as the frames were cut."""
    window: Window = Window.RECTANGULAR
    """What each frame is multiplied by first."""
    normalize: bool = False
    """Divide by the overlap of this window and of the one that the frames were cut with."""

    def synthesis(self, spec: Spec) -> Synthesis:
        origin, width = _origin(spec), require_frames(spec).width
        hop = self.hop or origin.hop
        if origin.fft_length and width in (origin.bins, 2 * origin.bins) and width != origin.length:
            problem = f"this step adds up frames of samples, but its input of {spec} is a spectrum"
            raise SizeError("", problem, fix="use InverseSTFTTransformation")
        if not width or width * origin.hop != origin.length * hop:
            problem = f"frames of {origin.length} samples were cut, {origin.hop} apart, but these have {width}"
            fix = "read a tensor that has a value for each sample of a frame; if the model resamples, set Hop"
            raise SizeError("Hop", problem, fix=fix)
        weights = window(self.window, width, periodic=origin.periodic)
        if self.normalize:
            weights = _normalized(weights, _analysis(replace(origin, length=width)), hop)
        samples = origin.samples and origin.samples * hop // origin.hop
        return Synthesis(weights, hop, origin.offset * hop // origin.hop, samples)

    def output_spec(self, spec: Spec) -> Spec:
        return _waveform(require_frames(spec), self.synthesis(spec), spec.shape[2])

    def apply(self, frame: Array, spec: Spec) -> Array:
        return self.synthesis(spec)(require_frames(spec).in_rows(frame))[None].astype(np.float32)


@section("InverseSTFTTransformation")
class InverseSTFT(ComplexKeys):
    """A complex spectrum as a waveform. Its sizes, rate and delay are those of the STFT that it comes from."""

    window: Window | None = None
    """What each frame is multiplied by before they are added up. Unset: the STFT's."""

    def synthesis(self, spec: Spec) -> Synthesis:
        self.layout(spec)
        origin = _origin(spec)
        weights = _normalized(self._window(origin), _analysis(origin), origin.hop)
        return Synthesis(weights, origin.hop, origin.offset, origin.samples)

    def output_spec(self, spec: Spec) -> Spec:
        return _waveform(require_frames(spec), self.synthesis(spec), _origin(spec).channels)

    def apply(self, frame: Array, spec: Spec) -> Array:
        origin, synthesis = _origin(spec), self.synthesis(spec)
        frames = _inverse_fft(self.values(frame, spec), origin)
        if not origin.centered:
            return synthesis(frames)[None].astype(np.float32)
        # Centred frames overlap less at both ends, which librosa and torch make up for.
        plain = replace(synthesis, weights=self._window(origin))
        cover = plain(np.broadcast_to(_analysis(origin)[:, None], (len(frames), origin.length, 1)))
        return (plain(frames) / np.where(cover > _LEAST_COVER * cover.max(), cover, np.inf))[None].astype(np.float32)

    def _window(self, origin: Origin) -> Array:
        if self.window in (None, origin.window):
            return _analysis(replace(origin, gain=1))
        return window(self.window, origin.length, periodic=origin.periodic)
