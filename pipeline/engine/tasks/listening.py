"""Runs an export from the audio itself where it has steps of its own, so that its score includes them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pipeline.model.chain.links import Chain
from pipeline.model.streaming.stream import Framing, Stream
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Runner, Tensors


def run_as_shipped(
    stream: Stream | Chain, runner: Runner, feeds: Sequence[Tensors], audio: Iterable[tuple[Array, int] | None]
) -> list[Tensors]:
    """The outputs for whole samples. `audio` is theirs, and is read only if the export can take it."""
    front_end = runner.front_end()
    heard = [each for each in audio if each] if front_end else []
    if not (front_end and heard) or isinstance(stream, Chain):
        return stream.runner(runner).run(feeds)
    made = [front_end(*each) for each in heard]
    if not stream.framing:
        return stream.runner(runner).run([{name: rows[0] for name, rows in each.items()} for each in made])
    recordings = [{name: rows.swapaxes(0, 1) for name, rows in each.items()} for each in made]
    return replace(stream, framing=Framing(stacked=True)).runner(runner).run(recordings)
