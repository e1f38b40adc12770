"""Turns as many of a recipe's last steps as possible into a program."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pipeline.backends.base import FrontEnd
from pipeline.backends.c.frontend.band_steps import BAND_STEPS
from pipeline.backends.c.frontend.complex_steps import COMPLEX_FRAME_STEPS, COMPLEX_STEPS
from pipeline.backends.c.frontend.feature_steps import FEATURE_STEPS, to_planes
from pipeline.backends.c.frontend.fixed_point import (
    FIXED_FEATURE_STEPS,
    FIXED_FRAME_STEPS,
    FIXED_WAVE_STEPS,
    FixedProgram,
)
from pipeline.backends.c.frontend.frame_steps import FRAME_STEPS
from pipeline.backends.c.frontend.program import Handler, NotExportableError, Program, Stage
from pipeline.backends.c.frontend.wave_steps import WAVE_STEPS
from pipeline.data.transforms.arithmetic import RangeAffine
from pipeline.data.transforms.audio.logarithm import Log
from pipeline.data.transforms.audio.spectral import StftKeys
from pipeline.data.transforms.audio.waveform import MixChannels, Resample
from pipeline.data.transforms.frames import Features
from pipeline.model.streaming.stream import Framing as Cut
from pipeline.recipe.spec import Spec

FRAME_BY_FRAME = (Log, RangeAffine, *BAND_STEPS, *COMPLEX_STEPS)


class _Steps(NamedTuple):
    waves: Mapping[type, Handler]
    frames: Mapping[type, Handler]
    features: Mapping[type, Handler]


_FLOAT = _Steps(WAVE_STEPS, FRAME_STEPS | COMPLEX_FRAME_STEPS, FEATURE_STEPS)
_FIXED_POINT = _Steps(FIXED_WAVE_STEPS, FIXED_FRAME_STEPS, FIXED_FEATURE_STEPS)


@dataclass(frozen=True)
class Lowered:
    program: Program | None
    left_out: tuple[Stage, ...]
    """The first steps, which are the caller's to do."""
    exported: tuple[Stage, ...] = ()
    reason: str = ""
    """Why the last of `left_out` is."""
    mixes: bool = False
    """Whether the recipe starts by averaging the channels, as the caller must."""
    in_float: str = ""
    """Why the program is not in fixed point, where that was wanted."""


def stages_of(front_end: FrontEnd) -> list[Stage]:
    stages, spec = [], front_end.source
    for section, step in front_end.steps:
        stages.append(Stage(section, step, spec, step.output_spec(spec)))
        spec = stages[-1].after
    return stages


def is_audio(front_end: FrontEnd) -> bool:
    return bool(front_end.source.sample_rate) or any(isinstance(s, Resample | StftKeys) for _, s in front_end.steps)


def lower(front_end: FrontEnd, *, fixed_point: bool = False) -> Lowered:
    """With `fixed_point`, the program is in fixed point if all that is exported has that form."""
    stages = stages_of(front_end)
    mixes = bool(stages) and isinstance(stages[0].step, MixChannels) and not stages[0].step.weights
    reason = ""
    for first in range(int(mixes), max(len(stages), int(mixes) + 1)):
        source = stages[first - 1].after if first else front_end.source
        if not is_mono_waveform(source):
            reason = reason or f"the audio is {source}, and the C front end takes one channel"
            continue
        whole = first == int(mixes)
        fill = partial(_fill, source=source, stages=stages[first:], front_end=front_end, whole=whole)
        try:
            program = fill(Program(_rate(source, stages[first:]), front_end.framing), _FLOAT)
        except NotExportableError as error:
            reason = str(error)
            continue
        program, in_float = _in_fixed_point(program, fill, front_end.framing) if fixed_point else (program, "")
        if whole:
            return Lowered(program, (), tuple(stages), mixes=mixes, in_float=in_float)
        return Lowered(program, tuple(stages[:first]), tuple(stages[first:]), reason, in_float=in_float)
    return Lowered(None, tuple(stages), reason=reason)


