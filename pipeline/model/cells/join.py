"""Moves the graphs of several cells into one."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import all_values, editable, name_of
from pipeline.ir.reading import fresh_name, opset
from pipeline.model.cells.adapt import is_fixed, without_inner_sizes
from pipeline.model.cells.native import Chain
from pipeline.model.cells.piece import Piece, Port
from pipeline.model.cells.sections import OnnxCell
from pipeline.model.cells.wiring import Wiring
from pipeline.model.passes.opsets import with_opset
from pipeline.recipe.spec import Spec
from pipeline.support.errors import ModelError, RecipeError, SectionError


def join(wiring: Wiring, pieces: list[Piece], names: Mapping[Port, str], outputs: set[Port]) -> onnx.ModelProto:
    models = [piece.model for piece in pieces if isinstance(piece.node.config, OnnxCell)] or [pieces[0].model]
    version = max(map(opset, models))
    graph = ir.Graph([], [], nodes=[], name="+".join(piece.name for piece in pieces), opset_imports={"": version})
    joined = ir.Model(graph, ir_version=max(model.ir_version for model in models), producer_name="quantini")
    values: dict[Port, ir.Value] = {}
    for piece in pieces:
        model = _at_opset(piece, version)
        part = model.graph
        inputs, results = [Port(piece.name, name_of(v)) for v in part.inputs], [name_of(v) for v in part.outputs]
        nodes, weights, everything = list(part), list(part.initializers.values()), list(all_values(model))
        values |= {Port(piece.name, name_of(value)): value for value in everything}
        for held in (part.inputs, part.outputs, part.initializers):
            held.clear()
        part.remove(nodes)
        for value in (value for value in everything if value.name):
            # A tensor with no name in the network was made by the change of opset.
            value.name = names.get(Port(piece.name, name_of(value)), f"{piece.name}/{value.name}")
        for name, port in piece.sources.items():
            fitted = _fitted(Chain(graph, values[port], f"{piece.name}/{name}"), piece, name, wiring.spec(port))
            values[Port(piece.name, name)].replace_all_uses_with(fitted)
            values[Port(piece.name, name)] = fitted
        graph.inputs.extend(values[port] for port in inputs if port.tensor not in piece.sources)
        _append(graph, nodes, weights, piece.name)
        graph.outputs.extend(values[port] for name in results if (port := Port(piece.name, name)) in outputs)
        joined.functions.update(model.functions)
        graph.opset_imports.update({d: v for d, v in model.opset_imports.items() if d not in ("", "ai.onnx")})
    _share_batch(graph, pieces)
    return without_inner_sizes(joined)


def _at_opset(piece: Piece, version: int) -> ir.Model:
    if opset(piece.model) == version or not isinstance(piece.node.config, OnnxCell):
        return editable(piece.model)
    try:
        return editable(with_opset(piece.model, version))
    except ModelError as error:
        message = f"this model has opset {opset(piece.model)}, and cannot be raised to the others' {version}"
        notes, fix = [error.problems[0].message[:300]], "export all of the models with one opset"
        raise RecipeError(piece.node.problem("File", message, notes=notes, fix=fix)) from error


def _fitted(chain: Chain, piece: Piece, name: str, given: Spec) -> ir.Value:
    """The tensor for the piece's input `name`: its source, with sizes of 1 added or dropped, in the right type."""
    wanted = piece.inputs[name]
    if wanted.shape != given.shape and (len(wanted.shape) != len(given.shape) or None not in given.shape):
        try:
            chain.reshape(wanted.shape)
        except SectionError as error:
            raise RecipeError(piece.node.locate(error)) from error
    if wanted.dtype != given.dtype:
        chain.add("Cast", to=int(ir.DataType.from_numpy(np.dtype(wanted.dtype))))
    return chain.end


def _append(graph: ir.Graph, nodes: list[ir.Node], weights: list[ir.Value], cell: str) -> None:
    taken = {node.name for node in graph if node.name}
    for weight in weights:
        graph.register_initializer(weight)
    for node in nodes:
        if node.name in taken:
            node.name = fresh_name(f"{cell}/{node.name}", taken)
    graph.extend(nodes)


def _share_batch(graph: ir.Graph, pieces: list[Piece]) -> None:
    """One cell's fixed batch size binds the whole network."""
    fixed = [piece for piece in pieces if piece.sizes.fixed_batch]
    for piece in fixed[1:]:
        if piece.sizes.fixed_batch != fixed[0].sizes.fixed_batch:
            sizes = f"{piece.sizes.fixed_batch}, but [{fixed[0].name}] has {fixed[0].sizes.fixed_batch}"
            fix = "export the models with one batch size, or an open one"
            raise RecipeError(piece.node.problem("File", f"this model has a fixed batch of {sizes}", fix=fix))
    for value in (*graph.inputs, *graph.outputs) if fixed else ():
        shape = list(value.shape or ())
        if len(shape) > 1 and not is_fixed(shape[0]):
            value.shape = ir.Shape([fixed[0].sizes.fixed_batch, *shape[1:]])
