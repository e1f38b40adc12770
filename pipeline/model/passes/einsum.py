"""Writes an Einsum with weights as a MatMul, so that it is a layer. Keras and JAX spell their dense layers so."""

import math
import string

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, attribute, constant, node_key, rank, required
from pipeline.recipe.spec import Array


def einsum_to_matmul(editor: Editor) -> None:
    for node in editor.nodes("Einsum"):
        fixed = [index for index, value in enumerate(node.inputs) if constant(value) is not None]
        if len(node.inputs) == 2 and len(fixed) == 1 and (terms := _terms(node, fixed[0])):
            _rewrite(editor, node, fixed[0], *terms)


def _terms(node: ir.Node, weight_index: int) -> tuple[str, str, str] | None:
    """The letters of the activation, the weights and the result, if the weights are one matrix for every row."""
    equation = attribute(node, "equation").replace(" ", "")
    left, arrow, result = equation.partition("->")
    source, weights = left.split(",")[1 - weight_index], left.split(",")[weight_index]
    dimensions = rank(required(node, 1 - weight_index))
    if not arrow or dimensions is None or "." in weights:
        return None
    unused = [letter for letter in string.ascii_letters if letter not in equation]
    leading = "".join(unused[: dimensions - len(source.replace("...", ""))])
    source, result = source.replace("...", leading), result.replace("...", leading)
    repeats = any(len(set(term)) < len(term) for term in (source, weights, result))
    is_product = set(result) == set(source) ^ set(weights) and set(source) & set(weights)
    both_sides = set(source) - set(weights) and set(weights) - set(source)
    return (source, weights, result) if is_product and both_sides and not repeats else None


def _rewrite(editor: Editor, node: ir.Node, weight_index: int, source: str, weights: str, result: str) -> None:
    value, values = required(node, 1 - weight_index), np.asarray(constant(node.inputs[weight_index]))
    rows, summed = ([each for each in source if (each in weights) == inner] for inner in (False, True))
    columns, sizes = [each for each in result if each in weights], dict(zip(weights, values.shape, strict=True))
    if any(sizes[each] == 1 and list(value.shape or ())[source.index(each)] != 1 for each in summed):
        return  # Einsum would broadcast it.

    def op(op_type: str, *arrays: Array, **attributes: list[int]) -> None:
        nonlocal value
        name = f"{node_key(node)}/{op_type}"
        operands = [value, *(editor.initializer(node, f"{name}/c", each) for each in arrays)]
        value = editor.insert(node, op_type, operands, name, attributes)
        value.shape = None

    def reorder(have: list[str], want: list[str]) -> None:
        if have != want:
            op("Transpose", perm=[have.index(each) for each in want])

    inputs = math.prod(sizes[each] for each in summed)
    reorder(list(source), rows + summed)
    if len(summed) > 1:
        op("Reshape", np.array([0] * len(rows) + [inputs], np.int64))
    op("MatMul", values.transpose([weights.index(each) for each in summed + columns]).reshape(inputs, -1))
    if len(columns) > 1:
        op("Reshape", np.array([0] * len(rows) + [sizes[each] for each in columns], np.int64))
    reorder(rows + columns, list(result))
    editor.take_over(value, node)
