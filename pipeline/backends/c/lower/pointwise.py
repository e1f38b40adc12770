"""Pointwise nodes. Each takes the cheapest form that its inputs allow; float steps are the last resort."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower.builder import Accumulator, Builder, Chain, Node, Symbol, fitting, is_integer
from pipeline.backends.c.lower.encode import chain_from, settled
from pipeline.backends.c.lower.real import Real, real_operand
from pipeline.backends.c.program import Tensor
from pipeline.backends.c.requantization import requantize_to
from pipeline.ops.base import Kind
from pipeline.ops.pointwise import Operand
from pipeline.ops.table import OPERATORS
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Clamp
from pipeline.recipe.spec import Array

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu")
"""Tabulated in float32, so that ties fall as they do in ONNX. In float32, NumPy's other functions vary by CPU."""
_LARGEST_WEIGHT = 2**22
"""Two 8-bit values times this stay within 31 bits. Coarser weights would round some sums otherwise than ONNX."""


def pointwise(builder: Builder, node: Node) -> Symbol:
    return _longer_chain(builder, node) or _combined(builder, node) or in_float(builder, node)


def clamped(builder: Builder, node: Node, result: Symbol) -> Symbol:
    """With the node's activation, which costs an accumulator nothing."""
    if isinstance(result, Accumulator):
        return replace(result, clamp=node.planned.clamp)
    bounds = (np.array(bound, np.float32) if math.isfinite(bound) else None for bound in node.planned.clamp)
    return pointwise(builder, Node(replace(node.planned, operator="Clip"), [result, *bounds], node.encodings))


def _function(node: Node, *operands: Operand) -> Operand:
    function = OPERATORS[node.operator].function
    assert function is not None
    return function(node.attributes, *operands)


def _longer_chain(builder: Builder, node: Node) -> Chain | None:
    """Where every input is a function of one integer tensor, or a constant that varies along one shared axis."""
    operands = [chain_from(builder, builder.tensor(each)) if each is not None and is_integer(each) else each
                for each in node.inputs]  # fmt: skip
    chains = [each for each in operands if isinstance(each, Chain)]
    constants = [each for each in operands if isinstance(each, np.ndarray)]
    if len({chain.root for chain in chains}) != 1 or any(isinstance(each, Tensor | Accumulator) for each in operands):
        return None
    root = chains[0].root
    if np.broadcast_shapes(root.shape, *(each.shape for each in constants)) != root.shape:
        return None
    axes = {chain.axis for chain in chains if chain.axis is not None}
    axes |= {len(root.shape) - each.ndim + i for each in constants for i, size in enumerate(each.shape) if size > 1}
    if len(axes) > 1:
        return None
    dtype = np.float32 if node.operator in _ARITHMETIC else np.float64
    columns = [each.astype(dtype).reshape(-1, 1) if isinstance(each, np.ndarray) else each for each in operands]

    def function(values: Array) -> Array:
        arguments = (each.function(values).astype(dtype) if isinstance(each, Chain) else each for each in columns)
        result: Array = _function(node, *arguments)
        return result

    scales_root = node.operator in ("Mul", "Div") and constants and any(each is root for each in node.inputs)
    with np.errstate(all="ignore"):
        gain = np.nan_to_num(function(np.ones((1, 1)))).astype(np.float64) if scales_root else chains[0].gain
    tame = all(chain.is_tame for chain in chains)
    # A gain for each channel would magnify the rounding of the stage before it.
    staged = tame and any(isinstance(each, Chain) for each in node.inputs) and all(each.size == 1 for each in constants)
    divides = node.operator == "Div" and isinstance(operands[1], Chain)
    return Chain(
        root,
        function,
        lambda: in_float(builder, node),
        min(axes, default=None),
        gain,
        partial(_last_stage, builder, node) if staged else None,
        tame and not divides and OPERATORS[node.operator].kind is not Kind.FLOAT,
    )


def _last_stage(builder: Builder, node: Node) -> Symbol:
    inputs = [settled(builder, each) if isinstance(each, Chain) else each for each in node.inputs]
    return pointwise(builder, replace(node, inputs=inputs))


def _combined(builder: Builder, node: Node) -> Accumulator | None:
    """Add, Sub or Mul of two integer tensors, or of one and a constant that no chain can hold."""
    if node.operator not in ("Add", "Sub", "Mul") or not any(map(is_integer, node.inputs)):
        return None
    if not all(is_integer(each) or isinstance(each, np.ndarray) for each in node.inputs):
        return None
    if node.encodings[0] is None and any(isinstance(each, np.ndarray) and _is_mask(each) for each in node.inputs):
        return None
    a, b = (
        builder.constant(each, fitting(each)) if isinstance(each, np.ndarray) else builder.tensor(each)
        for each in (node.input(0), node.input(1))
    )
    return combined(builder, node.operator, a, b)


def combined(builder: Builder, operator: str, a: Tensor, b: Tensor) -> Accumulator:
    signs = (1, -1 if operator == "Sub" else 1)
    if a.size < b.size:
        a, b, signs = b, a, signs[::-1]
    a = builder.expand(a, np.broadcast_shapes(a.shape, b.shape))
    weights, step, bound = None, a.scale * b.scale, a.reach * b.reach
    if operator != "Mul":
        step = max(a.scale, b.scale) / _LARGEST_WEIGHT
        weights = (signs[0] * round(a.scale / step), signs[1] * round(b.scale / step))
        bound = a.reach * abs(weights[0]) + b.reach * abs(weights[1])

    def finish(encoding: Encoding | None, clamp: Clamp) -> Tensor:
        output, from_bytes = builder.new(a.shape, encoding), a.itemsize == b.itemsize == 1
        requantize = requantize_to(
            output, np.array([step]), np.array([bound]), clamp, builder.mode, from_bytes=from_bytes
        )
        return builder.emit(ops.Combine((a, b), output, weights, requantize))

    return Accumulator(a.shape, finish)


def _is_mask(constant: Array) -> bool:
    """Whether it spans more than 16 bits can hold, as a mask of 0 and -1e9 does beside ordinary values."""
    return not math.isfinite(largest := float(np.abs(constant).max())) or largest > 1e4


def in_float(builder: Builder, node: Node) -> Tensor:
    result: Real = _function(node, *(None if each is None else real_operand(builder, each) for each in node.inputs))
    return result.tensor
