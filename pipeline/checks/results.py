"""The check of what a run makes: budgets, quantization settings, exports and verifications."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pipeline.backends.base import Context, Exporter, FrontEnd
from pipeline.backends.stages import staged
from pipeline.checks.checked import Checked
from pipeline.checks.faults import Faults
from pipeline.checks.network import Data, Model
from pipeline.model.chain.links import Chain
from pipeline.qgraph.backend import Backend
from pipeline.quant.settings import Calibration, Override, Quantization
from pipeline.recipe.graph import Graph, Node
from pipeline.recipe.load import Recipe
from pipeline.recipe.sections.registry import Role
from pipeline.targets.metrics import Metrics

_FOLDER_NAME = re.compile(r"\w[\w.+-]{0,99}")
_RUN_FILES = re.compile(r"float|verify\..*|.*\.(json|html|txt|zip)", re.IGNORECASE)


@dataclass(frozen=True)
class Settings:
    """The sections after the Targets, without those whose own keys are at fault."""

    graph: Graph
    calibration: Calibration
    quantization: Quantization
    overrides: Mapping[str, Override]
    exports: Mapping[str, Node[Exporter]]
    verifies: Mapping[str, Node[Any]]

    @property
    def backends(self) -> dict[str, Backend]:
        """By export, within what the runtimes that verify it can load."""
        backends = {name: node.config.backend() for name, node in self.exports.items()}
        for verify in (node.config for node in self.verifies.values()):
            for name in [verify.export] if verify.export in backends else list(backends):
                backends[name] = verify.limited(backends[name], self.quantization, (*self.overrides.values(),))
        return backends


def read_settings(graph: Graph, faults: Faults) -> Settings | None:
    def sound(role: Role) -> list[Node[Any]]:
        return [node for node in graph.of(role) if faults.attempt(partial(getattr, node, "config"))]

    calibration, quantization, overrides, exports, verifies, _ = map(
        sound, (Role.CALIBRATION, Role.QUANTIZATION, Role.OVERRIDE, Role.EXPORT, Role.VERIFY, Role.SWEEP)
    )
    _check_folder_names(graph.of(Role.EXPORT), faults)
    if calibration and calibration[0].config.samples == 0:
        faults.add(calibration[0].problem("Samples", "0 samples cannot calibrate anything", fix="write -1 for all"))
    if not quantization:
        return None
    # A verification of an export whose keys are at fault would only be told that there is no such export.
    names = {node.name for node in exports}
    return Settings(
        graph,
        calibration[0].config if calibration else Calibration(),
        quantization[0].config,
        {node.name: node.config for node in overrides},
        {node.suffix: node for node in exports},
        {node.suffix: node for node in verifies if names.issuperset(node.inputs)},
    )


def check_results(
    recipe: Recipe, data: Data, model: Model, settings: Settings, faults: Faults, allow_commands: bool
) -> Checked | None:
    """The quick checks. None if the recipe has any fault so far."""
    composition, metrics = model.composition, _metrics(model, settings)
    if model.every_target_passed and data.stimuli:
        faults.passes(recipe.graph.nodes["quantization"], metrics.check)
    exporters = {name: node.config for name, node in settings.exports.items()}
    for node in settings.verifies.values():
        faults.passes(node, partial(node.config.check, composition.network, exporters, allow_commands))
    if faults or data.stimuli is None:
        return None
    return Checked(
        recipe=recipe,
        stimuli=data.stimuli,
        network=composition.network,
        model_hashes=composition.hashes,
        stream=composition.stream,
        inputs=composition.bindings,
        targets=model.targets,
        metrics=metrics,
        exports=settings.exports,
        verifies=settings.verifies,
        calibration=settings.calibration,
        quantization=settings.quantization,
        overrides=tuple(settings.overrides.values()),
        backends=settings.backends,
        context=_context(data, model, metrics),
        steps=(*data.stimuli.steps, *model.steps),
    )


def check_exports(data: Data, model: Model, settings: Settings, faults: Faults) -> None:
    """The slow checks, which prepare the model as the quantizer would."""
    from pipeline.quant.preflight import check_request

    network, quantization, overrides = model.composition.network, settings.quantization, (*settings.overrides.values(),)
    nodes = settings.graph.nodes
    request = partial(check_request, network, quantization, overrides, [*settings.backends.values()])
    errors = faults.attempt(request, nodes["quantization"])
    for culprit, error in errors or ():
        name = next((name for name, each in settings.overrides.items() if each is culprit), "quantization")
        faults.add(nodes[name].locate(error))
    if errors is None or data.stimuli is None:
        return
    context = _context(data, model, _metrics(model, settings))
    for node in settings.exports.values():
        faults.passes(node, partial(staged(node.config, context).check, network, quantization, overrides, context))


def _metrics(model: Model, settings: Settings) -> Metrics:
    network, budgets = model.composition.network, settings.quantization
    outputs = model.composition.stream.scored(network.outputs)
    return Metrics(outputs, model.targets, budgets.min_sqnr, budgets.max_accuracy_drop, network.parts)


def _context(data: Data, model: Model, metrics: Metrics) -> Context:
    stream, facts = model.composition.stream, data.stimuli.front_end if data.stimuli else None
    chain, framing = (stream, None) if isinstance(stream, Chain) else (None, stream.framing)
    streams = [stage.stream for stage in stream.stages] if isinstance(stream, Chain) else [stream]
    front_end = FrontEnd(**vars(facts), framing=framing) if facts else None
    initial = {name: values for each in streams for name, values in each.initial.items()}
    return Context(front_end, metrics.class_names(), chain=chain, initial_state=initial)


def _check_folder_names(exports: list[Node[Any]], faults: Faults) -> None:
    seen = set()
    for node in exports:
        name = node.suffix
        if not _FOLDER_NAME.fullmatch(name) or _RUN_FILES.fullmatch(name):
            fix = "use letters, digits, - and _, and not the name of one of the run's own files"
            faults.add(node.problem("", f"{name} cannot be the name of an export's folder", fix=fix))
        elif name.lower() in seen:
            faults.add(node.problem("", "another export's name differs only in letter case", fix="rename one"))
        seen.add(name.lower())
