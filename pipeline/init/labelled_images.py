"""Recognizes the data sets that labelling tools save, and gives their `[database]` keys."""

from pathlib import Path

from pipeline.data.databases.vision.files import is_image, is_yaml, read_yaml, stem
from pipeline.data.databases.walk import Folder
from pipeline.data.readers import extension
from pipeline.init.heads import Finder
from pipeline.init.text import guess, path_value
from pipeline.support.table import MAX_TABLE_BYTES
from pipeline.support.text import read_text

_IMAGE_FOLDERS = ("images", "image", "img", "imgs", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "segmentationclass", "annotations", "labels", "label", "gt")
_CLASS_FILES = ("labelmap.txt", "classes.txt", "class_dict.csv", "label_colors.txt")

Recognized = tuple[str, Path, list[str]]
"""The type's first word, DataPath, and further lines."""


def labelled_images(folders: list[Folder], finder: Finder) -> Recognized | None:
    if not any(is_image(name) for folder in folders for name in folder.files):
        return None
    return _coco(folders) or _yolo(folders, finder.sure) if finder.type == "TargetBoxes" else _masks(folders)


def _coco(folders: list[Folder]) -> Recognized | None:
    files = [folder.path / name for folder in folders[:50] for name in folder.files[:20] if extension(name) == "json"]
    files += [folder.path / name for folder in folders[:50] for name in folder.files[20:] if name.endswith("coco.json")]
    files.sort(key=lambda path: ("val" not in f"{path.parent.name}/{path.name}", "instances" not in path.name))
    for path in files[:10]:
        text = read_text(path, MAX_TABLE_BYTES) if path.stat().st_size <= MAX_TABLE_BYTES else ""
        if all(f'"{key}"' in text for key in ("images", "categories", "bbox")):
            return "COCO", path, [guess("of the JSON files here, this holds the labels to use.")] * (len(files) > 1)
    return None


def _yolo(folders: list[Folder], is_detector: bool) -> Recognized | None:
    root = folders[0]
    for path in (root.path / name for name in root.files if is_yaml(Path(name))):
        if {"names", "val"} <= read_yaml(path).keys():
            return "YOLO", path, []
    if not is_detector:  # Text files could as well be the transcripts of a model that reads.
        return None
    images = {stem(name) for folder in folders for name in folder.files if is_image(name)}
    homes = [
        folder.path for folder in folders for name in folder.files if extension(name) == "txt" and stem(name) in images
    ]
    beside = root.path.parent / "labels"
    if root.path.name == "images" and any((beside / f"{name}.txt").is_file() for name in sorted(images)[:20]):
        return "YOLO", root.path, []
    return (
        ("YOLO", root.path, [guess("the text files hold each image's boxes.")])
        if 2 * len(homes) > len(images)
        else None
    )


def _masks(folders: list[Folder]) -> Recognized | None:
    root = folders[0]
    holding = {each.parts[0].lower(): each.parts[0] for each in folders[1:] if any(map(is_image, each.files))}
    images, masks = (
        next((holding[name] for name in names if name in holding), "") for names in (_IMAGE_FOLDERS, _MASK_FOLDERS)
    )
    lines = [guess("each pixel of a mask is the index of its class.")]
    lines += [f"Classes={path_value(root.path / name)}" for name in _CLASS_FILES if name in root.files][:1]
    if images and masks:
        return "Mask", root.path / images, [*lines, f"MaskPath={path_value(root.path / masks)}"]
    return ("Mask", root.path, lines) if any(stem(name).endswith("_mask") for name in root.files) else None
