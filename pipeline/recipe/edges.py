"""Finds what each node reads: from `Input=`, from section names, and from the fixed order of a run."""

from dataclasses import dataclass
from graphlib import CycleError
from typing import Any

from pipeline.recipe.graph import Graph, Node
from pipeline.recipe.ini.lines import shorten
from pipeline.recipe.sections.names import PROVIDERS, target_subject
from pipeline.recipe.sections.registry import Role
from pipeline.support.errors import Problem, RecipeError, did_you_mean

WIRED = (Role.CELL, Role.STEP)
"""The sections that have an `Input`."""


@dataclass(frozen=True)
class Link:
    """An item of `Input`: the provider, a step, a cell's outputs, a named cell's tensor, or any earlier model's."""

    cell: str = ""
    tensor: str = ""

    @property
    def from_provider(self) -> bool:
        return not self.cell and not self.tensor


def links_of(graph: Graph, node: Node[Any]) -> list[Link]:
    cells = _names(graph, *WIRED)
    links: list[Link] = []
    for word in (word.strip() for word in node.text("Input").split(",")):
        if not word:
            raise RecipeError(node.problem("Input", "Input has an empty name", fix="write Input=sp, or a cell's name"))
        after_a_model = links and links[-1].cell and not links[-1].tensor and _is_model(graph.nodes[links[-1].cell])
        if word in (*cells, *PROVIDERS) and not (after_a_model and word == node.name):
            links.append(Link(word if word in cells else ""))
        elif word in _names(graph, Role.DATABASE, Role.TRANSFORMATION) and not after_a_model:
            _require_last(graph, node, word)
            links.append(Link())
        elif after_a_model:
            links[-1] = Link(links[-1].cell, word)
        else:
            links.append(Link(tensor=word))
    return links


def _require_last(graph: Graph, node: Node[Any], section: str) -> None:
    """Of the way from the files to the provider, only the end is kept."""
    if later := [name for provider in graph.of(Role.PROVIDER) for name in provider.inputs if name != section]:
        message = f"[{section}] cannot be read here, since the provider goes on to [{later[0]}]"
        fix = "give the later steps names of their own and an Input each, so that the graph can branch before them"
        raise RecipeError(node.problem("Input", message, fix=fix))


def models_before(graph: Graph, node: Node[Any]) -> list[str]:
    """The ONNX cells above `node` in the file, whose tensors it may name without their section."""
    cells = [each for each in graph.nodes.values() if each.role in WIRED]
    return [cell.name for cell in cells[: cells.index(node)] if _is_model(cell)]


def connect(graph: Graph) -> list[Problem]:
    """Set every node's `inputs`. Edges that are at fault are left out, so the graph can always be ordered."""
    _connect_data(graph)
    problems: list[Problem] = []
    for cell in map(graph.nodes.__getitem__, _names(graph, *WIRED)):
        try:
            cell.inputs = _cell_inputs(graph, cell)
        except RecipeError as error:
            problems += error.problems
    problems += _break_cycles(graph)
    _connect_results(graph)
    return problems


def _is_model(node: Node[Any]) -> bool:
    # A cell whose Type is wrong gets the benefit of the doubt: that fault is reported already.
    return node.role is Role.CELL and getattr(node.kind, "TYPE", "ONNX") == "ONNX"


def _names(graph: Graph, *roles: Role) -> tuple[str, ...]:
    return tuple(node.name for node in graph.nodes.values() if node.role in roles)


def _connect_data(graph: Graph) -> None:
    def stage(node: Node[Any]) -> tuple[bool, bool]:
        return node.suffix.startswith("Channel"), "OnTheFly" in node.suffix.partition("Transformation")[0]

    previous = _names(graph, Role.DATABASE)
    for node in sorted(graph.of(Role.TRANSFORMATION), key=stage):
        node.inputs, previous = previous, (node.name,)
    for node in graph.of(Role.PROVIDER):
        node.inputs = previous
    above = _names(graph, Role.DATABASE)
    for node in graph.nodes.values():
        if node.role is Role.STATISTICS:
            node.inputs = above
        elif node.role is Role.TRANSFORMATION:
            above = (node.name,)


def _cell_inputs(graph: Graph, cell: Node[Any]) -> tuple[str, ...]:
    inputs: list[str] = []
    for link in links_of(graph, cell):
        if link.from_provider:
            inputs += _names(graph, Role.PROVIDER)[:1]
        elif link.cell:
            inputs.append(link.cell)
        elif models := models_before(graph, cell):
            inputs += models
        else:
            known = [name for name in _names(graph, Role.PROVIDER, *WIRED) if name != cell.name]
            fix = did_you_mean(link.tensor, known) or f"write one of {', '.join(known) or 'sp'}, with commas between"
            notes = ["a model's tensor can be named only below that model's section"] if known[1:] else []
            message = f"Input names {shorten(link.tensor)!r}, which is neither the provider nor a cell or a step"
            raise RecipeError(cell.problem("Input", message, fix=fix, notes=notes))
    return tuple(dict.fromkeys(inputs))


def _break_cycles(graph: Graph) -> list[Problem]:
    problems = []
    while True:
        try:
            graph.ordered()
        except CycleError as error:
            cycle = error.args[1]
            message = f"the cells feed each other in a cycle: {shorten(' -> '.join(cycle), 300)}"
            problems.append(graph.nodes[cycle[0]].problem("Input", message, fix="let one of them read sp"))
            for name in cycle:
                graph.nodes[name].inputs = ()
        else:
            return problems


def _connect_results(graph: Graph) -> None:
    cells = _names(graph, *WIRED)
    consumed = {name for cell in cells for name in graph.nodes[cell].inputs}
    exports = _names(graph, Role.EXPORT)
    fixed = {
        Role.CALIBRATION: tuple(name for name in cells if name not in consumed),
        Role.QUANTIZATION: _names(graph, Role.CALIBRATION, Role.OVERRIDE),
        Role.EXPORT: _names(graph, Role.QUANTIZATION),
    }
    for role, inputs in fixed.items():
        for node in graph.of(role):
            node.inputs = inputs
    for node in graph.of(Role.TARGET):
        # Which cell holds a tensor is known only once the models are loaded; the check narrows this down.
        node.inputs = (subject,) if (subject := target_subject(node.name)) in cells else cells
    for node in graph.of(Role.VERIFY):
        try:
            named = f"export.{node.text('Export')}"
        except RecipeError:
            named = ""  # Reading the section reports this.
        node.inputs = (named,) if named in exports else exports
