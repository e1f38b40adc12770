"""Proves what a step in the graph is given, and what a cell takes from one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pipeline.data.transformation import ApplyTo, Combination, Transformation
from pipeline.data.transforms.frames import Features
from pipeline.model.cells.binding import can_cast
from pipeline.model.cells.piece import Piece
from pipeline.model.chain.links import Operation, result_spec
from pipeline.model.chain.signals import Inlet, arrange, time_axis
from pipeline.model.signature import declared
from pipeline.model.streaming.stream import Framing
from pipeline.recipe.graph import Node
from pipeline.recipe.spec import Shape, Spec, format_shape
from pipeline.support.errors import SectionError

_log = logging.getLogger(__name__)

_CHECK_STEPS = "check FftLength, Bands, Frames and ComplexLayout in the steps before this cell"
_FRAMING_KEYS = ("FrameLength", "Hop", "Context", "FrameAxis")


def operation(node: Node[Any], inputs: Sequence[tuple[str, Spec]]) -> Operation:
    """`inputs` are signals with their specs. Raises SectionError."""
    step: Transformation = node.config
    if step.apply_to is not ApplyTo.ALL or step.channel is not None:
        key = "Channel" if step.apply_to is ApplyTo.ALL else "ApplyTo"
        raise SectionError(key, "a step with an Input acts on every set and every channel", fix=f"remove {key}")
    if step.training_only:
        raise SectionError("Type", f"this {step.TYPE} is for training, and is never run here", fix="remove the section")
    names, specs = zip(*inputs, strict=True)
    _require_count(step, names)
    for name, spec in inputs:
        if not spec.layout:
            fix = "give the data one array of up to three axes"
            raise SectionError("Input", f"a step takes rows, columns and channels, but {name} is {spec}", fix=fix)
    spec = result_spec(step, specs)
    for notice in () if isinstance(step, Combination) else step.notices(*specs):
        _log.warning("[%s] %s", node.name, notice)
    return Operation(node.name, step, names, spec, node.name)


def _require_count(step: Transformation, names: Sequence[str]) -> None:
    reads = step.READS if isinstance(step, Combination) else ("input",)
    if len(names) != len(reads) if reads else len(names) < 2:
        problem = f"this step takes {len(reads) or 'two or more'}, but Input gives {len(names)} ({'; '.join(names)})"
        fix = f"write Input={','.join(reads).upper() or 'FIRST,SECOND'}, and CELL,TENSOR for one of several outputs"
        raise SectionError("Input", f"wrong number of inputs: {problem}", fix=fix)


def frame_by_frame(piece: Piece, signals: Sequence[Spec]) -> None:
    """A streaming cell that is given frames takes one at a time, unless its keys say otherwise."""
    in_frames = signals and all(isinstance(spec, Features) for spec in signals)
    if in_frames and piece.stream.framing and not any(map(piece.node.given, _FRAMING_KEYS)):
        piece.stream = replace(piece.stream, framing=Framing(stacked=True))


def inlet(piece: Piece, name: str, source: str, signal: Spec) -> Inlet:
    """Raises SectionError if the piece's input `name` cannot take `signal`."""
    framing, wanted = piece.stream.framing, piece.inputs[name]
    found = _fitted(signal, wanted.shape, framing)
    if found and can_cast(signal.dtype, wanted.dtype):
        return Inlet(name, source, found[0], Spec(found[1], wanted.dtype))
    own = declared(piece.model.graph.input)[name]
    given = f"gives {signal}"
    if isinstance(signal, Features) and framing:
        given = f"gives frames of {format_shape((signal.width, signal.shape[2]))}, as values x channels"
    fix = _fix(signal, wanted.shape, framing) if not found else "export the model with a float input"
    raise SectionError("Input", f"[{source}] {given}, but the model's input {name} takes {own}", fix=fix)


def _fitted(signal: Spec, wanted: Shape, framing: Framing | None) -> tuple[tuple[int, ...], Shape] | None:
    if not framing:
        return arrange(signal, wanted, None)
    recording = framing.recording_spec(Spec(wanted)).shape
    return arrange(signal, recording, 1 if framing.stacked else framing.axis)


def _fix(signal: Spec, wanted: Shape, framing: Framing | None) -> str:
    rows, columns, channels = signal.shape
    if time_axis(signal) is not None and isinstance(signal, Features):
        if _fitted(signal, wanted, Framing(stacked=True)):
            stacked = "write StackedFrames=1, to run the model on each frame"
            return f"remove {', '.join(_FRAMING_KEYS)}, and {stacked}" if framing else stacked
        for axis in range(1, len(wanted)) if framing else ():
            if _fitted(signal, wanted, Framing(axis=axis)):
                return f"write FrameAxis={axis}"
        width, size = signal.width, wanted[-1] if wanted else None
        if framing and framing.stacked and channels == 1 and width and size and size > width and not size % width:
            return f"if it takes {size // width} frames at once, add a StackFramesTransformation; else {_CHECK_STEPS}"
    if not framing and arrange(replace(signal, shape=(columns, rows, channels)), wanted, None):
        return "rows and columns are swapped: switch TimeAxis in the step that cuts the frames"
    if not framing and None in signal.shape and None not in wanted:
        return "? varies from file to file: add a FixLengthTransformation, or run the model along it with FrameAxis"
    return _CHECK_STEPS
