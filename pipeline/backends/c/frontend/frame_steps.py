"""The C form of the steps that cut a waveform into frames."""

import numpy as np

from pipeline.backends.c.frontend.program import Handler, NotExportableError, Program, Stage, call, literal
from pipeline.data.transforms.audio.common import TimeAxis
from pipeline.data.transforms.audio.logarithm import Logarithm
from pipeline.data.transforms.audio.spectral import MFCC, Frame, MelKeys, MelSpectrogram, Spectrogram, StftKeys
from pipeline.data.transforms.audio.stft import Framing
from pipeline.data.transforms.borders import Border


def _cut(program: Program, stage: Stage, framing: Framing, time_axis: TimeAxis) -> None:
    program.framing, program.frames_in_rows = framing, time_axis is TimeAxis.ROWS
    program.frames, program.width = stage.after.shape[time_axis.axis] or 0, framing.length
    if framing.causal:
        raise NotExportableError("cuts causal frames, which have no C form here")
    if framing.border is Border.WRAP and (framing.center or framing.pad_end):
        program.whole_clip.append(stage.section)


def _frame(program: Program, stage: Stage, step: Frame) -> None:
    _cut(program, stage, step.framing, step.time_axis)


def _spectrogram(program: Program, stage: Stage, step: StftKeys) -> None:
    stft = step.stft()
    _cut(program, stage, stft.framing, step.frames_along)
    angles = -2 * np.pi * np.arange(stft.bins) / stft.fft_length
    turns = program.table("turns", np.stack([np.cos(angles), np.sin(angles)], axis=1))
    window = program.table("window", stft.weights())
    fft = program.constant("fourier", "fft", stft.fft_length, turns, window, stft.framing.length)
    floats = stft.fft_length * (1 + stft.fft_length % 2)
    frame = program.reserve(program.frame_buffer, floats)
    program.on_frame("spectrum", call(stage, "power_spectrum", f"&{fft}", frame, program.spare_frame(floats)))
    program.width = stft.bins
    if stft.power == 1:
        program.on_values("roots", stage, "take_roots")
    elif stft.power != 2:
        program.on_values("exponent", stage, "raise_to", literal(stft.power / 2))


def _mel(program: Program, stage: Stage, step: MelKeys) -> None:
    _spectrogram(program, stage, step)
    bands = step.mel_bank(stage.before).sparse()
    counts = np.diff(bands.starts, append=len(bands.weights))
    spans = program.table("mel_spans", np.stack([bands.bins[bands.starts], counts], axis=1))
    weights, target = program.table("mel_weights", bands.weights), program.spare_frame(len(counts))
    program.on_frame("mel", call(stage, "mel_bands", program.frame_buffer, spans, weights, len(counts), target))
    program.frame_buffer, program.width = target, len(counts)


def take_logarithm(program: Program, stage: Stage, log: Logarithm, count: int) -> None:
    program.on_values(
        "logarithm", stage, "take_logarithm", *map(literal, (log.factor, log.floor, log.offset, log.shift))
    )
    if log.top_db or log.relative_to_peak:
        arguments = ("{source}", count, literal(log.top_db), int(log.relative_to_peak))
        program.on_matrix("peak", call(stage, "refer_to_peak", *arguments))
        program.whole_window.append(stage.section)


def _mfcc(program: Program, stage: Stage, step: MFCC) -> None:
    _mel(program, stage, step)
    take_logarithm(program, stage, step.logarithm(), program.frames * program.width)
    coefficients, bands = step.dct().shape
    dct = (program.table("dct", step.dct()), coefficients, bands)
    if program.matrix_steps:
        statement = call(stage, "cepstra", "{source}", *dct, program.frames, int(program.frames_in_rows), "{target}")
        program.on_matrix("cepstra", statement, size=program.frames * coefficients)
    else:
        target = program.spare_frame(coefficients)
        program.on_frame("cepstra", call(stage, "cepstra", program.frame_buffer, *dct, 1, 1, target))
        program.frame_buffer, program.width = target, coefficients


FRAME_STEPS: dict[type, Handler] = {Frame: _frame, Spectrogram: _spectrogram, MelSpectrogram: _mel, MFCC: _mfcc}
