"""COCO's mean average precision."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.recipe.spec import Array
from pipeline.targets.base import Json
from pipeline.targets.vision.common import GROUPS, interval
from pipeline.targets.vision.detections import Detections, areas

_MOST_OF_A_CLASS = 100


@dataclass(frozen=True)
class Labelled:
    """An image's true boxes."""

    corners: Array
    classes: Array
    crowds: Array


def precisions(truths: Sequence[Labelled], before: Sequence[Detections], after: Sequence[Detections]) -> Json:
    """The figures of both models, and the standard error of their difference from the spread among groups."""
    result: Json = {"comparison": {}}
    dealt = [slice(start, None, GROUPS) for start in range(min(GROUPS, len(truths)))]
    groups = [each for each in dealt if any((~truth.crowds).any() for truth in truths[each])]
    by_group = []
    for side, found in (("float", before), ("export", after)):
        whole, at_half = average_precision(truths, found)
        by_group.append(np.array([average_precision(truths[each], found[each])[0] for each in groups], float))
        ends = interval(whole, _standard_error(by_group[-1]), len(groups))
        result[side] = {"map": whole, "map_ci": ends, "map50": at_half}
    result["comparison"]["map_drop_error"] = _standard_error(by_group[0] - by_group[1])
    return result


def average_precision(truths: Sequence[Labelled], found: Sequence[Detections]) -> tuple[float | None, float | None]:
    """In percent: the mean over IoUs from 0.5 to 0.95, and at 0.5 alone."""
    from faster_coco_eval import COCO, COCOeval_faster

    classes = sorted({int(each) for truth in truths for each in truth.classes[~truth.crowds]})
    if not classes:
        return None, None
    listing = {"images": [{"id": i} for i in range(len(truths))], "categories": [{"id": each} for each in classes]}
    wanted = _annotations([(each.corners, each.classes, each.crowds) for each in truths], "iscrowd")
    given = _annotations([(each.corners, each.classes, each.scores) for each in found], "score")
    evaluation = COCOeval_faster(*(COCO(listing | {"annotations": each}) for each in (wanted, given)), "bbox")
    params = evaluation.params
    params.areaRng, params.areaRngLbl, params.maxDets = params.areaRng[:1], ["all"], [_MOST_OF_A_CLASS]
    evaluation.evaluate()
    evaluation.accumulate()
    table = evaluation.eval["precision"]
    return 100 * float(table[table > -1].mean()), 100 * float(table[0][table[0] > -1].mean())


def _annotations(images: Sequence[tuple[Array, Array, Array]], extra: str) -> list[Json]:
    rows: list[Json] = []
    for image, (corners, classes, values) in enumerate(images):
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        columns = (each.tolist() for each in (boxes, areas(corners), classes, values + 0))
        for box, area, kind, value in zip(*columns, strict=True):
            ids = {"id": len(rows) + 1, "image_id": image, "category_id": kind}
            rows.append(ids | {"bbox": box, "area": area, "iscrowd": 0, extra: value})
    return rows


def _standard_error(values: Array) -> float | None:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
