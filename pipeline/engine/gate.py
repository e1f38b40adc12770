"""Keeps a sweep's other jobs off the machine while one of them is being timed.

Jobs hold a shared lock on one file while they work, and trade it for the exclusive lock to be timed. The kernel
frees a dead process's lock, so a crash cannot close the gate for good. Outside a sweep none of this does anything.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NoReturn

if sys.platform != "win32":
    import fcntl


class Crowded(BaseException):
    """The machine did not fall quiet in time. No handler on the way should take this for a fault of the job."""


@dataclass
class _Turn:
    lock: BinaryIO
    queue: BinaryIO
    """Shared by the jobs that wait to be timed. No job starts or goes on until it is free, so none is starved."""
    patience: float
    exclusive: bool = False


_turn: _Turn | None = None


@contextmanager
def working(lock_file: Path, timeout: float = 0, patience: float = 0) -> Iterator[None]:
    """Work beside other jobs, on the main thread. For both limits, in seconds, 0 is none.

    After `timeout`, not counting waits, SIGALRM ends the process: its default action needs no Python, so it also
    ends a job that is stuck in native code. `alone` raises Crowded after waiting for `patience`.
    """
    global _turn
    with lock_file.open("a+b") as lock, lock_file.with_name(f"{lock_file.name}-queue").open("a+b") as queue:
        _turn = _Turn(lock, queue, patience)
        try:
            _acquire(_turn, exclusive=False)
            signal.setitimer(signal.ITIMER_REAL, timeout)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            _turn = None


@contextmanager
def sharing(lock_file: Path) -> Iterator[None]:
    """For work on any thread that is never timed itself, such as waiting while a process starts."""
    with ExitStack() as stack:
        with suppress(OSError):  # The job meets the same fault next, and reports it.
            fcntl.flock(stack.enter_context(lock_file.open("a+b")), fcntl.LOCK_SH)
        yield


@contextmanager
def alone() -> Iterator[None]:
    """Wait until no other job works on this machine, and keep it so."""
    turn = _turn
    if turn is None or turn.exclusive:
        yield
        return
    _acquire(turn, exclusive=True)
    try:
        yield
    finally:
        _acquire(turn, exclusive=False)


def _acquire(turn: _Turn, *, exclusive: bool) -> None:
    left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, _give_up)
    try:
        signal.setitimer(signal.ITIMER_REAL, turn.patience if exclusive else 0)
        fcntl.flock(turn.lock, fcntl.LOCK_UN)  # Two jobs that each kept their shared lock would wait for ever.
        fcntl.flock(turn.queue, fcntl.LOCK_SH if exclusive else fcntl.LOCK_EX)
        fcntl.flock(turn.lock, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        fcntl.flock(turn.queue, fcntl.LOCK_UN)
        turn.exclusive = exclusive
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, left)


def _give_up(number: int, frame: object) -> NoReturn:
    raise Crowded
