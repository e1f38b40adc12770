"""Writes a plan as ncnn's files."""

import json
from pathlib import Path
from typing import Any

from pipeline.backends.ncnn.half import fits_half_floats
from pipeline.backends.ncnn.lowering import Lowering, mat_dims
from pipeline.backends.ncnn.net import Net
from pipeline.backends.ncnn.operators import HANDLERS, clamped
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.plan import Node, Plan
from pipeline.support.errors import ModelError

_FIX = "export to ONNX, or cut the model before this node"


def write(plan: Plan, folder: Path) -> None:
    net, ports = convert(plan)
    for stem, int8 in (("model", True), ("float", False)):
        (folder / f"{stem}.param").write_bytes(net.param(int8=int8))
        (folder / f"{stem}.bin").write_bytes(net.bin(int8=int8))
    (folder / "model.table").write_bytes(net.table())
    (folder / "blobs.json").write_bytes(json.dumps(ports, indent=1).encode() + b"\n")


def convert(plan: Plan) -> tuple[Net, dict[str, Any]]:
    """The network, and which of its blobs stand for the ONNX model's inputs and outputs."""
    low = Lowering(plan)
    nodes, needed = _needed(low)
    if missing := [
        f"{_describe(node)} has no ncnn layer here" for node in nodes if node.domain or node.operator not in HANDLERS
    ]:
        raise ModelError(*missing, fix=_FIX)
    inputs, outputs = [name for name in plan.inputs if name in needed], plan.outputs
    at = "an input"
    try:
        for name in inputs:
            low.blobs[name] = low.net.source("Input", name, mat_dims(low.shapes[name]))
        for node in nodes:
            at = _describe(node)
            if needed.intersection(node.outputs[1:]):
                raise UnsupportedError("has a second output")
            low.blobs[node.outputs[0]] = clamped(low, HANDLERS[node.operator](low, node), node)
        at = "an output"
        ports = {"inputs": [_port(low, name) for name in inputs], "outputs": [_port(low, name) for name in outputs]}
    except UnsupportedError as error:
        raise ModelError(f"{at} cannot be written for ncnn: it {error}", fix=_FIX) from error
    low.net.half_floats = fits_half_floats(low, nodes)
    return low.net, {"format": 1} | ports


def _port(low: Lowering, name: str) -> dict[str, Any]:
    blob = low.blob(name, mat_dims(low.shapes[name]))
    return {"name": name, "shape": low.shapes[name], "blob": blob.name, "dims": blob.dims}


def _needed(low: Lowering) -> tuple[list[Node], set[str]]:
    """The nodes and tensors that carry data to the outputs."""
    tensors, nodes = set(low.plan.outputs), []
    for node in reversed(low.plan.nodes):
        if tensors.intersection(node.outputs) - low.constants.keys():
            nodes.append(node)
            tensors.update(filter(None, node.inputs))
    return nodes[::-1], tensors


def _describe(node: Node) -> str:
    return f"{node.name} ({node.operator})"
