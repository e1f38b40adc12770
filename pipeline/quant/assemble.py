"""Turns a draft and a choice of precisions into a plan."""

import numpy as np
import onnx_ir as ir

from pipeline.graph.spec import Array
from pipeline.model.editing import Editor, name_of, node_key, remove_unused, required
from pipeline.model.linear import Linear
from pipeline.quant.chunks import Chunks
from pipeline.quant.draft import Draft, rules_for
from pipeline.quant.lifts import Lifts
from pipeline.quant.placement import Placement
from pipeline.quant.plan import Encoding, Layer, Plan
from pipeline.quant.refit import refit_layers
from pipeline.quant.settings import Precision
from pipeline.quant.split import split_input, splittable_inputs, with_room_for_residual
from pipeline.quant.weights import nearest_layer, plain_layer, weight_bits, weight_inputs

_BITS = {Precision.INT8: 8, Precision.INT16: 16}


def assemble(draft: Draft, lifts: Lifts, refit_on: Chunks | None = None) -> Plan:
    """Weights are fitted to the samples `refit_on`, or without them rounded to nearest."""
    model = ir.serde.deserialize_model(ir.serde.serialize_model(draft.model))
    activations, means = _activations(draft, lifts), dict(draft.input_means)
    _split_inputs(draft, model, activations, means)
    layers = {  # A subgraph computes in float, whatever it reads.
        node_key(node): _layer(draft, node, activations if node.graph is model.graph else {}, means)
        for node in model.graph.all_nodes()
        if weight_inputs(node) and lifts.weights.get(node_key(node)) is not Precision.FLOAT
    }
    scheme, network = draft.scheme, draft.request.network
    if refit_on is not None:
        layers = refit_layers(model, activations, layers, scheme, refit_on)
    return Plan(
        draft.source,
        ir.serde.serialize_model(model),
        network.inputs,
        activations,
        layers,
        network.state,
        network.constants,
        integer_io=scheme.integer_io,
        saturation_safe=scheme.saturation_safe,
    )


def _activations(draft: Draft, lifts: Lifts) -> dict[str, Encoding]:
    activations: dict[str, Encoding] = {}
    for group in draft.placement.groups:
        precision, encoding = lifts.tensors.get(group.name), draft.encodings[group.name]
        if precision is Precision.FLOAT:
            continue
        if precision is not None and _BITS[precision] != encoding.bits:
            encoding = draft.encoding(group, _BITS[precision])
        activations |= {name_of(value): encoding for value in group.members}
    return activations


def _split_inputs(draft: Draft, model: ir.Model, activations: dict[str, Encoding], means: dict[str, Array]) -> None:
    if not draft.splits:
        return
    editor = Editor(model)
    for target in splittable_inputs(Placement(model, rules_for(draft.request))):
        name = name_of(target.source)
        if name in draft.splits and name in activations and activations[name].bits == 8:
            encoding = with_room_for_residual(activations.pop(name))
            activations[split_input(editor, target, encoding)] = encoding
            for key in {node_key(layer.node) for layer in target.layers} & set(means):
                means[key] = np.concatenate([means[key], np.zeros_like(means[key])])
    remove_unused(model, draft.request.network.probes)


def _layer(draft: Draft, node: ir.Node, activations: dict[str, Encoding], means: dict[str, Array]) -> Layer:
    source, layer = activations.get(name_of(required(node, 0))), Linear.of(node)
    bits = weight_bits(node, draft.scheme, source.bits if source else None)
    if layer is None:
        return plain_layer(node, draft.scheme, bits)
    return nearest_layer(layer, source, draft.scheme, bits, means.get(node_key(node)))
