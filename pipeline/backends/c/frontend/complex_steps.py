"""The C form of the complex STFT, and of the steps that take its spectra apart."""

from pipeline.backends.c.frontend.frame_steps import begin_spectrum, raise_powers
from pipeline.backends.c.frontend.program import Handler, NotExportableError, Program, Stage, braces, call
from pipeline.data.transforms.audio.complex_steps import STFT, ComplexKeys, ComplexLayout, Magnitude, Phase
from pipeline.recipe.spec import Spec


def parts_of(step: ComplexKeys, spec: Spec) -> tuple[str, int]:
    """A C `parts` for one frame of `spec`, and its bins."""
    bins = step.per_bin(spec).width or 0
    return _parts(step.layout(spec), bins), bins


def _parts(layout: ComplexLayout, bins: int) -> str:
    return "(parts)" + (braces(1, bins) if layout is ComplexLayout.CONCATENATED else braces(2, 1))


def _stft(program: Program, stage: Stage, step: STFT) -> None:
    stft = step.stft()
    arguments = (
        *begin_spectrum(program, stage, step, stft.weights(), stft.lead),
        _parts(step.complex_layout, stft.bins),
    )
    program.on_frame("complex/spectrum", call(stage, "complex_spectrum", *arguments))
    program.width, program.channels = stage.after.shape[1 - step.frames_along.axis] or 0, stage.after.shape[2] or 0


def _take_apart(program: Program, stage: Stage, step: ComplexKeys, kernel: str, function: str) -> None:
    if not program.framewise:
        raise NotExportableError("follows a step on all frames, where it has no C form")
    parts, bins = parts_of(step, stage.before)
    target = program.spare_frame(bins)
    program.on_frame(kernel, call(stage, function, program.frame_buffer, parts, bins, target))
    program.frame_buffer, program.width, program.channels = target, bins, 1


def _magnitude(program: Program, stage: Stage, step: Magnitude) -> None:
    _take_apart(program, stage, step, "complex/power", "take_powers")
    raise_powers(program, stage, program.frame_buffer, program.width, step.power)


def _phase(program: Program, stage: Stage, step: Phase) -> None:
    _take_apart(program, stage, step, "complex/phase", "take_phases")


COMPLEX_FRAME_STEPS: dict[type, Handler] = {STFT: _stft}
COMPLEX_STEPS: dict[type, Handler] = {Magnitude: _magnitude, Phase: _phase}
