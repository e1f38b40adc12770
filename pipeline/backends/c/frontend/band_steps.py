"""The C form of the steps on each frame's bands."""

import math

import numpy as np

from pipeline.backends.c.frontend.frame_steps import Rows, filter_frames
from pipeline.backends.c.frontend.program import (
    Handler,
    NotExportableError,
    Program,
    Stage,
    axes,
    call,
    size_of,
    sizes_of,
)
from pipeline.data.transforms.arithmetic import Clamp
from pipeline.data.transforms.audio.bands import Bank, ERBBands, FilterBank, NormalizeBands, StackFrames
from pipeline.data.transforms.audio.common import time_axis_of
from pipeline.model.streaming.stream import Framing as Cut

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def _about_the_bands(stage: Stage, time: int) -> tuple[int, int, int]:
    """The features' sizes, with the bands in the middle."""
    rows, columns, channels = sizes_of(stage.before)
    return (rows, columns, channels) if time == 0 else (1, rows, columns * channels)


def _clamp(program: Program, stage: Stage, step: Clamp) -> None:
    largest = program.bound if program.FIXED_POINT else _LARGEST_FLOAT
    low, high = (float(np.clip(each, step.min, step.max)) for each in (-largest, largest))
    program.bound = max(abs(low), abs(high))
    program.on_values("frame/clamp", stage, "clamp_values", program.real(low), program.real(high))


def _bank(program: Program, stage: Stage, step: Bank) -> None:
    sizes = _about_the_bands(stage, time_axis_of(stage.before, None))
    filter_frames(program, stage, "bank", Rows.of(step.matrix(stage.before)), sizes)


def _normalize(program: Program, stage: Stage, step: NormalizeBands) -> None:
    (means, deviations), time = step.operands(stage.before), time_axis_of(stage.before, step.time_axis)
    program.real(program.bound + np.abs(means).max())  # Room for the difference.
    program.bound = ((program.bound + np.abs(means)) / deviations).max()
    tables = (program.reals("means", means), program.weights("per_deviation", 1 / deviations))
    if program.framewise and program.frames_in_rows == (time == 0):
        extent = axes(1, program.width, program.channels)
        program.on_frame("matrix/bands", call(stage, "normalize_bands", program.frame_buffer, extent, *tables))
    else:
        extent = axes(*_about_the_bands(stage, time))
        program.on_matrix("matrix/bands", call(stage, "normalize_bands", "{source}", extent, *tables))


def _stack(program: Program, stage: Stage, step: StackFrames) -> None:
    time = time_axis_of(stage.before, step.time_axis)
    if program.cut:
        _stack_inputs(program, step, time)
        return
    (rows, columns, channels), after = sizes_of(stage.before), sizes_of(stage.after)
    if time == 0:
        extent, strides = after, (step.hop * columns * channels, channels, 1)
        starts = [(0, 0)]
    else:
        extent, strides = (rows, after[1], channels), (columns * channels, step.hop * channels, 1)
        starts = [(n * channels, n * math.prod(extent)) for n in range(step.frames)]
    target = axes(after[1] * channels, channels, 1)
    lines = (
        call(stage, "copy_values", axes(*extent), f"{{source}} + {first}", axes(*strides), f"{{target}} + {to}", target)
        for first, to in starts
    )
    program.on_matrix("matrix/copy", *lines, size=size_of(stage.after))
    program.whole_window.append(stage.section)


def _stack_inputs(program: Program, step: StackFrames, time: int) -> None:
    """A run of frames is then one input of the model."""
    cut = program.cut
    if not (cut and (cut.context, cut.length, cut.hop) == (0, 1, 1) and program.framewise):
        raise NotExportableError("has a C form only where the model takes one run of frames at a time")
    if program.frames_in_rows != (time == 0):
        raise NotExportableError("does not run along the frames' time axis")
    program.cut = Cut(step.frames, step.hop)
    program.frames_in_rows, program.reshaped, program.pads_last_input = True, True, False


BAND_STEPS: dict[type, Handler] = {
    Clamp: _clamp,
    FilterBank: _bank,
    ERBBands: _bank,
    NormalizeBands: _normalize,
    StackFrames: _stack,
}
