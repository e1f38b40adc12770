"""Turns a calibrated model and a choice of precisions into a plan."""

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import Editor, name_of, node_key, remove_unused, required
from pipeline.ops.linear import Linear
from pipeline.qgraph.build import build_plan
from pipeline.qgraph.encoding import Assignment, Encoding, Layer
from pipeline.qgraph.plan import Plan
from pipeline.quant.calibration.calibrated import CalibratedModel, rules_for
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.equalization.split import split_input, splittable_inputs, with_room_for_residual
from pipeline.quant.placement import Placement
from pipeline.quant.precision.promotions import Promotions
from pipeline.quant.request import Request
from pipeline.quant.scheme import Scheme
from pipeline.quant.settings import Precision
from pipeline.quant.weights.nearest import nearest_layer, plain_layer, weight_bits, weight_inputs
from pipeline.quant.weights.refit import refit_layers
from pipeline.recipe.spec import Array

_BITS = {Precision.INT8: 8, Precision.INT16: 16}


def assemble(calibrated: CalibratedModel, promotions: Promotions, refit_on: Chunks | None = None) -> Assignment:
    """Weights are fitted to the samples `refit_on`, or without them rounded to nearest."""
    model = ir.serde.deserialize_model(ir.serde.serialize_model(calibrated.model))
    activations, means = _activations(calibrated, promotions), dict(calibrated.input_means)
    _split_inputs(calibrated, model, activations, means)
    layers = {  # A subgraph computes in float, whatever it reads.
        node_key(node): _layer(calibrated, node, activations if node.graph is model.graph else {}, means)
        for node in model.graph.all_nodes()
        if weight_inputs(node) and promotions.weights.get(node_key(node)) is not Precision.FLOAT
    }
    if refit_on is not None:
        layers = refit_layers(model, activations, layers, calibrated.scheme, refit_on)
    return Assignment(ir.serde.serialize_model(model), activations, layers)


def plan_of(request: Request, source: onnx.ModelProto, assignment: Assignment) -> Plan:
    network, scheme = request.network, Scheme.of(request.quantization)
    return build_plan(
        source,
        assignment,
        network.inputs,
        request.backend,
        network.probes,
        state=network.state,
        constants=network.constants,
        integer_io=scheme.integer_io and bool(assignment.activations),
        saturation_safe=scheme.saturation_safe,
    )


def _activations(calibrated: CalibratedModel, promotions: Promotions) -> dict[str, Encoding]:
    activations: dict[str, Encoding] = {}
    for group in calibrated.placement.groups:
        precision, encoding = promotions.tensors.get(group.name), calibrated.encodings[group.name]
        if precision is Precision.FLOAT:
            continue
        if precision is not None and _BITS[precision] != encoding.bits:
            encoding = calibrated.encoding(group, _BITS[precision])
        activations |= {name_of(value): encoding for value in group.members}
    return activations


def _split_inputs(
    calibrated: CalibratedModel, model: ir.Model, activations: dict[str, Encoding], means: dict[str, Array]
) -> None:
    if not calibrated.splits:
        return
    editor = Editor(model)
    for target in splittable_inputs(Placement(model, rules_for(calibrated.request))):
        name = name_of(target.source)
        if name in calibrated.splits and name in activations and activations[name].bits == 8:
            encoding = with_room_for_residual(activations.pop(name))
            activations[split_input(editor, target, encoding)] = encoding
            for key in {node_key(layer.node) for layer in target.layers} & set(means):
                means[key] = np.concatenate([means[key], np.zeros_like(means[key])])
    remove_unused(model, calibrated.request.network.probes)


def _layer(
    calibrated: CalibratedModel, node: ir.Node, activations: dict[str, Encoding], means: dict[str, Array]
) -> Layer:
    source, layer = activations.get(name_of(required(node, 0))), Linear.of(node)
    bits = weight_bits(node, calibrated.scheme, source.bits if source else None)
    if layer is None:
        return plain_layer(node, calibrated.scheme, bits)
    return nearest_layer(layer, source, calibrated.scheme, bits, means.get(node_key(node)))
