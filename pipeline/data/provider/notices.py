"""What is legal but probably not meant in the way files meet their transformations."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.data.items import Header, Item, Kind
from pipeline.data.provider.chain import Chain, Traced
from pipeline.data.provider.decoding import Decoder
from pipeline.data.survey import some
from pipeline.recipe.graph import Node
from pipeline.recipe.spec import Spec
from pipeline.support.errors import Problem, RecipeError

log = logging.getLogger(__name__)

Headers = Mapping[Header, Sequence[Item]]
Trails = Mapping[Header, Sequence[Traced]]
_IMAGE_CHANNELS = {1: "grey", 3: "BGR", 4: "BGRA"}


def resamples(chain: Chain) -> bool:
    return any("resampl" in link.config.TYPE.lower() for link in chain.links)


def mixed_rates(database: Node[Any], headers: Headers, chain: Chain) -> list[Problem]:
    by_rate = _names(headers, lambda header: header.specs[0].sample_rate)
    if len(by_rate) < 2 or resamples(chain):
        return []
    rates = sorted(by_rate, key=lambda rate: -len(by_rate[rate]))
    notes = [f"{rate:g} Hz: {some(by_rate[rate], 3 if rate == rates[0] else 10)}" for rate in rates]
    fix = f"add a first transformation with Type=ResampleTransformation and SampleRate={rates[0]:g}"
    return [database.problem("DataPath", "the files have different sample rates", notes=notes, fix=fix)]


def of_decoding(headers: Headers, sources: Mapping[Header, Spec], decoder: Decoder) -> None:
    for change, names in _names(headers, lambda header: _channel_change(header, sources[header])).items():
        log.warning("%s: %s", change, some(names))
    for dtype, names in _names(headers, lambda header: _other_depth(header, decoder)).items():
        log.warning("%s images are scaled to the others' type, %s: %s", dtype, decoder.image_dtype, some(names))
        if decoder.image_dtype == "uint16":
            log.warning("every image now reaches the transformations as 0..65535, so dividing by 255 is not enough")
    scales = _names(headers, lambda header: header.kind is Kind.AUDIO and header.full_scale)
    if decoder.integer_audio and len(scales) > 1:
        ranges = "; ".join(f"{scale:.0f} for {some(names, 1)}" for scale, names in scales.items())
        log.warning("SampleRange=Integer gives the files different full scales: %s", ranges)


def of_steps(headers: Headers, trails: Trails, range_stated: bool) -> None:
    """Each step's own notices, for the commonest files. Raises RecipeError for a division meant for raw samples."""
    commonest = sorted(trails, key=lambda header: -len(headers[header]))[:1]
    for header in commonest:
        for step in trails[header]:
            for notice in step.link.config.notices(step.before):
                log.warning("%s: [%s] %s", step.link.place(), step.link.name, notice)
        if header.kind is Kind.AUDIO and not range_stated:
            _refuse_second_scaling(trails[header])


def _refuse_second_scaling(trail: Sequence[Traced]) -> None:
    gain = 1.0
    for step in trail:
        if step.link.config.TYPE != "RangeAffineTransformation":
            continue
        shape = (1, 2, step.before.shape[2] or 1)
        probe = np.broadcast_to(np.array([0, 2**20], np.float32)[:, None], shape).copy()
        with np.errstate(all="ignore"):
            result = step.link.config.apply(probe, Spec(shape, layout="HWC"))
            gain *= float(np.abs(result[0, 1] - result[0, 0]).max()) / 2**20
        # Features such as decibels are often divided by 100, but never by 30,000.
        if 0 < gain < (1 / 126 if step.before.sample_rate else 1 / 30_000):
            message = f"this divides the audio by {1 / gain:.0f}, but it is read as -1..1 already"
            fix = "remove the step, or set SampleRange=Integer in [sp] for raw sample values (Unit if you mean it)"
            raise RecipeError(step.link.problem("FirstValue", message, fix=fix))


def _channel_change(header: Header, source: Spec) -> str:
    before, after = header.specs[0].shape[-1:], source.shape[2]
    if header.kind not in (Kind.AUDIO, Kind.IMAGE) or before == (after,):
        return ""
    if header.kind is Kind.AUDIO:
        return f"{'stereo' if before == (2,) else 'multi-channel'} audio is averaged to the one declared channel"
    return f"{_IMAGE_CHANNELS.get(before[0] or 0, 'other')} images are converted to {_IMAGE_CHANNELS[after or 1]}"


def _other_depth(header: Header, decoder: Decoder) -> str:
    dtype = header.specs[0].dtype
    return dtype if header.kind is Kind.IMAGE and decoder.image_dtype not in (None, dtype) else ""


def _names(headers: Headers, trait: Callable[[Header], Any]) -> dict[Any, list[str]]:
    """Items' names by a trait of their header, without those that lack it."""
    found: dict[Any, list[str]] = {}
    for header, items in headers.items():
        if value := trait(header):
            found.setdefault(value, []).extend(item.name for item in items)
    return found
