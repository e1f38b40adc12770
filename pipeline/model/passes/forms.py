"""Respells operators in their plainest form. ONNX Runtime's integer kernels and layout changes mishandle the rest."""

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, attribute, constant, node_key, operand, rank, required, set_attributes
from pipeline.recipe.spec import Array


def name_cast_types(editor: Editor) -> None:
    """A CastLike reads a whole tensor for its type alone, which keeps a constant from being folded."""
    for node in editor.nodes("CastLike"):
        if (dtype := required(node, 1).dtype) is not None:
            node.op_type = "Cast"
            node.resize_inputs(1)
            set_attributes(node, to=int(dtype))


def drop_idle_pool_settings(editor: Editor) -> None:
    """PyTorch writes dilations of 1, and counts padding where there is none."""
    for node in editor.nodes("AveragePool"):
        if all(step == 1 for step in attribute(node, "dilations", ())):
            node.attributes.pop("dilations", None)
        padded = any(attribute(node, "pads", ())) or attribute(node, "auto_pad", "NOTSET").startswith("SAME")
        if attribute(node, "ceil_mode", 0) and not padded:
            node.attributes.pop("count_include_pad", None)


def pad_every_axis(editor: Editor) -> None:
    for node in editor.nodes("Pad"):
        axes, dimensions = constant(operand(node, 3)), rank(required(node, 0))
        if axes is not None and dimensions:
            ends = np.concatenate([axes % dimensions, axes % dimensions + dimensions])
            _spread(editor, node, 1, np.zeros(2 * dimensions, np.int64), ends)
            node.resize_inputs(3)


def resize_every_axis(editor: Editor) -> None:
    for node in editor.nodes("Resize"):
        source, sizes = required(node, 0), operand(node, 3)
        listed, dimensions = attribute(node, "axes"), rank(source)
        keeps_ratio = attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch"
        crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
        if listed is None or not dimensions or keeps_ratio or crops:
            continue
        axes = np.array(listed) % dimensions
        if sizes is None:
            _spread(editor, node, 2, np.ones(dimensions, np.float32), axes)
        else:
            shape = editor.insert(node, "Shape", [source], f"{node_key(node)}/shape")
            shape.type, shape.shape = sizes.type, None
            _spread(editor, node, 3, shape, axes)
        node.replace_input_with(1, None)
        del node.attributes["axes"]


def _spread(editor: Editor, node: ir.Node, index: int, neutral: Array | ir.Value, places: Array) -> None:
    """Make an input that lists some axes list them all. Where it is constant, folding finishes the job."""
    name = f"{node_key(node)}/{index}"
    base = neutral if isinstance(neutral, ir.Value) else editor.initializer(node, f"{name}/neutral", neutral)
    indices = editor.initializer(node, f"{name}/axes", places.astype(np.int64))
    node.replace_input_with(index, editor.insert(node, "ScatterElements", [base, indices, required(node, index)], name))
