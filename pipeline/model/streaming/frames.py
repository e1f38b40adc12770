"""Frames for calibration, each with the state that the float model had when it reached that frame."""

from __future__ import annotations

import math
import tempfile
import threading
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pipeline.model.streaming.stream import Stream
from pipeline.runtime.base import Runner, Tensors
from pipeline.support.errors import DataError
from pipeline.support.progress import Progress, silent
from pipeline.support.threads import ordered_map

_PARTS = 4  # A lone recording is held back by stretches.


class Samples(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Tensors: ...

    def name(self, index: int) -> str: ...

    def group(self, index: int) -> Hashable: ...


def frame_samples(
    stream: Stream,
    recordings: Samples,
    model: Runner,
    *,
    progress: Progress = silent,
    jobs: int = 1,
    spooled: bool = False,
) -> Samples:
    """Complete inputs for single inferences. `model` is the float model itself, not a runner of recordings.

    With `spooled`, whole samples too are read once and kept, as frames are.
    """
    if stream.framing or spooled:
        return _Frames(stream, recordings, model, progress, jobs)
    return _WithConstants(stream, recordings) if stream.constants else recordings


@dataclass(frozen=True)
class _WithConstants:
    stream: Stream
    samples: Samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Tensors:
        return {**self.samples[index], **self.stream.constants}

    def name(self, index: int) -> str:
        return self.samples.name(index)

    def group(self, index: int) -> Hashable:
        return self.samples.group(index)


class _Frames:
    """A frame's state depends on all that came before, so frames are traced once and wait in a temporary file."""

    def __init__(self, stream: Stream, recordings: Samples, model: Runner, progress: Progress, jobs: int) -> None:
        self._stream, self._recordings, self._model, self._progress, self._jobs = (
            stream,
            recordings,
            model,
            progress,
            jobs,
        )
        every = range(len(recordings))
        counts = [1] * len(every)
        if stream.framing:
            counts = list(ordered_map(lambda index: stream.frame_count(recordings[index]), every, jobs))
        self._counts = counts
        self._chosen = _choose(counts, stream.calibration_frames)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as this object.
        weakref.finalize(self, self._file.close)
        self._record: np.dtype[np.void] | None = None
        self._file_lock, self._trace_lock = threading.Lock(), threading.Lock()
        self._traced = False

    def __len__(self) -> int:
        return len(self._chosen)

    def __getitem__(self, index: int) -> Tensors:
        slot = range(len(self))[index]
        self._trace_once()
        assert self._record is not None and self._record.names
        with self._file_lock:
            self._file.seek(slot * self._record.itemsize)
            record = np.frombuffer(self._file.read(self._record.itemsize), self._record)
        return {**{name: np.array(record[name][0]) for name in self._record.names}, **self._stream.constants}

    def name(self, index: int) -> str:
        recording, frame = self._chosen[index]
        return self._recordings.name(int(recording)) + (f", frame {frame}" if self._stream.framing else "")

    def group(self, index: int) -> Hashable:
        recording, frame = map(int, self._chosen[index])
        return (
            self._recordings.group(recording) if len(self._counts) > 1 else f"part {_PARTS * frame // self._counts[0]}"
        )

    def _trace_once(self) -> None:
        """On first use, so that a run whose plan is cached never pays for it."""
        with self._trace_lock:
            if not self._traced:
                used = np.unique(self._chosen[:, 0]).tolist()
                for _ in self._progress(ordered_map(self._trace, used, self._jobs), "Carrying state", len(used)):
                    pass
                self._traced = True

    def _trace(self, recording: int) -> None:
        slots = {int(self._chosen[slot, 1]): int(slot) for slot in np.flatnonzero(self._chosen[:, 0] == recording)}
        frames = self._stream.trace(self._model, self._recordings[recording])
        for frame, (feeds, _) in zip(range(max(slots) + 1), frames, strict=False):
            if frame in slots:
                self._store(slots[frame], {k: v for k, v in feeds.items() if k not in self._stream.constants})

    def _store(self, slot: int, feeds: Tensors) -> None:
        layout = np.dtype([(name, value.dtype, value.shape) for name, value in feeds.items()])
        with self._file_lock:
            if self._record is not None and self._record != layout:
                raise DataError(f"{self.name(slot)} differs in size from other frames", fix="set Shape in [sp]")
            self._record = layout
            try:
                self._file.seek(slot * layout.itemsize)
                self._file.write(b"".join(value.tobytes() for value in feeds.values()))
                self._file.flush()
            except OSError as error:
                problem = f"cannot keep calibration frames in {tempfile.gettempdir()}: {error.strerror}"
                raise DataError(problem, fix="lower CalibrationFrames, or set TMPDIR") from error


def _choose(counts: list[int], most: int) -> np.ndarray[tuple[int, ...], np.dtype[np.int64]]:
    """(recording, frame) rows, evenly spaced over all frames, in an order whose every prefix is spread out too."""
    total = sum(counts)
    size = total if most < 0 else min(most, total)
    stride = next(step for step in range(round(size * 0.618), 2 * size + 2) if math.gcd(step, size) == 1)
    order = np.arange(size, dtype=np.int64) * stride % max(size, 1)
    # A random frame of each stretch: a fixed step could lock on to one moment of equally long recordings.
    starts, stops = order * total // max(size, 1), (order + 1) * total // max(size, 1)
    positions = starts + np.random.RandomState(0).randint(2**31 - 1, size=size) % (stops - starts)
    ends = np.cumsum(counts, dtype=np.int64)
    recordings = np.searchsorted(ends, positions, side="right")
    return np.stack([recordings, positions - (ends - counts)[recordings]], axis=1)
