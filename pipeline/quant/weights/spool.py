"""Holds a tensor for every chunk, on disk once memory has its share."""

import tempfile
import threading
from typing import IO

import numpy as np

from pipeline.recipe.spec import Array

_IN_MEMORY = 4 << 20  # Bytes of each tensor.


class TensorSpool:
    def __init__(self) -> None:
        self._held: dict[int, Array] = {}
        self._spilled: dict[int, tuple[int, tuple[int, ...], np.dtype[np.generic]]] = {}
        self._file: IO[bytes] | None = None
        self._bytes = 0
        self._lock = threading.Lock()

    def put(self, chunk: int, values: Array) -> None:
        """Sequences and strings, which a few operators pass, are small and stay in memory."""
        plain = isinstance(values, np.ndarray) and values.dtype != object and values.size > 0
        with self._lock:
            self._bytes += values.nbytes if plain else 0
            if not plain or self._bytes <= _IN_MEMORY:
                # A copy, since the runtime's own array would keep its whole session alive.
                self._held[chunk] = values.copy()
                return
            self._file = self._file or tempfile.TemporaryFile(prefix="quantini-")  # noqa: SIM115
            self._spilled[chunk] = (self._file.seek(0, 2), values.shape, values.dtype)
            self._file.write(np.ascontiguousarray(values).data)

    def get(self, chunk: int) -> Array:
        if chunk in self._held:
            return self._held[chunk]
        offset, shape, dtype = self._spilled[chunk]
        values = np.empty(shape, dtype)
        with self._lock:
            assert self._file is not None
            self._file.seek(offset)
            self._file.readinto(values.data)  # type: ignore[attr-defined]
        return values

    def close(self) -> None:
        if self._file:
            self._file.close()
