"""Brings any result to an encoding. A pointwise chain becomes a line or a hard-swish where it is one, else a table."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower.builder import Accumulator, Builder, Chain, Symbol
from pipeline.backends.c.program import Tensor
from pipeline.backends.c.requantization import requantize_to
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import NO_CLAMP, Clamp
from pipeline.recipe.spec import Array

_LINE_ONE = 2**12
_SWISH_ONE = 2**23
_FIT_TOLERANCE = {8: 0.02, 16: 0.5}
"""In output steps: how far a line or hard-swish may lie from the chain."""
_SAFELY_ROUNDED = 0.49999
_TABLE_TOLERANCE = {8: 1, 16: 8}
"""In output steps: how far interpolation may lie from the rounded chain."""


@dataclass(frozen=True)
class _Fit:
    bias: Array
    slopes: Array
    offset: int
    limit: int
    steps: Array
    clamp: Clamp = NO_CLAMP

    def sums(self, x: Array) -> Array:
        sums: Array = self.bias + x * np.clip(x * self.slopes + self.offset, 0, self.limit)
        return sums


def encoded(builder: Builder, symbol: Symbol, encoding: Encoding) -> Tensor:
    if isinstance(symbol, np.ndarray):
        return builder.constant(symbol, encoding)
    if isinstance(symbol, Accumulator):
        return symbol.finish(encoding, symbol.clamp)
    if isinstance(symbol, Chain):
        return _encode_chain(builder, symbol, encoding)
    if symbol.encoding is None:
        return builder.emit(ops.Quantize((symbol,), builder.new(symbol.shape, encoding)))
    return symbol if symbol.encoding == encoding else _encode_chain(builder, chain_from(builder, symbol), encoding)


def chain_from(builder: Builder, root: Tensor) -> Chain:
    return Chain(root, lambda values: values, lambda: builder.real(root))


def _encode_chain(builder: Builder, chain: Chain, encoding: Encoding) -> Tensor:
    root, output = chain.root, builder.new(chain.shape, encoding)
    x = np.linspace(0, 256**root.itemsize - 1, 256 if root.itemsize == 1 else 4370)[None] - root.zero_point
    exact = _evaluate(chain, x)
    for fit in (_fit_line(x, exact), _fit_hard_swish(x, exact, chain.gain * root.scale)):
        if fit and _is_faithful(fit, x, exact, encoding):
            if root.itemsize == output.itemsize == 1:
                fit = _nudged(fit, x, exact, encoding)
                if chain.axis is None and np.abs(_rounding_errors(fit, x, exact, encoding)).max() > _SAFELY_ROUNDED:
                    continue  # One table is small, and settles ties as ONNX does.
            bounds = np.abs(fit.bias.ravel()) + root.reach * fit.limit
            requantize = requantize_to(
                output, fit.steps.ravel(), bounds, fit.clamp, builder.mode, from_bytes=root.itemsize == 1
            )
            bias, slopes = fit.bias.ravel().astype(np.int32), fit.slopes.ravel().astype(np.int32)
            return builder.emit(ops.Gate((root,), output, chain.axis, bias, slopes, fit.offset, fit.limit, requantize))
    tables, shift = _tabulate(lambda quantized: _evaluate(chain, quantized - root.zero_point), root.itemsize, encoding)
    return builder.emit(ops.Table((root,), output, chain.axis, tables, shift))


def _evaluate(chain: Chain, x: Array) -> Array:
    with np.errstate(all="ignore"):
        values = chain.function(x.astype(np.float32) * np.float32(chain.root.scale))
    return np.clip(np.nan_to_num(values.astype(np.float64)), -1e30, 1e30)


def _fit_line(x: Array, exact: Array) -> _Fit | None:
    """A line through each channel's values, leaving out the extremes in case a clamp put them there."""
    clamp = float(exact.min()), float(exact.max())
    free = (exact > clamp[0]) & (exact < clamp[1])
    rows = np.arange(len(exact))
    first, last = free.argmax(axis=1), x.size - 1 - free[:, ::-1].argmax(axis=1)
    slopes = (exact[rows, last] - exact[rows, first]) / np.maximum(x[0, last] - x[0, first], 1)
    steps = slopes / _LINE_ONE
    bias = np.rint((exact[rows, first] - slopes * x[0, first]) / np.where(steps == 0, 1, steps))
    if np.abs(bias).max() >= 2**30:
        return None
    return _Fit(bias[:, None], np.zeros((len(exact), 1)), _LINE_ONE, _LINE_ONE, steps[:, None], clamp)


