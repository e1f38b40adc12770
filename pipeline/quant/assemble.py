"""Turns a calibrated model and a choice of precisions into a plan."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.ir.editing import Editor, constant, is_op, name_of, node_key, remove_unused, required
from pipeline.ops.linear import Linear
from pipeline.qgraph.backend import Backend, Form
from pipeline.qgraph.build import build_plan
from pipeline.qgraph.encoding import SAFE_BITS, Assignment, Encoding, Layer, Mode
from pipeline.qgraph.plan import Plan
from pipeline.quant.calibration.calibrated import CalibratedModel
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.equalization.split import split_input, splittable_inputs, with_room_for_residual
from pipeline.quant.placement import Placement
from pipeline.quant.precision.promotions import Promotions
from pipeline.quant.request import Request
from pipeline.quant.scheme import Scheme
from pipeline.quant.settings import Precision
from pipeline.quant.strategy import rules_for, weight_count
from pipeline.quant.weights.nearest import for_another_input, nearest_layer, plain_layer, weight_bits, weight_inputs
from pipeline.quant.weights.refit import refit_layers
from pipeline.recipe.spec import Array

_WORTH_FOLDING = 192  # Fewer weights take less room as floats than with the nodes that would convert them.
_TRIFLE = 0.02  # Of all the weights.
_BITS = {Precision.INT8: 8, Precision.INT16: 16}


def assemble(
    calibrated: CalibratedModel,
    promotions: Promotions,
    refit_on: Chunks | None = None,
    reuse: Assignment | None = None,
    *,
    compensate: bool = True,
) -> Assignment:
    """Weights are fitted to the samples `refit_on`, or taken from `reuse` where they can be, or rounded to nearest."""
    model = ir.serde.deserialize_model(ir.serde.serialize_model(calibrated.model))
    activations, means = _activations(calibrated, promotions), dict(calibrated.input_means)
    _split_inputs(calibrated, model, activations, means)
    editor, layers = Editor(model), {}
    schemes: dict[str, Scheme] = {}
    # A fit would trade a spectrum's faint values for its loud ones, and could make a power negative.
    unfitted = calibrated.shared | calibrated.strategy.front_end
    for node in filter(weight_inputs, model.graph.all_nodes()):
        key = node_key(node)
        # A subgraph computes in float, whatever it reads.
        source = activations.get(name_of(required(node, 0))) if node.graph is model.graph else None
        mode = _mode(calibrated, promotions, node, source)
        if mode is not None:
            source, scheme = source if mode is Mode.STATIC else None, _scheme(calibrated, node, mode, source)
            layer = reuse and _reused(editor, node, source, reuse)
            layers[key] = replace(layer or _nearest(node, source, scheme, means.get(key)), mode=mode)
            if key not in unfitted:
                schemes[key] = scheme
    if refit_on is not None:
        layers = refit_layers(model, activations, layers, schemes, refit_on, compensate=compensate)
    _keep_biases_apart(editor, calibrated.strategy.backend, activations, layers)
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
    for target in splittable_inputs(Placement(model, rules_for(calibrated.request, calibrated.strategy))):
        name = name_of(target.source)
        if name in calibrated.splits and name in activations and activations[name].bits == 8:
            encoding = with_room_for_residual(activations.pop(name))
            activations[split_input(editor, target, encoding)] = encoding
            for key in {node_key(layer.node) for layer in target.layers} & set(means):
                means[key] = np.concatenate([means[key], np.zeros_like(means[key])])
    remove_unused(model, calibrated.request.network.probes)


def _mode(calibrated: CalibratedModel, promotions: Promotions, node: ir.Node, source: Encoding | None) -> Mode | None:
    """None leaves its weights in float."""
    key = node_key(node)
    if promotions.weights.get(key) is Precision.FLOAT:
        return None
    if key in calibrated.modes and promotions.tensors.get(name_of(required(node, 0))) is not Precision.FLOAT:
        return calibrated.modes[key]
    backend, reads_floats = calibrated.strategy.backend, source is None or key in calibrated.strategy.floats
    if not backend.has(node.op_type, Form.FOLDED_WEIGHTS):
        return Mode.STATIC
    result = calibrated.rounded_results.get(key)
    lost_its_kernel = promotions.tensors.get(result or "") is Precision.FLOAT
    if not reads_floats and (backend.has(node.op_type, Form.FLOAT_RESULT) or not lost_its_kernel):
        return Mode.STATIC
    is_trifle = weight_count(node) < min(_WORTH_FOLDING, _TRIFLE * calibrated.weight_count)
    return None if is_trifle and key not in promotions.weights else Mode.FOLDED


def _scheme(calibrated: CalibratedModel, node: ir.Node, mode: Mode, source: Encoding | None) -> Scheme:
    scheme, strategy = calibrated.scheme, calibrated.strategy
    if mode is Mode.STATIC and strategy.backend.has(node.op_type, Form.PAIRED_SUMS):
        asked = Scheme.of(calibrated.request.quantization)
        return replace(scheme, paired=weight_bits(node, asked, source.bits if source else None) == SAFE_BITS)
    # With few rows, the kernel for unsigned weights is as quick, and it cannot saturate.
    return replace(scheme, paired=mode.is_dynamic and scheme.saturation_safe and not strategy.has_few_rows(node))


def _nearest(node: ir.Node, source: Encoding | None, scheme: Scheme, mean: Array | None) -> Layer:
    layer, bits = Linear.of(node), weight_bits(node, scheme, source.bits if source else None)
    return plain_layer(node, scheme, bits) if layer is None else nearest_layer(layer, source, scheme, bits, mean)


def _reused(editor: Editor, node: ir.Node, source: Encoding | None, earlier: Assignment) -> Layer | None:
    layer, before = earlier.layers.get(node_key(node)), earlier.activations.get(name_of(required(node, 0)))
    tensors = {index: required(node, index).const_value for index in weight_inputs(node)}
    if layer is None or any(t is None or tuple(t.shape) != layer.weights[i].values.shape for i, t in tensors.items()):
        return None
    if source is not None:
        return for_another_input(layer, before, source) if before else None
    if (bias := layer.real_bias(before)) is not None:
        editor.set_constant(node, 2, bias)
    return replace(layer, bias=None)


def _keep_biases_apart(
    editor: Editor, backend: Backend, activations: Collection[str], layers: Mapping[str, Layer]
) -> None:
    for node in editor.nodes("MatMul") if backend.has("MatMul", Form.BIAS_APART) else ():
        layer, follower = layers.get(node_key(node)), editor.sole_reader(node.outputs[0])
        is_static = layer and layer.mode is Mode.STATIC and required(node, 0).name in activations
        if is_static and follower and is_op(follower, "Add") and node_key(node) not in activations:
            bias = next(value for value in follower.inputs if value is not node.outputs[0])
            if (values := constant(bias)) is not None:
                follower.op_type = "Sub"
                follower.replace_input_with(0, node.outputs[0])
                follower.replace_input_with(1, editor.initializer(follower, f"{node_key(node)}/negated", -values))
