"""What detector and keyword Targets share: one score for each frame, and the truth about when things happen."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt

from pipeline.recipe.sections.registry import keys
from pipeline.recipe.spec import Array
from pipeline.support.errors import DataError, ModelError, SectionError, SizeError, did_you_mean
from pipeline.targets.base import Item, Site, Target
from pipeline.targets.truth.annotations import EXTENSIONS, Event, read_events
from pipeline.targets.truth.mapping import listing, plain
from pipeline.targets.truth.paired import PairedFiles, window_seconds

_OVERRUN_SECONDS = 1.0
_MOST_SCORES_A_FRAME = 1024
"""Beside another long axis, more than these are a detector's anchors."""


@keys
class Clocked(Target):
    """Decisions frame by frame, held to annotated events."""

    threshold: Annotated[float, Field(allow_inf_nan=False)] = 0.5
    """A score above this is a detection."""
    annotations: Path | None = None
    """A folder with a file for each recording, of the same stem and the extension txt, csv, tsv or lab. Each line
    is `start end [label]` in seconds; an empty file means that nothing happens. Or one table for all, with
    DCASE's columns `filename onset offset event_label`."""
    frame_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The time from one score to the next. Unset: for a streaming model, what its Hop and the steps before it give."""

    def period(self, site: Site) -> float | None:
        if self.frame_seconds or not (site.framing and site.sample_rate) or site.framing.stacked:
            return self.frame_seconds or site.frame_seconds
        return site.framing.hop / site.sample_rate

    def times(self, site: Site, count: int, within: float) -> Array:
        """For each score, the second at which its frame is `within` of the way through: 0.5 is the middle."""
        framing, (start, end) = site.framing, site.overhang
        hops = framing.length / framing.hop if framing and self._one_a_frame(site) else 1
        return (np.arange(count) + within * hops) * (self.period(site) or 1.0) + start + within * (end - start)

    def _one_a_frame(self, site: Site) -> bool:
        """Whether an inference gives one decision, and not a series of them."""
        raise NotImplementedError

    def _files(self) -> PairedFiles:
        assert self.annotations
        return PairedFiles("Annotations", self.annotations, EXTENSIONS, may_be_shared=True)

    def _annotated_labels(self, site: Site) -> tuple[list[str], list[SectionError]]:
        known: set[str] = set()
        errors = self._files().check(site, lambda *paths: known.update(event.label for event in read_events(*paths)))
        return sorted(known), errors

    def _clock_errors(self, site: Site) -> list[SectionError]:
        if self.annotations and site.shifted_by:
            problem = f"[{site.shifted_by}] moves the sound in time, so the annotations would not line up with it"
            fix = "remove that step; for one length, use FixLengthTransformation with Align=Start"
            return [SectionError("Annotations", problem, fix=fix)]
        problem = "the time between scores is unknown: it is worked out only where audio is streamed"
        fix = "set FrameSeconds: for features 10 ms apart, of which the model takes two at a time, it is 0.02"
        return [SectionError("FrameSeconds", problem, fix=fix)] if self.period(site) is None else []

    def annotated(self, item: Item, duration: float) -> list[Event]:
        """The item's events, for scores that last `duration` seconds."""
        path = self._files().find(item)
        events = read_events(path, item.path)
        if window := window_seconds(item):
            shifted = (Event(event.start - window[0], event.end - window[0], event.label) for event in events)
            events = [event for event in shifted if event.end > 0 and event.start < window[1]]
        if late := [event for event in events if event.start > duration + _OVERRUN_SECONDS]:
            problem = f"{path} has an event at {late[0].start:g} s, but the scores of {item.name} last {duration:g} s"
            raise DataError(problem, fix="give times in seconds, and check FrameSeconds and any cropping")
        return events


@keys
class Timeline(Clocked):
    index: NonNegativeInt | None = None
    """Which entry of the tensor's last axis is the score, where there are several."""
    positive: tuple[str, ...] = ()
    """The labels to detect. With Annotations these are event labels, and unset means all. Without, they are the
    database's labels, and cover whole recordings."""

    @property
    def has_truth(self) -> bool:
        return bool(self.annotations or self.positive)

    def check(self, site: Site) -> list[SectionError]:
        errors = list(self._size_errors(site))
        if self.annotations:
            known, unread = self._annotated_labels(site)
            errors += unread or (unknown_labels(self.positive, known) if site.items else [])
        else:
            errors += unknown_labels(self.positive, [plain(label) for label in site.labels])
        return errors + (self._clock_errors(site) if self._needs_clock() else [])

    def scores(self, site: Site, tensor: Array) -> Array:
        if self.index is None:
            return tensor.astype(np.float64).ravel()
        if self.index >= tensor.shape[-1]:
            raise ModelError(f"[{site.section}] Index={self.index} is beyond the {tensor.shape[-1]} scores")
        return tensor[..., self.index].astype(np.float64).ravel()

    def events(self, site: Site, item: Item, count: int) -> list[Event]:
        """What should be detected in a recording of `count` scores."""
        wanted = {plain(label) for label in self.positive}
        if not self.annotations:
            return [Event(0, math.inf)] if item.label >= 0 and plain(site.labels[item.label]) in wanted else []
        events = self.annotated(item, self.times(site, count, within=1).max(initial=0))
        return [event for event in events if not wanted or plain(event.label) in wanted]

    def _one_a_frame(self, site: Site) -> bool:
        return self.index is not None or site.spec.shape[-1:] in ((), (1,))

    def _needs_clock(self) -> bool:
        return self.annotations is not None

    def _size_errors(self, site: Site) -> Iterator[SectionError]:
        shape, tensor = site.spec.shape, site.described
        last = shape[-1] if shape else None
        if errors := self._meaningless(site):
            yield from errors
            return
        if self.index is None and last and last > 1 and not self.frame_seconds:
            fix = "set Index to the one to detect, or FrameSeconds if they follow each other in time"
            yield SizeError("Index", f"{tensor} holds {last} scores", fix=fix)
        if self.index is not None and last and self.index >= last:
            yield SizeError("Index", f"{tensor} has no score {self.index}", fix=f"use an Index from 0 to {last - 1}")

    def _meaningless(self, site: Site) -> list[SectionError]:
        """The scores must be one series in time: a tensor has that axis at most, and the one that Index picks from."""
        shape = site.spec.shape
        long = [axis for axis in range(min(1 - len(shape), -1), 0) if shape and shape[axis] != 1]
        series = [axis for axis in long if axis != -1]
        if len(long) > 1 and (errors := site.mixed_kinds()):
            return errors
        last = (shape[-1] or 1) if shape else 1
        across_channels = len(long) > 1 and site.channel_axis in series
        flattened = len(long) > 1 and self.index is None and self.frame_seconds
        if len(series) < 2 and not (across_channels or flattened or (series and last > _MOST_SCORES_A_FRAME)):
            return []
        problem = f"{site.described} is not one score, or one vector of scores, for each frame"
        fix = "put the Target on a tensor of (frames, scores), or remove it: MinSqnr judges any output"
        return [SizeError("", problem, fix=fix)]


def unknown_labels(positive: Sequence[str], known: list[str]) -> list[SectionError]:
    notes = [f"the labels are {listing(known)}"] if any(known) else ["the data has no labels"]
    unknown = (label for label in positive if plain(label) not in known)
    return [
        SectionError("Positive", f"nothing is labelled {x}", notes=notes, fix=did_you_mean(x, known)) for x in unknown
    ]
