"""What the handlers share while a plan becomes a TFLite graph."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np

from pipeline.backends.tflite.backend import BACKEND
from pipeline.backends.tflite.graph import Operator, Tensor
from pipeline.backends.tflite.lower.formats import signed, stored_type, widened
from pipeline.backends.tflite.lower.views import Frame, View, framed, positions
from pipeline.ops.base import UnsupportedError
from pipeline.ops.windows import Sizes
from pipeline.qgraph.backend import Compute
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import NO_CLAMP, Clamp, Node, Plan
from pipeline.recipe.spec import Array

_MOST_AXES = 5
_ANY_RANK = ("RESHAPE", "QUANTIZE", "DEQUANTIZE")
_PRECISIONS = {8: Compute.INT8, 16: Compute.INT16}
_RELU = 1
_FUSED = {(0.0, 6.0): 3, (-1.0, 1.0): 2}
"""The schema's numbers for the activation functions."""


class Builder:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.known = plan, {**plan.known(), **plan.constants}
        self.views: dict[str, View] = {}
        self.operators: list[Operator] = []
        self.node: Node | None = None
        self._made: dict[Hashable, Tensor] = {}
        self._reshaped_from: dict[Tensor, Tensor] = {}

    def view(self, name: str) -> View:
        return self.views[name] if name in self.views else View.of(self.constant(self.known[name]))

    def operands(self, node: Node, count: int | None = 1) -> list[View]:
        """Those of its first inputs that are computed."""
        return [self.views[name] for name in node.inputs[:count] if name in self.views]

    def given(self, node: Node, index: int) -> Array | None:
        """An optional input that has to be a constant."""
        name = node.inputs[index] if index < len(node.inputs) else ""
        if name and name not in self.known:
            raise UnsupportedError(f"its input {name} is computed at run time")
        return self.known.get(name)

    def shape(self, node: Node, index: int = 0) -> Sizes:
        shape = self.plan.edges[node.outputs[index]].shape
        if shape is None:
            raise UnsupportedError("the size of its result depends on values")
        return shape

    def encoding(self, name: str) -> Encoding | None:
        encoding = self.plan.activations.get(name)
        return encoding and signed(encoding)

    def result_encoding(self, node: Node, operands: Sequence[View]) -> Encoding | None:
        """What the node's integer kernel writes, at the width of the widest tensor around it. None is float."""
        encodings = [self.encoding(node.outputs[0]), *(each.encoding for each in operands)]
        result, bits = encodings[0], max(each.bits if each else 0 for each in encodings)
        if result is None or not operands or None in encodings or node.precision not in _PRECISIONS.values():
            return None
        if not BACKEND.has(node.operator, _PRECISIONS[bits]):
            return None
        return widened(result) if bits == 16 else result

    def constant(self, values: Array, encoding: Encoding | None = None, **scaling: Any) -> Tensor:
        """With an `encoding`, real values are quantized. Equal constants are one tensor."""
        values = np.asarray(values)
        if encoding:
            values = encoding.quantize(np.clip(values, *encoding.range).astype(np.float32))
        elif not scaling:
            wide = values.dtype == np.int64
            values = (np.clip(values, -(2**31), 2**31 - 1) if wide else values).astype(stored_type(values.dtype.name))
        scales = [np.asarray(each).tobytes() for each in scaling.values()]
        key = values.dtype.name, values.shape, values.tobytes(), encoding, *scales
        return self._made.setdefault(key, Tensor("", values.shape, values.dtype.name, encoding, values, **scaling))

    def emit(
        self, code: str, inputs: Sequence[Tensor | Sequence[Any]], shape: Sizes, kind: Encoding | str, **options: Any
    ) -> Tensor:
        """Append an operator, whose result has this encoding or type. Lists among the inputs are int32 constants."""
        if len(shape) > _MOST_AXES and code not in _ANY_RANK:
            raise UnsupportedError(f"it works on more than {_MOST_AXES} axes")
        tensors = tuple(each if isinstance(each, Tensor) else self.constant(np.array(each, int)) for each in inputs)
        dtype, encoding = (kind, None) if isinstance(kind, str) else (kind.dtype, kind)
        result = Tensor(self.node.outputs[0] if self.node else "", tuple(shape), dtype, encoding)
        self.operators.append(Operator(code, tensors, result, options, self.node.name if self.node else ""))
        return result

    def move(self, code: str, source: Tensor, others: Sequence[Any], shape: Sizes, **options: Any) -> Tensor:
        """An operator whose result has the format of its first input."""
        return self.emit(code, [source, *others], shape, source.encoding or source.dtype, **options)

    def fuse(
        self, code: str, inputs: Sequence[Any], shape: Sizes, kind: Encoding | str, clamp: Clamp, **options: Any
    ) -> Tensor:
        """An operator that takes an activation function."""
        function = _FUSED.get(clamp, _RELU if clamp[0] == 0 else 0)
        result = self.emit(code, inputs, shape, kind, fusedActivationFunction=function, **options)
        return self.clamped(result, NO_CLAMP if clamp in _FUSED else (clamp[0] or -math.inf, clamp[1]))

    def clamped(self, tensor: Tensor, clamp: Clamp) -> Tensor:
        """An end that the encoding already enforces costs nothing."""
        limits = tensor.encoding.limits if tensor.encoding else NO_CLAMP
        for code, end, limit in zip(("MAXIMUM", "MINIMUM"), clamp, limits, strict=True):
            if math.isfinite(end):
                bound = self.constant(np.full(1, end, "float32" if tensor.encoding else tensor.dtype), tensor.encoding)
                if np.asarray(bound.values).item() != limit:
                    tensor = self.move(code, tensor, [bound], tensor.shape)
        return tensor

    def converted(self, view: View, encoding: Encoding | None) -> View:
        """In this encoding, or as real values."""
        tensor = view.tensor
        if tensor.encoding == encoding:
            return view
        if tensor.values is not None:
            real = tensor.encoding.dequantize(tensor.values) if tensor.encoding else tensor.values
            return replace(view, tensor=self.constant(real, encoding))
        if (key := (tensor, encoding)) not in self._made:
            code = "QUANTIZE" if encoding else "DEQUANTIZE"
            self._made[key] = self.emit(code, [tensor], tensor.shape, encoding or "float32")
        return replace(view, tensor=self._made[key])

    def suited(self, view: View, result: Encoding | None) -> View:
        """As the operand of a kernel that writes this encoding."""
        if result is None or view.encoding is None:
            return self.converted(view, None)
        return self.converted(view, widened(view.encoding)) if result.bits == 16 else view

    def narrow(self, view: View) -> View:
        """As the operand of a kernel that takes int8 and float, but not 16 bits."""
        return self.converted(view, None) if view.tensor.dtype == "int16" else view

    def transposed(self, view: View, frame: Frame) -> View:
        moved = view.transposed(frame) or View.of(self.ordered(view), view.shape).transposed(frame)
        assert moved is not None
        return moved

    def placed(self, view: View, frame: Frame) -> Tensor:
        """The values as a kernel wants them."""
        return self.ordered(self.transposed(view, frame))

    def ordered(self, view: View) -> Tensor:
        """A tensor with the view's own shape and order."""
        tensor = view.tensor
        if tensor.values is not None:
            values = tensor.values.ravel()[positions(view.runs)].reshape(view.shape)
            return self.constant(tensor.encoding.dequantize(values) if tensor.encoding else values, tensor.encoding)
        if view not in self._made:
            self._made[view] = self.reshape(tensor if view.is_plain else self._transpose(view), view.shape)
        return self._made[view]

    def reshape(self, tensor: Tensor, shape: Sizes) -> Tensor:
        if tensor.shape != shape:
            tensor = self._reshaped_from.get(tensor, tensor)
        if tensor.shape == shape:
            return tensor
        result = self.copy(tensor, shape)
        self._reshaped_from[result] = tensor
        return result

    def copy(self, tensor: Tensor, shape: Sizes) -> Tensor:
        return self.move("RESHAPE", tensor, [shape] if shape else [], shape, newShape=list(shape))

    def _transpose(self, view: View) -> Tensor:
        """Along the tensor's own axes where that is possible, which spares a Reshape."""
        tensor = view.tensor
        orders = permutations(range(len(tensor.shape))) if len(tensor.shape) <= _MOST_AXES else ()
        fitting = [each for each in orders if (moved := View.of(tensor).transposed(each)) and moved.runs == view.runs]
        if fitting:
            order = min(fitting, key=lambda each: framed(tensor.shape, each, 1) != view.shape)
        else:
            stored = sorted(view.runs, key=lambda run: -run[1])
            tensor = self.reshape(tensor, tuple(count for count, _ in stored))
            order = tuple(map(stored.index, view.runs))
        return self.move("TRANSPOSE", tensor, [order], framed(tensor.shape, order, 1))
