"""Mask_Database: images, each with a label image."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from pipeline.data.database import require
from pipeline.data.databases.vision.base import LabelledImages
from pipeline.data.databases.vision.files import files_below, is_image, is_yaml, read_names, stem
from pipeline.data.databases.vision.truth import Coding, Mask, read_pixels
from pipeline.data.items import Entry
from pipeline.data.survey import some
from pipeline.recipe.sections.registry import section
from pipeline.support.errors import DataError, SectionError

log = logging.getLogger(__name__)

_SUFFIXES = ("", "_mask", "-mask", "_label", "_seg", "_gt", "_L")
_COLOUR = re.compile(r"(?<![\w.])(\d{1,3})[\s,;]+(\d{1,3})[\s,;]+(\d{1,3})(?![\w.])(?![\s,;]+\d+\b)")
_SAMPLED_MASKS = 200


@section("Mask_Database")
class MaskDatabase(LabelledImages):
    """Images, each with a mask of the same name whose pixels are classes. An image without one is left out."""

    data_path: Path
    """The folder of images, which is read to any depth."""
    mask_path: Path | None = None
    """The folder of masks, with the same subfolders. Unset, they lie beside the images."""
    mask_suffix: str = ""
    """What follows the image's name in its mask's. Unset, nothing and the usual ones, such as `_mask`, are tried."""
    image_suffix: str = ""
    """What ends the images' names but not the masks', as Cityscapes' `_leftImg8bit`."""
    classes: Path | None = None
    """A file with each class's name on a line. For masks in colour, each line also holds its red, green and blue."""
    values: tuple[NonNegativeInt, ...] = ()
    """Each class's pixel value, in order; other values are not scored. Unset, a value is the class's index."""
    ignore_value: int = 255
    """Pixels of this value are not scored, unless the masks hold only 0 and 255, which are then two classes."""
    threshold: PositiveInt | None = None
    """For two classes in masks with soft edges: a pixel of at least this value is of class 1."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.values)) < len(self.values):
            raise SectionError("Values", "a value is listed twice", fix="give each class its own")

    def entries(self) -> list[Entry]:
        require(self.data_path, "DataPath", folder=True)
        require(self.mask_path or self.data_path, "MaskPath", folder=True)
        pairs = self._pairs()
        coding = self._coding([*pairs.values()])
        return self.assign([Entry(name, path=self.data_path / name, truth=Mask(pairs[name], coding)) for name in pairs])

    def _pairs(self) -> dict[str, Path]:
        root = self.mask_path or self.data_path
        # Where a mask is there in two formats, the PNG has the exact values.
        masks = sorted(filter(is_image, files_below(root)), key=lambda name: name.lower().endswith(".png"))
        by_stem = {stem(name): root / name for name in masks}
        images = [name for name in files_below(self.data_path) if is_image(name)]
        if root != self.data_path:
            images = [name for name in images if not (self.data_path / name).is_relative_to(root)]
        tried = [
            self._paired(images, by_stem, each) for each in ([self.mask_suffix] if self.mask_suffix else _SUFFIXES)
        ]
        pairs = max(tried, key=len)
        if images and not pairs:
            message = f"no image has a mask in {root}, such as {stem(images[0])}{self.mask_suffix}.png for {images[0]}"
            raise SectionError("MaskPath", message, fix="set MaskPath, and MaskSuffix if the masks' names are longer")
        used = set(pairs.values())
        if alone := [name for name in images if name not in pairs and self.data_path / name not in used]:
            log.warning("these images have no mask, and are left out: %s", some(alone))
        return pairs

    def _paired(self, images: Sequence[str], masks: Mapping[str, Path], suffix: str) -> dict[str, Path]:
        found = ((name, masks.get(stem(name).removesuffix(self.image_suffix) + suffix)) for name in images)
        return {name: mask for name, mask in found if mask and mask != self.data_path / name}

    def _coding(self, masks: Sequence[Path]) -> Coding:
        names, colours = _read_classes(self.classes) if self.classes else ((), ())
        coding = Coding(names, self.values, () if self.values else colours, self.ignore_value, self.threshold)
        if self.values or self.threshold or not masks:
            return coding
        if colours and _holds_indices(masks[0], len(colours), self.ignore_value):
            coding = replace(coding, colours=())
        sampled = masks[:: -(-len(masks) // _SAMPLED_MASKS)]
        if not coding.colours and all(np.isin(read_pixels(each, coding), (0, 255)).all() for each in sampled):
            return replace(coding, values=(0, 255), complete=True)
        return coding


def _holds_indices(mask: Path, classes: int, ignored: int) -> bool:
    """A table of colours may come with grey masks, for which it only says how to show them."""
    from PIL import Image

    try:
        with Image.open(mask) as image:
            values = np.unique(np.asarray(image)) if image.mode == "L" else np.array([-1])
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False  # Reading it as a mask reports this.
    return bool(values[0] >= 0 and np.all((values < classes) | (values == ignored)) and {*values} != {0, 255})


def _read_classes(path: Path) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Names, and colours if the lines have them: CVAT's `name:r,g,b::`, CamVid's `r g b name`, or a CSV file."""
    lines = read_names(path)
    if is_yaml(path) or not any(map(_COLOUR.search, lines)):
        return lines, ()
    names, colours = list[str](), list[int]()
    for line in (line for line in lines if line and not line.startswith("#")):
        found = _COLOUR.search(line)
        if not found and not names:  # A header.
            continue
        if not found or max(map(int, found.groups())) > 255:
            raise DataError(f"{path}: {line[:60]!r} has no colour", fix="write `name red green blue`, each up to 255")
        names.append((line[: found.start()].strip(' \t,;:"(') or line[found.end() :]).strip(' \t,;:")'))
        colours.append(int.from_bytes(map(int, found.groups())))
    if len(set(colours)) < len(colours):
        raise DataError(f"{path} gives two classes one colour", fix="give each its own")
    return tuple(names), tuple(colours)
