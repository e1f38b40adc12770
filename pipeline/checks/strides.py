"""A model that leaves its input's size open may still need a multiple of its strides. Only running it shows that."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import islice

import numpy as np

from pipeline.model.cells.binding import Binding
from pipeline.model.cells.piece import Piece
from pipeline.recipe.spec import Shape, format_shape
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError, Problem

_STRIDES = (2, 4, 8, 16, 32, 64, 128)
_MOST_TRIED = 8
_MOST_CHANNELS = 4
_MOST_VALUES = 1 << 26


def stride_problem(piece: Piece, binding: Binding, sizes: Mapping[Shape, str]) -> Problem | None:
    """For a cell that takes images. `sizes` are the stimuli's, each with a file that has it."""
    declared = piece.stream.inputs[binding.name].shape
    sides = [axis for axis, size in enumerate(declared) if axis and size is None]
    if len(piece.inputs) > 1 or len(declared) != 4 or not sides or {len(size) for size in sizes} != {3}:
        return None
    try:
        runs = _trials(binding, Session(piece.model, optimize=False))
    except ModelError:
        return None  # That is no matter of sizes, and is reported as what it is.
    open_axes = [axis - 1 for axis in sides if any((size[axis - 1] or 0) > _MOST_CHANNELS for size in sizes)]

    def changed(size: Shape, change: Callable[[int], int]) -> Shape:
        return tuple(change(side or 1) if axis in open_axes else side for axis, side in enumerate(size))

    # What a stride makes of a size depends on its remainder, so a small size can stand for a large one.
    small = {changed(size, lambda side: min(side, _STRIDES[-1] + side % _STRIDES[-1])): size for size in sizes}
    unlike = {changed(size, lambda side: side % 32): size for size in small}
    narrowest = sorted(small, key=lambda size: sorted(side or 0 for side in size)[1])[:1]
    tried = islice(dict.fromkeys([*narrowest, *unlike.values(), *small]), _MOST_TRIED)
    faulty = next((small[size] for size in tried if not runs(size) and not runs(small[size])), None)
    if faulty is None:
        return None
    # An odd multiple of a stride is no multiple of any larger one.
    stride = next(
        (each for each in _STRIDES if all(runs(changed(faulty, _odd_multiple(each, more))) for more in (0, 2))), None
    )
    subject = f"{sizes[faulty]} comes out at {format_shape(faulty)}"
    if stride and any((faulty[axis] or 0) % stride for axis in open_axes):
        fix = f"choose such a size, or set MultipleOf={stride} in a ResizeTransformation or a LetterboxTransformation"
        return piece.node.problem("File", f"{subject}, but the model's strides need multiples of {stride}", fix=fix)
    if None not in binding.spec.shape:
        return None  # The cell's own trial has told all that is known.
    fix = "feed the model the size that it was trained on"
    return piece.node.problem("File", f"{subject}, on which the model cannot run", fix=fix)


def _odd_multiple(stride: int, more: int) -> Callable[[int], int]:
    """A little above a multiple of the largest stride, since a little below one passes where sizes round up."""
    largest = _STRIDES[-1]
    return lambda side: max(min(side, 4 * largest) // (2 * largest), 1) * 2 * largest + (1 + more) * stride


def _trials(binding: Binding, session: Session) -> Callable[[Shape], bool]:
    @cache
    def runs(size: Shape) -> bool:
        shape = [1, *(side or 1 for side in size)]
        if np.prod(shape) > _MOST_VALUES:
            return True
        try:
            session.run([{binding.name: np.zeros(shape, binding.spec.dtype)}])
        except ModelError:
            return False
        return True

    return runs
