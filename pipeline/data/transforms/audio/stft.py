"""Frames and their spectra, with every setting decided."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pipeline.data.transforms.borders import Border, pad_crop
from pipeline.data.transforms.windows import Window, window
from pipeline.recipe.spec import Array
from pipeline.support.errors import SizeError

Normalization = Literal["None", "Window", "FftLength"]


@dataclass(frozen=True)
class Framing:
    """Where frames lie. Each takes up `span` samples, of which the middle `length` are kept."""

    length: int
    hop: int
    span: int
    center: bool
    border: Border
    pad_end: bool
    causal: bool = False
    """Whether frames are a device's: the first ends after one hop, and the last is the last to hold any sample."""

    @property
    def padding(self) -> int:
        """Samples added at each end, so that the first frame is centred on the first sample."""
        return self.span // 2 if self.center else 0

    @property
    def offset(self) -> int:
        """The index of the first frame's first sample."""
        return self.hop - self.length if self.causal else (self.span - self.length) // 2 - self.padding

    def count(self, samples: int) -> int:
        if self.causal:
            return max(1, -(-(samples - self.offset) // self.hop))
        if self.pad_end:
            return -(-samples // self.hop)
        if samples + 2 * self.padding < self.span:
            problem = f"a frame of {self.span} samples does not fit in a clip of {samples}"
            fix = f"use frames of {samples} samples or fewer, or pad the clip with FixLengthTransformation"
            raise SizeError("FrameLength" if self.span == self.length else "FftLength", problem, fix=fix)
        return 1 + (samples + 2 * self.padding - self.span) // self.hop

    def cut(self, waveform: Array) -> Array:
        """(1, samples, channels) to a (frames, channels, length) view."""
        samples = waveform.shape[1]
        end = self.offset + (self.count(samples) - 1) * self.hop + self.length
        padded = pad_crop(waveform, (0, 0), (-self.offset, end - samples), self.border)[0]
        return sliding_window_view(padded, self.length, axis=0)[:: self.hop]


@dataclass(frozen=True)
class Stft:
    framing: Framing
    fft_length: int
    window: Window
    periodic: bool
    window_parameter: float | None
    normalization: Normalization
    power: float

    @property
    def bins(self) -> int:
        return self.fft_length // 2 + 1

    @property
    def lead(self) -> int:
        """Zeros before the frame in the FFT."""
        return (self.framing.span - self.framing.length) // 2

    @property
    def divisor(self) -> float:
        values = self._window()
        energy = {"None": 1, "Window": np.sum(values * values), "FftLength": self.fft_length}[self.normalization]
        return float(np.sqrt(energy or 1))

    def weights(self) -> Array:
        """The window, with the normalization folded in."""
        return self._window() / self.divisor

    def _window(self) -> Array:
        return window(self.window, self.framing.length, periodic=self.periodic, parameter=self.window_parameter)

    def spectrum(self, waveform: Array) -> Array:
        """(frames, channels, bins) in complex128."""
        frames = np.pad(self.framing.cut(waveform) * self.weights(), ((0, 0), (0, 0), (self.lead, 0)))
        return np.fft.rfft(frames, self.fft_length)

    def __call__(self, waveform: Array) -> Array:
        """(frames, channels, bins) in float64. A frame's place among the FFT's zeros changes no magnitude."""
        spectrum = np.fft.rfft(self.framing.cut(waveform) * self.weights(), self.fft_length)
        energy = spectrum.real**2 + spectrum.imag**2
        return energy if self.power == 2 else np.asarray(energy ** (self.power / 2))
