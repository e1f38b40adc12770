"""Steps that change a frame's size or move its values."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
from pydantic import Field

from pipeline.data.placement import Move
from pipeline.data.transformation import Transformation
from pipeline.data.transforms.borders import Border, Margins, centred, pad_crop
from pipeline.data.transforms.frames import (
    OPENCV_TYPES,
    TO_FLOAT,
    Number,
    Size,
    SizeOrZero,
    plain,
    require_dtype,
    resized,
    stretch,
    with_channels,
)
from pipeline.recipe.sections.registry import keys, section
from pipeline.recipe.spec import Array, Spec, format_shape
from pipeline.support.errors import SizeError


@section("RescaleTransformation")
class Rescale(Transformation):
    """Resize by linear interpolation, without anti-aliasing, as `cv2.resize` does."""

    width: Size
    """Columns of the result: samples, for a waveform."""
    height: Size
    """Rows of the result: 1 for a waveform."""
    keep_aspect_ratio: bool = False
    """Scale both axes by one factor, so that only one of them may reach its size. Nothing is padded."""
    resize_to_fit: bool = True
    """With KeepAspectRatio: 1 fits the result inside Width x Height, 0 makes it cover them."""

    def output_spec(self, spec: Spec) -> Spec:
        require_dtype(spec, *OPENCV_TYPES, fix=TO_FLOAT)
        rows, columns, channels = spec.shape
        if not self.keep_aspect_ratio:
            result = resized(spec, (self.height, self.width, channels), "Width")
        elif rows and columns:
            result = resized(spec, (*self._size_in_proportion(rows, columns), channels), "KeepAspectRatio")
        else:
            result = resized(spec, (None, None, channels))
        rate, samples = result.sample_rate, result.shape[1]
        return replace(result, sample_rate=rate * samples / columns if rate and samples and columns else None)

    def _size_in_proportion(self, rows: int, columns: int) -> tuple[int, int]:
        # Exact: in doubles, as N2D2 has it, a side of 374 scaled to 256 comes out as 255.
        ratio = (min if self.resize_to_fit else max)(Fraction(self.height, rows), Fraction(self.width, columns))
        return int(ratio * rows), int(ratio * columns)

    def notices(self, spec: Spec) -> list[str]:
        if not spec.sample_rate:
            return []
        return [
            "Rescale aliases audio and stretches short clips in time. Keep it if the model was trained that way; "
            "otherwise use ResampleTransformation, then FixLengthTransformation"
        ]

    def move(self, frame: Array, spec: Spec) -> Move:
        return stretch(spec.shape, self.output_spec(spec).shape)

    def apply(self, frame: Array, spec: Spec) -> Array:
        import cv2

        rows, columns = (
            self._size_in_proportion(*frame.shape[:2]) if self.keep_aspect_ratio else (self.height, self.width)
        )
        return with_channels(cv2.resize(frame, (columns, rows), interpolation=cv2.INTER_LINEAR))


@keys
class _Bordered(Transformation):
    border_type: Border | None = None
    """What padding is made of. Unset, it is MinusOneReflectBorder, a mirror image, and a notice says so."""
    border_value: tuple[Number, ...] = ()
    """ConstantBorder's value for each channel. Missing ones are 0."""

    @property
    def border(self) -> Border:
        return self.border_type or Border.MINUS_ONE_REFLECT

    def _border_notices(self, spec: Spec, may_pad: bool) -> list[str]:
        channels = spec.shape[2] or 0
        if self.border_value and self.border is not Border.CONSTANT:
            return ["BorderValue has no effect without BorderType=ConstantBorder"]
        if 0 < len(self.border_value) < channels and any(self.border_value):
            return [f"BorderValue gives {len(self.border_value)} of {channels} channels; the others are padded with 0"]
        if may_pad and self.border_type is None:
            return [
                "a smaller input is padded with its mirror image, not with zeros. "
                "Set BorderType=ConstantBorder for zeros, or MinusOneReflectBorder to confirm the mirror"
            ]
        return []


@section("PadCropTransformation")
class PadCrop(_Bordered):
    """Pad or crop to a size, keeping the centre."""

    width: SizeOrZero
    """Columns of the result: samples, for a waveform."""
    height: SizeOrZero
    """Rows of the result: 1 for a waveform."""
    additive: bool = Field(default=False, alias="AdditiveWH")
    """Add Width and Height to the input's size."""

    def output_spec(self, spec: Spec) -> Spec:
        rows, columns, channels = spec.shape
        if self.additive:
            return resized(spec, (rows and rows + self.height, columns and columns + self.width, channels), "Width")
        return resized(spec, (self.height, self.width, channels), "Width" if self.height else "Height")

    def notices(self, spec: Spec) -> list[str]:
        rows, columns = (0, 0) if self.additive else spec.shape[:2]
        return self._border_notices(spec, may_pad=(rows or 0) < self.height or (columns or 0) < self.width)

    def move(self, frame: Array, spec: Spec) -> Move:
        (top, _), (left, _) = self._margins(*frame.shape[:2])
        return Move(offset=(left, top))

    def apply(self, frame: Array, spec: Spec) -> Array:
        return pad_crop(frame, *self._margins(*frame.shape[:2]), self.border, self.border_value)

    def _margins(self, rows: int, columns: int) -> tuple[Margins, Margins]:
        height, width = (rows + self.height, columns + self.width) if self.additive else (self.height, self.width)
        return centred(rows, height), centred(columns, width)


