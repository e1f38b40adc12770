"""Keeps a sweep's other jobs off the machine while one of them is being timed.

Jobs hold a shared lock on one file while they work, and trade it for the exclusive lock to be timed. The kernel
frees a dead process's lock, so a crash cannot close the gate for good. Outside a sweep none of this does anything.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl


@dataclass
class Turn:
    """One job's passage through the gate."""

    lock: BinaryIO
    waited: float = 0.0
    """Seconds spent waiting for other jobs."""
    exclusive: bool = False


_turn: Turn | None = None


@contextmanager
def working(lock_file: Path, timeout: float) -> Iterator[Turn]:
    """Work beside other jobs. After `timeout` seconds, not counting waits, SIGALRM ends this process; 0 is never.

    The signal's default action needs no Python, so it also ends a job that is stuck in native code.
    """
    global _turn
    with lock_file.open("ab") as lock:
        _turn = Turn(lock)
        try:
            _acquire(_turn, exclusive=False)
            signal.setitimer(signal.ITIMER_REAL, timeout)
            yield _turn
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            _turn = None


@contextmanager
def alone() -> Iterator[None]:
    """Wait until no other job of the sweep works on this machine, and keep it so."""
    turn = _turn
    if turn is None or turn.exclusive:
        yield
        return
    _acquire(turn, exclusive=True)
    try:
        yield
    finally:
        _acquire(turn, exclusive=False)


def _acquire(turn: Turn, *, exclusive: bool) -> None:
    left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    start = perf_counter()
    fcntl.flock(turn.lock, fcntl.LOCK_UN)  # Two jobs that each kept their shared lock would wait for ever.
    fcntl.flock(turn.lock, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
    turn.waited += perf_counter() - start
    turn.exclusive = exclusive
    signal.setitimer(signal.ITIMER_REAL, left)
