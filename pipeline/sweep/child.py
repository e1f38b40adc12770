"""A process that carries out orders, one after another, so that a job's crash or hang costs only that job."""

import json
import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue

from pipeline.engine import gate
from pipeline.support.formats import from_json, to_json
from pipeline.support.process import ChildProcess, NoAnswerError
from pipeline.sweep.order import Answer, Order
from pipeline.sweep.rows import Status

_MOST_ORDERS = 500
"""A fresh process after so many bounds what any library leaks."""
_START_SECONDS = 600
_QUOTED_CHARACTERS = 400
_READY = b"ready for orders\n"


class Child:
    """Runs `python -m module`, which calls `serve`. It starts on first use, and again after each death."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: ChildProcess | None = None
        self._orders = 0
        self._lock = threading.Lock()
        self._closed = False

    def ask(self, order: Order) -> Answer:
        if self._process and (self._orders >= _MOST_ORDERS or not self._process.running):
            self.stop()
        try:
            process = self._process or self._start(order)
            self._orders += 1
            # The order's timeout is an alarm in the child, which alone knows how long the job waited at the gate.
            line = process.ask(encode(order) + b"\n", math.inf)
        except NoAnswerError as error:
            self.stop()
            if error.status == -signal.SIGALRM:
                return order.failure(Status.TIMED_OUT, f"stopped at the timeout of {order.timeout:g} s")
            hint = ", perhaps for lack of memory" if error.status == -signal.SIGKILL and not error.hung else ""
            reason = f"the job's process ended: {error}{hint}\n{error.printed[-_QUOTED_CHARACTERS:]}"
            return order.failure(Status.CRASHED, reason.strip())
        process.printed()  # Not to be quoted against a later job.
        return from_json(Answer, json.loads(line), "a worker's answer")

    def interrupt(self) -> None:
        """From any thread: end the job in hand, and start no more."""
        with self._lock:
            self._closed = True
            if self._process:
                self._process.kill()

    def stop(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            process.close()

    def _start(self, order: Order) -> ChildProcess:
        """Its imports count as work on the machine, but not against any job's timeout."""
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        with gate.sharing(order.gate_file()):
            with self._lock:
                if self._closed:
                    raise InterruptedError
                self._orders = 0
                self._process = process = ChildProcess(
                    [sys.executable, "-P", "-m", self._module], environment, group=True
                )
            while process.ask(b"", _START_SECONDS) != _READY:  # An import may print.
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
