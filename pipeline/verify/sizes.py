"""The `Sizes` key: other input sizes, and samples fitted to them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from pipeline.model.network import Network
from pipeline.recipe.spec import Array, format_shape
from pipeline.runtime.base import Tensors
from pipeline.support.errors import SectionError, SizeError

Dimensions: TypeAlias = tuple[int, ...]

_SHAPE = re.compile(r"[1-9][0-9]{0,9}(x[1-9][0-9]{0,9})*")
_MOST_ELEMENTS = 2**28


def parse_size(size: str) -> list[Dimensions]:
    """One shape for each input."""
    words = size.lower().replace("\N{MULTIPLICATION SIGN}", "x").split(",")
    if not all(map(_SHAPE.fullmatch, words)):
        fix = "write sizes such as 3x32x32, with spaces between them and commas between the inputs of one"
        raise SectionError("Sizes", f"{size[:60]!r} is not a size", fix=fix)
    shapes = [tuple(map(int, word.split("x"))) for word in words]
    if max(map(math.prod, shapes)) > _MOST_ELEMENTS:
        raise SectionError("Sizes", f"{size[:60]} has more than {_MOST_ELEMENTS:,} elements", fix="try a smaller size")
    return shapes


def size_problems(size: str, network: Network) -> Iterator[SectionError]:
    names = data_inputs(network.inputs, network.state, network.constants)
    shapes = parse_size(size)
    if len(shapes) != len(names):
        message = f"{size} has {len(shapes)} shapes, for the inputs {', '.join(names)}"
        yield SizeError("Sizes", message, fix="give one shape for each input, joined by commas")
        return
    declared = {value.name: value.type.tensor_type.shape.dim for value in network.model.graph.input}
    for name, shape in zip(names, shapes, strict=True):
        own = network.inputs[name].shape
        takes = tuple(each.dim_value if each.dim_value > 0 else None for each in declared[name]) or (None,) * len(own)
        fits = all(fixed in (None, given) for fixed, given in zip(takes[::-1], shape[::-1], strict=False))
        if len(takes) - len(shape) not in (0, 1) or not fits:
            message = f"input {name} takes {format_shape(takes)}, not {format_shape(shape)}"
            yield SizeError("Sizes", message, fix="vary only the sizes marked ?, or export the model with open sizes")


def data_inputs(inputs: Mapping[str, object], *others: Mapping[str, object]) -> list[str]:
    return [name for name in inputs if not any(name in other for other in others)]


def fit(sample: Tensors, names: Sequence[str], size: str) -> Tensors:
    return sample | {name: _fit(sample[name], shape) for name, shape in zip(names, parse_size(size), strict=True)}


def _fit(array: Array, shape: Dimensions) -> Array:
    for axis, length in enumerate(shape, array.ndim - len(shape)):
        array = np.take(array, np.arange(length), axis, mode="wrap")
    return array
