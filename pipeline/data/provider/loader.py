"""What turns an item into the model's inputs, and the rule by which two shapes agree."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from pipeline.data.items import Item, Split, file_digest
from pipeline.data.placement import Placement
from pipeline.data.transformation import Transformation
from pipeline.data.transforms.frames import Features
from pipeline.recipe.spec import Array, Shape, Spec, Step


@dataclass(frozen=True)
class FrontEndFacts:
    """The scored set's path from a decoded file to the provider's output. `export.base.FrontEnd` has these fields."""

    source: Spec
    steps: tuple[tuple[str, Transformation], ...]
    channels_last: bool
    sample_scale: float
    obstacle: str


class Loader(Protocol):
    names: tuple[str, ...]
    specs: tuple[Spec, ...]
    steps: tuple[Step, ...]
    front_end: FrontEndFacts | None
    frame: Spec | None
    sizes: Mapping[Shape, str]

    def load(self, item: Item, split: Split) -> tuple[Array, ...]: ...

    def placement(self, item: Item, split: Split) -> Placement | None: ...

    def settings(self) -> object:
        """All that shapes a stimulus, as JSON values."""


@lru_cache(maxsize=4096)
def fit(shape: Shape, wanted: Shape) -> Shape | None:
    """`shape` with the axes of `wanted`, if the two differ only by axes of 1; else None. A size of None matches any."""
    if not shape or not wanted:
        fits = all(size == 1 for size in shape) and all(size in (None, 1) for size in wanted)
        return (1,) * len(wanted) if fits else None
    dropped = fit(shape[1:], wanted) if shape[0] == 1 else None
    if dropped is not None and len(shape) > len(wanted):
        return dropped
    agree = shape[0] is None or wanted[0] in (None, shape[0])
    if agree and (rest := fit(shape[1:], wanted[1:])) is not None:
        return (shape[0] or wanted[0], *rest)
    if dropped is None and wanted[0] in (None, 1) and (rest := fit(shape, wanted[1:])) is not None:
        return (1, *rest)
    return dropped


def common(specs: Iterable[Spec]) -> Spec:
    """The first spec, with None for every size, and for the rate, in which the others differ from it."""
    first, *others = dict.fromkeys(specs)
    columns = zip(first.shape, *(spec.shape for spec in others), strict=False)
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in columns)
    rate = first.sample_rate if all(spec.sample_rate == first.sample_rate for spec in others) else None
    if isinstance(first, Features) and first.origin and others:
        first = dataclasses.replace(first, origin=dataclasses.replace(first.origin, samples=None))
    return dataclasses.replace(first, shape=shape, sample_rate=rate)


def by_content(value: object) -> object:
    """Settings as JSON values, with each file, and each plug-in's source, replaced by its hash."""
    if isinstance(value, Path):
        return file_digest(value) if value.is_file() else str(value)
    if isinstance(value, tuple | list):
        return [by_content(each) for each in value]
    if dataclasses.is_dataclass(value):
        kind = type(value)
        fields = {field.name: by_content(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return [kind.__name__, fields, _plugin_source(kind)]
    return repr(value)


def _plugin_source(kind: type) -> object:
    if kind.__module__.startswith("pipeline."):
        return None
    methods = [member for member in vars(kind).values() if inspect.isfunction(member)]
    files = sorted({Path(method.__code__.co_filename) for method in methods})
    return [file_digest(file) for file in files if file.is_file()]
