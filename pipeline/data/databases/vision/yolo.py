"""YOLO_Database: images, each with a text file of its boxes."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pipeline.data.database import require
from pipeline.data.databases.vision.base import LabelledImages
from pipeline.data.databases.vision.files import MOST_CLASSES, files_below, is_image, is_yaml, read_names, read_yaml
from pipeline.data.databases.vision.truth import Objects
from pipeline.data.items import Entry
from pipeline.data.readers.numbers import NumberTable
from pipeline.data.survey import some
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.support.errors import DataError, SectionError
from pipeline.support.table import MAX_TABLE_BYTES, read_table
from pipeline.support.text import read_text

log = logging.getLogger(__name__)

NAME_FILES = ("data.yaml", "dataset.yaml", "data.yml", "classes.txt", "obj.names", "classes.names", "_darknet.labels")
_LINE = "a line is `class x y width height`, with the box's centre and size from 0 to 1"
_OVERHANG = 0.05
"""Tools round, and let a box reach a little past the image."""


@section("YOLO_Database")
class YoloDatabase(LabelledImages):
    """Images with YOLO's text files. An image without one shows nothing, and a polygon counts as its box."""

    data_path: Path
    """The data set's YAML file, or a folder of images, which is read to any depth."""
    subset: str = "val"
    """Which of the YAML file's sets to read. Learn, Validation and Test then divide that."""
    label_path: Path | None = None
    """The folder of text files. Unset: `labels` in place of `images` in each image's path, or else beside the image."""
    classes: Path | None = None
    """A file with each class's name on a line, or a YAML file with `names`. Unset, the usual ones are looked for."""

    def entries(self) -> list[Entry]:
        described = is_yaml(self.data_path) and not self.data_path.is_dir()
        require(self.data_path, "DataPath", folder=not described)
        if self.label_path:
            require(self.label_path, "LabelPath", folder=True)
        images = self._described_images() if described else _images_in(self.data_path)
        if not images:
            return []
        labels = {name: self._label_file(name, path) for name, path in images.items()}
        self._check_pairing(labels, next(iter(images.values())))
        source = self.classes or (self.data_path if described else _name_file(next(filter(None, labels.values()))))
        names = read_names(source) if source else ()
        keypoints = bool(source and is_yaml(source) and "kpt_shape" in read_yaml(source))
        tables = {name: _read_labels(path, len(names), keypoints) for name, path in labels.items()}
        count = 1 + max(int(table[:, 4].max(initial=0)) for table in tables.values())
        names = names or tuple(map(str, range(count)))
        return self.assign(
            [Entry(name, path=images[name], truth=_objects(each, names)) for name, each in tables.items()]
        )

    def _described_images(self) -> dict[str, Path]:
        description, home = read_yaml(self.data_path), self.data_path.absolute().parent
        listed = description.get(self.subset) or description.get("valid" if self.subset == "val" else "")
        if not listed or isinstance(listed, dict):
            known = [key for key in ("train", "val", "test") if description.get(key)]
            fix = f"set Subset to one of: {' '.join(known)}" if known else "add a line such as `val: images/val`"
            raise SectionError("Subset", f"{self.data_path} has no set called {self.subset}", fix=fix)
        places = [_located(str(each), description, home) for each in ([listed] if isinstance(listed, str) else listed)]
        if len(places) == 1 and places[0].is_dir():
            return _images_in(places[0])
        paths = (
            path for place in places for path in (_images_in(place).values() if place.is_dir() else _listed(place))
        )
        return {os.path.relpath(path, home): path for path in paths}

    def _label_file(self, name: str, image: Path) -> Path | None:
        if self.label_path:
            candidates = [self.label_path / name, self.label_path / image.name]
        else:
            parts = image.absolute().parts
            places = [index for index, part in enumerate(parts[:-1]) if part.lower() == "images"][-1:]
            candidates = [Path(*parts[:i], word, *parts[i + 1 :]) for i in places for word in ("labels", "Labels")]
            candidates.append(image)
        files = (each.with_suffix(suffix) for each in candidates for suffix in (".txt", ".TXT"))
        return next(filter(Path.is_file, files), None)

    def _check_pairing(self, labels: dict[str, Path | None], image: Path) -> None:
        missing = [name for name, path in labels.items() if path is None]
        if len(missing) == len(labels):
            message = f"no image has a text file, such as {image.stem}.txt for {image}"
            raise SectionError(
                "LabelPath" if self.label_path else "DataPath", message, fix="set LabelPath to their folder"
            )
        if missing:
            log.warning("these images have no text file, and so count as showing nothing: %s", some(missing))


