"""Runs a model over a recording frame by frame, with its state carried."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline.recipe.spec import Array, Spec, format_shape
from pipeline.runtime.base import Runner, Tensors
from pipeline.support.errors import DataError, ModelError


@dataclass(frozen=True)
class Framing:
    """How a recording is cut. Frame `t` is steps `t * hop - context` up to `t * hop + length`, with zeros outside."""

    length: int = 1
    hop: int = 1
    context: int = 0
    axis: int = -1
    stacked: bool = False
    """Whether recordings are already cut, with an axis of frames after the batch that the model does not have."""

    def count(self, steps: int) -> int:
        """Enough frames to leave no step out."""
        return 1 + max(0, -(-(steps - max(self.length, self.hop)) // self.hop))

    def steps(self, recording: Array) -> int:
        return int(recording.shape[1 if self.stacked else self.axis])

    def cut(self, recording: Array, index: int) -> Array:
        if self.stacked:
            return np.ascontiguousarray(recording[:, index])
        start, stop = index * self.hop - self.context, index * self.hop + self.length
        inside = recording.swapaxes(self.axis, -1)[..., max(start, 0) : stop]
        frame = np.zeros((*inside.shape[:-1], stop - start), recording.dtype)
        frame[..., max(-start, 0) : max(-start, 0) + inside.shape[-1]] = inside
        return np.ascontiguousarray(frame.swapaxes(self.axis, -1))

    def recording_spec(self, frame: Spec) -> Spec:
        shape = list(frame.shape)
        if self.stacked:
            shape.insert(1, None)
        else:
            shape[self.axis] = None
        return replace(frame, shape=tuple(shape))


@dataclass(frozen=True)
class Stream:
    """How a model's inputs are fed. With no framing and no constants, everything here passes samples through."""

    inputs: Mapping[str, Spec]
    """Every model input for one inference, batch axis included."""
    framing: Framing | None = None
    state: Mapping[str, str] = field(default_factory=dict)
    """Each state input and the output that feeds it at the next frame."""
    constants: Mapping[str, Array] = field(default_factory=dict)
    calibration_frames: int = -1
    initial: Mapping[str, Array] = field(default_factory=dict)
    """The state inputs that start a recording at other values than zero."""
    echoed: tuple[str, ...] = ()
    """The inputs that Targets read. A runner gives them back as they were fed, which few exports could."""

    @property
    def data_inputs(self) -> dict[str, Spec]:
        """The inputs that the provider feeds, as whole recordings where there is a framing."""
        fed = {name: s for name, s in self.inputs.items() if name not in self.state and name not in self.constants}
        return {name: self.framing.recording_spec(s) for name, s in fed.items()} if self.framing else fed

    def scored(self, outputs: Iterable[str]) -> list[str]:
        """`outputs` without those that only carry state."""
        every = list(outputs)
        return [name for name in every if name not in self.state.values()] or every

    def runner(self, model: Runner) -> Runner:
        """A runner of whole recordings, whose tensors get one more axis in front: the frames."""
        return _RecordingRunner(self, model) if self.framing or self.constants or self.echoed else model

    def frame_count(self, recording: Tensors) -> int:
        if not self.framing:
            return 1
        steps = {name: self.framing.steps(recording[name]) for name in self.data_inputs}
        if len(set(steps.values())) > 1 or 0 in steps.values():
            lengths = ", ".join(f"{name} has {count} steps" for name, count in steps.items())
            raise DataError(f"a recording cannot be cut into frames: {lengths}", fix="give its inputs one length")
        return self.framing.count(max(steps.values()))

    def frames(self, recording: Tensors) -> Iterator[Tensors]:
        """Each frame's data and constants."""
        names = list(self.data_inputs)
        for index in range(self.frame_count(recording)):
            data = {name: self.framing.cut(recording[name], index) for name in names} if self.framing else recording
            yield {**data, **self.constants}

    def initial_state(self) -> Tensors:
        specs = {name: self.inputs[name] for name in self.state}
        zeros = {name: np.zeros([1 if n is None else n for n in s.shape], s.dtype) for name, s in specs.items()}
        return zeros | dict(self.initial)

    def trace(self, model: Runner, recording: Tensors) -> Iterator[tuple[Tensors, Tensors]]:
        """Each frame's complete inputs and its outputs, from the initial state on."""
        state = self.initial_state()
        for frame in self.frames(recording):
            feeds = frame | state
            outputs = model.run([feeds])[0]
            yield feeds, outputs
            state = {name: _carried(name, state[name], source, outputs[source]) for name, source in self.state.items()}


def _carried(name: str, old: Array, source: str, new: Array) -> Array:
    if new.shape != old.shape:
        sizes = f"output {source} is {format_shape(new.shape)}, but input {name} is {format_shape(old.shape)}"
        raise ModelError(f"the state cannot be carried: {sizes}", fix="check the State pairs")
    return new.astype(old.dtype, copy=False)


@dataclass(frozen=True)
class _RecordingRunner(Runner):
    stream: Stream
    model: Runner

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        if not self.stream.framing:
            results = self.model.run([{**sample, **self.stream.constants} for sample in samples])
            return [self._with_echo(*pair) for pair in zip(samples, results, strict=True)]
        return [self._run_recording(recording) for recording in samples]

    def _with_echo(self, feeds: Tensors, outputs: Tensors) -> Tensors:
        return outputs | {name: feeds[name] for name in self.stream.echoed}

    def _run_recording(self, recording: Tensors) -> Tensors:
        count = self.stream.frame_count(recording)
        stacked: Tensors = {}
        for index, (feeds, given) in enumerate(self.stream.trace(self.model, recording)):
            outputs = self._with_echo(feeds, given)
            if index == 0:
                first = {name: outputs[name] for name in (*self.stream.scored(given), *self.stream.echoed)}
                stacked = {name: np.zeros((count, *each.shape), each.dtype) for name, each in first.items()}
            for name, stack in stacked.items():
                if outputs[name].shape != stack.shape[1:]:
                    raise ModelError(f"{name} changes its size from frame to frame, so it cannot be scored")
                stack[index] = outputs[name]
        return stacked
