"""The C form of the steps that only a chain has: those with several inputs, and those that make a waveform."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.backends.c.chain.blocks import Block, ChainProgram
from pipeline.backends.c.frontend import fft
from pipeline.backends.c.frontend.complex_steps import parts_of
from pipeline.backends.c.frontend.program import NotExportableError, Stage, axes, call, literal
from pipeline.data.transforms.audio.bands import Concatenate, StackFrames
from pipeline.data.transforms.audio.common import require_frames
from pipeline.data.transforms.audio.complex_steps import ApplyMask, ComplexKeys, ComplexLayout, Polar, complex_layout
from pipeline.data.transforms.audio.synthesis import InverseFFT, InverseSTFT, OverlapAdd, Synthesis
from pipeline.data.transforms.audio.waveform import PreEmphasis
from pipeline.recipe.spec import Spec

ChainHandler = Callable[[ChainProgram, Stage, Any, Sequence[Block], Sequence[Spec]], Block]
"""Takes a step's inputs, of which it may change the first: that is the program's frame."""


def _emphasize(program: ChainProgram, stage: Stage, step: PreEmphasis, blocks: Sequence[Block], _: object) -> Block:
    arguments = (program.frame_buffer, program.width, literal(step.coefficient), program.keep("last", 1))
    program.on_frame("chain/emphasis", call(stage, "emphasize_block", *arguments))
    return program.result(blocks[0])


def _stack(program: ChainProgram, stage: Stage, step: StackFrames, blocks: Sequence[Block], _: object) -> Block:
    if step.hop > 1:
        raise NotExportableError("skips frames, which has no C form in a chain")
    size = step.frames * blocks[0].values
    with program.once_started(blocks[0].lag):
        run = program.copy(program.history(program.result(blocks[0]), size), program.spare_frame(size), size)
    return Block(run, step.frames * blocks[0].width, blocks[0].channels, blocks[0].lag + step.frames - 1)


def _mask(
    program: ChainProgram, stage: Stage, step: ApplyMask, blocks: Sequence[Block], specs: Sequence[Spec]
) -> Block:
    (signal, mask), values = blocks, program.frame_buffer
    if step.is_complex(specs):
        arguments = (values, *parts_of(step, specs[0]), mask.buffer, parts_of(step, specs[1])[0])
        with program.once_started(signal.lag):
            program.on_frame("complex/mask", call(stage, "apply_complex_mask", *arguments))
        return program.result(signal)
    sizes, strides = (signal.width, signal.channels), (signal.channels, 1)
    layout = complex_layout(specs[0], step.complex_layout)
    if layout and sizes != (mask.width, mask.channels):
        bins = signal.values // 2
        sizes, strides = (bins, 2), (1, bins) if layout is ComplexLayout.CONCATENATED else (2, 1)
    gains = axes(0, mask.channels * (mask.width > 1), int(mask.channels > 1))
    with program.once_started(signal.lag):
        statement = call(stage, "apply_gains", values, axes(1, *sizes), axes(0, *strides), mask.buffer, gains)
        program.on_frame("complex/gains", statement)
    return program.result(signal)


def _polar(program: ChainProgram, stage: Stage, step: Polar, blocks: Sequence[Block], _: object) -> Block:
    sizes, phases = program.frame_buffer, blocks[1]
    target = program.spare_frame(2 * phases.values)
    with program.once_started(phases.lag):
        program.on_frame("complex/polar", call(stage, "from_polar", sizes, phases.buffer, phases.values, target))
    return replace(phases, buffer=target, channels=2 * phases.channels)


def _join(program: ChainProgram, stage: Stage, step: Concatenate, blocks: Sequence[Block], _: object) -> Block:
    after = require_frames(stage.after)
    width, channels, start = after.width or 0, after.shape[2] or 0, 0
    target = program.spare_frame(width * channels)
    with program.once_started(blocks[0].lag):
        for block in (program.result(blocks[0]), *blocks[1:]):
            source = (axes(1, block.width, block.channels), block.buffer, axes(0, block.channels, 1))
            program.on_frame(
                "matrix/copy", call(stage, "copy_values", *source, f"{target} + {start}", axes(0, channels, 1))
            )
            start += block.values if step.stack == "Features" else block.channels
    return Block(target, width, channels, blocks[0].lag)


def _inverse_fft(program: ChainProgram, stage: Stage, step: ComplexKeys, blocks: Sequence[Block], _: object) -> Block:
    origin = require_frames(stage.before).origin
    assert origin
    size, parts = fft.buffer_size(origin.fft_length), parts_of(step, stage.before)[0]
    transform = fft.fourier(program, origin.fft_length, None, origin.lead, origin.length)
    arguments = (transform, program.reserve(program.frame_buffer, size), parts, program.spare_frame(size))
    with program.once_started(blocks[0].lag):
        program.on_frame("fft/inverse", call(stage, "inverse_spectrum", *arguments))
    return Block(program.frame_buffer, origin.length, lag=blocks[0].lag)


def _add_up(program: ChainProgram, stage: Stage, synthesis: Synthesis, frames: Block) -> Block:
    hop, delay, size = synthesis.hop, frames.lag * synthesis.hop - synthesis.offset, max(frames.width, synthesis.hop)
    if frames.channels > 1 or delay < 0:
        raise NotExportableError("makes several channels, or leaves gaps between frames, which has no C form")
    weights = "NULL" if np.all(synthesis.weights == 1) else program.weights("synthesis", synthesis.weights)
    total, early = program.keep("sum", size), f"{delay} - work->blocks * {hop}"
    with program.once_started(frames.lag):
        program.on_frame("chain/overlap", call(stage, "add_frame", total, frames.buffer, weights, frames.width))
    program.on_frame(
        "chain/overlap", call(stage, "take_finished", total, size, hop, early, program.reserve(frames.buffer, hop))
    )
    program.warm_up = max(program.warm_up, -(-delay // hop))
    return Block(frames.buffer, hop, delay=delay)


def _overlap_add(program: ChainProgram, stage: Stage, step: OverlapAdd, blocks: Sequence[Block], _: object) -> Block:
    return _add_up(program, stage, step.synthesis(stage.before), program.result(blocks[0]))


def _inverse_stft(program: ChainProgram, stage: Stage, step: InverseSTFT, blocks: Sequence[Block], _: object) -> Block:
    return _add_up(program, stage, step.synthesis(stage.before), _inverse_fft(program, stage, step, blocks, None))


CHAIN_STEPS: dict[type, ChainHandler] = {
    PreEmphasis: _emphasize,
    StackFrames: _stack,
    ApplyMask: _mask,
    Polar: _polar,
    Concatenate: _join,
    InverseFFT: _inverse_fft,
    OverlapAdd: _overlap_add,
    InverseSTFT: _inverse_stft,
}
