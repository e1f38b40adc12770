"""`quantini init`."""

import shlex
from pathlib import Path

import click

from pipeline.cli.options import debug_option
from pipeline.support.errors import QuantiniError

_PATH = click.Path(path_type=Path)


@click.command("init")
@click.argument("model", type=_PATH, required=False)
@click.argument("data", type=_PATH, required=False)
@click.option("--example", type=_PATH, metavar="DIR", help="Copy a small working example into DIR instead.")
@debug_option
def command(model: Path | None, data: Path | None, example: Path | None) -> None:
    """Print a recipe for the float ONNX model MODEL and the data set DATA, with every guess marked.

    What cannot be told is written as ???, which `check` refuses until it is filled in.

    DATA is a folder of audio or images with a subfolder for each label, a CSV file, or a file or folder of tensors.
    """
    if example and not model:
        from pipeline.init.example import copy_example

        words, denoiser = (shlex.quote(str(recipe)) for recipe in copy_example(example))
        click.echo(f"Wrote the example. Next: quantini run {words}\nFor its denoiser: quantini run {denoiser}")
    elif model and data and not example:
        from pipeline.init.draft import draft_recipe

        draft = draft_recipe(model, data)
        click.echo(draft.text, nl=False)
        if draft.problems:
            raise QuantiniError(*draft.problems, "the recipe that was printed needs these mended before it can run")
    else:
        raise click.UsageError("give MODEL and DATA, or only --example DIR")
