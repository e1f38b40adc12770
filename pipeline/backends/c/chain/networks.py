"""Calls a stage's network from a chain, with each signal in the layout and the type of its port."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pipeline.backends.c.chain.blocks import Block, ChainProgram
from pipeline.backends.c.frontend.program import NotExportableError, call, comment_text, literal
from pipeline.backends.c.program import Program, Tensor
from pipeline.data.transforms.frames import Features
from pipeline.model.chain.links import Stage
from pipeline.model.chain.signals import Inlet, Outlet, time_axis
from pipeline.model.streaming.stream import Framing
from pipeline.recipe.spec import Spec


@dataclass(frozen=True)
class Network:
    """A stage, as its own C export has it."""

    stage: Stage
    program: Program
    prefix: str
    header: str
    arena_bytes: int


def run_network(
    program: ChainProgram, network: Network, arena: str, signals: Mapping[str, Block], specs: Mapping[str, Spec]
) -> tuple[dict[str, Block], dict[str, Block]]:
    """The stage's signals, and its outputs as the model lays them out."""
    stage, framing = network.stage, network.stage.stream.framing
    if framing is None:
        raise NotExportableError("takes a whole recording at a time")
    windows = {each.tensor: _window(program, framing, signals[each.source]) for each in stage.inlets}
    lag, *others = {window.lag for window in windows.values()}
    if others:
        raise NotExportableError("reads signals that are not equally late")
    inlets, names = {stage.own(each.tensor): each for each in stage.inlets}, {stage.own(n): n for n in stage.outputs}
    with program.once_started(lag):
        inputs = []
        for name, tensor in network.program.inputs.items():
            inlet = inlets[name]
            laid_out = _laid_out(program, windows[inlet.tensor], signals[inlet.source], inlet, specs[inlet.source])
            inputs.append(_quantized(program, laid_out, tensor))
        tensors = {names[name]: tensor for name, tensor in network.program.outputs.items()}
        ports = {name: _port(program, tensor) for name, tensor in tensors.items()}
        infer = call(None, f"{network.prefix}_infer", arena, *inputs, *ports.values())
        program.frame_lines.append(f"{infer} /* {comment_text(f'[{stage.name}]')} */")
        outputs = {name: Block(_real(program, ports[name], each), each.size, lag=lag) for name, each in tensors.items()}
        made = {each.signal: _signal(program, each, outputs) for each in stage.outlets}
    for block in made.values():
        if block.delay:
            program.frame_lines.append(
                f"if (work->blocks < {lag}) memset({block.buffer}, 0, {block.width} * sizeof(float));"
            )
    return made, outputs


def _window(program: ChainProgram, framing: Framing, block: Block) -> Block:
    """All that one inference reads of a signal, with time first."""
    if block.delay is not None:
        return program.frames_of(block, framing.context + framing.length, framing.hop, -framing.context)
    if (framing.length, framing.hop) != (1, 1):
        raise NotExportableError("takes several new frames at a time, which has no C form in a chain")
    with program.once_started(block.lag):
        steps = 1 + framing.context
        return replace(block, buffer=program.history(block, steps * block.values), width=steps * block.width)


def _laid_out(program: ChainProgram, window: Block, block: Block, inlet: Inlet, spec: Spec) -> str:
    if block.delay is not None:
        return window.buffer
    time = time_axis(spec) or 0
    sizes = {time: window.width // block.width, 1 - time: block.width, 2: block.channels}
    strides = {time: block.values, 1 - time: block.channels, 2: 1}
    first, second, third = order = inlet.axes or (0, 1, 2)
    moved = [strides[axis] for axis in order if sizes[axis] > 1]
    if moved == sorted(moved, reverse=True):
        return window.buffer
    extent, steps = (sizes[first], sizes[second], sizes[third]), (strides[first], strides[second], strides[third])
    return program.rearrange(extent, window.buffer, steps, program.new_buffer(window.values))


def _port(program: ChainProgram, tensor: Tensor) -> str:
    return (
        program.keep("port", tensor.size, f"{tensor.dtype}_t") if tensor.encoding else program.new_buffer(tensor.size)
    )


def _for_each(program: ChainProgram, count: int, statement: str) -> None:
    program.frame_lines.append(f"for (int32_t i = 0; i < {count}; i++) {statement};")


def _quantized(program: ChainProgram, values: str, tensor: Tensor) -> str:
    if not tensor.encoding:
        return values
    port, limits = _port(program, tensor), ", ".join(literal(n - tensor.zero_point) for n in tensor.encoding.limits)
    steps = f"rounded_within(({values})[i] / {literal(tensor.scale)}, {limits})"
    _for_each(program, tensor.size, f"{port}[i] = ({tensor.dtype}_t)({steps} + {tensor.zero_point})")
    return port


def _real(program: ChainProgram, port: str, tensor: Tensor) -> str:
    if not tensor.encoding:
        return port
    values = program.new_buffer(tensor.size)
    _for_each(
        program, tensor.size, f"{values}[i] = (float)({port}[i] - ({tensor.zero_point})) * {literal(tensor.scale)}"
    )
    return values


def _signal(program: ChainProgram, outlet: Outlet, outputs: Mapping[str, Block]) -> Block:
    if outlet.tensor not in outputs:
        raise NotExportableError(f"is read at {outlet.tensor}, which is none of its outputs")
    block, channels = outputs[outlet.tensor], outlet.spec.shape[2] or 1
    if not isinstance(outlet.spec, Features):
        if channels > 1:
            raise NotExportableError("gives several channels of audio, which has no C form")
        return replace(block, lag=0, delay=block.lag * block.width)
    _, along_width, along_channels = outlet.axes
    block = replace(block, width=block.width // channels, channels=channels)
    if channels == 1 or along_width < along_channels:
        return block
    interleaved = program.new_buffer(block.values)
    return replace(
        block, buffer=program.rearrange((1, block.width, channels), block.buffer, (0, 1, block.width), interleaved)
    )
