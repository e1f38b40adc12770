"""Exports a chain's stages one by one, each as if it were a recipe's only model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

from pipeline.backends.base import Assessment, Context, Exporter
from pipeline.model.chain.links import Stage
from pipeline.model.chain.running import SideBySide, own_inputs, renaming, stage_model, stage_network
from pipeline.model.network import Network
from pipeline.qgraph.backend import Backend
from pipeline.qgraph.plan import Node, Plan, walk
from pipeline.quant.settings import Override, Quantization
from pipeline.runtime.base import Runner, Tensors
from pipeline.runtime.session import CPU, ExecutionProvider
from pipeline.support.errors import SectionError


def staged(exporter: Exporter, context: Context) -> Exporter:
    """What writes `exporter`'s section for this recipe."""
    stages = context.chain.stages if context.chain else ()
    return exporter.for_stages(stages) or ByStage(exporter, stages) if len(stages) > 1 else exporter


def stage_plan(plan: Plan, stage: Stage) -> Plan:
    """An ordinary plan of one stage, under its cell's own tensor names."""
    names = renaming(stage)

    def own(tensors: Sequence[str]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in tensors)

    def renamed(node: Node) -> Node:
        tensors = {"inputs": own(node.inputs), "outputs": own(node.outputs), "inner": own(node.inner)}
        return replace(node, body=tuple(map(renamed, node.body)), **tensors)  # type: ignore[arg-type]

    source, model = stage_model(plan.source, stage), stage_model(plan.model, stage)
    made = {name for each in (source, model) for node in each.graph.node for name in node.output if name}
    nodes = tuple(node for node in map(renamed, plan.nodes) if not made.isdisjoint(node.outputs))
    inputs = {stage.own(name): plan.inputs[name] for name in stage.stream.inputs if name in plan.inputs}
    used = {*inputs, *made, *(name for node in walk(nodes) for name in (*node.inputs, *node.outputs, *node.inner))}
    return replace(
        plan,
        source=source,
        model=model,
        inputs=inputs,
        nodes=nodes,
        edges={name: edge for name, edge in zip(own([*plan.edges]), plan.edges.values(), strict=True) if name in used},
        state={stage.own(name): stage.own(source) for name, source in stage.stream.state.items()},
        constants=own_inputs(stage, plan.constants),
        keep_float32=tuple(name for name in own(plan.keep_float32) if name in used),
    )


def stage_context(context: Context, stage: Stage) -> Context:
    return replace(
        context,
        front_end=None,
        chain=None,
        labels=context.labels if context.chain and set(context.chain.ends) & set(stage.outputs) else (),
        examples=tuple(own_inputs(stage, example) for example in context.examples),
        initial_state=own_inputs(stage, context.initial_state),
    )


@dataclass(frozen=True)
class ByStage(Exporter):
    """Gives each stage a folder of its name."""

    exporter: Exporter
    stages: tuple[Stage, ...]

    def __post_init__(self) -> None:
        for name in ("TYPE", "SHIPS_SAMPLES", "SHIPS_LABELS"):
            object.__setattr__(self, name, getattr(self.exporter, name))

    def of_stage(self, stage: Stage) -> Exporter:
        """The section as it stands for one stage's folder."""
        return self.exporter

    def backend(self) -> Backend:
        return self.exporter.backend()

    def check(
        self, network: Network, quantization: Quantization, overrides: Sequence[Override], context: Context
    ) -> list[SectionError]:
        names = [stage.name.lower() for stage in self.stages]
        for stage in self.stages:
            if not re.fullmatch(r"\w[\w.+-]{0,99}", stage.name) or names.count(stage.name.lower()) > 1:
                fix = "name it in letters, digits, - and _, and unlike the other cells"
                return [SectionError("", f"the cell [{stage.name}] cannot give its name to a folder", fix=fix)]
        parts = ((stage_network(network, stage), stage_context(context, stage)) for stage in self.stages)
        return [error for part, told in parts for error in self.exporter.check(part, quantization, overrides, told)]

    def write(self, plan: Plan, context: Context, folder: Path) -> None:
        for stage in self.stages:
            (folder / stage.name).mkdir()
            self.exporter.write(stage_plan(plan, stage), stage_context(context, stage), folder / stage.name)

    def load(
        self, plan: Plan, folder: Path, scratch: Path, probes: Sequence[str] = (), on: ExecutionProvider = CPU
    ) -> Runner | None:
        runners = []
        for stage in self.stages:
            (scratch / stage.name).mkdir(exist_ok=True)
            inner = [name for name in probes if name in stage.probes]
            if runner := self.exporter.load(
                stage_plan(plan, stage), folder / stage.name, scratch / stage.name, inner, on
            ):
                runners.append(runner)
        if len(runners) == len(self.stages):
            return SideBySide(self.stages, runners)
        for runner in runners:
            runner.close()
        return None

    def assess(self, plan: Plan, folder: Path, runner: Runner | None, samples: Sequence[Tensors]) -> Assessment:
        runners = runner.runners if isinstance(runner, SideBySide) else [None] * len(self.stages)
        found = {
            stage.name: self.exporter.assess(
                stage_plan(plan, stage), folder / stage.name, own, StageSamples(stage, samples)
            )
            for stage, own in zip(self.stages, runners, strict=True)
        }
        return Assessment(
            {"stages": {name: dict(each.facts) for name, each in found.items()}},
            tuple(f"[{name}] {failure}" for name, each in found.items() for failure in each.failures),
            tuple(f"[{name}] {notice}" for name, each in found.items() for notice in each.notices),
        )

    def same_outputs(self, plan: Plan, folder: Path, scratch: Path, earlier: Mapping[str, Path]) -> tuple[bool, str]:
        answers = []
        for stage in self.stages:
            (scratch / stage.name).mkdir(exist_ok=True)
            prefix = f"{stage.name}/"
            own = {name.removeprefix(prefix): path for name, path in earlier.items() if name.startswith(prefix)}
            answers.append(self.exporter.same_outputs(stage_plan(plan, stage), folder / prefix, scratch / prefix, own))
        return min(answers)

    def size(self, folder: Path) -> int | None:
        sizes = [self.exporter.size(folder / stage.name) for stage in self.stages]
        return None if None in sizes else sum(filter(None, sizes))


@dataclass(frozen=True)
class StageSamples(Sequence[Tensors]):
    """One stage's share of the network's inputs."""

    stage: Stage
    samples: Sequence[Tensors]

    def __len__(self) -> int:
        return len(self.samples)

    @overload
    def __getitem__(self, index: int) -> Tensors: ...

    @overload
    def __getitem__(self, index: slice) -> list[Tensors]: ...

    def __getitem__(self, index: Any) -> Any:
        chosen = self.samples[index]
        return (
            [own_inputs(self.stage, each) for each in chosen]
            if isinstance(index, slice)
            else own_inputs(self.stage, chosen)
        )
