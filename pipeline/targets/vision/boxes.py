"""The Target of an object detector."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from pipeline.data.databases.vision.files import read_names
from pipeline.data.databases.vision.truth import Objects
from pipeline.data.placement import Placement
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.support.errors import DataError, ModelError, SectionError, SizeError
from pipeline.support.table import plain_name
from pipeline.targets.base import Accumulator, Item, Json, Site
from pipeline.targets.floor import LEAST_AGREEMENT, collapsed, in_decibels, points_lost
from pipeline.targets.measures.statistics import Mean, Ratio, percent
from pipeline.targets.metric import AGREEMENT, Metric
from pipeline.targets.truth.mapping import listing
from pipeline.targets.vision.common import Gallery, first_fault, placement_of, truths_of
from pipeline.targets.vision.decoding import BoxDecoder, Found
from pipeline.targets.vision.detections import SAME_BOX_IOU, Detections, areas, pair
from pipeline.targets.vision.heads import Head, head_of
from pipeline.targets.vision.precision import Labelled, precisions

_log = logging.getLogger(__name__)

Percent: TypeAlias = Annotated[float, Field(ge=0, le=100)]

_NEAR = 0.1
"""A box that the other model also has, with a score within this, was only tipped over a threshold."""
_ENOUGH_BOXES = 10
"""With fewer, the SQNR says more about an export than its boxes do."""
_POOR_MAP50 = 5.0
_MOST_DRAWN = 40
_NO_BOXES = Detections(np.empty((0, 4)), np.empty(0), np.empty(0, int))


@section("TargetBoxes")
class Boxes(BoxDecoder):
    """Score a detector by its boxes: how many of float's the export finds again and, given labels, COCO's mAP."""

    STEERS = True

    min_agreement: Percent | None = None
    """A budget: the least percentage of float's boxes that the export must find again. It needs no labels."""
    min_map: Percent | None = None
    """A budget: the export's least mAP, in percent."""
    max_map_drop: Percent | None = None
    """A budget: the most points of mAP that may be lost."""

    def metrics(self) -> Sequence[Metric]:
        return (
            Metric("map", "mAP", "%", 1, "higher", "MinMap", "MaxMapDrop"),
            Metric("map50", "mAP at IoU 0.5", "%", 1, "higher", compared=False),
            replace(AGREEMENT, decimals=1, compared=True),
            Metric("boxes", "boxes", decimals=0),
            Metric("new_boxes", "new boxes", decimals=0),
            Metric("overlap", "IoU with float", "%", 1),
        )

    def check(self, site: Site) -> list[SectionError]:
        try:
            head = self.head(site)
            self._check_background(head)
            self.class_map(site, head)
        except SectionError as error:
            return [error]
        if not (self.columns or self.scores):
            _log.warning(
                "[%s] is read with Columns=%s; set that key to confirm it", site.section, " ".join(head.columns)
            )
        if labelled := [item for item in site.items if isinstance(item.truth, Objects)]:
            return first_fault(lambda item: true_boxes(item, site.placement(item)), labelled)
        fix = "use a COCO_Database or a YOLO_Database, or set MinAgreement instead"
        needy = [key for key in self.budgets() if key != "MinAgreement" and site.items]
        return [SectionError(key, f"{key} needs labelled boxes", fix=fix) for key in needy]

    def accumulator(self, site: Site) -> Accumulator:
        return _BoxAccumulator(self, site)

    def is_list(self, site: Site) -> bool:
        return self.head(site).names_classes or "Count" in site.others

    def symptoms(self, result: Json) -> list[str] | None:
        pair, count = result["comparison"], result["float"]["boxes"]
        found = points_lost("mAP", pair["map_drop"], pair.get("map_drop_error"))
        if pair["broken_samples"]:
            found.append(f"is not finite, or has the wrong size, for {pair['broken_samples']} samples")
        if count and (pair["clear_agreement"] < LEAST_AGREEMENT or collapsed(pair["agreement"], pair["agreement_ci"])):
            found.append(f"finds only {pair['agreement']:.1f}% of float's {count} boxes")
        if pair["clearly_new_boxes"] > max(2, count / 2):
            found.append(f"finds {pair['new_boxes']} boxes that float does not, beside float's {count}")
        return found if found or (count >= _ENOUGH_BOXES and not result["unread_columns"]) else None

    def like_sqnr(self, result: Json) -> float | None:
        pair, count = result["comparison"], result["float"]["boxes"]
        if not count:
            return None
        # Among few boxes, those that were only tipped over the threshold are mostly chance.
        lost = 100 - pair["clear_agreement"] + (pair["clear_agreement"] - pair["agreement"]) * count / (count + 20)
        strays = 40 * pair["clearly_new_boxes"] / max(count, 4)
        return in_decibels(100 - max(lost, strays), pair["map_drop"], pair.get("map_drop_error"))

    def doubts(self, result: Json) -> list[str]:
        fix = "\n  fix: compare the steps that `quantini check` shows with the training code, and check Columns"
        map50 = result["float"].get("map50")
        if map50 is not None and map50 < _POOR_MAP50:
            return [f"the float model has an mAP of only {map50:.1f}% at IoU 0.5{fix}, Background and ClassNames"]
        if not result["float"]["boxes"]:
            return [f"the float model finds no box with a score above {self.threshold:g}{fix} and Threshold"]
        return []

    def head(self, site: Site) -> Head:
        return head_of(site, self.columns, self.nb_classes, len(_true_names(site)))

    def class_map(self, site: Site, head: Head) -> tuple[Sequence[str], Array | None]:
        """The model's classes by name, and the database's index for each; None where the indices are the same."""
        wanted, count = _true_names(site), head.class_count
        if self.class_file is None:
            count = count and count - (self.background is not None)
            numbered = all(name == str(index) for index, name in enumerate(wanted))
            if wanted and count and (count < len(wanted) or (count > len(wanted) and not numbered)):
                problem = f"the model has {count} classes, but the data has {len(wanted)}: {listing(wanted)}"
                fix = "set ClassNames to a file of the model's classes, or Background if one of them means no object"
                raise SizeError("", problem, fix=fix)
            return wanted, None
        names = self._own_names(count)
        index = {plain_name(name) or name: place for place, name in enumerate(wanted)}
        places = [index.get(plain_name(name) or name, -1) for name in names]
        if wanted and max(places, default=-1) < 0:
            problem = f"none of these is among the data's classes: {listing(wanted)}"
            raise SectionError("ClassNames", problem, fix="spell the names as the data does")
        return names, np.array(places)

    def _own_names(self, count: int | None) -> list[str]:
        assert self.class_file
        try:
            names = list(read_names(self.class_file))
        except DataError as error:
            raise SectionError("ClassNames", error.problems[0].message, fix=error.problems[0].fix) from error
        if self.background is not None and len(names) == (count or len(names)) > self.background:
            del names[self.background]
        if count and len(names) != count - (self.background is not None):
            raise SizeError(
                "ClassNames", f"it names {len(names)} classes, but the model has {count}", fix="list them all"
            )
        return names

    def _check_background(self, head: Head) -> None:
        count = head.class_count
        if self.background is not None and (count < max(2, self.background + 1) if count else self.background < 0):
            problem = f"the model has {count} scores for each box" if count else "the number of classes is unknown"
            raise SizeError(
                "Background", problem, fix="give the index of the class that means no object, if there is one"
            )


