"""Proves a recipe before anything runs, and reports all of its faults at once."""

from collections.abc import Callable

from pipeline.checks.checked import Checked
from pipeline.checks.faults import Faults
from pipeline.data.stimuli import Stimuli, build_stimuli
from pipeline.recipe.load import Recipe, load_recipe
from pipeline.recipe.sections.registry import Role
from pipeline.support.errors import Code, Place, Problem

__all__ = ["Checked", "Recipe", "check_recipe", "check_stimuli", "is_data_only", "load_recipe"]

_DATA_ROLES = (Role.DATABASE, Role.PROVIDER, Role.TRANSFORMATION, Role.STATISTICS)


def check_recipe(
    recipe: Recipe, allow_commands: bool = False, deep: Callable[[Checked], bool] = lambda _: True
) -> Checked:
    """Raises RecipeError with every fault: each stage goes as far as the faults before it allow.

    `deep` says whether to run the slow checks too: a trial inference, the quantizer's and the exporters'.
    """
    from pipeline.checks import network as check_network
    from pipeline.checks import results as check_results
    from pipeline.model.cells.wiring import Wiring

    graph = recipe.graph
    faults = Faults(graph)
    wiring = Wiring(graph)
    data = check_network.check_data(graph, wiring, faults)
    wiring.connect(data.provided)
    faults.add(*wiring.problems, *_missing_model(recipe))
    model = check_network.check_model(wiring, data, faults)
    settings = check_results.read_settings(graph, faults)
    if not (model and settings):
        check_network.check_strides(wiring, data, faults)
        raise faults.error()
    checked = check_results.check_results(recipe, data, model, settings, faults, allow_commands)
    if checked is None or deep(checked):
        check_network.try_cells(wiring, faults)
        check_network.check_strides(wiring, data, faults)
        check_results.check_exports(data, model, settings, faults)
    if checked is None or faults:
        raise faults.error()
    return checked


def check_stimuli(recipe: Recipe) -> Stimuli:
    """The data side alone, for a recipe that need not have a model."""
    graph = recipe.graph
    faults = Faults(graph)
    inputs = None
    # Only data whose size the provider leaves unsaid needs the model: tensors take their names and sizes from it.
    if graph.of(Role.CELL) and not graph.of(Role.TRANSFORMATION):
        from pipeline.model.cells.provided import SIZE_KEYS
        from pipeline.model.cells.wiring import Wiring

        wiring = Wiring(graph)
        inputs = wiring.provider_inputs()
        if not any(node.given(key) for node in graph.of(Role.PROVIDER) for key in SIZE_KEYS):
            faults.add(*wiring.problems)
    stimuli = faults.attempt(lambda: build_stimuli(graph, inputs))
    if stimuli is None or faults:
        raise faults.error()
    return stimuli


def is_data_only(recipe: Recipe) -> bool:
    """Whether the recipe stops at the provider, with no section that needs a model."""
    graph = recipe.graph
    others = (graph.document.sections[node.name] for node in graph.nodes.values() if node.role not in _DATA_ROLES)
    # The sections that every recipe is given have no keys and no line.
    return bool(graph.of(Role.DATABASE)) and not any(section.entries or section.place.line for section in others)


def _missing_model(recipe: Recipe) -> list[Problem]:
    graph = recipe.graph
    # A model's section without its Input is no cell, but it has a problem of its own already.
    if graph.of(Role.CELL) or any(problem.code is Code.UNWIRED_MODEL for problem in graph.problems):
        return []
    fix = "add a section such as [onnx] with Input=sp, Type=ONNX and File=model.onnx; `quantini stimuli` needs none"
    return [Problem("the recipe has no model", Place(str(recipe.path)), fix=fix)]
