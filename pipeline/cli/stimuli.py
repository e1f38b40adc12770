"""`quantini stimuli`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from pipeline.checks.recipe import Recipe, check_stimuli, load_recipe
from pipeline.cli.console import show_progress
from pipeline.cli.options import debug_option, plugin_option, recipe_argument, set_option
from pipeline.data.items import Split
from pipeline.data.tensors.writers import WRITERS, Dump, write_stimuli
from pipeline.recipe.sections.registry import Role
from pipeline.report.terminal_text import printable
from pipeline.support.errors import DataError, ModelError
from pipeline.support.threads import available_cores

_FORMAT_OF_SUFFIX = {".npz": "npz", ".h5": "hdf5", ".hdf5": "hdf5", ".txt": "list"}


@click.command("stimuli")
@recipe_argument
@click.option("--to", "target", required=True, type=click.Path(path_type=Path), metavar="FILE", help="What to write.")
@click.option(
    "--split",
    type=click.Choice([split.lower() for split in Split], case_sensitive=False),
    help="The set to write.  [default: test; if that is empty, the set that is scored]",
)
@click.option(
    "--format",
    type=click.Choice(list(WRITERS), case_sensitive=False),
    help="By default, the one that FILE's extension stands for.",
)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Write only N, spread evenly over the labels.")
@click.option("--channels-last", is_flag=True, help="Move the channel axis last, as SNPE's older converters want.")
@click.option("--relative-paths", is_flag=True, help="In a list, write paths from the list's folder.")
@click.option("--force", is_flag=True, help="Replace files that this command did not write, unless RECIPE reads them.")
@set_option
@plugin_option
@debug_option
def command(
    recipe: Path,
    target: Path,
    split: str | None,
    format: str | None,
    limit: int | None,
    channels_last: bool,
    relative_paths: bool,
    force: bool,
    overrides: dict[str, str],
    plugins: tuple[Path, ...],
) -> None:
    """Save the tensors that RECIPE's model would be fed. The recipe need not have a model.

    Only what this command wrote earlier is replaced.

    \b
    Formats:
      npz        .npz   stimuli (or an array for each input), labels, files, counts
      hdf5       .h5    ONE's calibration set: /value/<sample>/<input>
      hdf5-raw          the same as raw bytes
      nnpkg             ONE's test case, /value/<input>; a file each if FILE is a folder
      list       .txt   SNPE's input_list.txt, with its .raw files in a folder beside it
      one-list          the same without input names, for ONE
      directory         a folder with a raw file for each sample
    """
    format = format or _FORMAT_OF_SUFFIX.get(target.suffix.lower())
    if format is None:
        raise click.UsageError(f"end --to in one of {', '.join(_FORMAT_OF_SUFFIX)}, or give --format")
    loaded = load_recipe(recipe, overrides, plugins)
    stimuli = check_stimuli(loaded)
    chosen = Split(split) if split else stimuli.scoring_split
    items = stimuli.spread(chosen)[:limit] if limit else stimuli.to_write(chosen)
    if not items:
        counts = ", ".join(f"{name} has {count}" for name, count in stimuli.counts().items())
        raise DataError(f"the {chosen} set is empty: {counts}", fix=f"choose another --split, or raise {chosen}")
    dump = Dump(stimuli, chosen, items, channels_last, relative_paths, min(available_cores(), 8), show_progress)
    write_stimuli(dump, target, format, _inputs(loaded, target), force)
    click.echo(printable(f"Wrote {len(items):,} {chosen} stimuli to {target}"))


def _inputs(recipe: Recipe, target: Path) -> Iterator[Path]:
    """What the recipe reads beside its stimuli."""
    yield from recipe.plugin_files
    yield from recipe.graph.paths()
    for node in recipe.graph.of(Role.TARGET):
        for folder in filter(Path.is_dir, node.paths()):  # References and annotations, found by name.
            if target.resolve().is_relative_to(folder.resolve()):
                yield target
    for model in (path for node in recipe.graph.of(Role.CELL) for path in node.paths()):
        from pipeline.model.load import weight_files

        with suppress(ModelError):
            yield from weight_files(model)
