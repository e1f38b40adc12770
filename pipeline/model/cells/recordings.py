"""What to say when the provider's recordings do not fit a streaming cell. No fix here asks for a size in [sp]."""

from itertools import product

from pipeline.data.provider.loader import fit
from pipeline.data.transforms.frames import Features
from pipeline.model.cells.piece import Piece
from pipeline.model.cells.provided import Provided
from pipeline.model.chain.signals import CHANNELS_FIRST, CHANNELS_LAST, time_axis
from pipeline.model.streaming.stream import Framing
from pipeline.recipe.spec import Spec, format_shape
from pipeline.support.errors import Problem

_TIME = -1


def recording_mismatch(provided: Provided, index: int, piece: Piece, name: str) -> Problem:
    frame, framing = piece.stream.inputs[name], piece.stream.framing
    assert framing
    along = "stacked" if framing.stacked else f"along axis {framing.axis % len(frame.shape)}"
    recordings = f"recordings of {format_shape(provided.specs[index].shape)}"
    message = f"{recordings} cannot be cut into frames of {format_shape(frame.shape)}, {along}"
    notes = [f"[{piece.name}] streams, and its input {name!r} takes one frame: {piece.node.origin('File')}"]
    if provided.key:
        notes.append(f"{provided.key} describes a whole recording, and not one frame")
        return provided.provider.problem(
            provided.key, message, notes=notes, fix=f"remove {provided.key}: the cell cuts the frames"
        )
    signal = provided.sources[index].spec
    fix = _changes(provided, signal, piece, frame, framing) if signal.layout else ""
    if not fix and isinstance(signal, Features):
        fix = (
            f"the steps give {signal.width} values a frame: check their Bands, Coefficients or FftLength, "
            "or join several frames with StackFramesTransformation"
        )
    fix = fix or "add the steps that make the model's features, or check FrameAxis"
    return piece.node.problem("Input", message, notes=notes, fix=fix)


def _changes(provided: Provided, signal: Spec, piece: Piece, frame: Spec, framing: Framing) -> str:
    """The fewest settings that put the signal's time where the model takes it."""
    framings = {"": framing}
    if not framing.stacked:
        steps = framing.context + framing.length if piece.node.given("FrameLength") else None
        axes = (axis for axis, size in enumerate(frame.shape) if axis and steps in (None, size))
        framings |= {f"FrameAxis={axis} in [{piece.name}]": Framing(axis=axis) for axis in axes}
        if not any(map(piece.node.given, ("FrameLength", "Hop", "Context"))):
            framings[f"StackedFrames=1 in [{piece.name}]"] = Framing(stacked=True)
    sizes = list(signal.shape)
    sizes[time := time_axis(signal) or 0] = _TIME
    turns = {"": sizes}
    if isinstance(signal, Features):
        turns[f"TimeAxis={('Columns', 'Rows')[time]} in the step that cuts the frames"] = [sizes[1], sizes[0], sizes[2]]
    own, other = (CHANNELS_LAST, CHANNELS_FIRST)[:: 1 if provided.channels_last else -1]
    layouts = {"": own, f"Layout={'CHW' if provided.channels_last else 'HWC'} in [{provided.provider.name}]": other}
    working = (
        [*filter(None, changes)]
        for changes in product(framings, turns, layouts)
        if fit(tuple(turns[changes[1]][axis] for axis in layouts[changes[2]]), _marked(frame, framings[changes[0]]))
    )
    fewest = min(working, key=len, default=[])
    return f"write {', and '.join(fewest)}" if fewest else ""


def _marked(frame: Spec, framing: Framing) -> tuple[int | None, ...]:
    sizes = list(framing.recording_spec(frame).shape)
    sizes[1 if framing.stacked else framing.axis] = _TIME
    return tuple(sizes)
