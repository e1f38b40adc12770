"""From a detector's tensors to the boxes that it finds in an image."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import Field, PositiveInt

from pipeline.data.placement import Placement
from pipeline.recipe.sections.registry import keys
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.support.errors import SectionError
from pipeline.targets.base import Target
from pipeline.targets.vision.detections import Detections, areas, suppress
from pipeline.targets.vision.heads import Column, Head

Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]

_USUAL_OVERLAP = 0.45
_MOST_CANDIDATES = 30_000
_LARGEST_RELATIVE = 2.0
"""Boxes that mostly end below this are in shares of the input: in pixels they would be specks in one corner."""
_ROUNDING = 0.02
_ENOUGH_TO_TELL = 4


@dataclass(frozen=True)
class Found:
    """In the image's own pixels, where its placement is known."""

    boxes: Detections
    candidates: Detections
    """Before suppression."""


@keys
class BoxDecoder(Target):
    scores: str = ""
    """The tensor of scores, where the section's own holds only the boxes."""
    classes: str = ""
    """The tensor with each box's class, where the model has picked one."""
    count: str = ""
    """The tensor that says how many of the boxes are valid."""
    columns: tuple[Column, ...] = ()
    """What each of a box's values is. `scores` stands for one of each class, and `_` skips a value. Unset:
    `x1 y1 x2 y2` beside Scores, and otherwise what is usual for the tensor's shape."""
    nb_classes: PositiveInt | None = None
    """How many columns `scores` stands for, where others follow them and the graph does not show that."""
    activation: Literal["None", "Sigmoid", "Softmax"] = "None"
    """What turns the scores into probabilities, where the model leaves that out."""
    background: Annotated[int, Field(ge=-1)] | None = None
    """The class that means no object; -1 is the last. The classes after it move down by one."""
    class_file: Path | None = Field(default=None, alias="ClassNames")
    """A file with each of the model's classes on a line, or a YAML file with `names`. They are paired with the
    database's by name. Unset: by their order."""
    threshold: Share = 0.25
    """A box counts as found, for the agreement with float, if its score is above this."""
    map_threshold: Share = 0.001
    """The same for mAP, which needs the unsure boxes too."""
    suppress_iou: Share | None = None
    """A box that overlaps a surer one of its class by more than this is dropped; 1 keeps all. Unset: 0.45, or 1 where
    the model picks each box's class."""
    suppress_across_classes: bool = False
    """Whether a box of another class suppresses too."""
    max_boxes: Annotated[int, Field(gt=0, le=10_000)] = 300
    """The most boxes to keep in an image."""

    def other_tensors(self) -> dict[str, str]:
        named = {"Scores": self.scores, "Classes": self.classes, "Count": self.count}
        return {key: name for key, name in named.items() if name}

    def decode(self, head: Head, tensors: Tensors, placement: Placement | None, least: float) -> Found | None:
        """The boxes with a score above `least`. None if the tensors are broken."""
        try:
            corners, table, objectness, named = head.read(tensors)
        except (ValueError, OverflowError, IndexError):
            return None
        scores, classes = self._best(self._probabilities(table, objectness), named)
        order = np.flatnonzero(scores > least)
        order = order[np.argsort(-scores[order], kind="stable")][:_MOST_CANDIDATES]
        if np.isnan(scores).any() or not np.isfinite(corners[order]).all():
            return None
        candidates = Detections(corners[order], scores[order].astype(np.float64), classes[order])
        candidates = candidates.take((candidates.corners[:, 2:] - candidates.corners[:, :2]).min(axis=1) > 0)
        overlap = (1 if head.names_classes else _USUAL_OVERLAP) if self.suppress_iou is None else self.suppress_iou
        boxes = suppress(candidates, overlap, self.max_boxes, across_classes=self.suppress_across_classes)
        if placement is None or not len(boxes):
            return Found(boxes, candidates)
        relative = np.median(boxes.corners.max(axis=1)) < _LARGEST_RELATIVE
        return Found(*(_in_the_image(each, placement, relative) for each in (boxes, candidates)))

    def misreading(self, head: Head, tensors: Tensors) -> SectionError | None:
        """What shows, in the float model's own tensors, that the keys do not describe them."""
        try:
            corners, table, objectness, named = head.read(tensors)
        except (ValueError, OverflowError, IndexError) as error:
            return SectionError("", f"its tensors cannot be read: {error}", fix="check Scores, Classes and Count")
        columns = f"with Columns={' '.join(head.columns)}"
        if named is not None and np.any(named != np.rint(named)):
            return SectionError("Columns", f"{columns}, a class is no whole number", fix="set Columns to what they are")
        values = self._probabilities(table, objectness)
        # A list may be padded with scores of -1.
        low, high = 0 if head.names_classes else values.min(initial=0), values.max(initial=0)
        if low < -_ROUNDING or high > 1 + _ROUNDING:
            fix = "set Activation=Sigmoid or Softmax if they are logits, and otherwise check Columns and NbClasses"
            return SectionError("Activation", f"{columns}, the scores run from {low:.3g} to {high:.3g}", fix=fix)
        if (idle := self._unnamed_background(values)) is not None:
            problem = f"class {idle} wins almost every box, as a background does"
            return SectionError("Background", problem, fix=f"set Background={idle}")
        sure = corners[self._best(values, named)[0] > self.threshold]
        if len(sure) >= _ENOUGH_TO_TELL and np.mean((sure[:, 2:] < sure[:, :2]).any(axis=1)) > 0.25:
            fix = "set Columns to what they are, such as `cx cy w h`; offsets from anchors must be decoded in the model"
            return SectionError("Columns", f"{columns}, many boxes have a negative size", fix=fix)
        return None

    def _probabilities(self, table: Array, objectness: Array) -> Array:
        if self.activation != "None":
            from scipy.special import expit, softmax

            table = softmax(table, axis=1) if self.activation == "Softmax" else expit(table)
        weighted: Array = table * objectness
        return weighted

    def _best(self, table: Array, named: Array | None) -> tuple[Array, Array]:
        """Each box's score and class, counted without the background."""
        if named is None:
            table = table if self.background is None else np.delete(table, self.background, axis=1)
            return table.max(axis=1), table.argmax(axis=1)
        # Quantization may leave a class a little off its whole number.
        classes, scores = np.rint(np.nan_to_num(named)).astype(int), table.max(axis=1)
        scores = np.where((classes < 0) | (classes == self.background), 0, scores)
        return scores, classes if self.background is None else classes - (classes > self.background)

    def _unnamed_background(self, table: Array) -> int | None:
        shares_of_one = table.shape[1] > 1 and len(table) >= 50 and np.allclose(table.sum(axis=1), 1, atol=1e-3)
        if self.background is not None or not shares_of_one:
            return None
        wins = np.bincount(table.argmax(axis=1))
        return int(wins.argmax()) if wins.max() > 0.9 * len(table) else None


def _in_the_image(boxes: Detections, placement: Placement, relative: bool) -> Detections:
    corners = boxes.corners * np.tile(placement.size, 2) if relative else boxes.corners
    moved = replace(boxes, corners=placement.clipped(placement.move.undo(corners)))
    return moved.take(areas(moved.corners) > 0)
