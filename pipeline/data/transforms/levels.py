"""Steps that map values onto another range."""

from dataclasses import replace
from enum import StrEnum
from typing import Literal

import numpy as np

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.frames import (
    OPENCV_TYPES,
    TO_FLOAT,
    Number,
    full_scale,
    is_integer,
    require_dtype,
    saturate,
)
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SectionError


@section("RangeClippingTransformation")
class RangeClipping(Transformation):
    """Clip to a range, and stretch that range over 0..1, or over all of an integer type."""

    range_min: Number = 0
    """The lower bound. 0 or less stands for each stimulus's own minimum."""
    range_max: Number = 0
    """The upper bound. 0 or less stands for each stimulus's own maximum."""

    def __post_init__(self) -> None:
        if 0 < self.range_max <= self.range_min:
            problem = f"RangeMax={self.range_max:g} is not above RangeMin={self.range_min:g}, so all values become 0"
            raise SectionError("RangeMax", problem, fix="swap or correct the bounds")

    def output_spec(self, spec: Spec) -> Spec:
        require_dtype(spec, *OPENCV_TYPES, "int8", "int32", fix=TO_FLOAT)
        return spec

    def notices(self, spec: Spec) -> list[str]:
        bounds = (("RangeMin", self.range_min, "minimum"), ("RangeMax", self.range_max, "maximum"))
        own = [f"{key}={value:g} stands for each stimulus's own {end}" for key, value, end in bounds if value <= 0]
        return ["; ".join([f"RangeClipping also stretches the range over 0..{full_scale(spec.dtype):.0f}", *own])]

    def apply(self, frame: Array, spec: Spec) -> Array:
        low = self.range_min if self.range_min > 0 else float(frame.min())
        high = self.range_max if self.range_max > 0 else float(frame.max())
        if high <= low:
            return np.zeros_like(frame)
        unit = np.clip((frame.astype(np.float64) - low) / (high - low), 0, 1)
        return saturate(unit * full_scale(frame.dtype), frame.dtype)


class Norm(StrEnum):
    MIN_MAX = "MinMax"
    L1 = "L1"
    L2 = "L2"
    LINF = "Linf"


_NORM_ORDERS = {Norm.L1: 1, Norm.L2: 2}


@section("NormalizeTransformation")
class Normalize(Transformation):
    """Scale each stimulus by its own range or norm."""

    norm: Norm = Norm.MIN_MAX
    """MinMax maps the range onto NormMin..NormMax and keeps the type; the others divide by a norm and give float32."""
    norm_min: Number = 0
    """Where MinMax puts the smallest value; for integers, as a fraction of the type's largest."""
    norm_max: Number = 1
    """Where MinMax puts the largest value."""
    norm_value: Number = 1
    """The L1, L2 or Linf norm of the result."""
    per_channel: bool = False
    """Scale each channel on its own."""

    def output_spec(self, spec: Spec) -> Spec:
        if self.norm is not Norm.MIN_MAX:
            return replace(spec, dtype="float32")
        require_dtype(spec, *OPENCV_TYPES, fix=TO_FLOAT)
        return spec

    def notices(self, spec: Spec) -> list[str]:
        lowest = 0 if spec.dtype.startswith("uint") else -1
        fits = all(lowest <= end <= 1 for end in (self.norm_min, self.norm_max))
        if self.norm is not Norm.MIN_MAX or not is_integer(spec.dtype) or fits:
            return []
        return [f"MinMax keeps the type {spec.dtype}, so results outside {lowest}..1 saturate; {TO_FLOAT}"]

    def apply(self, frame: Array, spec: Spec) -> Array:
        parts = np.split(frame, frame.shape[2], axis=2) if self.per_channel else [frame]
        return np.concatenate([(self._stretch if self.norm is Norm.MIN_MAX else self._divide)(p) for p in parts], 2)

    def _stretch(self, part: Array) -> Array:
        import cv2

        top, plane = full_scale(part.dtype), np.ascontiguousarray(part).reshape(len(part), -1)
        result = cv2.normalize(plane, np.empty_like(plane), self.norm_min * top, self.norm_max * top, cv2.NORM_MINMAX)
        return np.reshape(result, part.shape)

    def _divide(self, part: Array) -> Array:
        values = part.astype(np.float64)
        order = _NORM_ORDERS.get(self.norm)
        norm = np.sum(np.abs(values) ** order) ** (1 / order) if order else np.abs(values).max()
        return np.asarray(values * (self.norm_value / norm) if norm else values, np.float32)


_THRESHOLD_FLAGS = {
    "Binary": "THRESH_BINARY",
    "BinaryInverted": "THRESH_BINARY_INV",
    "Truncate": "THRESH_TRUNC",
    "ToZero": "THRESH_TOZERO",
    "ToZeroInverted": "THRESH_TOZERO_INV",
}


@section("ThresholdTransformation")
class Threshold(Transformation):
    """Compare each value with a threshold, as `cv2.threshold` does."""

    threshold: Number
    """The test is `x > Threshold`, in the data's raw units."""
    otsu_method: bool = False
    """Choose each channel's threshold by Otsu's method instead."""
    operation: Literal["Binary", "BinaryInverted", "Truncate", "ToZero", "ToZeroInverted"] = "Binary"
    """What becomes of the values on each side."""
    max_value: Number = 1
    """The high value of the two binary operations, in raw units."""

    def output_spec(self, spec: Spec) -> Spec:
        if self.otsu_method:
            require_dtype(spec, "uint8", "uint16", key="OtsuMethod", fix="move it before the steps that give floats")
        require_dtype(spec, *OPENCV_TYPES, fix=TO_FLOAT)
        return spec

    def notices(self, spec: Spec) -> list[str]:
        if not (is_integer(spec.dtype) and self.operation.startswith("Binary") and self.max_value == 1):
            return []
        top = f"{full_scale(spec.dtype):.0f}"
        return [f"MaxValue=1 on {spec.dtype} data reaches the model as 1/{top}; set MaxValue={top} for 1"]

    def apply(self, frame: Array, spec: Spec) -> Array:
        import cv2

        flags = getattr(cv2, _THRESHOLD_FLAGS[self.operation]) | (cv2.THRESH_OTSU if self.otsu_method else 0)
        planes = [np.ascontiguousarray(plane) for plane in frame.transpose(2, 0, 1)]
        return np.stack([cv2.threshold(plane, self.threshold, self.max_value, flags)[1] for plane in planes], axis=2)