def _in_fixed_point(program: Program, fill: Callable[..., Program], cut: Cut | None) -> tuple[Program, str]:
    try:
        fill(bounds := FixedProgram(program.rate, cut), _FIXED_POINT)
        return fill(FixedProgram(program.rate, cut, point=bounds.best_point()), _FIXED_POINT), ""
    except NotExportableError as error:
        return program, str(error)


def is_mono_waveform(spec: Spec) -> bool:
    return not isinstance(spec, Features) and spec.shape[0] == spec.shape[2] == 1 and spec.dtype.startswith("float")


def _fill(
    program: Program, steps: _Steps, *, source: Spec, stages: Sequence[Stage], front_end: FrontEnd, whole: bool
) -> Program:
    remaining, spec = list(stages), source
    program.start(front_end.sample_scale if whole else 1)
    if not whole:
        program.require_float("the caller's own steps come first")
    while remaining and type(remaining[0].step) in steps.waves and is_mono_waveform(remaining[0].after):
        spec = handle(program, remaining.pop(0), steps.waves).after
    program.frames = spec.shape[1] or 0
    if remaining and type(remaining[0].step) in steps.frames:
        spec = handle(program, remaining.pop(0), steps.frames).after
    (_along_a_recording if program.cut else _on_a_clip)(program, remaining, steps.features)
    program.settle(None)
    if not front_end.channels_last:
        to_planes(program, remaining[-1].after if remaining else spec)
    program.reserve("work->frame0", program.framing.length * program.batch)
    return program


def _on_a_clip(program: Program, stages: Sequence[Stage], handlers: Mapping[type, Handler]) -> None:
    for stage in stages:
        # A step with no C form is a better reason to give than the open length that it may cause.
        handle(program, stage, handlers if program.frames else dict.fromkeys(handlers, _skip))
    if not program.frames:
        raise NotExportableError("the clips' length is open: add FixLengthTransformation before any framing")


def _along_a_recording(program: Program, stages: Sequence[Stage], handlers: Mapping[type, Handler]) -> None:
    require_no_peak(program)
    for stage in stages:
        handle_frames(program, stage, handlers)


def handle_frames(program: Program, stage: Stage, handlers: Mapping[type, Handler]) -> None:
    """Adds a step that has to work on each frame as it arrives."""
    handle(program, stage, {kind: each if kind in FRAME_BY_FRAME else _refuse for kind, each in handlers.items()})
    require_no_peak(program)
    if program.matrix_steps:
        raise NotExportableError(f"[{stage.section}] has no C form that works frame by frame")


def require_no_peak(program: Program) -> None:
    if program.whole_window:
        section = program.whole_window[0]
        raise NotExportableError(f"[{section}] looks for the whole recording's peak: set TopDb=0 and RelativeToPeak=0")


def _refuse(program: Program, stage: Stage, step: object) -> None:
    raise NotExportableError("has no C form that works frame by frame")


def _skip(program: Program, stage: Stage, step: object) -> None:
    pass


def handle(program: Program, stage: Stage, handlers: Mapping[type, Handler]) -> Stage:
    try:
        if type(stage.step) not in handlers:
            raise NotExportableError(f"is a {stage.step.TYPE}, which has no C form")
        handlers[type(stage.step)](program, stage, stage.step)
        program.border(program.framing.border)
    except NotExportableError as error:
        raise NotExportableError(f"[{stage.section}] {error}") from error
    return stage


def _rate(source: Spec, stages: Sequence[Stage]) -> int:
    """The data's rate, else the first that a step declares."""
    declared = (
        (stage.step.input_rate or stage.step.sample_rate)
        if isinstance(stage.step, Resample)
        else stage.step.sample_rate
        for stage in stages
        if isinstance(stage.step, Resample | StftKeys)
    )
    return round(source.sample_rate or next(declared, 0) or 0)
