"""Walks and renames an ONNX graph as stored. Reading it this way keeps `check` quick and the user's file untouched."""

from collections.abc import Container, Iterator, Mapping

import onnx


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """`graph` and every subgraph in it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs(inner)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def reads(node: onnx.NodeProto) -> set[str]:
    """The names that a node needs, counting all that its subgraphs mention."""
    inner = [each for subgraph in subgraphs(node) for each in graphs(subgraph)]
    names = {*node.input, *(name for graph in inner for each in graph.node for name in each.input)}
    return (names | {value.name for graph in inner for value in graph.output}) - {""}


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


def rename_tensors(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for each in graphs(graph):
        for values in (each.input, each.output, each.value_info, each.initializer):
            for value in values:
                value.name = names.get(value.name, value.name)
        for node in each.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def opset(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)
