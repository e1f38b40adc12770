"""An ncnn network under construction, and its three files."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias, cast

import numpy as np

from pipeline.recipe.spec import Array

Dims: TypeAlias = tuple[int, ...]
Value: TypeAlias = int | float | Sequence[int] | Sequence[float]

FEATURE_MASK = 31
"""The parameter whose bits switch options off for one layer."""

_NO_HALF_FLOATS = 0b11
_MAGIC = 7767517
_FLOAT_TAG = bytes(4)
_INT8_TAG = (0x000D4B38).to_bytes(4, "little")
_INT8_SCALE_TERM = 8
_SIZE_KEYS = {1: (0,), 2: (1, 0), 3: (2, 1, 0), 4: (2, 11, 1, 0)}
"""The parameters that hold a blob's sizes, outermost first."""


@dataclass(frozen=True)
class Blob:
    """Values in ONNX's order, but in a shape of ncnn's: one to four axes, and no batch."""

    name: str
    dims: Dims


@dataclass(frozen=True)
class Integers:
    """A layer's integer weights. The scales divide, as in the plan; ncnn's files hold their reciprocals."""

    values: Array
    weight_scales: Array
    input_scale: float

    def multipliers(self) -> tuple[Array, Array]:
        return 1 / self.weight_scales.astype("<f4"), 1 / np.array([self.input_scale], "<f4")


@dataclass
class Layer:
    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    params: dict[int, Value] = field(default_factory=dict)
    weights: Array | None = None
    arrays: tuple[Array, ...] = ()
    """What follows the weights without a tag, such as the bias."""
    integers: Integers | None = None


class Net:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.half_floats = True
        self._taken: set[str] = set()

    def add(
        self, kind: str, hint: str, inputs: Sequence[Blob], dims: Dims, params: Mapping[int, Value] | None = None
    ) -> Blob:
        """Append a layer, named after `hint` like its one output."""
        name = self._unused(hint)
        self.layers.append(Layer(kind, name, [blob.name for blob in inputs], [name], dict(params or {})))
        return Blob(name, dims)

    def source(self, kind: str, hint: str, dims: Dims) -> Blob:
        return self.add(kind, hint, [], dims, _sizes(dims))

    def reshape(self, blob: Blob, dims: Dims) -> Blob:
        assert math.prod(dims) == math.prod(blob.dims)
        return blob if blob.dims == dims else self.add("Reshape", f"{blob.name}_view", [blob], dims, _sizes(dims))

    def param(self, *, int8: bool) -> bytes:
        layers = list(self._with_splits())
        lines = [str(_MAGIC), f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
        for layer in layers:
            params = layer.params | ({_INT8_SCALE_TERM: 1} if int8 and layer.integers else {})
            if not self.half_floats:
                params[FEATURE_MASK] = cast(int, params.get(FEATURE_MASK, 0)) | _NO_HALF_FLOATS
            head = f"{layer.kind:<24} {layer.name:<24} {len(layer.inputs)} {len(layer.outputs)}"
            lines.append(" ".join([head, *layer.inputs, *layer.outputs, *(_spell(*each) for each in params.items())]))
        return "".join(f"{line}\n" for line in lines).encode()

    def bin(self, *, int8: bool) -> bytes:
        parts = []
        for layer in self.layers:
            arrays = layer.arrays
            if int8 and layer.integers:
                quantized = layer.integers.values.astype(np.int8).tobytes()
                parts += [_INT8_TAG, quantized, bytes(-len(quantized) % 4)]
                arrays += layer.integers.multipliers()
            elif layer.weights is not None:
                parts.append(_FLOAT_TAG)
                arrays = (layer.weights, *arrays)
            parts += [array.astype("<f4").tobytes() for array in arrays]
        return b"".join(parts)

    def table(self) -> bytes:
        scales = {layer.name: layer.integers.multipliers() for layer in self.layers if layer.integers}
        rows = [(f"{name}_param_0", weights) for name, (weights, _) in scales.items()]
        rows += [(name, blob) for name, (_, blob) in scales.items()]
        return "".join(
            " ".join([name, *(np.format_float_positional(each, trim="0") for each in values)]) + "\n"
            for name, values in rows
        ).encode()

    def _unused(self, hint: str) -> str:
        # The files split at spaces and hold 255 characters a name; a table takes any `_param_` for a weight row.
        stem = re.sub(r"(?<=_param)(?=_|$)", "s", re.sub(r"[^\w./:-]", "_", hint, flags=re.ASCII)[-200:])
        name, number = stem, 1
        while name in self._taken:
            name, number = f"{stem}.{number}", number + 1
        self._taken.add(name)
        return name

    def _with_splits(self) -> Iterator[Layer]:
        """A blob may have one reader only. `#` is in no other name."""
        readers = Counter(name for layer in self.layers for name in layer.inputs)
        copies = {name: [f"{name}#{each}" for each in range(count)] for name, count in readers.items() if count > 1}
        for layer in self.layers:
            yield replace(layer, inputs=[copies[name].pop() if name in copies else name for name in layer.inputs])
            if layer.name in copies:
                yield Layer("Split", f"{layer.name}#split", [layer.name], list(copies[layer.name]))


def _sizes(dims: Dims) -> dict[int, Value]:
    return dict(sorted(zip(_SIZE_KEYS[len(dims)], dims, strict=True)))


def _spell(key: int, value: Value) -> str:
    if isinstance(value, Sequence):
        return f"{-23300 - key}={','.join([str(len(value)), *map(_number, value)])}"
    return f"{key}={_number(value)}"


def _number(value: float) -> str:
    # The parser reads 15 characters, and knows a float by its point or exponent.
    return f"{np.clip(value, -3.4e38, 3.4e38):.8e}" if isinstance(value, float) else str(int(value))
