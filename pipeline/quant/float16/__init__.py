"""Chooses the nodes that stay float32 in a Float16 export."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pipeline.ir.editing import node_key
from pipeline.quant.float16.hazards import endangered_nodes
from pipeline.quant.float16.ranges import measure
from pipeline.quant.float16.regions import merge_regions
from pipeline.quant.float16.slots import can_be_half, typed
from pipeline.quant.request import Samples
from pipeline.runtime.session import CPU, ExecutionProvider
from pipeline.support.progress import Progress, silent

if TYPE_CHECKING:
    import onnx

log = logging.getLogger(__name__)


def float32_nodes(
    source: onnx.ModelProto,
    samples: Samples,
    *,
    keep: Iterable[str] = (),
    progress: Progress = silent,
    jobs: int = 1,
    on: ExecutionProvider = CPU,
) -> tuple[str, ...]:
    """The nodes that would overflow or underflow in half floats, grown into regions that need few casts.

    Nodes go by their first named output, in graph order. Those in `keep` stay float32 whatever their ranges.
    """
    ranges = measure(source, samples, progress, jobs, on)
    model = typed(source)
    nodes = [node for node in model.graph.all_nodes() if can_be_half(node)]
    unreached = [node for node in nodes if any(out.name in ranges.unreached for out in node.outputs)]
    if unreached:
        log.warning(
            "no calibration sample reaches %d nodes in subgraphs, %s among them, so they stay float32",
            len(unreached),
            node_key(unreached[0]),
        )
    pinned = set(keep)
    required = {*endangered_nodes(model, ranges.tensors), *unreached, *(n for n in nodes if node_key(n) in pinned)}
    wide = merge_regions(model, required) if required else set()
    return tuple(dict.fromkeys(node_key(node) for node in nodes if node in wide))
