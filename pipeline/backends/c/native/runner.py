"""Runs the built export: `model_run --serve` in a child process, fed through pipes."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.backends.c.arena import plan_arena
from pipeline.backends.c.folder import read_footprint
from pipeline.backends.c.lower import lower
from pipeline.backends.c.native.audio import AudioPipe
from pipeline.backends.c.native.compiler import find_compiler
from pipeline.backends.c.ports import feed, float_bytes, state_of, to_real
from pipeline.backends.c.program import Program, Tensor
from pipeline.backends.c.schedule import schedule_program
from pipeline.backends.c.schedule.views import Buffer, View
from pipeline.backends.c.settings import CSettings
from pipeline.qgraph.plan import Plan
from pipeline.recipe.spec import Array
from pipeline.runtime.base import AudioChain, Tensors
from pipeline.runtime.piped import PipedRunner


def load_binary(section: CSettings, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str]) -> "Binary | None":
    scratch.mkdir(parents=True, exist_ok=True)
    own = Path(tempfile.mkdtemp(prefix="c-", dir=scratch))
    compiler = find_compiler(own)
    if compiler is None:
        return None
    binary = Binary(lower(plan, section.rescaling), [str(own.resolve() / "model_run")], probes)
    compiler.build(folder, own / "model_run", ["-DQ_TRACE"] if binary.probes else [])
    binary.chain = read_footprint(folder).get("chain")
    binary.runtime = f"C, {binary.greeting()}, {compiler.version()}"
    return binary


class Binary(PipedRunner):
    """With probes, `command` must have been built with Q_TRACE, and sends each step's output first.

    Its greeting names its kernels.
    """

    def __init__(self, program: Program, command: Sequence[str], probes: Sequence[str] = ()) -> None:
        super().__init__("the C export", [*command, "--serve"])
        self.program, self.audio = program, AudioPipe(command)
        self.chain: Mapping[str, Any] | None = None
        schedule = schedule_program(program)
        arena = plan_arena(schedule.calls, [view.buffer for view in schedule.state])
        self._views, self._state_bytes = schedule.views, arena.state_bytes
        self._state_starts = {block.buffer: block.offset for block in arena.blocks[: len(program.state)]}
        self._trace_starts: dict[Buffer, int] = {}
        traced = 0
        for call in schedule.calls:
            self._trace_starts[call.output.buffer] = traced
            traced += call.output.buffer.bytes
        written = self._trace_starts.keys() - self._state_starts.keys()
        reached = {name: tensor for name in probes if (tensor := program.named.get(name)) in self._views}
        self.probes = {name: tensor for name, tensor in reached.items() if self._views[tensor].buffer in written}
        self._trace_bytes = traced if self.probes else 0

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        size = self._trace_bytes + 4 * sum(tensor.size for tensor in self.program.outputs.values()) + self._state_bytes
        return [self._results(self.ask(self._request(sample, 0), size)) for sample in samples]

    def time(self, sample: Tensors, repeats: int) -> Sequence[float]:
        """The seconds that each inference takes, by the program's own clock."""
        each = self._trace_bytes + 8
        reply = self.ask(self._request(sample, repeats), self._trace_bytes + repeats * each)
        return [float(np.frombuffer(reply, "<f8", 1, len(reply) - 8 - run * each)[0]) for run in range(repeats)]

    def front_end(self) -> Callable[[Array, int], Tensors] | None:
        return self._features if self.audio.greeting() == "features" else None

    def audio_chain(self) -> AudioChain | None:
        return partial(self.audio.through_chain, self.chain) if self.chain else None

    def close(self) -> None:
        super().close()
        self.audio.close()

    def _features(self, samples: Array, rate: int) -> Tensors:
        [(name, tensor)] = self.program.inputs.items()
        return {name: self.audio.hear(samples, rate).reshape(-1, *tensor.shape)}

    def _request(self, sample: Tensors, repeats: int) -> bytes:
        state = bytearray(self._state_bytes)
        for tensor, stored in state_of(self.program, sample).items():
            view = self._views[tensor]
            _elements(state, self._state_starts[view.buffer], view, tensor)[view.offsets] = stored
        inputs = float_bytes(feed(sample, name, tensor) for name, tensor in self.program.inputs.items())
        return repeats.to_bytes(4, "little") + state + inputs

    def _results(self, reply: bytes) -> Tensors:
        def read(tensor: Tensor, start: int) -> Array:
            view = self._views[tensor]
            return to_real(tensor, np.asarray(_elements(reply, start, view, tensor)[view.offsets]))

        results = {
            name: read(tensor, self._trace_starts[self._views[tensor].buffer]) for name, tensor in self.probes.items()
        }
        start = self._trace_bytes
        for name, tensor in self.program.outputs.items():
            results[name] = np.frombuffer(reply, "<f4", tensor.size, start).reshape(tensor.shape).copy()
            start += 4 * tensor.size
        for state in self.program.state:
            results[state.output] = read(state.before, start + self._state_starts[self._views[state.before].buffer])
        return results


def _elements(memory: bytes | bytearray, start: int, view: View, tensor: Tensor) -> Array:
    return np.frombuffer(memory, tensor.dtype, view.buffer.bytes // tensor.itemsize, start)
