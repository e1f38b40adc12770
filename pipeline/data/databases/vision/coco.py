"""COCO_Database: images, and one JSON file with their boxes."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
from pydantic import AfterValidator, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from pipeline.data.database import require
from pipeline.data.databases.vision.base import LabelledImages
from pipeline.data.databases.vision.truth import Objects
from pipeline.data.items import Entry
from pipeline.recipe.sections.registry import section
from pipeline.support.errors import DataError, Place, Problem, SectionError
from pipeline.support.table import MAX_TABLE_BYTES
from pipeline.support.text import read_text

_Number = Annotated[float, Field(allow_inf_nan=False)]
_Id = Annotated[int | str, Field(union_mode="left_to_right")]
_EXPORT_AGAIN = "export the labels again in COCO's format for object detection"
_SEARCHED_IMAGES = 20


def _box_or_nothing(numbers: list[float] | None) -> list[float] | None:
    if numbers and len(numbers) != 4:
        raise ValueError(f"a box is x, y, width and height, but this has {len(numbers)} numbers")
    return numbers


class _Image(TypedDict):
    id: _Id
    file_name: str
    width: NotRequired[_Number | None]
    height: NotRequired[_Number | None]


class _Category(TypedDict):
    id: _Id
    name: str | int
    supercategory: NotRequired[Any]


class _Annotation(TypedDict):
    image_id: _Id
    category_id: _Id
    bbox: NotRequired[Annotated[list[_Number] | None, AfterValidator(_box_or_nothing)]]
    segmentation: NotRequired[Any]
    iscrowd: NotRequired[bool | None]


class _Document(TypedDict):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


@section("COCO_Database")
class CocoDatabase(LabelledImages):
    """Images with boxes in COCO's JSON. The classes are its categories, in the order of their ids."""

    data_path: Path
    """The JSON file."""
    image_path: Path | None = None
    """The folder of images. Unset, it is looked for beside and above the file."""

    def entries(self) -> list[Entry]:
        require(self.data_path, "DataPath", folder=False)
        document = _read(self.data_path)
        objects = _objects(document, self.data_path)
        files = self._files([image["file_name"] for image in document["images"]])
        entries = [
            Entry(name, path=path, truth=objects[image["id"]])
            for image, (name, path) in zip(document["images"], files, strict=True)
        ]
        return self.assign(sorted(entries, key=lambda entry: entry.name))

    def _files(self, written: Sequence[str]) -> list[tuple[str, Path]]:
        """Tools write the paths of their own machine, so leading folders are dropped until the images are found."""
        if self.image_path:
            require(self.image_path, "ImagePath", folder=True)
        paths = [[part for part in re.split(r"[\\/]", name) if part not in ("", ".", "..")] for name in written]
        sampled = paths[:: -(-len(paths) // _SEARCHED_IMAGES) or 1]

        def found(way: tuple[Path, int]) -> int:
            return sum(way[0].joinpath(*parts[-way[1] :]).is_file() for parts in sampled)

        roots = [self.image_path] if self.image_path else self._usual_folders()
        ways = [(root, kept) for kept in range(max(map(len, paths), default=1), 0, -1) for root in roots]
        root, kept = max(ways, key=found, default=(roots[0], 1))
        if paths and not found((root, kept)):
            message = f"the images that {self.data_path.name} lists, such as {written[0]}, are not in {roots[0]}"
            raise SectionError(
                "ImagePath" if self.image_path else "DataPath", message, fix="set ImagePath to their folder"
            )
        names = ["/".join(parts[-kept:]) for parts in paths]
        _refuse_repeats(names, "image", self.data_path)
        return [(name, root / name) for name in names]

    def _usual_folders(self) -> list[Path]:
        home, subset = self.data_path.absolute().parent, self.data_path.stem.rpartition("_")[2]
        inner = (f"images/{subset}", subset, "images", "data", "")
        return [home, *(above / name for above in (home, home.parent) for name in inner)]


def _read(path: Path) -> _Document:
    try:
        content = json.loads(read_text(path, MAX_TABLE_BYTES))
    except (ValueError, RecursionError) as error:
        message = f"this is not valid JSON: {getattr(error, 'msg', error)}"
        raise DataError(Problem(message, Place(str(path), getattr(error, "lineno", 0)), fix=_EXPORT_AGAIN)) from error
    if not isinstance(content, dict):
        raise DataError(
            f"{path} is not a COCO data set: it has no `images`, as a list of results has none", fix=_EXPORT_AGAIN
        )
    try:
        return TypeAdapter(_Document).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in first["loc"][:3])[1:]
        raise DataError(f"{path}: {where}: {first['msg'].removeprefix('Value error, ')}", fix=_EXPORT_AGAIN) from error


def _objects(document: _Document, path: Path) -> dict[int | str, Objects]:
    """By image id."""
    categories = _categories(document, path)
    index, names = {each["id"]: i for i, each in enumerate(categories)}, tuple(str(each["name"]) for each in categories)
    _refuse_repeats([str(image["id"]) for image in document["images"]], "image id", path)
    images = {image["id"]: image for image in document["images"]}
    rows: dict[int | str, list[list[float]]] = defaultdict(list)
    for place, each in enumerate(document["annotations"]):
        for key, value, known in (("image", each["image_id"], images), ("category", each["category_id"], index)):
            if value not in known:
                raise DataError(f"{path}: annotations[{place}]: no {key} has the id {value}", fix=_EXPORT_AGAIN)
        corners = _corners(each, f"{path}: annotations[{place}]")
        rows[each["image_id"]].append([*corners, index[each["category_id"]], bool(each.get("iscrowd"))])
    if rows and max(row[edge] for found in rows.values() for row in found for edge in (2, 3)) <= 1.5:
        raise DataError(f"{path}: every box lies within one pixel", fix="COCO's boxes are in pixels, not from 0 to 1")
    tables = (
        (key, np.reshape(rows[key], (-1, 6)), image.get("width"), image.get("height")) for key, image in images.items()
    )
    return {
        key: Objects(table[:, :4], table[:, 4].astype(int), table[:, 5] > 0, names, (w, h) if w and h else None)
        for key, table, w, h in tables
    }


def _categories(document: _Document, path: Path) -> list[_Category]:
    """Without the empty category that Roboflow puts above the real ones, and which no model has."""
    listed, used = document["categories"], {each["category_id"] for each in document["annotations"]}
    _refuse_repeats([str(each["id"]) for each in listed], "category id", path)
    ordered = sorted(listed, key=lambda each: (isinstance(each["id"], str), each["id"]))
    first, others = ordered[:1], ordered[1:]
    if others and first[0]["id"] not in used and all(each.get("supercategory") == first[0]["name"] for each in others):
        return others
    return ordered


def _corners(annotation: _Annotation, where: str) -> Iterator[float]:
    """A box that was drawn backwards has a negative size. Without a box, the outline's is taken."""
    if box := annotation.get("bbox"):
        points = np.array([box[:2], [box[0] + box[2], box[1] + box[3]]])
    else:
        try:
            points = np.hstack(annotation.get("segmentation") or [], dtype=float).reshape(-1, 2)
        except (TypeError, ValueError):
            points = np.empty((0, 2))
    if not points.size or not np.isfinite(points).all():
        raise DataError(f"{where} has no bbox, and no polygon to take one from", fix=_EXPORT_AGAIN)
    yield from (*points.min(axis=0), *points.max(axis=0))


def _refuse_repeats(values: Sequence[str], what: str, path: Path) -> None:
    seen: set[str] = set()
    for value in values:
        if value in seen:
            raise DataError(
                f"{path} lists the {what} {value} twice", fix="give each its own, as when merging data sets"
            )
        seen.add(value)
