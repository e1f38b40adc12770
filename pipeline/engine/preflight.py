"""What is settled before a run does any work."""

from collections.abc import Collection
from pathlib import Path

from pipeline.checks.checked import Checked
from pipeline.checks.recipe import check_recipe
from pipeline.engine.build import TaskGraph
from pipeline.engine.options import Options
from pipeline.engine.outputs.result import FLOAT
from pipeline.engine.scheduler import Scheduler
from pipeline.engine.task import Product
from pipeline.recipe.load import Recipe
from pipeline.recipe.sections.registry import Role
from pipeline.support.errors import Problem, RecipeError
from pipeline.support.notices import recorded_notices


def checked_graph(recipe: Recipe, scheduler: Scheduler, options: Options) -> TaskGraph:
    """Check the recipe. The slow checks are skipped where the cache shows that this very case passed them."""
    graph: TaskGraph
    first_notice = None

    def deep(checked: Checked) -> bool:
        nonlocal graph, first_notice
        graph = TaskGraph(checked, options.execution_provider)
        if checked.verifies:  # They depend on programs outside.
            return True
        first_notice = None if scheduler.recall(graph.check) else len(notices)
        return first_notice is not None

    with recorded_notices() as notices:
        check_recipe(recipe, options.allow_commands, deep)
    if first_notice is not None:
        scheduler.keep(graph.check, Product(), notices[first_notice:])
    return graph


def check_destination(checked: Checked, folder: Path | None, reserved: Collection[str]) -> None:
    """Refuse exports that would land on each other, on the run's own files or on the model."""
    problems: list[Problem] = []
    taken = {FLOAT, *reserved, *(f"verify.{name}".lower() for name in checked.verifies)}
    models = [path.resolve() for node in checked.graph.of(Role.CELL) for path in node.paths()]
    for name, node in checked.exports.items():
        if name.lower() in taken or name.startswith("."):
            problems.append(node.problem("", f"the name {name} is taken", fix="give the export another name"))
        taken.add(name.lower())
        if folder and any(path.is_relative_to((folder / name).resolve()) for path in models):
            message = f"this export would be written to {folder / name}, where the recipe's own model lies"
            problems.append(node.problem("", message, fix="choose another folder with --out"))
    if problems:
        raise RecipeError(*problems)
