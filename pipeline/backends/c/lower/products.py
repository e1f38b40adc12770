"""Products whose second factor is no matrix of constant weights: those of attention, above all."""

from math import prod

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.lower import windows
from pipeline.backends.c.lower.builder import Accumulator, Builder, Node, Symbol, is_integer
from pipeline.backends.c.lower.real import Real
from pipeline.backends.c.program import Tensor, Window
from pipeline.backends.c.requantization import requantize_to
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Clamp


def matmul(builder: Builder, node: Node) -> Symbol:
    return _multiplied(builder, *(builder.tensor(_factor(node, index)) for index in (0, 1)))


def gemm(builder: Builder, node: Node) -> Symbol:
    a, b = (
        builder.transpose(builder.tensor(_factor(node, index)), (1, 0) if node.attributes.get(flag) else (0, 1))
        for index, flag in enumerate(("transA", "transB"))
    )
    result: Real = Real(builder, builder.real(_multiplied(builder, a, b))) * node.attributes.get("alpha", 1.0)
    if (addend := node.optional(2)) is not None:
        result = result + Real(builder, builder.real(addend)) * node.attributes.get("beta", 1.0)
    return result.tensor


def conv(builder: Builder, node: Node) -> Tensor:
    """With computed weights or a computed bias, in float."""
    x = builder.real(node.input(0))
    image, filters = windows.as_image(builder, x), windows.as_image(builder, builder.real(_factor(node, 1)))
    window, _, size = windows.geometry(node)
    output = builder.new((x.shape[0], filters.shape[0], *size), None)
    sums = builder.emit(ops.FloatConv((image, filters), output, window, node.attributes.get("group", 1)))
    if (bias := node.optional(2)) is not None:
        sums = builder.float_binary("add", sums, builder.reshape(builder.real(bias), (filters.shape[0], 1, 1)))
    return builder.reshape(sums, sums.shape[: len(x.shape)])


def _factor(node: Node, index: int) -> Symbol:
    layer = node.planned.layer
    return layer.weights[index].dequantize() if layer and index in layer.weights else node.input(index)


def _multiplied(builder: Builder, a: Tensor, b: Tensor) -> Symbol:
    """As NumPy's `a @ b`."""
    if not (is_integer(a) and is_integer(b)):
        a, b = builder.real(a), builder.real(b)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*stack, *a.shape[-2:-1], *(b.shape[-1:] if len(b.shape) > 1 else ()))
    if len(b.shape) > 1:
        b = builder.transpose(b, (*range(len(b.shape) - 2), len(b.shape) - 1, len(b.shape) - 2))
    left, right = _stacked(builder, a, stack), _stacked(builder, b, stack)
    if not is_integer(left):
        return builder.reshape(_in_floats(builder, left, right), shape)

    def finish(encoding: Encoding | None, clamp: Clamp) -> Tensor:
        output = builder.new((*left.shape[:2], right.shape[1]), encoding)
        step, bound = np.array([a.scale * b.scale]), np.array([a.reach * b.reach * a.shape[-1]])
        requantize = requantize_to(output, step, bound, clamp, builder.mode, from_bytes=False)
        return builder.reshape(builder.emit(ops.Product((left, right), output, requantize)), shape)

    return Accumulator(shape, finish)


def _stacked(builder: Builder, x: Tensor, stack: tuple[int, ...]) -> Tensor:
    matrix = (1, *x.shape)[-2:]
    return builder.reshape(builder.expand(x, (*stack, *matrix)), (prod(stack), *matrix))


def _in_floats(builder: Builder, left: Tensor, right: Tensor) -> Tensor:
    """A grouped convolution, whose pixels are the rows of `left` and whose filters are those of `right`."""
    (matrices, rows, depth), columns = left.shape, right.shape[1]
    image = builder.reshape(builder.transpose(left, (0, 2, 1)), (1, matrices * depth, rows, 1))
    filters = builder.reshape(right, (matrices * columns, depth, 1, 1))
    output = builder.new((1, matrices * columns, rows, 1), None)
    sums = builder.emit(ops.FloatConv((image, filters), output, Window((1, 1)), matrices))
    return builder.transpose(builder.reshape(sums, (matrices, columns, rows)), (0, 2, 1))
