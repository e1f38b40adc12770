"""Derivatives of features along time."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.audio.common import Convention, TimeAxis, convention_of, time_axis_of
from pipeline.data.transforms.frames import resized
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SectionError, SizeError


@dataclass(frozen=True)
class Derivative:
    """One order's filter."""

    taps: Array
    of_previous: bool
    """Whether it filters the order before it, repeating the edge frames, or the features, keeping within them."""

    def __call__(self, values: Array) -> Array:
        """Filter along the first axis."""
        last, reach = len(values) - 1, len(self.taps) // 2
        centres = np.arange(last + 1) if self.of_previous else np.clip(np.arange(last + 1), reach, last - reach)
        shifted = (values[np.clip(centres + shift, 0, last)] for shift in range(-reach, reach + 1))
        return np.asarray(sum(tap * frames for tap, frames in zip(self.taps, shifted, strict=True)))


@section("DeltasTransformation")
class Deltas(Transformation):
    """Add each feature's first, or first and second, derivative along time."""

    order: Annotated[int, Field(ge=1, le=2)] = 1
    """The highest derivative."""
    stack: Literal["Channels", "Features", "None"] = "Channels"
    """Where the derivatives join the features: as further channels or further features. None keeps only the highest."""
    convention: Convention | None = None
    """The library whose defaults to take: by default that of the step before, else librosa."""
    method: Literal["SavitzkyGolay", "Regression"] | None = None
    """librosa fits a polynomial of each order. The others: Regression, a slope, taken twice for the second order."""
    width: Annotated[int, Field(ge=3, le=999)] | None = None
    """Frames in the fit, an odd number. librosa: 9. The others: 5."""
    time_axis: TimeAxis | None = None
    """Only needed for features that no earlier step made."""

    def __post_init__(self) -> None:
        if self.width and self.width % 2 == 0:
            raise SectionError("Width", f"a window of {self.width} frames has no middle", fix="make Width odd")

    def derivatives(self, spec: Spec) -> list[Derivative]:
        like_librosa = convention_of(spec, self.convention) is Convention.LIBROSA
        reach = (self.width or (9 if like_librosa else 5)) // 2
        places = np.arange(-reach, reach + 1.0)
        slope, bend = places / np.sum(places**2), places**2 - np.mean(places**2)
        if self.method == "Regression" or not (self.method or like_librosa):
            return [Derivative(slope, of_previous=True)] * self.order
        return [Derivative(taps, of_previous=False) for taps in (slope, 2 * bend / np.sum(bend**2))[: self.order]]

    def stack_axis(self, spec: Spec) -> int | None:
        return {"Channels": 2, "Features": 1 - time_axis_of(spec, self.time_axis), "None": None}[self.stack]

    def output_spec(self, spec: Spec) -> Spec:
        frames, first = spec.shape[time_axis_of(spec, self.time_axis)], self.derivatives(spec)[0]
        if frames and frames < len(first.taps) and not first.of_previous:
            problem = f"a fit over {len(first.taps)} frames does not fit in the {frames} of {spec}"
            raise SizeError("Width", problem, fix="lower Width, or pad the clip with FixLengthTransformation")
        stacked = self.stack_axis(spec)
        shape = tuple(
            size and size * (self.order + 1 if axis == stacked else 1) for axis, size in enumerate(spec.shape)
        )
        return replace(resized(spec, shape), dtype="float32")

    def apply(self, frame: Array, spec: Spec) -> Array:
        time, stacked = time_axis_of(spec, self.time_axis), self.stack_axis(spec)
        orders = [frame.astype(np.float64).swapaxes(0, time)]
        for derivative in self.derivatives(spec):
            orders.append(derivative(orders[-1 if derivative.of_previous else 0]))
        orders = [each.swapaxes(0, time) for each in orders]
        return (orders[-1] if stacked is None else np.concatenate(orders, stacked)).astype(np.float32)
