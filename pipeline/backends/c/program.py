"""The plan as integer operations on whole tensors, in ONNX's axis order.

Lowering fixes every number here. The NumPy reference runs a program as it stands; the schedule decides only where
its bytes lie, so the two must agree to the bit.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

from pipeline.qgraph.encoding import Encoding
from pipeline.recipe.spec import Array

Sizes: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[slice, ...]
Pair: TypeAlias = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Sizes
    encoding: Encoding | None
    """None for float32. Unsigned, except at the two ends of a model with integer inputs and outputs."""

    @property
    def dtype(self) -> str:
        return self.encoding.dtype if self.encoding else "float32"

    @property
    def itemsize(self) -> int:
        return self.encoding.bits // 8 if self.encoding else 4

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * self.itemsize

    @property
    def zero_point(self) -> int:
        return self.encoding.zero_point if self.encoding else 0

    @property
    def scale(self) -> float:
        return self.encoding.scale if self.encoding else 1.0

    @property
    def reach(self) -> int:
        """The farthest that a quantized value lies from the zero point."""
        return max(self.zero_point, 256**self.itemsize - 1 - self.zero_point)


@dataclass(frozen=True)
class Requantize:
    """How sums become a tensor: `(sum * factor + 2^(shift - 1)) >> shift`, or `sum * factor` for float factors."""

    factors: Array
    shift: int = 0
    low: int = 0
    high: int = 0
    quick: bool = False
    """Whether vector code can apply it."""
    left_shift: int = 0
    """Vector code shifts right by 33 or more, so it first shifts left by this much. The result is the same."""


@dataclass(frozen=True)
class Window:
    """Rows, then columns. A signal is an image of one column."""

    kernel: Pair
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    before: Pair = (0, 0)
    """Padding above and to the left. The output's size implies the rest."""

    def extent(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1


@dataclass(frozen=True, eq=False)
class Op:
    inputs: tuple[Tensor, ...]
    output: Tensor


@dataclass(frozen=True, eq=False)
class Constant(Op):
    values: Array


class Reshape(Op):
    pass


class Expand(Op):
    pass


@dataclass(frozen=True, eq=False)
class Transpose(Op):
    order: Sizes


@dataclass(frozen=True, eq=False)
class Slice(Op):
    index: Index


@dataclass(frozen=True, eq=False)
class Assemble(Op):
    """Writes each input at its place in the output, later ones over earlier ones."""

    places: tuple[Index, ...]


class Quantize(Op):
    pass


class Dequantize(Op):
    pass


class FlipSign(Op):
    """Between signed and unsigned integers."""


@dataclass(frozen=True, eq=False)
class Split(Op):
    """Quantizes to a coarse value and its residual, on a new last axis."""

    low: int
    high: int
    gain: float


@dataclass(frozen=True, eq=False)
class Conv(Op):
    """Four axes in and out. A matrix product is a convolution with a kernel of one."""

    window: Window
    groups: int
    weights: Array
    bias: Array
    requantize: Requantize


@dataclass(frozen=True, eq=False)
class MaxPool(Op):
    window: Window


@dataclass(frozen=True, eq=False)
class AveragePool(Op):
    window: Window
    factor_indices: Array
    """For each output pixel, which of the factors holds its divisor."""
    requantize: Requantize


@dataclass(frozen=True, eq=False)
class Combine(Op):
    """A weighted sum of two tensors, or with no weights their product. Only the second is broadcast."""

    weights: Pair | None
    requantize: Requantize


@dataclass(frozen=True, eq=False)
class Gate(Op):
    """`bias + x * clip(x * slope + offset, 0, limit)`, with parameters along `axis`: a line, or a hard-swish."""

    axis: int | None
    bias: Array
    slopes: Array
    offset: int
    limit: int
    requantize: Requantize


@dataclass(frozen=True, eq=False)
class Table(Op):
    """A row of `tables` for each index of `axis`, with an entry every `2^shift` steps."""

    axis: int | None
    tables: Array
    shift: int


@dataclass(frozen=True)
class Projection:
    """`((weights @ x) * factors >> shift) + bias`, rounded: a GRU's pre-activations in Q16."""

    weights: Array
    factors: Array
    shift: int
    bias: Array


@dataclass(frozen=True, eq=False)
class Gru(Op):
    """From (steps, inputs) and an initial (units,) to (steps, units)."""

    input: Projection
    recurrent: Projection
    headroom: int
    """The state spans plus and minus `2^headroom`."""
    linear_before_reset: bool
    sigmoid: Array


@dataclass(frozen=True, eq=False)
class FloatUnary(Op):
    function: str


@dataclass(frozen=True, eq=False)
class FloatBinary(Op):
    """Only the second input is broadcast."""

    function: str


@dataclass(frozen=True, eq=False)
class FloatReduce(Op):
    """Folds a binary function along the last axis, from left to right."""

    function: str


class Softmax(Op):
    """Along the last axis."""


@dataclass(frozen=True)
class State:
    input: str
    output: str
    before: Tensor
    after: Tensor


@dataclass(frozen=True)
class Program:
    ops: tuple[Op, ...]
    inputs: Mapping[str, Tensor]
    """What the caller supplies: neither state nor constants."""
    outputs: Mapping[str, Tensor]
    state: tuple[State, ...]
    named: Mapping[str, Tensor]
    """The plan's tensors that exist here, by their names."""
