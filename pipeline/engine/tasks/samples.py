"""The calibration and scored sets, and the float model. Each loads on first use: a cached run needs little of them."""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, overload

from pipeline.data.stimuli import Item, Split, Stimuli
from pipeline.engine.digest import digest
from pipeline.engine.tools import Tools
from pipeline.model.cells.binding import Binding
from pipeline.model.chain.links import Chain
from pipeline.model.chain.running import SideBySide, chain_samples, stage_model
from pipeline.model.network import Network
from pipeline.model.streaming.frames import frame_samples
from pipeline.model.streaming.stream import Stream
from pipeline.quant.request import Samples
from pipeline.recipe.spec import Array, Spec
from pipeline.runtime.base import Runner, Tensors
from pipeline.runtime.session import ExecutionProvider, Session
from pipeline.support.errors import DataError

if TYPE_CHECKING:
    from onnx import ModelProto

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

    def __init__(self, tools: Tools, stimuli: Stimuli, feeds: Sequence[Binding], calibrating: int | None) -> None:
        """The first `calibrating` samples to calibrate on, which are read many times; for None, the scored set."""
        self._tools, self._stimuli, self._feeds, self._reread = tools, stimuli, feeds, calibrating is not None
        self.split: Split = stimuli.scoring_split if calibrating is None else stimuli.calibration_split
        self.items = items = stimuli.scoring_items() if calibrating is None else stimuli.calibration_items(calibrating)
        self._settings = digest(stimuli.settings_key(), self.split)
        self._stamps = [0] * len(items)
        # A tensor file is read faster than the cache, and a set that fills the cache would only push out all else.
        size, cache = 4 * len(items) * _values(feed.spec for feed in feeds), tools.workshop.cache
        fits = cache is not None and size <= cache.limit // 2
        self._worth_storing = fits and not any(item.reader.holds_tensors for item in items[:1])

    def __len__(self) -> int:
        return len(self.items)

    def name(self, index: int) -> str:
        return self.items[index].name

    def group(self, index: int) -> Hashable:
        return self._groups[index]

    @cached_property
    def _groups(self) -> list[int]:
        """For each item, the first one of its speaker, or of the file that it is a window of."""
        firsts: dict[object, int] = {}
        origins = (item.entry.group or (item.path if item.window else index) for index, item in enumerate(self.items))
        return [firsts.setdefault(origin, index) for index, origin in enumerate(origins)]

    def load(self, index: int) -> Tensors:
        part, decode = (self._settings, self.fingerprints[index]), partial(self._decode, index)
        arrays = [*self._tools.arrays("stimulus", part, decode, hold=self._reread, store=self._worth_storing).values()]
        return {feed.name: feed.tensor(arrays) for feed in self._feeds}

    @cached_property
    def fingerprints(self) -> list[str]:
        def read(batch: range) -> list[str]:
            for index in batch:
                self._stamps[index] = _stamp(self.items[index])
            return [self._stimuli.fingerprint(self.items[index]) for index in batch]

        batches = self._tools.workshop.stream(read, _batches(len(self), _HASHING_BATCH), f"Hashing {self.split}")
        return [fingerprint for batch in batches for fingerprint in batch]

    def stimulus(self, item: Item) -> tuple[Array, float | None]:
        """The item's first array as the provider gives it, and its sample rate."""
        return self._stimuli.load(item, self.split)[0], self._stimuli.specs[0].sample_rate

    def audio(self, index: int) -> tuple[Array, int] | None:
        """For an export's own front end."""
        return self._stimuli.audio(self.items[index], self.split)

    def content(self) -> dict[str, object]:
        return {
            "the pre-processing": (self._settings, self._feeds),
            f"the {self.split} samples": " ".join(self.fingerprints),
            f"the {self.split} names or labels": ascii([(item.name, item.label) for item in self.items]),
            f"the {self.split} groups": ascii(self._groups),
            f"the {self.split} truth": [(item.name, item.truth) for item in self.items if item.truth is not None],
        }

    def content_of(self, batch: range) -> object:
        return self._settings, self._feeds, " ".join(self.fingerprints[batch.start : batch.stop])

    def batches(self, model: FloatModel) -> list[range]:
        """Runs of samples for one worker each. Their size follows the tensors, so that memory stays bounded."""
        values = _values([*model.stream.data_inputs.values()] if model.stream.framing else [])
        values += _values([*model.network.inputs.values(), *model.network.outputs.values()])
        size = max(1, min(_BATCH_SAMPLES, _BATCH_VALUES // max(values, 1)))
        return _batches(len(self), 1 << (size.bit_length() - 1))  # A model's fixed batch is mostly a power of two.

    def _decode(self, index: int) -> Tensors:
        item = self.items[index]
        arrays = self._stimuli.load(item, self.split)
        if _stamp(item) != self._stamps[index]:  # Its hash, in the manifest and in the cache's keys, would be a lie.
            raise DataError(f"{item.path} changed during the run", fix="run again")
        return {str(place): array for place, array in enumerate(arrays)}


class FloatModel(Runner):
    """A Runner of single inferences, which also gives the inner tensors that Targets read."""

    def __init__(self, tools: Tools, network: Network, stream: Stream | Chain, on: ExecutionProvider) -> None:
        self._tools, self.network, self.stream, self.on = tools, network, stream, on
        self._runner: Runner | None = None
        self._lock = threading.Lock()

    def session(self, model: ModelProto) -> Runner:
        """Another model, opened as this one is."""
        if isinstance(self.stream, Chain) and len(stages := self.stream.stages) > 1:
            return SideBySide(stages, [Session(stage_model(model, each), each.probes, on=self.on) for each in stages])
        return Session(model, self.network.probes, on=self.on)

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        with self._lock:
            self._runner = self._runner or self.session(self.network.model)
        return self._runner.run(samples)

    def outputs(self, content: object, feeds: Sequence[Tensors]) -> list[Tensors]:
        """For whole samples, which `content` stands for."""
        return self._tools.samples("float-outputs", content, lambda: self.stream.runner(self).run(feeds))


class Inferences(_TensorSequence):
    """Complete inputs for single inferences: with constants, and for a streaming model a frame and its state."""

    def __init__(self, tools: Tools, model: FloatModel, samples: SampleSet) -> None:
        self._workshop, self._model, self._whole = tools.workshop, model, samples
        self.recordings = len(samples)

    @cached_property
    def _samples(self) -> Samples:
        shop, model = self._workshop, self._model
        if isinstance(model.stream, Chain):
            return chain_samples(model.stream, self._whole, model, progress=shop.progress, jobs=shop.jobs)
        return frame_samples(model.stream, self._whole, model, progress=shop.progress, jobs=shop.jobs)

    def __len__(self) -> int:
        return len(self._samples)

    def name(self, index: int) -> str:
        return self._samples.name(index)

    def group(self, index: int) -> Hashable:
        return self._samples.group(index)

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
