"""A recipe's audio steps as C99, so that the device computes what was calibrated.

With the prefix `model`, `model_frontend.h` declares:

    MODEL_FRONTEND_OUTPUTS, MODEL_FRONTEND_SAMPLE_RATE, model_frontend_work, model_frontend_stream
    int model_frontend_run(model_frontend_work *, const int16_t *pcm, size_t count, uint32_t rate, float *features);
    int model_frontend_run_f32(model_frontend_work *, const float *, size_t count, uint32_t rate, float *features);
    const char *model_frontend_message(int status);  (0 is success)
    model_frontend_reset, model_frontend_push, model_frontend_read

For a model that is run along a recording, a callback takes the place of `features`, and `finish` that of `read`.
With an encoding, each function that gives features has a twin whose name ends in `_quantized`, and gives its integers.
In fixed point there is then only the twin.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pipeline.backends.base import FrontEnd
from pipeline.backends.c.frontend import wording
from pipeline.backends.c.frontend.lowering import is_audio, lower
from pipeline.backends.c.frontend.program import Program, comment_text
from pipeline.backends.c.frontend.rendering import Rendering, stream_of
from pipeline.qgraph.encoding import Encoding
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SectionError


@dataclass(frozen=True)
class ExportedFrontEnd:
    """What could be exported. Where nothing could, `files` is empty and the sizes are 0."""

    caller_supplies: tuple[str, ...]
    """Lines for a header, safe inside a C comment: exactly what the caller must provide."""
    notices: tuple[str, ...] = ()
    """For `check`: the steps that are left out, and those that need the whole clip."""
    files: Mapping[str, str] = field(default_factory=dict)
    """`<prefix>_frontend.h` and `.c`. They need only libm."""
    reads_audio: bool = False
    """Whether the code starts from a file's samples, with their channels averaged."""
    framed: bool = False
    """Whether it gives a callback one input after another."""
    quantizes: bool = False
    """Whether it has the functions whose names end in `_quantized`."""
    fixed_point: bool = False
    samples_a_step: int = 0
    """For a model that is run along the samples themselves, the new ones in each input."""
    sample_scale: float = 1.0
    chain: Mapping[str, Any] | None = None
    """Where the files are a whole chain's, JSON values that describe it."""
    exported: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    whole_clip: tuple[str, ...] = ()
    """The sections that keep `push` from computing features hop by hop."""
    ram_bytes: int = 0
    """The scratch memory of the whole-clip entry, without the caller's samples and features."""
    stream_ram_bytes: int = 0
    """A stream's state, which includes that scratch memory; 0 where there is no `push`."""
    library_ram_bytes: int = 0
    """The part of those two that is the C library's own, with newlib."""
    stack_bytes: int = 0
    table_bytes: int = 0
    code_bytes: int = 0
    """An upper estimate for a Cortex-M4, with the library routines that the code calls."""

    @property
    def flash_bytes(self) -> int:
        return self.table_bytes + self.code_bytes


def export_front_end(
    front_end: FrontEnd | None,
    model_input: Spec,
    prefix: str,
    *,
    encoding: Encoding | None = None,
    fixed_point: bool = False,
) -> ExportedFrontEnd:
    """`model_input` is one sample's spec, with or without a batch axis of 1. `prefix` is a C identifier.

    `encoding` is that of a model that takes integers. `fixed_point` is a wish: a notice says why it was not met.
    """
    if front_end is None:
        return ExportedFrontEnd((comment_text(f"The caller supplies the model's input, {model_input}."),))
    if not is_audio(front_end):
        return _not_exported(front_end, model_input, "")
    if front_end.obstacle:
        return _not_exported(front_end, model_input, front_end.obstacle)
    try:
        lowered = lower(front_end, fixed_point=fixed_point)
    except SectionError:
        # Each file passed on its own, but the steps cannot be sized for all of them at once.
        reason = "its steps depend on each file's rate or size; start them with ResampleTransformation"
        return _not_exported(replace(front_end, obstacle=reason), model_input, reason)
    if lowered.program is None:
        return _not_exported(front_end, model_input, lowered.reason)
    source = lowered.left_out[-1].after if lowered.left_out else front_end.source
    stream = stream_of(lowered.program, source.shape[1])
    rendering = Rendering(lowered.program, stream, encoding)
    if reason := _misfit(lowered.program, rendering.outputs, model_input):
        return _not_exported(front_end, model_input, reason)
    supplies = wording.supplied_waveform(front_end, lowered, source)
    streaming = wording.streaming_notices(lowered.program, stream)
    summary = [*supplies, *wording.exported_steps(front_end, lowered, model_input, streaming)]
    partial = [f"{lowered.reason}, so the C front end starts after [{each.section}]" for each in lowered.left_out[-1:]]
    if lowered.in_float:
        partial.append(f"the C front end computes in float, which is slow without an FPU, because {lowered.in_float}")
    return ExportedFrontEnd(
        caller_supplies=tuple(map(comment_text, supplies)),
        notices=(*partial, *streaming),
        files=rendering.files(f"{prefix.rstrip('_')}_frontend", summary, source.shape[1]),
        reads_audio=not lowered.left_out,
        framed=front_end.framing is not None,
        quantizes=encoding is not None,
        fixed_point=lowered.program.FIXED_POINT,
        samples_a_step=_samples_a_step(lowered.program),
        sample_scale=front_end.sample_scale,
        exported=tuple(stage.section for stage in lowered.exported),
        left_out=tuple(stage.section for stage in lowered.left_out),
        whole_clip=tuple(lowered.program.whole_clip),
        ram_bytes=rendering.work_bytes + rendering.library_ram_bytes,
        stream_ram_bytes=rendering.stream_bytes + rendering.library_ram_bytes if stream else 0,
        library_ram_bytes=rendering.library_ram_bytes,
        stack_bytes=rendering.stack_bytes,
        table_bytes=lowered.program.table_bytes,
        code_bytes=rendering.code_bytes,
    )


def _samples_a_step(program: Program) -> int:
    cut = program.cut
    return (
        cut.hop if cut and cut.hop > 1 and program.batch > 1 and program.stretch == 1 and not program.resamples else 0
    )


def _misfit(program: Program, outputs: int, model_input: Spec) -> str:
    """Why the program's result is not the model's input; nothing if it is."""
    sizes, cut = [size or 1 for size in model_input.shape], program.cut
    if outputs != math.prod(sizes):
        return f"the steps give {outputs} values, and the model takes {model_input} at a time"
    if cut and program.values > 1 and program.pads_last_input:
        in_plane = program.values // program.planes
        between_steps = program.values if cut.stacked else math.prod(sizes[cut.axis :][1:])
        if between_steps != (in_plane if program.frames_in_rows else program.channels):
            return "the model is not run along the steps' time axis"
        if program.channels > 1 and not program.frames_in_rows and cut.context + cut.length > 1:
            return "the model takes several frames whose channels lie last and whose time lies in columns"
    return ""


def _not_exported(front_end: FrontEnd, model_input: Spec, reason: str) -> ExportedFrontEnd:
    notice = f"the front end is not exported to C, because {reason}; the header says which tensor to supply"
    return ExportedFrontEnd(
        caller_supplies=tuple(map(comment_text, wording.supplied_tensor(front_end, model_input))),
        notices=(notice,) if reason else (),
        left_out=tuple(section for section, _ in front_end.steps),
    )
