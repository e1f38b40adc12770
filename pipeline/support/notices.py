"""Collects the notices that any layer logs, so that results and cache entries can keep them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _Recorder(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._seen: set[str] = set()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._seen:
            self._seen.add(message)
            self.messages.append(message)
            self._show(message)


@contextmanager
def recorded_notices(show: Callable[[str], None] = lambda _: None) -> Iterator[list[str]]:
    """A list that fills with each distinct notice, which is also handed to `show`."""
    logger, recorder = logging.getLogger("pipeline"), _Recorder(show)
    logger.addHandler(recorder)
    try:
        yield recorder.messages
    finally:
        logger.removeHandler(recorder)
