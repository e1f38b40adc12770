"""Whole runs of a tiny detector and segmenter, against pycocotools and plain NumPy."""

import contextlib
import io
import json
import re

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests import scenes
from tests.conftest import ROOT
from tests.graphs import Builder
from tests.recipes import desk_fixture  # noqa: F401
from tests.report.html.pages import Page

BOXES = "[y.Target]\nType=TargetBoxes\nColumns=cx cy w h scores\n"
MASK = "[y.Target]\nType=TargetMask\n"
COCO_FILES, YOLO_FILES = scenes.database("COCO", "set/coco.json"), scenes.database("YOLO", "set/images")
MASK_FILES = scenes.database("Mask", "set/images", "MaskPath=set/masks")
UNLABELLED = scenes.database("DIR", "set/images")
NOISY, BROKEN = 150, 1500
ONLY_INT8 = "[quantization.all]\nLayers=*\nPrecision=int8\n"


@pytest.fixture
def document(desk):
    return scenes.write_scenes(desk.folder / "set")


def run(desk, recipe, *flags, status=0):
    desk.write(recipe)
    outcome = desk.quantini("run", "r.ini", "--out", "out", "--jobs", 1, *flags)
    assert outcome.status == status, outcome.out + outcome.err
    metrics = json.loads((desk.folder / "out/metrics.json").read_text())
    return metrics["exports"]["onnx"]["targets"]["y.Target"], metrics


def outputs(path, images):
    """For each image: the model's output, and the letterbox's scale and padding."""
    session = onnxruntime.InferenceSession(path)
    for each in images:
        image = cv2.imread(f"set/images/{each['file_name']}")
        size = np.array([round(side * 64 / max(image.shape)) for side in image.shape[1::-1]])
        pad, canvas = (64 - size) // 2, np.full((64, 64, 3), 30, np.uint8)
        canvas[pad[1] : pad[1] + size[1], pad[0] : pad[0] + size[0]] = cv2.resize(image, size)
        (y,) = session.run(None, {"x": canvas[None, ..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)})
        yield each, y[0], size / image.shape[1::-1], pad


def coco_map(path, document):
    scored, found = document["images"][12:], []
    for image, y, scale, pad in outputs(path, scored):
        boxes = np.hstack([y[:2].T - y[2:4].T / 2, y[2:4].T]).astype(float)
        for kind in range(3):
            scores = np.where(y[4:].argmax(axis=0) == kind, y[4 + kind], 0)
            for index in cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), 0.001, 0.45):
                ends = boxes[index, :2], boxes[index, :2] + boxes[index, 2:]
                start, end = (np.clip((each - pad) / scale, 0, (image["width"], image["height"])) for each in ends)
                ids = {"image_id": image["id"], "category_id": 2 * kind + 1}
                found.append(ids | {"bbox": [*start, *(end - start)], "score": float(scores[index])})
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = document | {"info": {}}
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.params.imgIds = [each["id"] for each in scored]
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return 100 * evaluation.stats[:2]


@pytest.mark.parametrize("data", [COCO_FILES, YOLO_FILES], ids=["COCO", "YOLO"])
def test_map_equals_pycocotools(desk, document, data):
    desk.save(scenes.detector(2))

    result, _ = run(desk, data + scenes.FRONT + BOXES)

    for side, path in ("float", "model.onnx"), ("export", "out/onnx/model.onnx"):
        assert [result[side]["map"], result[side]["map50"]] == pytest.approx(coco_map(path, document), abs=0.1)
    assert 30 < result["float"]["map"] < 95 and result["float"]["map"] != result["export"]["map"]
    page = Page((desk.folder / "out/report.html").read_text("utf-8"))
    assert page.tags["image"] == 6 and re.search(r"\d of float's \d found again, \d new", page.text)
    assert "pictures" not in result


def test_a_budget_on_map_changes_the_plan_and_compare_sees_the_difference(desk, document):
    desk.save(scenes.detector(3 * NOISY))
    recipe = COCO_FILES + scenes.FRONT + BOXES + "MaxMapDrop=${DROP}\n"

    loose, before = run(desk, recipe, "--set", "DROP=100")
    (desk.folder / "out").rename(desk.folder / "loose")
    tight, after = run(desk, recipe, "--set", "DROP=1")

    assert loose["comparison"]["map_drop"] > 1 >= tight["comparison"]["map_drop"]
    assert len(after["quantization"]["lifts"]) > len(before["quantization"]["lifts"])
    assert "mAP fell by" in desk.quantini("compare", "out", "loose").out


