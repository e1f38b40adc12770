"""What the quantizer knows about each ONNX operator. One that is not listed stays in float."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx_ir as ir


class Kind(Enum):
    LAYER = auto()
    """Multiplies an activation by weights."""
    CLAMP = auto()
    """Costs nothing after an integer operator, whose saturation does its work."""
    POINTWISE = auto()
    """A function of one value: a table on integers."""
    BINARY = auto()
    """Pointwise with a constant; with two activations, an integer operator of its own."""
    RESCALING = auto()
    """Has an integer form, whose result needs its own range."""
    KEEPING = auto()
    """Moves or selects the values of its first input, so the result shares that input's encoding."""
    MEASURING = auto()
    """Reads only a tensor's shape."""
    FLOAT = auto()


class Channels(Enum):
    """What becomes of a positive factor on each channel of the input."""

    BLOCKED = auto()
    ANY_AXIS = auto()
    """It reaches the output, whichever axis holds the channels."""
    SPATIAL = auto()
    """It reaches the output if axis 1 holds the channels."""
    RESHAPED = auto()
    """It reaches the output if only axes of size 1 come or go."""
    PERMUTED = auto()
    SUMMED = auto()
    """It reaches the output if both inputs carry it."""
    GATED = auto()
    """It reaches the output from one input, if the other does not carry it."""


@dataclass(frozen=True)
class Operator:
    kind: Kind
    channels: Channels = Channels.BLOCKED
    weights: tuple[tuple[int, int], ...] = ()
    """The inputs that hold weights, each with the axis that counts output channels."""
    bias: bool = False
    """Whether input 2 is a bias for each output channel."""
    channel_axis: int = 1
    """Where a layer's input and output keep their channels."""
    float_result: bool = False
    """Whether runtimes have an integer kernel for it with a float result."""


_POINTWISE = Operator(Kind.POINTWISE)
_KEEPING = Operator(Kind.KEEPING)
_RESHAPING = Operator(Kind.KEEPING, Channels.RESHAPED)
_RECURRENT = Operator(Kind.FLOAT, weights=((1, 1), (2, 1)))
_UNKNOWN = Operator(Kind.FLOAT)

# Exp, Log, Sqrt and Pow are left out on purpose: their operands span too many decades for 8 bits.
OPERATORS: dict[str, Operator] = {
    "Conv": Operator(Kind.LAYER, weights=((1, 0),), bias=True),
    "ConvTranspose": Operator(Kind.LAYER, weights=((1, 1),), bias=True),
    "Gemm": Operator(Kind.LAYER, weights=((1, 0),), bias=True, channel_axis=-1, float_result=True),
    "MatMul": Operator(Kind.LAYER, weights=((0, -2), (1, -1)), channel_axis=-1, float_result=True),
    "GRU": _RECURRENT,
    "LSTM": _RECURRENT,
    "RNN": _RECURRENT,
    "Gather": Operator(Kind.KEEPING, weights=((0, 0),)),
    "Relu": Operator(Kind.CLAMP, Channels.ANY_AXIS),
    "Clip": Operator(Kind.CLAMP),
    "LeakyRelu": Operator(Kind.POINTWISE, Channels.ANY_AXIS),
    "PRelu": Operator(Kind.POINTWISE, Channels.ANY_AXIS),
    **dict.fromkeys(("Abs", "Celu", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "Mish", "Neg"), _POINTWISE),
    **dict.fromkeys(("Selu", "Sigmoid", "Softplus", "Softsign", "Swish", "Tanh", "Div"), _POINTWISE),
    "Add": Operator(Kind.BINARY, Channels.SUMMED),
    "Sub": Operator(Kind.BINARY, Channels.SUMMED),
    "Mul": Operator(Kind.BINARY, Channels.GATED),
    "AveragePool": Operator(Kind.RESCALING, Channels.SPATIAL),
    "GlobalAveragePool": Operator(Kind.RESCALING, Channels.SPATIAL),
    **dict.fromkeys(("Concat", "Pad", "ReduceMean", "Resize"), Operator(Kind.RESCALING)),
    "MaxPool": Operator(Kind.KEEPING, Channels.SPATIAL),
    "GlobalMaxPool": Operator(Kind.KEEPING, Channels.SPATIAL),
    "Identity": Operator(Kind.KEEPING, Channels.ANY_AXIS),
    "Transpose": Operator(Kind.KEEPING, Channels.PERMUTED),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _RESHAPING),
    **dict.fromkeys(("DepthToSpace", "Expand", "ReduceMax", "Slice", "SpaceToDepth", "Split", "Tile"), _KEEPING),
    **dict.fromkeys(("Shape", "Size"), Operator(Kind.MEASURING)),
}


def operator(node: ir.Node) -> Operator:
    return OPERATORS.get(node.op_type, _UNKNOWN) if node.domain == "" else _UNKNOWN