def true_boxes(item: Item, placement: Placement | None) -> Labelled:
    """What a crop leaves of the labelled boxes."""
    truth: Objects = item.truth
    if placement is None:
        raise DataError(f"{item.name} has boxes, but it is not an image")
    corners = truth.in_pixels(item.name, *placement.source)
    corners = placement.clipped(corners) if placement.crops else corners
    kept = areas(corners) > 0 if placement.crops else slice(None)
    return Labelled(corners[kept], truth.classes[kept], truth.crowds[kept])


def _true_names(site: Site) -> tuple[str, ...]:
    lists = {id(truth.names): truth.names for truth in truths_of(site, Objects)}.values()
    longest: tuple[str, ...] = max(lists, key=len, default=())
    if any(names != longest[: len(names)] for names in lists):
        raise SectionError("", "the database's sections have different classes", fix="give them the same ones")
    return longest


class _BoxAccumulator:
    def __init__(self, target: Boxes, site: Site) -> None:
        self._target, self._site, self._head = target, site, target.head(site)
        self._names, self._places = target.class_map(site, self._head)
        self._agreement, self._overlap, self._gallery = Ratio(), Mean(), Gallery()
        self._clearly_lost = self._new = self._clearly_new = self._broken = 0
        self._truths: list[Labelled] = []
        self._found: tuple[list[Detections], list[Detections]] = [], []

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        target, placement = self._target, placement_of(self._site, item)
        if error := target.misreading(self._head, expected):
            problem = error.problems[0]
            raise ModelError(f"[{self._site.section}] on {item.name}: {problem.message}", fix=problem.fix)
        truth = true_boxes(item, placement) if isinstance(item.truth, Objects) else None
        least = min(max(target.threshold - _NEAR, target.threshold / 4), target.map_threshold if truth else 1)
        decoded = [target.decode(self._head, each, placement, least) for each in (expected, actual)]
        self._broken += decoded[1] is None
        before, after = (each or Found(_NO_BOXES, _NO_BOXES) for each in decoded)
        self._compare(item, before, after, placement, truth)
        if truth:
            self._truths.append(truth)
            for kept, found in zip(self._found, (before, after), strict=True):
                kept.append(self._in_the_datas_classes(found.boxes.above(target.map_threshold)))

    def result(self) -> Json:
        result = (
            precisions(self._truths, *self._found) if self._truths else {"float": {}, "export": {}, "comparison": {}}
        )
        count, kept, overlap = int(self._agreement.bottom), int(self._agreement.top), self._overlap.value()
        result["float"]["boxes"], result["export"]["boxes"] = count, kept + self._new
        result["comparison"] |= {
            "agreement": self._agreement.percent(),
            "agreement_ci": self._agreement.percent_interval(),
            "clear_agreement": percent(count - self._clearly_lost, count),
            "lost_boxes": count - kept,
            "new_boxes": self._new,
            "clearly_new_boxes": self._clearly_new,
            "overlap": overlap and 100 * overlap,
            "broken_samples": self._broken,
        }
        summary = {"labelled_images": len(self._truths), "threshold": self._target.threshold}
        return summary | {"unread_columns": self._head.unread, "pictures": self._gallery.pictures()} | result

    def _compare(
        self, item: Item, before: Found, after: Found, where: Placement | None, truth: Labelled | None
    ) -> None:
        was, now = (each.boxes.above(self._target.threshold) for each in (before, after))
        kept, old, overlaps = pair(was, now)
        self._agreement.add(int(kept.sum()), len(was))
        for overlap in overlaps:
            self._overlap.add(overlap)
        self._new += int((~old).sum())
        self._clearly_lost += self._unexplained(was.take(~kept), after.candidates)
        self._clearly_new += self._unexplained(now.take(~old), before.candidates)
        if where and (len(was) or len(now)):
            rank = (float((~kept).sum() + (~old).sum()), float((1 - overlaps).sum()))
            self._gallery.offer(rank, lambda: self._picture(item, where, truth, (was, kept), (now, old)))

    def _unexplained(self, boxes: Detections, candidates: Detections) -> int:
        """How many of the boxes that only one model has are not nearly there in the other."""
        near = (boxes.overlaps(candidates) >= SAME_BOX_IOU) & (candidates.scores > boxes.scores[:, None] - _NEAR)
        # A model that suppresses by itself shows nothing of what fell just short.
        unseen = self._head.names_classes & (boxes.scores < self._target.threshold + _NEAR / 2)
        return int((~near.any(axis=1) & ~unseen).sum())

    def _in_the_datas_classes(self, boxes: Detections) -> Detections:
        if self._places is None:
            return boxes
        boxes = boxes.take(boxes.classes < len(self._places))
        boxes = replace(boxes, classes=self._places[boxes.classes])
        return boxes.take(boxes.classes >= 0)

    def _picture(self, item: Item, where: Placement, truth: Labelled | None, *sides: tuple[Detections, Array]) -> Json:
        """Corners are in shares of the image."""

        def shares(corners: Array) -> list[list[float]]:
            return list((corners / np.tile(where.source, 2)).round(4).tolist())

        def drawn(boxes: Detections, paired: Array) -> list[Json]:
            names = [self._names[each] if each < len(self._names) else f"class {each}" for each in boxes.classes]
            rows = zip(shares(boxes.corners), names, boxes.scores, paired, strict=True)
            listed = [{"box": box, "class": name, "score": score, "paired": both} for box, name, score, both in rows]
            return sorted(listed, key=lambda each: bool(each["paired"]))[:_MOST_DRAWN]

        (was, kept), (now, old) = sides
        true = shares(truth.corners[~truth.crowds])[:_MOST_DRAWN] if truth else []
        boxes = {"float": drawn(was, kept), "export": drawn(now, old), "truth": true}
        caption = f"{kept.sum()} of float's {len(was)} found again, {(~old).sum()} new"
        return {"name": item.name, "size": where.source, "caption": caption, "boxes": boxes}
