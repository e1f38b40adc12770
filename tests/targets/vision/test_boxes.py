"""TargetBoxes on tensors that are written by hand."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.data.databases.vision.truth import Objects
from pipeline.data.placement import Move, Placement
from pipeline.model.parts import Part, Probability
from pipeline.recipe.spec import Spec
from pipeline.support.errors import ModelError
from pipeline.targets.base import Bound, Site
from pipeline.targets.metrics import Metrics
from pipeline.targets.vision.boxes import Boxes
from pipeline.targets.vision.detections import Detections, suppress
from tests.targets.helpers import Item

CORNERS = np.array([[10, 20, 30, 60], [50, 10, 90, 40], [11, 20, 31, 60.0]])
CENTRED = np.hstack([(CORNERS[:, :2] + CORNERS[:, 2:]) / 2, CORNERS[:, 2:] - CORNERS[:, :2]])
SCORES = np.array([[0.9, 0.0], [0.1, 0.8], [0.6, 0.0]])
WITH_BACKGROUND = np.hstack([1 - SCORES.sum(axis=1, keepdims=True), SCORES]) + 1e-9
TRUTH = Objects(CORNERS[:2], np.array([0, 1]), np.zeros(2, bool), ("cat", "dog"))
WHOLE = Placement.unchanged(100, 80)


def padded(*columns, rows=1200):
    table = np.hstack(columns)
    return np.pad(table, ((0, rows - len(table)), (0, 0)))[None]


def measure(target, before, after=None, truth=TRUTH, placement=WHOLE, **known):
    """The result, and what is under the floor. The tensors are by key, with the section's own under `y`."""
    before, after = (
        {k: np.asarray(v, np.uint8 if getattr(v, "dtype", None) == np.uint8 else np.float32) for k, v in each.items()}
        for each in (before, after or before)
    )
    item = Item(truth=truth)
    sites = {key: Site("y.Target", key, Spec(each.shape)) for key, each in before.items()}
    site = replace(sites.pop("y"), others=sites, items=[item], placement=lambda _: placement, **known)
    for error in target.check(site):
        raise error
    metrics = Metrics(list(before), [Bound(target, site)])
    scorer = metrics.scorer()
    scorer.add(item, before, after)
    scores = scorer.result()
    return scores["targets"]["y.Target"], metrics.symptoms(scores)


HEADS = {
    "YOLOv8": ({}, {"y": padded(CENTRED, SCORES).swapaxes(1, 2)}),
    "YOLOv8 transposed": ({}, {"y": padded(CENTRED, SCORES)}),
    "YOLOv5": ({}, {"y": padded(CENTRED, [[1], [1], [0.9]], SCORES)}),
    "with keypoints": ({"NbClasses": 2}, {"y": padded(CENTRED, SCORES, CORNERS).swapaxes(1, 2)}),
    "suppressed": ({}, {"y": padded(CORNERS[:2], [[0.9, 0], [0.8, 1]], rows=300)}),
    "YOLOv7 suppressed": (
        {"Columns": ("_", "x1", "y1", "x2", "y2", "class", "score")},
        {"y": np.hstack([[[0], [0]], CORNERS[:2], [[0, 0.9], [1, 0.8]]])},
    ),
    "SSD": ({"Background": 0}, {"y": [CORNERS / [100, 80, 100, 80]], "Scores": [WITH_BACKGROUND]}),
    "classes first": ({}, {"y": [CORNERS], "Scores": [SCORES.T]}),
    "DETR": (
        {"Columns": ("cx", "cy", "w", "h"), "Activation": "Softmax", "Background": -1},
        {"y": [CENTRED / [100, 80, 100, 80]], "Scores": [np.log(WITH_BACKGROUND[:, [1, 2, 0]])]},
    ),
    "TensorFlow": (
        {"Columns": ("y1", "x1", "y2", "x2"), "Background": 0},
        {"y": [CORNERS[:, [1, 0, 3, 2]]], "Scores": [[0.9, 0.8, 0.7]], "Classes": [[1, 2, 2]], "Count": [2]},
    ),
}


@pytest.mark.parametrize("name", HEADS)
def test_every_head_gives_the_same_two_boxes(name):
    keys, tensors = HEADS[name]

    result, under = measure(Boxes(**keys, **{key: key for key in tensors if key != "y"}), tensors)

    assert (result["float"]["boxes"], result["float"]["map"], under) == (2, pytest.approx(100), [])


def test_the_graph_shows_where_the_scores_end():
    parts = (
        Part("boxes", ((-2, 0, 4),)),
        Part("s", ((-2, 4, 6),), probability=Probability(1, 0.1)),
        Part("k", ((-2, 6, 10),)),
    )
    result, _ = measure(Boxes(), HEADS["with keypoints"][1], parts=parts)
    assert (result["float"]["map"], result["unread_columns"]) == (pytest.approx(100), 4)


def test_classes_pair_by_name(tmp_path):
    (tmp_path / "names.txt").write_text("bird\nDog\ncat\n")
    tensors = {"y": padded(CENTRED, np.zeros((3, 1)), SCORES[:, ::-1]).swapaxes(1, 2)}

    with pytest.raises(Exception, match="the model has 3 classes, but the data has 2"):
        measure(Boxes(), tensors)
    assert measure(Boxes(ClassNames=tmp_path / "names.txt"), tensors)[0]["float"]["map"] == pytest.approx(100)


