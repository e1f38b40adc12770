"""Runs an export from the audio itself where it has steps of its own, so that its score includes them."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pipeline.model.chain.links import Chain
from pipeline.model.streaming.stream import Framing, Stream
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Runner, Tensors

_WITHOUT_ITS_STEPS = (
    "the C export is scored with Python's steps around its networks, because its own do not start from these files "
    "or do not give all that the Targets read"
)

logger = logging.getLogger(__name__)


def run_as_shipped(
    stream: Stream | Chain,
    runner: Runner,
    feeds: Sequence[Tensors],
    audio: Iterable[tuple[Array, int] | None],
    expected: Sequence[Tensors],
) -> list[Tensors]:
    """The results for whole samples. `audio` is theirs, and is read only if the export can take it."""
    chain, front_end = runner.audio_chain(), runner.front_end()
    if not (chain or front_end):
        return stream.runner(runner).run(feeds)
    results = []
    for feed, heard, like in zip(feeds, audio, expected, strict=True):
        result = None
        if heard and chain:
            result = chain(*heard, like)
        elif heard and front_end:
            result = _after_front_end(stream, runner, front_end(*heard))
        if heard and isinstance(stream, Chain) and not (result and result.keys() >= like.keys()):
            logger.warning(_WITHOUT_ITS_STEPS)
            result = None
        results.append(result or stream.runner(runner).run([feed])[0])
    return results


def _after_front_end(stream: Stream | Chain, runner: Runner, inferences: Tensors) -> Tensors:
    """A chain has a front end only if it is a row of steps before one model."""
    own = stream.stages[0].stream if isinstance(stream, Chain) else stream
    if not own.framing:
        return own.runner(runner).run([{name: rows[0] for name, rows in inferences.items()}])[0]
    recording = {name: rows.swapaxes(0, 1) for name, rows in inferences.items()}
    return replace(own, framing=Framing(stacked=True)).runner(runner).run([recording])[0]
