"""What an operator's entry says about it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol, TypeAlias

from pipeline.ops.windows import Window

Attributes: TypeAlias = Mapping[str, Any]
Ends: TypeAlias = tuple[Any, Any]
"""A least and a greatest value, each a number or an array."""
OPEN: Ends = (-math.inf, math.inf)


class UnsupportedError(Exception):
    """A form of an operator that a backend lacks. The message says so of the node: "it is dilated"."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(reason)
        self.fix = fix


class Extent(Protocol):
    """What calibration saw of a tensor."""

    @property
    def peak(self) -> float: ...

    @property
    def size(self) -> int: ...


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
    """The functions take the node's attributes first."""

    kind: Kind = Kind.FLOAT
    channels: Channels = Channels.BLOCKED
    operands: int | None = 1
    """How many leading inputs may carry the signal; None is all."""
    weights: tuple[tuple[int, int], ...] = ()
    """The inputs that hold weights, each with the axis that counts output channels."""
    bias: bool = False
    """Whether input 2 is a bias for each output channel."""
    channel_axis: int = 1
    """Where a layer's input and output keep their channels."""
    state: int | None = None
    """The input that holds a recurrent layer's initial state."""
    window: Callable[[Attributes, tuple[int, ...], tuple[int, ...]], Window] | None = None
    """Its geometry, from its kernel's sizes and its input's."""
    function: Callable[..., Any] | None = None
    """A pointwise operator in NumPy's terms, on its inputs. Backends make tables and float steps from it."""
    flat_beyond: Callable[..., Ends] | None = None
    """The inputs beyond which it goes flat, from its constant inputs. Values out there need no range."""
    bounds: Callable[..., Ends] | None = None
    """What its result cannot pass, likewise."""
    gate: bool = False
    """Whether its result is a share, from 0 to 1."""
    magnifies: int | None = None
    """For float16: the input whose small values count as much as its large ones."""
    inner_peak: Callable[[Attributes, Extent, Extent], float] | None = None
    """For float16: its largest sum or square, from its input and its result. Some runtimes hold those in float16."""
