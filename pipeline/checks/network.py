"""The check from the files to the Targets: data against Size, Size against the model, labels against its outputs."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NoReturn, overload

from pipeline.checks.faults import Faults, silenced
from pipeline.checks.strides import stride_problem
from pipeline.checks.timing import timed
from pipeline.data.collect import collect
from pipeline.data.provider.section import declare
from pipeline.data.stimuli import Item, Stimuli, build_stimuli
from pipeline.model.cells.compose import Composition, compose
from pipeline.model.cells.piece import Port
from pipeline.model.cells.provided import SIZE_KEYS, Provided
from pipeline.model.cells.sections import OnnxCell
from pipeline.model.cells.wiring import UnknownError, Wiring
from pipeline.model.parts import Part
from pipeline.recipe.graph import Graph, Node
from pipeline.recipe.sections.names import target_subject
from pipeline.recipe.sections.registry import Role
from pipeline.recipe.spec import Spec, Step
from pipeline.support.errors import Problem, QuantiniError, RecipeError, SectionError
from pipeline.targets.base import MODEL_INPUT, Bound, Site

_COMPUTED_FROM_DATA = {Role.PROVIDER: ("_EpochSize",), Role.STATISTICS: ("_GlobalValue", "_MeanData", "_StdDevData")}


@dataclass(frozen=True)
class Data:
    """As much as is known of the data. Without `stimuli`, a fault has been noted."""

    stimuli: Stimuli | None
    provided: Provided | None
    labels: tuple[str, ...] | None


@dataclass(frozen=True)
class Model:
    composition: Composition
    targets: tuple[Bound, ...]
    every_target_passed: bool
    steps: tuple[Step, ...]


def check_data(graph: Graph, wiring: Wiring, faults: Faults) -> Data:
    inputs = wiring.provider_inputs()
    provider = graph.single(Role.PROVIDER)
    try:
        stimuli = build_stimuli(graph, inputs)
        return Data(stimuli, Provided(provider, stimuli.specs, stimuli.frame) if provider else None, stimuli.labels)
    except QuantiniError as error:
        faults.add(*(_for_streaming(problem, wiring) for problem in error.problems))
        _publish_failure(graph, error)
    # The declared size can still be held against the model, and the labels against its outputs.
    provided = labels = None
    with suppress(QuantiniError):
        shape = declare(graph).shape
        dtype = next((spec.dtype for spec in (inputs or {}).values()), "float32")
        provided = Provided(provider, (Spec(shape, dtype),)) if provider and shape else None
    with suppress(QuantiniError):
        labels = collect(graph, inputs or {}).labels
    return Data(None, provided, labels)


def _for_streaming(problem: Problem, wiring: Wiring) -> Problem:
    """Writing a frame's size in Size is the natural mistake, and padding each recording to it the wrong cure."""
    provider = wiring.graph.single(Role.PROVIDER)
    cells = [node.name for node in wiring.graph.of(Role.CELL) if _streams(node)]
    key = next(filter(provider.given, SIZE_KEYS), "") if provider else ""
    if not (cells and provider and key and problem.place == provider.place(key)):
        return problem
    note = f"[{cells[0]}] streams, so {key} describes a whole recording, and not one frame"
    return replace(problem, notes=(*problem.notes, note), fix=f"remove {key}: the cell cuts the frames")


def _streams(cell: Node[Any]) -> bool:
    """Whatever else is wrong with the cell."""
    with suppress(QuantiniError):
        return isinstance(cell.config, OnnxCell) and cell.config.streaming
    return False


def _publish_failure(graph: Graph, error: QuantiniError) -> None:
    """A value that borrows a key computed from the data shares the data's fault, and has none of its own."""

    def fail() -> NoReturn:
        raise RecipeError(*error.problems)

    for role, keys in _COMPUTED_FROM_DATA.items():
        for node, key in product(graph.of(role), keys):
            graph.publish(node.name, key, fail)


def check_model(wiring: Wiring, data: Data, faults: Faults) -> Model | None:
    graph = wiring.graph
    wired = [name for name in wiring.sections if name in wiring.pieces or name in wiring.operations]
    steps = [step for name in wired for step in faults.attempt(partial(_wired_steps, wiring, name)) or ()]
    nodes = graph.of(Role.TARGET)
    found = list(filter(None, (_bind(node, wiring, data, faults) for node in nodes)))
    if wiring.problems or not wiring.pieces or len(wiring.pieces) < len(graph.of(Role.CELL)) or not data.provided:
        return None
    if len(wiring.operations) < len(graph.of(Role.STEP)):
        return None
    composition = faults.attempt(lambda: compose(wiring, [port for ports, _ in found for port in ports.values()]))
    if composition is None:
        return None
    targets = [replace(bound, site=_renamed(bound.site, ports, composition.names)) for ports, bound in found]
    steps += [
        Step(b.site.section, f"{b.target.TYPE or 'TargetScore'} on {', '.join(b.site.tensors)}", b.site.spec)
        for b in targets
    ]
    return Model(composition, tuple(targets), len(found) == len(nodes), tuple(steps))


def try_cells(wiring: Wiring, faults: Faults) -> None:
    """Run each model once. Only that proves that the runtime has its operators, and that its weights fit together."""
    for piece in wiring.pieces.values():
        if isinstance(piece.node.config, OnnxCell) and not piece.stream.framing:
            faults.attempt(partial(piece.specs, piece.outputs, prove=True))


