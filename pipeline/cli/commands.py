"""Finds the subcommand, and turns its errors into an exit status."""

import importlib
import os

import click

from pipeline import __version__
from pipeline.cli.console import print_error, print_notice
from pipeline.support.errors import QuantiniError, did_you_mean
from pipeline.support.notices import recorded_notices

# The summaries live here so that --help imports no command.
_COMMANDS = {
    "run": "Calibrate, quantize, export and score a recipe.",
    "check": "Show a recipe's graph and prove each step's size.",
    "init": "Print a working recipe, or copy the example.",
    "stimuli": "Save the tensors that the model would be fed.",
    "export": "Write a run's exports again from its stored plan.",
    "sweep": "Run a recipe over lists of models and settings.",
    "compare": "Compare two runs or two sweeps.",
    "cache": "Show, trim or clear the cache.",
}
_WRONG_INPUT = 2


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            if ctx.resilient_parsing:
                return None
            hint = did_you_mean(cmd_name, _COMMANDS) or f"choose from {', '.join(_COMMANDS)}"
            ctx.fail(f"{cmd_name!r} is neither a command nor a recipe: {hint}")
        command: click.Command = importlib.import_module(f"pipeline.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done; 1 a budget, limit or verification was missed; 2 the recipe, data, model or call is "
    "wrong. N2D2's command line works too: quantini RECIPE -export CPP -calib -1",
)
@click.version_option(__version__, prog_name="quantini")
def quantini() -> None:
    """One INI recipe takes recordings and a float ONNX model to a checked, measured int8 model."""


def carry_out(arguments: list[str]) -> int:
    try:
        with recorded_notices(print_notice):
            return _dispatch(arguments)
    except SystemExit as request:
        return request.code if isinstance(request.code, int) else int(request.code is not None)
    except click.exceptions.Exit as request:
        return request.exit_code
    except click.ClickException as error:
        error.show()
        return _WRONG_INPUT
    except click.Abort as stop:
        raise (stop.__cause__ if isinstance(stop.__cause__, KeyboardInterrupt) else KeyboardInterrupt()) from None
    except Exception as error:
        if interruption := _interruption_behind(error):
            raise interruption from None
        return _fail(error, "--debug" in arguments)


def _interruption_behind(error: BaseException | None) -> KeyboardInterrupt | None:
    """A library that is stopped while it loads reports a failed import."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__ or error.__cause__
    return error


def _dispatch(arguments: list[str]) -> int:
    if _starts_with_recipe(arguments):
        status = importlib.import_module("pipeline.cli.n2d2").main(arguments)
    else:
        status = quantini.main(arguments, "quantini", standalone_mode=False)
    return status if isinstance(status, int) else 0


def _starts_with_recipe(arguments: list[str]) -> bool:
    first = arguments[0] if arguments else "-"
    if first in _COMMANDS or first.startswith("-"):
        return False
    return first.lower().endswith(".ini") or os.path.isfile(first)  # noqa: PTH113  Never raises, unlike Path.is_file.


def _fail(error: Exception, debug: bool) -> int:
    import traceback

    if debug:
        traceback.print_exception(error)
    for problem in _explain(error).problems:
        print_error(str(problem))
    return _WRONG_INPUT


def _explain(error: Exception) -> QuantiniError:
    if isinstance(error, QuantiniError):
        return error
    if isinstance(error, MemoryError):
        return QuantiniError("out of memory", fix="lower --jobs, or check the recipe's sizes")
    if isinstance(error, OSError) and error.strerror:
        return QuantiniError(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    message = f"unexpected {type(error).__name__}: {error}"
    return QuantiniError(message, fix="this may be a bug in Quantini; --debug shows where it happened")
