"""The C form of the steps that cut a waveform into frames."""

from dataclasses import dataclass

import numpy as np

from pipeline.backends.c.frontend import fft
from pipeline.backends.c.frontend.program import Handler, Program, Stage, axes, call, literal
from pipeline.data.transforms.audio.common import TimeAxis
from pipeline.data.transforms.audio.logarithm import Logarithm
from pipeline.data.transforms.audio.spectral import MFCC, Frame, MelKeys, MelSpectrogram, Spectrogram, StftKeys
from pipeline.data.transforms.audio.stft import Framing
from pipeline.data.transforms.borders import Border
from pipeline.recipe.spec import Array


@dataclass(frozen=True)
class Rows:
    """A matrix without the zeros at the ends of its rows."""

    firsts: Array
    weights: list[Array]

    @classmethod
    def of(cls, matrix: Array) -> "Rows":
        used = [np.flatnonzero(row) if row.any() else np.zeros(1, int) for row in matrix]
        weights = [row[places[0] : places[-1] + 1] for row, places in zip(matrix, used, strict=True)]
        return cls(np.array([places[0] for places in used]), weights)

    @classmethod
    def of_mel(cls, stage: Stage, step: MelKeys) -> "Rows":
        bands = step.mel_bank(stage.before).sparse()
        return cls(bands.bins[bands.starts], np.split(bands.weights, bands.starts[1:]))

    def in_fours(self, inputs: int) -> "Rows":
        """With zeros that round each row up to whole vectors, as far as there are `inputs`."""
        lengths = [min(len(row) + -len(row) % 4, inputs) for row in self.weights]
        firsts = np.minimum(self.firsts, inputs - np.array(lengths))
        rows = zip(self.weights, self.firsts - firsts, lengths, strict=True)
        return Rows(firsts, [np.pad(row, (lead, length - lead - len(row))) for row, lead, length in rows])

    @property
    def spans(self) -> Array:
        return np.stack([self.firsts, [len(row) for row in self.weights]], axis=1)

    @property
    def inputs(self) -> range:
        """Those that some row reads."""
        return range(self.firsts.min(), self.spans.sum(axis=1).max())


def cut(program: Program, stage: Stage, framing: Framing, time_axis: TimeAxis) -> None:
    program.framing, program.frames_in_rows = framing, time_axis is TimeAxis.ROWS
    program.frames, program.width = stage.after.shape[time_axis.axis] or 0, framing.length
    if framing.border is Border.WRAP and (framing.offset < 0 or framing.pad_end):
        program.whole_clip.append(stage.section)


def begin_spectrum(program: Program, stage: Stage, step: StftKeys, window: Array, lead: int = 0) -> tuple[str, ...]:
    """Cuts frames for an FFT. Gives that, and its two buffers."""
    stft = step.stft()
    cut(program, stage, stft.framing, step.frames_along)
    program.width, size = stft.bins, fft.buffer_size(stft.fft_length)
    transform = fft.fourier(program, stft.fft_length, window, lead, len(window))
    return transform, program.reserve(program.frame_buffer, size), program.spare_frame(size)


def raise_powers(program: Program, stage: Stage, values: str, count: int, exponent: float) -> None:
    """From squared magnitudes to magnitudes to the power of `exponent`."""
    if exponent == 1:
        program.on_frame("frame/roots", call(stage, "take_roots", values, count))
    elif exponent != 2:
        program.on_frame("frame/exponent", call(stage, "raise_to", values, count, literal(exponent / 2)))


def filter_frames(program: Program, stage: Stage, name: str, rows: Rows, sizes: tuple[int, int, int]) -> None:
    """Multiplies by a matrix, along the middle one of the features' `sizes`."""
    spans, weights = program.table(f"{name}_spans", rows.spans), program.weights(name, np.concatenate(rows.weights))
    count = len(rows.weights)
    program.bound *= max(np.abs(row).sum() for row in rows.weights)
    if program.framewise and program.channels == 1:
        target = program.spare_frame(count)
        program.on_frame("frame/bank", call(stage, "filter_frame", program.frame_buffer, spans, weights, count, target))
        program.frame_buffer, program.width = target, count
    elif program.framewise:
        extent, target = axes(1, program.width, program.channels), program.spare_frame(count * program.channels)
        arguments = (program.frame_buffer, extent, spans, weights, count, target)
        program.on_frame("matrix/bank", call(stage, "filter_features", *arguments))
        program.frame_buffer, program.width = target, count
    else:
        statement = call(stage, "filter_features", "{source}", axes(*sizes), spans, weights, count, "{target}")
        program.on_matrix("matrix/bank", statement, size=sizes[0] * count * sizes[2])


def refer_to_peak(program: Program, stage: Stage, log: Logarithm, count: int) -> None:
    if log.top_db or log.relative_to_peak:
        program.bound = 2 * program.bound + log.top_db
        arguments = ("{source}", count, program.real(log.top_db), int(log.relative_to_peak))
        program.on_matrix("matrix/peak", call(stage, "refer_to_peak", *arguments))
        program.whole_window.append(stage.section)


def take_logarithm(program: Program, stage: Stage, log: Logarithm, count: int) -> None:
    arguments = map(literal, (log.factor, log.floor, log.offset, log.shift))
    program.on_values("frame/logarithm", stage, "take_logarithm", *arguments)
    refer_to_peak(program, stage, log, count)


def take_cepstra(program: Program, stage: Stage, step: MFCC) -> None:
    frames, bands = program.frames, program.width
    sizes = (frames, bands, 1) if program.frames_in_rows else (1, bands, frames)
    filter_frames(program, stage, "dct", Rows.of(step.dct()), sizes)


def _frame(program: Program, stage: Stage, step: Frame) -> None:
    cut(program, stage, step.framing, step.time_axis)


def _spectrogram(program: Program, stage: Stage, step: StftKeys, used: range | None = None) -> None:
    stft = step.stft()
    bins = used or range(stft.bins)
    transform, frame, spare = begin_spectrum(program, stage, step, stft.weights())
    program.on_frame("fft/power", call(stage, "power_spectrum", transform, bins.start, len(bins), frame, spare))
    raise_powers(program, stage, f"{frame} + {bins.start}", len(bins), stft.power)


def _mel(program: Program, stage: Stage, step: MelKeys) -> None:
    rows = Rows.of_mel(stage, step).in_fours(step.stft().bins)
    _spectrogram(program, stage, step, rows.inputs)
    filter_frames(program, stage, "mel", rows, (1, program.width, 1))


def _mfcc(program: Program, stage: Stage, step: MFCC) -> None:
    _mel(program, stage, step)
    take_logarithm(program, stage, step.logarithm(), program.frames * program.width)
    take_cepstra(program, stage, step)


FRAME_STEPS: dict[type, Handler] = {Frame: _frame, Spectrogram: _spectrogram, MelSpectrogram: _mel, MFCC: _mfcc}
