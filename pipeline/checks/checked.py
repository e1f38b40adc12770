"""A recipe that has passed its check: all that a run needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.recipe.sections.registry import Role

if TYPE_CHECKING:
    from pipeline.backends.base import Context, Exporter
    from pipeline.data.stimuli import Stimuli
    from pipeline.model.cells.binding import Binding
    from pipeline.model.chain.links import Chain
    from pipeline.model.network import Network
    from pipeline.model.streaming.stream import Stream
    from pipeline.qgraph.backend import Backend
    from pipeline.quant.settings import Calibration, Override, Quantization
    from pipeline.recipe.graph import Graph, Node
    from pipeline.recipe.load import Recipe
    from pipeline.recipe.spec import Array, Step
    from pipeline.runtime.base import Tensors
    from pipeline.targets.base import Bound
    from pipeline.targets.metrics import Metrics
    from pipeline.verify.sections import Verify


@dataclass(frozen=True)
class Checked:
    recipe: Recipe
    stimuli: Stimuli
    network: Network
    model_hashes: Mapping[str, str]
    """By section, the SHA-256 of the very bytes that each model was read from."""
    stream: Stream | Chain
    """How the network is fed. For a model that does not stream, it passes samples through."""
    inputs: tuple[Binding, ...]
    """Which of a stimulus's arrays goes to which model input."""
    targets: tuple[Bound, ...]
    metrics: Metrics
    """The outputs, Targets and budgets that an export is judged by."""
    exports: Mapping[str, Node[Exporter]]
    """By folder name: `c` for `[export.c]`."""
    verifies: Mapping[str, Node[Verify]]
    """By NAME, likewise."""
    calibration: Calibration
    quantization: Quantization
    overrides: tuple[Override, ...]
    backends: Mapping[str, Backend]
    """By export."""
    context: Context
    """For the exporters, without examples."""
    steps: tuple[Step, ...]
    """From the file to each Target."""

    @property
    def graph(self) -> Graph:
        return self.recipe.graph

    @property
    def private(self) -> bool:
        """Whether no sample may be written to the results."""
        return any(node.config.private for node in self.graph.of(Role.DATABASE))

    def feeds(self, arrays: Sequence[Array]) -> Tensors:
        """A stimulus from `Stimuli.load` as the model's data inputs; for a streaming model, a whole recording."""
        return {feed.name: feed.tensor(arrays) for feed in self.inputs}
