"""N2D2's command line: `quantini RECIPE -export CPP -calib -1`."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from pipeline.cli.n2d2_flags import Flags
from pipeline.cli.options import allow_commands_option, debug_option, plugin_option, recipe_argument, set_option
from pipeline.support.errors import QuantiniError, did_you_mean

_CLIPPING = ("None", "MSE", "KL-Divergence")
_TRAINING = re.compile(
    r"-(learn|find-lr|stop-valid|keep-weights|valid-metric|pre-samples|log|report|save|load|bench).*"
)
_SUBSETS = ("-test-index", "-test-id")


@click.command(
    context_settings={"help_option_names": ["-h", "-help", "--help"], "max_content_width": 100},
    epilog="The report, metrics and manifest go in runs/<recipe name>-<folder>.",
)
@recipe_argument
@click.option("-test", is_flag=True, help="Score the Test set; on its own, in float.")
@click.option("-nb-test", default=-1, help="How many stimuli are scored, spread over the labels; -1 is all.")
@click.option("-export", metavar="TYPE", help="ONNX, C or CPP, written to export_<TYPE>_int8.")
@click.option("-nbbits", default=8, help="8, or -16 or -32 for a float ONNX export.")
@click.option("-calib", default=0, help="How many stimuli calibrate, spread over the labels; -1 is all.")
@click.option("-calibOnly", "calib_only", is_flag=True, help="Write the run to calib_<recipe>_int8.")
@click.option("-calib-reload", is_flag=True, expose_value=False, help="Always on: the cache never goes stale.")
@click.option("-seed", default=0, help="database.Seed.")
@click.option("-w", "weights", metavar="/dev/null", help="Accepted: weights always come from the ONNX file.")
@click.option("-wt-clipping-mode", type=click.Choice(_CLIPPING), help="quantization.WeightClipping.")
@click.option("-act-clipping-mode", type=click.Choice((*_CLIPPING, "Quantile")), help="calibration.Method.")
@click.option("-act-quantile-value", metavar="SHARE", help="calibration.Quantile.")
@click.option("-act-rescaling-mode", metavar="MODE", help="The C export's Rescaling.")
@click.option("-act-rescale-per-output", type=bool, metavar="0|1", help="0 is quantization.Profile=PerTensor.")
@click.option("-no-unsigned", is_flag=True, help="quantization.Profile=Symmetric.")
@click.option("-no-cle", is_flag=True, help="quantization.Equalize=0.")
@click.option("-fuse", is_flag=True, expose_value=False, help="Always on: BatchNorm is folded.")
@click.option("-db-export", default=0, hidden=True)
@set_option
@click.option("--jobs", type=click.IntRange(1, 1024), metavar="N", help="Worker threads. Default: one a core.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@plugin_option
@allow_commands_option
@debug_option
def _command(
    overrides: dict[str, str],
    jobs: int | None,
    no_cache: bool,
    plugins: tuple[Path, ...],
    allow_commands: bool,
    **given: Any,
) -> int:
    """Run RECIPE with N2D2's flags, each of which stands for recipe keys."""
    flags = Flags(**given)
    flags.warn()

    from pipeline.cli.run import run_and_show
    from pipeline.engine.options import Options
    from pipeline.engine.outputs.default_folder import default_folder
    from pipeline.recipe.load import load_recipe

    settings = [setting for setting in flags.settings() if setting[0] not in overrides]
    keys = {key: value for key, value, _ in settings} | overrides
    origins = {key: flag for key, _, flag in settings}
    recipe = load_recipe(flags.recipe, keys, plugins, default_export=False, origins=origins)
    # A run's own files stay out of the working directory, where requirements.txt is likely to be the user's.
    own = default_folder(recipe.path, f"-{flags.folder or 'test'}")
    out = Path(flags.folder) if flags.calib_only else click.get_current_context().with_resource(own)
    status = run_and_show(recipe, Options(out=out, jobs=jobs, cache=not no_cache, allow_commands=allow_commands))
    if flags.export and not flags.calib_only:
        _copy_export(out, flags.export_name, Path(flags.folder))
    return status


def main(arguments: Sequence[str]) -> int:
    known = [name for option in _command.params for name in option.opts if name.startswith("-")]
    for argument in arguments:
        if re.fullmatch(r"-[A-Za-z][\w-]*", argument) and argument not in (*known, "-h", "-help"):
            raise _unsupported(argument, known)
    return int(_command.main(list(arguments), "quantini", standalone_mode=False) or 0)


def _unsupported(flag: str, known: list[str]) -> QuantiniError:
    if _TRAINING.fullmatch(flag):
        return QuantiniError(f"{flag} is not supported: training and its logs are out of scope", fix="remove it")
    if flag in _SUBSETS:
        return QuantiniError(f"{flag} is not supported: stimuli are not picked one by one", fix="use -nb-test COUNT")
    return QuantiniError(f"{flag} is not supported", fix=did_you_mean(flag, known) or "see `quantini RECIPE -h`")


def _copy_export(run: Path, name: str, folder: Path) -> None:
    from pipeline.engine.outputs.folder import staged, writing_to

    with staged(folder) as staging, writing_to(folder):
        shutil.copytree(run / name, staging.path, dirs_exist_ok=True)
    click.echo(f"The export is in {folder}")
