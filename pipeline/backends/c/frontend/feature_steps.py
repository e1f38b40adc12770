"""The C form of the steps on (rows, columns, channels) features."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline.backends.c.frontend.band_steps import BAND_STEPS
from pipeline.backends.c.frontend.complex_steps import COMPLEX_STEPS
from pipeline.backends.c.frontend.frame_steps import take_logarithm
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
from pipeline.backends.c.frontend.wave_steps import affine_terms, level_arguments, operations
from pipeline.data.transforms.arithmetic import RangeAffine
from pipeline.data.transforms.audio.common import time_axis_of
from pipeline.data.transforms.audio.deltas import Deltas, Derivative
from pipeline.data.transforms.audio.logarithm import Log, Logarithm
from pipeline.data.transforms.audio.waveform import NormalizeLevel
from pipeline.data.transforms.borders import centred
from pipeline.data.transforms.geometry import PadCrop, Rescale, Reshape
from pipeline.data.transforms.levels import Normalize
from pipeline.recipe.spec import Spec


def _axes(values: Sequence[int], outer: int = 0) -> str:
    """A C `axes` value, with axis 0 or 1 as the outer one."""
    return axes(values[outer], values[1 - outer], values[2])


def _strides(spec: Spec) -> tuple[int, int, int]:
    _, columns, channels = sizes_of(spec)
    return columns * channels, channels, 1


def require_one_peak(stage: Stage, step: Log) -> Logarithm:
    log = step.logarithm(stage.before)
    if log.peak_per_channel and (log.top_db or log.relative_to_peak) and stage.before.shape[2] != 1:
        raise NotExportableError("takes a peak for each channel, which has no C form")
    return log


def require_one_level(stage: Stage, step: NormalizeLevel | Normalize) -> None:
    if isinstance(step, Normalize) and step.per_channel and stage.before.shape[2] != 1:
        raise NotExportableError("normalizes each channel on its own, which has no C form")


def _log(program: Program, stage: Stage, step: Log) -> None:
    take_logarithm(program, stage, require_one_peak(stage, step), size_of(stage.before))


def _affine(program: Program, stage: Stage, step: RangeAffine) -> None:
    if terms := affine_terms(step):
        before, factor, after = terms
        program.real(program.bound + abs(before))  # Room for the sum.
        program.bound = (program.bound + abs(before)) * abs(factor) + abs(after)
        arguments = (program.real(before), program.weight(factor), program.real(after))
        program.on_values("frame/affine", stage, "scale_values", *arguments)
        return
    program.require_float("truncates, or has an operand for each channel")
    for name, values in operations(step):
        operands = (name, program.reals("operands", values), len(values))
        if len(values) == 1 or program.framewise:
            program.on_values("frame/operate", stage, "operate", *operands)
        else:
            program.on_matrix("frame/operate", call(stage, "operate", "{source}", size_of(stage.before), *operands))


def _normalize(program: Program, stage: Stage, step: NormalizeLevel | Normalize) -> None:
    require_one_level(stage, step)
    arguments = ("{source}", size_of(stage.before), *level_arguments(step))
    program.on_matrix("matrix/level", call(stage, "normalize_values", *arguments))
    program.whole_window.append(stage.section)


def _deltas(program: Program, stage: Stage, step: Deltas) -> None:
    time, stacked = time_axis_of(stage.before, step.time_axis), step.stack_axis(stage.before)
    derivatives, sizes = step.derivatives(stage.before), sizes_of(stage.before)
    program.bound *= math.prod(max(np.abs(each.taps).sum(), 1) for each in derivatives)
    extent, source = _axes(sizes, time), f"{{source}}, {_axes(_strides(stage.before), time)}"

    def target(order: int) -> str:
        offset = 0 if stacked is None else order * sizes[stacked] * _strides(stage.after)[stacked]
        return f"{{target}} + {offset}, {_axes(_strides(stage.after), time)}"

    def derive(derivative: Derivative, origin: str, order: int) -> str:
        taps, reach = program.weights("delta_taps", derivative.taps), len(derivative.taps) // 2
        return call(stage, "derive", extent, origin, target(order), taps, reach, int(not derivative.of_previous))

    if stacked is None:
        for derivative in derivatives if derivatives[0].of_previous else derivatives[-1:]:
            program.on_matrix("matrix/deltas", derive(derivative, source, 0), size=size_of(stage.after))
    else:
        lines = [derive(each, target(n) if each.of_previous else source, n + 1) for n, each in enumerate(derivatives)]
        copy = call(stage, "copy_values", extent, source, target(0))
        program.on_matrix("matrix/deltas", copy, *lines, size=size_of(stage.after))
        program.kernels.add("matrix/copy")
    program.whole_window.append(stage.section)


def _pad_crop(program: Program, stage: Stage, step: PadCrop) -> None:
    before, after = sizes_of(stage.before), sizes_of(stage.after)
    corner = (centred(before[axis], after[axis])[0] for axis in (0, 1))
    constants = program.reals("border_values", [*step.border_value, *[0] * after[2]][: after[2]])
    program.bound = max([program.bound, *map(abs, step.border_value)])
    arguments = ("{source}", _axes(before), _axes(after), *corner, program.border(step.border), constants, "{target}")
    program.on_matrix("matrix/pad", call(stage, "pad_features", *arguments), size=size_of(stage.after))
    program.whole_window.append(stage.section)


def _rescale(program: Program, stage: Stage, step: Rescale) -> None:
    arguments = ("{source}", _axes(sizes_of(stage.before)), _axes(sizes_of(stage.after)), "{target}")
    program.on_matrix("matrix/rescale", call(stage, "rescale_features", *arguments), size=size_of(stage.after))
    program.whole_window.append(stage.section)


def _reshape(program: Program, stage: Stage, step: Reshape) -> None:
    """The values keep their order."""
    program.reshaped = True


def to_planes(program: Program, spec: Spec) -> None:
    """Move the channels from last to first."""
    rows, columns, channels = sizes_of(spec)
    if channels > 1 and program.cut:
        _frame_to_planes(program)
    elif channels > 1:
        source, target = _axes(_strides(spec)), _axes((columns, 1, rows * columns))
        statement = call(None, "copy_values", _axes(sizes_of(spec)), "{source}", source, "{target}", target)
        program.on_matrix("matrix/copy", statement, size=size_of(spec))


def _frame_to_planes(program: Program) -> None:
    if program.cut and program.cut.context + program.cut.length > 1:
        raise NotExportableError("the model takes several frames in planes: set Layout=HWC in [sp]")
    extent, target = axes(1, program.width, program.channels), program.spare_frame(program.values)
    strides = (axes(0, program.channels, 1), target, axes(0, 1, program.width))
    program.on_frame("matrix/copy", call(None, "copy_values", extent, program.frame_buffer, *strides))
    program.frame_buffer, program.width, program.channels, program.planes = target, program.values, 1, program.channels


FEATURE_STEPS: dict[type, Handler] = {
    Log: _log,
    RangeAffine: _affine,
    Normalize: _normalize,
    NormalizeLevel: _normalize,
    Deltas: _deltas,
    PadCrop: _pad_crop,
    Rescale: _rescale,
    Reshape: _reshape,
    **BAND_STEPS,
    **COMPLEX_STEPS,
}
