"""Feeds each cell and step from the provider or from earlier ones, and proves that the sizes agree."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from pipeline.model.cells.binding import Binding, can_cast, fit, fit_whole
from pipeline.model.cells.piece import Piece, Port, load_piece
from pipeline.model.cells.provided import Provided
from pipeline.model.cells.recordings import recording_mismatch
from pipeline.model.cells.sections import OnnxCell
from pipeline.model.cells.steps import frame_by_frame, inlet, operation
from pipeline.model.chain.links import Operation
from pipeline.model.chain.signals import CHANNELS_FIRST, Inlet, Outlet, outlet
from pipeline.model.signature import has_rank
from pipeline.model.streaming.stream import Stream
from pipeline.recipe.edges import WIRED, Link, links_of, models_before
from pipeline.recipe.graph import Graph, Node
from pipeline.recipe.sections.registry import Role
from pipeline.recipe.spec import Shape, Spec, format_shape
from pipeline.support.errors import Problem, RecipeError, SectionError, did_you_mean

_log = logging.getLogger(__name__)

_ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "Softplus")
"""Those that N2D2 merges into the cell before them."""

COMPUTED_KEYS = {
    "_NbOutputs": ("out", 1),
    "_OutputsHeight": ("out", -2),
    "_OutputsWidth": ("out", -1),
    "_NbChannels": ("in", 1),
    "_ChannelsHeight": ("in", -2),
    "_ChannelsWidth": ("in", -1),
}
"""What other values may borrow from a cell: an axis of its first input or output, taken as NCHW."""

Source = Port | int | str
"""A cell's tensor, the index of one of the provider's arrays, or a step's name."""


class UnknownError(Exception):
    """The answer depends on a section whose own fault is already reported."""


