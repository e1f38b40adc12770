"""N2D2's Transpose and Softmax cells as small ONNX models, from operators that mean the same in every opset."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.model.cells.adapt import declare, without_inner_sizes
from pipeline.model.cells.sections import Cell, SoftmaxCell, TransposeCell
from pipeline.recipe.spec import Shape, Spec, format_shape
from pipeline.support.errors import SizeError

INPUT = "sp"
"""What the input is called, in case such a cell comes first in the network."""
_OPSET, _IR_VERSION = 13, 7


def native_model(cell: Cell, name: str, spec: Spec) -> onnx.ModelProto:
    """A model whose one output is called `name`. Raises SizeError if the cell cannot take `spec`."""
    source = declare(ir.Value(name=INPUT), spec)
    graph = ir.Graph([source], [], nodes=[], name=name, opset_imports={"": _OPSET})
    chain = Chain(graph, source, name)
    shape = _BUILDERS[type(cell)](cell, chain, spec)
    chain.end.name = name
    graph.outputs.append(declare(chain.end, Spec(shape, spec.dtype)))
    return without_inner_sizes(ir.Model(graph, ir_version=_IR_VERSION))


class Chain:
    """Appends nodes to a graph, each reading the one before."""

    def __init__(self, graph: ir.Graph, source: ir.Value, stem: str) -> None:
        self.end = source
        self._graph, self._stem, self._count = graph, stem, 0

    def add(self, operator: str, *operands: ir.Value, **attributes: Any) -> None:
        result = ir.Value(name=f"{self._stem}/{operator}_{self._count}")
        self._graph.append(ir.node(operator, [self.end, *operands], attributes, outputs=[result], name=result.name))
        self.end, self._count = result, self._count + 1

    def reshape(self, shape: Shape) -> None:
        """To one sample's `shape`, whatever the batch size."""
        if shape[1:].count(None) > 1:
            problem = f"{format_shape(shape)} has several open sizes, so the input cannot be given that shape"
            raise SizeError("Input", problem, fix="give the stimuli a fixed size")
        sizes = [0 if shape[0] == 1 else shape[0] or -1, *(size or -1 for size in shape[1:])]
        target = ir.Value(name=f"{self._stem}/{self._count}", const_value=ir.tensor(np.array(sizes, np.int64)))
        self._graph.register_initializer(target)
        self.add("Reshape", target)


def _transpose(cell: TransposeCell, chain: Chain, spec: Spec) -> Shape:
    shape = spec.shape
    if not 2 <= len(shape) <= 4:
        raise SizeError("Input", f"Transpose takes up to three axes after the batch, not {format_shape(shape)}")
    if len(shape) < 4:
        shape = (*shape[:2], *[1] * (4 - len(shape)), *shape[2:])
        chain.reshape(shape)
    chain.add("Transpose", perm=cell.axes)
    return _with_channels(cell.nb_outputs, tuple(shape[axis] for axis in cell.axes), "comes out as")


def _softmax(cell: SoftmaxCell, chain: Chain, spec: Spec) -> Shape:
    if len(spec.shape) < 2 or np.dtype(spec.dtype).kind != "f":
        raise SizeError("Input", f"Softmax takes floats with a batch and a channel axis, not {spec}")
    shape = _with_channels(cell.nb_outputs, spec.shape, "is")
    if cell.group_size in (0, cell.nb_outputs):
        _softmax_along(chain, shape, 1)
    else:
        grouped = (shape[0], cell.nb_outputs // cell.group_size, cell.group_size, *shape[2:])
        chain.reshape(grouped)
        _softmax_along(chain, grouped, 2)
        chain.reshape(shape)
    return shape


def _softmax_along(chain: Chain, shape: Sequence[int | None], axis: int) -> None:
    # Before opset 13 a Softmax spans every axis from its own on, so that one must be the last that counts.
    if all(size == 1 for size in shape[axis + 1 :]):
        chain.add("Softmax", axis=axis)
        return
    last = len(shape) - 1
    swap = [{axis: last, last: axis}.get(index, index) for index in range(len(shape))]
    chain.add("Transpose", perm=swap)
    chain.add("Softmax", axis=last)
    chain.add("Transpose", perm=swap)


def _with_channels(channels: int, shape: Shape, verb: str) -> Shape:
    if shape[1] not in (None, channels):
        problem = f"NbOutputs is {channels}, but the tensor {verb} {format_shape(shape)}, with {shape[1]} channels"
        raise SizeError("NbOutputs", problem, fix=f"write NbOutputs={shape[1]}")
    return (shape[0], channels, *shape[2:])


_BUILDERS: dict[type[Cell], Callable[[Any, Chain, Spec], Shape]] = {TransposeCell: _transpose, SoftmaxCell: _softmax}
