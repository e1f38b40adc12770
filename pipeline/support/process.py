"""Child processes, which may crash or hang without taking this one with them."""

import math
import os
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

_TICK_SECONDS = 0.05
_PRINTED_BYTES = 65536


def run_program(command: Sequence[str], timeout: float, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Run it to its end. One that cannot start or takes too long has failed too, and `stderr` always says why."""
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=timeout
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))
    done.stderr = done.stderr.strip()[-2000:] or f"exit status {done.returncode}"
    return done


class NoAnswerError(Exception):
    """A child ended, or was ended at its timeout. The message says how."""

    def __init__(self, status: int, timeout: float | None, printed: str) -> None:
        how = f"exit status {status}"
        with suppress(ValueError):
            how = f"killed by {signal.Signals(-status).name}"
        super().__init__(how if timeout is None else f"no answer in {timeout:g} s")
        self.status, self.hung, self.printed = status, timeout is not None, printed


class ChildProcess:
    """A program that answers requests on its standard streams. It is ended when closed or no longer referred to."""

    def __init__(
        self, command: Sequence[str | Path], environment: Mapping[str, str] | None = None, *, group: bool = False
    ) -> None:
        """Raises OSError where it cannot start.

        With `group`, whatever it starts ends with it. Signals to our own group then miss it, so it must end itself
        when its input closes.
        """
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115  Closed with the process.
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=self._log, env=environment, start_new_session=group
            )
        except OSError:
            self._log.close()
            raise
        self.pid = self._process.pid
        self._watchdog = _Watchdog(self._process, group)
        self._watchdog.start()
        self.kill = self._watchdog.kill
        """From any thread: ends the request in hand with NoAnswerError."""
        self.close = weakref.finalize(self, self._watchdog.finish, self._log)

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: bytes, timeout: float, size: int | None = None) -> bytes:
        """The answer: `size` bytes, or else a line. After NoAnswerError the process is closed."""
        process, watchdog = self._process, self._watchdog
        assert process.stdin and process.stdout
        if not self.close.alive:
            raise NoAnswerError(process.wait(), None, "")
        watchdog.deadline = watchdog.seconds + _TICK_SECONDS + timeout
        try:
            with suppress(BrokenPipeError):  # Its death shows as the end of its output.
                process.stdin.write(request)
                process.stdin.flush()
            answer = process.stdout.readline() if size is None else process.stdout.read(size)
            if answer.endswith(b"\n") if size is None else len(answer) == size:
                return answer
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)  # For its own exit status.
        finally:
            watchdog.deadline = math.inf
        printed = self.printed()
        self.close()
        raise NoAnswerError(process.wait(), timeout if watchdog.fired else None, printed)

    def printed(self) -> str:
        """The end of what it wrote to stderr since the last call."""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _PRINTED_BYTES))
        text = self._log.read().decode(errors="replace").strip()
        self._log.truncate(0)
        return text


class _Watchdog(threading.Thread):
    """Kills a process at a deadline, so that requests can be plain blocking reads and writes."""

    def __init__(self, process: "subprocess.Popen[bytes]", group: bool) -> None:
        super().__init__(daemon=True)
        self._process, self._group, self._finished = process, group and hasattr(os, "killpg"), threading.Event()
        self.seconds, self.deadline, self.fired = 0.0, math.inf, False

    def run(self) -> None:
        while not self._finished.wait(_TICK_SECONDS):
            self.seconds += _TICK_SECONDS  # Not the clock, which goes on while a run is suspended with Ctrl-Z.
            if self.seconds > self.deadline:
                self.fired = True
                self.kill()

    def kill(self) -> None:
        if not self._finished.is_set():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL) if self._group else self._process.kill()

    def finish(self, log: IO[bytes]) -> None:
        self.kill()
        self._finished.set()
        with suppress(BrokenPipeError), log, self._process:
            pass