class Wiring:
    """Goes as far as each fault allows, and gathers them all in `problems`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.problems: list[Problem] = []
        self.pieces: dict[str, Piece] = {}
        self.bindings: dict[Port, Binding] = {}
        """The inputs that the provider feeds. In a stage, further readers of an array are wired to the first."""
        self.operations: dict[str, Operation] = {}
        self.outlets: dict[Port, Outlet] = {}
        """The outputs that steps or other stages read."""
        self.signals: dict[str, Spec] = {}
        self._cells = [node for node in graph.ordered() if node.role is Role.CELL]
        self.order = [node.name for node in self._cells]
        """Every cell, after those that it reads."""
        self.sections = [node.name for node in graph.ordered() if node.role in WIRED]
        """Those and the steps, likewise."""
        self.provided: Provided | None = None
        self._first_stage = ""
        """That of the cells which read the provider alone, and do not stream."""
        self._connected: set[str] = set()
        for node in self._cells:
            try:
                if node.kind is OnnxCell:
                    self.pieces[node.name] = load_piece(node)
            except RecipeError as error:
                self.problems += error.problems

    def provider_inputs(self) -> dict[str, Spec] | None:
        """What the model declares for the provider's arrays, batch axis included; None if no model says."""
        choices = []
        for piece in self.pieces.values():
            try:
                links, inputs = links_of(self.graph, piece.node), piece.stream.data_inputs
            except RecipeError:
                continue
            links = links * len(inputs) if len(links) == 1 else links
            pairs = zip(inputs.items(), links, strict=False)
            choices.append({name: spec for (name, spec), link in pairs if link.from_provider})
        return max(choices, key=len, default=None) or None

    def connect(self, provided: Provided | None) -> None:
        """With nothing provided, which happens when the provider is at fault, the models' own sizes stand in."""
        self.provided = provided
        self.signals = {source.signal: source.spec for source in provided.sources} if provided else {}
        for node, (key, (side, axis)) in product(self._cells, COMPUTED_KEYS.items()):
            self.graph.publish(node.name, key, partial(self._computed, node, side, axis))
        for name in self.sections:
            self._connect_once(self.graph.nodes[name])

    def find(self, name: str, cells: Iterable[str], reader: Node[Any], key: str) -> Port:
        """The tensor called `name` in one of `cells`. Raises SectionError, or UnknownError if a cell is at fault."""
        cells = list(cells)
        pieces = [self.pieces[cell] for cell in cells if cell in self.pieces]
        holders = [piece for piece in pieces if name in piece.tensors]
        if len(holders) > 1:
            fix = f"name the cell too: {' or '.join(f'{piece.name},{name}' for piece in holders)}"
            raise SectionError(key, f"several cells have a tensor {name}", fix=fix)
        if holders:
            _note_activation(holders[0], name, reader, key)
            return Port(holders[0].name, name)
        if len(pieces) < len(cells):
            raise UnknownError
        raise _no_tensor(name, pieces, [step.name for step in self.graph.of(Role.STEP)], key)

    def piece(self, cell: str) -> Piece:
        if cell not in self.pieces:
            raise UnknownError
        return self.pieces[cell]

    def head(self, cell: str) -> Piece:
        """The cell that opens this one's stage."""
        return self.piece(self.piece(cell).stage or cell)

    def fed(self, cell: str) -> Spec | None:
        """The signal that this cell's stage runs on; the first, if there are several."""
        return next((self.signals[each.source] for each in self.head(cell).inlets.values()), None)

    def spec(self, port: Port) -> Spec:
        if port.cell in self.operations:
            return self.operations[port.cell].tensor_spec
        return self.piece(port.cell).specs([port.tensor])[port.tensor]

    def _computed(self, node: Node[Any], side: str, axis: int) -> int:
        self._connect_once(node)
        piece = self.pieces.get(node.name)
        if piece is None:
            raise RecipeError(*self.problems or [node.problem("", "this cell's size is borrowed by a cell before it")])
        shape = (
            self.spec(Port(node.name, piece.outputs[0])) if side == "out" else next(iter(piece.inputs.values()))
        ).shape
        size = (*shape[:2], *[1] * (4 - len(shape)), *shape[2:])[axis]
        if size is None:
            raise RecipeError(
                node.problem("", f"a size of this cell is borrowed, but it varies: {format_shape(shape)}")
            )
        return size

    def _connect_once(self, node: Node[Any]) -> None:
        if node.name in self._connected or node.role not in WIRED:
            return
        self._connected.add(node.name)
        for name in node.inputs:
            self._connect_once(self.graph.nodes[name])
        try:
            (self._connect_cell if node.role is Role.CELL else self._connect_step)(node)
        except UnknownError:
            return
        except SectionError as error:
            self.problems.append(node.locate(error))
        except RecipeError as error:
            self.problems += error.problems

    def _connect_step(self, node: Node[Any]) -> None:
        node.config  # noqa: B018  Its keys' faults are told even if its inputs are unknown.
        if not node.inputs:
            raise UnknownError
        sources = (each for link in links_of(self.graph, node) for each in self._linked(node, link))
        self.operations[node.name] = step = operation(node, [self._signal(source) for source in sources])
        self.signals[node.name] = step.spec

    def _connect_cell(self, node: Node[Any]) -> None:
        cell = node.config
        if not node.inputs:
            raise UnknownError
        if not isinstance(cell, OnnxCell):
            from pipeline.model.cells.native import INPUT, native_model

            (source,) = self._sources(node, [INPUT])
            spec = self.spec(source) if isinstance(source, Port) else self._batched(source)
            model = native_model(cell, node.name, spec)
            self.pieces[node.name] = Piece(node, model, Stream({INPUT: spec}), {INPUT: spec})
        piece = self.piece(node.name)
        names = list(piece.stream.data_inputs)
        sources = dict(zip(names, self._sources(node, names), strict=True))
        piece.stage = self._stage_of(piece, list(sources.values()))
        if piece.stage == piece.name and not any(isinstance(source, int) for source in sources.values()):
            frame_by_frame(piece, [self._signal(source)[1] for source in sources.values()])
        for name, source in sources.items():
            wanted = piece.stream.data_inputs[name]
            if isinstance(source, int):
                if self.provided:
                    self._bind(piece, name, wanted, source, self.provided)
            elif isinstance(source, Port) and piece.stage != piece.name:
                self._wire(piece, name, wanted, source)
            else:
                self._feed(piece, inlet(piece, name, *self._signal(source)))

    def _stage_of(self, piece: Piece, sources: list[Source]) -> str:
        """A cell joins those that it reads, unless it streams, reads a step, or reads several stages."""
        if piece.stream.framing or any(isinstance(source, str) for source in sources):
            return piece.name
        if all(isinstance(source, int) for source in sources):
            self._first_stage = self._first_stage or piece.name
        stages = {self.head(each.cell).name if isinstance(each, Port) else self._first_stage for each in sources}
        return stages.pop() if len(stages) == 1 else piece.name

    def _signal(self, source: Source) -> tuple[str, Spec]:
        if isinstance(source, Port):
            name = self._outlet(source).signal
        elif isinstance(source, int):
            name = self.provided.sources[source].signal if self.provided else ""
        else:
            name = source
        if name not in self.signals:
            raise UnknownError
        return name, self.signals[name]

    def _outlet(self, port: Port) -> Outlet:
        piece, head, fed = self.piece(port.cell), self.head(port.cell), self.fed(port.cell)
        if port.tensor not in piece.outputs:
            problem = f"only a model's outputs can be read here, and those of [{piece.name}] are"
            fix = f"export the model with {port.tensor} as an output, or drop what follows it with Ignore"
            raise SectionError("Input", f"{problem} {', '.join(piece.outputs)}", fix=fix)
        if fed is None:
            raise UnknownError
        name = piece.name if len(piece.outputs) == 1 else f"{piece.name},{port.tensor}"
        found = outlet(name, port.tensor, self.spec(port), head.stream.framing, fed, next(iter(head.inlets.values())))
        self.outlets[port], self.signals[name] = found, found.spec
        return found

    def _feed(self, piece: Piece, found: Inlet) -> None:
        name = found.tensor
        piece.inlets[name] = found
        if not piece.stream.framing:
            piece.inputs[name] = found.spec
        elif None in piece.inputs[name].shape:
            piece.inputs[name] = _frame_of(piece, name, found.spec)

    def _batched(self, source: int | str) -> Spec:
        if isinstance(source, str):
            signal = self._signal(source)[1]
            return Spec((1, *(signal.shape[axis] for axis in CHANNELS_FIRST)), signal.dtype)
        if self.provided is None:
            raise UnknownError
        spec = self.provided.specs[source]
        return Spec((1, *spec.shape), spec.dtype)

    def _sources(self, node: Node[Any], inputs: list[str]) -> list[Source]:
        links = links_of(self.graph, node)
        arrays = len(self.provided.specs) if self.provided else len(inputs)
        if all(link.from_provider for link in links) and arrays > 1 and len(links) in (1, len(inputs)):
            return self._arrays_for(inputs, arrays)
        turns = iter(range(len(links)))
        sources: list[Source] = []
        for link in links:
            sources += [min(next(turns), arrays - 1)] if link.from_provider else self._linked(node, link)
        if len(sources) != len(inputs):
            raise _wrong_count(node, inputs, sources)
        return sources

    def _linked(self, node: Node[Any], link: Link) -> list[Source]:
        if link.from_provider:
            return list(range(len(self.provided.specs) if self.provided else 1))
        if link.cell and self.graph.nodes[link.cell].role is Role.STEP:
            return [link.cell]
        return [*self._ports(node, link)]

    def _arrays_for(self, inputs: list[str], arrays: int) -> list[Source]:
        names = list(self.provider_inputs() or ())
        if all(name in names[:arrays] for name in inputs):
            return [names.index(name) for name in inputs]
        if len(inputs) != arrays:
            raise SectionError("Input", f"a stimulus has {arrays} arrays, but this cell takes {len(inputs)}")
        return list(range(arrays))

    def _ports(self, node: Node[Any], link: Link) -> list[Port]:
        if not link.tensor:
            return [Port(link.cell, name) for name in self.piece(link.cell).outputs]
        return [self.find(link.tensor, [link.cell] if link.cell else models_before(self.graph, node), node, "Input")]

    def _bind(self, piece: Piece, name: str, wanted: Spec, index: int, provided: Provided) -> None:
        given = provided.specs[index]
        shape = provided.shape_for(index, wanted.shape) if _ranked(piece, name) else None
        if shape is None:
            shape = self._regardless(piece, name, wanted, given.shape)
        if shape is None and piece.stream.framing:
            raise RecipeError(recording_mismatch(provided, index, piece, name))
        if shape is None:
            raise RecipeError(provided.mismatch(index, piece.node, name, wanted.shape))
        if not can_cast(given.dtype, wanted.dtype):
            problem = f"the model's input {name} is {wanted.dtype}, but the stimuli are {given.dtype}"
            fix = "export the model with a float input, or feed it integers from a tensor database"
            raise SectionError("File", problem, fix=fix)
        spec = Spec(shape, wanted.dtype)
        source = provided.sources[index]
        self._feed(piece, Inlet(name, source.signal, source.axes, spec))
        own = (port for port in self.bindings if self.pieces[port.cell].stage == piece.stage)
        first = next((port for port in own if self.bindings[port].index == index), None)
        if first is None:
            self.bindings[Port(piece.name, name)] = Binding(name, index, spec)
        else:
            piece.sources[name] = first

    def _wire(self, piece: Piece, name: str, wanted: Spec, port: Port) -> None:
        given = self.spec(port)
        shape = fit(given.shape[1:], wanted.shape, loose=True) or fit_whole(given.shape, wanted.shape)
        if shape is None or not _ranked(piece, name):
            shape = self._regardless(piece, name, wanted, given.shape[1:])
        if shape is None or not can_cast(given.dtype, wanted.dtype):
            source = self.pieces[port.cell].node
            problem = f"{port.tensor} is {given}, but the model's input {name} takes {wanted}"
            notes = [f"{port.tensor} comes from {source.origin('File' if source.given('File') else 'Type')}"]
            raise SectionError("Input", problem, notes=notes, fix=_wiring_fix(given.shape, wanted.shape))
        piece.inputs[name] = Spec(shape, wanted.dtype)
        piece.sources[name] = port

    def _regardless(self, piece: Piece, name: str, wanted: Spec, sample: Shape) -> Shape | None:
        """The input's new shape, where the model declares none or the recipe overrules it."""
        if _ranked(piece, name) and not (piece.node.config.ignore_input_size and not piece.stream.framing):
            return None
        from pipeline.model.cells.adapt import with_input_size

        shape = fit(sample, (None,) * len(wanted.shape), loose=True) or (1, *sample)
        piece.model = with_input_size(piece.model, name, Spec(shape, wanted.dtype))
        piece.resized = True
        return shape


