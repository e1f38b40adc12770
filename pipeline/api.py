"""The Python API: what the commands do, without printing or exiting. Import these names from `pipeline`."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from pipeline.checks.recipe import check_recipe
from pipeline.engine.options import Options
from pipeline.engine.outputs.result import RunResult
from pipeline.engine.run import run_recipe
from pipeline.recipe.load import Recipe, load_recipe
from pipeline.recipe.spec import Step
from pipeline.support.notices import recorded_notices

StrPath = str | PathLike[str]


@dataclass(frozen=True)
class CheckResult:
    """A recipe that has passed its check."""

    steps: tuple[Step, ...]
    """From the file to each Target: a `section`, its `description`, and the `spec` of what comes out."""
    labels: tuple[str, ...]
    """Names by id."""
    counts: Mapping[str, int]
    """Samples in Learn, Validation and Test."""
    notices: tuple[str, ...]


def check(recipe: Recipe | StrPath, *, allow_commands: bool = False) -> CheckResult:
    """Prove every size, reading headers only. Raises QuantiniError, whose `problems` lists every fault."""
    from pipeline.checks.rehearsal import rehearse

    with recorded_notices() as notices:
        checked = check_recipe(_loaded(recipe), allow_commands)
        rehearse(checked)
    counts = {str(split): count for split, count in checked.stimuli.counts().items()}
    return CheckResult(checked.steps, tuple(checked.stimuli.labels), counts, tuple(notices))


def run(
    recipe: Recipe | StrPath,
    *,
    out: StrPath | None = None,
    jobs: int | None = None,
    cache: bool = True,
    locked: StrPath | None = None,
    allow_commands: bool = False,
) -> RunResult:
    """Do what `quantini run` does, with the same options.

    Raises QuantiniError if the recipe, data or model is wrong. A missed budget, limit or verification is no error:
    the files are written, and the result has not `passed`.
    """
    options = Options(
        out=None if out is None else Path(out),
        jobs=jobs,
        cache=cache,
        locked=None if locked is None else Path(locked),
        allow_commands=allow_commands,
        render=render_report,
    )
    return run_recipe(_loaded(recipe), options)


def render_report(result: RunResult) -> str:
    from pipeline.report.html import render  # Slow to import, and a cached run does without it.

    return render(result)


def _loaded(recipe: Recipe | StrPath) -> Recipe:
    return recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