def check_strides(wiring: Wiring, data: Data, faults: Faults) -> None:
    for port, binding in wiring.bindings.items():
        piece = wiring.pieces.get(port.cell)
        if not (data.stimuli and piece and isinstance(piece.node.config, OnnxCell)) or piece.stream.framing:
            continue
        if problem := stride_problem(piece, binding, data.stimuli.sizes):
            faults.explain(problem)


def _wired_steps(wiring: Wiring, name: str) -> list[Step]:
    if step := wiring.operations.get(name):
        return [Step(name, step.step.TYPE, step.spec)]
    piece = wiring.pieces[name]
    cell = piece.node.config
    if not isinstance(cell, OnnxCell):
        return [Step(name, cell.TYPE, spec) for spec in piece.specs(piece.outputs).values()]
    kinds = dict.fromkeys(piece.stream.state, "state") | dict.fromkeys(piece.stream.constants, "constant")
    data = "frame" if piece.stream.framing else "input"
    inputs = [Step(name, f"{cell.file.name}, {kinds.get(key, data)} {key}", spec) for key, spec in piece.inputs.items()]
    return inputs + [Step(name, f"{cell.file.name}, output {key}", s) for key, s in piece.specs(piece.outputs).items()]


def _bind(node: Node[Any], wiring: Wiring, data: Data, faults: Faults) -> tuple[dict[str, Port], Bound] | None:
    """The ports are by the key that names each; the section's own tensor has none."""
    target = faults.attempt(lambda: node.config)
    ports: dict[str, Port] = {}
    sites = {}
    names = {"": target_subject(node.name), **(target.other_tensors() if target else {})}
    for key, name in names.items():
        try:
            if key and name == MODEL_INPUT:
                port = faults.attempt(partial(_input_behind, ports[""], key, wiring), node) if ports else None
            else:
                port = faults.attempt(partial(_port_of, name, key, node, wiring), node)
        except UnknownError:
            return None
        if port and (spec := faults.attempt(partial(wiring.spec, port))):
            ports[key], sites[key] = port, _site(node.name, port, spec, wiring, data)
    if not target or len(ports) < len(names):
        return None
    node.inputs = tuple(dict.fromkeys(port.cell for port in ports.values()))
    site = replace(sites.pop(""), others=sites)
    # With the data at fault, a Target's remarks on it, such as that it has no labels, would mislead.
    with silenced("pipeline.targets") if data.stimuli is None else nullcontext():
        return (ports, Bound(target, site)) if faults.passes(node, lambda: target.check(site)) else None


def _site(section: str, port: Port, spec: Spec, wiring: Wiring, data: Data) -> Site:
    stimuli = data.stimuli
    piece = wiring.pieces.get(port.cell)
    parts = piece.sizes.anatomy.parts(port.tensor, spec.shape) if piece else (Part(""),)
    items = _UsedItems(stimuli) if stimuli else ()
    site = timed(Site(section, port.tensor, spec, data.labels or (), items=items, parts=parts), port, wiring, stimuli)
    return replace(site, placement=stimuli.placement) if stimuli else site


def _renamed(site: Site, ports: Mapping[str, Port], names: Mapping[Port, str]) -> Site:
    """With the tensors' names in the composed network."""
    others = {key: replace(each, tensor=names[ports[key]]) for key, each in site.others.items()}
    return replace(site, tensor=names[ports[""]], others=others)


def _input_behind(port: Port, key: str, wiring: Wiring) -> Port:
    head = None if port.cell in wiring.operations else wiring.head(port.cell)
    inputs = list(head.stream.data_inputs) if head else []
    if not head or len(inputs) != 1:
        raise SectionError(key, f"no one input lies behind {port.tensor}", fix=f"set {key} to a tensor or a step")
    return Port(head.name, inputs[0])


def _port_of(subject: str, key: str, node: Node[Any], wiring: Wiring) -> Port:
    cells = wiring.order
    if not cells:
        raise UnknownError
    if subject in wiring.sections and subject not in cells:
        if subject not in wiring.operations:
            raise UnknownError
        return Port(subject, subject)
    cell, comma, tensor = subject.partition(",")
    if comma and cell in cells:
        return wiring.find(tensor, [cell], node, key)
    if subject not in cells:
        return wiring.find(subject, cells, node, key)
    piece = wiring.piece(subject)
    if subject in piece.tensors:
        return Port(subject, subject)
    if len(piece.outputs) > 1:
        fix = "name one of them, as in " + (f"{key}={piece.outputs[0]}" if key else f"[{piece.outputs[0]}.Target]")
        raise SectionError(key, f"[{subject}] has several outputs: {', '.join(piece.outputs)}", fix=fix)
    return Port(subject, piece.outputs[0])


class _UsedItems(Sequence[Item]):
    """The scored and the calibrating items, listed only if a Target asks: under OnError=Skip, that reads them."""

    def __init__(self, stimuli: Stimuli) -> None:
        self._stimuli = stimuli

    @cached_property
    def _items(self) -> list[Item]:
        return [*self._stimuli.scoring_items(), *self._stimuli.calibration_items()]

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Item]: ...

    def __getitem__(self, index: int | slice) -> Item | Sequence[Item]:
        return self._items[index]
