"""NVIDIA TensorRT's calibration cache: one symmetric scale a tensor, as the bits of a float32."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from pipeline.backends.float_model import ReadBack, channel_axis, read_back, rounded_float_model, save
from pipeline.ops import layers
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Plan
from pipeline.recipe.spec import Array
from pipeline.support.errors import ModelError


def write(plan: Plan, folder: Path, header: str) -> None:
    lines = [header]
    for name, encoding in sorted(plan.activations.items()):
        if (encoding.dtype, encoding.zero_point) != ("int8", 0) or not name.isprintable():
            raise ModelError(
                f"a TensorRT cache cannot hold {name!r} as {encoding.dtype} with zero point {encoding.zero_point}"
            )
        lines.append(f"{name}: {struct.pack('>f', encoding.scale).hex()}")
    save(rounded_float_model(plan)[0], folder / "model.onnx")
    (folder / "calibration.cache").write_bytes("".join(f"{line}\n" for line in lines).encode())


def load(folder: Path, probes: Sequence[str]) -> ReadBack:
    activations = {}
    for line in (folder / "calibration.cache").read_bytes().decode().splitlines()[1:]:
        name, _, bits = line.rpartition(":")
        activations[name] = Encoding("int8", struct.unpack(">f", bytes.fromhex(bits))[0], 0)
    model = onnx.load(folder / "model.onnx")
    return read_back(model, activations, _weight_scales(model.graph, set(activations)), list(probes))


def _weight_scales(graph: onnx.GraphProto, encoded: set[str]) -> dict[str, Array]:
    """The cache has none: TensorRT puts each channel's largest weight at 127."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    scales = {}
    for node in graph.node:
        if node.op_type in layers.ENTRIES and node.input[0] in encoded and node.input[1] in constants:
            values = numpy_helper.to_array(constants[node.input[1]])
            channels = np.moveaxis(values, channel_axis(node.op_type, values.ndim), 0)
            largest = np.abs(channels).reshape(len(channels), -1).max(axis=1)
            scales[node.input[1]] = np.where(largest > 0, largest / 127, 1).astype(np.float32)
    return scales
