"""Reads a segmenter's tensor as a class for each pixel, on any grid over the image."""

from dataclasses import dataclass

import numpy as np

from pipeline.data.placement import Placement
from pipeline.recipe.spec import Array

Grid = tuple[Array, Array]
"""The places of rows and of columns, in shares of the model's input."""


@dataclass(frozen=True)
class ClassMap:
    values: Array
    """(classes, rows, columns) of scores, or (rows, columns) of classes."""

    def classes(self) -> Array:
        return self.values if self.values.ndim == 2 else self.values.argmax(axis=0)

    def within(self, placement: Placement) -> "ClassMap":
        """Without the padding around the image."""
        corners = placement.move.apply(np.reshape(placement.visible, (2, 2))) / placement.size
        size = self.values.shape[:-3:-1]
        (left, top), (right, bottom) = np.rint(np.sort(corners, axis=0) * size).astype(int)
        return ClassMap(self.values[..., top : max(bottom, top + 1), left : max(right, left + 1)])

    def on(self, grid: Grid) -> Array:
        """Scores are interpolated linearly before the largest is taken, as evaluation code does."""
        rows, columns = (places * size for places, size in zip(grid, self.values.shape[-2:], strict=True))
        if self.values.ndim == 2:
            picked = self.values.take(rows.astype(int), axis=0, mode="clip")
            return np.asarray(picked.take(columns.astype(int), axis=1, mode="clip"))
        best = np.full((len(rows), len(columns)), -np.inf, np.float32)
        classes = np.zeros(best.shape, np.int32)
        for index, plane in enumerate(self.values):  # One at a time, as all at the image's size may not fit.
            scores = _between(_between(plane.T, columns - 0.5).T, rows - 0.5)
            classes[scores > best] = index
            np.maximum(best, scores, out=best)
        return classes


def grid_over(placement: Placement, rows: int, columns: int) -> tuple[Grid, tuple[Array, Array]]:
    """For the whole image as so many pixels: where the visible ones lie in the input, and which those are."""
    places, kept = [], []
    for axis, count in ((1, rows), (0, columns)):
        centres = (np.arange(count) + 0.5) * placement.source[axis] / count
        inside = np.flatnonzero((centres >= placement.visible[axis]) & (centres <= placement.visible[axis + 2]))
        places.append(
            (centres[inside] * placement.move.scale[axis] + placement.move.offset[axis]) / placement.size[axis]
        )
        kept.append(inside)
    return (places[0], places[1]), (kept[0], kept[1])


def _between(rows: Array, places: Array) -> Array:
    places = places.clip(0, len(rows) - 1)
    below = places.astype(int)
    weight = (places - below).astype(np.float32)[:, None]
    mixed: Array = rows[below] * (1 - weight) + rows[np.minimum(below + 1, len(rows) - 1)] * weight
    return mixed
