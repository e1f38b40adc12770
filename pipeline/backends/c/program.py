"""The plan as integer operations on whole tensors, in ONNX's axis order.

Lowering fixes every number here. The NumPy reference runs a program as it stands; the schedule decides only where
its bytes lie, so the two must agree to the bit.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import prod
from typing import TypeAlias

from pipeline.qgraph.encoding import Encoding
from pipeline.recipe.spec import Array

Sizes: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[slice, ...]
Pair: TypeAlias = tuple[int, int]
LARGEST = 3.4028234e38
"""Of float32."""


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


@dataclass(frozen=True, eq=False)
class Leaky(Op):
    """`bias + x * (below if x < 0 else above)`, with parameters along `axis`."""

    axis: int | None
    bias: Array
    below: Array
    above: Array
    requantize: Requantize


@dataclass(frozen=True, eq=False)
class Product(Op):
    """From (matrices, rows, depth) and (matrices, columns, depth) to (matrices, rows, columns)."""

    requantize: Requantize


@dataclass(frozen=True, eq=False)
class IntegerSoftmax(Op):
    """Along the last axis. `(steps below the peak * factor) >> shift` is an exponent of one half, in Q16."""

    factor: int
    shift: int
    powers: Array
    requantize: Requantize


@dataclass(frozen=True, eq=False)
class Normalize(Op):
    """Scales each row to length one in Q24. Each gain and bias then serves `run` values in turn."""

    centred: bool
    epsilon: int
    """Added to a row's squares, which count 16ths of a step."""
    gains: Array
    bias: Array
    run: int
    requantize: Requantize


@dataclass(frozen=True)
class Taps:
    """For each output position along an axis, a row of input positions and one of their weights."""

    positions: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Resample(Op):
    """Interpolates the last two of four axes, with weights in Q14."""

    y: Taps
    x: Taps
    requantize: Requantize


class Gather(Op):
    """From (blocks, length, size) and (count,) indices to (blocks, count, size). Wild indices are clipped."""


@dataclass(frozen=True, eq=False)
class Extreme(Op):
    """Each row's largest or smallest value, or its index."""

    smallest: bool
    index: bool = False
    last: bool = False


class Cell(StrEnum):
    RNN = "rnn"
    GRU = "gru"
    GRU_LINEAR_BEFORE_RESET = "gru_linear_before_reset"
    LSTM = "lstm"


@dataclass(frozen=True)
class Projection:
    """`((weights @ x) * factors >> shift) + bias`, rounded: a recurrent layer's pre-activations in Q16."""

    weights: Array
    factors: Array
    shift: int
    bias: Array


@dataclass(frozen=True, eq=False)
class Recurrent(Op):
    """From (steps, sequences, inputs), and an initial state and cells of (sequences, units), to each step's state.

    Only an LSTM reads the cells, which are floats. Its last cells are two further steps: whole parts, then fractions.
    A fourth input is the sigmoid's table, which all layers share.
    """

    cell: Cell
    input: Projection
    recurrent: Projection
    headroom: int
    """The state spans plus and minus `2^headroom`."""


@dataclass(frozen=True)
class FloatRows:
    """`(weights @ x) * scales + bias`. Weights are int8 where there are scales, else float."""

    weights: Array
    scales: Array | None
    bias: Array


@dataclass(frozen=True)
class Activation:
    """A sigmoid, a tanh, or with "mul", `clip(x * slope + offset, low, high)`."""

    function: str
    slope: float = 1.0
    offset: float = 0.0
    low: float = -LARGEST
    high: float = LARGEST


@dataclass(frozen=True, eq=False)
class FloatRecurrent(Op):
    """As `Recurrent`, with an LSTM's last cells as one further step."""

    cell: Cell
    input: FloatRows
    recurrent: FloatRows
    activations: tuple[Activation, ...]
    """Of the gates, the candidate and an LSTM's result, as far as the cell has them."""
    peepholes: Array | None
    coupled: bool
    clip: float


@dataclass(frozen=True, eq=False)
class FloatConv(Op):
    """As `Conv`, with its weights as the second input: int8 where there are scales, else float."""

    window: Window
    groups: int
    scales: Array | None = None
    bias: Array | None = None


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


def needed_ops(every: Sequence[Op], results: Iterable[Tensor]) -> tuple[Op, ...]:
    """The operations that the results depend on. Reshapes of theirs stay too: they cost nothing, and bear names."""
    needed = set(results)
    for op in reversed(every):
        if op.output in needed:
            needed.update(op.inputs)
    return tuple(op for op in every if op.output in needed or (isinstance(op, Reshape) and op.inputs[0] in needed))
