"""The calibration and scored sets as the model takes them, loaded on demand."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, overload

from pipeline.checks.checked import Checked
from pipeline.data.stimuli import Item, Split
from pipeline.engine.digest import digest
from pipeline.engine.scheduler import Scheduler
from pipeline.quant.request import Samples
from pipeline.recipe.spec import Spec
from pipeline.runtime.base import Tensors
from pipeline.support.errors import DataError

_BATCH_SAMPLES = 32
_BATCH_VALUES = 1 << 19
_HASHING_BATCH = 256


class _TensorSequence(Sequence[Tensors]):
    def load(self, index: int) -> Tensors:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> Tensors: ...

    @overload
    def __getitem__(self, index: slice) -> list[Tensors]: ...

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return list(map(self.load, chosen)) if isinstance(chosen, range) else self.load(chosen)


class SampleSet(_TensorSequence):
    """Each sample is a model's data inputs; for a streaming model, a whole recording."""

    def __init__(
        self, checked: Checked, scheduler: Scheduler, split: Split, items: Sequence[Item], *, reread: bool
    ) -> None:
        """`reread` says that the samples will be asked for many times."""
        self.split, self.items = split, items
        self._checked, self._scheduler, self._reread = checked, scheduler, reread
        self._settings = digest(checked.stimuli.settings_key(), self.split)
        self._stamps = [0] * len(items)
        # A tensor file is read faster than the cache, and a set that fills the cache would only push out all else.
        size = 4 * len(items) * _values(feed.spec for feed in checked.inputs)
        fits = scheduler.cache is not None and size <= scheduler.cache.limit // 2
        self._worth_storing = fits and not any(item.reader.holds_tensors for item in items[:1])

    def __len__(self) -> int:
        return len(self.items)

    def name(self, index: int) -> str:
        return self.items[index].name

    def load(self, index: int) -> Tensors:
        key = self._scheduler.key("stimulus", self._settings, self.fingerprints[index])
        arrays = self._scheduler.arrays(key, lambda: self._decode(index), hold=self._reread, store=self._worth_storing)
        return self._checked.feeds(list(arrays.values()))

    @cached_property
    def fingerprints(self) -> list[str]:
        def read(batch: range) -> list[str]:
            for index in batch:
                self._stamps[index] = _stamp(self.items[index])
            return [self._checked.stimuli.fingerprint(self.items[index]) for index in batch]

        batches = self._scheduler.stream(read, _batches(len(self), _HASHING_BATCH), f"Hashing {self.split}")
        return [fingerprint for batch in batches for fingerprint in batch]

    @cached_property
    def key(self) -> str:
        """Stands for the tensors, in order."""
        return self.key_of(range(len(self)))

    @cached_property
    def labelled_key(self) -> str:
        """Stands for the tensors, their names and their labels."""
        return digest(self.key, ascii([(item.name, item.label) for item in self.items]))

    def key_of(self, batch: range) -> str:
        return digest(self._settings, self._checked.inputs, " ".join(self.fingerprints[batch.start : batch.stop]))

    def batches(self) -> list[range]:
        """Runs of samples for one worker each. Their size follows the tensors, so that memory stays bounded."""
        network = self._checked.network
        values = _values([*self._checked.stream.data_inputs.values()] if self._checked.stream.framing else [])
        values += _values([*network.inputs.values(), *network.outputs.values()])
        size = max(1, min(_BATCH_SAMPLES, _BATCH_VALUES // max(values, 1)))
        return _batches(len(self), 1 << (size.bit_length() - 1))  # A model's fixed batch is mostly a power of two.

    def _decode(self, index: int) -> Tensors:
        item = self.items[index]
        arrays = self._checked.stimuli.load(item, self.split)
        if _stamp(item) != self._stamps[index]:  # Its hash, in the manifest and in the cache's keys, would be a lie.
            raise DataError(f"{item.path} changed during the run", fix="run again")
        return {str(place): array for place, array in enumerate(arrays)}


class Deferred(_TensorSequence):
    """Samples that cost something to set up, which a cached run should not pay."""

    def __init__(self, make: Callable[[], Samples]) -> None:
        self._make = make

    @cached_property
    def _samples(self) -> Samples:
        return self._make()

    def __len__(self) -> int:
        return len(self._samples)

    def name(self, index: int) -> str:
        return self._samples.name(index)

    def load(self, index: int) -> Tensors:
        return self._samples[index]


def _stamp(item: Item) -> int:
    """Changes when the file is written or replaced, even by one with the same date."""
    try:
        status = item.path.stat() if item.path else None
    except OSError:
        return 0
    return hash(status and (status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_size))


def _batches(count: int, size: int) -> list[range]:
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def _values(specs: Iterable[Spec]) -> int:
    """A size that is left open beyond the batch axis may be large."""
    shapes = ([size or (1024 if axis else 1) for axis, size in enumerate(spec.shape)] for spec in specs)
    return sum(map(math.prod, shapes))
