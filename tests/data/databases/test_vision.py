"""Boxes and masks as labelling tools save them."""

import json

import numpy as np
import pytest
from PIL import Image

from pipeline.data.databases.vision.coco import CocoDatabase
from pipeline.data.databases.vision.masks import MaskDatabase
from pipeline.data.databases.vision.yolo import YoloDatabase
from pipeline.support.errors import QuantiniError

BOX = [[10, 5, 30, 15]]
LINE = "1 0.5 0.5 0.5 0.5\n"
CLASSES = np.array([[0, 1], [2, 0]], np.uint8)
COLOURS = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
        else:
            (Image.new("RGB", (40, 20)) if content is None else content).save(path)


def boxes(database):
    """The first image's, in pixels, and their classes."""
    entry = database.entries()[0]
    assert entry.file.is_file()
    truth = entry.truth
    return truth.in_pixels(entry.name, 40, 20).round(3).tolist(), [truth.names[each] for each in truth.classes]


def coco(image=(), annotation=(), categories=None):
    return json.dumps(
        {
            "images": [{"id": 0, "file_name": "a.png", "width": 40, "height": 20} | dict(image)],
            "annotations": [{"image_id": 0, "category_id": 2, "bbox": [10, 5, 20, 10]} | dict(annotation)],
            "categories": categories or [{"id": 2, "name": "dog"}, {"id": 1, "name": "cat"}],
        }
    )


@pytest.mark.parametrize(
    ("file", "image", "text"),
    [
        ("annotations/instances_val2017.json", "val2017/a.png", coco()),
        ("annotations/instances_default.json", "images/default/a.png", coco()),
        ("labels.json", "data/a.png", "\ufeff" + coco()),
        ("result.json", "images/a.png", coco({"file_name": "/home/me/label-studio/media/upload/1/a.png"})),
        ("c.json", "x/a.png", coco({"file_name": "..\\x\\a.png", "id": "a"}, {"image_id": "a"})),
        ("c.json", "a.png", coco({"width": None}, {"bbox": ["10", "5", "20", "10"], "category_id": "2"})),
        ("c.json", "a.png", coco({"width": 80, "height": 40}, {"bbox": [60, 30, -40, -20]})),
        ("c.json", "a.png", coco((), {"bbox": [], "segmentation": [[10, 5, 30, 5, 20, 15]]})),
    ],
    ids=["COCO", "CVAT", "FiftyOne", "LabelStudio", "Windows", "text", "backwards-and-resized", "polygon"],
)
def test_coco_files(tmp_path, file, image, text):
    write(tmp_path, {file: text, image: None})
    assert boxes(CocoDatabase(data_path=tmp_path / file)) == (BOX, ["dog"])


def test_roboflows_empty_category_is_no_class(tmp_path):
    pets = [{"id": i, "name": name, "supercategory": "pets"} for i, name in enumerate(["pets", "cat", "dog"])]
    write(tmp_path, {"c.json": coco(categories=pets), "a.png": None})
    assert CocoDatabase(data_path=tmp_path / "c.json").entries()[0].truth.names == ("cat", "dog")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"images": [,', "c.json:2: this is not valid JSON"),
        ("[]", "not a COCO data set"),
        ('{"images": [], "annotations": []}', "categories: Field required"),
        (coco((), {"bbox": [1, 2, 3]}), r"annotations\[0\].bbox: a box is"),
        (coco((), {"bbox": [0.1, 0.2, 0.3, 0.4]}), "in pixels"),
        (coco((), {"bbox": None}), "has no bbox"),
        (coco((), {"category_id": 9}), "no category has the id 9"),
        (coco({"file_name": "b.png"}), "set ImagePath"),
        (coco({"width": 20, "height": 40}), "Upright=0"),
    ],
)
def test_faulty_coco_files(tmp_path, text, cause):
    write(tmp_path, {"c.json": text, "a.png": None})
    with pytest.raises(QuantiniError, match=cause):
        boxes(CocoDatabase(data_path=tmp_path / "c.json"))


