"""A whole chain as C99: blocks of PCM go in, pass through its steps and networks, and come out a fixed delay later.

With the prefix `model`, `model_chain.h` declares:

    MODEL_CHAIN_SAMPLE_RATE, MODEL_CHAIN_BLOCK, MODEL_CHAIN_OUTPUT_BLOCK, MODEL_CHAIN_DELAY, model_chain
    void model_chain_reset(model_chain *);
    void model_chain_process(model_chain *, const int16_t *in, int16_t *out);
    void model_chain_process_f32(model_chain *, const float *in, float *out);
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipeline.backends.base import FrontEnd
from pipeline.backends.c.chain.lowering import Link, LoweredChain, framing_of, lower_chain
from pipeline.backends.c.chain.networks import Network
from pipeline.backends.c.frontend import ExportedFrontEnd, kernel_files, wording
from pipeline.backends.c.frontend import program as front
from pipeline.backends.c.frontend.lowering import is_mono_waveform, stages_of
from pipeline.backends.c.frontend.program import NotExportableError
from pipeline.backends.c.frontend.rendering import Field, render, struct_bytes, wrapped
from pipeline.data.transforms.audio.waveform import Align, FixLength, MixChannels, Resample
from pipeline.data.transforms.borders import Border
from pipeline.model.chain.links import Chain, Operation, Stage
from pipeline.model.chain.signals import CHANNELS_FIRST, CHANNELS_LAST
from pipeline.recipe.spec import Spec
from pipeline.support.errors import SectionError

__all__ = ["Network", "as_front_end", "export_chain"]

_AUDIO = "the audio"
_STACK_BYTES, _CALLER_STACK_BYTES = 640, 160
_CODE_BYTES, _CODE_BYTES_A_LINE = 1100, 60


@dataclass(frozen=True)
class _Start:
    """How the chain gets from what its caller supplies to the provider's output."""

    spec: Spec
    steps: Sequence[front.Stage] = ()
    sample_scale: float = 1
    samples: int | None = None
    """What the recipe pads or crops each file to, which a stream is not."""
    left_out: Sequence[front.Stage] = ()
    reason: str = ""


def as_front_end(front_end: FrontEnd | None, chain: Chain) -> FrontEnd | None:
    """The chain, if it is only a row of steps before one model."""
    *steps, stage = chain.links
    if not (front_end and isinstance(stage, Stage) and len(stage.inlets) == 1):
        return None
    signal, named = chain.sources[0].signal, list(front_end.steps)
    for link in steps:
        if not (isinstance(link, Operation) and link.inputs == (signal,)):
            return None
        signal = link.name
        named.append((link.name, link.step))
    inlet = stage.inlets[0]
    if inlet.source != signal or inlet.axes not in (CHANNELS_FIRST, CHANNELS_LAST):
        return None
    return replace(
        front_end, steps=tuple(named), channels_last=inlet.axes == CHANNELS_LAST, framing=stage.stream.framing
    )


def export_chain(
    front_end: FrontEnd | None, chain: Chain, networks: Sequence[Network], prefix: str
) -> ExportedFrontEnd:
    """Its RAM is all but the networks' arenas. Where the chain has no C form, a notice says why."""
    try:
        start, lowered = _lower(front_end, chain, networks)
    except NotExportableError as error:
        steps = tuple(link.name for link in chain.links if isinstance(link, Operation))
        notice = f"only the networks are exported to C, and not the steps around them, because {error}"
        supplies = "The caller runs the recipe's steps around this network, and supplies each input."
        return ExportedFrontEnd((supplies,), (notice,), left_out=steps)
    name, program, rate = f"{prefix}_chain", lowered.program, round(start.spec.sample_rate or 0)
    kernels = kernel_files.with_needs([*program.kernels, "chain/rounding"])
    results = [Field("float", each.field, math.prod(each.shape)) for each in lowered.results]
    frames = [Field("float", *each) for each in program.frame_floats.items()]
    fields = [*results, *frames, *sorted(program.kept, key=lambda each: -struct_bytes([replace(each, count=1)]))]
    own_bytes = struct_bytes([Field("int32_t", "blocks", 1), *fields])
    library = kernel_files.library_ram_bytes(kernels)
    values = {
        "name": name,
        "NAME": name.upper(),
        "program": program,
        "chain": lowered,
        "rate": rate,
        "networks": networks,
        "fields": fields,
        "bytes": own_bytes + sum(each.arena_bytes for each in networks),
        "kernels": kernel_files.sources(kernels),
        "summary": wrapped(_summary(start, chain)),
    }
    notices = [f"{start.reason}, so the C chain starts after [{each.section}]" for each in start.left_out[-1:]]
    return ExportedFrontEnd(
        caller_supplies=(f"{name}.h runs this network between the recipe's steps, on blocks of audio.",),
        notices=tuple(notices),
        files={f"{name}.{kind}": render(f"chain.{kind}", values) for kind in "hc"},
        exported=(*(each.section for each in start.steps), *(x.name for x in chain.links if isinstance(x, Operation))),
        left_out=tuple(each.section for each in start.left_out),
        ram_bytes=own_bytes + library + _CALLER_STACK_BYTES,
        library_ram_bytes=library,
        stack_bytes=_STACK_BYTES,
        table_bytes=program.table_bytes,
        code_bytes=kernel_files.code_bytes(kernels) + _CODE_BYTES + _CODE_BYTES_A_LINE * len(program.frame_lines),
        chain=_facts(name, start, lowered, rate) | {"bytes": values["bytes"]},
    )


