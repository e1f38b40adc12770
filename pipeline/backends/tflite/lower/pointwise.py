"""Pointwise operators: a kernel each in integers, and in float the steps that their function traces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.backends.tflite.backend import BACKEND
from pipeline.backends.tflite.lower.builder import Builder
from pipeline.backends.tflite.lower.formats import NoIntegerFormError, encoding_for, signed
from pipeline.backends.tflite.lower.layout import leader
from pipeline.backends.tflite.lower.views import View, framed
from pipeline.backends.tflite.lower.windows import Filter, by_position
from pipeline.ops.base import UnsupportedError
from pipeline.ops.pointwise import ENTRIES, Operand, Traced
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import NO_CLAMP, Clamp, Node
from pipeline.quant.scheme import Scheme
from pipeline.recipe.spec import Array

UNARY = {
    **{name: name.upper() for name in ("Abs", "Ceil", "Cos", "Floor", "Neg", "Relu", "Round", "Sin", "Tanh")},
    "HardSwish": "HARD_SWISH",
    "Sigmoid": "LOGISTIC",
}
"""The operators that have one float kernel."""

_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV")
_HEADROOM = {8: 2**19, 16: 2**14}
"""An integer sum's step may be at most this many times finer than its operands'."""
_MOST_FACTORS = 1024
_GATE = Encoding("int16", 2.0**-15, 0)


@dataclass(frozen=True)
class Real(Traced):
    """A float tensor, or one of plain integers."""

    builder: Builder
    view: View

    def apply(self, function: str, *operands: Operand) -> "Real":
        b, code = self.builder, "LOGISTIC" if function == "sigmoid" else function.upper()
        kind = self.view.tensor.dtype
        views = [
            each.view if isinstance(each, Real) else View.of(b.constant(np.array(each, kind))) for each in operands
        ]
        return Real(b, combined(b, code, views) if len(views) > 1 else mapped(b, code, views[0]))


def real(b: Builder, name: str) -> Real:
    return Real(b, b.converted(b.view(name), None))


def pointwise(b: Builder, node: Node) -> View:
    operands = b.operands(node, None)
    if out := b.result_encoding(node, operands):
        return _IN_INTEGERS[node.operator](b, node, [b.suited(each, out) for each in operands], out)
    source = real(b, node.inputs[0]).view
    if node.operator in UNARY and source.tensor.dtype == "float32":
        return mapped(b, UNARY[node.operator], source)
    if node.operator == "LeakyRelu":
        return _leaky_relu(b, node, [source], None)
    function = ENTRIES[node.operator].function if node.operator in ENTRIES else None
    if function is None:
        raise UnsupportedError(f"it works on {source.tensor.dtype}")
    others = [b.known[name] if name in b.known else real(b, name) if name else None for name in node.inputs[1:]]
    result: View = function(node.attributes, Real(b, source), *others).view
    return replace(result, tensor=b.clamped(result.tensor, node.clamp))


def mapped(b: Builder, code: str, source: View, out: Encoding | None = None, **options: Any) -> View:
    """A function of one value, which takes any layout."""
    tensor = source.tensor
    return replace(source, tensor=b.emit(code, [tensor], tensor.shape, out or tensor.dtype, **options))


def combined(
    b: Builder, code: str, operands: Sequence[View], kind: Encoding | str | None = None, clamp: Clamp = NO_CLAMP
) -> View:
    """A function of several values that broadcast, in the layout of the largest."""
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    operands = [each.aligned(len(shape)) for each in operands]
    frame = leader(operands).frame(shape)
    tensors, sizes = [b.placed(each, frame) for each in operands], framed(shape, frame, 1)
    kind = kind or tensors[-1].dtype
    if code not in _ARITHMETIC:
        return View.of(b.emit(code, tensors, sizes, kind), shape, frame)
    is_sum = code in ("ADD", "SUB")
    if is_sum and isinstance(kind, Encoding):
        coarsest = max(each.encoding.scale for each in tensors if each.encoding)
        if coarsest >= kind.scale * _HEADROOM[kind.bits]:
            raise NoIntegerFormError
    options = {"potScaleInt16": False} if is_sum else {}
    return View.of(b.fuse(code, tensors, sizes, kind, clamp, **options), shape, frame)


def fixed_result(node: Node, out: Encoding) -> Encoding:
    """What the kernel writes, whatever its readers want."""
    ends = BACKEND.kernels(node.operator).fixed_range
    return signed(Scheme(symmetric_16_bits=True).fixed_encoding(*ends, out.bits)) if ends else out


def _arithmetic(b: Builder, node: Node, operands: list[View], out: Encoding) -> View:
    name, comes_first = node.operator, node.inputs[0] in b.views
    if name == "Div" and (len(operands) == 2 or not comes_first):
        raise NoIntegerFormError
    if len(operands) == 2:
        return combined(b, name.upper(), operands, out, node.clamp)
    values, one = b.known[node.inputs[comes_first]].astype(np.float64), np.ones(1)
    if name in ("Mul", "Div"):
        with np.errstate(divide="ignore"):
            return _affine(b, operands[0], values if name == "Mul" else 1 / values, 0 * one, out, node.clamp)
    gain, offset = (one, values) if name == "Add" else (one, -values) if comes_first else (-one, values)
    return _affine(b, operands[0], gain, offset, out, node.clamp)


def _affine(b: Builder, source: View, gain: Array, offset: Array, out: Encoding, clamp: Clamp = NO_CLAMP) -> View:
    """A constant operand has one scale, so a vector becomes a depthwise layer, whose own scales hold it exactly."""
    gain, offset = np.broadcast_arrays(gain, offset)
    shape = np.broadcast_shapes(source.shape, gain.shape)
    is_vector = gain.size == max(gain.shape, default=1) and np.prod(shape) == source.tensor.size
    if not is_vector or not np.isfinite([gain, offset]).all():
        raise NoIntegerFormError
    source = source.reshaped(shape)
    if gain.size == 1 and (gain.item() == 1 or offset.item() == 0):
        code, value = ("ADD", offset) if gain.item() == 1 else ("MUL", gain)
        number = View.of(b.constant(value.reshape(()), encoding_for(value, out.bits)))
        return combined(b, code, [source, number], out, clamp)
    if gain.size == 1:
        last = source.tensor.shape[-1]
        depth, repeats = (last if last <= _MOST_FACTORS else 1,) * 2
    else:
        source, repeats = _near_the_end(b, source, len(shape) - gain.ndim + int(np.argmax(gain.shape)))
        depth = gain.size * repeats
    gain, offset = np.repeat(gain, repeats), np.repeat(offset, repeats)
    filter_ = Filter(127 * np.sign(gain)[:, None], (np.where(gain, abs(gain), 1) / 127).astype(np.float32), offset)
    rows = View.of(source.tensor, (source.tensor.size // depth, depth))
    return replace(source, tensor=by_position(b, rows, filter_, out, clamp))


def _near_the_end(b: Builder, source: View, axis: int) -> tuple[View, int]:
    """The view in a layout where few values lie between this axis's positions, and how many."""
    runs = (source.by_axis() or [[]] * len(source.shape))[axis]
    if len(runs) == 1 and (runs[0][1] == 1 or runs[0][0] * runs[0][1] <= _MOST_FACTORS):
        return source, runs[0][1]
    frame = (*(each for each in range(len(source.shape)) if each != axis), axis)
    return View.of(b.placed(source, frame), source.shape, frame), 1


