"""What is settled before a run does any work."""

import logging
from collections.abc import Collection
from pathlib import Path

from pipeline.checks.checked import Checked
from pipeline.checks.recipe import check_recipe
from pipeline.engine.job import Job
from pipeline.engine.outputs.record import model_files
from pipeline.engine.outputs.result import FLOAT
from pipeline.engine.scheduler import Product, Scheduler, Task
from pipeline.recipe.load import Recipe
from pipeline.support.errors import Problem, RecipeError
from pipeline.support.notices import recorded_notices

logger = logging.getLogger(__name__)


def checked_job(recipe: Recipe, scheduler: Scheduler, allow_commands: bool) -> Job:
    """Check the recipe. The slow checks are skipped where the cache shows that this very case passed them."""
    deep = _DeepChecks(scheduler)
    with recorded_notices() as deep.notices:
        checked = check_recipe(recipe, allow_commands, deep.are_needed)
    return deep.passed(checked)


def check_destination(checked: Checked, folder: Path | None, reserved: Collection[str]) -> None:
    """Refuse exports that would land on each other, on the run's own files or on the model."""
    problems: list[Problem] = []
    taken = {FLOAT, *reserved, *(f"verify.{name}".lower() for name in checked.verifies)}
    models = [path.resolve() for path in model_files(checked).values()]
    for name, node in checked.exports.items():
        if name.lower() in taken or name.startswith("."):
            problems.append(node.problem("", f"the name {name} is taken", fix="give the export another name"))
        taken.add(name.lower())
        if folder and any(path.is_relative_to((folder / name).resolve()) for path in models):
            message = f"this export would be written to {folder / name}, where the recipe's own model lies"
            problems.append(node.problem("", message, fix="choose another folder with --out"))
    if problems:
        raise RecipeError(*problems)


class _DeepChecks:
    def __init__(self, scheduler: Scheduler) -> None:
        self.notices: list[str] = []
        self._scheduler = scheduler
        self._first_notice = 0
        self._job: Job | None = None
        self._record: Task | None = None

    def are_needed(self, checked: Checked) -> bool:
        self._job, self._first_notice = Job(checked, self._scheduler), len(self.notices)
        if checked.verifies:  # They depend on programs outside.
            return True
        exports = {name: node.config for name, node in checked.exports.items()}
        settings = exports, checked.quantization, checked.overrides, checked.context, checked.inputs
        self._record = self._scheduler.task("check", self._job.network_key, settings, compute=self._outcome)
        return not self._record.cached

    def passed(self, checked: Checked) -> Job:
        if self._record:
            notices = self._record.product.facts
            for notice in notices if self._record.cached else ():
                logger.warning(notice)
        return self._job if self._job and self._job.checked is checked else Job(checked, self._scheduler)

    def _outcome(self) -> Product:
        return Product(self.notices[self._first_notice :])
