"""Rewrites a model into the few forms that the quantizer knows, without changing what it computes."""

import onnx
import onnx_ir as ir

from pipeline.ir.editing import Editor, remove_unused
from pipeline.model.network import Network
from pipeline.model.passes import constants, floats, forms, layers, opsets, patterns
from pipeline.model.passes.normalize import ask_runtime_for_types, infer_shapes, normalized

_PASSES = (
    floats.to_float32,
    patterns.drop_pass_throughs,
    forms.drop_idle_pool_settings,
    forms.pad_every_axis,
    forms.resize_every_axis,
    patterns.fix_reshape_targets,
    patterns.unwrap_softmax,
    patterns.fuse_hard_swish,
    patterns.name_global_pools,
    layers.matmul_to_gemm,
    layers.standardize_gemm,
    layers.fold_pads,
    layers.expand_batch_norm,
    layers.fold_affine,
    layers.add_missing_biases,
)


def prepare(network: Network) -> onnx.ModelProto:
    """The network with constants folded, BatchNorm and Pad merged into layers, and shapes inferred.

    Inputs, outputs and probes keep their names and values. A merged node takes the name of the last tensor in it.
    """
    model = normalized(network.model)
    # A pass can make a shape known that lets another fold or match, so the list runs twice.
    for _ in range(2):
        constants.fold(Editor(model, network.probes))
        ask_runtime_for_types(infer_shapes(model))
        for rewrite in _PASSES:
            rewrite(Editor(model, network.probes))
            remove_unused(model, network.probes)
    opsets.round_up_old_shrinks(model, network.model)
    constants.compute_outputs(Editor(model))
    prepared = ir.serde.serialize_model(infer_shapes(model))
    _restore_interface(prepared.graph, network.model.graph)
    return prepared


def _restore_interface(graph: onnx.GraphProto, original: onnx.GraphProto) -> None:
    """Inference may refine the declared shapes, but users wrote their code against the declared ones."""
    declared = {value.name: value for value in (*original.input, *original.output)}
    for value in (*graph.input, *graph.output):
        if declared[value.name].type.tensor_type.HasField("shape"):
            value.CopyFrom(declared[value.name])
