"""Makes one network of the wired cells. A lone ONNX cell's graph stays exactly as its author wrote it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.ir.reading import defined_names, fresh_name
from pipeline.model.cells.adapt import with_output_sizes
from pipeline.model.cells.binding import Binding
from pipeline.model.cells.join import join
from pipeline.model.cells.piece import Piece, Port
from pipeline.model.cells.sections import OnnxCell
from pipeline.model.cells.wiring import Wiring
from pipeline.model.network import Network
from pipeline.model.signature import has_rank
from pipeline.model.streaming.stream import Stream
from pipeline.recipe.spec import Spec
from pipeline.support.errors import RecipeError


@dataclass(frozen=True)
class Composition:
    network: Network
    stream: Stream
    bindings: tuple[Binding, ...]
    names: Mapping[Port, str]
    """Each cell's tensors under their names in the network: the same, unless two cells share one."""
    hashes: Mapping[str, str]
    """The SHA-256 of each cell's file, as it was read."""


def compose(wiring: Wiring, probes: Sequence[Port]) -> Composition:
    """`wiring` must have no problems. `probes` are the tensors that Targets read."""
    pieces = [wiring.pieces[name] for name in wiring.order]
    consumed = {port for piece in pieces for port in piece.sources.values()}
    outputs: dict[Port, Spec] = {}
    for piece in pieces:
        specs = piece.specs([value.name for value in piece.model.graph.output])
        if not all(map(has_rank, piece.model.graph.output)):
            piece.model = with_output_sizes(piece.model, specs)
        state = piece.stream.state.values()
        outputs |= {
            Port(piece.name, name): spec
            for name, spec in specs.items()
            if Port(piece.name, name) not in consumed or name in state
        }
    names = _network_names(pieces)
    inputs = {Port(p.name, name): spec for p in pieces for name, spec in p.inputs.items() if name not in p.sources}
    stream = _joined_stream(pieces, {names[port]: spec for port, spec in inputs.items()}, names)
    model = pieces[0].model
    if len(pieces) > 1 or pieces[0].sources:
        model = join(wiring, pieces, names, set(outputs))
    network = Network(
        model,
        stream.inputs,
        {names[port]: spec for port, spec in outputs.items()},
        tuple(dict.fromkeys(names[port] for port in probes if port not in outputs)),
        stream.state,
        stream.constants,
    )
    bindings = tuple(replace(binding, name=names[port]) for port, binding in wiring.bindings.items())
    return Composition(network, stream, bindings, names, {each.name: each.sha256 for each in pieces if each.sha256})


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


def _joined_stream(pieces: list[Piece], inputs: Mapping[str, Spec], names: Mapping[Port, str]) -> Stream:
    framed = [piece for piece in pieces if piece.stream.framing]
    if framed and (
        clash := [piece for piece in pieces if piece is not framed[0] and _reads_provider(piece, framed[0])]
    ):
        message = f"[{framed[0].name}] streams, so no other cell can read the provider"
        raise RecipeError(clash[0].node.problem("Input", message, fix="give this cell a recipe of its own"))
    return replace(
        (framed or pieces)[0].stream,
        inputs=inputs,
        state={names[Port(p.name, a)]: names[Port(p.name, b)] for p in pieces for a, b in p.stream.state.items()},
        constants={names[Port(p.name, name)]: value for p in pieces for name, value in p.stream.constants.items()},
    )


def _reads_provider(piece: Piece, first: Piece) -> bool:
    """Directly, or by sharing one of the inputs of `first`."""
    shared = any(port.cell == first.name and port.tensor in first.inputs for port in piece.sources.values())
    return shared or piece.sources.keys() != piece.stream.data_inputs.keys()
