"""Where jobs run: in local processes, or on a Dask cluster. Either way each runs in a Child."""

import json
import logging
import threading
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from typing import Any

from pipeline.support.errors import QuantiniError
from pipeline.support.formats import from_json
from pipeline.sweep.child import Child, encode
from pipeline.sweep.order import Answer, Order
from pipeline.sweep.rows import Status

_CONNECT_SECONDS = 15
_MOST_SUBMITTED = 4096

_log = logging.getLogger(__name__)


class LocalPool:
    def __init__(self, module: str, workers: int) -> None:
        self._children = [Child(module) for _ in range(workers)]
        self._threads = ThreadPoolExecutor(workers)

    def answers(self, orders: Iterable[Order]) -> Iterator[tuple[Order, Answer]]:
        """One for each order, as they finish."""
        waiting, idle = iter(orders), self._children[::-1]
        busy: dict[Future[Answer], tuple[Order, Child]] = {}
        while True:
            for order in islice(waiting, len(idle)):
                child = idle.pop()
                busy[self._threads.submit(child.ask, order)] = order, child
            if not busy:
                return
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                order, child = busy.pop(future)
                idle.append(child)
                yield order, future.result()

    def close(self) -> None:
        for child in self._children:
            child.interrupt()
        self._threads.shutdown()
        for child in self._children:
            child.stop()


class DaskPool:
    """A client of a running scheduler. It starts no scheduler or worker, and listens on nothing."""

    def __init__(self, module: str, address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise QuantiniError("--scheduler needs Dask", fix="pip install dask distributed") from error
        fix = "give the address that `dask scheduler` printed, such as tcp://127.0.0.1:8786"
        # Given no address, Dask would start a cluster of its own; and inproc:// looks up this host's outside address.
        if not address.strip() or address.strip().startswith("inproc"):
            raise QuantiniError(f"--scheduler {address!r} names no scheduler", fix=fix)
        self._module, self._address, self._id = module, address, uuid.uuid4().hex
        self._submitted: dict[Any, Order] = {}
        try:
            self._client: Any = Client(address.strip(), timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise QuantiniError(f"cannot reach a Dask scheduler at {address}: {error}", fix=fix) from error
        if not self._client.nthreads():
            _log.warning(f"the cluster at {address} has no worker yet, so the sweep waits for one")

    def answers(self, orders: Iterable[Order]) -> Iterator[tuple[Order, Answer]]:
        from distributed import as_completed

        waiting, submitted = iter(orders), self._submitted
        finishing = as_completed(loop=self._client.loop)

        def submit(count: int) -> None:
            for order in islice(waiting, count):
                future = self._client.submit(quantini_job, self._id, self._module, encode(order), pure=False)
                submitted[future] = order
                finishing.add(future)

        submit(_MOST_SUBMITTED)
        for future in finishing:
            order = submitted.pop(future)
            yield order, self._answer(future, order)
            future.release()
            submit(1)

    def close(self) -> None:
        with suppress(Exception):  # The cluster may be gone.
            self._client.cancel(list(self._submitted))
            self._client.run(end_children, self._id, on_error="ignore", callback_timeout=_CONNECT_SECONDS)
        self._client.close()

    def _answer(self, future: Any, order: Order) -> Answer:
        from distributed import KilledWorker

        try:
            return from_json(Answer, json.loads(future.result()), "a worker's answer")
        except KilledWorker:
            return order.failure(Status.CRASHED, "every Dask worker that took this job was lost")
        except Exception as error:
            fix = "check the cluster and that its workers have Quantini; the same command then resumes the sweep"
            message = f"the cluster at {self._address} cannot run a job: {type(error).__name__}: {error}"
            raise QuantiniError(message, fix=fix) from error


Pool = LocalPool | DaskPool

_on_this_worker: dict[str, dict[int, Child]] = {}
"""By sweep, then by thread: each of a Dask worker's threads keeps its Child from one task to the next."""


def quantini_job(sweep: str, module: str, order: bytes) -> bytes:
    child = _on_this_worker.setdefault(sweep, {}).setdefault(threading.get_ident(), Child(module))
    return encode(child.ask(from_json(Order, json.loads(order), "a sweep's order")))


def end_children(sweep: str) -> None:
    for child in _on_this_worker.pop(sweep, {}).values():
        child.interrupt()