@pytest.mark.parametrize(
    ("path", "files"),
    [
        (
            "d.yaml",
            {"d.yaml": "path: /mnt/pets\nval: images/val\nnames:\n  0: cat\n  1: no\n", "images/val/a.png": None}
            | {"labels/val/a.txt": LINE},
        ),
        (
            "data.yaml",
            {"data.yaml": "val: ../valid/images\nnames: ['cat', 'no']", "valid/images/a.b.png": None}
            | {"valid/labels/a.b.txt": "1 0.25 0.25 0.75 0.25 0.5 0.75"},
        ),
        (
            "data.yaml",
            {"data.yaml": "val: val.txt\nnames: [cat, no]", "val.txt": "data/images/val/a.png\r\n"}
            | {"images/val/a.png": None, "labels/val/a.txt": "1 0.5 0.5 0.5 0.5 7"},
        ),
        (".", {"a.png": None, "a.txt": "\ufeff1\t0,5\t0,5\t0,5\t0,5 \r\n\r\n", "classes.txt": "cat\r\nno\r\n"}),
        ("obj", {"obj/a.png": None, "obj/a.txt": "1.0" + LINE[1:], "obj.names": "cat\nno"}),
        (
            "d.yaml",
            {"d.yaml": "val: .\nkpt_shape: [1, 2]\nnames: [cat, no]", "a.png": None, "a.txt": LINE[:-1] + " 0.1 0.1"},
        ),
    ],
    ids=["Ultralytics", "Roboflow", "CVAT", "LabelImg", "Darknet", "keypoints"],
)
def test_yolo_files(tmp_path, path, files):
    write(tmp_path, files)
    assert boxes(YoloDatabase(data_path=tmp_path / path)) == (BOX, ["no"])


def test_an_image_with_an_empty_file_or_none_shows_nothing(tmp_path, caplog):
    write(tmp_path, {"a.png": None, "a.txt": LINE, "b.png": None, "b.txt": "", "c.png": None})
    assert [len(each.truth.classes) for each in YoloDatabase(data_path=tmp_path).entries()] == [1, 0, 0]
    assert "showing nothing: c.png" in caplog.text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 20 10 20 10", "a.txt:2: 20 is not between 0 and 1"),
        ("2 0.5 0.5 0.5 0.5", "no class 2"),
        ("dog 0.5 0.5 0.5 0.5", "'dog' is not a finite number"),
        ("1 0.5 0.5 0.5", "has 4 numbers"),
        ("1 0.5 0.5 0.5 0.5 0.9", "as a prediction"),
    ],
)
def test_faulty_yolo_lines(tmp_path, line, cause):
    write(tmp_path, {"a.png": None, "a.txt": LINE + line, "classes.txt": "cat\ndog"})
    with pytest.raises(QuantiniError, match=cause):
        YoloDatabase(data_path=tmp_path).entries()


def paletted():
    image = Image.fromarray(CLASSES)
    image.putpalette(COLOURS.tobytes())
    return image


def mask_of(root, image, classes="", name="masks/a.png", **keys):
    write(root, {"images/a.jpg": None, name: image, "classes.txt": classes})
    keys |= {"classes": root / "classes.txt"} if classes else {}
    (entry,) = MaskDatabase(data_path=root / "images", mask_path=(root / name).parent, **keys).entries()
    return entry.truth


@pytest.mark.parametrize(
    ("image", "keys"),
    [
        (Image.fromarray(CLASSES), {"name": "images/a_mask.png"}),
        (Image.fromarray(CLASSES.astype(np.uint16)), {}),
        (Image.fromarray(CLASSES).convert("RGB"), {}),
        (paletted(), {}),
        (Image.fromarray(CLASSES * 100), {"values": (0, 100, 200)}),
        (paletted(), {"classes": "# label:color_rgb:parts:actions\nsky:0,0,0::\ncar 2:128,0,0::\nbus:0,128,0::"}),
        (Image.fromarray(COLOURS[CLASSES]), {"classes": "name,r,g,b\nsky, 0, 0, 0\ncar 2,128,0,0\nbus,0,128,0"}),
        (Image.fromarray(CLASSES), {"classes": "0 0 0\tsky\n128 0 0\tcar 2\n0 128 0\tbus"}),
    ],
)
def test_masks(tmp_path, image, keys):
    mask = mask_of(tmp_path, image, **keys)
    np.testing.assert_array_equal(mask.read(), CLASSES)
    assert mask.coding.names == (("sky", "car 2", "bus") if "classes" in keys else ())


@pytest.mark.parametrize("mode", ["L", "1", "RGB", "alpha"])
def test_black_and_white_masks_hold_two_classes(tmp_path, mode):
    white = Image.fromarray(np.uint8(CLASSES > 0) * 255)
    image = Image.merge("RGBA", [Image.new("L", (2, 2))] * 3 + [white]) if mode == "alpha" else white.convert(mode)
    np.testing.assert_array_equal(mask_of(tmp_path, image).read(), CLASSES > 0)


def test_beside_other_values_255_is_not_scored(tmp_path):
    assert mask_of(tmp_path, Image.fromarray(np.uint8([[0, 1, 255]]))).read().tolist() == [[0, 1, -1]]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("masks/a.png", "which colour is which class"), ("masks/a.jpg", "JPEG"), ("masks/b.png", "MaskPath")],
)
def test_faulty_masks(tmp_path, name, cause):
    with pytest.raises(QuantiniError, match=cause):
        mask_of(tmp_path, Image.fromarray(COLOURS[CLASSES]), name=name).read()
