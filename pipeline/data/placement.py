"""Where an image's pixels end up in the model's input, so that boxes and masks can follow them."""

from dataclasses import dataclass

import numpy as np

from pipeline.recipe.spec import Array


@dataclass(frozen=True)
class Move:
    """Takes a point to `point * scale + offset`. Pairs are (x, y), and (0, 0) is the first pixel's outer corner."""

    scale: tuple[float, float] = (1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)

    def then(self, other: "Move") -> "Move":
        (x, y), (across, down) = other.apply(np.array(self.offset)), np.multiply(self.scale, other.scale)
        return Move((float(across), float(down)), (float(x), float(y)))

    def apply(self, points: Array) -> Array:
        moved: Array = points * self.scale + self.offset
        return moved

    def undo(self, corners: Array) -> Array:
        """Rows of `x1 y1 x2 y2`, as they were before the move. A flip swaps a box's ends."""
        points = (corners.reshape(-1, 2, 2) - self.offset) / self.scale
        return np.sort(points, axis=1).reshape(-1, 4)


@dataclass(frozen=True)
class Placement:
    source: tuple[int, int]
    """The image's width and height."""
    size: tuple[int, int]
    """Those of the frame that it became."""
    move: Move
    visible: tuple[float, ...]
    """The box of the image that no step has cut off."""

    @classmethod
    def unchanged(cls, width: int, height: int) -> "Placement":
        return cls((width, height), (width, height), Move(), (0, 0, width, height))

    def after(self, move: Move, width: int, height: int) -> "Placement":
        whole = self.move.then(move)
        kept = self.clipped(whole.undo(np.array([0.0, 0.0, width, height])))[0]
        return Placement(self.source, (width, height), whole, tuple(kept.round(6).tolist()))

    @property
    def crops(self) -> bool:
        return self.visible != (0, 0, *self.source)

    def clipped(self, corners: Array) -> Array:
        left, top, right, bottom = self.visible
        return np.clip(corners, (left, top) * 2, (right, bottom) * 2)