@section("SliceExtractionTransformation")
class SliceExtraction(_Bordered):
    """Cut out a window at an offset from the top left."""

    width: SizeOrZero
    """Columns of the window; 0 is the input's width."""
    height: SizeOrZero
    """Rows of the window; 0 is the input's height."""
    offset_x: SizeOrZero = 0
    """The window's first column."""
    offset_y: SizeOrZero = 0
    """The window's first row."""
    allow_padding: bool = False
    """Pad on the right and at the bottom where the window overruns the input, which is otherwise an error."""
    random_offset_x: bool = False
    """Training only."""
    random_offset_y: bool = False
    """Training only."""
    random_rotation: bool = False
    """Training only."""
    random_rotation_range: tuple[Number, ...] = (0, 360)
    """Training only."""
    random_scaling: bool = False
    """Training only."""
    random_scaling_range: tuple[Number, ...] = (0.8, 1.2)
    """Training only."""

    @property
    def training_only(self) -> bool:
        return self.random_offset_x or self.random_offset_y or self.random_rotation or self.random_scaling

    def output_spec(self, spec: Spec) -> Spec:
        rows, columns, channels = spec.shape
        self._check_axis("Height", "OffsetY", self.height, self.offset_y, rows)
        self._check_axis("Width", "OffsetX", self.width, self.offset_x, columns)
        return resized(spec, (self.height or rows, self.width or columns, channels), "Width")

    def _check_axis(self, size_key: str, offset_key: str, wanted: int, offset: int, size: int | None) -> None:
        if size is None:
            return
        if offset >= size:
            problem = f"{offset_key}={offset} lies outside an input whose {size_key.lower()} is {size}"
            raise SizeError(offset_key, problem, fix=f"set {offset_key} below {size}")
        if offset + (wanted or size) > size and not self.allow_padding:
            problem = f"a window of {wanted or size} from {offset} overruns the input's {size_key.lower()} of {size}"
            raise SizeError(size_key, problem, fix=f"set {size_key} to {size - offset} or less, or set AllowPadding=1")

    def notices(self, spec: Spec) -> list[str]:
        return self._border_notices(spec, may_pad=self.allow_padding)

    def move(self, frame: Array, spec: Spec) -> Move:
        return Move(offset=(-self.offset_x, -self.offset_y))

    def apply(self, frame: Array, spec: Spec) -> Array:
        height, width = self.height or frame.shape[0], self.width or frame.shape[1]
        piece = frame[self.offset_y : self.offset_y + height, self.offset_x : self.offset_x + width]
        return pad_crop(
            piece, (0, height - piece.shape[0]), (0, width - piece.shape[1]), self.border, self.border_value
        )


@section("FlipTransformation")
class Flip(Transformation):
    """Reverse the columns, the rows or both."""

    horizontal_flip: bool = False
    """Reverse the columns."""
    vertical_flip: bool = False
    """Reverse the rows."""
    random_horizontal_flip: bool = False
    """Training only."""
    random_vertical_flip: bool = False
    """Training only."""

    @property
    def training_only(self) -> bool:
        return self.random_horizontal_flip or self.random_vertical_flip

    def move(self, frame: Array, spec: Spec) -> Move:
        across, down = self.horizontal_flip, self.vertical_flip
        return Move((-1 if across else 1, -1 if down else 1), (across * frame.shape[1], down * frame.shape[0]))

    def apply(self, frame: Array, spec: Spec) -> Array:
        return frame[:: -1 if self.vertical_flip else 1, :: -1 if self.horizontal_flip else 1]


@section("ReshapeTransformation")
class Reshape(Transformation):
    """Read the interleaved (rows, columns, channels) values, in order, as another size."""

    nb_rows: SizeOrZero
    """Rows of the result; 0 keeps the input's."""
    nb_cols: SizeOrZero = 0
    """The columns follow from the other sizes; a value here is checked against them."""
    nb_channels: SizeOrZero = 0
    """Channels of the result; 0 keeps the input's."""

    def output_spec(self, spec: Spec) -> Spec:
        rows, channels = self.nb_rows or spec.shape[0], self.nb_channels or spec.shape[2]
        total = math.prod(size or 0 for size in spec.shape)
        columns = self._columns(spec, total, rows, channels) if total and rows and channels else self.nb_cols or None
        shape = (rows, columns, channels)
        return spec if shape == spec.shape else resized(plain(spec), shape)

    def _columns(self, spec: Spec, total: int, rows: int, channels: int) -> int:
        columns, spare = divmod(total, rows * channels)
        values = f"the {total} values of {format_shape(spec.shape)}"
        if spare:
            problem = f"{values} do not divide into {rows} rows of {channels} channel(s)"
            raise SizeError("NbRows", problem, fix=f"choose NbRows and NbChannels whose product divides {total}")
        if self.nb_cols not in (0, columns):
            problem = f"{values} make {columns} columns, not {self.nb_cols}"
            raise SizeError("NbCols", problem, fix=f"set NbCols={columns}, or remove it")
        return columns

    def apply(self, frame: Array, spec: Spec) -> Array:
        return np.reshape(frame, (self.nb_rows or frame.shape[0], -1, self.nb_channels or frame.shape[2]))
