"""Colour conversions. Images are read as BGR."""

from typing import Literal

import numpy as np
from pydantic import Field

from pipeline.data.transformation import Transformation
from pipeline.data.transforms.frames import (
    TO_FLOAT,
    Positive,
    require_channels,
    require_dtype,
    resized,
    saturate,
    with_channels,
)
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array, Spec

_OPENCV_SPACES = {"CIELab": "Lab", "CIELuv": "Luv"}
_WITH_16_BITS = {"BGR", "RGB", "YCrCb", "GRAY"}


def convert(frame: Array, source: str, target: str) -> Array:
    import cv2

    code = getattr(cv2, f"COLOR_{_OPENCV_SPACES.get(source, source)}2{_OPENCV_SPACES.get(target, target)}")
    return with_channels(cv2.cvtColor(np.ascontiguousarray(frame[..., :3]), code))


def _require_convertible(spec: Spec, spaces: set[str], key: str) -> None:
    types = ("uint8", "uint16", "float32") if spaces <= _WITH_16_BITS else ("uint8", "float32")
    require_dtype(spec, *types, key=key, fix=TO_FLOAT)


@section("ColorSpaceTransformation")
class ColorSpace(Transformation):
    """Convert between colour spaces. Only BGR and RGB change a grey input: they triple it."""

    color_space: Literal[
        "BGR", "RGB", "HSV", "HLS", "YCrCb", "CIELab", "CIELuv",
        "RGB_to_BGR", "RGB_to_HSV", "RGB_to_HLS", "RGB_to_YCrCb", "RGB_to_CIELab", "RGB_to_CIELuv",
        "HSV_to_BGR", "HLS_to_BGR", "YCrCb_to_BGR", "CIELab_to_BGR", "CIELuv_to_BGR",
        "HSV_to_RGB", "HLS_to_RGB", "YCrCb_to_RGB", "CIELab_to_RGB", "CIELuv_to_RGB",
    ]  # fmt: skip
    """The conversion; a lone name converts from BGR. Alpha is dropped."""

    def _spaces(self) -> tuple[str, str]:
        source, _, target = self.color_space.rpartition("_to_")
        return source or "BGR", target

    def output_spec(self, spec: Spec) -> Spec:
        require_channels(spec, 1, 3, 4, key="ColorSpace", fix="apply it to grey, BGR or BGRA images")
        rows, columns, channels = spec.shape
        if self.color_space in ("BGR", "RGB"):
            return resized(spec, (rows, columns, 3))
        if channels != 1:
            _require_convertible(spec, set(self._spaces()), "ColorSpace")
        return resized(spec, (rows, columns, channels and min(channels, 3)))

    def apply(self, frame: Array, spec: Spec) -> Array:
        if frame.shape[2] == 1:
            return np.repeat(frame, 3, axis=2) if self.color_space in ("BGR", "RGB") else frame
        source, target = self._spaces()
        if {source, target} <= {"BGR", "RGB"}:
            return frame[..., :3] if source == target else frame[..., 2::-1]
        return convert(frame, source, target)


_PLANES = {
    "Blue": ("", 0), "Green": ("", 1), "Red": ("", 2), "Gray": ("GRAY", 0),
    "Hue": ("HSV", 0), "Saturation": ("HSV", 1), "Value": ("HSV", 2),
    "Y": ("YCrCb", 0), "Cr": ("YCrCb", 1), "Cb": ("YCrCb", 2),
}  # fmt: skip


@section("ChannelExtractionTransformation")
class ChannelExtraction(Transformation):
    """Keep one plane. An input of one channel passes unchanged."""

    plane: Literal["Blue", "Green", "Red", "Gray", "Hue", "Saturation", "Value", "Y", "Cr", "Cb"] = Field(
        alias="CSChannel"
    )
    """Blue, Green and Red are planes 0, 1 and 2, whatever they hold. The others are computed from BGR."""

    def output_spec(self, spec: Spec) -> Spec:
        space, index = _PLANES[self.plane]
        rows, columns, channels = spec.shape
        if space and channels != 1:
            require_channels(spec, 3, 4, key="CSChannel", fix="choose Blue or Green, which are planes 0 and 1")
            _require_convertible(spec, {space}, "CSChannel")
        elif channels == index == 2:
            require_channels(spec, 3, 4, key="CSChannel", fix="choose Blue or Green, which are planes 0 and 1")
        return resized(spec, (rows, columns, 1))

    def apply(self, frame: Array, spec: Spec) -> Array:
        if frame.shape[2] == 1:
            return frame
        space, index = _PLANES[self.plane]
        plane = (convert(frame, "BGR", space) if space else frame)[..., index : index + 1]
        if self.plane == "Hue" and plane.dtype == np.uint8:
            return saturate(plane * np.float32(255 / 180), np.uint8)
        return plane


@section("EqualizeTransformation")
class Equalize(Transformation):
    """Equalize an 8-bit image's histogram; in colour, that of its Lab lightness."""

    method: Literal["Standard", "CLAHE"] = "Standard"
    """Over the whole image, or tile by tile with limited contrast."""
    clip_limit: Positive = Field(default=40, alias="CLAHE_ClipLimit")
    """CLAHE's contrast limit."""
    grid_size: int = Field(default=8, gt=0, le=1024, alias="CLAHE_GridSize")
    """CLAHE's tiles along each axis."""

    def output_spec(self, spec: Spec) -> Spec:
        require_dtype(spec, "uint8", fix="apply it to 8-bit images, before the steps that give floats")
        require_channels(spec, 1, 3, 4, fix="apply it to grey, BGR or BGRA images")
        rows, columns, channels = spec.shape
        return resized(spec, (rows, columns, channels and min(channels, 3)))

    def apply(self, frame: Array, spec: Spec) -> Array:
        if frame.shape[2] == 1:
            return with_channels(self._equalize(frame[..., 0]))
        lab = convert(frame, "BGR", "CIELab")
        lab[..., 0] = self._equalize(lab[..., 0])
        return convert(lab, "CIELab", "BGR")

    def _equalize(self, plane: Array) -> Array:
        import cv2

        plane = np.ascontiguousarray(plane)
        if self.method == "Standard":
            return cv2.equalizeHist(plane)
        return cv2.createCLAHE(self.clip_limit, (self.grid_size, self.grid_size)).apply(plane)
