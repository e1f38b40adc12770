"""A process that carries out orders, one after another, so that a job's crash or hang costs only that job."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from pipeline.engine import gate
from pipeline.support.formats import from_json, to_json
from pipeline.sweep.order import Answer, Order
from pipeline.sweep.rows import Status

_MOST_ORDERS = 500
"""A fresh process after so many bounds what any library leaks."""
_QUOTED_BYTES = 400
_READY = b"ready for orders\n"


class Child:
    """Runs `python -m module`, which calls `serve`. It starts on first use, and again after each death."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: subprocess.Popen[bytes] | None = None
        self._orders = 0
        self._lock = threading.Lock()
        self._closed = False

    def ask(self, order: Order) -> Answer:
        if self._process and (self._orders >= _MOST_ORDERS or self._process.poll() is not None):
            self.stop()
        process = self._process or self._start(order)
        self._orders += 1
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(encode(order) + b"\n")
            process.stdin.flush()
        if (line := process.stdout.readline()).endswith(b"\n"):
            self._errors.truncate(0)
            return from_json(Answer, json.loads(line), "a worker's answer")
        status = process.wait()
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - _QUOTED_BYTES))
        last_words = self._errors.read().decode(errors="replace").strip()
        self.stop()
        if status == -signal.SIGALRM:
            return order.failure(Status.TIMED_OUT, f"stopped at the timeout of {order.timeout:g} s")
        return order.failure(Status.CRASHED, f"{_how_it_ended(status)}\n{last_words}".strip())

    def interrupt(self) -> None:
        """From any thread: end the job in hand, and start no more."""
        with self._lock:
            self._closed = True
            self._kill()

    def stop(self) -> None:
        with self._lock:
            self._kill()
            process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process, self._errors:
                pass

    def _kill(self) -> None:
        if self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # Its own group, with whatever the job started.

    def _start(self, order: Order) -> "subprocess.Popen[bytes]":
        """Its imports count as work on the machine, but not against any job's timeout."""
        with gate.sharing(order.gate_file()):
            with self._lock:
                if self._closed:
                    raise InterruptedError
                self._errors = tempfile.TemporaryFile("a+b")  # noqa: SIM115  Closed with the process.
                self._orders = 0
                self._process = process = subprocess.Popen(
                    [sys.executable, "-P", "-m", self._module],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._errors,
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
                    start_new_session=True,
                )
            assert process.stdout
            while process.stdout.readline() not in (_READY, b""):  # An import may print.
                pass
        return process


def serve(carry_out: Callable[[Order], Answer]) -> None:
    """The child's side. Its standard streams are taken from the jobs, whose libraries and plug-ins may use them."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    orders: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        for line in requests:
            orders.put(line)
        os.killpg(os.getpid(), signal.SIGKILL)  # The parent is gone, and its job must not go on unseen.

    threading.Thread(target=listen, daemon=True).start()
    answers.write(b"\n" + _READY)
    while True:
        answers.flush()
        answers.write(encode(carry_out(from_json(Order, json.loads(orders.get()), "a sweep's order"))) + b"\n")


def encode(message: Order | Answer) -> bytes:
    return json.dumps(to_json(type(message), message)).encode()


def _how_it_ended(status: int) -> str:
    if status >= 0:
        return f"the job's process exited with status {status}"
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"the job's process was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
