"""Guesses the steps from images, or from tables of numbers, to a model's input."""

import math
from itertools import product
from statistics import median_low

from pipeline.init.front_end import Candidate, Evidence, provider
from pipeline.init.text import guess, step
from pipeline.recipe.spec import Shape

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_USUAL_SIDE, _YOLO_SIDE = 224, 640
_USUAL_STRIDE = 32


def image_candidates(evidence: Evidence) -> list[Candidate]:
    """Each usual channel order with each usual range of values, the likeliest first."""
    rows, columns, channels, channels_last = _geometry(evidence)
    resizing = (
        [_resizing(evidence, rows, columns)] if any(s.shape[:2] != (rows, columns) for s in evidence.files) else []
    )
    if len(evidence.wanted) == 1:
        note = guess("the pixels are listed row by row, with each one's channels together.")
        sp, ending = provider(evidence.wanted), [step("Reshape", note, NbRows=1, NbChannels=1)]
    else:
        shape = (rows, columns, channels) if channels_last else (channels, rows, columns)
        sp, ending = provider(shape, channels_last=channels_last), []
    if None in evidence.wanted:
        sp = guess(f"the model leaves its size open; it was trained on {columns}x{rows} pixels.") + "\n" + sp
    orders = ["grey"] if channels == 1 else ["RGB", "BGR"]
    if evidence.takes_integers:
        return [Candidate(f"{order} as stored", (sp, *resizing, _colour(order), *ending)) for order in orders]
    ranges = _ranges(255 if evidence.typical.dtype == "uint8" else 65535, channels)
    return [
        Candidate(f"{order} {name}", (sp, *resizing, _colour(order), *_scaling(name, ranges[name]), *ending))
        for name, order in product(ranges, orders)
    ]


def matrix_candidates(evidence: Evidence) -> list[Candidate]:
    rows, columns, _ = evidence.typical.shape
    sizes = evidence.sizes
    note = guess("the model takes the numbers as they are stored, with no scaling.")
    sp = f"{note}\n{provider(evidence.wanted, channels_last=len(evidence.wanted) == 3 and evidence.wanted[2] == 1)}"
    if sizes == [size for size in (rows, columns) if size != 1] or None in sizes:
        return [Candidate("as stored", (sp,))]
    if len(sizes) <= 2 and math.prod(size or 0 for size in sizes) == (rows or 0) * (columns or 0):
        reshape = step("Reshape", guess("the numbers fill the input row by row."), NbRows=[1, *sizes][-2])
        return [Candidate("reshaped", (sp, reshape))]
    raise evidence.no_guess(f"tables of {rows}x{columns}")


def _resizing(evidence: Evidence, rows: int, columns: int) -> str:
    if evidence.finder and evidence.finder.letterboxed:
        note = guess("images keep their proportions and are padded with grey, as YOLO's are.")
        return step("Letterbox", note, Width=columns, Height=rows)
    note = guess("images are stretched to this size, not cropped or padded.")
    return step("Rescale", note, Width=columns, Height=rows)


def _geometry(evidence: Evidence) -> tuple[int, int, int, bool]:
    """Rows, columns, channels, and whether the channels come last."""
    wanted: Shape = evidence.wanted
    height, width = _usual_size(evidence)
    if len(wanted) == 1:
        for channels in (1, 3):
            side = math.isqrt((wanted[0] or 0) // channels)
            for rows, columns in ((height, width), (side, side)):
                if rows * columns * channels == wanted[0]:
                    return rows, columns, channels, False
    if len(wanted) == 2:
        return wanted[0] or height, wanted[1] or width, 1, False
    if len(wanted) == 3 and wanted[0] in (1, 3):
        return wanted[1] or height, wanted[2] or width, wanted[0] or 3, False
    if len(wanted) == 3 and wanted[2] in (1, 3):
        return wanted[0] or height, wanted[1] or width, wanted[2] or 3, True
    raise evidence.no_guess("images")


def _usual_size(evidence: Evidence) -> tuple[int, int]:
    """For a model that leaves its size open. Strips, such as lines of text, keep their shape; photographs need not."""
    sizes = [spec.shape for spec in evidence.files.elements()]
    rows, columns = (median_low(size[axis] or 1 for size in sizes) for axis in (0, 1))
    keeps_shape = len({size[:2] for size in sizes}) == 1 or max(rows, columns) > 2 * min(rows, columns)
    if evidence.finder is None:
        return (rows, columns) if keeps_shape else (_USUAL_SIDE, _USUAL_SIDE)
    if evidence.finder.size or evidence.finder.letterboxed:
        return evidence.finder.size or (_YOLO_SIDE, _YOLO_SIDE)
    shrink = min(1, _YOLO_SIDE / max(rows, columns))
    rows, columns = (max(round(side * shrink / _USUAL_STRIDE), 1) * _USUAL_STRIDE for side in (rows, columns))
    return rows, columns


def _colour(order: str) -> str:
    if order == "grey":
        return step("ChannelExtraction", CSChannel="Gray")
    return step("ColorSpace", guess(f"the model was trained on {order} images, not the reverse."), ColorSpace=order)


def _ranges(top: int, channels: int) -> dict[str, tuple[str, str]]:
    """What to subtract from a pixel, and what to divide it by."""
    ranges = {"0..1": ("0", f"{top}"), "0..255": ("0", f"{top / 255:g}"), "-1..1": (f"{top / 2:g}", f"{top / 2:g}")}
    if channels == 3:
        mean, deviation = (" ".join(f"{top * v:g}" for v in each) for each in (_IMAGENET_MEAN, _IMAGENET_DEVIATION))
        ranges["with ImageNet's mean and deviation"] = (mean, deviation)
    return ranges


def _scaling(name: str, values: tuple[str, str]) -> list[str]:
    note = guess(f"the model takes values {name if name.startswith('with') else f'in {name}'}.")
    keys = {"FirstOperator": "Minus", "FirstValue": values[0], "SecondOperator": "Divides", "SecondValue": values[1]}
    return [step("RangeAffine", note, suffix="Range", **keys)]