def test_with_no_budget_lost_boxes_are_mended_or_fail_the_run(desk, document):
    desk.save(scenes.detector(BROKEN))

    mended, metrics = run(desk, UNLABELLED + scenes.FRONT + BOXES)
    pinned, failed = run(desk, UNLABELLED + scenes.FRONT + BOXES + ONLY_INT8, status=1)

    assert mended["comparison"]["agreement"] >= 90 and metrics["quantization"]["lifts"]
    assert pinned["comparison"]["agreement"] < 80 and "[y.Target] finds only" in failed["failures"][0]


def test_a_detector_that_keeps_its_boxes_passes_with_a_low_sqnr(desk, document):
    desk.save(scenes.detector(NOISY))

    result, metrics = run(desk, UNLABELLED + scenes.FRONT + BOXES + ONLY_INT8)

    assert result["comparison"]["agreement"] > 95 and metrics["exports"]["onnx"]["outputs"]["y"]["worst_sqnr_db"] < 15


def test_calibration_images_that_show_nothing_do_not_cap_the_scores(desk, document):
    for each in document["images"][:12]:
        path = f"set/images/{each['file_name']}"
        cv2.imwrite(path, cv2.imread(path) // 2 + cv2.imread(path)[::-1, ::-1, ::-1] // 4)
    desk.save(scenes.detector())

    run(desk, UNLABELLED + scenes.FRONT + BOXES + "Threshold=0.1\nMinAgreement=0\n" + ONLY_INT8)

    tensors = json.loads((desk.folder / "out/metrics.json").read_text())["quantization"]["tensors"]
    (logits,) = (each for each in tensors if each["operator"] == "Conv" and -9 < each["observed"][0] < -7)
    assert logits["observed"][1] < 1 and logits["range"][1] > 3.9


def test_a_model_that_suppresses_by_itself_is_judged_by_its_boxes_alone(desk, document):
    model, b = scenes.detector(), Builder()
    b.nodes, b.constants = list(model.graph.node), list(model.graph.initializer)
    b.nodes[-1].output[0], b.shape = "joined", (3, 64, 64)
    places, scores = b.nodes[-1].input
    rows = b.op("Transpose", places, perm=[0, 2, 1])
    limits = np.array([20]), np.array([0.45]), np.array([0.2])
    kept = b.op("NonMaxSuppression", rows, scores, *limits, center_point_box=1)
    boxes = b.op("GatherND", rows, b.op("Gather", kept, np.array([0, 2]), axis=1))
    sure = b.op("Unsqueeze", b.op("GatherND", scores, kept), np.array([1]))
    kinds = b.op("Cast", b.op("Gather", kept, np.array([1]), axis=1), to=onnx.TensorProto.FLOAT)
    desk.save(b.model(b.op("Concat", boxes, sure, kinds, axis=1, out="y")))
    recipe = YOLO_FILES + scenes.FRONT + BOXES.replace("scores", "score class")

    result, metrics = run(desk, recipe)

    assert result["export"]["map50"] > 95 and result["comparison"]["agreement"] > 90
    assert result["comparison"]["sqnr_db"] is None and not metrics["exports"]["onnx"]["outputs"]
    assert "have no SQNR" in desk.problem({"quantization.MinSqnr": "20"}).message


def mean_iou(path, document):
    counts = np.zeros((4, 4))
    for image, y, scale, pad in outputs(path, document["images"][12:]):
        truth = cv2.imread(f"set/masks/{image['file_name']}", cv2.IMREAD_UNCHANGED)
        pixels = np.dstack(np.meshgrid(np.arange(image["width"]), np.arange(image["height"]))) + 0.5
        places = ((pixels * scale + pad) / 2 - 0.5).astype(np.float32)
        planes = [cv2.remap(each, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for each in y]
        np.add.at(counts, (truth, np.argmax(planes, axis=0)), 1)
    return 100 * np.mean(np.diag(counts) / (counts.sum(0) + counts.sum(1) - np.diag(counts)))


def test_miou_equals_the_confusion_matrixs_and_a_budget_changes_the_plan(desk, document):
    desk.save(scenes.segmenter(NOISY))
    recipe = MASK_FILES + scenes.FRONT + MASK + "MaxMiouDrop=${DROP}\n"

    loose, before = run(desk, recipe, "--set", "DROP=100")

    assert loose["float"]["miou"] == pytest.approx(mean_iou("model.onnx", document), abs=0.1)
    assert loose["export"]["miou"] == pytest.approx(mean_iou("out/onnx/model.onnx", document), abs=0.1)
    assert Page((desk.folder / "out/report.html").read_text("utf-8")).tags["image"] == 6 * 3 * 2
    tight, after = run(desk, recipe, "--set", "DROP=0.5", "--set", "database.Private=1")
    assert loose["float"]["miou"] > 85 and loose["comparison"]["miou_drop"] > 0.5 >= tight["comparison"]["miou_drop"]
    assert len(after["quantization"]["lifts"]) > len(before["quantization"]["lifts"])
    assert "data:image" not in (desk.folder / "out/report.html").read_text("utf-8").partition("<body")[2]


def test_changed_labels_are_scored_again(desk, document):
    desk.save(scenes.detector())
    before, _ = run(desk, YOLO_FILES + scenes.FRONT + BOXES)
    (desk.folder / "set/labels/20.txt").write_text("")

    assert run(desk, YOLO_FILES + scenes.FRONT + BOXES)[0]["float"]["map"] < before["float"]["map"]


@pytest.mark.parametrize(
    ("model", "data", "lines"),
    [
        (scenes.detector, "set", ["Type=COCO_Database", "Type=Letterbox", "Columns=cx cy w h scores", "(RGB 0..1)"]),
        (scenes.detector, "set/images", ["Type=YOLO_Database", "Type=TargetBoxes"]),
        (scenes.segmenter, "set", ["Type=Mask_Database", "Type=TargetMask", "mIoU on calibration images"]),
        (scenes.u_net, "set/images", ["GUESS: the model leaves its size open"]),
    ],
)
def test_init_recognizes_heads_and_labels(desk, document, model, data, lines):
    (desk.folder / "set/classes.txt").unlink()
    desk.save(model())

    outcome = desk.quantini("init", "model.onnx", data)

    assert outcome.status == 0 and "error" not in outcome.err
    assert [line for line in lines if line not in outcome.out] == []


def test_init_leaves_the_columns_of_an_unusual_head_open(desk, document):
    b = Builder()
    b.shape = (3, 64, 64)
    pooled = b.op("AveragePool", "x", kernel_shape=[8, 4], strides=[8, 4])
    desk.save(b.model(b.op("Reshape", pooled, np.array([1, 64, 6]), out="y")))

    outcome = desk.quantini("init", "model.onnx", "set")

    assert outcome.status == 2 and "Columns cannot be '???'" in outcome.err
    assert "Type=COCO_Database" in outcome.out and "Type=TargetBoxes" in outcome.out


def test_init_says_when_no_front_end_finds_the_labelled_boxes(desk, document):
    desk.save(scenes.detector())
    good = desk.quantini("init", "model.onnx", "set").out
    for each in document["annotations"]:
        each["bbox"] = [0, 0, 2, 2]
    desk.write(json.dumps(document), "set/coco.json")

    assert "poor:" in desk.quantini("init", "model.onnx", "set").out and "poor:" not in good


@pytest.mark.parametrize(
    ("size", "step", "faulty"),
    [
        ("Shape=3 -1 -1", "ShortSide=64", "03.png comes out at 3x64x81"),
        ("Size=60 64 3", "Width=60\nHeight=64", "00.png comes out at 3x64x60"),
        ("Shape=3 -1 -1", "ShortSide=64\nMultipleOf=8", ""),
    ],
)
def test_check_refuses_a_size_that_the_strides_cannot_take(desk, document, size, step, faulty):
    desk.save(scenes.u_net())
    front = f"[sp]\n{size}\n[sp.Transformation]\nType=ResizeTransformation\n{step}\n"
    desk.write(f"{UNLABELLED}\n{front}[net]\nInput=sp\nType=ONNX\nFile=model.onnx\n")

    outcome = desk.quantini("check", "r.ini")

    assert outcome.status == (2 if faulty else 0)
    assert outcome.err.count("error:") == bool(faulty)
    assert not faulty or f"{faulty}, but the model's strides need multiples of 8" in outcome.err


def test_ultraface_keeps_its_boxes(desk, corpus):
    flags = "--set", f"CORPUS={corpus}", "--set", "calibration.Samples=16", "--set", "database.TestSamples=120"

    assert desk.quantini("run", ROOT / "configs/corpus/ultraface.ini", *flags, "--out", "out").status == 0

    metrics = json.loads((desk.folder / "out/metrics.json").read_text())
    result = metrics["exports"]["onnx"]["targets"]["boxes.Target"]
    assert result["float"]["boxes"] >= 10 and result["comparison"]["agreement"] >= 90
