"""TargetMask on maps that are written by hand."""

import numpy as np
import pytest
from PIL import Image

from pipeline.data.databases.vision.truth import Coding, Mask
from pipeline.data.placement import Move, Placement
from pipeline.support.errors import SectionError
from pipeline.targets.vision.mask import Masks
from tests.targets.vision.test_boxes import measure

WHOLE = Placement.unchanged(100, 80)
CLASSES = np.zeros((80, 100), np.uint8)
CLASSES[10:40, 20:60] = 1


def scores(classes, count=2):
    return 8 * np.moveaxis(np.eye(count)[classes], 2, 0)[None] - 4


def mask(folder, classes):
    Image.fromarray(classes).save(folder / "mask.png")
    return Mask(folder / "mask.png", Coding())


@pytest.mark.parametrize(
    "tensor",
    [
        scores(CLASSES),
        np.moveaxis(scores(CLASSES), 1, 3),
        scores(CLASSES)[:, 1:],
        scores(CLASSES)[:, 1] / 10 + 0.5,
        CLASSES[None],
        CLASSES[None, ::2, ::2, None],
    ],
    ids=["scores", "channels last", "logits", "probabilities", "classes", "smaller"],
)
def test_every_form_gives_the_same_masks(tmp_path, tensor):
    truth = CLASSES.copy()
    truth[10:40, 50:60], truth[70:] = 0, 255

    result, under = measure(Masks(), {"y": tensor}, truth=mask(tmp_path, truth))

    assert result["float"]["miou"] == pytest.approx(100 * (900 / 1200 + 5800 / 6100) / 2)
    assert (result["comparison"]["agreement"], under) == (100, [])


def test_a_threshold_divides_a_map_of_bytes(tmp_path):
    result, _ = measure(Masks(Threshold=127), {"y": CLASSES[None] * np.uint8(200) + 9}, truth=mask(tmp_path, CLASSES))
    assert result["float"]["miou"] == 100


def test_masks_follow_a_flip_and_a_crop_and_padding_is_not_scored(tmp_path):
    placement = WHOLE.after(Move((-1, 1), (100, 0)), 100, 80).after(Move(offset=(-30, 10)), 70, 90)
    before, after = (np.pad(CLASSES[:, ::-1][:, 30:], ((10, 0), (0, 0)), constant_values=pad) for pad in (0, 1))

    result, _ = measure(Masks(), {"y": scores(before)}, {"y": scores(after)}, mask(tmp_path, CLASSES), placement)

    assert (result["export"]["miou"], result["comparison"]["agreement"]) == (100, 100)


def changed(rows, columns, value):
    classes = CLASSES.copy()
    classes[rows, columns] = value
    return classes


@pytest.mark.parametrize(
    ("before", "after", "symptom"),
    [
        (CLASSES, changed(slice(10, 20), slice(None), 0), "by only 66.7% outside the commonest class"),
        (changed(slice(70, 71), slice(None), 2), CLASSES, "less than half for class 2"),
        (changed(0, slice(3), 2), CLASSES, ""),
    ],
    ids=["behind a large background", "a class is lost", "a speck is lost"],
)
def test_the_floor(before, after, symptom):
    _, under = measure(Masks(), {"y": scores(before, 3)}, {"y": scores(after, 3)}, truth=None)
    assert symptom in under[0] if symptom else under == []


def test_near_ties_that_tip_over_are_no_alarm():
    before, after = scores(CLASSES), scores(CLASSES)
    before[0, :, 60:], after[0, :, 60:] = [[[0.05]], [[0]]], [[[0]], [[0.05]]]

    result, under = measure(Masks(), {"y": before}, {"y": after}, truth=None)

    assert result["comparison"]["agreement"] < 60 and under == []


@pytest.mark.parametrize(("truth", "cause"), [(CLASSES * 7, "holds class 7"), (CLASSES.T, "80x100 pixels")])
def test_check_refuses_masks_that_do_not_fit(tmp_path, truth, cause):
    with pytest.raises(SectionError, match=cause):
        measure(Masks(), {"y": scores(CLASSES)}, truth=mask(tmp_path, truth))
