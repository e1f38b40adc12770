"""Qualcomm's SNPE and QNN: AIMET's encodings JSON, with an input list and raw files."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from pipeline.backends.float_model import ReadBack, channel_axis, read_back, rounded_float_model, save
from pipeline.qgraph.encoding import Encoding, Weights
from pipeline.qgraph.plan import NO_CLAMP, Plan
from pipeline.runtime.base import Tensors


@dataclass(frozen=True)
class _Grid:
    """The format's unsigned grid: `real = scale * (quantized + offset)`. Without scales, a float tensor."""

    bits: int
    scales: tuple[float, ...] = ()
    offset: int = 0
    symmetric: bool = False


def write_encodings(plan: Plan, folder: Path, version: str, *, mark_float: bool) -> None:
    model, weights = rounded_float_model(plan)
    activations = {name: _activation_grid(encoding) for name, encoding in sorted(plan.activations.items())}
    if mark_float:
        activations |= {name: _Grid(32) for name in _float_tensors(plan)}
    readable = _readable_weights(model, weights)
    parameters = {name: _weight_grid(each) for name, each in weights.items() if name in readable}
    if mark_float:
        parameters |= {name: _Grid(32) for name in weights if name not in readable}
    spell = _SPELLINGS[version]
    document = {
        "version": version,
        "activation_encodings": spell(activations),
        "param_encodings": spell(parameters),
    }
    save(model, folder / "model.onnx")
    (folder / "model.encodings").write_bytes(json.dumps(document, indent=1).encode() + b"\n")


def write_inputs(examples: Sequence[Tensors], folder: Path) -> None:
    """Every input as little-endian float32, which the tools expect whatever its type."""
    (folder / "inputs").mkdir()
    lines = []
    for number, example in enumerate(examples):
        paths = {name: f"inputs/{number:04d}_{index}.raw" for index, name in enumerate(example)}
        for name, path in paths.items():
            (folder / path).write_bytes(example[name].astype("<f4").tobytes())
        lines.append(" ".join(f"{name}:={path}" if len(paths) > 1 else path for name, path in paths.items()) + "\n")
    (folder / "input_list.txt").write_bytes("".join(lines).encode())


def load(folder: Path, probes: Sequence[str]) -> ReadBack:
    document = json.loads((folder / "model.encodings").read_bytes())
    activations = {
        name: Encoding(f"uint{grid.bits}", grid.scales[0], -grid.offset)
        for name, grid in _integer_grids(document["activation_encodings"])
    }
    weights = {name: np.array(grid.scales, np.float32) for name, grid in _integer_grids(document["param_encodings"])}
    return read_back(onnx.load(folder / "model.onnx"), activations, weights, list(probes))


def _activation_grid(encoding: Encoding) -> _Grid:
    lowest = encoding.limits[0]
    return _Grid(encoding.bits, (encoding.scale,), lowest - encoding.zero_point, lowest < 0 == encoding.zero_point)


def _readable_weights(model: onnx.ModelProto, weights: Mapping[str, Weights]) -> set[str]:
    """Those whose scales run along the axis that a reader assumes. A matrix on a product's left has them by row."""
    return {
        name
        for node in model.graph.node
        for name in node.input
        if (each := weights.get(name))
        and (each.scale.size == 1 or each.axis % each.values.ndim == channel_axis(node.op_type, each.values.ndim))
    }


def _weight_grid(weights: Weights) -> _Grid:
    bits = 4 if weights.bits <= 4 else 8
    return _Grid(bits, tuple(weights.scale.reshape(-1).tolist()), -(2 ** (bits - 1)), symmetric=True)


def _float_tensors(plan: Plan) -> list[str]:
    """Computed float tensors, but for those between a node and the activation function fused to it."""
    floats = {name for name, edge in plan.edges.items() if edge.dtype == "float32" and not edge.encoding}
    for node in plan.nodes:
        rounded_at_once = node.clamp != NO_CLAMP and node.outputs[0] in plan.activations
        floats.update(node.inner[: -1 if rounded_at_once else None])
    return sorted(floats)


def _by_name(grids: Mapping[str, _Grid]) -> dict[str, list[dict[str, Any]]]:
    def channel(grid: _Grid, scale: float) -> dict[str, Any]:
        return {
            "dtype": "int",
            "bitwidth": grid.bits,
            "is_symmetric": str(grid.symmetric),
            "min": scale * grid.offset,
            "max": scale * (2**grid.bits - 1 + grid.offset),
            "scale": scale,
            "offset": grid.offset,
        }

    return {
        name: [channel(grid, scale) for scale in grid.scales] or [{"dtype": "float", "bitwidth": grid.bits}]
        for name, grid in grids.items()
    }


def _as_list(grids: Mapping[str, _Grid]) -> list[dict[str, Any]]:
    def entry(name: str, grid: _Grid) -> dict[str, Any]:
        common = {"name": name, "enc_type": "PER_CHANNEL" if len(grid.scales) > 1 else "PER_TENSOR", "bw": grid.bits}
        if not grid.scales:
            return common | {"dtype": "FLOAT"}
        offsets = [grid.offset] * len(grid.scales)
        return common | {"dtype": "INT", "is_sym": grid.symmetric, "scale": grid.scales, "offset": offsets}

    return [entry(name, grid) for name, grid in grids.items()]


_SPELLINGS: dict[str, Callable[[Mapping[str, _Grid]], object]] = {"0.6.1": _by_name, "1.0.0": _as_list}


def _integer_grids(entries: Any) -> Iterator[tuple[str, _Grid]]:
    if isinstance(entries, list):
        for each in entries:
            if each["dtype"] == "INT":
                yield each["name"], _Grid(each["bw"], tuple(each["scale"]), each["offset"][0])
        return
    for name, channels in entries.items():
        if (first := channels[0])["dtype"] == "int":
            yield name, _Grid(first["bitwidth"], tuple(each["scale"] for each in channels), first["offset"])
