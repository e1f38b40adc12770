"""Images with what two models found in them drawn on top."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.engine.outputs.result import Exhibit, Json
from pipeline.recipe.spec import Array
from pipeline.report.html.media import photograph, png
from pipeline.report.html.page import shorten
from pipeline.report.html.svg import Drawing

_WIDTH, _HEIGHT = 340, 300
_MOST_LABELS = 8
_MOST_KEYS = 10
_TONES = ("74819a", "4f46e5", "0d9f92", "e08a00", "d946a8", "2196e8", "6ba312", "a9703f")
"""The style sheet's `s0` to `s7`."""
_CHANGED = (255, 48, 64, 255)


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    panels: list[tuple[str, Drawing]]
    legend: dict[str, str]


def pictures(result: Json, export: str, exhibits: Sequence[Exhibit]) -> Iterator[Picture]:
    shown = {each.name: each for each in exhibits}
    for each in result.get("pictures", ()):
        if each["name"] in shown:
            draw = _boxes if "boxes" in each else _masks
            yield Picture(each["name"], each["caption"], *draw(each, export, photograph(shown[each["name"]])))


def _canvas(picture: Json, *layers: str) -> Drawing:
    width, height = picture["size"]
    scale = min(_WIDTH / width, _HEIGHT / height)
    drawing = Drawing(picture["name"], round(width * scale, 1), round(height * scale, 1))
    for layer in filter(None, layers):
        drawing.add("image", "", href=layer, width=drawing.width, height=drawing.height, preserveAspectRatio="none")
    return drawing


def _boxes(picture: Json, export: str, photo: str) -> tuple[list[tuple[str, Drawing]], dict[str, str]]:
    drawing, boxes = _canvas(picture, photo), picture["boxes"]
    size = np.array([drawing.width, drawing.height] * 2)
    for corners in boxes["truth"]:
        left, top, right, bottom = corners * size
        drawing.box(left, top, right - left, bottom - top, "found true", "labelled")
    for side, model in (("float", "float"), ("export", export)):
        for index, each in enumerate(boxes[side]):
            left, top, right, bottom = each["box"] * size
            tip = f"{model}: {each['class']}, {each['score']:.2f}"
            drawing.box(left, top, right - left, bottom - top, f"found by-{side}", tip)
            if not each["paired"] and index < _MOST_LABELS:
                text = f"{'lost' if side == 'float' else 'new'}: {shorten(each['class'], 16)} {each['score']:.2f}"
                y = top - 4 if side == "float" else bottom + 12
                x = min(left, drawing.width - 6.4 * len(text))
                drawing.text(max(x, 2), min(max(y, 12), drawing.height - 4), text, f"note by-{side}", tip)
    drawing.marks.sort(key=lambda mark: mark.tag == "text")  # On top of every box.
    legend = {"float": "by-float", export: "by-export"} | ({"labelled": "true"} if boxes["truth"] else {})
    return [("", drawing)], legend


def _masks(picture: Json, export: str, photo: str) -> tuple[list[tuple[str, Drawing]], dict[str, str]]:
    from PIL import Image

    before, after = (np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in picture["masks"].values())
    changed = np.where((before != after)[..., None], _CHANGED, (0, 0, 0, 150)).astype(np.uint8)
    layers = [("float", _tinted(before)), (export, _tinted(after)), ("difference", changed)]
    legend = {name: _style(index) for index, name in picture["classes"][:_MOST_KEYS] if index}
    return [(title, _canvas(picture, photo, png(layer))) for title, layer in layers], legend


def _style(index: int) -> str:
    return f"s{1 + (index - 1) % (len(_TONES) - 1)}"


def _tinted(classes: Array) -> Array:
    """Class 0, which is mostly the background, only dims the photo."""
    colours = [(*bytes.fromhex(_TONES[int(_style(index)[1:])]), 190) for index in range(1, int(classes.max()))]
    return np.array([(0, 0, 0, 220), (0, 0, 0, 70), *colours], np.uint8)[classes]
