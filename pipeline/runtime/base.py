"""What it takes to run a model."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from pipeline.recipe.spec import Array

Tensors: TypeAlias = dict[str, Array]
"""One sample's inputs or outputs by name, in the model's own shapes, with a batch axis of 1 where it has one."""


class Runner(Protocol):
    """A float model or a loaded export."""

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        """The outputs for each sample. Safe to call from several threads."""
