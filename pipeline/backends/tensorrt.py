"""NVIDIA's TensorRT: a model with explicit quantization, and a calibration cache for releases up to 10."""

import struct
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from pipeline.backends.float_model import rounded_float_model, save
from pipeline.ir.editing import Editor, for_shipping, node_key, required
from pipeline.ops import layers
from pipeline.qgraph.plan import Plan
from pipeline.qgraph.qdq import qdq_model
from pipeline.support.errors import ModelError


def write(plan: Plan, explicit: Path, header: str) -> None:
    """The cache has one symmetric scale a tensor, as the bits of a float32."""
    lines = [header]
    for name, encoding in sorted(plan.activations.items()):
        if (encoding.dtype, encoding.zero_point) != ("int8", 0) or not name.isprintable():
            raise ModelError(f"TensorRT cannot hold {name!r} as {encoding.dtype} with zero point {encoding.zero_point}")
        lines.append(f"{name}: {struct.pack('>f', encoding.scale).hex()}")
    rounded = rounded_float_model(plan)[0]
    save(rounded, explicit.with_name("model.onnx"))
    explicit.with_name("calibration.cache").write_bytes("".join(f"{line}\n" for line in lines).encode())
    save(qdq_model(_with_quantized_weights(plan, rounded), plan.activations, {}), explicit)


def _with_quantized_weights(plan: Plan, rounded: onnx.ModelProto) -> onnx.ModelProto:
    """Float weights on their grid behind a QuantizeLinear, which every release since 8 reads. Biases stay float,
    since TensorRT's DequantizeLinear takes no int32."""
    model = ir.serde.deserialize_model(rounded)
    editor, planned = Editor(model), {node.key: node for node in plan.nodes}
    for node in editor.nodes(*layers.ENTRIES):
        own = planned.get(name := node_key(node))
        if own and own.layer and 1 in own.layer.weights and own.inputs[0] in plan.activations:
            weights = own.layer.weights[1]
            scale = editor.initializer(node, f"{name}/1s", weights.scale)
            zero = editor.initializer(node, f"{name}/1z", np.zeros(weights.scale.shape, np.int8))
            value = required(node, 1)
            for op_type in ("QuantizeLinear", "DequantizeLinear"):
                value = editor.insert(node, op_type, [value, scale, zero], f"{name}/{op_type}", {"axis": weights.axis})
            node.replace_input_with(1, value)
    return for_shipping(model)
