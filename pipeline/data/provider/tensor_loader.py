"""Feeds stored tensors as they are, checked against the model's inputs or the provider's size."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from pipeline.data.collect import Dataset
from pipeline.data.items import Header, Item, Reader, Split
from pipeline.data.placement import Placement
from pipeline.data.provider.loader import FrontEndFacts, by_content, common, fit
from pipeline.data.provider.section import Declaration, ProviderConfig
from pipeline.data.survey import some
from pipeline.data.tensors.pairing import pair_arrays
from pipeline.recipe.spec import Array, Shape, Spec, Step, format_shape
from pipeline.support.errors import DataError, Problem, RecipeError, SectionError

log = logging.getLogger(__name__)

_MOST_CHANNELS = 4


@dataclass(frozen=True)
class _Input:
    name: str
    shapes: tuple[Shape, ...]
    """The shapes that it takes, best first; none for any."""
    dtype: str | None
    origin: str


class TensorFeed:
    front_end: FrontEndFacts | None = None
    frame: Spec | None = None

    def __init__(self, dataset: Dataset, declaration: Declaration, model_inputs: Mapping[str, Spec] | None) -> None:
        self._dataset, self._declaration = dataset, declaration
        self._inputs = self._wanted(model_inputs or {})
        self.names = tuple(each.name for each in self._inputs)
        try:
            self._sources = {reader: self._pair(reader, item) for reader, item in self._readers().items()}
        except SectionError as error:
            raise RecipeError(dataset.node.locate(error)) from error
        stored, delivered = self._prove()
        self._warn_of_unscaled(stored, delivered[0])
        self.specs = tuple(map(common, zip(*delivered, strict=True)))
        node, names = dataset.node, dataset.reader.names
        self.sizes: Mapping[Shape, str] = {}
        self.steps = (
            *(Step(node.name, f"{node.config.TYPE}: {name}", spec) for name, spec in zip(names, stored, strict=False)),
            *(
                Step(declaration.name, f"provider: {name}", spec)
                for name, spec in zip(self.names, self.specs, strict=True)
            ),
        )

    def load(self, item: Item, split: Split) -> tuple[Array, ...]:
        header, arrays = item.reader.read(item.entry)
        specs = self._deliver(header, item, item.name)
        picked = [arrays[index] for index in self._sources[item.reader]]
        return tuple(_cast(*each, item.name) for each in zip(picked, specs, self.names, strict=True))

    def placement(self, item: Item, split: Split) -> Placement | None:
        """A stored tensor is its own image, if it has two long axes beside a few channels."""
        sides = [size for size in item.reader.header(item.entry).specs[0].shape if size and size > _MOST_CHANNELS]
        return Placement.unchanged(sides[1], sides[0]) if len(sides) == 2 else None

    def settings(self) -> object:
        return by_content([[(each.name, each.shapes, each.dtype) for each in self._inputs], [*self._sources.values()]])

    def _readers(self) -> dict[Reader, Item]:
        """Each with an item whose header is sound."""
        sound = (item for items in self._dataset.merged_headers().values() for item in items)
        listed = (item for items in self._dataset.sets.values() for item in items)
        return {item.reader: item for item in chain(listed, sound)}

    def _wanted(self, model_inputs: Mapping[str, Spec]) -> list[_Input]:
        declared, stored = self._declaration.shape, self._dataset.reader.names
        # A model's first axis is its batch, unless the data says that it has none.
        inputs = [
            _Input(name, (spec.shape[1:], spec.shape), spec.dtype, f"the model's input {name} takes {_shown(spec)}")
            for name, spec in model_inputs.items()
        ] or [_Input(name if len(stored) > 1 else "stimuli", (), None, "") for name in stored]
        if declared is None:
            return inputs
        if len(inputs) > 1:
            key = self._declaration.key
            message = f"{key} declares one size, but there are {len(inputs)} inputs"
            raise RecipeError(self._declaration.problem(message, fix=f"remove {key}: the model declares the sizes"))
        assert self._declaration.node
        origin = f"{self._declaration.node.origin(self._declaration.key)} declares {format_shape(declared)}"
        return [replace(inputs[0], shapes=(declared,), origin=origin)]

    def _pair(self, reader: Reader, item: Item) -> tuple[int, ...]:
        def fits(name: str, index: int) -> bool:
            stored, wanted = reader.header(item.entry).specs[index], self._inputs[self.names.index(name)]
            return _fitted(stored.shape, wanted.shapes) is not None and _castable(stored.dtype, wanted.dtype)

        return pair_arrays(self.names, reader.names, self._dataset.node.config.input_arrays, fits)

    def _prove(self) -> tuple[list[Spec], list[tuple[Spec, ...]]]:
        headers = self._dataset.merged_headers()
        delivered = []
        problems: list[Problem] = []
        for header, items in headers.items():
            try:
                delivered.append(self._deliver(header, items[0], some([item.name for item in items[:2]], 1)))
            except DataError as error:
                problems += error.problems
        if problems and not (delivered and self._dataset.skips_errors):
            raise RecipeError(*problems[:10])
        return [common(specs) for specs in zip(*(header.specs for header in headers), strict=False)], delivered

    def _warn_of_unscaled(self, stored: list[Spec], delivered: tuple[Spec, ...]) -> None:
        if self._declaration.config != ProviderConfig():
            log.warning("the provider's ConfigSection is not used: tensors with no transformation are fed as stored")
        for name, index, spec in zip(self.names, next(iter(self._sources.values())), delivered, strict=True):
            if stored[index].dtype in ("uint8", "int16") and np.dtype(spec.dtype).kind == "f":
                log.warning(
                    "%s is stored as %s and fed as %s, unscaled; a RangeAffineTransformation can scale it",
                    *(name, stored[index].dtype, spec.dtype),
                )

    def _deliver(self, header: Header, item: Item, where: str) -> tuple[Spec, ...]:
        specs, problems = [], []
        for wanted, index in zip(self._inputs, self._sources[item.reader], strict=True):
            stored = header.specs[index]
            shape = _fitted(stored.shape, wanted.shapes)
            dtype = wanted.dtype or ("float32" if np.dtype(stored.dtype).kind == "f" else stored.dtype)
            if shape is None or not _castable(stored.dtype, dtype):
                problems.append(self._misfit(f"{item.reader.names[index]} of {where}", stored, wanted, shape is None))
            specs.append(Spec(shape or (), dtype, stored.sample_rate))
        if problems:
            raise DataError(*problems)
        return tuple(specs)

    def _misfit(self, subject: str, stored: Spec, wanted: _Input, of_size: bool) -> Problem:
        fix = "store one sample's tensor in that shape; an axis of 1 more or less does not matter"
        squeezed = [size for size in stored.shape if size != 1]
        if not of_size:
            fix = f"store it as {wanted.dtype}"
        elif squeezed and _fitted((squeezed[-1], *squeezed[:-1]), wanted.shapes) is not None:
            fix = "the data has its channels last: set ChannelsLast=1 in [database]"
        message = f"the array {subject} is {_shown(stored)}, but {wanted.origin}"
        if self._declaration.key:
            return self._declaration.problem(message, fix=fix)
        return self._dataset.node.problem("DataPath", message, fix=fix)


def _castable(stored: str, wanted: str | None) -> bool:
    return np.dtype(stored).kind != "f" or np.dtype(wanted or stored).kind == "f"


def _shown(spec: Spec) -> str:
    return f"{format_shape(spec.shape)} {spec.dtype}"


def _fitted(shape: Shape, choices: tuple[Shape, ...]) -> Shape | None:
    fits = (fit(shape, choice) for choice in choices)
    return next((each for each in fits if each is not None), None) if choices else shape


def _cast(array: Array, spec: Spec, name: str, where: str) -> Array:
    with np.errstate(all="ignore"):
        cast = array.astype(spec.dtype, order="C").reshape([size or 0 for size in spec.shape])
    if cast.dtype.kind != "f" and cast.dtype != array.dtype and not np.array_equal(cast.ravel(), array.ravel()):
        raise DataError(f"{where}: {name} holds values that do not fit the input's type, {spec.dtype}")
    # Infinity stays, as masks use it.
    if cast.dtype.kind == "f" and np.isnan(cast).any():
        raise DataError(f"{where}: {name} holds NaN", fix="mend the sample, or set OnError=Skip in [database]")
    return cast