def _images_in(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name in files_below(folder) if is_image(name)}


def _located(written: str, description: dict[str, Any], home: Path) -> Path:
    """`path:` is often of another machine, and Roboflow's sets start with a `../` too many."""
    relative = PurePosixPath(written.replace("\\", "/"))
    root = str(description.get("path") or "").replace("\\", "/")
    tails = (PurePosixPath(*relative.parts[start:]) for start in range(max(len(relative.parts) - 1, 1)))
    candidates = [home / root / relative, *(home / tail for tail in tails), home / PurePosixPath(root).name / relative]
    found = next(filter(Path.exists, candidates), None)
    if found is None:
        raise SectionError(
            "DataPath", f"its set {written} is not in {home}", fix="point DataPath at the images' folder"
        )
    return Path(os.path.normpath(found))


def _listed(file: Path) -> Iterator[Path]:
    """The images that a list names. CVAT and Darknet start each line with `data/`."""
    for line in filter(None, map(str.strip, read_text(file, MAX_TABLE_BYTES).split("\n"))):
        parts = PurePosixPath(line.replace("\\", "/")).parts
        candidates = [file.parent.joinpath(*parts[start:]) for start in range(len(parts))]
        yield next(filter(Path.is_file, candidates), file.parent / line)


def _name_file(label: Path) -> Path | None:
    nearest = (folder / name for folder in label.absolute().parents[:3] for name in NAME_FILES)
    return next(filter(Path.is_file, nearest), None)


def _objects(table: Array, names: tuple[str, ...]) -> Objects:
    return Objects(table[:, :4], table[:, 4].astype(int), np.zeros(len(table), bool), names, relative=True)


def _read_labels(path: Path | None, classes: int, keypoints: bool) -> Array:
    """Rows of four corners and a class."""
    rows = []
    if path:
        table = read_table(path, typed=True)
        numbers = NumberTable(table)
        for row in table.rows():
            where = f"{path}:{row.line}"
            try:
                kind, *values = numbers.numbers(row, [*filter(None, row.cells)])
            except DataError as error:
                raise DataError(error.problems[0].message, fix=_LINE) from error
            if kind != int(kind) or not 0 <= kind < (classes or MOST_CLASSES):
                known = f"the names go up to {classes - 1}" if classes else "classes count from 0"
                raise DataError(
                    f"{where}: there is no class {kind:g}: {known}", fix=f"{_LINE}; Classes names the classes"
                )
            rows.append([*_corners(values[:4] if keypoints else values, where), kind])
    return np.reshape(rows, (-1, 5))


def _corners(values: Sequence[float], where: str) -> list[float]:
    if len(values) == 5 and values[4] == int(values[4]):  # CVAT adds a track's id.
        values = values[:4]
    if len(values) == 5:
        raise DataError(f"{where} has six numbers, as a prediction with its score has", fix=_LINE)
    if len(values) < 4 or len(values) % 2:
        raise DataError(f"{where} has {len(values) + 1} numbers", fix=_LINE)
    if not -_OVERHANG <= min(values) <= max(values) <= 1 + _OVERHANG:
        worst = max(values, key=lambda each: abs(each - 0.5))
        raise DataError(f"{where}: {worst:g} is not between 0 and 1", fix=f"{_LINE}: divide pixels by the image's size")
    points = np.reshape(values, (-1, 2))
    if len(points) == 2:
        points = points[0] + points[1] * [[-0.5], [0.5]]
    return [*points.min(axis=0), *points.max(axis=0)]
