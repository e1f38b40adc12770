"""Turns a chain, from the audio to its ends, into statements on one block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.backends.c.chain.blocks import Block, ChainProgram
from pipeline.backends.c.chain.networks import Network, run_network
from pipeline.backends.c.chain.steps import CHAIN_STEPS
from pipeline.backends.c.frontend import program as front
from pipeline.backends.c.frontend.complex_steps import COMPLEX_FRAME_STEPS
from pipeline.backends.c.frontend.feature_steps import FEATURE_STEPS
from pipeline.backends.c.frontend.frame_steps import FRAME_STEPS
from pipeline.backends.c.frontend.lowering import handle, handle_frames, require_no_peak
from pipeline.backends.c.frontend.program import NotExportableError
from pipeline.backends.c.frontend.rendering import reach_of
from pipeline.data.transformation import Transformation
from pipeline.data.transforms.audio.spectral import Frame, StftKeys
from pipeline.data.transforms.audio.stft import Framing
from pipeline.data.transforms.frames import Features
from pipeline.model.chain.links import Operation, Stage
from pipeline.recipe.spec import Spec

_CUTTING = FRAME_STEPS | COMPLEX_FRAME_STEPS
Link = Operation | Stage


@dataclass(frozen=True)
class Result:
    """Frames that the chain leaves for its caller."""

    name: str
    """Among a runner's outputs."""
    field: str
    shape: tuple[int, ...]
    lag: int


@dataclass
class LoweredChain:
    program: ChainProgram
    block: int
    reach: int
    """A recording has `(samples + reach) // block` frames."""
    sound: Block | None = None
    sound_name: str = ""
    """Among a runner's outputs; empty where a model's own frames are scored in its place."""
    sound_rate: int = 0
    results: list[Result] = field(default_factory=list)


def framing_of(step: Transformation) -> Framing | None:
    return step.framing if isinstance(step, Frame) else step.stft().framing if isinstance(step, StftKeys) else None


def lower_chain(
    source: str,
    links: Sequence[Link],
    specs: Mapping[str, Spec],
    wanted: Sequence[str],
    networks: Sequence[Network],
    sample_scale: float,
) -> LoweredChain:
    """`source` is the mono waveform. `wanted` are the results to keep, and the last waveform among them is played."""
    program = ChainProgram(0)
    program.start(sample_scale)
    lowered = LoweredChain(program, *_pace(links))
    signals = {source: Block(program.reserve("work->frame0", lowered.block), lowered.block, delay=0)}
    for index, link in enumerate(links):
        later = {name for each in links[index + 1 :] for name in _reads(each)}
        needed = {signals[name].buffer for name in later & signals.keys()} | (
            {lowered.sound.buffer} if lowered.sound else set()
        )
        program.frame_buffer = ""
        program.reserved = needed | {signals[name].buffer for name in _reads(link)}
        if isinstance(link, Stage):
            signals |= _stage(lowered, link, networks, signals, specs, wanted)
            continue
        blocks = [signals[name] for name in link.inputs]
        kept = blocks[0].buffer in needed | {block.buffer for block in blocks[1:]}
        signals[link.name] = _operation(program, link, blocks, [specs[name] for name in link.inputs], kept)
        if link.result in wanted:
            _keep_operation(lowered, link, signals[link.name])
    return lowered


def _reads(link: Link) -> Sequence[str]:
    return [inlet.source for inlet in link.inlets] if isinstance(link, Stage) else link.inputs


def _pace(links: Sequence[Link]) -> tuple[int, int]:
    """The block and the reach, from whatever first cuts the waveform."""
    for link in links:
        if isinstance(link, Stage):
            if not (cut := link.stream.framing):
                raise NotExportableError(f"[{link.name}] takes a whole recording at a time")
            return cut.hop, 2 * cut.hop - 1 - max(cut.length, cut.hop)
        if framing := framing_of(link.step):
            return framing.hop, reach_of(framing)
    raise NotExportableError("nothing cuts the audio into frames")


def _operation(
    program: ChainProgram, link: Operation, blocks: Sequence[Block], specs: Sequence[Spec], kept: bool
) -> Block:
    step, first = link.step, blocks[0]
    stage = front.Stage(link.name, step, specs[0], link.spec)
    program.frames_in_rows = not (isinstance(specs[0], Features) and specs[0].time_axis)
    if type(step) in _CUTTING:
        return _cut(program, stage, first)
    with program.once_started(first.lag):
        program.work_on(first, still_needed=kept)
        if type(step) not in CHAIN_STEPS:
            handle_frames(program, stage, FEATURE_STEPS)
            return program.result(first)
    try:
        if len({block.lag for block in blocks}) > 1:
            raise NotExportableError("reads signals that are not equally late")
        return CHAIN_STEPS[type(step)](program, stage, step, blocks, specs)
    except NotExportableError as error:
        raise NotExportableError(f"[{link.name}] {error}") from error


def _cut(program: ChainProgram, stage: front.Stage, wave: Block) -> Block:
    framing = framing_of(stage.step)
    assert framing
    try:
        frames = program.frames_of(wave, framing.length, framing.hop, framing.offset)
    except NotExportableError as error:
        raise NotExportableError(f"[{stage.section}] {error}") from error
    with program.once_started(frames.lag):
        program.work_on(frames, still_needed=True)
        handle(program, stage, _CUTTING)
    require_no_peak(program)
    return program.result(frames)


def _stage(
    lowered: LoweredChain,
    stage: Stage,
    networks: Sequence[Network],
    signals: Mapping[str, Block],
    specs: Mapping[str, Spec],
    wanted: Sequence[str],
) -> dict[str, Block]:
    index, network = next(pair for pair in enumerate(networks) if pair[1].stage.name == stage.name)
    try:
        made, outputs = run_network(lowered.program, network, f"work->arena{index}", signals, specs)
    except NotExportableError as error:
        raise NotExportableError(f"[{stage.name}] {error}") from error
    hop = stage.stream.framing.hop if stage.stream.framing else 0
    heard = signals[stage.inlets[0].source].delay is not None
    for name, block in outputs.items():
        if name in wanted:
            shape = network.program.outputs[stage.own(name)].shape
            kept = _keep(lowered, name, block, shape)
            if heard and block.values == hop > 1:
                lowered.sound, lowered.sound_name = Block(kept, hop, delay=block.lag * hop), ""
                lowered.sound_rate = round(specs[stage.inlets[0].source].sample_rate or 0)
    return made


def _keep_operation(lowered: LoweredChain, link: Operation, block: Block) -> None:
    if block.delay is None:
        _keep(lowered, link.result, block, tuple(size or 0 for size in link.tensor_spec.shape))
    else:
        lowered.sound, lowered.sound_name, lowered.sound_rate = block, link.result, round(link.spec.sample_rate or 0)


def _keep(lowered: LoweredChain, name: str, block: Block, shape: tuple[int, ...]) -> str:
    """Copies the frame, with its channels first, to where the caller can read it."""
    program, kept = lowered.program, f"result{len(lowered.results)}"
    with program.once_started(block.lag):
        program.rearrange((1, block.channels, block.width), block.buffer, (0, 1, block.channels), f"work->{kept}")
    lowered.results.append(Result(name, kept, shape, block.lag))
    return f"work->{kept}"
