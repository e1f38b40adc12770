"""The functions of kernels/q_float.c, step for step in float32, so that float results too can be compared by bits."""

from collections.abc import Callable, Mapping

import numpy as np

from pipeline.recipe.spec import Array

_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4
_SMALLEST = float(np.finfo(np.float32).tiny)


def clamp(values: Array, low: float, high: float) -> Array:
    """NaN becomes `low`."""
    clamped: Array = np.fmin(np.fmax(values, np.float32(low)), np.float32(high))
    return clamped


def _horner(x: Array, *coefficients: float) -> Array:
    result = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = coefficient + x * result
    return result


def _small_expm1(r: Array) -> Array:
    grown: Array = r + r * r * _horner(r, 0.5, 0.16666667, 0.041666668, 0.008333334, 0.0013888889, 0.0001984127)
    return grown


def _exp(x: Array) -> Array:
    bounded = clamp(x, -87, 88)
    power = np.rint(clamp(bounded * 1.442695, -126, 127))
    r = (bounded - power * _LN2_HIGH) - power * _LN2_LOW
    return np.where(x < -87, 0, (1 + _small_expm1(r)) * ((power.astype(np.int32) + 127) << 23).view(np.float32))


def _log(x: Array) -> Array:
    bits = np.fmax(x, _SMALLEST).view(np.uint32) + (0x3F800000 - 0x3F3504F3)
    power, m = (bits >> 23).astype(np.float32) - 127, ((bits & 0x7FFFFF) + 0x3F3504F3).view(np.float32)
    s = (m - 1) / (m + 1)
    series = s * _horner(s * s, 2, 0.6666667, 0.4, 0.2857143, 0.22222222)
    result: Array = (series + power * _LN2_LOW) + power * _LN2_HIGH
    return result


def _sqrt(x: Array) -> Array:
    root: Array = ((x.view(np.uint32) >> 1) + 0x1FBD1DF5).view(np.float32)
    for _ in range(3):
        root = 0.5 * (root + x / root)
    return np.where(x > _SMALLEST, root, 0)


def _tanh(x: Array) -> Array:
    twice = clamp(x + x, -40, 40)
    grown = np.where(np.abs(twice) < 0.34, _small_expm1(twice), _exp(twice) - 1)
    result: Array = grown / (grown + 2)
    return result


UNARY: Mapping[str, Callable[[Array], Array]] = {
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "tanh": _tanh,
    "rint": np.rint,
}
BINARY: Mapping[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": lambda a, b: np.where(a > b, a, b),
    "minimum": lambda a, b: np.where(a < b, a, b),
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "mask": lambda a, b: np.where(b != 0, a, 0),
}


def fold(function: str, rows: Array) -> Array:
    """Along the last axis, which is kept. `accumulate` adds from left to right, where `sum` adds in pairs."""
    ufunc = {"add": np.add, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}[function]
    folded: Array = ufunc.accumulate(rows, axis=-1)[..., -1:]
    return folded


def softmax(rows: Array) -> Array:
    grown = _exp(rows - fold("maximum", rows))
    shares: Array = grown / fold("add", grown)
    return shares
