"""ONNX's pointwise operators, each written once: on NumPy arrays they fill tables, on `Real`s they emit float steps."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partialmethod, reduce
from typing import Any, TypeAlias

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower.builder import Builder, UnsupportedError
from pipeline.backends.c.program import Tensor

Operand: TypeAlias = Any
"""A `Real`, an array or a number."""

_NUMPY_NAMES = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}


@dataclass(frozen=True)
class Real:
    """A float tensor that NumPy's functions and Python's operators extend with further steps."""

    builder: Builder
    tensor: Tensor

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Operand) -> "Real":
        return self.apply(_NUMPY_NAMES.get(function.__name__, function.__name__), *operands)

    def apply(self, function: str, *operands: Operand) -> "Real":
        builder = self.builder
        first, *rest = (each.tensor if isinstance(each, Real) else builder.real(np.array(each)) for each in operands)
        if rest:
            return Real(builder, builder.float_binary(function, first, *rest))
        return Real(builder, builder.emit(ops.FloatUnary((first,), builder.new(first.shape, None), function)))

    def _left(self, function: str, other: Operand) -> "Real":
        return self.apply(function, self, other)

    def _right(self, function: str, other: Operand) -> "Real":
        return self.apply(function, other, self)

    __add__ = __radd__ = partialmethod(_left, "add")
    __mul__ = __rmul__ = partialmethod(_left, "mul")
    __sub__, __rsub__ = partialmethod(_left, "sub"), partialmethod(_right, "sub")
    __truediv__, __rtruediv__ = partialmethod(_left, "div"), partialmethod(_right, "div")


def _sigmoid(x: Operand) -> Operand:
    return x.apply("sigmoid", x) if isinstance(x, Real) else 1 / (1 + np.exp(-x))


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


def _gelu(x: Operand, approximate: bytes) -> Operand:
    if approximate == b"tanh":
        return x * 0.5 * (np.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (_erf(x / math.sqrt(2)) + 1)


def _power(x: Operand, exponent: Operand) -> Operand:
    if not isinstance(x, Real) and not isinstance(exponent, Real):
        return x**exponent
    if isinstance(exponent, Real) or np.size(exponent) != 1:
        raise UnsupportedError("its exponent is not one constant")
    power = float(np.ravel(exponent)[0])
    if power == 0.5:
        return np.sqrt(x)
    if power.is_integer() and 1 <= abs(power) <= 8:
        product = reduce(np.multiply, [x] * int(abs(power)))
        return product if power > 0 else 1 / product
    return np.exp(np.log(_abs(x) if power % 2 == 0 else x) * power)


Function: TypeAlias = Callable[..., Operand]
"""Takes the node's attributes, then its inputs."""

FUNCTIONS: Mapping[str, Function] = {
    "Add": lambda _, a, b: a + b,
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
    "Div": lambda _, a, b: a / b,
    "Pow": lambda _, a, b: _power(a, b),
    "Max": lambda _, *operands: reduce(np.maximum, operands),
    "Min": lambda _, *operands: reduce(np.minimum, operands),
    "Sum": lambda _, *operands: reduce(np.add, operands),
    "Neg": lambda _, x: x * -1,
    "Abs": lambda _, x: _abs(x),
    "Reciprocal": lambda _, x: 1 / x,
    "Sqrt": lambda _, x: np.sqrt(x),
    "Exp": lambda _, x: np.exp(x),
    "Log": lambda _, x: np.log(x),
    "Tanh": lambda _, x: np.tanh(x),
    "Erf": lambda _, x: _erf(x),
    "Sigmoid": lambda _, x: _sigmoid(x),
    "Relu": lambda _, x: np.maximum(x, 0),
    "Clip": lambda at, x, low=None, high=None: _clip(x, at.get("min", low), at.get("max", high)),
    "LeakyRelu": lambda at, x: _leaky(x, at.get("alpha", 0.01)),
    "PRelu": lambda _, x, slope: _leaky(x, slope),
    "HardSigmoid": lambda at, x: _clip(x * at.get("alpha", 0.2) + at.get("beta", 0.5), 0, 1),
    "HardSwish": lambda _, x: x * _clip(x / 6 + 0.5, 0, 1),
    "Swish": lambda at, x: x * _sigmoid(x * at.get("alpha", 1.0)),
    "Softplus": lambda _, x: _softplus(x),
    "Softsign": lambda _, x: x / (_abs(x) + 1),
    "Mish": lambda _, x: x * np.tanh(_softplus(x)),
    "Gelu": lambda at, x: _gelu(x, at.get("approximate", b"none")),
    "Elu": lambda at, x: _elu(x, at.get("alpha", 1.0)),
    "Celu": lambda at, x: _elu(x, at.get("alpha", 1.0), at.get("alpha", 1.0)),
    "Selu": lambda at, x: _elu(x, at.get("alpha", 1.6732632)) * at.get("gamma", 1.050701),
}
