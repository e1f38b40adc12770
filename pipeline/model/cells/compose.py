"""Makes one network of the wired cells. A lone ONNX cell's graph stays exactly as its author wrote it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.ir.reading import defined_names, fresh_name
from pipeline.model.cells.binding import Binding
from pipeline.model.cells.piece import Piece, Port
from pipeline.model.cells.sections import OnnxCell
from pipeline.model.cells.stages import chain_of, joined_stream, whole_arrays
from pipeline.model.cells.wiring import Wiring
from pipeline.model.chain.links import Chain
from pipeline.model.network import Network
from pipeline.model.signature import has_rank
from pipeline.model.streaming.stream import Stream
from pipeline.recipe.spec import Spec


@dataclass(frozen=True)
class Composition:
    network: Network
    stream: Stream | Chain
    """How the network is fed: a chain if the recipe has steps in its graph, or several stages."""
    bindings: tuple[Binding, ...]
    names: Mapping[Port, str]
    """Each cell's tensors under their names in the network: the same, unless two cells share one."""
    hashes: Mapping[str, str]
    """The SHA-256 of each cell's file, as it was read."""


def compose(wiring: Wiring, probes: Sequence[Port]) -> Composition:
    """`wiring` must have no problems. `probes` are the tensors that Targets read."""
    pieces = [wiring.pieces[name] for name in wiring.order]
    consumed = {port for piece in pieces for port in piece.sources.values()} - wiring.outlets.keys()
    outputs: dict[Port, Spec] = {}
    for piece in pieces:
        specs = piece.specs([value.name for value in piece.model.graph.output])
        if not all(map(has_rank, piece.model.graph.output)):
            from pipeline.model.cells.adapt import with_output_sizes

            piece.model = with_output_sizes(piece.model, specs)
        state = piece.stream.state.values()
        outputs |= {
            Port(piece.name, name): spec
            for name, spec in specs.items()
            if Port(piece.name, name) not in consumed or name in state
        }
    names = _network_names(pieces)
    stream = joined_stream(pieces, names, probes)
    inner = (names[port] for port in probes if port not in outputs and port in names)
    model = pieces[0].model
    if len(pieces) > 1 or pieces[0].sources:
        from pipeline.model.cells.join import join

        model = join(wiring, pieces, names, set(outputs))
    network = Network(
        model,
        stream.inputs,
        {names[port]: spec for port, spec in outputs.items()},
        tuple(dict.fromkeys(name for name in inner if name not in stream.echoed)),
        stream.state,
        stream.constants,
    )
    hashes = {each.name: each.sha256 for each in pieces if each.sha256}
    if wiring.operations or len({piece.stage for piece in pieces}) > 1:
        taken = set(names.values())
        names |= {Port(step, step): f"[{step}]" if step in taken else step for step in wiring.operations}
        return Composition(network, chain_of(wiring, names, list(outputs), probes), whole_arrays(wiring), names, hashes)
    bindings = tuple(replace(binding, name=names[port]) for port, binding in wiring.bindings.items())
    return Composition(network, stream, bindings, names, hashes)


def _network_names(pieces: list[Piece]) -> dict[Port, str]:
    """The first model to use a name keeps it. An input that another cell feeds is no longer the user's to see."""
    ports = [Port(piece.name, name) for piece in pieces for name in dict.fromkeys(defined_names(piece.model.graph))]
    by_name = {piece.name: piece for piece in pieces}

    def claim(port: Port) -> tuple[bool, bool]:
        piece = by_name[port.cell]
        return port.tensor in piece.sources, not isinstance(piece.node.config, OnnxCell)

    names: dict[Port, str] = {}
    taken: set[str] = set()
    for port in sorted(ports, key=claim):
        names[port] = fresh_name(f"{port.cell}/{port.tensor}", taken) if port.tensor in taken else port.tensor
        taken.add(names[port])
    return names
