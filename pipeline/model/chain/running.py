"""Runs a chain's stages one at a time, and finds what reaches each of them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pipeline.model.chain.links import Chain, Stage
from pipeline.model.network import Network
from pipeline.model.streaming.frames import Samples, frame_samples
from pipeline.recipe.spec import Array
from pipeline.runtime.base import NodeTime, Runner, Tensors
from pipeline.support.progress import Progress, silent

if TYPE_CHECKING:
    import onnx


class SideBySide(Runner):
    """One runner for a network whose stages each have their own. It runs those whose inputs a sample holds."""

    def __init__(self, stages: Sequence[Stage], runners: Sequence[Runner]) -> None:
        """Each runner goes by its cell's own tensor names."""
        self.stages, self.runners = stages, runners
        self.runtime, self.stand_in = runners[0].runtime, any(each.stand_in for each in runners)

    def run(self, samples: Sequence[Tensors]) -> list[Tensors]:
        results: list[Tensors] = [{} for _ in samples]
        for stage, runner in self._fed(samples[0] if samples else {}):
            names = {stage.own(name): name for name in stage.outputs}
            outputs = runner.run([own_inputs(stage, sample) for sample in samples])
            for result, own in zip(results, outputs, strict=True):
                result |= {names.get(name, name): value for name, value in own.items()}
        return results

    def time(self, sample: Tensors, repeats: int) -> Sequence[float]:
        times = [runner.time(own_inputs(stage, sample), repeats) for stage, runner in self._fed(sample)]
        return [sum(each) for each in zip(*times, strict=True)]

    def profile(self, sample: Tensors) -> list[NodeTime]:
        return [node for stage, runner in self._fed(sample) for node in runner.profile(own_inputs(stage, sample))]

    def close(self) -> None:
        for runner in self.runners:
            runner.close()

    def _fed(self, sample: Tensors) -> list[tuple[Stage, Runner]]:
        return [pair for pair in zip(self.stages, self.runners, strict=True) if pair[0].inlets[0].tensor in sample]


def own_inputs(stage: Stage, tensors: Mapping[str, Array]) -> Tensors:
    """The stage's share of the network's inputs, under the cell's own names."""
    return {stage.own(name): tensors[name] for name in stage.stream.inputs if name in tensors}


def renaming(stage: Stage) -> dict[str, str]:
    """To the cell's own names. Whatever else has one of them, such as a shared constant, swaps with it."""
    return {own: name for name, own in stage.own_names.items()} | dict(stage.own_names)


def stage_model(whole: onnx.ModelProto, stage: Stage) -> onnx.ModelProto:
    """The stage alone, from the network's model in any of its forms."""
    import onnx_ir as ir

    from pipeline.ir.editing import all_values, editable, remove_unused

    model, names = editable(whole), renaming(stage)
    graph = model.graph
    for value in [value for value in graph.outputs if value.name not in stage.outputs]:
        graph.outputs.remove(value)
    remove_unused(model, stage.probes)
    for value in [value for value in graph.inputs if value.name not in stage.stream.inputs]:
        graph.inputs.remove(value)
    weights = list(graph.initializers.values())
    graph.initializers.clear()
    for value in dict.fromkeys([*all_values(model), *weights]):
        value.name = names.get(value.name or "", value.name)
    for weight in weights:
        graph.register_initializer(weight)
    graph.name = stage.name
    return ir.serde.serialize_model(model)


def stage_network(network: Network, stage: Stage) -> Network:
    stream, own = stage.stream, stage.own
    return replace(
        network,
        model=stage_model(network.model, stage),
        inputs={own(name): spec for name, spec in stream.inputs.items()},
        outputs={own(name): network.outputs[name] for name in stage.outputs},
        probes=stage.probes,
        state={own(name): own(source) for name, source in stream.state.items()},
        constants=own_inputs(stage, stream.constants),
    )


def chain_samples(
    chain: Chain, recordings: Samples, model: Runner, *, progress: Progress = silent, jobs: int = 1
) -> Samples:
    """Complete inputs for single inferences of the network: each stage gets what the float chain brings it."""

    def of(stage: Stage) -> Samples:
        reaching = _Reaching(chain, stage, recordings, model)
        # What takes another model to make is made once, if it has the one size that the spool needs.
        costly = stage is not chain.stages[0] and all(None not in inlet.spec.shape for inlet in stage.inlets)
        return frame_samples(stage.stream, reaching, model, progress=progress, jobs=jobs, spooled=costly)

    return _Together([of(stage) for stage in chain.stages])


@dataclass(frozen=True)
class _Reaching:
    chain: Chain
    stage: Stage
    recordings: Samples
    model: Runner

    def __len__(self) -> int:
        return len(self.recordings)

    def __getitem__(self, index: int) -> Tensors:
        return self.stage.feeds(self.chain.follow(self.model, self.recordings[index], until=self.stage)[0])

    def name(self, index: int) -> str:
        return self.recordings.name(index)

    def group(self, index: int) -> Hashable:
        return self.recordings.group(index)


@dataclass(frozen=True)
class _Together:
    """A stage that runs less often than another repeats its samples."""

    parts: Sequence[Samples]

    def __len__(self) -> int:
        return max(map(len, self.parts))

    def __getitem__(self, index: int) -> Tensors:
        place = range(len(self))[index]
        return {name: value for part in self.parts for name, value in part[place % len(part)].items()}

    def name(self, index: int) -> str:
        return max(self.parts, key=len).name(index)

    def group(self, index: int) -> Hashable:
        return max(self.parts, key=len).group(index)
