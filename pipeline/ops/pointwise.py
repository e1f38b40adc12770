"""Pointwise operators, each written once: on arrays its function fills a table, on a `Traced` it emits float steps."""

import math
from collections.abc import Callable
from functools import partialmethod, reduce
from typing import Any, Self, TypeAlias

import numpy as np

from pipeline.ops.base import OPEN, Attributes, Channels, Ends, Kind, Operator, UnsupportedError

Operand: TypeAlias = Any
"""A `Traced`, an array or a number."""

_NUMPY_NAMES = {"subtract": "sub", "multiply": "mul", "divide": "div"}


class Traced:
    """A backend's float tensor, which NumPy's functions and Python's operators extend with further steps."""

    def apply(self, function: str, *operands: Operand) -> Self:
        raise NotImplementedError

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Operand) -> Self:
        return self.apply(_NUMPY_NAMES.get(function.__name__, function.__name__), *operands)

    def _left(self, function: str, other: Operand) -> Self:
        return self.apply(function, self, other)

    def _right(self, function: str, other: Operand) -> Self:
        return self.apply(function, other, self)

    __add__ = __radd__ = partialmethod(_left, "add")
    __mul__ = __rmul__ = partialmethod(_left, "mul")
    __sub__, __rsub__ = partialmethod(_left, "sub"), partialmethod(_right, "sub")
    __truediv__, __rtruediv__ = partialmethod(_left, "div"), partialmethod(_right, "div")


def _sigmoid(x: Operand) -> Operand:
    return x.apply("sigmoid", x) if isinstance(x, Traced) else 1 / (1 + np.exp(-x))


def _abs(x: Operand) -> Operand:
    return np.maximum(x, x * -1)


def _clip(x: Operand, low: Operand = None, high: Operand = None) -> Operand:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _leaky(x: Operand, slope: Operand) -> Operand:
    return np.maximum(x, 0) + np.minimum(x, 0) * slope


def _elu(x: Operand, alpha: float, width: float = 1.0) -> Operand:
    return np.maximum(x, 0) + (np.exp(np.minimum(x, 0) / width) - 1) * alpha


def _softplus(x: Operand) -> Operand:
    return np.maximum(x, 0) + np.log(np.exp(_abs(x) * -1) + 1)


