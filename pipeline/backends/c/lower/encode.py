"""Brings any result to an encoding. A pointwise chain becomes a line or a hard-swish where it is one, else a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower.builder import Accumulator, Builder, Chain, Symbol, is_integer
from pipeline.backends.c.program import Tensor
from pipeline.backends.c.requantization import requantize_to
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import NO_CLAMP, Clamp
from pipeline.recipe.spec import Array

_LINE_ONE = 2**12
_SWISH_ONE = 2**23
_LEAKY_ONE = 2**20
_MOST_WIDE_TABLES, _MOST_WIDE_TABLE_BYTES = 8, 16400
"""A chain on 16 bits that needs more is cut into stages, or runs in float."""
_MOST_SELDOM_READ, _SELDOM = 64, 16
"""More tables than this are not worth their flash if each is read only this often, as after a dense layer's bias."""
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
    if (symbol, encoding) not in builder.encodings:
        builder.encodings[symbol, encoding] = (
            _encode_chain(builder, symbol, encoding)
            if isinstance(symbol, Chain)
            else _encode_tensor(builder, symbol, encoding)
        )
    return builder.encodings[symbol, encoding]


def alike(builder: Builder, parts: Sequence[Symbol], encoding: Encoding | None) -> list[Tensor]:
    """The parts in this encoding; without one, in an encoding that they share, else in float."""
    shared = {part.encoding for part in parts if isinstance(part, Tensor)}
    encoding = encoding or (shared.pop() if len(shared) == 1 and all(map(is_integer, parts)) else None)
    return [encoded(builder, part, encoding) if encoding else builder.real(part) for part in parts]


def settled(builder: Builder, chain: Chain) -> Tensor:
    """In 16 bits that hold every value that it can take."""
    exact = _evaluate(chain, _trial_points(chain.root))
    low, high = min(float(exact.min()), 0.0), max(float(exact.max()), 1e-30)
    scale = float(np.float32((high - low) / 65535))
    return encoded(builder, chain, Encoding("uint16", scale, min(round(-low / scale), 65535)))


def _encode_tensor(builder: Builder, tensor: Tensor, encoding: Encoding) -> Tensor:
    """Floats that are only rearranged integers, as in a streaming cache, are rearranged as integers instead."""
    if tensor.encoding:
        return tensor if tensor.encoding == encoding else _encode_chain(builder, chain_from(builder, tensor), encoding)
    if not _was_integer(builder, tensor):
        return builder.emit(ops.Quantize((tensor,), builder.new(tensor.shape, encoding)))
    op = builder.producers[tensor]
    inputs = tuple(encoded(builder, each, encoding) for each in op.inputs)
    if isinstance(op, ops.Dequantize | ops.Reshape):
        return builder.reshape(inputs[0], tensor.shape)
    return builder.emit(replace(op, inputs=inputs, output=builder.new(tensor.shape, encoding)))


def _was_integer(builder: Builder, tensor: Tensor) -> bool:
    """In any part. A small slice does not count: all that it is cut from would be encoded."""
    op = builder.producers.get(tensor)
    if not isinstance(op, ops.Reshape | ops.Transpose | ops.Assemble | ops.Expand | ops.Slice):
        return isinstance(op, ops.Dequantize)
    return any(each.size <= 2 * tensor.size and _was_integer(builder, each) for each in op.inputs)


def chain_from(builder: Builder, root: Tensor) -> Chain:
    return Chain(root, lambda values: values, lambda: builder.real(root))


def _encode_chain(builder: Builder, chain: Chain, encoding: Encoding) -> Tensor:
    root, output = chain.root, builder.new(chain.shape, encoding)
    x = _trial_points(root)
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
    if root.itemsize == 2 and (leaky := _leaky(builder, chain, x, exact, output)):
        return builder.emit(leaky)
    if chain.in_stages and len(exact) > _MOST_SELDOM_READ and root.size <= _SELDOM * len(exact):
        return encoded(builder, chain.in_stages(), encoding)
    if root.itemsize == 1 or len(exact) <= _MOST_WIDE_TABLES:
        tables, shift = _tabulate(lambda values: _evaluate(chain, values - root.zero_point), root.itemsize, encoding)
        if root.itemsize == 1 or tables.nbytes <= _MOST_WIDE_TABLE_BYTES:
            return builder.emit(ops.Table((root,), output, chain.axis, tables, shift))
    return encoded(builder, chain.in_stages() if chain.in_stages else builder.real(chain), encoding)


def _trial_points(root: Tensor) -> Array:
    """In steps from the zero point."""
    return np.linspace(0, 256**root.itemsize - 1, 256 if root.itemsize == 1 else 4370)[None] - root.zero_point


def _leaky(builder: Builder, chain: Chain, x: Array, exact: Array, output: Tensor) -> ops.Leaky | None:
    """Two lines that meet at zero."""
    assert output.encoding is not None
    middle = _evaluate(chain, np.zeros((1, 1)))
    slopes = (exact[:, [0, -1]] - middle) / np.where(x[:, [0, -1]] == 0, 1, x[:, [0, -1]])
    steps = np.maximum(np.abs(slopes).max(axis=1, keepdims=True), output.scale / 2**16) / _LEAKY_ONE
    bias, (below, above) = np.rint(middle / steps), np.rint(slopes / steps).T[:, :, None]
    fitted = (bias + x * np.where(x < 0, below, above)) * steps
    if np.abs(bias).max() >= 2**44 or _error(fitted, exact, output.encoding) > _FIT_TOLERANCE[output.encoding.bits]:
        return None
    bounds = np.abs(bias.ravel()) + chain.root.reach * _LEAKY_ONE
    requantize = requantize_to(output, steps.ravel(), bounds, NO_CLAMP, builder.mode, from_bytes=False)
    parameters = bias.ravel().astype(np.int64), below.ravel().astype(np.int32), above.ravel().astype(np.int32)
    return ops.Leaky((chain.root,), output, chain.axis, *parameters, requantize)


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
    """A hard-swish's slopes are coarse for a 16-bit result, so there it may err as much as a table."""
    tolerance = _TABLE_TOLERANCE[16] - 1 if encoding.bits == 16 and fit.slopes.any() else _FIT_TOLERANCE[encoding.bits]
    return _error(np.clip(fit.sums(x) * fit.steps, *fit.clamp), exact, encoding) <= tolerance


def _error(fitted: Array, exact: Array, encoding: Encoding) -> float:
    """In output steps."""
    error = np.abs(np.clip(fitted, *encoding.range) - np.clip(exact, *encoding.range)).max()
    return float(error / encoding.scale)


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
