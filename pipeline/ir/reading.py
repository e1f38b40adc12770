"""Reads an ONNX graph as stored. Its nodes are never edited here: `editing` does that.

A file must be checked in this form: onnx-ir drops sparse weights, and accepts a name that nothing computes.
"""

from collections.abc import Container, Iterator

import onnx

ML_DOMAIN = "ai.onnx.ml"


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """`graph` and every subgraph in it."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from graphs(inner)


def tensor_names(graph: onnx.GraphProto) -> list[str]:
    """The inputs and computed tensors of this graph alone, in order."""
    return [*(value.name for value in graph.input), *(name for node in graph.node for name in node.output if name)]


def defined_names(graph: onnx.GraphProto) -> list[str]:
    """Every tensor and weight, in subgraphs too."""
    return [name for each in graphs(graph) for name in (*tensor_names(each), *(w.name for w in each.initializer))]


def fresh_name(wanted: str, taken: Container[str]) -> str:
    name, count = wanted, 1
    while name in taken:
        count += 1
        name = f"{wanted}_{count}"
    return name


def opset(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)


def forget_sizes(graph: onnx.GraphProto, *, of_outputs: bool = True) -> None:
    """Leave only the types of the computed tensors. A loop's body keeps its outputs' sizes: Scan needs them."""
    given = {value.name for value in (*graph.input, *graph.initializer)}
    for value in (*graph.value_info, *(graph.output if of_outputs else ())):
        if value.type.HasField("tensor_type") and value.name not in given:
            value.type.tensor_type.ClearField("shape")
    for node in graph.node:
        for attribute in (each for each in node.attribute if each.HasField("g")):
            forget_sizes(attribute.g, of_outputs=node.op_type == "If")
