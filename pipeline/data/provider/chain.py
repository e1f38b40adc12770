"""The order in which transformation sections run, and what they do to a spec and to a frame."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.data.items import MAX_DECODED_BYTES, Split, decoded_bytes
from pipeline.data.placement import Placement
from pipeline.data.transformation import ApplyTo, Transformation
from pipeline.recipe.graph import Node
from pipeline.recipe.spec import Array, Spec, format_shape
from pipeline.support.errors import Problem, QuantiniError, RecipeError, SectionError, SizeError

Link = Node[Transformation]

_CATEGORY = re.compile(r"[^.]*\.(?P<scope>Channels|Channel|)(?P<late>OnTheFly|)Transformation", re.IGNORECASE)
REACH = {
    ApplyTo.ALL: (Split.LEARN, Split.VALIDATION, Split.TEST),
    ApplyTo.LEARN_ONLY: (Split.LEARN,),
    ApplyTo.VALIDATION_ONLY: (Split.VALIDATION,),
    ApplyTo.TEST_ONLY: (Split.TEST,),
    ApplyTo.NO_LEARN: (Split.VALIDATION, Split.TEST),
    ApplyTo.NO_VALIDATION: (Split.LEARN, Split.TEST),
    ApplyTo.NO_TEST: (Split.LEARN, Split.VALIDATION),
}


@dataclass(frozen=True)
class Traced:
    """A step, with what goes in and what comes out."""

    link: Link
    before: Spec
    after: Spec


class StepError(Exception):
    """A step cannot take its input. `trail` holds the steps that led to it."""

    def __init__(self, link: Link, cause: SectionError, spec: Spec) -> None:
        super().__init__(link.name)
        self.link, self.cause, self.spec = link, cause, spec
        self.trail: Sequence[Traced] = ()


@dataclass(frozen=True)
class Chain:
    """One set's steps: those on the whole stimulus, then each opened channel's on a copy of the result."""

    whole: tuple[Link, ...] = ()
    channels: tuple[tuple[Link, ...], ...] = ()

    @property
    def links(self) -> tuple[Link, ...]:
        return (*self.whole, *(link for channel in self.channels for link in channel))

    def trace(self, source: Spec) -> tuple[list[Traced], Spec]:
        """Every step's specs, and the final frame's. Raises StepError."""
        trail: list[Traced] = []
        try:
            spec = _trace(self.whole, source, trail)
            planes = [_trace(channel, spec, trail) for channel in self.channels]
            return trail, self._stack(planes) if planes else spec
        except StepError as error:
            error.trail = trail
            raise

    def run(self, frame: Array, spec: Spec) -> list[Array]:
        """The transformed frame, or one plane for each opened channel. Raises StepError."""
        frame, spec = _run(self.whole, frame, spec)
        planes = [_run(channel, frame, spec) for channel in self.channels]
        if not planes:
            return [frame]
        self._stack([plane_spec for _, plane_spec in planes])
        return [plane for plane, _ in planes]

    def place(self, spec: Spec, read: Callable[[], Array]) -> Placement:
        """Where a frame's pixels end up. It is read only if a step's size depends on its values. Raises StepError."""
        links = (*self.whole, *(self.channels[0] if self.channels else ()))
        by_content = any(None in each.after.shape[:2] for each in self.trace(spec)[0])
        frame = read() if by_content else _hollow(spec)
        placement = Placement.unchanged(frame.shape[1], frame.shape[0])
        for link in links:
            move = link.config.move(frame, spec)
            if move is None:
                fix = "use steps that resize, pad, crop or flip; a plug-in can define `move`"
                raise StepError(link, SectionError("", "boxes and masks cannot follow this step", fix=fix), spec)
            if by_content:
                frame, spec = _run([link], frame, spec)
            else:
                frame = _hollow(spec := link.config.output_spec(spec))
            placement = placement.after(move, frame.shape[1], frame.shape[0])
        return placement

    def _stack(self, planes: Sequence[Spec]) -> Spec:
        for number, (channel, plane) in enumerate(zip(self.channels, planes, strict=True)):
            last = channel[-1] if channel else self.links[-1]
            if plane.shape[2] not in (1, None):
                message = f"channel {number} ends with {plane.shape[2]} planes, but an opened channel must be one"
                raise StepError(
                    last, SizeError("", message, fix="end it with a ChannelExtractionTransformation"), plane
                )
            if None not in (*plane.shape, *planes[0].shape) and plane.shape != planes[0].shape:
                sizes = f"{format_shape(plane.shape)}, but channel 0 as {format_shape(planes[0].shape)}"
                error = SizeError("", f"channel {number} ends as {sizes}", fix="give every channel the same size")
                raise StepError(last, error, plane)
        return replace(planes[0], shape=(*planes[0].shape[:2], len(planes)))


def arrange(nodes: Sequence[Node[Any]]) -> dict[Split, Chain]:
    """Each set's chain. Augmentation is never run, so a Learn set that has any is read as Test is."""
    problems: list[Problem] = []
    for node in nodes:
        try:
            problems += _misplaced(node)
        except QuantiniError as error:
            problems += error.problems
    if problems:
        raise RecipeError(*dict.fromkeys(problems))
    channels = _channels(nodes)
    whole = _in_stage_order([node for node in nodes if not _category(node)[0]])
    chains = {split: Chain(_for(whole, split), tuple(_for(each, split) for each in channels)) for split in Split}
    for split, chain in chains.items():
        if not any(chain.channels):
            chains[split] = Chain(chain.whole)
    if any(node.config.training_only for node in nodes):
        chains[Split.LEARN] = chains[Split.TEST]
    return chains