def _facts(name: str, start: _Start, lowered: LoweredChain, rate: int) -> dict[str, object]:
    sound = lowered.sound
    return {
        "name": name,
        "reads_audio": not start.left_out,
        "sample_rate": rate,
        "sample_scale": start.sample_scale,
        "clip_samples": start.samples,
        "block": lowered.block,
        "flush_blocks": lowered.program.warm_up + max(lowered.reach, 0) // lowered.block + 2,
        "output_block": sound.width if sound else 0,
        "delay": sound.delay if sound else 0,
        "sound": lowered.sound_name,
        "results": [{"name": x.name, "field": x.field, "shape": list(x.shape), "lag": x.lag} for x in lowered.results],
    }


def _lower(front_end: FrontEnd | None, chain: Chain, networks: Sequence[Network]) -> tuple[_Start, LoweredChain]:
    """From the files' samples if it can be, else from the provider's waveform."""
    if front_end is None or len(chain.sources) > 1:
        raise NotExportableError("the data is not audio")
    try:
        stages = stages_of(front_end)
    except SectionError as error:
        raise NotExportableError("the provider's steps depend on each file's rate or size") from error
    try:
        start = _from_the_files(front_end, stages)
        return start, _lower_from(start, chain, networks)
    except NotExportableError as error:
        if not (stages and is_mono_waveform(chain.sources[0].spec)):
            raise
        start = _Start(chain.sources[0].spec, left_out=stages, reason=str(error))
        return start, _lower_from(start, chain, networks)


def _from_the_files(front_end: FrontEnd, stages: Sequence[front.Stage]) -> _Start:
    """The caller averages the channels and brings the audio to the model's rate, and a stream has no length."""
    if front_end.obstacle:
        raise NotExportableError(front_end.obstacle)
    spec, steps, samples = front_end.source, list[front.Stage](), None
    for stage in stages:
        step = stage.step
        if isinstance(step, FixLength) and (step.align, step.border_type) == (Align.START, Border.CONSTANT):
            samples = stage.after.shape[1]
        elif not steps and (isinstance(step, Resample) or (isinstance(step, MixChannels) and not step.weights)):
            spec = stage.after
        else:
            steps.append(stage)
    if not is_mono_waveform(spec):
        raise NotExportableError(f"the audio is {spec}, and the C chain takes one channel")
    return _Start(spec, steps, front_end.sample_scale, samples)


def _lower_from(start: _Start, chain: Chain, networks: Sequence[Network]) -> LoweredChain:
    names = [_AUDIO, *(each.section for each in start.steps)]
    names[-1] = chain.sources[0].signal
    links: list[Link] = [
        Operation(name, each.step, (before,), each.after, "")
        for each, before, name in zip(start.steps, names, names[1:], strict=False)
    ]
    specs = {name: each.before for each, name in zip(start.steps, names, strict=False)} | chain.specs
    wanted = (*chain.ends, *chain.watched)
    return lower_chain(names[0], [*links, *chain.links], specs, wanted, networks, start.sample_scale)


def _summary(start: _Start, chain: Chain) -> list[str]:
    lines = ["The caller supplies mono audio; average the channels of any other.", ""]
    if start.left_out:
        opening = f"The caller supplies a waveform that has been through these steps, because {start.reason}:"
        lines = [opening, *map(wording.step_line, start.left_out), ""]
    lines += ["This code then runs:", *map(wording.step_line, start.steps)]
    framings = [framing_of(each.step) for each in start.steps]
    for link in chain.links:
        if isinstance(link, Stage):
            lines.append(f"- [{link.name}], a network.")
        else:
            lines.append(wording.step_line(front.Stage(link.name, link.step, chain.specs[link.inputs[0]], link.spec)))
            framings.append(framing_of(link.step))
    if any(each and (each.center or each.border is not Border.CONSTANT) for each in framings):
        lines += ["", "A stream starts from silence and has no end, so its edges are neither mirrored nor rescaled."]
    return lines