def _ranked(piece: Piece, name: str) -> bool:
    return any(value.name == name and has_rank(value) for value in piece.model.graph.input)


def _frame_of(piece: Piece, name: str, recording: Spec) -> Spec:
    """A frame's open sizes are the recording's."""
    frame, framing = piece.inputs[name], piece.stream.framing
    sizes = (recording.shape[0], *recording.shape[2:]) if framing and framing.stacked else recording.shape
    return replace(frame, shape=tuple(own or size for own, size in zip(frame.shape, sizes, strict=True)))


def _wiring_fix(given: Shape, wanted: Shape) -> str:
    if len(given) == 4 and fit((given[1], given[3], given[2]), wanted):
        return "the last two axes are swapped: switch this cell's Transpose key"
    if sorted(map(str, given[1:])) == sorted(map(str, wanted[1:])) and given[1:] != wanted[1:]:
        return "the axes are in another order: put a Type=Transpose cell between the two"
    return f"name a tensor of {format_shape(wanted)}, as Input=CELL,TENSOR"


def _wrong_count(node: Node[Any], inputs: list[str], sources: list[Source]) -> SectionError:
    words = (each.tensor if isinstance(each, Port) else each for each in sources)
    given = ", ".join(word if isinstance(word, str) else "the stimulus" for word in words)
    if not isinstance(node.config, OnnxCell):
        return SectionError("Input", f"this cell takes one tensor, not {given}", fix="name one, as Input=CELL,TENSOR")
    problem = f"the model takes {len(inputs)} ({', '.join(inputs)}), but Input gives {len(sources)} ({given})"
    fix = "give Input one item for each; an input that never changes goes in Constants, and carried state in State"
    return SectionError("Input", f"wrong number of inputs: {problem}", fix=fix)


