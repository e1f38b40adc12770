"""The C form of the steps from a mono waveform to a mono waveform."""

import math

import numpy as np

from pipeline.backends.c.frontend.program import Handler, NotExportableError, Program, Stage, border_name, literal
from pipeline.data.transforms.arithmetic import RangeAffine
from pipeline.data.transforms.audio.waveform import Align, FixLength, MixChannels, NormalizeLevel, PreEmphasis, Resample
from pipeline.data.transforms.borders import Border
from pipeline.data.transforms.geometry import PadCrop, Rescale
from pipeline.data.transforms.levels import Norm, Normalize

# A Kaiser-windowed sinc, fitted to the impulse responses of soxr's high-quality setting, which vary a little by ratio.
_REACH, _CUTOFF, _BETA = 102, 0.95686, 14.1
_DENSITY = 24  # Ratios such as 2, 3, 4, 6 and 3/2 then fall on the table's entries and need no interpolation.

_NORMS = {Norm.L1: "LEVEL_L1", Norm.L2: "LEVEL_L2", Norm.LINF: "LEVEL_PEAK"}


def level_arguments(step: NormalizeLevel | Normalize) -> tuple[str, str, str]:
    if isinstance(step, NormalizeLevel):
        return f"LEVEL_{step.method.name}", literal(step.level), literal(0)
    if step.norm is Norm.MIN_MAX:
        low, high = sorted((step.norm_min, step.norm_max))
        return "LEVEL_MIN_MAX", literal(high - low), literal(low)
    return _NORMS[step.norm], literal(step.norm_value), literal(0)


def operations(step: RangeAffine) -> list[tuple[str, tuple[float, ...]]]:
    named = [(operator.name, values) for _, operator, values in step.operations]
    return [*named, ("TRUNCATE", (0.0,))] if step.truncate else named


def _rescale(program: Program, stage: Stage, step: Rescale) -> None:
    if step.keep_aspect_ratio:
        raise NotExportableError("keeps the aspect ratio, which has no C form for a waveform")
    program.link(stage, "rescale", "rescale", step.width)
    program.whole_clip.append(stage.section)
    program.fixes_length, program.stretch = True, None


def _pad(program: Program, stage: Stage, length: int, align: str, border: Border, constant: float) -> None:
    program.link(stage, "pad", "pad", length, f"ALIGN_{align}", border_name(border), literal(constant), "streaming")
    if align != Align.START.name or border is not Border.CONSTANT or program.fixes_length:
        program.whole_clip.append(stage.section)
    if program.stretch and not program.fixes_length:
        program.clip_samples = math.ceil(length * program.stretch)
    program.fixes_length = True


def _fix_length(program: Program, stage: Stage, step: FixLength) -> None:
    if step.seconds and program.stretch is None:
        raise NotExportableError("counts in seconds after a Rescale, whose rate depends on the clip; set Length")
    _pad(program, stage, stage.after.shape[1] or 0, step.align.name, step.border_type, 0)


def _pad_crop(program: Program, stage: Stage, step: PadCrop) -> None:
    constant = step.border_value[0] if step.border_value else 0
    if not step.additive:
        _pad(program, stage, step.width, "CENTER_LATE", step.border, constant)
        return
    length = f"signal->length + {step.width}"
    program.link(stage, "pad", "pad", length, "ALIGN_CENTER_LATE", border_name(step.border), literal(constant), 0)
    program.whole_clip.append(stage.section)
    program.stretch = program.stretch if program.fixes_length else None


def _affine(program: Program, stage: Stage, step: RangeAffine) -> None:
    for name, values in operations(step):
        program.link(stage, "affine", "affine", name, literal(values[0]))


def _normalize(program: Program, stage: Stage, step: NormalizeLevel | Normalize) -> None:
    program.link(stage, "level", "normalize", *level_arguments(step))
    program.whole_clip.append(stage.section)


def _emphasize(program: Program, stage: Stage, step: PreEmphasis) -> None:
    program.link(stage, "emphasis", "emphasize", literal(step.coefficient), int(step.extrapolates))
    program.lookback += math.ceil(2 * (program.stretch or 1))


def _resample(program: Program, stage: Stage, step: Resample) -> None:
    if program.resamples or program.stretch is None:
        raise NotExportableError("follows another change of rate or length, which has no C form")
    places = np.arange(_REACH * _DENSITY + 3) / _DENSITY
    taper = np.i0(_BETA * np.sqrt(np.maximum(1 - (places / _REACH) ** 2, 0))) / np.i0(_BETA)
    values = program.table("sinc_values", _CUTOFF * np.sinc(_CUTOFF * places) * taper)
    sinc = program.constant("sinc_table", "sinc", values, _REACH, _DENSITY)
    cache = "(sample_cache){work->cache, work->cached, sizeof work->cache / sizeof *work->cache}"
    program.link(stage, "resample", "resample", step.sample_rate, f"&{sinc}", cache)
    program.resamples, program.stretch = True, program.rate / step.sample_rate
    program.any_rate = not program.fixes_length
    program.lookback += math.ceil((2 * _REACH + 4) * max(program.stretch, 1))


def _mix(program: Program, stage: Stage, step: MixChannels) -> None:
    if step.weights:
        program.link(stage, "affine", "affine", "MULTIPLIES", literal(step.weights[0]))


WAVE_STEPS: dict[type, Handler] = {
    Rescale: _rescale,
    FixLength: _fix_length,
    PadCrop: _pad_crop,
    RangeAffine: _affine,
    Normalize: _normalize,
    NormalizeLevel: _normalize,
    PreEmphasis: _emphasize,
    Resample: _resample,
    MixChannels: _mix,
}
