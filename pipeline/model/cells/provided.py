"""What the provider hands to the cells, and what to say when a model cannot take it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pipeline.model.cells.binding import fit, fit_but_for_ones, fit_whole
from pipeline.model.chain.signals import CHANNELS_FIRST, CHANNELS_LAST, LAYOUT, Source
from pipeline.recipe.graph import Node
from pipeline.recipe.spec import Shape, Spec, format_shape
from pipeline.support.errors import Problem

SIZE_KEYS = ("Size", "SizeX", "Shape")


@dataclass(frozen=True)
class Provided:
    provider: Node[Any]
    specs: tuple[Spec, ...]
    """One for each array of a stimulus, without a batch axis."""
    frame: Spec | None = None
    """The last transformation's result, where there are transformations."""

    @property
    def channels_last(self) -> bool:
        return self.provider.text("Layout").strip().upper() == "HWC"

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        """The arrays as the signals of a chain."""
        first, name = self.specs[0], self.provider.name
        if len(self.specs) > 1 or (not self.frame and not 0 < len(first.shape) <= 3):
            return tuple(Source(f"{name},{index}", spec) for index, spec in enumerate(self.specs))
        axes = CHANNELS_LAST if self.channels_last and (self.frame or len(first.shape) == 3) else CHANNELS_FIRST
        laid_out = (1, 1, *first.shape)[-3:]
        frame = self.frame or replace(first, shape=tuple(laid_out[axes.index(axis)] for axis in range(3)))
        return (Source(name, replace(frame, layout=LAYOUT), axes),)

    @property
    def key(self) -> str:
        """The key that declares the size. Without one, the data or the model decide it."""
        return next(filter(self.provider.given, SIZE_KEYS), "")

    def shape_for(self, index: int, wanted: Shape) -> Shape | None:
        """How an input of `wanted` takes this array; None if it cannot."""
        sample = self.specs[index].shape
        batched = fit(sample, wanted, loose=not self.key)
        # An open first axis is taken for the batch: two channels must never pass as two samples.
        unbatched = len(wanted) < 2 or wanted[0] is not None or not self.key
        whole = fit_whole(sample, wanted) if unbatched else None
        shapes = batched or whole, None if self.key else fit_but_for_ones(sample, wanted)
        # A size that varies from file to file cannot always be the one that the model insists on.
        return next((shape for shape in shapes if shape is not None and shape.count(None) >= sample.count(None)), None)

    def mismatch(self, index: int, cell: Node[Any], name: str, wanted: Shape) -> Problem:
        sample, needed = self.specs[index].shape, wanted[1:] if len(wanted) > 1 else wanted
        given = f"{self._setting()} makes stimuli of" if self.key else "the stimuli are"
        aligned = (*[1] * (len(sample) - len(needed)), *needed)
        message = f"{given} {format_shape(sample)}, but the model takes {format_shape(aligned)}"
        notes = [f"its input {name!r} is {format_shape(wanted)}, batch first: {cell.origin('File')}"]
        if None in sample:
            notes.append("? is a size that varies from file to file")
        if self.key in ("Size", "SizeX"):
            notes.append("the size is that after the transformations: width, height, channels, the reverse of ONNX")
        return self.provider.problem(self.key, message, notes=notes, fix=self._fix(sample, needed, cell))

    def _setting(self) -> str:
        keys = ("SizeX", "SizeY", "NbChannels") if self.key == "SizeX" else (self.key,)
        return ", ".join(f"{key}={self.provider.text(key)}" for key in keys if self.provider.given(key))

    def _fix(self, sample: Shape, needed: Shape, cell: Node[Any]) -> str:
        channels_last = self.channels_last
        if len(sample) == 3 and None not in sample:
            first, second, third = sample
            if channels_last and fit((third, first, second), (1, *needed)):
                return f"the model wants channels first: write {_size_key((third, first, second))} and Layout=CHW"
            if not channels_last and fit((second, third, first), (1, *needed)):
                shape = f" and {_shape_key((second, third, first))}" if self.key == "Shape" else ""
                return f"the model wants channels last: write Layout=HWC{shape}"
            if not channels_last and fit((first, third, second), (1, *needed)):
                swap = f"or switch Transpose in [{cell.name}]"
                return f"rows and columns are swapped: make the transformations yield {_size_key(needed)}, {swap}"
        wants_last = _looks_channels_last(needed)
        as_shape = self.key == "Shape" or None in needed or len(needed) > 3 or channels_last or wants_last
        setting = _shape_key(needed) if as_shape else _size_key(needed)
        layout = " and Layout=HWC" if wants_last and not channels_last else ""
        free = " (or any number for -1)" if None in needed else ""
        return f"write {setting}{free}{layout}, with transformations that yield it"


def _looks_channels_last(shape: Shape) -> bool:
    return len(shape) == 3 and shape[2] in (1, 3, 4) and (shape[0] or 5) > 4


def _size_key(shape: Shape) -> str:
    return "Size=" + format_shape((*reversed(shape), *[1] * (3 - len(shape)))).replace("x", " ")


def _shape_key(shape: Shape) -> str:
    return "Shape=" + " ".join(str(size or -1) for size in shape)
