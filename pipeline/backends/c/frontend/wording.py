"""What the header and `check` say about a front end."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline.backends.base import FrontEnd
from pipeline.backends.c.frontend.lowering import Lowered, stages_of
from pipeline.backends.c.frontend.program import Program, Stage
from pipeline.backends.c.frontend.rendering import Stream
from pipeline.data.transforms.frames import full_scale, is_integer
from pipeline.recipe.sections.fields import keys_of
from pipeline.recipe.spec import Spec


def supplied_tensor(front_end: FrontEnd, model_input: Spec) -> list[str]:
    what = "one frame of a recording at a time" if front_end.framing else "the model's input"
    opening = f"The caller supplies {what}, {_spec(model_input)}."
    if front_end.obstacle:
        return [f"{opening} It is what 'quantini stimuli' writes for the recipe.", *_cutting(front_end)]
    return [f"{opening} It is made like this:", *_making(front_end, model_input), *_cutting(front_end)]


def _cutting(front_end: FrontEnd) -> list[str]:
    cut = front_end.framing
    if cut is None:
        return []
    if cut.stacked:
        return ["- Each row of that is one input."]
    start = f"n x {cut.hop}" + (f" - {cut.context}" if cut.context else "")
    steps = f"{cut.context + cut.length} steps from {start} on, along the input's axis {cut.axis}"
    return [f"- Cut that: input n holds the {steps}, with zeros before and after the recording."]


def _making(front_end: FrontEnd, model_input: Spec) -> list[str]:
    stages = stages_of(front_end)
    last = stages[-1].after if stages else front_end.source
    lines = [_start(front_end), *map(step_line, stages)]
    if is_integer(last.dtype) and not is_integer(model_input.dtype):
        lines.append(f"- Convert to float as [sp] does: by default, divide by {full_scale(last.dtype):.0f}.")
    if last.layout and last.shape[2] != 1:
        lines.append(f"- Store the channels {'last, interleaved' if front_end.channels_last else 'first, as planes'}.")
    return lines


def supplied_waveform(front_end: FrontEnd, lowered: Lowered, source: Spec) -> list[str]:
    if not lowered.left_out:
        return ["The caller supplies mono audio; average the channels of any other."]
    opening = f"The caller supplies a waveform of {_spec(source)}, because {lowered.reason}. It is made like this:"
    return [opening, _start(front_end), *map(step_line, lowered.left_out)]


def exported_steps(front_end: FrontEnd, lowered: Lowered, model_input: Spec, notices: Sequence[str]) -> list[str]:
    steps = [*map(step_line, lowered.exported), *_cutting(front_end)]
    opening = f"This code turns it into the model's input, {_spec(model_input)}{':' if steps else '.'}"
    return ["", opening, *steps, *(line for each in notices for line in ("", f"Note: {each}."))]


def streaming_notices(program: Program, stream: Stream | None) -> list[str]:
    whole_clip, whole_window = _sections(program.whole_clip), _sections(program.whole_window)
    if stream is None and program.cut:
        return [f"the whole recording is needed by {whole_clip}, so the C front end has no push()"]
    if stream is None:
        fix = "start the steps with FixLengthTransformation to get one"
        return [
            f"the whole clip is needed by {whole_clip} and its length is open, so the C front end has no push(); {fix}"
        ]
    if not stream.hop_by_hop:
        kept = f"the C front end's push() only keeps the last {stream.history} samples, and read() does all the work"
        return [f"the whole clip is needed by {whole_clip}, so {kept}"]
    if program.whole_window:
        later = (
            "the C front end's push() works hop by hop up to there, and read() applies the rest to the latest frames"
        )
        return [f"the whole clip's frames are needed by {whole_window}, so {later}"]
    return []


def _sections(names: Iterable[str]) -> str:
    return ", ".join(f"[{name}]" for name in dict.fromkeys(names))


def _spec(spec: Spec) -> str:
    return str(spec).replace("?", "N")


def _start(front_end: FrontEnd) -> str:
    source = front_end.source
    if source.sample_rate:
        values = f", with samples in -{front_end.sample_scale:g}..{front_end.sample_scale:g}"
    else:
        values = ", in BGR order if it is a colour image" if is_integer(source.dtype) and source.layout else ""
    axes = " as (rows, columns, channels)" if source.layout else ""
    return f"- Start from the stimulus, {_spec(source)}{axes}{values}."


def step_line(stage: Stage) -> str:
    kind: type = type(stage.step)
    values = ((key, getattr(stage.step, key.field)) for key in keys_of(kind))
    settings = [f"{key.name}={_value(value)}" for key, value in values if value != key.info.default]
    return f"- [{stage.section}] {' '.join([stage.step.TYPE, *settings])} gives {_spec(stage.after)}."


def _value(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_value, value))
    if isinstance(value, Path):
        return f"(a {value.suffix} file)"  # A stored run keeps the content alone, and must give the same header.
    return f"{value:.9g}" if isinstance(value, int | float) else str(value)
