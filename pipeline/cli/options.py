"""Options that several commands share. Each is a decorator; the comment gives the parameter that it fills."""

from collections.abc import Iterable
from pathlib import Path

import click


def parse_overrides(arguments: Iterable[str]) -> dict[str, str]:
    overrides: dict[str, str] = {}
    given: dict[str, str] = {}
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if not equals or not name.strip() or name.strip().endswith("."):
            raise click.BadParameter(
                f"{argument!r} is neither VARIABLE=VALUE nor SECTION.Key=VALUE", param_hint="--set"
            )
        section, dot, key = name.strip().rpartition(".")
        first = given.setdefault(section + dot + key.lower() if dot else key.removeprefix("$"), argument)
        if first.partition("=")[2] != value:
            raise click.BadParameter(f"{first!r} would be lost to {argument!r}; keep one", param_hint="--set")
        overrides[first.partition("=")[0].strip()] = value
    return overrides


# recipe: Path
recipe_argument = click.argument("recipe", type=click.Path(path_type=Path))

# overrides: dict[str, str]
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="NAME=VALUE",
    callback=lambda _context, _parameter, arguments: parse_overrides(arguments),
    help="Set a variable (BATCH_SIZE=8) or a key (calibration.Samples=64).",
)

# plugins: tuple[Path, ...]
plugin_option = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Run a Python file that declares section types of your own.",
)

# allow_commands: bool
allow_commands_option = click.option(
    "--allow-commands", is_flag=True, help="Let the recipe run the executables that it names."
)

# No parameter: the entry point reads it.
debug_option = click.option("--debug", is_flag=True, expose_value=False, help="Show tracebacks.")
