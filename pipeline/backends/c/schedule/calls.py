"""A schedule: the kernel calls that run a program, and the buffers that they pass to one another."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from pipeline.backends.c.device.cores import Packing
from pipeline.backends.c.program import Requantize, Tensor
from pipeline.backends.c.schedule.views import Buffer, Kind, Pointer, View, copy_loops, laid_out
from pipeline.recipe.spec import Array
from pipeline.support.errors import ModelError


@dataclass(frozen=True)
class Data:
    """A constant array that a layer points to."""

    values: Array
    is_weights: bool = False
    if_flipped: Array | None = None
    """What replaces it where Q_INPUT_FLIP is set."""


@dataclass(frozen=True)
class Struct:
    """A constant of one of the types in q_kernels.h. A string stands for a C name."""

    type: str
    fields: "Fields"


Fields: TypeAlias = Mapping[str, "int | float | str | Data | Struct | Fields | None"]


@dataclass(frozen=True)
class Call:
    """`kernel(&layer, [band_kernel,] inputs..., output[, scratch])`."""

    name: str
    kernel: str
    layer: Struct
    inputs: tuple[Pointer, ...]
    output: Pointer
    scratch: Buffer | None = None
    band_kernel: str = ""
    may_overwrite: tuple[Pointer, ...] = ()
    """Inputs at whose address the output may start."""
    macs: int = 0
    tiled: "Call | None" = None
    """What replaces it where the microcontroller kernels are built."""


@dataclass
class Schedule:
    band_bytes: int
    """What a convolution's scratch should stay within. More is faster."""
    packing: Packing | None = None
    """The microcontroller kernels that convolutions are also packed for."""
    patch_bytes: float = math.inf
    """What their tile of patches should stay within."""
    calls: list[Call] = field(default_factory=list)
    views: dict[Tensor, View] = field(default_factory=dict)
    ports: dict[Buffer, Tensor] = field(default_factory=dict)
    """The caller's inputs, then outputs, in order."""
    state: list[View] = field(default_factory=list)

    @property
    def every_form(self) -> list[Call]:
        return [*self.calls, *(call.tiled for call in self.calls if call.tiled)]

    def allocate(self, tensor: Tensor, pattern: Array, kind: Kind = Kind.TENSOR) -> View:
        return View(Buffer(tensor.name, kind, pattern.size * tensor.itemsize), pattern, tensor.itemsize)

    def produce(self, tensor: Tensor, pattern: Array) -> Pointer:
        self.views[tensor] = self.allocate(tensor, pattern)
        return self.views[tensor].start

    def arranged(self, tensor: Tensor, pattern: Array, *, reads_past: bool = True) -> Pointer:
        """The tensor in the order `pattern`, copied only if it lies otherwise."""
        return self.rearranged(tensor, self.views[tensor], pattern, reads_past=reads_past)

    def rearranged(self, tensor: Tensor, view: View, pattern: Array, *, reads_past: bool = True) -> Pointer:
        """Vector kernels read past the end of integer tensors, which the caller's own buffers do not allow."""
        unsafe = reads_past and view.buffer.kind is Kind.INPUT and tensor.encoding is not None
        if np.array_equal(view.pattern, pattern) and not unsafe:
            return view.start
        target = self.allocate(tensor, pattern)
        if view.buffer.values is None or view.buffer.values.size < pattern.size:
            self.copy(view, target)
        else:
            target.buffer.kind, target.buffer.values = Kind.CONSTANT, np.empty(pattern.size, tensor.dtype)
            target.buffer.values[pattern] = view.buffer.values[view.offsets]
        return target.start

    def own_order(self, tensor: Tensor) -> Array:
        """For kernels that treat every element alike."""
        view = self.views[tensor]
        return view.pattern if view.is_dense else laid_out(tensor.shape)

    def copy(self, source: View, target: View) -> None:
        if not self._copy(source, target):
            between = Buffer(target.buffer.name, Kind.TENSOR, source.offsets.size * source.itemsize)
            plain = View(between, laid_out(source.offsets.shape), source.itemsize)
            if not (self._copy(source, plain) and self._copy(plain, target)):
                raise ModelError(f"the tensor {target.buffer.name} is rearranged along more axes than C can copy")

    def _copy(self, source: View, target: View) -> bool:
        if found := copy_loops(source, target):
            start, destination, loops = found
            columns = (Data(np.array(column, np.int32)) for column in zip(*loops, strict=True))
            fields: Fields = {
                "type": source.itemsize,
                "loops": len(loops),
                **dict(zip(("counts", "input_steps", "output_steps"), columns, strict=True)),
            }
            self.calls.append(Call(target.buffer.name, "q_copy", Struct("q_copy_layer", fields), (start,), destination))
        return found is not None

    def add_elementwise(
        self, kernel: str, layer: Struct, inputs: Sequence[tuple[Tensor, Pointer]], output: Tensor, pattern: Array
    ) -> None:
        """For kernels that write each element after reading it, and so can overwrite an input that is no narrower."""
        pointers = tuple(pointer for _, pointer in inputs)
        roomy = tuple(pointer for tensor, pointer in inputs if tensor.bytes >= output.bytes)
        if len({pointer.buffer for pointer in pointers}) < len(set(inputs)):
            roomy = ()
        self.calls.append(
            Call(output.name, kernel, layer, pointers, self.produce(output, pattern), may_overwrite=roomy)
        )


def requantize_fields(requantize: Requantize, output: Tensor) -> Fields:
    return {
        "factors": Data(requantize.factors),
        "type": output.itemsize,
        "shift": requantize.shift + requantize.left_shift,
        "left_shift": requantize.left_shift,
        "zero_point": output.zero_point,
        "low": requantize.low,
        "high": requantize.high,
        "quick": int(requantize.quick),
    }
