"""N2D2's whole-frame spectral steps. Audio features, frame by frame, are in `audio`."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.frames import (
    TO_FLOAT,
    Number,
    Positive,
    Size,
    plain,
    require_channels,
    require_dtype,
    require_one_channel,
    resized,
    with_channels,
)
from pipeline.data.transforms.windows import DEFAULT_PARAMETERS, Window, window
from pipeline.recipe.sections.registry import keys, section
from pipeline.recipe.spec import Array, Spec, format_shape
from pipeline.support.errors import SizeError


@section("ApodizationTransformation")
class Apodization(Transformation):
    """Multiply each row by a symmetric window. Integers are truncated."""

    size: Size
    """The window's length, which must be the input's width."""
    window_name: Window = Window.RECTANGULAR
    """The window's shape."""
    sigma: Positive = Field(default=DEFAULT_PARAMETERS[Window.GAUSSIAN], alias="WindowName.Sigma")
    """The Gaussian window's width."""
    alpha: Number = Field(default=DEFAULT_PARAMETERS[Window.BLACKMAN], alias="WindowName.Alpha")
    """The Blackman window's parameter."""
    beta: Annotated[float, Field(ge=0, le=700)] = Field(
        default=DEFAULT_PARAMETERS[Window.KAISER], alias="WindowName.Beta"
    )
    """The Kaiser window's parameter."""

    def weights(self) -> Array:
        parameters = {Window.GAUSSIAN: self.sigma, Window.BLACKMAN: self.alpha, Window.KAISER: self.beta}
        return window(self.window_name, self.size, periodic=False, parameter=parameters.get(self.window_name))

    def output_spec(self, spec: Spec) -> Spec:
        rows, columns, channels = spec.shape
        if columns not in (None, self.size):
            problem = f"a window of {self.size} does not match the input's width of {columns}"
            raise SizeError("Size", problem, fix=f"set Size={columns}, or pad or crop first")
        return resized(spec, (rows, self.size, channels), "Size")

    def apply(self, frame: Array, spec: Spec) -> Array:
        return np.asarray(frame * self.weights()[:, None]).astype(frame.dtype)


@keys
class _PaddedTransform(Transformation):
    two_dimensional: bool = True
    """0 transforms each row on its own. The rows are padded even so."""

    def _padded_size(self, size: int) -> int:
        import cv2

        return cv2.getOptimalDFTSize(size)

    def _padded_spec(self, spec: Spec, channels: int) -> Spec:
        require_one_channel(spec)
        rows, columns = (size and self._padded_size(size) for size in spec.shape[:2])
        return resized(plain(spec), (rows, columns, channels))

    def _padded_plane(self, frame: Array) -> Array:
        return np.pad(frame[..., 0], [(0, self._padded_size(size) - size) for size in frame.shape[:2]])

    def notices(self, spec: Spec) -> list[str]:
        before, after = spec.shape[:2], self.output_spec(spec).shape[:2]
        if None in before:
            return ["the input is padded with zeros to the next size that transforms quickly, as in N2D2"]
        if before != after:
            return [f"the input is padded with zeros from {format_shape(before)} to {format_shape(after)}, as in N2D2"]
        return []


@section("DFTTransformation")
class DFT(_PaddedTransform):
    """The full, unnormalized spectrum as two float64 channels, after padding each axis to a product of 2, 3 and 5."""

    def output_spec(self, spec: Spec) -> Spec:
        return replace(self._padded_spec(spec, 2), dtype="float64")

    def apply(self, frame: Array, spec: Spec) -> Array:
        import cv2

        # OpenCV's own transform: a real bin's phase is pi or -pi by the sign of its zero imaginary part.
        plane = self._padded_plane(frame).astype(np.float64)
        pairs = np.stack([plane, np.zeros_like(plane)], axis=2)
        return cv2.dft(pairs, flags=0 if self.two_dimensional else cv2.DFT_ROWS)


@section("DCTTransformation")
class DCT(_PaddedTransform):
    """The orthonormal DCT-II, after padding each axis to an even size: one row becomes two."""

    def _padded_size(self, size: int) -> int:
        return 2 * super()._padded_size((size + 1) // 2)

    def output_spec(self, spec: Spec) -> Spec:
        require_dtype(spec, "float32", "float64", fix=TO_FLOAT)
        return self._padded_spec(spec, 1)

    def apply(self, frame: Array, spec: Spec) -> Array:
        import cv2

        return with_channels(cv2.dct(self._padded_plane(frame), flags=0 if self.two_dimensional else cv2.DCT_ROWS))


@section("MagnitudePhaseTransformation")
class MagnitudePhase(Transformation):
    """Turn a DFT's two channels into magnitude and phase. CSChannel=Blue then keeps the magnitude."""

    log_scale: bool = False
    """Give ln(1 + magnitude)."""

    def output_spec(self, spec: Spec) -> Spec:
        require_channels(spec, 2, fix="put a DFTTransformation before this step")
        require_dtype(spec, "float32", "float64", fix="put a DFTTransformation before this step")
        return resized(plain(spec), (*spec.shape[:2], 2))

    def apply(self, frame: Array, spec: Spec) -> Array:
        real, imaginary = frame[..., 0], frame[..., 1]
        magnitude = np.hypot(real, imaginary)
        return np.stack([np.log1p(magnitude) if self.log_scale else magnitude, np.arctan2(imaginary, real)], axis=2)
