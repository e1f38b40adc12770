"""Resizing and cropping as training code does them: OpenCV, Pillow, torchvision and YOLO's letterbox."""

import math
from collections.abc import Callable
from enum import StrEnum
from typing import Literal

import numpy as np

from pipeline.data.placement import Move
from pipeline.data.transformation import Transformation
from pipeline.data.transforms.borders import Border, Margins, pad_crop
from pipeline.data.transforms.frames import (
    OPENCV_TYPES,
    TO_FLOAT,
    Number,
    Size,
    plain,
    require_dtype,
    resized,
    stretch,
    with_channels,
)
from pipeline.recipe.sections.registry import keys, section
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SectionError

_ROUNDINGS: dict[str, Callable[[float], int]] = {"Nearest": round, "Up": math.ceil, "Down": math.floor}


class Interpolation(StrEnum):
    """The names are those of each library's constants."""

    LINEAR = "Linear"
    CUBIC = "Cubic"
    AREA = "Area"
    NEAREST = "Nearest"
    PILLOW_BILINEAR = "PillowBilinear"
    PILLOW_BICUBIC = "PillowBicubic"
    PILLOW_LANCZOS = "PillowLanczos"
    PILLOW_NEAREST = "PillowNearest"


@keys
class _Resizing(Transformation):
    width: Size | None = None
    """Columns of the result. Give it with Height."""
    height: Size | None = None
    """Rows of the result."""
    interpolation: Interpolation = Interpolation.LINEAR
    """The first four are `cv2.resize`'s. Pillow's, which torchvision and Hugging Face use, are anti-aliased."""

    def __post_init__(self) -> None:
        if (self.width is None) != (self.height is None):
            raise SectionError("Width" if self.width else "Height", "Width and Height go together", fix="give both")

    def _require_image(self, spec: Spec) -> None:
        pillow = self.interpolation.name.startswith("PILLOW")
        require_dtype(spec, *(("uint8", "float32") if pillow else OPENCV_TYPES), fix=TO_FLOAT)

    def _resize(self, frame: Array, rows: int, columns: int) -> Array:
        if frame.shape[:2] == (rows, columns):
            return frame
        library, _, name = self.interpolation.name.rpartition("_")
        if not library:
            import cv2

            planes = np.split(frame, range(4, frame.shape[2], 4), axis=2)  # Not every method takes more channels.
            method = getattr(cv2, f"INTER_{name}")
            return np.dstack(
                [with_channels(cv2.resize(each, (columns, rows), interpolation=method)) for each in planes]
            )
        from PIL import Image

        # One channel at a time, as Pillow has no images of several floats.
        images = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(frame, 2, 0))
        return np.dstack([np.asarray(each.resize((columns, rows), Image.Resampling[name])) for each in images])


