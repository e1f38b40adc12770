"""A chain: the provider's output, then steps and models in any order.

Its models lie side by side in one `Network`, unconnected, so that the quantizer knows nothing of steps. A recording
passes through the chain one link at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline.data.transformation import Combination, Transformation
from pipeline.data.transforms.frames import Features
from pipeline.model.chain.signals import CHANNELS_FIRST, Inlet, Outlet, Signal, Source, time_axis
from pipeline.model.streaming.stream import Framing, Stream
from pipeline.recipe.spec import Array, Spec
from pipeline.runtime.base import Runner, Tensors
from pipeline.support.errors import DataError, QuantiniError

Signals = dict[str, Signal]


def result_spec(step: Transformation, specs: Sequence[Spec]) -> Spec:
    return step.combined_spec(specs) if isinstance(step, Combination) else step.output_spec(*specs)


@dataclass(frozen=True)
class Operation:
    """A step. Its signal has its section's name."""

    name: str
    step: Transformation
    inputs: tuple[str, ...]
    spec: Spec
    result: str
    """Its name among a runner's outputs: the section's, unless a tensor has that."""

    def run(self, signals: Signals) -> Signal:
        frames, specs = zip(*(signals[name] for name in self.inputs), strict=True)
        step = self.step
        try:
            spec = result_spec(step, specs)
            with np.errstate(all="ignore"):  # Scoring refuses what is not finite, by name.
                frame = step.combine(frames, specs) if isinstance(step, Combination) else step.apply(*frames, *specs)
        except Exception as error:  # Libraries and plug-ins raise their own kinds; the user needs the step.
            if isinstance(error, QuantiniError):
                raise DataError(f"[{self.name}]: {error.problems[0].message}", fix=error.problems[0].fix) from error
            raise DataError(f"[{self.name}] failed: {error!r}") from error
        frame = np.atleast_3d(frame)
        return Signal(frame, replace(spec, shape=frame.shape, dtype=frame.dtype.name))

    @property
    def tensor_spec(self) -> Spec:
        """As Targets get it: a waveform is (1, channels, samples), and frames are like a streaming model's."""
        spec = self.spec
        if isinstance(spec, Features):
            return Spec((1, spec.width) if spec.shape[2] == 1 else (1, spec.shape[2], spec.width), spec.dtype)
        rows, columns, channels = spec.shape
        shape = (1, channels, rows, columns) if time_axis(spec) is None else (1, channels, columns)
        return Spec(shape, spec.dtype, spec.sample_rate)

    def tensor(self, frame: Array) -> Array:
        if isinstance(self.spec, Features):
            rows = self.spec.in_rows(frame).swapaxes(1, 2)
            return np.ascontiguousarray(rows if self.spec.shape[2] == 1 else rows[:, None])
        planes = np.ascontiguousarray(frame.transpose(CHANNELS_FIRST))
        return planes[None] if time_axis(self.spec) is None else planes.swapaxes(0, 1)


@dataclass(frozen=True)
class Stage:
    """A cell, with the stateless cells that read it directly. Tensors go by their names in the network."""

    name: str
    stream: Stream
    inlets: tuple[Inlet, ...]
    outlets: tuple[Outlet, ...]
    outputs: tuple[str, ...]
    """With those that carry state."""
    probes: tuple[str, ...] = ()
    own_names: Mapping[str, str] = field(default_factory=dict)
    """The cell's own names for the inputs and outputs that the network had to rename."""

    def own(self, tensor: str) -> str:
        return self.own_names.get(tensor, tensor)

    def feeds(self, signals: Signals) -> Tensors:
        return {inlet.tensor: inlet.read(signals[inlet.source]) for inlet in self.inlets}


@dataclass(frozen=True)
class Chain:
    """Answers to the engine as a `Stream` does."""

    sources: tuple[Source, ...]
    links: tuple[Operation | Stage, ...]
    """In running order."""
    ends: tuple[str, ...]
    """The results of steps, and the outputs of stages, that nothing reads."""
    watched: tuple[str, ...] = ()
    """Those that Targets read."""

    @property
    def stages(self) -> tuple[Stage, ...]:
        return tuple(link for link in self.links if isinstance(link, Stage))

    @property
    def specs(self) -> dict[str, Spec]:
        """Every signal's."""
        specs = {source.signal: source.spec for source in self.sources}
        for link in self.links:
            specs |= {o.signal: o.spec for o in link.outlets} if isinstance(link, Stage) else {link.name: link.spec}
        return specs

    @property
    def framing(self) -> Framing | None:
        """The first streaming stage's."""
        return next(filter(None, (stage.stream.framing for stage in self.stages)), None)

    @property
    def data_inputs(self) -> dict[str, Spec]:
        return {source.signal: replace(source.spec, shape=(1, *source.spec.shape)) for source in self.sources}

    def scored(self, outputs: Iterable[str]) -> list[str]:
        return list(self.ends)

    def runner(self, model: Runner) -> Runner:
        """A runner of whole recordings. With several stages, `model` must be one that runs them one at a time."""
        return _ChainRunner(self, model)

    def follow(self, model: Runner, sample: Tensors, until: Stage | None = None) -> tuple[Signals, Tensors]:
        """Every signal and every result, or those that come before `until`."""
        signals = {source.signal: source.read(sample[source.signal][0]) for source in self.sources}
        results: Tensors = {}
        for link in self.links:
            if link is until:
                break
            if isinstance(link, Operation):
                signals[link.name] = signal = link.run(signals)
                if link.result in (*self.ends, *self.watched):
                    results[link.result] = link.tensor(signal.values)
            else:
                results |= link.stream.runner(model).run([link.feeds(signals)])[0]
                fed = signals[link.inlets[0].source].spec
                signals |= {outlet.signal: outlet.read(results[outlet.tensor], fed) for outlet in link.outlets}
        return signals, results


@dataclass(frozen=True)
class _ChainRunner(Runner):
    chain: Chain
    model: Runner

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        wanted = (*self.chain.ends, *self.chain.watched)
        results = (self.chain.follow(self.model, sample)[1] for sample in samples)
        return [{name: each[name] for name in wanted if name in each} for each in results]
