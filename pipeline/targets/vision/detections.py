"""Boxes with scores and classes: their overlap, suppression and pairing."""

from dataclasses import dataclass

import numpy as np

from pipeline.recipe.spec import Array

SAME_BOX_IOU = 0.5


@dataclass(frozen=True)
class Detections:
    """In falling order of score."""

    corners: Array
    """Rows of `x1 y1 x2 y2`."""
    scores: Array
    classes: Array

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, which: Array | slice) -> "Detections":
        return Detections(self.corners[which], self.scores[which], self.classes[which])

    def above(self, threshold: float) -> "Detections":
        return self.take(self.scores > threshold)

    def overlaps(self, other: "Detections") -> Array:
        """The IoU of each of these boxes with each of the other's; 0 between classes."""
        return np.where(self.classes[:, None] == other.classes, iou(self.corners, other.corners), 0)


def areas(corners: Array) -> Array:
    sizes: Array = (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])
    return sizes


def iou(first: Array, second: Array) -> Array:
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(0).prod(axis=2)
    ratio: Array = shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-30)
    return ratio


def suppress(boxes: Detections, overlap: float, most: int, *, across_classes: bool = False) -> Detections:
    """Greedy non-maximum suppression. What it keeps above any score does not depend on the boxes below."""
    if overlap >= 1:
        return boxes.take(slice(most))
    left, kept = np.arange(len(boxes)), list[int]()
    while left.size and len(kept) < most:
        best, left = left[0], left[1:]
        kept.append(best)
        rivals = np.arange(len(left)) if across_classes else np.flatnonzero(boxes.classes[left] == boxes.classes[best])
        left = np.delete(left, rivals[iou(boxes.corners[[best]], boxes.corners[left[rivals]])[0] > overlap])
    return boxes.take(np.array(kept, int))


def pair(first: Detections, second: Detections) -> tuple[Array, Array, Array]:
    """Which boxes of each side have a partner, and the pairs' IoU. The closest pairs are made first."""
    overlaps = first.overlaps(second)
    here, there, ious = np.zeros(len(first), bool), np.zeros(len(second), bool), []
    close = np.argwhere(overlaps >= SAME_BOX_IOU)
    for row, column in close[np.argsort(-overlaps[tuple(close.T)], kind="stable")]:
        if not (here[row] or there[column]):
            here[row] = there[column] = True
            ious.append(overlaps[row, column])
    return here, there, np.array(ious)
