"""Reads a detector's tensors as boxes, scores and classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from pipeline.recipe.spec import Array, Shape
from pipeline.runtime.base import Tensors
from pipeline.support.errors import SectionError, SizeError
from pipeline.targets.base import Site

Column: TypeAlias = Literal["x1", "y1", "x2", "y2", "cx", "cy", "w", "h", "objectness", "scores", "score", "class", "_"]

CORNERS: tuple[Column, ...] = ("x1", "y1", "x2", "y2")
CENTRED: tuple[Column, ...] = ("cx", "cy", "w", "h")
YOLO: tuple[Column, ...] = (*CENTRED, "scores")
YOLO_OBJECTNESS: tuple[Column, ...] = (*CENTRED, "objectness", "scores")
LISTED: tuple[Column, ...] = (*CORNERS, "score", "class")

_MOST_LISTED = 1000
"""More rows than this are a grid's anchors, and not what a model has picked from them."""
_USUAL = [
    f"YOLOv8 and later: Columns={' '.join(YOLO)}",
    f"YOLOv5 and YOLOv7: Columns={' '.join(YOLO_OBJECTNESS)}",
    f"a model that suppresses by itself: Columns={' '.join(LISTED)}",
    "boxes alone: set Scores to the tensor of scores",
]


@dataclass(frozen=True)
class Matrix:
    """A tensor that holds `width` values for each box."""

    tensor: str
    width: int
    columns_first: bool = False

    def rows(self, tensors: Tensors) -> Array:
        values = tensors[self.tensor]
        return values.reshape(self.width, -1).T if self.columns_first else values.reshape(-1, self.width)


@dataclass(frozen=True)
class Head:
    main: Matrix
    columns: tuple[Column, ...]
    joined_scores: int = 0
    """How many of the main tensor's columns `scores` stands for."""
    scores: Matrix | None = None
    classes: Matrix | None = None
    count: str = ""

    @property
    def names_classes(self) -> bool:
        """Whether each box comes with its class, and not with a score for every class."""
        return "class" in self.columns or self.classes is not None

    @property
    def class_count(self) -> int | None:
        if self.names_classes:
            return None
        return self.scores.width if self.scores else self.joined_scores or 1

    @property
    def unread(self) -> int:
        """Columns at the end that it has no name for, such as a mask's coefficients or keypoints."""
        return self.main.width - len(self.columns) - max(self.joined_scores - 1, 0)

    def read(self, tensors: Tensors) -> tuple[Array, Array, Array, Array | None]:
        """Corners, (boxes, scores), objectness, and classes where the model names them. Raises ValueError."""
        table, named, start = self.main.rows(tensors), {}, 0
        for word in self.columns:
            named[word] = table[:, start : (start := start + (self.joined_scores if word == "scores" else 1))]
        scores = self.scores.rows(tensors) if self.scores else named.get("scores", named.get("score"))
        classes = self.classes.rows(tensors) if self.classes else named.get("class")
        if scores is None or any(len(each) != len(table) for each in (scores, classes) if each is not None):
            raise ValueError("the tensors hold different numbers of boxes")
        corners = np.hstack([named[word] for word in (CENTRED if "cx" in named else CORNERS)]).astype(np.float64)
        if "cx" in named:
            corners = np.hstack([corners[:, :2] - corners[:, 2:] / 2, corners[:, :2] + corners[:, 2:] / 2])
        objectness = named.get("objectness", np.ones((len(table), 1), np.float32))
        valid = slice(max(round(float(tensors[self.count].ravel()[0])), 0) if self.count else None)
        return corners[valid], scores[valid], objectness[valid], None if classes is None else classes[valid, 0]


