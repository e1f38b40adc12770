"""The Target of a model that gives a class to every pixel."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from pipeline.data.databases.vision.truth import Mask, require_proportions
from pipeline.data.placement import Placement
from pipeline.recipe.sections.registry import section
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.support.errors import DataError, ModelError, SectionError, SizeError
from pipeline.targets.base import Accumulator, Item, Json, Site, Target
from pipeline.targets.floor import LEAST_AGREEMENT, in_decibels, points_lost
from pipeline.targets.measures.statistics import Ratio, percent
from pipeline.targets.metric import AGREEMENT, Metric
from pipeline.targets.vision.common import Gallery, first_fault, placement_of, truths_of
from pipeline.targets.vision.maps import ClassMap, grid_over
from pipeline.targets.vision.overlaps import MOST_CLASSES, Overlaps, jackknife

Percent: TypeAlias = Annotated[float, Field(ge=0, le=100)]

_CHECKED_MASKS = 20
_NEAR_TIE = 0.025
"""Two classes are nearly tied if float's scores for them differ by less than this share of the scores' range."""
_ENOUGH_PIXELS = 200
"""With fewer outside the commonest class, the SQNR says more about an export than its masks do."""
_LARGE_CLASS = 0.05
_PICTURE_SIDE = 320


@section("TargetMask")
class Masks(Target):
    """Score a segmenter by its masks: their mean IoU with float's and, given label images, with those."""

    STEERS = True

    threshold: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """For a map of one channel: a pixel above this is of class 1. Unset: 0.5 for probabilities, and 0 for logits."""
    min_agreement: Percent | None = None
    """A budget: the least mean IoU with float's masks, in percent. It needs no labels."""
    min_miou: Percent | None = None
    """A budget: the export's least mean IoU with the labels, in percent."""
    max_miou_drop: Percent | None = None
    """A budget: the most points of mean IoU that may be lost."""

    def metrics(self) -> Sequence[Metric]:
        return (
            Metric("miou", "mIoU", "%", 1, "higher", "MinMiou", "MaxMiouDrop"),
            Metric("pixel_accuracy", "pixel accuracy", "%", 2),
            replace(AGREEMENT, label="mIoU with float", decimals=1, compared=True),
            Metric("pixel_agreement", "pixels as in float", "%", 2),
        )

    def check(self, site: Site) -> list[SectionError]:
        if errors := site.mixed_kinds():
            return errors
        try:
            classes = _class_count(site)
        except SectionError as error:
            return [error]
        if self.threshold is not None and _channel_axis(site) is not None:
            return [SectionError("Threshold", f"{site.described} has a channel for each class", fix="remove the key")]
        if labelled := [item for item in site.items if isinstance(item.truth, Mask)]:
            sampled = labelled[:: -(-len(labelled) // _CHECKED_MASKS)]
            return first_fault(lambda item: _true_classes(item, site.placement(item), classes), sampled)
        needy = [key for key in self.budgets() if key != "MinAgreement" and site.items]
        fix = "use a Mask_Database, or set MinAgreement instead"
        return [SectionError(key, f"{key} needs label images", fix=fix) for key in needy]

    def accumulator(self, site: Site) -> Accumulator:
        return _MaskAccumulator(self, site)

    def symptoms(self, result: Json) -> list[str] | None:
        pair = result["comparison"]
        found = points_lost("mIoU", pair["miou_drop"], pair.get("miou_drop_error"))
        if pair["broken_samples"]:
            found.append(f"is not finite, or has the wrong size, for {pair['broken_samples']} samples")
        if pair["clear_agreement"] is None:
            return found or None
        if pair["clear_agreement"] < LEAST_AGREEMENT:
            found.append(f"overlaps float's masks by only {pair['clear_agreement']:.1f}% outside the commonest class")
        elif pair["lost_classes"]:
            found.append(f"overlaps float's masks by less than half for {', '.join(pair['lost_classes'])}")
        return found

    def like_sqnr(self, result: Json) -> float | None:
        pair = result["comparison"]
        if pair["clear_agreement"] is None:
            return None
        agreement = min(pair["clear_agreement"], LEAST_AGREEMENT - 1 if pair["lost_classes"] else 100)
        return in_decibels(agreement, pair["miou_drop"], pair.get("miou_drop_error"))

    def doubts(self, result: Json) -> list[str]:
        fix = "\n  fix: compare the steps that `quantini check` shows with the training code"
        own = result["float"]
        if own.get("miou") is not None and len(own["iou"]) > 1 and own["miou"] < 100 / len(own["iou"]) / 2:
            return [
                f"the float model has an mIoU of only {own['miou']:.1f}%{fix}, and the masks' Values with its classes"
            ]
        if result["comparison"]["clear_agreement"] is None:
            return [f"the float model gives nearly every pixel one class{fix}"]
        return []


def _channel_axis(site: Site) -> int | None:
    """Among the three axes after the batch; None for a map of one channel."""
    shape = site.spec.shape
    if len(shape) < 4 or 1 in (shape[-3], shape[-1]):
        return None
    if site.channel_axis in (-3, -1):
        return site.channel_axis
    return -1 if (shape[-1] or np.inf) < (shape[-3] or np.inf) and shape[-1] != shape[-2] else -3


def _class_count(site: Site) -> int | None:
    shape, axis = site.spec.shape, _channel_axis(site)
    if not 2 <= len(shape) <= 4 or sum(size != 1 for size in shape) < 2:
        fix = "put the Target on a tensor of (classes, rows, columns), or of a class or a score for each pixel"
        raise SizeError("", f"{site.described} is not a map", fix=fix)
    if axis is None:
        return None if np.dtype(site.spec.dtype).kind in "iu" else 2
    return shape[axis]


def _true_classes(item: Item, placement: Placement | None, classes: int | None) -> Array:
    truth: Mask = item.truth
    if placement is None:
        raise DataError(f"{item.name} has a mask, but it is not an image")
    labels = truth.read()
    require_proportions(f"the mask {truth.path} has", (labels.shape[1], labels.shape[0]), placement.source)
    if labels.max() >= (classes or MOST_CLASSES):
        has = f"the model has {classes} classes" if classes else f"the limit is {MOST_CLASSES:,}"
        fix = "in [database], set Values to each class's pixel value, or IgnoreValue, or Threshold for soft edges"
        raise DataError(f"the mask {truth.path} holds class {labels.max()}, but {has}", fix=fix)
    return labels


class _MaskAccumulator:
    def __init__(self, target: Masks, site: Site) -> None:
        self._target, self._site = target, site
        self._names = next((truth.coding.names for truth in truths_of(site, Mask)), ())
        self._pair, self._clear, self._pixels, self._gallery = Overlaps(), Overlaps(), Ratio(), Gallery()
        self._sides = {"float": (Overlaps(), Ratio()), "export": (Overlaps(), Ratio())}
        self._broken = 0

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        wanted, got = expected[self._site.tensor], actual[self._site.tensor]
        if wanted.size != got.size or np.isnan(got).any():
            self._broken += 1
            got = np.zeros_like(wanted)
        before, after = self._maps(wanted, got.reshape(wanted.shape))
        placement = placement_of(self._site, item)
        changed = self._compare(*(each.within(placement) if placement else each for each in (before, after)))
        if isinstance(item.truth, Mask) and placement:
            self._score(_true_classes(item, placement, _class_count(self._site)), placement, before, after)
        if placement:
            self._gallery.offer((changed,), lambda: self._picture(item, placement, changed, before, after))

    def result(self) -> Json:
        comparison = {
            "agreement": self._pair.mean(),
            "agreement_ci": self._pair.interval(),
            "iou": self._named(self._pair),
            "pixel_agreement": self._pixels.percent(),
            "broken_samples": self._broken,
        }
        result: Json = {"comparison": comparison | self._clear_figures(), "pictures": self._gallery.pictures()}
        (before, right), (after, _) = self._sides.values()
        if right.count:
            drops = before.without_each_group() - after.without_each_group()
            result["comparison"]["miou_drop_error"] = jackknife(drops)
            for side, (overlaps, hits) in self._sides.items():
                figures = {"miou": overlaps.mean(), "miou_ci": overlaps.interval(), "iou": self._named(overlaps)}
                result[side] = figures | {"pixel_accuracy": hits.percent()}
        return {"labelled_images": right.count} | result

    def _maps(self, wanted: Array, got: Array) -> tuple[ClassMap, ClassMap]:
        axis = _channel_axis(self._site)
        if axis is not None:
            planes = (np.moveaxis(each.reshape(each.shape[-3:]), axis, 0) for each in (wanted, got))
            before, after = (ClassMap(np.nan_to_num(each.astype(np.float32))) for each in planes)
            return before, after
        wanted, got = np.atleast_2d(wanted.squeeze(), got.squeeze())
        if self._target.threshold is None and (wanted.dtype.kind != "f" or _holds_classes(wanted)):
            if wanted.min() < 0 or wanted.max() >= MOST_CLASSES:
                problem = f"[{self._site.section}] {self._site.tensor} holds {wanted.min()} to {wanted.max()}"
                raise ModelError(f"{problem}, and not classes below {MOST_CLASSES:,}", fix="use the tensor of scores")
            before, after = (
                ClassMap(np.rint(each + 0.0).astype(int).clip(0, MOST_CLASSES - 1)) for each in (wanted, got)
            )
        else:
            level = self._threshold(wanted)
            before, after = (
                ClassMap(np.stack([np.full(each.shape, level, np.float32), np.nan_to_num(each)]))
                for each in (wanted, got)
            )
        return before, after

    def _threshold(self, wanted: Array) -> float:
        if self._target.threshold is not None:
            return self._target.threshold
        if probability := self._site.parts[0].probability:
            return probability.full_scale / 2
        return 0.5 if 0 <= wanted.min() <= wanted.max() <= 1 else 0.0

    def _compare(self, before: ClassMap, after: ClassMap) -> float:
        """Gives the percentage of pixels that changed."""
        was, now = before.classes(), after.classes()
        self._pair.add(was.ravel(), now.ravel())
        self._pixels.add(int((was == now).sum()), was.size)
        settled = now
        if (scores := before.values).ndim == 3:
            lead = scores.max(axis=0) - np.take_along_axis(scores, now[None], axis=0)[0]
            low, high = np.percentile(scores.ravel()[:: scores.size // 50_000 * 2 + 1], (0.1, 99.9))
            settled = np.where(lead < _NEAR_TIE * (high - low), was, now)
        self._clear.add(was.ravel(), settled.ravel())
        return 100 * float(np.mean(was != now))

    def _clear_figures(self) -> Json:
        """For the floor. A background would hide any loss, and a class of a few pixels would raise false alarms."""
        shared, either = self._clear.totals
        others = np.argsort(either, kind="stable")[:-1]
        total = either[others].sum()
        lost = others[(either[others] >= _LARGE_CLASS * total) & (shared[others] < either[others] / 2)]
        agreement = percent(shared[others].sum(), total) if total >= _ENOUGH_PIXELS else None
        return {"clear_agreement": agreement, "lost_classes": [self._name(int(each)) for each in lost]}

    def _score(self, labels: Array, placement: Placement, *maps: ClassMap) -> None:
        grid, visible = grid_over(placement, *labels.shape)
        labels = labels[np.ix_(*visible)]
        scored = labels >= 0
        for (overlaps, hits), each in zip(self._sides.values(), maps, strict=True):
            true, said = labels[scored], each.on(grid)[scored]
            overlaps.add(true, said)
            hits.add(int((true == said).sum()), true.size)

    def _name(self, index: int) -> str:
        return self._names[index] if index < len(self._names) else f"class {index}"

    def _named(self, overlaps: Overlaps) -> list[Json]:
        return [{"class": self._name(index), "iou": value} for index, value in overlaps.by_class().items()]

    def _picture(self, item: Item, placement: Placement, changed: float, *maps: ClassMap) -> Json:
        """Each mask is a PNG file of the whole image, whose values are 1 + the class, or 0 where a crop cut."""
        from PIL import Image

        columns, rows = (max(round(side * _PICTURE_SIDE / max(placement.source)), 1) for side in placement.source)
        (grid, visible), files, seen = grid_over(placement, rows, columns), {}, set()
        for side, each in zip(("float", "export"), maps, strict=True):
            classes = np.zeros((rows, columns), np.uint16)
            classes[np.ix_(*visible)] = each.on(grid) + 1
            seen |= {int(value) - 1 for value in np.unique(classes) if value}
            Image.fromarray(classes).save(file := io.BytesIO(), "PNG")
            files[side] = base64.b64encode(file.getvalue()).decode()
        names = [[index, self._name(index)] for index in sorted(seen)]
        caption = f"{changed:.2f}% of the pixels differ"
        return {"name": item.name, "size": placement.source, "caption": caption, "masks": files, "classes": names}


def _holds_classes(values: Array) -> bool:
    """Exporters often cast the chosen classes to float."""
    return bool(values.min() >= 0 and np.all(values == np.rint(values)))
