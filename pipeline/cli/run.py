"""`quantini run`."""

import sys
from dataclasses import replace
from pathlib import Path

import click
from rich.console import Console

from pipeline.api import render_report
from pipeline.cli.console import show_progress
from pipeline.cli.options import allow_commands_option, debug_option, plugin_option, recipe_argument, set_option
from pipeline.engine.options import Options
from pipeline.engine.run import run_recipe
from pipeline.recipe.load import Recipe, load_recipe
from pipeline.report.terminal import summary
from pipeline.report.terminal_text import printable

_PATH = click.Path(path_type=Path)
_WIDTH_IN_A_LOG = 10_000  # A name that is broken over two lines cannot be searched for.


@click.command("run")
@recipe_argument
@click.option("--out", type=_PATH, metavar="DIR", help="Where the results go. Default: runs/<recipe name>.")
@set_option
@click.option("--jobs", type=click.IntRange(1, 1024), metavar="N", help="Worker threads. Default: one a core.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option("--locked", type=_PATH, metavar="MANIFEST", help="Exit 1 unless the run gives this manifest's bytes.")
@click.option("--explain", is_flag=True, help="Say which tasks came from the cache, and why the others ran.")
@plugin_option
@allow_commands_option
@debug_option
def command(
    recipe: Path,
    out: Path | None,
    overrides: dict[str, str],
    jobs: int | None,
    no_cache: bool,
    locked: Path | None,
    explain: bool,
    plugins: tuple[Path, ...],
    allow_commands: bool,
) -> int:
    """Check RECIPE, calibrate, write its exports, and score them beside the float model."""
    options = Options(out=out, jobs=jobs, cache=not no_cache, locked=locked, allow_commands=allow_commands)
    if explain:
        options = replace(options, explain=lambda lines: click.echo("\n".join(map(printable, lines)), err=True))
    return run_and_show(load_recipe(recipe, overrides, plugins), options)


def run_and_show(recipe: Recipe, options: Options) -> int:
    """Run with progress and a report, print the summary, and return the exit status."""
    result = run_recipe(recipe, replace(options, progress=show_progress, render=render_report))
    Console(highlight=False, width=None if sys.stdout.isatty() else _WIDTH_IN_A_LOG).print(summary(result))
    return 0 if result.passed else 1
