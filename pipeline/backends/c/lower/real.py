"""Float steps, as an operator's function traces them."""

from collections.abc import Collection
from dataclasses import dataclass
from math import prod

import numpy as np

from pipeline.backends.c import program as ops
from pipeline.backends.c.float_math import BINARY, UNARY
from pipeline.backends.c.lower.builder import Builder, Symbol
from pipeline.backends.c.program import Tensor
from pipeline.ops.base import UnsupportedError
from pipeline.ops.pointwise import Operand, Traced


@dataclass(frozen=True)
class Real(Traced):
    builder: Builder
    tensor: Tensor

    def apply(self, function: str, *operands: Operand) -> "Real":
        if function not in {*UNARY, *BINARY}:
            raise UnsupportedError(f"C has no float step for {function}")
        builder = self.builder
        first, *rest = (each.tensor if isinstance(each, Real) else builder.real(np.array(each)) for each in operands)
        if rest:
            return Real(builder, builder.float_binary(function, first, *rest))
        return Real(builder, builder.emit(ops.FloatUnary((first,), builder.new(first.shape, None), function)))

    def fold(self, function: str, axes: Collection[int]) -> "Real":
        """Over these axes, which stay with a size of one."""
        builder, shape = self.builder, self.tensor.shape
        folded = sorted(axis % len(shape) for axis in axes)
        kept = [1 if axis in folded else size for axis, size in enumerate(shape)]
        rows = builder.transpose(self.tensor, (*(axis for axis in range(len(shape)) if axis not in folded), *folded))
        rows = builder.reshape(rows, (prod(kept), rows.size // prod(kept)))
        result = builder.emit(ops.FloatReduce((rows,), builder.new((prod(kept), 1), None), function))
        return Real(builder, builder.reshape(result, kept))


def real_operand(builder: Builder, symbol: Symbol) -> Operand:
    """A constant stays one, so that NumPy works out what it can in advance."""
    return symbol if isinstance(symbol, np.ndarray) else Real(builder, builder.real(symbol))
