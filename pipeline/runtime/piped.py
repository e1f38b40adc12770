"""A model that a program of its own runs, fed with raw bytes: far quicker for each sample than an adapter."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pipeline.runtime.base import Runner
from pipeline.support.errors import ModelError
from pipeline.support.process import ChildProcess, NoAnswerError

_SECONDS = 600  # For one request, which is far beyond any model that fits a device.


class PipedRunner(Runner):
    """The program prints one line when it is ready, and then answers requests."""

    def __init__(self, name: str, command: Sequence[str]) -> None:
        self._name, self._command, self._idle = name, command, list[ChildProcess]()
        self._greeting = ""

    def greeting(self) -> str:
        with self._process():
            return self._greeting

    def ask(self, request: bytes, size: int) -> bytes:
        with self._process() as process:
            return process.ask(request, _SECONDS, size)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _process(self) -> Iterator[ChildProcess]:
        """Each thread has one to itself. One that was interrupted is out of step, and is not used again."""
        try:
            try:
                process = self._idle.pop()
            except IndexError:
                process = ChildProcess(self._command)
                self._greeting = process.ask(b"", _SECONDS).decode().strip()
            yield process
        except OSError as error:
            raise ModelError(f"{self._name} cannot be started: {error}") from error
        except NoAnswerError as error:
            raise ModelError(f"{self._name} stopped: {error}\n{error.printed[-500:]}".strip()) from error
        self._idle.append(process)
