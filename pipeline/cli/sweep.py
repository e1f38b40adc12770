"""`quantini sweep`."""

import math
from collections.abc import Iterable
from pathlib import Path

import click

from pipeline.cli.console import show_progress
from pipeline.cli.options import allow_commands_option, debug_option, plugin_option, recipe_argument, set_option
from pipeline.engine.outputs.default_folder import default_folder
from pipeline.report.sweep import summary, write_sweep
from pipeline.sweep.run import SweepOptions, run_sweep


def _parse_lists(arguments: Iterable[str]) -> dict[str, str]:
    """A name that is given again gets more values."""
    lists: dict[str, str] = {}
    for argument in arguments:
        name, equals, values = (part.strip() for part in argument.partition("="))
        if not equals or not name or name.endswith("."):
            raise click.BadParameter(f"{argument!r} is not NAME=A,B,...", param_hint="--vary")
        lists[name] = f"{lists[name]},{values}" if name in lists else values
    return lists


@click.command("sweep")
@recipe_argument
@click.option(
    "--vary",
    multiple=True,
    metavar="NAME=A,B,...",
    callback=lambda _context, _parameter, arguments: _parse_lists(arguments),
    help="Values or file globs for a variable (MODEL='models/*.onnx') or a key (calibration.Method=MinMax,MSE).",
)
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Default: runs/<recipe name>-sweep.")
@set_option
@click.option("--jobs", type=click.IntRange(1, 1024), metavar="N", help="Local processes. Default: one a core.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster, over a shared file system.")
@click.option("--timeout", type=click.FloatRange(0, 1e7), metavar="SECONDS", help="Stop a job after this long.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@plugin_option
@allow_commands_option
@debug_option
def command(
    recipe: Path,
    vary: dict[str, str],
    out: Path | None,
    overrides: dict[str, str],
    jobs: int | None,
    scheduler: str | None,
    timeout: float | None,
    no_cache: bool,
    plugins: tuple[Path, ...],
    allow_commands: bool,
) -> int:
    """Run RECIPE once for each combination of values. The same command resumes a sweep that was stopped."""
    if jobs and scheduler is not None:
        raise click.UsageError("--jobs counts local processes; with --scheduler, the cluster's workers decide")
    if timeout is not None and math.isnan(timeout):
        raise click.BadParameter("it is not a number", param_hint="--timeout")
    options = SweepOptions(
        out=out or click.get_current_context().with_resource(default_folder(recipe, "-sweep")),
        worker="pipeline.report.sweep_worker",
        vary=vary,
        overrides=overrides,
        plugins=plugins,
        workers=jobs,
        scheduler=scheduler,
        timeout=timeout,
        cache=not no_cache,
        allow_commands=allow_commands,
        progress=show_progress,
    )
    result = run_sweep(recipe, options)
    write_sweep(result, options.out)
    for line in summary(result, options.out):
        click.echo(line)
    return 0 if result.passed else 1
