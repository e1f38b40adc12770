"""Rewrites that leave each convolution and matrix product in one standard form, with its neighbours merged in."""

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import (
    Editor,
    add_origins,
    along,
    attribute,
    channel_vector,
    constant,
    is_op,
    node_key,
    operand,
    rank,
    required,
    set_attributes,
)
from pipeline.ops.linear import Linear
from pipeline.recipe.spec import Array

_MASK = 1e4  # An added constant this large is a mask, which must stay out of biases and ranges.


def matmul_to_gemm(editor: Editor) -> None:
    """A product of two matrices is a Gemm, which can take a bias."""
    for node in editor.nodes("MatMul"):
        if Linear.of(node) and rank(required(node, 0)) == 2:
            node.op_type = "Gemm"


def standardize_gemm(editor: Editor) -> None:
    """Fold alpha and beta into the parameters, store weights a row an output, and flatten the bias."""
    for node in editor.nodes("Gemm"):
        weight = constant(node.inputs[1])
        if weight is None or weight.dtype != np.float32:
            continue
        if attribute(node, "transA", 0):
            flipped = editor.insert(node, "Transpose", [required(node, 0)], f"{node_key(node)}/in", {"perm": [1, 0]})
            flipped.shape = None
            node.replace_input_with(0, flipped)
        weight = (weight if attribute(node, "transB", 0) else weight.T) * np.float32(attribute(node, "alpha", 1.0))
        editor.set_constant(node, 1, weight)
        _standardize_addend(editor, node, len(weight))
        node.attributes.clear()
        set_attributes(node, transB=1)


def _standardize_addend(editor: Editor, node: ir.Node, channels: int) -> None:
    addend, beta = operand(node, 2), np.float32(attribute(node, "beta", 1.0))
    if addend is None:
        return
    values = constant(addend)
    bias = None if values is None else channel_vector(values, 2, 1, channels)
    if bias is not None:
        editor.set_constant(node, 2, bias * beta)
        return
    # Not one constant for each output, so it becomes an Add of its own.
    name = node_key(node)
    product = editor.insert(node, "Gemm", [required(node, 0), required(node, 1)], f"{name}/product", {"transB": 1})
    product.shape = node.outputs[0].shape
    if beta != 1:
        factor = editor.initializer(node, f"{name}/beta", np.array(beta))
        addend = editor.insert(node, "Mul", [addend, factor], f"{name}/addend")
    editor.take_over(editor.insert(node, "Add", [product, addend], name), node)


def fold_pads(editor: Editor) -> None:
    """Zeros added around the spatial axes are what a convolution's own pads add."""
    for pad in editor.nodes("Pad"):
        conv, widths = editor.sole_reader(pad.outputs[0]), _zero_pad_widths(pad)
        if conv is None or widths is None or not is_op(conv, "Conv") or conv.inputs[0] is not pad.outputs[0]:
            continue
        if attribute(conv, "auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
            continue
        conv.attributes.pop("auto_pad", None)
        set_attributes(conv, pads=(widths + np.array(attribute(conv, "pads", 0))).tolist())
        conv.replace_input_with(0, pad.inputs[0])
        add_origins(conv, pad)


def _zero_pad_widths(pad: ir.Node) -> Array | None:
    widths, fill = constant(pad.inputs[1]), operand(pad, 2)
    if widths is None or operand(pad, 3) is not None or attribute(pad, "mode", "constant") != "constant":
        return None
    if fill is not None and (constant(fill) is None or np.any(constant(fill))):
        return None
    widths = widths.reshape(2, -1)
    return None if widths[:, :2].any() or widths.min() < 0 else widths[:, 2:].reshape(-1)


def expand_batch_norm(editor: Editor) -> None:
    """At inference a BatchNormalization is a Mul and an Add, which then fold like any other."""
    for node in editor.nodes("BatchNormalization"):
        source, name = required(node, 0), node_key(node)
        parameters = [values.astype(np.float64) for v in node.inputs[1:] if (values := constant(v)) is not None]
        dimensions = rank(source)
        if len(parameters) != 4 or not dimensions or source.dtype != ir.DataType.FLOAT:
            continue
        if attribute(node, "training_mode", 0) or any(value.uses() for value in node.outputs[1:]):
            continue
        scale, offset, mean, variance = parameters
        variance = variance + attribute(node, "epsilon", 1e-5)
        if not np.all(variance > 0):
            continue  # Calibration then reports its NaN, under the node's own name.
        gain = scale / np.sqrt(variance)
        for op_type, part, values in (("Mul", "gain", gain), ("Add", "offset", offset - mean * gain)):
            vector = editor.initializer(node, f"{name}/{part}", along(values, 1, dimensions).astype(np.float32))
            source = editor.insert(node, op_type, [source, vector], f"{name}/{op_type}")
        editor.take_over(source, node)


def fold_affine(editor: Editor) -> None:
    """Merge into a layer the constant factors and offsets, one for each channel, that follow it."""
    for node in editor.nodes():
        while (layer := Linear.of(node)) and (follower := editor.sole_reader(node.outputs[0])):
            affine = _affine(layer, follower)
            if affine is None:
                break
            layer.scale_outputs(editor, *affine)
            editor.absorb(node, follower)


def _affine(layer: Linear, node: ir.Node) -> tuple[Array, Array | None] | None:
    """The scale and offset that `node` applies to the layer's result."""
    if not is_op(node, "Add", "Sub", "Mul", "Div"):
        return None
    first = node.inputs[0] is layer.node.outputs[0]
    values, dimensions = constant(node.inputs[1 if first else 0]), layer.rank
    if values is None or dimensions is None:
        return None
    vector = channel_vector(values.astype(np.float64), dimensions, layer.channel_axis, layer.outputs)
    if vector is None or not np.isfinite(vector).all():
        return None
    if node.op_type == "Mul":
        return vector, None
    if node.op_type == "Div":
        return (1 / vector, None) if first and vector.all() else None
    if not layer.takes_bias or np.abs(vector).max() >= _MASK:
        return None
    ones = np.ones_like(vector)
    if node.op_type == "Add":
        return ones, vector
    return (ones, -vector) if first else (-ones, vector)


def add_missing_biases(editor: Editor) -> None:
    """Bias correction needs somewhere to put its result."""
    for node in editor.nodes():
        layer = Linear.of(node)
        if layer and layer.takes_bias and operand(node, 2) is None:
            editor.set_constant(node, 2, layer.bias)
