"""Words for a size that does not fit: both sizes, where each came from, and a fix."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.data.provider.chain import StepError, Traced
from pipeline.data.provider.loader import fit
from pipeline.data.provider.section import Declaration, Layout
from pipeline.recipe.spec import Shape, Spec, format_shape
from pipeline.support.errors import Problem

_AXIS_KEYS = (("Height", "NbRows"), ("Width", "Length", "Duration", "NbCols"), ("NbChannels", "CSChannel"))


def step_problem(error: StepError, source: Spec, files: str) -> Problem:
    """A step's own complaint, with the way its input came."""
    problem = error.link.locate(error.cause)
    notes = (*problem.notes, f"its input is {_words(error.spec)}", *_history(error.trail, source, files))
    return replace(problem, notes=notes)


def size_problem(declaration: Declaration, trail: Sequence[Traced], source: Spec, final: Spec, files: str) -> Problem:
    """The transformations' result is not what the provider declares."""
    declared = _declared(declaration)
    actual = _written(declaration, final.shape)
    if trail:
        message = f"{declared} is the size after the transformations, but they give {actual}"
    else:
        message = f"{declared} is the size after the transformations, but there are none, and the data is {actual}"
    notes = _history(trail, source, files)
    if trail and declaration.frame == source.shape:
        notes.append("the declared size is that of the files, before the transformations")
    return declaration.problem(message, notes=tuple(notes), fix=_fix(declaration, final, actual, bool(trail)))


def _history(trail: Sequence[Traced], source: Spec, files: str) -> list[str]:
    notes = [f"read from {files}: {_words(source)}"]
    for step in trail:
        changed = [axis for axis in range(3) if step.before.shape[axis] != step.after.shape[axis]]
        if changed or step.before.dtype != step.after.dtype:
            keys = [key for axis in changed for key in _AXIS_KEYS[axis] if step.link.given(key)]
            notes.append(f"after {step.link.origin(keys[0] if keys else 'Type')}: {_words(step.after)}")
    return notes


def _words(spec: Spec) -> str:
    rows, columns, channels = ("?" if size is None else size for size in spec.shape)
    planes = f"{channels} channel{'' if channels == 1 else 's'}"
    if spec.sample_rate and rows == 1:
        return f"{columns} samples at {spec.sample_rate:g} Hz, {planes}"
    return f"{columns} wide, {rows} high, {planes}, {spec.dtype}"


def _declared(declaration: Declaration) -> str:
    if declaration.key == "Shape":
        return "Shape=" + _spaced(declaration.provider.shape)
    if declaration.frame is None:
        return f"NbChannels={declaration.provider.nb_channels}"
    return _setting(declaration, declaration.frame)


def _written(declaration: Declaration, frame: Shape) -> str:
    """A frame's size as the recipe's own key would spell it."""
    if declaration.key != "Shape":
        return _spaced((frame[1], frame[0], frame[2]))
    shape = list(declaration.laid_out(frame))
    while len(shape) > len(declaration.provider.shape) and 1 in shape:
        shape.remove(1)
    return _spaced(tuple(shape))


def _setting(declaration: Declaration, frame: Shape) -> str:
    rows, columns, channels = frame
    if declaration.key == "SizeX":
        return f"SizeX={columns}, SizeY={rows}, NbChannels={channels}"
    if declaration.key == "":
        return f"NbChannels={channels}"
    return f"{declaration.key}={_written(declaration, frame)}"


def _fix(declaration: Declaration, final: Spec, actual: str, transformed: bool) -> str:
    adopt = f"set {_setting(declaration, final.shape)}"
    if None in final.shape[:2] and declaration.key:  # Only Shape can say so, and with -1.
        varying = "Shape=" + _spaced(declaration.laid_out(final.shape)).replace("?", "-1")
        adopt = f"set {varying}" if declaration.key == "Shape" else f"write {varying} in place of the size"
    wanted, (rows, columns, channels) = declaration.frame, final.shape
    if wanted is None:
        other = Layout.CHW if declaration.provider.layout is Layout.HWC else Layout.HWC
        flipped = final.shape if other is Layout.HWC else (channels, rows, columns)
        if declaration.shape and fit(flipped, declaration.shape) is not None:
            return f"set Layout={other} for {format_shape(flipped)}"
        return f"{adopt}, or add a transformation that turns {actual} into the declared size"
    if wanted[:2] == (rows, columns):
        step = "ChannelExtractionTransformation with CSChannel=Gray" if wanted[2] == 1 else "ColorSpaceTransformation"
        return adopt if final.sample_rate else f"{adopt}, or add a {step}"
    if sorted(map(str, wanted)) == sorted(map(str, final.shape)):
        return f"{adopt}: the order is columns, rows, channels; use Shape and Layout for ONNX's order"
    size = f"Width={wanted[1]} and Height={wanted[0]}"
    if transformed:
        return f"{adopt} if that is what the model takes, or make the transformations end at {size}"
    step = "PadCropTransformation" if final.sample_rate else "RescaleTransformation"
    return f"add a {step} with {size}, or {adopt} if every file has that size"


def _spaced(shape: Shape) -> str:
    return " ".join("?" if size is None else str(size) for size in shape)