def _fit_hard_swish(x: Array, exact: Array, gain: Array) -> _Fit:
    one = _SWISH_ONE if x.size == 256 else _SWISH_ONE << 7
    slopes = np.broadcast_to(np.rint(np.clip(gain / 6, -0.5, 0.5) * one), (len(exact), 1))
    fit = _Fit(np.zeros_like(slopes), slopes, one // 2, one, np.ones_like(slopes))
    sums = fit.sums(x)
    steps = (sums * exact).sum(axis=1, keepdims=True) / np.maximum((sums * sums).sum(axis=1, keepdims=True), 1)
    # Through float32, so that the order in which a CPU adds cannot reach the exported bytes.
    return _Fit(fit.bias, slopes, one // 2, one, steps.astype(np.float32).astype(np.float64))


def _is_faithful(fit: _Fit, x: Array, exact: Array, encoding: Encoding) -> bool:
    fitted = np.clip(fit.sums(x) * fit.steps, *fit.clamp)
    error = np.abs(np.clip(fitted, *encoding.range) - np.clip(exact, *encoding.range)).max()
    return bool(error <= _FIT_TOLERANCE[encoding.bits] * encoding.scale)


def _rounding_errors(fit: _Fit, x: Array, exact: Array, encoding: Encoding) -> Array:
    """In steps, from the chain's rounded values to the fit's unrounded ones."""
    fitted = np.clip(np.clip(fit.sums(x) * fit.steps, *fit.clamp), *encoding.range)
    errors: Array = fitted / encoding.scale + encoding.zero_point - _quantize(exact, encoding)
    return errors


def _quantize(real: Array, encoding: Encoding) -> Array:
    with np.errstate(over="ignore"):
        return encoding.quantize(real.astype(np.float32)).astype(np.int32)


def _nudged(fit: _Fit, x: Array, exact: Array, encoding: Encoding) -> _Fit:
    """Moves each channel's bias to where every value rounds as a table's would, if there is such a place.

    One value that rounds the other way sends a deep network's later roundings astray from the ONNX export's.
    """
    errors, worth = _rounding_errors(fit, x, exact, encoding), fit.steps / encoding.scale
    middle = (errors.max(axis=1, keepdims=True) + errors.min(axis=1, keepdims=True)) / 2
    nudge = -np.clip(middle, -_FIT_TOLERANCE[8], _FIT_TOLERANCE[8]) / np.where(worth == 0, np.inf, worth)
    needed = np.abs(errors).max(axis=1, keepdims=True) > _SAFELY_ROUNDED
    return replace(fit, bias=fit.bias + needed * np.rint(np.clip(nudge, -fit.limit / 2, fit.limit / 2)))


def _tabulate(evaluate: Callable[[Array], Array], itemsize: int, encoding: Encoding) -> tuple[Array, int]:
    """Every value of an 8-bit input; for a 16-bit one, the coarsest table that interpolates within the tolerance."""
    count = 256**itemsize
    real = evaluate(np.arange(count + 1, dtype=np.float64)[None])
    exact = _quantize(real, encoding)
    quantized = np.arange(count)
    for shift in range(8 if itemsize == 2 else 0, 0, -1):
        table = exact[:, :: 2**shift]
        left, right = table[:, quantized >> shift], table[:, (quantized >> shift) + 1]
        between = left + (((right - left) * (quantized % 2**shift) + 2 ** (shift - 1)) >> shift)
        if np.abs(between - exact[:, :count]).max() <= _TABLE_TOLERANCE[encoding.bits]:
            return table.astype(encoding.dtype), shift
    return exact[:, :count].astype(encoding.dtype), 0
