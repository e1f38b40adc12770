"""One cell as a model of its own, before the cells are joined."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import onnx

from pipeline.ir.reading import tensor_names
from pipeline.model.cells.sections import OnnxCell
from pipeline.model.chain.signals import Inlet
from pipeline.model.load import load_model
from pipeline.model.signature import CannotRunError, TensorSizes, declared
from pipeline.model.streaming.check import frame_outputs
from pipeline.model.streaming.stream import Stream
from pipeline.recipe.graph import Node
from pipeline.recipe.spec import Spec
from pipeline.support.errors import ModelError, Problem, RecipeError, SectionError


@dataclass(frozen=True)
class Port:
    """A tensor of a cell, under the name that it has in that cell's own model."""

    cell: str
    tensor: str


@dataclass
class Piece:
    node: Node[Any]
    model: onnx.ModelProto
    stream: Stream
    inputs: dict[str, Spec]
    """For one inference. Open sizes are filled in as the cell is wired."""
    sources: dict[str, Port] = field(default_factory=dict)
    """The inputs that another cell's tensor feeds."""
    stage: str = ""
    """The cell that it runs with, in one inference: itself, or the first of those that it reads directly."""
    inlets: dict[str, Inlet] = field(default_factory=dict)
    """The inputs that the provider, a step or another stage feeds."""
    resized: bool = False
    sha256: str = ""

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def outputs(self) -> list[str]:
        """Without those that only carry state."""
        return self.stream.scored(value.name for value in self.model.graph.output)

    @cached_property
    def tensors(self) -> list[str]:
        return tensor_names(self.model.graph) if isinstance(self.node.config, OnnxCell) else self.outputs

    @cached_property
    def sizes(self) -> TensorSizes:
        """To be read once the cell is wired."""
        return TensorSizes(self.model, self.inputs, self.stream.constants)

    def specs(self, names: list[str], *, prove: bool = False) -> dict[str, Spec]:
        """Raises RecipeError if the model cannot run at the sizes that it is fed."""
        try:
            if self.stream.framing:
                probes = [name for name in names if name not in self.inputs]
                known = self.inputs | frame_outputs(replace(self.stream, inputs=self.inputs), self.model, probes)
                if all(name in known for name in names):
                    return {name: known[name] for name in names}
            return self.sizes.of(names, prove=prove or self.resized)
        except SectionError as error:
            raise RecipeError(self.node.locate(error)) from error
        except CannotRunError as error:
            summary, detail = (problem.message for problem in error.problems)
            key, fix = ("IgnoreInputSize", "feed the model the size that it declares") if self.resized else ("File", "")
            fix = fix or "feed the model the size that it was trained on"
            raise RecipeError(self.node.problem(key, summary, notes=[detail[:500]], fix=fix)) from error
        except ModelError as error:
            raise RecipeError(_at_file(self.node, error)) from error


def load_piece(node: Node[OnnxCell]) -> Piece:
    """Raises RecipeError with every problem of the cell that does not depend on what feeds it."""
    cell = node.config
    try:
        model, sha256 = load_model(cell.file)
        if cell.ignore:
            from pipeline.model.cells.adapt import without_nodes

            model = without_nodes(model, cell.ignore)
        stream, errors = cell.stream(declared(model.graph.input), declared(model.graph.output))
        if cell.transpose and not errors:
            from pipeline.model.cells.adapt import with_last_axes_swapped

            model = with_last_axes_swapped(model, stream.data_inputs)
            stream, errors = cell.stream(declared(model.graph.input), declared(model.graph.output))
    except SectionError as error:
        raise RecipeError(node.locate(error)) from error
    except ModelError as error:
        raise RecipeError(_at_file(node, error)) from error
    if errors:
        raise RecipeError(*map(node.locate, errors))
    # Until something feeds an input, all that is known is that it gets one sample.
    fed = {name: stream.inputs[name] for name in stream.data_inputs}
    single = {name: replace(spec, shape=(1, *spec.shape[1:])) for name, spec in fed.items() if len(spec.shape) > 1}
    return Piece(node, model, stream, {**stream.inputs, **single}, sha256=sha256)


def _at_file(node: Node[Any], error: ModelError) -> Problem:
    return replace(error.problems[0], place=node.place("File"), section=node.name)
