"""Runs a graph of tasks on demand: each after those that it reads, at most once, and not at all if it is cached.

A task's key hashes its settings, the keys of the tasks that it reads, and the code. So every key is known before
any work is done, and a cached task spares all the tasks behind it.
"""

import json
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from pipeline.engine.digest import digest
from pipeline.engine.outputs.environment import code_digest
from pipeline.runtime.base import Tensors
from pipeline.runtime.session import CPU, ExecutionProvider
from pipeline.support.cache import Cache, Entry
from pipeline.support.formats import plain
from pipeline.support.notices import recorded_notices
from pipeline.support.progress import Progress, silent
from pipeline.support.threads import ordered_map

T = TypeVar("T")
R = TypeVar("R")

_HELD_BYTES = 16 << 20
_BYTES_PER_HELD_ARRAY = 512
_SUMMARY = ""  # No file has this name.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Product:
    """What a task makes."""

    facts: Any = None
    """JSON values."""
    files: Mapping[str, bytes | memoryview] = field(default_factory=dict)


class Scheduler:
    def __init__(
        self,
        cache: Cache | None,
        jobs: int = 1,
        progress: Progress = silent,
        code: object = (),
        on: ExecutionProvider = CPU,
    ) -> None:
        """`code` stands for any plug-ins."""
        self.cache = cache
        self.jobs = jobs
        self.execution_provider = on
        self.progress = progress
        self._code = digest(code_digest(), code, on)
        self._held: dict[str, Entry] = {}
        self._room = _HELD_BYTES
        self._lock = threading.Lock()

    def key(self, kind: str, *inputs: object) -> str:
        """The cache key for work that depends on `inputs` alone. Those may be tasks, keys or settings."""
        return f"{digest(self._code, [each.key if isinstance(each, Task) else each for each in inputs])}.{kind}"

    def task(self, kind: str, *inputs: object, compute: Callable[[], Product]) -> "Task":
        return Task(self.key(kind, *inputs), compute, self.cache)

    def arrays(self, key: str, compute: Callable[[], Entry], *, hold: bool = False, store: bool = True) -> Entry:
        """The arrays for `key`, from the cache or from `compute`. Safe to call from several threads.

        With `hold`, they also stay in memory while a fixed amount lasts. Passes read their data in the same order
        every time, so keeping the first comers serves more of them than keeping the latest would.
        """
        if key in self._held:
            return self._held[key]
        cache = self.cache if store else None
        entry = cache.get(key) if cache else None
        if entry is None:
            # NumPy's sums depend on memory order, which must not depend on whether the cache was used.
            entry = {name: np.asarray(array, order="C") for name, array in compute().items()}
            if cache and not any(array.dtype.hasobject for array in entry.values()):
                cache.put(key, entry)
        if hold:
            self._hold(key, entry)
        return entry

    def samples(self, key: str, compute: Callable[[], Sequence[Tensors]]) -> list[Tensors]:
        """Like `arrays`, for the tensors of several samples. ONNX sequences and maps are left out."""

        def flattened() -> Entry:
            samples = compute()
            named = ((f"{index} {name}", value) for index, each in enumerate(samples) for name, value in each.items())
            return {_SUMMARY: np.array(len(samples))} | {k: v for k, v in named if isinstance(v, np.ndarray)}

        entry = dict(self.arrays(key, flattened))
        samples: list[Tensors] = [{} for _ in range(int(entry.pop(_SUMMARY)))]
        for stored_name, value in entry.items():
            index, _, name = stored_name.partition(" ")
            samples[int(index)][name] = value
        return samples

    def stream(self, work: Callable[[T], R], batches: Sequence[T], label: str) -> Iterator[R]:
        """`work` for each batch on the worker threads, in order, with only a few results in memory."""
        with closing(ordered_map(work, batches, self.jobs)) as results:  # type: ignore[type-var]
            yield from self.progress(results, label, len(batches))

    def _hold(self, key: str, entry: Entry) -> None:
        size = sum(array.nbytes + _BYTES_PER_HELD_ARRAY for array in entry.values())
        with self._lock:
            if size <= self._room:
                self._room -= size
                self._held[key] = entry


class Task:
    """A piece of work that its consumers share. The notices that it gave are given again when it is reused."""

    def __init__(self, key: str, compute: Callable[[], Product], cache: Cache | None) -> None:
        self.key = key
        self._compute = compute
        self._cache = cache

    @property
    def cached(self) -> bool:
        return self._stored is not None

    @cached_property
    def product(self) -> Product:
        entry = self._stored or self._make()
        facts, notices = json.loads(entry[_SUMMARY].tobytes())
        for notice in notices if self.cached else ():
            logger.warning(notice)
        return Product(facts, {name: data.data for name, data in entry.items() if name != _SUMMARY})

    @cached_property
    def _stored(self) -> Entry | None:
        return self._cache.get(self.key) if self._cache else None

    def _make(self) -> Entry:
        with recorded_notices() as notices:
            product = self._compute()
        files = {**product.files, _SUMMARY: json.dumps([plain(product.facts), notices]).encode()}
        entry = {name: np.frombuffer(data, np.uint8) for name, data in files.items()}
        if self._cache:
            self._cache.put(self.key, entry)
        return entry
