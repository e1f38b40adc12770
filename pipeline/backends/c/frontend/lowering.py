"""Turns as many of a recipe's last steps as possible into a program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.backends.base import FrontEnd
from pipeline.backends.c.frontend.feature_steps import FEATURE_STEPS, to_planes
from pipeline.backends.c.frontend.frame_steps import FRAME_STEPS
from pipeline.backends.c.frontend.program import Handler, NotExportableError, Program, Stage, border_name
from pipeline.backends.c.frontend.wave_steps import WAVE_STEPS
from pipeline.data.transforms.arithmetic import RangeAffine
from pipeline.data.transforms.audio.logarithm import Log
from pipeline.data.transforms.audio.spectral import StftKeys
from pipeline.data.transforms.audio.waveform import MixChannels, Resample
from pipeline.data.transforms.frames import Features
from pipeline.recipe.spec import Spec

_FRAME_BY_FRAME = (Log, RangeAffine)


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


def stages_of(front_end: FrontEnd) -> list[Stage]:
    stages, spec = [], front_end.source
    for section, step in front_end.steps:
        stages.append(Stage(section, step, spec, step.output_spec(spec)))
        spec = stages[-1].after
    return stages


def is_audio(front_end: FrontEnd) -> bool:
    return bool(front_end.source.sample_rate) or any(isinstance(s, Resample | StftKeys) for _, s in front_end.steps)


def lower(front_end: FrontEnd) -> Lowered:
    stages = stages_of(front_end)
    mixes = bool(stages) and isinstance(stages[0].step, MixChannels) and not stages[0].step.weights
    reason = ""
    for first in range(int(mixes), max(len(stages), int(mixes) + 1)):
        source = stages[first - 1].after if first else front_end.source
        if not _is_mono_waveform(source):
            reason = reason or f"the audio is {source}, and the C front end takes one channel"
            continue
        try:
            program = _program(source, stages[first:], front_end)
        except NotExportableError as error:
            reason = str(error)
            continue
        if first == int(mixes):
            return Lowered(program, (), tuple(stages), mixes=mixes)
        return Lowered(program, tuple(stages[:first]), tuple(stages[first:]), reason)
    return Lowered(None, tuple(stages), reason=reason)


def _is_mono_waveform(spec: Spec) -> bool:
    return not isinstance(spec, Features) and spec.shape[0] == spec.shape[2] == 1 and spec.dtype.startswith("float")


def _program(source: Spec, stages: Sequence[Stage], front_end: FrontEnd) -> Program:
    program, remaining, spec = Program(_rate(source, stages), front_end.framing), list(stages), source
    while remaining and type(remaining[0].step) in WAVE_STEPS and _is_mono_waveform(remaining[0].after):
        spec = _handle(program, remaining.pop(0), WAVE_STEPS).after
    program.frames = spec.shape[1] or 0
    if remaining and type(remaining[0].step) in FRAME_STEPS:
        spec = _handle(program, remaining.pop(0), FRAME_STEPS).after
    if program.cut:
        _along_a_recording(program, remaining)
    else:
        _on_a_clip(program, remaining)
        if not front_end.channels_last:
            to_planes(program, remaining[-1].after if remaining else spec)
    program.reserve("work->frame0", program.framing.length)
    return program


def _on_a_clip(program: Program, stages: Sequence[Stage]) -> None:
    for stage in stages:
        # A step with no C form is a better reason to give than the open length that it may cause.
        _handle(program, stage, FEATURE_STEPS if program.frames else dict.fromkeys(FEATURE_STEPS, _skip))
    if not program.frames:
        raise NotExportableError("the clips' length is open: add FixLengthTransformation before any framing")


def _along_a_recording(program: Program, stages: Sequence[Stage]) -> None:
    handlers = {kind: handler if kind in _FRAME_BY_FRAME else _refuse for kind, handler in FEATURE_STEPS.items()}
    for stage in stages:
        _handle(program, stage, handlers)
    if program.matrix_steps:
        sections = ", ".join(f"[{name}]" for name in program.whole_window)
        raise NotExportableError(f"{sections} looks for the whole recording's peak: set TopDb=0 and RelativeToPeak=0")


def _refuse(program: Program, stage: Stage, step: object) -> None:
    raise NotExportableError("has no C form that works frame by frame")


def _skip(program: Program, stage: Stage, step: object) -> None:
    pass


def _handle(program: Program, stage: Stage, handlers: Mapping[type, Handler]) -> Stage:
    try:
        if type(stage.step) not in handlers:
            raise NotExportableError(f"is a {stage.step.TYPE}, which has no C form")
        handlers[type(stage.step)](program, stage, stage.step)
        border_name(program.framing.border)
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
