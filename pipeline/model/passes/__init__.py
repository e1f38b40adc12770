"""Rewrites a model into the few forms that the quantizer knows, without changing what it computes."""

from dataclasses import replace
from functools import partial

import onnx
import onnx_ir as ir

from pipeline.ir.editing import Editor, is_op
from pipeline.model.network import Network
from pipeline.model.passes import (
    branches,
    classical,
    constants,
    einsum,
    floats,
    forms,
    layers,
    loops,
    opsets,
    patterns,
    sequences,
)
from pipeline.model.passes.base import Fact, Pass, run_passes
from pipeline.model.passes.branches import Branches
from pipeline.model.passes.normalize import infer_shapes, infer_types_and_shapes, normalized
from pipeline.model.signature import has_rank

_KNOWN = Fact.FOLDED | Fact.SHAPES
_ADJACENT = _KNOWN | Fact.NO_PASS_THROUGHS
"""For a pass that matches several nodes in a row."""
_LAYERS = Fact.FLOAT32 | Fact.MATRICES_IN_GEMM | Fact.STANDARD_GEMM

_PLAIN = Fact.NO_KNOWN_IFS | Fact.NO_SEQUENCES | Fact.PLAIN_CASTS | Fact.STANDARD_OPERATORS

_TAKE_KNOWN = Pass(branches.take_known, Fact.NO_KNOWN_IFS, Fact.FOLDED, undoes=_KNOWN)
_FOLDING = (
    Pass(constants.fold, Fact.FOLDED),
    Pass(infer_types_and_shapes, Fact.SHAPES, Fact.FOLDED, undoes=Fact.FOLDED),
    Pass(sequences.unpack_sequences, Fact.NO_SEQUENCES, _KNOWN, undoes=_KNOWN),
    Pass(forms.name_cast_types, Fact.PLAIN_CASTS, Fact.SHAPES, undoes=_KNOWN),
)
PASSES = (
    *_FOLDING,
    _TAKE_KNOWN,
    Pass(classical.to_standard_operators, Fact.STANDARD_OPERATORS, Fact.SHAPES, undoes=_KNOWN),
    Pass(floats.to_float32, Fact.FLOAT32, Fact.SHAPES | _PLAIN, undoes=_KNOWN),
    Pass(patterns.drop_pass_throughs, Fact.NO_PASS_THROUGHS, _KNOWN | Fact.FLOAT32, undoes=_KNOWN),
    Pass(loops.name_recurrent_layers, Fact.NAMED_RECURRENCES, _KNOWN | Fact.FLOAT32, undoes=_KNOWN),
    Pass(forms.drop_idle_pool_settings, Fact.PLAIN_POOLS),
    Pass(forms.pad_every_axis, Fact.PLAIN_PADS, _KNOWN, undoes=_KNOWN),
    Pass(forms.resize_every_axis, Fact.PLAIN_RESIZES, Fact.SHAPES, undoes=_KNOWN),
    Pass(patterns.fix_reshape_targets, Fact.CONSTANT_RESHAPES, _ADJACENT, undoes=Fact.SHAPES),
    Pass(patterns.unwrap_softmax, Fact.BARE_SOFTMAX, _ADJACENT | Fact.CONSTANT_RESHAPES, undoes=Fact.SHAPES),
    Pass(patterns.fuse_hard_swish, Fact.HARD_SWISH, _ADJACENT),
    Pass(patterns.name_global_pools, Fact.GLOBAL_POOLS, _KNOWN | Fact.FLOAT32, undoes=Fact.SHAPES),
    Pass(einsum.einsum_to_matmul, Fact.WEIGHTS_OUT_OF_EINSUM, _KNOWN, undoes=_KNOWN),
    Pass(layers.matmul_to_gemm, Fact.MATRICES_IN_GEMM, _KNOWN | Fact.FLOAT32 | Fact.WEIGHTS_OUT_OF_EINSUM),
    Pass(layers.standardize_gemm, Fact.STANDARD_GEMM, Fact.FOLDED | Fact.FLOAT32 | Fact.MATRICES_IN_GEMM, _KNOWN),
    Pass(layers.fold_pads, Fact.PADS_IN_CONV, _ADJACENT | Fact.PLAIN_PADS),
    Pass(layers.expand_batch_norm, Fact.NO_BATCH_NORM, _KNOWN | Fact.FLOAT32),
    Pass(layers.fold_affine, Fact.AFFINE_IN_LAYERS, _ADJACENT | _LAYERS | Fact.HARD_SWISH | Fact.NO_BATCH_NORM),
    Pass(layers.add_missing_biases, Fact.BIASES, Fact.FOLDED | _LAYERS | Fact.AFFINE_IN_LAYERS),
)


def prepare(network: Network, ifs: Branches = Branches.KEEP) -> onnx.ModelProto:
    """The network with constants folded, BatchNorm and Pad merged into layers, and shapes inferred.

    Inputs, outputs and probes keep their names and values. A merged node takes the name of the last tensor in it.
    """
    model = normalized(network.model)
    if ifs is not Branches.KEEP and any(is_op(node, "If") for node in model.graph):
        # First what holds at any size, so that only the rest is left to the recipe.
        _settle(model, {}, network.probes)
        choices = branches.recipe_choices(model, network, _settle)
        branches.follow(Editor(model), choices, ifs, network.probes)
    run_passes(PASSES, model, network.probes)
    for domain in set(model.opset_imports) - {""} - {node.domain for node in model.graph.all_nodes()}:
        del model.opset_imports[domain]
    opsets.round_up_old_shrinks(model, network.model)
    constants.compute_outputs(Editor(model))
    infer_shapes(model)
    # Inference may refine the declared shapes, but users wrote their code against the declared ones.
    declared = {value.name: value for value in (*network.model.graph.input, *network.model.graph.output)}
    for value in (*model.graph.inputs, *model.graph.outputs):
        if has_rank(declared[value.name]):
            ir.serde.deserialize_value_info_proto(declared[value.name], value)
    return ir.serde.serialize_model(model)


def _settle(model: ir.Model, choices: branches.Choices, probes: tuple[str, ...] = ()) -> None:
    run_passes((*_FOLDING, replace(_TAKE_KNOWN, rewrite=partial(branches.take_known, choices=choices))), model, probes)
