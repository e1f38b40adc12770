"""The complex STFT, and the steps that take complex spectra apart, put them together and mask them."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from pipeline.data.transformation import Combination, Transformation
from pipeline.data.transforms.audio.common import require_frames
from pipeline.data.transforms.audio.spectral import StftKeys
from pipeline.data.transforms.frames import Features
from pipeline.recipe.sections.registry import keys, section
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SectionError, SizeError


class ComplexLayout(StrEnum):
    CHANNELS = "Channels"
    CONCATENATED = "Concatenated"
    INTERLEAVED = "Interleaved"

    def spec(self, real: Features) -> Features:
        """For one complex number in place of each value of `real`."""
        width, channels = real.width, real.shape[2]
        if self is ComplexLayout.CHANNELS:
            return replace(real.with_width(width, channels and 2 * channels), power=None)
        return replace(real.with_width(width and 2 * width, channels), power=None)

    def pack(self, values: Array, spec: Features) -> Array:
        """Complex (frames, bins, channels) as a float32 frame with the time axis of `spec`."""
        axis = {ComplexLayout.CONCATENATED: 1, ComplexLayout.INTERLEAVED: 2, ComplexLayout.CHANNELS: 3}[self]
        parts = np.stack([values.real, values.imag], axis)
        frames, bins, channels = values.shape
        shape = (frames, bins, -1) if self is ComplexLayout.CHANNELS else (frames, -1, channels)
        return np.ascontiguousarray(spec.in_rows(parts.reshape(shape)), np.float32)

    def unpack(self, frame: Array, spec: Features) -> Array:
        rows = spec.in_rows(frame).astype(np.float64)
        if self is ComplexLayout.CONCATENATED:
            real, imaginary = np.split(rows, 2, axis=1)
        elif self is ComplexLayout.INTERLEAVED:
            real, imaginary = rows[:, 0::2], rows[:, 1::2]
        else:
            real, imaginary = rows[..., 0::2], rows[..., 1::2]
        return np.asarray(real + 1j * imaginary)


def complex_layout(spec: Spec, given: ComplexLayout | None = None) -> ComplexLayout | None:
    """How `spec` holds a complex number for each bin of its FFT; None if it does not."""
    if not (isinstance(spec, Features) and spec.origin and spec.origin.fft_length):
        return None
    origin, sizes = spec.origin, (spec.width, spec.shape[2])
    if sizes == (origin.bins, 2 * origin.channels):
        return ComplexLayout.CHANNELS
    if sizes != (2 * origin.bins, origin.channels):
        return None
    layout = ComplexLayout(given or origin.complex_layout or ComplexLayout.CHANNELS)
    if layout is ComplexLayout.CHANNELS:
        problem = f"frames of {spec.width} values hold real and imaginary parts, in an order that nothing states"
        raise SizeError("ComplexLayout", problem, fix="set ComplexLayout to Concatenated or Interleaved")
    return layout


@section("STFTTransformation")
class STFT(StftKeys):
    """A waveform's complex short-time Fourier transform."""

    complex_layout: ComplexLayout = ComplexLayout.CHANNELS
    """Channels makes the real and imaginary parts two channels, which a model may take first or last. The others
    make a frame twice as wide: all real parts and then all imaginary ones, or the two in turn."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.power:
            fix = "remove Power, and follow this step with a MagnitudeTransformation"
            raise SectionError("Power", "a complex spectrum is raised to no power", fix=fix)

    def output_spec(self, spec: Spec) -> Features:
        real = self._features(spec, self.stft().bins, None)
        origin = real.origin and replace(real.origin, complex_layout=self.complex_layout.value)
        return self.complex_layout.spec(replace(real, origin=origin))

    def apply(self, frame: Array, spec: Spec) -> Array:
        return self.complex_layout.pack(self.stft().spectrum(frame).swapaxes(1, 2), self.output_spec(spec))


@keys
class ComplexKeys(Transformation):
    complex_layout: ComplexLayout | None = None
    """Only needed where a model gives both parts in one row, and the STFT before it did not."""

    def layout(self, spec: Spec) -> ComplexLayout:
        if layout := complex_layout(spec, self.complex_layout):
            return layout
        origin = spec.origin if isinstance(spec, Features) else None
        fix = "start from an STFTTransformation"
        if origin and origin.fft_length:
            fix = (
                f"that takes {origin.bins} x 2 values a frame: apply a mask to the STFT step itself with "
                "ApplyMaskTransformation, or give magnitudes their phase with PolarTransformation"
            )
        raise SizeError("Input", f"this step takes a complex spectrum, but its input is {spec}", fix=fix)

    def per_bin(self, spec: Spec) -> Features:
        """The spec of one real value for each complex one."""
        self.layout(spec)
        features = require_frames(spec)
        assert features.origin
        return features.with_width(features.origin.bins, features.origin.channels)

    def values(self, frame: Array, spec: Spec) -> Array:
        """Complex (frames, bins, channels)."""
        return self.layout(spec).unpack(frame, require_frames(spec))


@section("MagnitudeTransformation")
class Magnitude(ComplexKeys):
    """The magnitudes of a complex spectrum."""

    power: Annotated[float, Field(gt=0, le=4)] = 1
    """1 gives magnitudes, 2 power."""

    def output_spec(self, spec: Spec) -> Spec:
        return replace(self.per_bin(spec), power=self.power)

    def apply(self, frame: Array, spec: Spec) -> Array:
        return require_frames(spec).in_rows(np.abs(self.values(frame, spec)) ** self.power).astype(np.float32)


@section("PhaseTransformation")
class Phase(ComplexKeys):
    """The angles of a complex spectrum, from -pi to pi."""

    def output_spec(self, spec: Spec) -> Spec:
        return self.per_bin(spec)

    def apply(self, frame: Array, spec: Spec) -> Array:
        return require_frames(spec).in_rows(np.angle(self.values(frame, spec))).astype(np.float32)


@section("PolarTransformation")
class Polar(Combination):
    """A complex spectrum from `Input=MAGNITUDE,PHASE`, for a model that predicts magnitudes."""

    READS: ClassVar[tuple[str, ...]] = ("magnitude", "phase")

    def combined_spec(self, specs: Sequence[Spec]) -> Features:
        magnitude, phase = in_step(specs)
        if (magnitude.width, magnitude.shape[2]) != (phase.width, phase.shape[2]):
            problem = f"the magnitudes are {magnitude}, but the phases {phase}"
            raise SizeError("Input", problem, fix="give each bin one magnitude and one phase")
        return ComplexLayout.CHANNELS.spec(phase)

    def combine(self, frames: Sequence[Array], specs: Sequence[Spec]) -> Array:
        magnitude, phase = (spec.in_rows(frame) for frame, spec in zip(frames, in_step(specs), strict=True))
        return ComplexLayout.CHANNELS.pack(magnitude * np.exp(1j * phase.astype(np.float64)), self.combined_spec(specs))


@section("ApplyMaskTransformation")
class ApplyMask(ComplexKeys, Combination):
    """Multiply frames by a real or complex mask: `Input=SIGNAL,MASK`.

    A real mask has a gain for each bin, or one for each frame.
    """

    READS: ClassVar[tuple[str, ...]] = ("signal", "mask")

    complex: bool | None = None
    """Whether the mask is complex. Unset: where it has two values a bin. With 0, those scale each part on its own."""

    def is_complex(self, specs: Sequence[Spec]) -> bool:
        signal, mask = specs
        if self.complex is not None:
            return self.complex
        return bool(self._layout_of(signal) and complex_layout(mask, self.complex_layout))

    def combined_spec(self, specs: Sequence[Spec]) -> Spec:
        signal, mask = in_step(specs)
        if self.is_complex(specs):
            self.layout(signal), self.layout(mask)
        elif not self._is_elementwise(signal, mask):
            wanted = self.per_bin(signal) if self._layout_of(signal) else signal
            if mask.width not in (1, wanted.width) or mask.shape[2] not in (1, wanted.shape[2]):
                problem = f"a mask of {mask} cannot scale {signal}, which has {wanted.width} bins"
                fix = "write Input=SIGNAL,MASK; spread gains of bands over the bins with the bands' step and Inverse=1"
                raise SizeError("Input", problem, fix=fix)
        return signal.with_width(signal.width, signal.shape[2])

    def combine(self, frames: Sequence[Array], specs: Sequence[Spec]) -> Array:
        signal, mask = in_step(specs)
        if self.is_complex(specs):
            gains = self.values(frames[1], mask)
        else:
            gains = mask.in_rows(frames[1])
            if self._is_elementwise(signal, mask) or not self._layout_of(signal):
                return signal.in_rows(signal.in_rows(frames[0]) * gains).astype(np.float32)
        return self.layout(signal).pack(self.values(frames[0], signal) * gains, signal)

    def _layout_of(self, signal: Spec) -> ComplexLayout | None:
        return complex_layout(signal, self.complex_layout)

    def _is_elementwise(self, signal: Features, mask: Features) -> bool:
        return (signal.width, signal.shape[2]) == (mask.width, mask.shape[2])


def in_step(specs: Sequence[Spec]) -> list[Features]:
    """`specs`, once it is proved that their frames go together one to one."""
    first, *others = features = [require_frames(spec) for spec in specs]
    for other in others:
        fix = "cut both from one waveform, with the same Hop, frame length and padding"
        if first.frame_rate and other.frame_rate and first.frame_rate != other.frame_rate:
            problem = f"the inputs have {first.frame_rate:g} and {other.frame_rate:g} frames a second"
            raise SizeError("Input", problem, fix=fix)
        if first.frames and other.frames and first.frames != other.frames:
            raise SizeError("Input", f"the inputs have {first.frames} and {other.frames} frames", fix=fix)
    return features
