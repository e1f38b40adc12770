"""Correlation with a given or generated kernel."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.frames import OPENCV_TYPES, TO_FLOAT, Number, Positive, require_dtype, with_channels
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SectionError

_Side = Annotated[int, Field(gt=0, le=4096)]


@section("FilterTransformation")
class Filter(Transformation):
    """Correlate each channel with a centred kernel, mirroring the border and keeping the type."""

    kernel: Literal["*", "Gaussian", "LoG", "LaplacianOfGaussian", "DoG", "DifferenceOfGaussian", "Gabor"]
    """`*` reads Kernel.Mat. The others are generated, and need both sizes."""
    matrix: tuple[Number, ...] = Field(default=(), alias="Kernel.Mat")
    """The kernel's values, row by row: a square, unless a size is given."""
    size_x: _Side | None = Field(default=None, alias="Kernel.SizeX")
    """The kernel's columns."""
    size_y: _Side | None = Field(default=None, alias="Kernel.SizeY")
    """The kernel's rows."""
    positive: bool = Field(default=True, alias="Kernel.Positive")
    """0 negates a Gaussian, LoG or DoG kernel."""
    sigma: Positive = Field(default=math.sqrt(2), alias="Kernel.Sigma")
    """The width of a Gaussian, LoG or Gabor kernel."""
    sigma1: Positive = Field(default=2, alias="Kernel.Sigma1")
    """The width of DoG's added Gaussian."""
    sigma2: Positive = Field(default=1, alias="Kernel.Sigma2")
    """The width of DoG's subtracted Gaussian."""
    theta: Number | None = Field(default=None, alias="Kernel.Theta")
    """Gabor's direction, in degrees."""
    wavelength: Positive = Field(default=10, alias="Kernel.Lambda")
    """Gabor's wavelength."""
    psi: Number | None = Field(default=None, alias="Kernel.Psi")
    """Gabor's phase, in degrees. Unset, it is N2D2's 1.5708 degrees, and a notice says so."""
    gamma: Number = Field(default=0.5, alias="Kernel.Gamma")
    """Gabor's aspect ratio."""
    orientation: Number = 0
    """Accepted for N2D2; it does not change the values."""

    def __post_init__(self) -> None:
        if self.kernel == "*":
            self._matrix_size()
        elif not (self.size_x and self.size_y):
            raise SectionError(
                "Kernel", f"a {self.kernel} kernel needs a size", fix="set Kernel.SizeX and Kernel.SizeY"
            )
        if self.kernel == "Gabor" and self.theta is None:
            raise SectionError("Kernel", "a Gabor kernel needs a direction", fix="set Kernel.Theta, in degrees")

    def _matrix_size(self) -> tuple[int, int]:
        count = len(self.matrix)
        columns = self.size_x or (count // self.size_y if self.size_y else math.isqrt(count))
        rows = self.size_y or (count // self.size_x if self.size_x else columns)
        if not count or rows * columns != count:
            fix = "give Kernel.Mat a square number of values, or set Kernel.SizeX and Kernel.SizeY to fit them"
            raise SectionError("Kernel.Mat", f"Kernel.Mat's {count} values do not fill the kernel", fix=fix)
        return rows, columns

    def weights(self) -> Array:
        if self.kernel == "*":
            return np.reshape(self.matrix, self._matrix_size()).astype(np.float64)
        x, y = np.meshgrid(*(np.arange(size or 1) - ((size or 1) - 1) / 2 for size in (self.size_x, self.size_y)))
        weights = _GENERATORS[self.kernel](self, x, y)
        return weights if self.positive or self.kernel == "Gabor" else -weights

    def output_spec(self, spec: Spec) -> Spec:
        require_dtype(spec, *OPENCV_TYPES, fix=TO_FLOAT)
        return spec

    def notices(self, spec: Spec) -> list[str]:
        found = []
        if spec.dtype.startswith("uint") and self.weights().min() < 0:
            found.append(f"Filter keeps the type {spec.dtype}, so negative responses become 0; {TO_FLOAT}")
        if self.kernel == "Gabor" and self.psi is None:
            found.append("Gabor's phase defaults to 1.5708 degrees, as in N2D2; for a quarter turn set Kernel.Psi=90")
        return found

    def apply(self, frame: Array, spec: Spec) -> Array:
        import cv2

        return with_channels(cv2.filter2D(np.ascontiguousarray(frame), -1, self.weights()))


def _balanced(weights: Array) -> Array:
    """Scale the positive weights to a sum of 1, and the negative ones to -1."""
    positive, negative = np.maximum(weights, 0), np.minimum(weights, 0)
    return np.asarray(positive / (positive.sum() or 1) - negative / (negative.sum() or 1))


def _gaussian(step: Filter, x: Array, y: Array) -> Array:
    return np.asarray(np.exp(-(x * x + y * y) / (2 * step.sigma**2)) / (2 * np.pi * step.sigma**2))


def _laplacian(step: Filter, x: Array, y: Array) -> Array:
    spread = (x * x + y * y) / (2 * step.sigma**2)
    return _balanced((spread - 1) * np.exp(-spread))


def _difference(step: Filter, x: Array, y: Array) -> Array:
    first, second = (np.exp(-(x * x + y * y) / (2 * sigma**2)) / sigma for sigma in (step.sigma1, step.sigma2))
    return _balanced(first - second)


def _gabor(step: Filter, x: Array, y: Array) -> Array:
    theta, psi = math.radians(step.theta or 0), math.radians(math.pi / 2 if step.psi is None else step.psi)
    along, across = x * math.cos(theta) + y * math.sin(theta), y * math.cos(theta) - x * math.sin(theta)
    envelope = np.exp(-(along**2 + (step.gamma * across) ** 2) / (2 * step.sigma**2))
    return _balanced(envelope * np.cos(2 * np.pi * along / step.wavelength + psi))


_GENERATORS: dict[str, Callable[[Filter, Array, Array], Array]] = {
    "Gaussian": _gaussian,
    "LoG": _laplacian,
    "LaplacianOfGaussian": _laplacian,
    "DoG": _difference,
    "DifferenceOfGaussian": _difference,
    "Gabor": _gabor,
}