def _no_tensor(name: str, pieces: list[Piece], steps: list[str], key: str) -> SectionError:
    outputs = [tensor for piece in pieces for tensor in piece.outputs]
    notes = [f"the outputs of [{piece.name}] are: {', '.join(piece.outputs)}" for piece in pieces]
    by_node = [node.output[0] for piece in pieces for node in piece.model.graph.node if node.name == name]
    known = [*(tensor for piece in pieces for tensor in piece.tensors), *(piece.name for piece in pieces)]
    fix = (
        did_you_mean(name, [*outputs, *steps])
        or did_you_mean(name, known)
        or f"use {outputs[-1]}, or an inner tensor's name"
    )
    if " " in name and set(name.split()) <= {*known, *steps}:
        fix = f"put commas between them: {','.join(name.split())}"
    if by_node:
        fix = f"{name} is a node; use its output, {by_node[0]}"
    return SectionError(key, f"there is no tensor or cell called {name}", notes=notes, fix=fix)


def _note_activation(piece: Piece, name: str, reader: Node[Any], key: str) -> None:
    readers = [node for node in piece.model.graph.node if name in node.input]
    if len(readers) == 1 and readers[0].op_type in _ACTIVATIONS and name not in piece.outputs:
        after = f"N2D2 would read it after that; for this, name {readers[0].output[0]}"
        _log.warning("%s: %s is read before its %s. %s", reader.place(key), name, readers[0].op_type, after)
