"""Writes a graph in TFLite's flatbuffer format, and reads back which operators a file holds."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pipeline.backends.tflite.graph import Graph, Operator, Tensor
from pipeline.ir.reading import fresh_name

ALIGNMENT = 16

_SCHEMA_VERSION = 3
_LAST_SHORT_CODE = 127
_VERSIONS = {"BROADCAST_TO": 2, "CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4, "TRANSPOSE_CONV": 3}
"""The first that have all that is used of them in int8."""
_OPTIONS = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "SUM"), "Reducer"),
}
"""Where the table of options is not named after the operator."""
_IRREGULAR = {"BATCH_MATMUL": "BatchMatMul", "PADV2": "PadV2"}


def camel_case(code: str) -> str:
    """An operator's name in its table of options, and in TFLite Micro's resolver."""
    return _IRREGULAR.get(code) or code.title().replace("_", "")


class _AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    def Pack(self, builder: Any) -> Any:  # noqa: N802
        builder.Prep(ALIGNMENT, len(self.data))  # Kernels read constants in place, with wide loads.
        return super().Pack(builder)


def serialize(graph: Graph, description: str) -> bytes:
    places = {tensor: index for index, tensor in enumerate(graph.tensors)}
    contents: dict[bytes, int] = {}
    tensors = [_tensor(tensor, name, contents) for tensor, name in _names(graph).items()]
    ports = [{name: places[tensor] for name, tensor in side.items()} for side in (graph.inputs, graph.outputs)]
    codes = graph.codes
    operators = [_operator(each, codes, places) for each in graph.operators]
    inputs, outputs = ([schema.TensorMapT(name=name, tensorIndex=at) for name, at in side.items()] for side in ports)
    subgraph = schema.SubGraphT(
        tensors=tensors, inputs=[*ports[0].values()], outputs=[*ports[1].values()], operators=operators, name="main"
    )
    model = schema.ModelT(
        version=_SCHEMA_VERSION,
        operatorCodes=list(map(_operator_code, codes)),
        subgraphs=[subgraph],
        description=description,
        buffers=[schema.BufferT(), *(_AlignedBuffer(data=np.frombuffer(each, np.uint8)) for each in contents)],
        signatureDefs=[schema.SignatureDefT(inputs=inputs, outputs=outputs, signatureKey="serving_default")],
    )
    builder = flatbuffers.Builder(sum(map(len, contents)) + 1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def operators_in(data: bytes) -> list[tuple[str, str]]:
    """Each operator's code, with the name of its first result."""
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    names = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
    codes = [names[max(each.builtinCode, each.deprecatedBuiltinCode)] for each in model.operatorCodes]
    graph = model.subgraphs[0]
    return [(codes[each.opcodeIndex], graph.tensors[each.outputs[0]].name.decode()) for each in graph.operators]


def _names(graph: Graph) -> dict[Tensor, str]:
    """Constants go by their number, since names take flash."""
    ports = {tensor: name for side in (graph.inputs, graph.outputs) for name, tensor in side.items()}
    names, taken = {}, set(ports.values())
    for index, tensor in enumerate(graph.tensors):
        names[tensor] = ports.get(tensor) or fresh_name(tensor.name or str(index), taken)
        taken.add(names[tensor])
    return names


def _tensor(tensor: Tensor, name: str, contents: dict[bytes, int]) -> Any:
    kind = getattr(schema.TensorType, tensor.dtype.upper())
    found = schema.TensorT(shape=list(tensor.shape), type=kind, name=name, hasRank=True)
    if tensor.values is not None:
        data = tensor.values.astype(np.dtype(tensor.dtype).newbyteorder("<")).tobytes()
        found.buffer = contents.setdefault(data, len(contents) + 1)
    if encoding := tensor.encoding:
        found.quantization = schema.QuantizationParametersT(scale=[encoding.scale], zeroPoint=[encoding.zero_point])
    elif tensor.scales is not None:
        scales, zeros = tensor.scales.astype("<f4"), np.zeros(tensor.scales.size, "<i8")
        found.quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=zeros, quantizedDimension=tensor.axis
        )
    return found


def _operator(operator: Operator, codes: list[str], places: dict[Tensor, int]) -> Any:
    inputs = [places[tensor] for tensor in operator.inputs]
    found = schema.OperatorT(opcodeIndex=codes.index(operator.code), inputs=inputs, outputs=[places[operator.output]])
    if operator.options:
        table = f"{_OPTIONS.get(operator.code) or camel_case(operator.code)}Options"
        found.builtinOptionsType = getattr(schema.BuiltinOptions, table)
        found.builtinOptions = getattr(schema, f"{table}T")(**operator.options)
    return found


def _operator_code(code: str) -> Any:
    number = getattr(schema.BuiltinOperator, code)
    return schema.OperatorCodeT(
        deprecatedBuiltinCode=min(number, _LAST_SHORT_CODE), builtinCode=number, version=_VERSIONS.get(code, 1)
    )
