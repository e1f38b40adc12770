"""What a task may use beside its inputs. None of it can change a result."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from pipeline.engine.digest import digest
from pipeline.engine.outputs.folder import Staging
from pipeline.runtime.base import Tensors
from pipeline.support.cache import Cache, Entry
from pipeline.support.progress import Progress, silent
from pipeline.support.threads import ordered_map

T = TypeVar("T")
R = TypeVar("R")

_HELD_BYTES = 16 << 20
_BYTES_PER_HELD_ARRAY = 512
_COUNT = ""  # No tensor has this name.


@dataclass
class Workshop:
    """What all tasks of a graph share."""

    cache: Cache | None = None
    jobs: int = 1
    progress: Progress = silent
    cleanup: ExitStack = field(default_factory=ExitStack)
    """Holds loaded models and scratch folders."""
    staging: Staging = field(init=False)
    """Set once the destination is known."""

    def scratch(self) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="quantini-")))

    def stream(self, work: Callable[[T], R], batches: Sequence[T], label: str) -> Iterator[R]:
        """`work` for each batch on the worker threads, in order, with only a few results in memory."""
        with closing(ordered_map(work, batches, self.jobs)) as results:  # type: ignore[type-var]
            yield from self.progress(results, label, len(batches))


class Tools:
    """One task's access to the workshop. The arrays that it caches are keyed by the task's own inputs."""

    def __init__(self, workshop: Workshop, key: Callable[[], str]) -> None:
        self.workshop, self._task_key = workshop, key
        self._held: dict[str, Entry] = {}
        self._room, self._lock = _HELD_BYTES, threading.Lock()

    @cached_property
    def _key(self) -> str:
        return self._task_key() if self.workshop.cache else ""

    def arrays(
        self, kind: str, part: object, compute: Callable[[], Entry], *, hold: bool = False, store: bool = True
    ) -> Entry:
        """The arrays for one `part` of the task, from the cache or from `compute`. Safe to call from several threads.

        With `hold`, they also stay in memory while a fixed amount lasts. Passes read their data in the same order
        every time, so keeping the first comers serves more of them than keeping the latest would.
        """
        key = f"{digest(self._key, part)}.{kind}"
        if key in self._held:
            return self._held[key]
        cache = self.workshop.cache if store else None
        entry = cache.get(key) if cache else None
        if entry is None:
            # NumPy's sums depend on memory order, which must not depend on whether the cache was used.
            entry = {name: np.asarray(array, order="C") for name, array in compute().items()}
            if cache and not any(array.dtype.hasobject for array in entry.values()):
                cache.put(key, entry)
        if hold:
            self._hold(key, entry)
        return entry

    def samples(self, kind: str, part: object, compute: Callable[[], Sequence[Tensors]]) -> list[Tensors]:
        """Like `arrays`, for the tensors of several samples. ONNX sequences and maps are left out."""

        def flattened() -> Entry:
            samples = compute()
            named = ((f"{index} {name}", value) for index, each in enumerate(samples) for name, value in each.items())
            return {_COUNT: np.array(len(samples))} | {k: v for k, v in named if isinstance(v, np.ndarray)}

        entry = dict(self.arrays(kind, part, flattened))
        samples: list[Tensors] = [{} for _ in range(int(entry.pop(_COUNT)))]
        for stored_name, value in entry.items():
            index, _, name = stored_name.partition(" ")
            samples[int(index)][name] = value
        return samples

    def _hold(self, key: str, entry: Entry) -> None:
        size = sum(array.nbytes + _BYTES_PER_HELD_ARRAY for array in entry.values())
        with self._lock:
            if size <= self._room:
                self._room -= size
                self._held[key] = entry
