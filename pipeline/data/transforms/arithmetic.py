"""Steps that add, subtract, multiply, divide or clamp by given values."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path

import numpy as np

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.frames import Number, full_scale, is_integer, saturate
from pipeline.data.transforms.matrix_file import read_matrix
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array, Spec, format_shape
from pipeline.support.errors import SectionError, SizeError


class Operator(StrEnum):
    PLUS = "Plus"
    MINUS = "Minus"
    MULTIPLIES = "Multiplies"
    DIVIDES = "Divides"


_OPERATIONS: dict[Operator, np.ufunc] = {
    Operator.PLUS: np.add,
    Operator.MINUS: np.subtract,
    Operator.MULTIPLIES: np.multiply,
    Operator.DIVIDES: np.divide,
}
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@section("RangeAffineTransformation")
class RangeAffine(Transformation):
    """Convert to float32 without scaling, then apply one or two operators with constants."""

    first_operator: Operator
    """The first operation."""
    first_value: tuple[Number, ...]
    """Its operand: one value, or one for each channel in their present order."""
    second_operator: Operator = Operator.PLUS
    """The second operation."""
    second_value: tuple[Number, ...] = ()
    """Its operand. Without one there is no second operation."""
    truncate: bool = False
    """Round the result towards zero."""

    def __post_init__(self) -> None:
        if not self.first_value:
            raise SectionError("FirstValue", "FirstValue is empty", fix="give one value, or one for each channel")
        if not self.second_value and self.second_operator is not Operator.PLUS:
            raise SectionError("SecondOperator", "SecondOperator has no operand", fix="add SecondValue")
        for key, operator, values in self.operations:
            if max(map(abs, values)) > _LARGEST_FLOAT32:
                raise SectionError(key, f"{key} is too large for float32", fix="check its exponent")
            if operator is Operator.DIVIDES and not np.array(values, np.float32).all():
                raise SectionError(key, f"{key} divides by zero", fix="give a divisor other than 0")

    @property
    def operations(self) -> list[tuple[str, Operator, tuple[float, ...]]]:
        """The key, operator and operand of each operation."""
        first = ("FirstValue", self.first_operator, self.first_value)
        return [first, ("SecondValue", self.second_operator, self.second_value)] if self.second_value else [first]

    def output_spec(self, spec: Spec) -> Spec:
        channels = spec.shape[2]
        for key, _, values in self.operations:
            if channels and len(values) not in (1, channels):
                problem = f"{key} has {len(values)} values, but the input is {spec}, with {channels} channel(s)"
                raise SizeError(key, problem, fix="give one value, or one for each channel")
        return replace(spec, dtype="float32")

    def notices(self, spec: Spec) -> list[str]:
        scales = any(operator in (Operator.MULTIPLIES, Operator.DIVIDES) for _, operator, _ in self.operations)
        if scales or not is_integer(spec.dtype):
            return []
        top = f"{full_scale(spec.dtype):.0f}"
        return [
            f"RangeAffine makes the data float, so it is no longer divided by {top} on its way to the model. "
            f"Add Divides {top} for 0..1, or Multiplies 1 to confirm the raw range"
        ]

    def apply(self, frame: Array, spec: Spec) -> Array:
        result = frame.astype(np.float32)
        for _, operator, values in self.operations:
            _OPERATIONS[operator](result, np.array(values, np.float32), out=result)
        return np.trunc(result) if self.truncate else result


@section("ClampTransformation")
class Clamp(Transformation):
    """Convert to float32 without scaling, and hold every value between two bounds, as `numpy.clip` does."""

    min: Number | None = None
    """Smaller values become this."""
    max: Number | None = None
    """Larger values become this."""

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise SectionError("", "this step has no bound", fix="set Min, Max or both")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise SectionError("Max", f"Max is {self.max:g}, and not above Min", fix="swap the two")

    def output_spec(self, spec: Spec) -> Spec:
        return replace(spec, dtype="float32")

    def apply(self, frame: Array, spec: Spec) -> Array:
        return np.asarray(np.clip(frame.astype(np.float32), self.min, self.max))


@section("AffineTransformation")
class Affine(Transformation):
    """Apply one or two operators element by element, with operands of the input's size read from files."""

    first_operator: Operator
    """The first operation. A float32 division by zero gives 0."""
    first_value: Path
    """Its operand: an image, unscaled, or one of N2D2's `.bin` matrices, such as a StimuliData section's _MeanData."""
    second_operator: Operator = Operator.PLUS
    """The second operation."""
    second_value: Path | None = None
    """Its operand. Without one there is no second operation."""

    def __post_init__(self) -> None:
        if not self.second_value and self.second_operator is not Operator.PLUS:
            raise SectionError("SecondOperator", "SecondOperator has no operand", fix="add SecondValue")

    def _operations(self) -> list[tuple[str, Operator, Array]]:
        given = (
            ("FirstValue", self.first_operator, self.first_value),
            ("SecondValue", self.second_operator, self.second_value),
        )
        return [(key, operator, read_matrix(path, key)) for key, operator, path in given if path]

    def output_spec(self, spec: Spec) -> Spec:
        for key, operator, operand in self._operations():
            if any(size not in (None, wanted) for size, wanted in zip(spec.shape, operand.shape, strict=True)):
                problem = f"{key} is {format_shape(operand.shape)}, but the input is {format_shape(spec.shape)}"
                raise SizeError(key, problem, fix="make the file from stimuli as they are at this step")
            spec = replace(spec, shape=operand.shape, dtype=_result_type(spec.dtype, operand))
            if operator is Operator.DIVIDES and spec.dtype != "float32" and not operand.all():
                problem = f"{key} holds zeros, which cannot divide {spec.dtype} data"
                raise SizeError(key, problem, fix="convert to float32 first, where x / 0 is 0, with a RangeAffine step")
        return spec

    def apply(self, frame: Array, spec: Spec) -> Array:
        for _, operator, operand in self._operations():
            dtype = _result_type(frame.dtype.name, operand)
            working = np.float64 if is_integer(dtype) else dtype
            defined = operand != 0 if operator is Operator.DIVIDES else True
            result = np.zeros(frame.shape, working)
            _OPERATIONS[operator](frame.astype(working), operand.astype(working), out=result, where=defined)
            frame = saturate(result, dtype)
        return frame


def _result_type(dtype: str, operand: Array) -> str:
    return str(operand.dtype.name) if is_integer(dtype) and not is_integer(operand.dtype) else dtype