def test_labels_are_cropped_with_the_image_and_a_crowd_is_not_scored():
    cropped = WHOLE.after(Move(offset=(-20, 0)), 25, 80)
    one = {"y": padded([[0, 20, 10, 60, 0.9, 0]], rows=300)}
    assert measure(Boxes(), one, placement=cropped)[0]["float"]["map"] == pytest.approx(100)
    first = {"y": padded(CORNERS[:1], [[0.9, 0]], rows=300)}
    assert measure(Boxes(), first)[0]["float"]["map"] == pytest.approx(50)
    assert measure(Boxes(), first, truth=replace(TRUTH, crowds=np.array([False, True])))[0]["float"][
        "map"
    ] == pytest.approx(100)


@pytest.mark.parametrize(
    ("keys", "tensors", "cause"),
    [
        ({"Scores": "s"}, {"y": [CORNERS], "Scores": [SCORES * 9 - 4]}, "Activation=Sigmoid"),
        ({"Scores": "s"}, {"y": padded(CORNERS), "Scores": padded(SCORES[:, :1]) * [-1, 1] + [1, 0]}, "Background=0"),
        ({"Scores": "s"}, {"y": [np.tile(CENTRED[1], (5, 1))], "Scores": np.ones((1, 5))}, "negative size"),
        ({}, {"y": padded(CORNERS, SCORES, rows=300)}, "no whole number"),
    ],
)
def test_keys_that_misread_the_tensors_stop_the_run(keys, tensors, cause):
    with pytest.raises(ModelError, match=cause):
        measure(Boxes(**keys), tensors, truth=None)


@pytest.mark.parametrize(
    ("keys", "shape", "cause"),
    [
        ({}, (1, 300, 9), "no telling"),
        ({}, (1, 255, 20, 20), "not a table of boxes"),
        ({"Columns": ("cx", "cy", "x2", "y2", "scores")}, (1, 6, 99), "a box is"),
        ({"Columns": ("cx", "cy", "w", "h")}, (1, 99, 4), "the scores must come from"),
        ({"NbClasses": 5}, (1, 6, 99), "only 6 values"),
        ({"Background": 2}, (1, 6, 99), "2 scores for each box"),
        ({"MaxMapDrop": 1}, (1, 6, 99), "needs labelled boxes"),
    ],
)
def test_check_refuses_what_cannot_be_read(keys, shape, cause):
    (error,) = Boxes(**keys).check(Site("y.Target", "y", Spec(shape), items=[Item()]))
    assert cause in str(error)


def row_of_boxes(scores):
    centres = [[10 + 20 * index, 10, 10, 10] for index in range(len(scores))]
    return {"y": padded(centres, np.reshape(scores, (-1, 1))).swapaxes(1, 2)}


@pytest.mark.parametrize(
    ("before", "after", "figures", "symptom"),
    [
        ([0.9] * 100, [0.9] * 79 + [0] * 21, (79, 0), "finds only 79.0% of float's 100 boxes"),
        ([0.26] * 100, [0.26] * 79 + [0.24] * 21, (79, 0), "finds only 79.0%"),
        ([0.9] * 100, [0.9] * 81 + [0] * 19, (81, 0), ""),
        ([0.9] * 4, [0.9] * 3 + [0], (75, 0), "finds only 75.0%"),
        ([0.9] * 3 + [0.26], [0.9] * 3 + [0.24], (75, 0), ""),
        ([0.9] * 10 + [0] * 8, [0.9] * 18, (100, 8), "finds 8 boxes that float does not"),
        ([0.9] * 12, [0.9] * 11 + [np.nan], (0, 0), "is not finite"),
        ([0.0] * 12, [0.0] * 12, (None, 0), ""),
    ],
)
def test_agreement_and_its_floor(before, after, figures, symptom):
    result, under = measure(Boxes(), row_of_boxes(before), row_of_boxes(after), truth=None, placement=None)

    assert (result["comparison"]["agreement"], result["comparison"]["new_boxes"]) == figures
    assert symptom in under[0] if symptom else under == []


def test_noise_where_nothing_is_found_is_no_alarm():
    before, after = row_of_boxes([0.9] * 20), row_of_boxes([0.9] * 20)
    after["y"][0, :4, 20:] = 50

    result, under = measure(Boxes(), before, after, truth=None, placement=None)

    assert result["comparison"]["sqnr_db"] < 0 and under == []


@given(st.integers(0, 1000))
def test_suppression_equals_opencvs(seed):
    rng = np.random.default_rng(seed)
    boxes, scores, classes = rng.uniform(5, 30, (40, 4)), np.sort(rng.random(40))[::-1], rng.integers(2, size=40)

    kept = suppress(Detections(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), scores, classes), 0.4, 99)

    expected = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), classes.tolist(), 0, 0.4)
    np.testing.assert_array_equal(kept.scores, scores[np.sort(expected)])