def _misplaced(node: Link) -> list[Problem]:
    config = node.config
    if not _CATEGORY.match(node.name):
        fix = "start the name with sp.Transformation, sp.OnTheFlyTransformation or sp.ChannelTransformation"
        return [node.problem("", "the name gives no category of transformation", fix=fix)]
    if config.input:
        fix = f"remove Input, or give the section a name that does not start with {node.name.partition('.')[0]}."
        return [node.problem("Input", "the provider's own steps run in file order, and take no Input", fix=fix)]
    if config.training_only and config.apply_to is not ApplyTo.LEARN_ONLY:
        message = f"this {config.TYPE} is for training, and is never run here, but it would act on Validation or Test"
        return [node.problem("ApplyTo", message, fix="set ApplyTo=LearnOnly, or remove the section")]
    if config.channel is not None and _category(node)[0] != "channel":
        return [node.problem("Channel", "only a ChannelTransformation section takes Channel", fix="remove the key")]
    return []


def _channels(nodes: Sequence[Link]) -> list[list[Link]]:
    channels: list[list[Link]] = []
    for node in nodes:
        scope, number = _category(node)[0], node.config.channel
        if scope == "channels":
            for channel in channels:
                channel.append(node)
        elif scope == "channel" and number is None:
            channels.append([node])
        elif scope == "channel" and number is not None:
            if not 0 <= number < len(channels):
                message = f"there is no channel {number}: {len(channels)} have been opened above this section"
                raise RecipeError(node.problem("Channel", message, fix="count from 0, or remove Channel to open one"))
            channels[number].append(node)
    return [_in_stage_order(channel) for channel in channels]


def _category(node: Link) -> tuple[str, bool]:
    match = _CATEGORY.match(node.name)
    assert match
    return match["scope"].lower(), bool(match["late"])


def _in_stage_order(links: Sequence[Link]) -> list[Link]:
    return sorted(links, key=lambda link: _category(link)[1])


def _for(links: Sequence[Link], split: Split) -> tuple[Link, ...]:
    return tuple(link for link in links if split in REACH[link.config.apply_to])


def _trace(links: Sequence[Link], spec: Spec, trail: list[Traced]) -> Spec:
    for link in links:
        try:
            after = link.config.output_spec(spec)
            if decoded_bytes(after) > MAX_DECODED_BYTES:
                message = f"the result, {after}, is above the limit of {MAX_DECODED_BYTES:,} bytes a stimulus"
                raise SizeError("", message, fix="check the section's sizes")
        except SectionError as error:
            raise StepError(link, error, spec) from error
        trail.append(Traced(link, spec, after))
        spec = after
    return spec


def _hollow(spec: Spec) -> Array:
    return np.broadcast_to(np.zeros((), spec.dtype), [size or 1 for size in spec.shape])


def _run(links: Sequence[Link], frame: Array, spec: Spec) -> tuple[Array, Spec]:
    for link in links:
        try:
            after = link.config.output_spec(spec)
            frame = np.atleast_3d(link.config.apply(frame, spec))
        except SectionError as error:
            raise StepError(link, error, spec) from error
        except Exception as error:  # Libraries and plug-ins raise their own kinds; the user needs the step and file.
            reason = error.problems[0].message if isinstance(error, QuantiniError) else repr(error)
            raise StepError(link, SectionError("", f"the step failed: {reason}"), spec) from error
        if after.shape != frame.shape or after.dtype != frame.dtype:
            after = replace(after, shape=frame.shape, dtype=frame.dtype.name)
        spec = after
    return frame, spec
