"""Joins wired cells into one network. A lone ONNX cell's graph stays exactly as its author wrote it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from pipeline.ir.protos import defined_names, fresh_name, opset, rename_tensors
from pipeline.model.cells.adapt import declare_outputs
from pipeline.model.cells.binding import Binding
from pipeline.model.cells.native import Chain
from pipeline.model.cells.piece import Piece, Port
from pipeline.model.cells.sections import OnnxCell
from pipeline.model.cells.wiring import Wiring
from pipeline.model.network import Network
from pipeline.model.streaming.stream import Stream
from pipeline.recipe.spec import Spec
from pipeline.support.errors import RecipeError, SectionError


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
        declare_outputs(piece.model, specs)
        state = piece.stream.state.values()
        outputs |= {
            Port(piece.name, name): spec
            for name, spec in specs.items()
            if Port(piece.name, name) not in consumed or name in state
        }
    names = _network_names(pieces)
    inputs = {Port(p.name, name): spec for p in pieces for name, spec in p.inputs.items() if name not in p.sources}
    stream = _joined_stream(pieces, {names[port]: spec for port, spec in inputs.items()}, names)
    lone = len(pieces) == 1 and not pieces[0].sources
    network = Network(
        pieces[0].model if lone else _join(wiring, pieces, names, set(outputs)),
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


def _join(wiring: Wiring, pieces: list[Piece], names: Mapping[Port, str], outputs: set[Port]) -> onnx.ModelProto:
    models = [piece for piece in pieces if isinstance(piece.node.config, OnnxCell)] or pieces
    version = max(opset(piece.model) for piece in models)
    joined = onnx.ModelProto(ir_version=max(piece.model.ir_version for piece in models), producer_name="quantini")
    graph, domains = joined.graph, {"": version}
    graph.name = "+".join(piece.name for piece in pieces)
    for piece in pieces:
        model = _at_opset(piece, version)
        own = {port.tensor: name for port, name in names.items() if port.cell == piece.name}
        extra = set(defined_names(model.graph)) - own.keys()  # Made by the change of opset.
        own |= {name: f"{piece.name}/{name}" for name in extra}
        for name, port in piece.sources.items():
            own[name] = _adapt(graph, piece, name, names[port], wiring.spec(port))
        inputs = [value.name not in piece.sources for value in model.graph.input]
        results = [Port(piece.name, value.name) in outputs for value in model.graph.output]
        rename_tensors(model.graph, own)
        graph.input.extend(value for value, kept in zip(model.graph.input, inputs, strict=True) if kept)
        graph.output.extend(value for value, kept in zip(model.graph.output, results, strict=True) if kept)
        _append_nodes(graph, model.graph, piece.name)
        joined.functions.extend(function for function in model.functions if function not in joined.functions)
        domains |= {each.domain: each.version for each in model.opset_import if each.domain not in ("", "ai.onnx")}
    joined.opset_import.extend(onnx.helper.make_opsetid(*pair) for pair in domains.items())
    _share_batch(graph, pieces)
    return joined


def _at_opset(piece: Piece, version: int) -> onnx.ModelProto:
    """A copy, free to edit."""
    if opset(piece.model) != version and isinstance(piece.node.config, OnnxCell):
        try:
            return onnx.version_converter.convert_version(piece.model, version)
        except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
            message = f"this model has opset {opset(piece.model)}, and cannot be raised to the others' {version}"
            fix = "export all of the models with one opset"
            raise RecipeError(piece.node.problem("File", message, notes=[str(error)[:300]], fix=fix)) from error
    copy = onnx.ModelProto()
    copy.CopyFrom(piece.model)
    return copy


def _adapt(graph: onnx.GraphProto, piece: Piece, name: str, source: str, given: Spec) -> str:
    """The tensor for the piece's input `name`: `source`, with sizes of 1 added or dropped, in the right type."""
    wanted, chain = piece.inputs[name], Chain(source, f"{piece.name}/{name}")
    if wanted.shape != given.shape and (len(wanted.shape) != len(given.shape) or None not in given.shape):
        try:
            chain.reshape(wanted.shape)
        except SectionError as error:
            raise RecipeError(piece.node.locate(error)) from error
    if wanted.dtype != given.dtype:
        chain.add("Cast", to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(wanted.dtype)))
    graph.node.extend(chain.nodes)
    graph.initializer.extend(chain.weights)
    return chain.end


def _append_nodes(graph: onnx.GraphProto, part: onnx.GraphProto, cell: str) -> None:
    taken = {node.name for node in graph.node} - {""}
    for node in part.node:
        if node.name in taken:
            node.name = fresh_name(f"{cell}/{node.name}", taken)
    graph.node.extend(part.node)
    graph.initializer.extend(part.initializer)
    graph.sparse_initializer.extend(part.sparse_initializer)


def _share_batch(graph: onnx.GraphProto, pieces: list[Piece]) -> None:
    """One cell's fixed batch size binds the whole network."""
    fixed = [piece for piece in pieces if piece.sizes.fixed_batch]
    for piece in fixed[1:]:
        if piece.sizes.fixed_batch != fixed[0].sizes.fixed_batch:
            sizes = f"{piece.sizes.fixed_batch}, but [{fixed[0].name}] has {fixed[0].sizes.fixed_batch}"
            fix = "export the models with one batch size, or an open one"
            raise RecipeError(piece.node.problem("File", f"this model has a fixed batch of {sizes}", fix=fix))
    for value in (*graph.input, *graph.output) if fixed else ():
        dims = value.type.tensor_type.shape.dim
        if len(dims) > 1 and dims[0].dim_value <= 0:
            dims[0].dim_value = fixed[0].sizes.fixed_batch
