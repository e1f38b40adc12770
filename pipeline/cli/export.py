"""`quantini export`."""

from pathlib import Path

import click

from pipeline.cli.options import debug_option, plugin_option
from pipeline.engine.outputs.rebuild import export_again
from pipeline.recipe.catalog import load_catalog
from pipeline.recipe.plugins import load_plugins
from pipeline.report.terminal_text import printable


@click.command("export")
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="Where the exports go.")
@plugin_option
@debug_option
def command(run: Path, out: Path, plugins: tuple[Path, ...]) -> int:
    """Write the exports of the run in the folder RUN again from its stored plan. No data is needed."""
    load_catalog()  # First, so that a plug-in can replace a built-in type.
    load_plugins(plugins)
    rebuilt = export_again(run, out)
    for name, files in rebuilt.files.items():
        click.echo(printable(f"Wrote {out / (files[0] if len(files) == 1 else name)}"))
    for line in (*rebuilt.notes, *(f"FAILED: {each}" for each in rebuilt.failures)):
        click.echo(printable(line))
    if not (rebuilt.notes or rebuilt.failures):
        click.echo("Every file has the hash that the run recorded.")
    return int(bool(rebuilt.failures))