def _erf(x: Operand) -> Operand:
    """Abramowitz and Stegun's 7.1.26, within 1.5e-7."""
    t = 1 / (_abs(x) * 0.3275911 + 1)
    series = ((((t * 1.061405429 - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592) * t
    return (1 - series * np.exp(x * x * -1)) * _clip(x * 1e30, -1, 1)


def _gelu(x: Operand, approximate: str) -> Operand:
    if approximate == "tanh":
        return x * 0.5 * (np.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (_erf(x / math.sqrt(2)) + 1)


def _power(x: Operand, exponent: Operand) -> Operand:
    if not isinstance(x, Traced) and not isinstance(exponent, Traced):
        return x**exponent
    if isinstance(exponent, Traced):
        raise UnsupportedError("its exponent is computed", fix="write it as exp(exponent * log(base))")
    if np.size(exponent) != 1:
        odd = (exponent % 2 == 1).astype(np.float32)
        return np.exp(np.log(_abs(x)) * exponent) * (_clip(x * 1e30, -1, 1) * odd + (1 - odd))
    power = float(np.ravel(exponent)[0])
    if power == 0.5:
        return np.sqrt(x)
    if power.is_integer() and 1 <= abs(power) <= 8:
        product = reduce(np.multiply, [x] * int(abs(power)))
        return product if power > 0 else 1 / product
    magnitude = np.exp(np.log(_abs(x) if power.is_integer() else x) * power)
    return magnitude * _clip(x * 1e30, -1, 1) if power % 2 == 1 else magnitude


def _clip_ends(at: Attributes, low: Operand = None, high: Operand = None) -> Ends:
    return OPEN[0] if low is None else low, OPEN[1] if high is None else high


def _hard_sigmoid_ends(at: Attributes) -> Ends:
    slope, offset = at.get("alpha", 0.2), at.get("beta", 0.5)
    return (-offset / slope, (1 - offset) / slope) if slope > 0 else OPEN


def _fixed(low: float, high: float = math.inf) -> Callable[..., Ends]:
    return lambda _: (low, high)


def _table(function: Callable[..., Operand], **rules: Any) -> Operator:
    return Operator(Kind.POINTWISE, function=function, **rules)


ENTRIES = {
    "Add": Operator(Kind.BINARY, Channels.SUMMED, operands=None, function=lambda _, a, b: a + b),
    "Sub": Operator(Kind.BINARY, Channels.SUMMED, operands=None, function=lambda _, a, b: a - b),
    "Mul": Operator(Kind.BINARY, Channels.GATED, operands=None, function=lambda _, a, b: a * b),
    "Relu": Operator(Kind.CLAMP, Channels.ANY_AXIS, function=lambda _, x: np.maximum(x, 0), flat_beyond=_fixed(0.0)),
    "Clip": Operator(Kind.CLAMP, function=lambda _, *inputs: _clip(*inputs), flat_beyond=_clip_ends, bounds=_clip_ends),
    "Div": _table(lambda _, a, b: a / b, operands=None, magnifies=1),
    "Neg": _table(lambda _, x: x * -1),
    "Abs": _table(lambda _, x: _abs(x)),
    "Erf": _table(lambda _, x: _erf(x)),
    # These two are flat to within a 16-bit step.
    "Tanh": _table(lambda _, x: np.tanh(x), flat_beyond=_fixed(-6.0, 6.0), bounds=_fixed(-1.0, 1.0)),
    "Sigmoid": _table(lambda _, x: _sigmoid(x), flat_beyond=_fixed(-12.0, 12.0), bounds=_fixed(0.0, 1.0), gate=True),
    "HardSigmoid": _table(
        lambda at, x: _clip(x * at.get("alpha", 0.2) + at.get("beta", 0.5), 0, 1),
        flat_beyond=_hard_sigmoid_ends,
        bounds=_fixed(0.0, 1.0),
        gate=True,
    ),
    "HardSwish": _table(lambda _, x: x * _clip(x / 6 + 0.5, 0, 1), flat_beyond=_fixed(-3.0), bounds=_fixed(-0.375)),
    "LeakyRelu": _table(lambda at, x: _leaky(x, at.get("alpha", 0.01)), channels=Channels.ANY_AXIS),
    "PRelu": _table(lambda _, x, slope: _leaky(x, slope), channels=Channels.ANY_AXIS),
    "Swish": _table(lambda at, x: x * _sigmoid(x * at.get("alpha", 1.0))),
    "Softplus": _table(lambda _, x: _softplus(x)),
    "Softsign": _table(lambda _, x: x / (_abs(x) + 1)),
    "Mish": _table(lambda _, x: x * np.tanh(_softplus(x))),
    "Gelu": _table(lambda at, x: _gelu(x, at.get("approximate", "none"))),
    "Elu": _table(lambda at, x: _elu(x, at.get("alpha", 1.0))),
    "Celu": _table(lambda at, x: _elu(x, at.get("alpha", 1.0), at.get("alpha", 1.0))),
    "Selu": _table(lambda at, x: _elu(x, at.get("alpha", 1.6732632)) * at.get("gamma", 1.050701)),
    "Max": Operator(function=lambda _, *operands: reduce(np.maximum, operands)),
    "Min": Operator(function=lambda _, *operands: reduce(np.minimum, operands)),
    "Sum": Operator(function=lambda _, *operands: reduce(np.add, operands)),
    # These stay in float: their operands span too many decades for 8 bits.
    "Exp": Operator(function=lambda _, x: np.exp(x)),
    "Log": Operator(function=lambda _, x: np.log(x), magnifies=0),
    "Sqrt": Operator(function=lambda _, x: np.sqrt(x), magnifies=0),
    "Reciprocal": Operator(function=lambda _, x: 1 / x, magnifies=0),
    "Pow": Operator(function=lambda _, a, b: _power(a, b), magnifies=0),
}
