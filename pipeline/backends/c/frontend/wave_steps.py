"""The C form of the steps from a mono waveform to a mono waveform."""

import math

import numpy as np

from pipeline.backends.c.frontend.program import Handler, NotExportableError, Program, Stage, literal
from pipeline.data.transforms.arithmetic import Clamp, Operator, RangeAffine
from pipeline.data.transforms.audio.waveform import Align, FixLength, MixChannels, NormalizeLevel, PreEmphasis, Resample
from pipeline.data.transforms.borders import Border
from pipeline.data.transforms.geometry import PadCrop, Rescale
from pipeline.data.transforms.levels import Norm, Normalize

# A Kaiser-windowed sinc, fitted to the impulse responses of soxr's high-quality setting, which vary a little by ratio.
_REACH, _CUTOFF, _BETA = 102, 0.95686, 14.1
_DENSITY = 24  # Ratios such as 2, 3, 4, 6 and 3/2 then fall on the table's entries and need no interpolation.

_NORMS = {Norm.L1: "L1", Norm.L2: "L2", Norm.LINF: "PEAK"}


def level_of(step: NormalizeLevel | Normalize) -> tuple[str, float, float]:
    """What is measured, what that becomes, and what is then added."""
    if isinstance(step, NormalizeLevel):
        return step.method.name, step.level, 0
    if step.norm is Norm.MIN_MAX:
        low, high = sorted((step.norm_min, step.norm_max))
        return "MIN_MAX", high - low, low
    return _NORMS[step.norm], step.norm_value, 0


def level_arguments(step: NormalizeLevel | Normalize) -> tuple[str, str, str]:
    kind, level, bottom = level_of(step)
    return f"LEVEL_{kind}", literal(level), literal(bottom)


def affine_terms(step: RangeAffine) -> tuple[float, float, float] | None:
    """The step as `(x + before) * factor + after`; None where it truncates, or has an operand for each channel."""
    before, factor, after, scaled = 0.0, 1.0, 0.0, False
    for _, operator, (value, *others) in step.operations:
        if others or step.truncate:
            return None
        if operator in (Operator.MULTIPLIES, Operator.DIVIDES):
            factor, scaled = factor * value if operator is Operator.MULTIPLIES else factor / value, True
        elif scaled:
            after += value if operator is Operator.PLUS else -value
        else:
            before += value if operator is Operator.PLUS else -value
    return before, factor, after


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
    program.link(
        stage, "pad", "pad", length, f"ALIGN_{align}", program.border(border), program.real(constant), "streaming"
    )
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
    program.link(
        stage, "pad", "pad", length, "ALIGN_CENTER_LATE", program.border(step.border), program.real(constant), 0
    )
    program.whole_clip.append(stage.section)
    program.stretch = program.stretch if program.fixes_length else None


def _affine(program: Program, stage: Stage, step: RangeAffine) -> None:
    if terms := affine_terms(step):
        program.link(stage, "affine", "affine", *map(literal, terms))
        return
    for name, values in operations(step):
        program.link(stage, "operate", "operate_on", name, literal(values[0]))


def _clamp(program: Program, stage: Stage, step: Clamp) -> None:
    program.require_float("clamps the waveform")
    for name, bound in (("AT_LEAST", step.min), ("AT_MOST", step.max)):
        if bound is not None:
            program.link(stage, "operate", "operate_on", name, literal(bound))


def _normalize(program: Program, stage: Stage, step: NormalizeLevel | Normalize) -> None:
    program.link(stage, "level", "normalize", *level_arguments(step))
    program.whole_clip.append(stage.section)


def _emphasize(program: Program, stage: Stage, step: PreEmphasis) -> None:
    program.link(stage, "emphasis", "emphasize", program.weight(step.coefficient), int(step.extrapolates))
    program.bound *= 4 if step.extrapolates else 2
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
        program.link(stage, "affine", "affine", *map(literal, (0, step.weights[0], 0)))


WAVE_STEPS: dict[type, Handler] = {
    Rescale: _rescale,
    FixLength: _fix_length,
    PadCrop: _pad_crop,
    RangeAffine: _affine,
    Clamp: _clamp,
    Normalize: _normalize,
    NormalizeLevel: _normalize,
    PreEmphasis: _emphasize,
    Resample: _resample,
    MixChannels: _mix,
}
