"""`quantini check`."""

from pathlib import Path

import click

from pipeline.cli.options import allow_commands_option, debug_option, plugin_option, recipe_argument, set_option


@click.command("check")
@recipe_argument
@set_option
@click.option(
    "--dot",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    metavar="FILE",
    help="Also write the graph for Graphviz; with -, print only that.",
)
@click.option("--tasks", is_flag=True, help="With --dot: draw the tasks of a run in place of the sections.")
@plugin_option
@allow_commands_option
@debug_option
def command(
    recipe: Path,
    overrides: dict[str, str],
    dot: Path | None,
    tasks: bool,
    plugins: tuple[Path, ...],
    allow_commands: bool,
) -> None:
    """Show each step's size from the files to the Targets, or every fault at once. It reads headers only."""
    from pipeline.checks.recipe import check_recipe, check_stimuli, is_data_only, load_recipe
    from pipeline.report.check import render_check, render_data_check
    from pipeline.report.dot import is_untouched, render_dot, render_tasks

    if tasks and not dot:
        raise click.UsageError("--tasks goes with --dot")
    draw = render_tasks if tasks else render_dot
    if dot and dot != Path("-") and dot.is_file() and (old := _start_of(dot)) and not is_untouched(old):
        message = f"{dot} would be overwritten, and is not as this command wrote it; remove it, or name a new file"
        raise click.BadParameter(message, param_hint="--dot")
    loaded = load_recipe(recipe, overrides, plugins)
    if is_data_only(loaded) and not dot:
        click.echo(render_data_check(loaded.graph, check_stimuli(loaded)))
        return
    from pipeline.checks.rehearsal import rehearse

    checked = check_recipe(loaded, allow_commands)
    rehearse(checked)
    if dot == Path("-"):
        click.echo(draw(checked), nl=False)
        return
    if dot:
        dot.write_text(draw(checked), encoding="utf-8")
    click.echo(render_check(checked))


def _start_of(path: Path) -> bytes:
    """More than any graph, though the file may be a whole data set."""
    with path.open("rb") as file:
        return file.read(2**24)