def head_of(site: Site, columns: tuple[Column, ...], classes: int | None, labelled: int) -> Head:
    """`classes` is NbClasses, and `labelled` the number of the data's classes. Raises SectionError."""
    separate = "Scores" in site.others
    _check_columns(columns or (CORNERS if separate else YOLO), site)
    main = _matrix(site, len(columns) if columns and "scores" not in columns else 4 if separate else None)
    columns = columns or (CORNERS if separate else usual_columns(site.spec.shape, main.columns_first, labelled))
    if not columns:
        problem = f"there is no telling what the columns of {site.described} are"
        raise SectionError("Columns", problem, notes=_USUAL, fix="set Columns")
    spare = main.width - len(columns) + 1
    joined = (classes or _probabilities(site, columns.index("scores")) or spare) if "scores" in columns else 0
    if not 0 < joined <= spare if "scores" in columns else spare < 1:
        problem = f"{site.described} has only {main.width} values for each box"
        raise SizeError(
            "NbClasses" if classes else "Columns", problem, notes=_USUAL, fix="set Columns to what they are"
        )
    boxes = _axes(site.spec.shape)[int(main.columns_first)]
    others = {key: _beside(site.others[key], key, boxes) for key in ("Scores", "Classes") if key in site.others}
    if "Classes" in others and others["Classes"].width > 1:
        raise SizeError(
            "Classes", f"{site.others['Classes'].described} is not one class for each box", fix="remove the key"
        )
    count = site.others["Count"].tensor if "Count" in site.others else ""
    return Head(main, columns, joined, others.get("Scores"), others.get("Classes"), count)


def usual_columns(shape: Shape, columns_first: bool, labelled: int = 0) -> tuple[Column, ...]:
    """What a joined tensor of this shape is in the common models; empty if they differ."""
    boxes, width = _axes(shape)[:: -1 if columns_first else 1]
    if width is None or width < 5:
        return ()
    if columns_first or width == 5:
        return YOLO if columns_first else ()
    if not boxes or boxes <= _MOST_LISTED:
        return LISTED if width == len(LISTED) else ()
    return YOLO if width == len(CENTRED) + labelled else YOLO_OBJECTNESS


def _check_columns(columns: Sequence[Column], site: Site) -> None:
    words = [word for word in columns if word != "_"]
    places = {word for word in words if word in (*CORNERS, *CENTRED)}
    sources = words.count("scores") + words.count("score") + ("Scores" in site.others)
    named = words.count("class") + ("Classes" in site.others)
    faults = {
        "a column is named twice": len(set(words)) < len(words),
        "a box is `x1 y1 x2 y2` or `cx cy w h`, in any order": places not in ({*CORNERS}, {*CENTRED}),
        "the scores must come from one of `scores`, `score` and the key Scores": sources != 1,
        "a class goes with one `score`, and not with `scores` or another class": named > ("scores" not in words),
    }
    if fault := next((text for text, found in faults.items() if found), ""):
        raise SectionError(
            "Columns", fault, notes=_USUAL, fix="list what each of a box's values is, with _ to skip one"
        )


def _axes(shape: Shape) -> tuple[int | None, ...]:
    """Those that are not 1, and at least two. A size of 0 is a count that depends on the image."""
    long = [size or None for size in shape if size != 1]
    return (1,) * (2 - len(long)) + tuple(long)


def _matrix(site: Site, width: int | None) -> Matrix:
    axes = _axes(site.spec.shape)
    if len(axes) > 2 or not any(axes):
        fix = "put the Target on the decoded boxes; a head of raw grids or offsets must be exported with its decoding"
        raise SizeError("", f"{site.described} is not a table of boxes", fix=fix)
    first, last = (size or math.inf for size in axes)
    columns_first = last != width and (first == width or 4 <= first < last)
    if columns_first and first != width and last <= _MOST_LISTED and site.channel_axis == -1:
        columns_first = False
    found = axes[0 if columns_first else 1]
    if not found:
        raise SizeError("", f"{site.described} leaves open how many values a box has", fix="give [sp] a fixed size")
    return Matrix(site.tensor, found, columns_first)


def _beside(site: Site, key: str, boxes: int | None) -> Matrix:
    """A tensor with a row for each of so many boxes."""
    long = [size or None for size in site.spec.shape if size != 1]
    if long == [boxes] or (boxes == 1 and not long):
        return Matrix(site.tensor, 1)
    if boxes == 1 and len(long) == 1:
        long.insert(0, 1)
    if len(long) == 2 and boxes in long and (width := long[long[0] == boxes]):
        return Matrix(site.tensor, width, columns_first=long[0] != boxes)
    problem = f"{site.described} does not have a row for each box"
    raise SizeError(key, problem, fix="name another tensor")


def _probabilities(site: Site, start: int) -> int:
    """How many columns from `start` the graph shows to be probabilities; else 0."""
    spans = (part.spans[0] for part in site.parts if part.probability and len(part.spans) == 1)
    return next((stop - first for _, first, stop in spans if first == start), 0)
