"""The edits that move a tensor between float32 and float16."""

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import stored_as

HALF, FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT

# The attribute that decides an operator's output type.
_TYPE_ATTRIBUTE = {
    "Cast": "to",
    **dict.fromkeys(["EyeLike", "Bernoulli", "RandomNormal", "RandomUniform"], "dtype"),
    **dict.fromkeys(["RandomNormalLike", "RandomUniformLike"], "dtype"),
    **dict.fromkeys(["HannWindow", "HammingWindow", "BlackmanWindow", "MelWeightMatrix"], "output_datatype"),
}


def set_type(value: ir.Value, dtype: ir.DataType) -> None:
    """Retype a tensor, along with the constant or the attribute that decides its type."""
    value.type = ir.TensorType(dtype)
    node = value.producer()
    if node is None:
        if value.const_value is not None:
            value.const_value = stored_as(value.const_value.numpy(), dtype)
    elif node.op_type in _TYPE_ATTRIBUTE:
        node.attributes.add(ir.AttrInt64(_TYPE_ATTRIBUTE[node.op_type], dtype))
    elif node.op_type in {"Constant", "ConstantOfShape"}:
        given = next(iter(node.attributes.values()), None)  # Without one, ConstantOfShape makes float32 zeros.
        filling = np.zeros(1) if given is None else given.value.numpy() if given.name == "value" else given.value
        node.attributes.clear()
        node.attributes.add(ir.AttrTensor("value", stored_as(np.asarray(filling), dtype)))


def cast(source: ir.Value, result: ir.Value) -> ir.Node:
    assert result.dtype is not None
    return ir.node("Cast", [source], {"to": int(result.dtype)}, outputs=[result], name=result.name)


def insert_after(value: ir.Value, nodes: list[ir.Node]) -> None:
    graph, producer = value.graph, value.producer()
    assert graph is not None
    if producer is not None:
        graph.insert_after(producer, nodes)
    elif len(graph):
        graph.insert_before(graph[0], nodes)
    else:
        graph.extend(nodes)
