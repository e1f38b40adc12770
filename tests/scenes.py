"""Images of coloured squares with their boxes and masks, and a tiny detector and segmenter that find them."""

import json

import cv2
import numpy as np

from tests.graphs import Builder

NAMES = ("red", "green", "blue")
SIDE, STRIDE, SQUARE = 64, 4, 14
ANCHORS = (SIDE // STRIDE) ** 2
SIZES = ((128, 96), (90, 128), (128, 128), (128, 101))

FRONT = """
[sp]
Size=64 64 3
[sp.Transformation-size]
Type=LetterboxTransformation
Width=64
Height=64
BorderValue=30
[sp.Transformation-colour]
Type=ColorSpaceTransformation
ColorSpace=RGB
[net]
Input=sp
Type=ONNX
File=model.onnx
"""


def database(kind, path, *lines):
    return "\n".join(
        ["[database]", f"Type={kind}_Database", f"DataPath={path}", *lines, "RandomPartitioning=0", "Validation=0.5"]
    )


def write_scenes(folder, count=24):
    """The same labels as `coco.json`, `labels/` and `masks/`. Gives the COCO document."""
    rng = np.random.default_rng(0)
    document = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 2 * i + 1, "name": n} for i, n in enumerate(NAMES)],
    }
    for name in "images", "labels", "masks":
        (folder / name).mkdir(parents=True)
    for index in range(count):
        width, height = SIZES[index % len(SIZES)]
        image, mask, lines = rng.uniform(0, 60, (height, width, 3)), np.zeros((height, width), np.uint8), []
        for corner in rng.permutation(4)[: rng.integers(2, 5)]:
            kind, (w, h) = int(rng.integers(3)), rng.integers(25, 32, 2).tolist()
            x, y = (int(rng.integers(2, 7)) for _ in "xy")
            x, y = (width - x - w if corner % 2 else x), (height - y - h if corner // 2 else y)
            image[y : y + h, x : x + w, 2 - kind] += rng.uniform(165, 190)
            mask[y : y + h, x : x + w] = kind + 1
            lines.append(
                f"{kind} {(x + w / 2) / width:.6f} {(y + h / 2) / height:.6f} {w / width:.6f} {h / height:.6f}\n"
            )
            ids = {"id": len(document["annotations"]) + 1, "image_id": index + 7, "category_id": 2 * kind + 1}
            document["annotations"].append(ids | {"bbox": [x, y, w, h], "area": w * h, "iscrowd": 0})
        cv2.imwrite(str(folder / f"images/{index:02}.png"), image.astype(np.uint8))
        cv2.imwrite(str(folder / f"masks/{index:02}.png"), mask)
        (folder / f"labels/{index:02}.txt").write_text("".join(lines))
        document["images"].append({"id": index + 7, "file_name": f"{index:02}.png", "width": width, "height": height})
    (folder / "coco.json").write_text(json.dumps(document))
    (folder / "classes.txt").write_text("\n".join(NAMES))
    return document


def _colours(b, fragility):
    """How red, green and blue each pixel is, and the weights that read that off.

    A large share of the brightness rides on every channel and is taken off again, which 8 bits do badly.
    """
    mixing = np.vstack([1.5 * np.eye(3) - 0.5, np.zeros(3)]) + fragility
    hidden = b.op("Relu", b.op("Conv", "x", mixing.reshape(4, 3, 1, 1) / 0.7, np.ones(4)))
    return hidden, np.hstack([np.eye(3), -np.ones((3, 1))])


def detector(fragility=0.0):
    """YOLOv8's joined output `y`, of (1, 4 + 3, anchors)."""
    b = Builder(3, SIDE, SIDE)
    hidden, unmix = _colours(b, fragility)
    colours = b.op("Relu", b.op("Conv", hidden, unmix.reshape(3, 4, 1, 1), np.full(3, -0.25)))
    offsets = np.arange(20) - 9.5
    across, down = np.meshgrid(offsets, offsets)
    area = 0.72 * SQUARE**2
    kernels = np.stack([across / area, down / area, *[np.full((20, 20), SQUARE / 2 / area)] * 2])
    window = {"strides": [STRIDE] * 2, "pads": [8] * 4}
    places = b.op(
        "Conv", colours, np.repeat(kernels[:, None], 3, 1), np.array([0, 0, SQUARE / 2, SQUARE / 2]), **window
    )
    centres = np.meshgrid(*[np.arange(SIDE // STRIDE) * STRIDE + 2.0] * 2)
    boxes = b.op(
        "Add",
        b.op("Reshape", places, np.array([0, 4, -1])),
        np.stack([*centres, *np.zeros((2, 16, 16))]).reshape(4, -1),
    )
    middle = (np.maximum(abs(across), abs(down)) < SQUARE / 2) * 12 / area
    logits = b.op("Conv", colours, np.eye(3)[..., None, None] * middle, np.full(3, -8.0), **window)
    scores = b.op("Sigmoid", b.op("Reshape", logits, np.array([0, 3, -1])))
    return b.model(b.op("Concat", boxes, scores, axis=1, out="y"))


def segmenter(fragility=0.0):
    """Logits `y` for the background and each colour, at half the input's size."""
    b = Builder(3, SIDE, SIDE)
    hidden, unmix = _colours(b, fragility)
    weights = np.vstack([np.zeros(4), unmix])[..., None, None] * np.full((2, 2), 2.0)
    return b.model(b.op("Conv", hidden, weights, np.array([4.0, 0, 0, 0]), strides=[2, 2], out="y"))


def u_net():
    """It halves its input three times, and adds what it doubles back to the input."""
    b = Builder(3, "H", "W")
    x = "x"
    for _ in range(3):
        x = b.op("Conv", x, b.weights(3, 3, 3, 3), strides=[2, 2], pads=[1] * 4)
    return b.model(b.op("Add", "x", b.op("Resize", x, "", np.array([1.0, 1, 8, 8])), out="y"))