@section("ResizeTransformation")
class Resize(_Resizing):
    """Resize an image to a size, or by its short or its long side, or to a multiple of the model's stride."""

    short_side: Size | None = None
    """Keep the proportions, and bring the short side to this, as torchvision's `Resize(size)` does."""
    long_side: Size | None = None
    """Keep the proportions, and bring the long side to this. Beside ShortSide it is only a limit, as `max_size` is."""
    multiple_of: Size = 1
    """Then round each side to a multiple of this."""
    rounding: Literal["Nearest", "Up", "Down"] = "Nearest"
    """Which way MultipleOf rounds."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width and (self.short_side or self.long_side):
            raise SectionError(
                "Width", "ShortSide and LongSide also set the size", fix="keep them, or Width and Height"
            )
        if not (self.width or self.short_side or self.long_side or self.multiple_of > 1):
            raise SectionError("", "no size is given", fix="set Width and Height, ShortSide, LongSide or MultipleOf")

    def output_spec(self, spec: Spec) -> Spec:
        self._require_image(spec)
        rows, columns, channels = spec.shape
        size = self._size(rows or 1, columns or 1) if self.width or (rows and columns) else (None, None)
        return resized(plain(spec), (*size, channels))

    def move(self, frame: Array, spec: Spec) -> Move:
        return stretch(frame.shape, self._size(*frame.shape[:2]))

    def apply(self, frame: Array, spec: Spec) -> Array:
        return self._resize(frame, *self._size(*frame.shape[:2]))

    def _size(self, rows: int, columns: int) -> tuple[int, int]:
        short, long = sorted((rows, columns))
        if self.short_side:
            short, long = self.short_side, self.short_side * long // short
            if self.long_side and long > self.long_side:
                short, long = self.long_side * short // long, self.long_side
        elif self.long_side:
            short, long = round(short * self.long_side / long), self.long_side
        rows, columns = (short, long) if rows <= columns else (long, short)
        return self._rounded(self.height or rows), self._rounded(self.width or columns)

    def _rounded(self, side: int) -> int:
        return max(_ROUNDINGS[self.rounding](side / self.multiple_of), 1) * self.multiple_of


@section("LetterboxTransformation")
class Letterbox(_Resizing):
    """Fit an image inside Width x Height, in proportion, and pad the rest, as Ultralytics' `LetterBox` does."""

    multiple_of: Size | None = None
    """Pad only to the next multiple of this, as `auto=True` does. Without Width and Height, nothing is resized."""
    centred: bool = True
    """With 0, the image stays at the top left."""
    scale_up: bool = True
    """With 0, a small image is only padded."""
    border_value: Number = 114
    """The padding, in every channel."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.width or self.multiple_of):
            raise SectionError("", "no size is given", fix="set Width and Height, or MultipleOf")
        if self.multiple_of and any((side or 0) % self.multiple_of for side in (self.width, self.height)):
            raise SectionError("MultipleOf", "Width and Height are no multiples of it", fix="round them up")

    def output_spec(self, spec: Spec) -> Spec:
        self._require_image(spec)
        rows, columns, channels = spec.shape
        size = (None, None) if self.multiple_of else (self.height, self.width)
        if rows and columns:
            height, width = self._inner(rows, columns)
            down, across = self._margins(height, width)
            size = height + sum(down), width + sum(across)
        return resized(plain(spec), (*size, channels), "Width")

    def move(self, frame: Array, spec: Spec) -> Move:
        inner = self._inner(*frame.shape[:2])
        (top, _), (left, _) = self._margins(*inner)
        return stretch(frame.shape, inner).then(Move(offset=(left, top)))

    def apply(self, frame: Array, spec: Spec) -> Array:
        inner, grey = self._inner(*frame.shape[:2]), (self.border_value,) * frame.shape[2]
        return pad_crop(self._resize(frame, *inner), *self._margins(*inner), Border.CONSTANT, grey)

    def _inner(self, rows: int, columns: int) -> tuple[int, int]:
        ratio = min((self.height or rows) / rows, (self.width or columns) / columns, math.inf if self.scale_up else 1)
        return max(round(rows * ratio), 1), max(round(columns * ratio), 1)

    def _margins(self, rows: int, columns: int) -> tuple[Margins, Margins]:
        def around(side: int, wanted: int) -> Margins:
            spare = -side % self.multiple_of if self.multiple_of else wanted - side
            before = spare // 2 if self.centred else 0
            return before, spare - before

        return around(rows, self.height or rows), around(columns, self.width or columns)


@section("CenterCropTransformation")
class CenterCrop(Transformation):
    """Cut out the middle as torchvision's `CenterCrop` does, which rounds otherwise than PadCrop. Padding is 0."""

    width: Size
    """Columns of the result."""
    height: Size
    """Rows of the result."""

    def output_spec(self, spec: Spec) -> Spec:
        return resized(plain(spec), (self.height, self.width, spec.shape[2]), "Width")

    def move(self, frame: Array, spec: Spec) -> Move:
        return Move(offset=(_middle(frame.shape[1], self.width)[0], _middle(frame.shape[0], self.height)[0]))

    def apply(self, frame: Array, spec: Spec) -> Array:
        return pad_crop(frame, _middle(len(frame), self.height), _middle(frame.shape[1], self.width), Border.CONSTANT)


def _middle(size: int, wanted: int) -> Margins:
    before = (wanted - size) // 2 if wanted > size else -round((size - wanted) / 2)
    return before, wanted - size - before
