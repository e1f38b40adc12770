"""Headerless bytes, whose type and shape come from the model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from pipeline.data.database import Opening
from pipeline.data.tensors.base import Stored, TensorDatabase, has_channels
from pipeline.recipe.sections.registry import keys
from pipeline.recipe.spec import Array, Shape, Spec, format_shape
from pipeline.support.errors import DataError, SectionError

DataType = Literal["float16", "float32", "float64", "int8", "uint8", "int16", "uint16", "int32", "int64", "bool"]


class ByteOrder(StrEnum):
    LITTLE = "Little"
    BIG = "Big"


@keys
class RawKeys(TensorDatabase):
    """The keys of the databases that can hold raw bytes."""

    CARRIED: ClassVar[tuple[str, ...]] = (*TensorDatabase.CARRIED, "data_type", "shape", "byte_order")

    data_type: DataType | None = None
    """The type of raw bytes, where it is not that of the model's inputs. With no model it is float32."""
    shape: tuple[int, ...] = ()
    """One input's shape in raw bytes, without the batch, where it is not the model's or the provider's. One size may
    be -1."""
    byte_order: ByteOrder = ByteOrder.LITTLE
    """The order of raw bytes. Typed data states its own."""

    def raw_layout(self, opening: Opening) -> "RawLayout":
        inputs = opening.inputs
        if self.shape:
            if len(inputs) > 1 or 0 in self.shape:
                raise SectionError("Shape", "Shape takes the positive sizes of a single input", fix="remove the key")
            name, spec = next(iter(inputs.items()), ("stimuli", Spec(())))
            inputs = {name: Spec((1, *(None if size < 0 else size for size in self.shape)), spec.dtype)}
        if not inputs:
            fix = "add the model's [onnx] section, or Shape (and DataType, unless it is float32) to this section"
            raise SectionError("DataPath", "raw bytes have no shape or type, and the recipe gives none", fix=fix)
        order: Literal["<", ">"] = ">" if self.byte_order is ByteOrder.BIG else "<"
        layout = {}
        for name, spec in inputs.items():
            shape = (spec.shape[0] or 1, *spec.shape[1:]) if len(spec.shape) > 1 else spec.shape
            if self.channels_last and not self.shape and has_channels(len(shape) - 1, len(inputs)):
                shape = (shape[0], *shape[2:], shape[1])
            layout[name] = shape, np.dtype(self.data_type or spec.dtype).newbyteorder(order)
        return RawLayout(layout)


@dataclass(frozen=True)
class RawLayout:
    inputs: Mapping[str, tuple[Shape, np.dtype[np.generic]]]

    def interpret(self, blobs: Sequence[Stored], where: str) -> list[Stored]:
        """One blob for each input, or a single one that holds them all in order."""
        if len(blobs) == 1 and len(self.inputs) > 1:
            blobs = self._parted(blobs[0], where)
        if len(blobs) != len(self.inputs):
            message = f"{where} has {len(blobs)} parts, but there are {len(self.inputs)} inputs"
            raise DataError(message, fix=f"give one for each of {', '.join(self.inputs)}, or one that joins them")
        return [self._typed(name, blob, where) for name, blob in zip(self.inputs, blobs, strict=True)]

    def _typed(self, name: str, blob: Stored, where: str) -> Stored:
        shape, dtype = self.inputs[name]
        # A model with a fixed batch may be given one sample at a time.
        for choice in (shape, (1, *shape[1:])) if len(shape) > 1 else (shape,):
            unit = _bytes(choice, dtype)
            if blob.bytes == unit or (choice.count(None) == 1 and blob.bytes and blob.bytes % unit == 0):
                sizes = tuple(size or blob.bytes // unit for size in choice)
                return Stored(sizes[1:] if sizes[:1] == (1,) else sizes, dtype, partial(_view, blob, dtype))
        wanted = f"{format_shape(shape)} {dtype.name}"
        if shape.count(None) > 1:
            message = f"{where} holds raw bytes for {name}, whose shape {wanted} leaves several sizes open"
            raise DataError(message, fix="add Shape to [database] or [sp]")
        takes = f"{'a multiple of ' * (None in shape)}{_bytes(shape, dtype):,}"
        message = f"{where} holds {blob.bytes:,} bytes for {name}, but {wanted} takes {takes}"
        raise DataError(message, fix="write the file again, or set DataType or Shape in [database]")

    def _parted(self, blob: Stored, where: str) -> list[Stored]:
        sizes = [_bytes(shape, dtype) for shape, dtype in self.inputs.values()]
        if sum(sizes) != blob.bytes:
            parts = " + ".join(f"{size:,} for {name}" for name, size in zip(self.inputs, sizes, strict=True))
            message = f"{where} holds {blob.bytes:,} bytes, but the inputs joined take {sum(sizes):,} ({parts})"
            raise DataError(message, fix="join the inputs in the model's order, or give each a file")
        starts = np.cumsum([0, *sizes]).tolist()
        return [
            Stored((size,), np.dtype(np.uint8), partial(_piece, blob, start, size))
            for start, size in zip(starts, sizes, strict=False)
        ]


def _bytes(shape: Shape, dtype: np.dtype[np.generic]) -> int:
    return math.prod(size or 1 for size in shape) * dtype.itemsize


def _view(blob: Stored, dtype: np.dtype[np.generic]) -> Array:
    return np.frombuffer(blob.load().tobytes(), dtype)


def _piece(blob: Stored, start: int, size: int) -> Array:
    return _view(blob, np.dtype(np.uint8))[start : start + size]
