"""The `quantini` command: finds the subcommand, and turns every way of ending into an exit status."""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from pipeline import __version__
from pipeline.errors import QuantiniError, did_you_mean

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
_SIGNALLED = 128
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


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


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def main() -> NoReturn:
    # Our own workers are the only parallelism. Set before numpy loads, this also spares starting its thread pool.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may hold what the terminal's encoding lacks.
    signal.signal(signal.SIGTERM, _terminate)
    # Start-up makes a million objects that all live on. Searching them for cycles takes a tenth of a cached run.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = invoke(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def invoke(arguments: Sequence[str]) -> int:
    """Carry out a command line and return its exit status."""
    from pipeline.cli.console import printed_notices

    debug = "--debug" in arguments
    try:
        with printed_notices():
            return _dispatch(list(arguments))
    except SystemExit as request:
        return request.code if isinstance(request.code, int) else int(request.code is not None)
    except click.exceptions.Exit as request:
        return request.exit_code
    except click.ClickException as error:
        error.show()
        return _WRONG_INPUT
    except (KeyboardInterrupt, click.Abort) as stop:
        click.echo("Stopped.", err=True)
        terminated = isinstance(stop, _Terminated) or isinstance(stop.__cause__, _Terminated)
        return _SIGNALLED + (signal.SIGTERM if terminated else signal.SIGINT)
    except Exception as error:
        return _fail(error, debug)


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

    from pipeline.cli.console import print_error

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


def _terminate(number: int, frame: object) -> NoReturn:
    raise _Terminated
