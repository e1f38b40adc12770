"""The `quantini` command. It imports next to nothing, so that Ctrl-C is handled from the start."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

_SIGNALLED = 128
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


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
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Nothing is left to unwind.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()
    sys.exit(status)


def invoke(arguments: Sequence[str]) -> int:
    """Carry out a command line and return its exit status."""
    try:
        from pipeline.cli.commands import carry_out

        return carry_out(list(arguments))
    except KeyboardInterrupt as stop:
        sys.stderr.write("Stopped.\n")
        return _SIGNALLED + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)


def _terminate(number: int, frame: object) -> NoReturn:
    raise _Terminated
