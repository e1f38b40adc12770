"""Collects a program's operations, and holds back those whose result has no encoding yet."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.program import Index, Op, Sizes, Tensor
from pipeline.backends.c.settings import Rescaling
from pipeline.ops.base import Attributes, UnsupportedError
from pipeline.qgraph import plan
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import NO_CLAMP, Clamp
from pipeline.recipe.spec import Array


@dataclass(frozen=True, eq=False)
class Accumulator:
    """Integer sums, waiting to learn which encoding they are rescaled to. With none, they become floats."""

    shape: Sizes
    finish: Callable[[Encoding | None, Clamp], Tensor]
    clamp: Clamp = NO_CLAMP


@dataclass(frozen=True, eq=False)
class Chain:
    """A pointwise function of one integer tensor. It becomes a table, or float steps if nothing encodes it."""

    root: Tensor
    function: Callable[[Array], Array]
    """From real values in one row to a row for each channel, or to one row for all."""
    in_float: Callable[[], Tensor]
    axis: int | None = None
    """The axis along which its constants vary."""
    gain: Array = field(default_factory=lambda: np.ones((1, 1)))
    """The constant that the root is first multiplied by, if any: a hint for recognising a hard-swish."""
    in_stages: "Callable[[], Symbol] | None" = None
    """Its last operator alone, on 16-bit results of those before it."""
    is_tame: bool = True
    """Whether 16 bits can hold its values, as they cannot those of a quotient or a power."""

    @property
    def shape(self) -> Sizes:
        return self.root.shape


Symbol: TypeAlias = Array | Tensor | Accumulator | Chain
"""A constant, a computed tensor, or a result that is still held back."""


@dataclass(frozen=True)
class Node:
    """A node of the plan, with what its inputs have become."""

    planned: plan.Node
    inputs: Sequence[Symbol | None]
    encodings: Sequence[Encoding | None]
    """One for each output."""
    source_dtype: str = "float32"
    """Of its first input in the float model; empty if unknown."""

    @property
    def operator(self) -> str:
        return self.planned.operator

    @property
    def attributes(self) -> Attributes:
        return self.planned.attributes

    def input(self, index: int) -> Symbol:
        symbol = self.inputs[index]
        if symbol is None:
            raise UnsupportedError(f"its input {index} is missing")
        return symbol

    def optional(self, index: int) -> Symbol | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def weights(self, index: int) -> tuple[Array, Array | None]:
        """Integers and their scales, or floats and None."""
        if (layer := self.planned.layer) and index in layer.weights:
            return layer.weights[index].values, layer.weights[index].scale
        if not isinstance(values := self.input(index), np.ndarray):
            raise UnsupportedError("its weights are computed, not constant", fix="export the model with its weights")
        return values.astype(np.float32), None

    def constant(self, index: int, attribute: str = "") -> Array | None:
        """An optional input that must be constant. Older opsets hold it in `attribute`."""
        symbol = self.optional(index)
        if symbol is None:
            return np.array(self.attributes[attribute]) if attribute in self.attributes else None
        if not isinstance(symbol, np.ndarray):
            fix = "if that is an input of the model, give it a value in the ONNX cell's Constants"
            raise UnsupportedError(f"its input {index} is computed, and C needs it constant", fix=fix)
        return symbol

    def integers(self, index: int, attribute: str = "") -> list[int]:
        values = self.constant(index, attribute)
        return [] if values is None else [int(value) for value in values.ravel()]


class Builder:
    def __init__(self, mode: Rescaling) -> None:
        self.mode = mode
        self.ops: list[Op] = []
        self.name = ""
        """What new tensors are called: the output of the node in hand."""
        self._reshaped_from: dict[Tensor, Tensor] = {}
        self._floats: dict[Tensor | Accumulator | Chain, Tensor] = {}
        self._overwritten: dict[Tensor, tuple[Tensor, Index]] = {}
        self._shared: dict[tuple[bytes, Encoding], Tensor] = {}
        self.producers: dict[Tensor, Op] = {}
        self.encodings: dict[tuple[Tensor | Chain, Encoding], Tensor] = {}
        """What has been brought to an encoding already."""

    def new(self, shape: Sequence[int], encoding: Encoding | None) -> Tensor:
        if 0 in shape:
            raise UnsupportedError("its result is empty")
        return Tensor(self.name, tuple(int(size) for size in shape), encoding)

    def emit(self, op: Op) -> Tensor:
        self.ops.append(op)
        self.producers[op.output] = op
        return op.output

    def constant(self, values: Array, encoding: Encoding | None = None) -> Tensor:
        stored = encoding.quantize(values.astype(np.float32)) if encoding else values.astype(np.float32)
        return self.emit(ops.Constant((), self.new(values.shape, encoding), np.asarray(stored)))

    def shared(self, values: Array, encoding: Encoding) -> Tensor:
        """A constant that is stored once, however many operations read it."""
        if (key := (values.tobytes(), encoding)) not in self._shared:
            self._shared[key] = self.constant(values, encoding)
        return self._shared[key]

    def tensor(self, symbol: Symbol) -> Tensor:
        return symbol if isinstance(symbol, Tensor) else self.real(symbol)

    def real(self, symbol: Symbol) -> Tensor:
        if isinstance(symbol, np.ndarray):
            return self.constant(symbol)
        if symbol not in self._floats:
            self._floats[symbol] = self._to_float(symbol)
        return self._floats[symbol]

    def _to_float(self, symbol: Tensor | Accumulator | Chain) -> Tensor:
        if isinstance(symbol, Chain):
            return symbol.in_float()
        if isinstance(symbol, Tensor):
            return self.emit(ops.Dequantize((symbol,), self.new(symbol.shape, None))) if symbol.encoding else symbol
        return self.clipped(symbol.finish(None, NO_CLAMP), symbol.clamp)

    def clipped(self, result: Tensor, clamp: Clamp) -> Tensor:
        for function, bound in zip(("maximum", "minimum"), clamp, strict=True):
            if np.isfinite(bound):
                result = self.float_binary(function, result, self.constant(np.array(bound)))
        return result

    def float_binary(self, function: str, a: Tensor, b: Tensor) -> Tensor:
        shape = np.broadcast_shapes(a.shape, b.shape)
        if a.size < b.size and function in ("add", "mul"):
            a, b = b, a
        return self.emit(ops.FloatBinary((self.expand(a, shape), b), self.new(shape, None), function))

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        # Reshapes that cancel must vanish, or they would stand between a 1-D convolution and its pool.
        source = self._reshaped_from.get(tensor, tensor)
        if source.shape == tuple(shape):
            return source
        result = self.emit(ops.Reshape((source,), self.new(shape, tensor.encoding)))
        self._reshaped_from[result] = source
        return result

    def reinterpret(self, tensor: Tensor, encoding: Encoding) -> Tensor:
        """The same integers, with another meaning."""
        return self.emit(ops.Reshape((tensor,), self.new(tensor.shape, encoding)))

    def transpose(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        if list(order) == sorted(order):
            return tensor
        shape = [tensor.shape[axis] for axis in order]
        return self.emit(ops.Transpose((tensor,), self.new(shape, tensor.encoding), tuple(order)))

    def slice(self, tensor: Tensor, cuts: Mapping[int, slice]) -> Tensor:
        index = index_of(len(tensor.shape), cuts)
        while tensor in self._overwritten and not _covered(tensor.shape, [self._overwritten[tensor][1]])[index].any():
            tensor = self._overwritten[tensor][0]
        shape = [len(range(size)[cut]) for size, cut in zip(tensor.shape, index, strict=True)]
        return self.emit(ops.Slice((tensor,), self.new(shape, tensor.encoding), index))

    def expand(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        return self.emit(ops.Expand((tensor,), self.new(shape, tensor.encoding)))

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        ends = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()
        shape = list(parts[0].shape)
        shape[axis] = ends[-1]
        places = tuple(index_of(len(shape), {axis: slice(*ends[i : i + 2])}) for i in range(len(parts)))
        return self.emit(ops.Assemble(tuple(parts), self.new(shape, parts[0].encoding), places))

    def overwrite(self, data: Tensor, place: Index, patch: Tensor, original: Tensor) -> Tensor:
        """`data` with `patch` at `place`. A series of these is one step. What they leave is read from `original`."""
        earlier = self.producers[data] if data in self._overwritten else None
        parts = [(data, index_of(len(data.shape), {}))]
        if isinstance(earlier, ops.Assemble):
            parts = list(zip(earlier.inputs, earlier.places, strict=True))
        parts.append((self.reshape(patch, np.broadcast_to(0, data.shape)[place].shape), place))
        inputs, places = zip(*_visible(data.shape, parts), strict=True)
        result = self.emit(ops.Assemble(inputs, self.new(data.shape, data.encoding), places))
        self._overwritten[result] = original, place
        return result

    def embed(self, tensor: Tensor, shape: Sequence[int], place: Index, value: float = 0.0) -> Tensor:
        """`tensor` at `place` in a larger one that is otherwise `value`."""
        background = self.expand(self.constant(np.array(value), tensor.encoding), shape)
        places = (index_of(len(shape), {}), place)
        return self.emit(ops.Assemble((background, tensor), self.new(shape, tensor.encoding), places))


def index_of(rank: int, cuts: Mapping[int, slice]) -> Index:
    by_axis = {axis % rank: cut for axis, cut in cuts.items()}
    return tuple(by_axis.get(axis, slice(None)) for axis in range(rank))


def _covered(shape: Sizes, places: Iterable[Index]) -> Array:
    mask = np.zeros(shape, bool)
    for place in places:
        mask[place] = True
    return mask


def _visible(shape: Sizes, parts: Sequence[tuple[Tensor, Index]]) -> Iterator[tuple[Tensor, Index]]:
    """The parts that later ones do not wholly cover."""
    for number, (part, place) in enumerate(parts):
        if not _covered(shape, (later for _, later in parts[number + 1 :]))[place].all():
            yield part, place


def is_integer(symbol: Symbol | None) -> bool:
    return isinstance(symbol, Tensor) and symbol.encoding is not None


def unsigned(encoding: Encoding) -> Encoding:
    """The same values in unsigned integers, which are all that the kernels know."""
    return replace(encoding, dtype=f"uint{encoding.bits}", zero_point=encoding.zero_point - encoding.limits[0])


def fitting(values: Array) -> Encoding:
    """A 16-bit encoding for a constant."""
    return Encoding("uint16", float(np.float32(max(float(np.abs(values).max()), 1e-30) / 32767)), 32768)
