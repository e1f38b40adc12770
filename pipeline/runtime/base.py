"""What it takes to run a model."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeAlias

from pipeline.recipe.spec import Array

Tensors: TypeAlias = dict[str, Array]
"""One sample's inputs or outputs by name, in the model's own shapes, with a batch axis of 1 where it has one."""
AudioChain: TypeAlias = Callable[[Array, int, Tensors], Tensors | None]
"""From mono samples in -1..1, their rate and the float results, to the same results; None if it lacks one."""


class NodeTime(NamedTuple):
    name: str
    operator: str
    """The runtime's own kernel, which may stand for several of the model's nodes."""
    seconds: float


class Runner:
    """A model that some runtime has loaded, in this process or in a child. Only `run` has no default."""

    runtime = ""
    """The runtime's name and version."""
    stand_in = False
    """Whether it only imitates the runtime that the model is meant for, so that its speed says nothing."""

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        """The outputs for each sample. Safe to call from several threads."""
        raise NotImplementedError

    def time(self, sample: Tensors, repeats: int) -> Sequence[float]:
        """The seconds that each inference takes. A child process times itself, so that feeding it does not count."""
        return time_calls(lambda: self.run([sample]), repeats)

    def profile(self, sample: Tensors) -> list[NodeTime]:
        """Where an inference's time goes, if the runtime can tell."""
        return []

    def front_end(self) -> Callable[[Array, int], Tensors] | None:
        """An export's own way from mono samples in -1..1 and their rate to its inputs, an inference a row."""
        return None

    def audio_chain(self) -> AudioChain | None:
        """An export's own steps and networks together, where it has them."""
        return None

    def close(self) -> None:
        """Ends any process, and removes any file, that it holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def time_calls(call: Callable[[], object], repeats: int) -> list[float]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds
