"""GPTQ rounding for a recurrent layer's two matrices, by the inputs and the hidden states that they meet."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import constant, name_of, required
from pipeline.qgraph.encoding import Layer
from pipeline.quant.scheme import Scheme
from pipeline.quant.weights.gptq import Problem, fit_layer
from pipeline.quant.weights.moments import Piece, sum_moments
from pipeline.quant.weights.nearest import within_pairs
from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors

_MOST_VECTORS = 512  # Of one chunk.


def watched(node: ir.Node) -> dict[int, ir.Value]:
    """For each matrix, a tensor that holds the vectors that it multiplies."""
    return {1: required(node, 0), 2: next(value for value in node.outputs if value.name)}


def vectors_in(node: ir.Node, tensors: Tensors) -> dict[int, Array]:
    """As (1, inputs, count). Both directions are rounded by the same ones."""
    found = {index: tensors[name_of(value)] for index, value in watched(node).items()}
    rows = {index: values.reshape(-1, values.shape[-1]) for index, values in found.items()}
    return {index: each[:: -(-len(each) // _MOST_VECTORS) or 1].T[None] for index, each in rows.items()}


def rounded_by_use(node: ir.Node, layer: Layer, scheme: Scheme, seen: Iterable[dict[int, Array]]) -> Layer:
    chunks, better = list(seen), {}
    for index, weights in layer.weights.items():
        exact = np.asarray(constant(node.inputs[index]))
        matrix = exact.reshape(1, -1, exact.shape[-1])
        scale = np.resize(weights.scale, matrix.shape[1]).reshape(1, -1, 1)
        pieces = (Piece(False, each[index], np.zeros((1, 1, each[index].shape[2]), np.float32)) for each in chunks)
        moments, _ = sum_moments(pieces, 1)
        if moments is not None and moments.count:
            problem = Problem(matrix, partial(_kept, scale), weights.bits, has_bias=False, free_scales=False)
            integers = within_pairs(fit_layer(problem, moments).integers, scheme)
            better[index] = replace(weights, values=np.ascontiguousarray(integers.reshape(exact.shape), np.int8))
    return replace(layer, weights={**layer.weights, **better})


def _kept(scale: Array, matrix: Array) -> Array:
    return scale