def _kernel(b: Builder, node: Node, operands: list[View], out: Encoding) -> View:
    return mapped(b, UNARY[node.operator], operands[0], fixed_result(node, out))


def _clip(b: Builder, node: Node, operands: list[View], out: Encoding) -> View:
    if len(operands) > 1:
        raise NoIntegerFormError
    given = (b.given(node, index) for index in (1, 2))
    low, high = (end if each is None else float(each.item()) for each, end in zip(given, NO_CLAMP, strict=True))
    result = b.converted(operands[0], out)
    return replace(result, tensor=b.clamped(result.tensor, (low, high)))


def _hard_sigmoid(b: Builder, node: Node, operands: list[View], out: Encoding) -> View:
    gain, offset = (np.array(node.attributes.get(*each)) for each in (("alpha", 0.2), ("beta", 0.5)))
    return _affine(b, operands[0], gain, offset, out, (0.0, 1.0))


def _hard_swish(b: Builder, node: Node, operands: list[View], out: Encoding) -> View:
    if out.bits == 8:
        return _kernel(b, node, operands, out)
    gate = _affine(b, operands[0], np.array(1 / 6), np.array(0.5), _GATE, (0.0, 1.0))
    return combined(b, "MUL", [operands[0], gate], out)


def _leaky_relu(b: Builder, node: Node, operands: list[View], out: Encoding | None) -> View:
    alpha = node.attributes.get("alpha", 0.01)
    if out and alpha < 0:
        raise NoIntegerFormError
    return mapped(b, "LEAKY_RELU", operands[0], out, alpha=alpha)


def _prelu(b: Builder, node: Node, operands: list[View], out: Encoding) -> View:
    if node.inputs[1] not in b.known or len(operands[0].shape) > 4:
        raise NoIntegerFormError
    slopes = b.known[node.inputs[1]]
    return combined(b, "PRELU", [operands[0], View.of(b.constant(slopes, encoding_for(slopes, 8)))], out)


_IN_INTEGERS: dict[str, Callable[[Builder, Node, list[View], Encoding], View]] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("Abs", "Relu", "Sigmoid", "Tanh"), _kernel),
    "Neg": lambda b, node, operands, out: _affine(b, operands[0], -np.ones(1), np.zeros(1), out),
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "LeakyRelu": _leaky_relu,
    "PRelu": _prelu,
}
