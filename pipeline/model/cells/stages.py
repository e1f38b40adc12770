"""Groups the wired cells into stages, and those and the steps into a chain."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pipeline.model.cells.binding import Binding
from pipeline.model.cells.piece import Piece, Port
from pipeline.model.cells.wiring import Wiring
from pipeline.model.chain.links import Chain, Operation, Stage
from pipeline.model.streaming.stream import Stream
from pipeline.recipe.spec import Spec
from pipeline.support.errors import RecipeError


def joined_stream(pieces: Sequence[Piece], names: Mapping[Port, str], watched: Sequence[Port]) -> Stream:
    """For the pieces as one model, framed as the first is."""
    fed = [Port(piece.name, name) for piece in pieces for name in piece.inlets if name not in piece.sources]
    return replace(
        pieces[0].stream,
        inputs={names[Port(p.name, a)]: spec for p in pieces for a, spec in p.inputs.items() if a not in p.sources},
        state={names[Port(p.name, a)]: names[Port(p.name, b)] for p in pieces for a, b in p.stream.state.items()},
        constants={names[Port(p.name, a)]: value for p in pieces for a, value in p.stream.constants.items()},
        initial={names[Port(p.name, a)]: value for p in pieces for a, value in p.stream.initial.items()},
        echoed=tuple(names[port] for port in fed if port in watched),
    )


def whole_arrays(wiring: Wiring) -> tuple[Binding, ...]:
    """A chain is handed the provider's arrays as they are."""
    assert wiring.provided
    pairs = enumerate(zip(wiring.provided.sources, wiring.provided.specs, strict=True))
    return tuple(Binding(source.signal, index, Spec((1, *spec.shape), spec.dtype)) for index, (source, spec) in pairs)


def chain_of(wiring: Wiring, names: Mapping[Port, str], outputs: Sequence[Port], watched: Sequence[Port]) -> Chain:
    """`outputs` are the network's, and `watched` what Targets read."""
    assert wiring.provided
    heads = {piece.stage for piece in wiring.pieces.values()}
    links: list[Operation | Stage] = [
        _stage(wiring, name, names, outputs, watched)
        if name in heads
        else replace(wiring.operations[name], result=names[Port(name, name)])
        for name in wiring.sections
        if name in heads or name in wiring.operations
    ]
    return Chain(wiring.provided.sources, tuple(links), _ends(wiring, links), tuple(names[port] for port in watched))


def _stage(
    wiring: Wiring, head: str, names: Mapping[Port, str], outputs: Sequence[Port], watched: Sequence[Port]
) -> Stage:
    members = [name for name in wiring.order if wiring.pieces[name].stage == head]
    pieces = [wiring.pieces[name] for name in members]
    inputs = [Port(piece.name, name) for piece in pieces for name in piece.inputs if name not in piece.sources]
    results = [port for port in outputs if port.cell in members]
    inlets = {port: wiring.pieces[port.cell].inlets.get(port.tensor) for port in inputs}
    in_use = [port.tensor for port in (*inputs, *results)]
    stream = joined_stream(pieces, names, watched)
    inner = (names[port] for port in watched if port.cell in members and port not in results)
    return Stage(
        head,
        stream,
        tuple(replace(inlet, tensor=names[port]) for port, inlet in inlets.items() if inlet),
        tuple(replace(each, tensor=names[port]) for port, each in wiring.outlets.items() if port.cell in members),
        tuple(names[port] for port in results),
        tuple(dict.fromkeys(name for name in inner if name not in stream.echoed)),
        {names[p]: p.tensor for p in (*inputs, *results) if names[p] != p.tensor and in_use.count(p.tensor) == 1},
    )


def _ends(wiring: Wiring, links: Sequence[Operation | Stage]) -> tuple[str, ...]:
    stages, steps = [each for each in links if isinstance(each, Stage)], wiring.operations.values()
    read = {*(name for step in steps for name in step.inputs), *(i.source for each in stages for i in each.inlets)}
    after_a_model = {outlet.signal for stage in stages for outlet in stage.outlets}
    ends: list[str] = []
    for link in links:
        if isinstance(link, Stage):
            passed_on = {outlet.tensor for outlet in link.outlets}
            ends += [name for name in link.stream.scored(link.outputs) if name not in passed_on]
        elif not after_a_model.isdisjoint(link.inputs):
            after_a_model.add(link.name)
            ends += [] if link.name in read else [link.result]
        elif link.name not in read:
            message = "nothing reads this step, and no model comes before it"
            fix = f"write Input={link.name} in the section that should read it"
            raise RecipeError(wiring.graph.nodes[link.name].problem("", message, fix=fix))
    return tuple(ends)
