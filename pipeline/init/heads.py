"""Recognizes a detector's or a segmenter's outputs, by their shapes and by what they give for a plain image."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx

from pipeline.init.text import guess, to_fill
from pipeline.model.signature import declared
from pipeline.recipe.sections.fields import GAP
from pipeline.recipe.spec import Array, Shape
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError
from pipeline.targets.vision.heads import CENTRED, CORNERS, LISTED, YOLO, YOLO_OBJECTNESS, usual_columns

_TRIAL_SIDE = 256
_MOST_MASK_CLASSES = 256
_MOST_MASK_STRIDE = 8


@dataclass(frozen=True)
class Finder:
    type: str
    tensor: str
    lines: tuple[str, ...] = ()
    letterboxed: bool = False
    sure: bool = True
    """False for a map that could as well be an image, a depth or features, and for a table that need not be boxes."""
    size: tuple[int, int] | None = None
    """The rows and columns that the model's metadata says it was exported for."""


def recognize(model: onnx.ModelProto) -> Finder | None:
    (name, spec), *others = declared(model.graph.input).items()
    if others or len(spec.shape) != 4:
        return None
    channels = 1 if 1 in spec.shape[1:] else 3
    axis = 3 if spec.shape[3] == channels else 1
    shape = [1, *(size or (channels if i == axis else _TRIAL_SIDE) for i, size in enumerate(spec.shape) if i)]
    noise = np.random.default_rng(0).uniform(0.4, 0.6, shape) * (1 if np.dtype(spec.dtype).kind == "f" else 255)
    try:
        (outputs,) = Session(model, optimize=False).run([{name: noise.astype(spec.dtype)}])
    except ModelError:
        return None
    sides = tuple(size for i, size in enumerate(shape) if i not in (0, axis))
    finder = _separate(outputs) or _joined(outputs) or _mask(outputs, sides) or _table(outputs)
    stated = next((each.value for each in model.metadata_props if each.key == "imgsz"), "")  # Ultralytics'.
    size = re.fullmatch(r"\[([1-9]\d{1,3}), ([1-9]\d{1,3})\]", stated)
    return replace(finder, size=(int(size[1]), int(size[2]))) if finder and size else finder


def _long(tensor: Array) -> Shape:
    return tuple(size for size in tensor.shape if size != 1)


def _separate(outputs: Mapping[str, Array]) -> Finder | None:
    boxes = next((name for name, each in outputs.items() if each.ndim in (2, 3) and each.shape[-1] == 4), "")
    count = outputs[boxes].shape[-2] if boxes else 1
    beside = {
        name: each for name, each in outputs.items() if name != boxes and count in _long(each)[:2] and each.ndim < 4
    }
    named = [name for name, each in beside.items() if _holds_classes(name, each)]
    scores = next((name for name in beside if name not in named), "")
    if not scores:
        return None
    rows, counts = outputs[boxes].reshape(-1, 4), [name for name, each in outputs.items() if each.shape in ((), (1,))]
    columns = CENTRED if (rows[:, 2:] < rows[:, :2]).any(axis=1).sum() > len(rows) / 4 else CORNERS
    columns = ("y1", "x1", "y2", "x2") if counts and "detection_boxes" in boxes else columns  # TensorFlow's.
    lines = [f"Scores={scores}", *(f"Classes={name}" for name in named[:1]), *(f"Count={name}" for name in counts[:1])]
    lines += [guess("each box is given as these."), f"Columns={' '.join(columns)}"]
    table = beside[scores].squeeze()
    return Finder("TargetBoxes", boxes, (*lines, *(_scoring(table, count) if table.ndim == 2 else ())))


def _holds_classes(name: str, values: Array) -> bool:
    by_name = ("class" in name.lower() or "label" in name.lower()) and np.array_equal(values, np.rint(values))
    whole = values.dtype.kind in "iu" or (values.size and values.max() > 1 and np.array_equal(values, np.rint(values)))
    return len(_long(values)) == 1 and bool(by_name or whole)


def _scoring(table: Array, count: int) -> list[str]:
    """On an image of nothing, a background class wins everywhere."""
    table = table if len(table) == count else table.T
    if not table.size:
        return []
    winner, logits = int(np.bincount(table.argmax(axis=1)).argmax()), table.min() < 0 or table.max() > 1.001
    exclusive = table[:, winner].mean() > 0 if logits else np.allclose(table.sum(axis=1), 1, atol=1e-3)
    lines = [guess("the scores are logits."), f"Activation={'Softmax' if exclusive else 'Sigmoid'}"] * bool(logits)
    return lines + [guess("this class means no object."), f"Background={winner}"] * bool(exclusive)


def _joined(outputs: Mapping[str, Array]) -> Finder | None:
    name, tensor = next(iter(outputs.items()))
    if tensor.ndim not in (2, 3) or len(_long(tensor)) != 2 or tensor.dtype.kind != "f":
        return None
    first = 4 < tensor.shape[-2] < tensor.shape[-1]
    rows = (tensor.swapaxes(-1, -2) if first else tensor).reshape(-1, tensor.shape[-2 if first else -1])
    columns = usual_columns(tensor.shape, first) or (YOLO if rows.shape[1] > 7 else ())
    if rows.shape[1] == 7 and not columns:
        columns = ("_", *CORNERS, "class", "score")  # YOLOv7's, with its suppression.
    if not columns:
        return None
    score = rows[:, columns.index("score") if "score" in columns else 4]
    # A sequence model's frames have such shapes too, but not sizes beside probabilities.
    if np.any((score < -1e-3) | (score > 1.001)) or (len(rows) and np.allclose(rows.sum(axis=1), 1, atol=1e-2)):
        return None
    if "cx" in columns and np.median(rows[:, 2:4]) <= 0:
        return None
    if "class" in columns and not np.array_equal(rows[:, 5], np.rint(rows[:, 5])):
        return None
    return Finder("TargetBoxes", name, (guess("each box is given as these."), f"Columns={' '.join(columns)}"), True)


def _mask(outputs: Mapping[str, Array], sides: tuple[int, ...]) -> Finder | None:
    name, tensor = next(iter(outputs.items()))
    shapes = [(tensor.shape[-2:], tensor.shape[1] if tensor.ndim == 4 else 1)] * (tensor.ndim in (3, 4))
    shapes += [(tensor.shape[1:3], tensor.shape[3])] if tensor.ndim == 4 else []
    for size, classes in shapes:
        strides = {round(side / max(part, 1)) for side, part in zip(sides, size, strict=True)}
        if len(strides) == 1 and 1 <= min(strides) <= _MOST_MASK_STRIDE and classes <= _MOST_MASK_CLASSES:
            sure = tensor.dtype.kind in "iu" or classes not in (1, 3)
            return Finder("TargetMask", name, (guess("the output gives each pixel a class."),), sure=sure)
    return None


def _table(outputs: Mapping[str, Array]) -> Finder | None:
    """Only data with boxes shows this to be a detector's, and nothing shows what its columns are."""
    name, tensor = next(iter(outputs.items()))
    if tensor.ndim not in (2, 3) or len(_long(tensor)) != 2 or min(tensor.shape[-2:]) <= len(CORNERS):
        return None
    usual = ", ".join(f"`{' '.join(each)}`" for each in (YOLO, YOLO_OBJECTNESS, LISTED))
    note = to_fill(f"what each of a box's values is. The usual ones are {usual}.")
    return Finder("TargetBoxes", name, (note, f"Columns={GAP}"), letterboxed=True, sure=False)
