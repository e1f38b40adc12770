"""Crops whose size depends on what the image shows."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from pipeline.data.placement import Move
from pipeline.data.transformation import Transformation
from pipeline.data.transforms.color import convert
from pipeline.data.transforms.frames import require_channels, require_dtype, require_one_channel, resized
from pipeline.recipe.sections.registry import keys, section
from pipeline.recipe.spec import Array, Spec
from pipeline.support.errors import SizeError

_MOST_CLUSTERING_ROUNDS = 100


@keys
class _ContentCrop(Transformation):
    def _window(self, frame: Array) -> tuple[slice, slice]:
        raise NotImplementedError

    def move(self, frame: Array, spec: Spec) -> Move:
        rows, columns = self._window(frame)
        return Move(offset=(-(columns.start or 0), -(rows.start or 0)))

    def apply(self, frame: Array, spec: Spec) -> Array:
        return frame[self._window(frame)]


@section("TrimTransformation")
class Trim(_ContentCrop):
    """Crop an 8-bit image to what differs from its border. For audio, see TrimSilenceTransformation."""

    nb_levels: Annotated[int, Field(ge=0, le=256)]
    """Grey levels to reduce the image to before comparing; 0 keeps them all."""
    method: Literal["Discretize", "Reduce"] = "Discretize"
    """Evenly spaced levels, or levels found by k-means, which starts from those and so is repeatable."""

    def output_spec(self, spec: Spec) -> Spec:
        require_dtype(spec, "uint8", fix="apply it to 8-bit images; for audio, use TrimSilenceTransformation")
        require_channels(spec, 1, 3, 4, fix="apply it to grey, BGR or BGRA images")
        if self.nb_levels == 1:
            raise SizeError("NbLevels", "with one level every image is blank", fix="set NbLevels to 2 or more, or 0")
        return resized(spec, (None, None, spec.shape[2]))

    def _window(self, frame: Array) -> tuple[slice, slice]:
        import cv2

        grey = self._reduce((frame if frame.shape[2] == 1 else convert(frame, "BGR", "GRAY"))[..., 0])
        rim = np.concatenate([grey[0], grey[-1], grey[1:-1, 0], grey[1:-1, -1]])
        background = np.bincount(rim).argmax()
        despeckle = cv2.dilate if background > 127 else cv2.erode
        rows, columns = np.nonzero(despeckle(np.ascontiguousarray(grey), np.ones((3, 3), np.uint8)) != background)
        if not len(rows):
            raise SizeError(
                "NbLevels", "nothing differs from the image's border", fix="raise NbLevels, or drop the file"
            )
        return slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)

    def _reduce(self, grey: Array) -> Array:
        if not self.nb_levels:
            return grey
        if self.method == "Reduce":
            table = _cluster_levels(np.bincount(grey.ravel(), minlength=256), self.nb_levels)
        else:
            steps = self.nb_levels - 1
            table = 255 * np.floor(steps * np.arange(256) / 255 + 0.5) / steps
        return np.take(table.astype(np.uint8), grey)


def _cluster_levels(counts: Array, levels: int) -> Array:
    """For each grey value, the centre of its k-means cluster."""
    values, present = np.arange(256), np.flatnonzero(counts)
    centres = np.linspace(present[0], present[-1], levels)
    for _ in range(_MOST_CLUSTERING_ROUNDS):
        nearest = np.abs(values[:, None] - centres).argmin(axis=1)
        mass = np.bincount(nearest, counts, levels)
        moved = np.where(mass > 0, np.bincount(nearest, counts * values, levels) / np.maximum(mass, 1), centres)
        if np.array_equal(moved, centres):
            break
        centres = moved
    return np.asarray(np.rint(centres[nearest]))


@section("CentroidCropTransformation")
class CentroidCrop(_ContentCrop):
    """Crop to the largest window that is centred on the centre of mass."""

    axis: Annotated[int, Field(ge=-1, le=1)] = -1
    """0 crops the columns, 1 the rows, -1 both."""

    def output_spec(self, spec: Spec) -> Spec:
        require_one_channel(spec)
        return resized(spec, (spec.shape[0] if self.axis == 0 else None, spec.shape[1] if self.axis == 1 else None, 1))

    def _window(self, frame: Array) -> tuple[slice, slice]:
        rows = slice(None) if self.axis == 0 else _around_centroid(frame.sum(axis=(1, 2), dtype=np.float64))
        columns = slice(None) if self.axis == 1 else _around_centroid(frame.sum(axis=(0, 2), dtype=np.float64))
        return rows, columns


def _around_centroid(mass: Array) -> slice:
    total = mass.sum()
    centre = int(np.sum(mass * np.arange(len(mass))) / total) if total and np.isfinite(total) else 0
    reach = min(centre, len(mass) - centre)
    if reach <= 0:
        problem = "the stimulus is blank or has its centre of mass on an edge, which leaves nothing"
        raise SizeError("Axis", problem, fix="drop the file, or for a single row set Axis=0")
    return slice(centre - reach, centre + reach)
