"""What these databases hand a Target, as an item's `truth`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.data.items import refuse_if_huge
from pipeline.recipe.spec import Array
from pipeline.support.errors import DataError

IGNORED = -1

_PROPORTION_SLACK = 1.5
"""In pixels, for the rounding of a resized copy."""


@dataclass(frozen=True)
class Objects:
    """The labelled boxes of one image."""

    corners: Array
    """Rows of `x1 y1 x2 y2`."""
    classes: Array
    """Indices into `names`."""
    crowds: Array
    """Which boxes only mark a region in which nothing is scored."""
    names: tuple[str, ...]
    size: tuple[float, float] | None = None
    """The width and height that the corners refer to, where the file says."""
    relative: bool = False
    """Whether the corners run from 0 to 1."""

    def in_pixels(self, name: str, width: int, height: int) -> Array:
        if self.size:
            require_proportions(f"the boxes of {name} are for", self.size, (width, height))
        across, down = (1, 1) if self.relative else self.size or (width, height)
        corners: Array = self.corners * np.tile((width / across, height / down), 2)
        return corners


@dataclass(frozen=True)
class Coding:
    """How a mask's pixels stand for classes."""

    names: tuple[str, ...] = ()
    values: tuple[int, ...] = ()
    """Each class's value; unset, it is the class's index."""
    colours: tuple[int, ...] = ()
    """Each class's colour, as 0xRRGGBB."""
    ignored: int = 255
    threshold: int | None = None
    complete: bool = False
    """Whether a value outside `values` is a fault, and not merely unscored."""


@dataclass(frozen=True)
class Mask:
    """The label image of one image."""

    path: Path
    coding: Coding

    def read(self) -> Array:
        """A class for each pixel, or IGNORED."""
        coding = self.coding
        pixels = read_pixels(self.path, coding)
        if coding.threshold is not None:
            return (pixels >= coding.threshold).astype(np.int32)
        if not (listed := coding.colours or coding.values):
            return np.where(pixels == coding.ignored, IGNORED, pixels)
        order = np.argsort(listed)
        classes = order[np.searchsorted(listed, pixels, sorter=order).clip(max=len(listed) - 1)]
        known = np.asarray(listed)[classes] == pixels
        if coding.complete and not known.all():
            message = f"{self.path} holds the value {pixels[~known][0]}, where the other masks hold only 0 and 255"
            raise DataError(message, fix="set Threshold=128 in [database] if its edges are soft, or else set Values")
        if coding.colours and not known.any():
            raise DataError(f"{self.path} holds none of the classes' colours", fix="check the file that Classes names")
        return np.where(known, classes, IGNORED).astype(np.int32)


def read_pixels(path: Path, coding: Coding) -> Array:
    """One number a pixel: its colour if the classes have colours, and otherwise its value or its palette's index."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            refuse_if_huge(path, 4 * stored.width * stored.height)
            if stored.format == "JPEG" and coding.threshold is None:
                fix = "save the masks as PNG or, if they are black and white, set Threshold=128 in [database]"
                raise DataError(f"{path} is a JPEG, which does not keep exact values", fix=fix)
            image = ImageOps.exif_transpose(stored)
            palette = np.reshape(image.getpalette() or (), (-1, 3))
            indexed = image.mode == "P" and np.ptp(palette, axis=1).any() and not coding.colours
            if indexed or image.mode.startswith(("I", "F")) or (image.mode == "L" and not coding.colours):
                return np.asarray(image).astype(np.int32)
            return _from_colours(path, np.asarray(image.convert("RGBA")).astype(np.int32), coding)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot read the mask {path}: {error}", fix="replace the file") from error


def _from_colours(path: Path, image: Array, coding: Coding) -> Array:
    red, green, blue, alpha = np.moveaxis(image, 2, 0)
    if not coding.colours and np.ptp(alpha) and not np.ptp(image[alpha > 0][:, :3], axis=0).any() and alpha.min() == 0:
        # One colour painted on a transparent layer.
        return np.asarray(alpha if coding.threshold is not None else 255 * (alpha > 0))
    red, green, blue = (np.where(alpha > 0, each, 0) for each in (red, green, blue))
    if coding.colours:
        return np.asarray(red << 16 | green << 8 | blue)
    if coding.threshold is None and not (np.array_equal(red, green) and np.array_equal(red, blue)):
        fix = "set Classes in [database] to a file of `name red green blue` lines, or to CVAT's labelmap.txt"
        raise DataError(f"{path} is in colour, and nothing says which colour is which class", fix=fix)
    return np.asarray(np.maximum.reduce([red, green, blue]))


def require_proportions(what: str, labelled: tuple[float, float], actual: tuple[int, int]) -> None:
    """Labels may be for a resized copy of an image, but not for a turned or a cropped one."""
    (width, height), larger = actual, max(*labelled, *actual)
    if abs(labelled[0] * height - labelled[1] * width) > _PROPORTION_SLACK * larger:
        fix = "label the images as they are"
        if labelled[::-1] == actual:
            fix = "the labelling tool may have ignored the photo's EXIF rotation: then set Upright=0 in [database]"
        raise DataError(f"{what} {labelled[0]:g}x{labelled[1]:g} pixels, but the image has {width}x{height}", fix=fix)
