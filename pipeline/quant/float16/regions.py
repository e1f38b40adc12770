"""Grows the float32 nodes into regions, so that the model spends little time on casts.

Each node is on the float32 side or the half side, a tensor with nodes on both sides costs one cast, and a float32
node has a price of its own. The cheapest split is a minimum cut.
"""

from collections import defaultdict
from collections.abc import Hashable, Set

import numpy as np
import onnx_ir as ir
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from pipeline.ops import layers, recurrent
from pipeline.quant.float16.slots import Slot, can_be_half, float_inputs, float_outputs, float_results

_CAST = 100
_LIGHT_NODE = 30  # Up to six element-wise nodes stay float32 to save a pair of casts.
_HEAVY_NODE = 1000
_UNBREAKABLE = 2**29
_HEAVY = {"Einsum", "Attention", *layers.ENTRIES, *recurrent.ENTRIES}
_FLOAT32, _HALF = "float32", "half"

_Edges = dict[tuple[Hashable, Hashable], int]


def merge_regions(model: ir.Model, required: Set[ir.Node]) -> set[ir.Node]:
    edges: _Edges = {}
    for node in filter(can_be_half, model.graph.all_nodes()):
        if node in required:
            edges[_FLOAT32, node] = _UNBREAKABLE
        edges[node, _HALF] = _HEAVY_NODE if node.op_type in _HEAVY else _LIGHT_NODE
    for value, ends in _ends(model).items():
        entry, leave = (value, "entry"), (value, "leave")
        edges[entry, leave] = _CAST
        for end in ends:
            edges[end, entry] = edges[leave, end] = _UNBREAKABLE
    return {each for each in _float32_side(edges) if isinstance(each, ir.Node)}


def _ends(model: ir.Model) -> dict[ir.Value, list[Hashable]]:
    """Who makes and reads each tensor. Constants are left out: they are stored in both precisions, not cast."""
    ends: dict[ir.Value, list[Hashable]] = defaultdict(list)
    for value in (*model.graph.inputs, *model.graph.outputs):
        ends[value].append(_FLOAT32)
    for node in model.graph.all_nodes():
        slots = [*((value, slot) for _, value, slot in float_inputs(node)), *float_outputs(node)]
        slots += [(value, Slot.FOLLOWS if can_be_half(node) else Slot.FIXED) for _, _, value in float_results(node)]
        for value, slot in slots:
            if value.const_value is None and slot is not Slot.EITHER:
                ends[value].append(node if slot is Slot.FOLLOWS else _FLOAT32)
    return ends


def _float32_side(edges: _Edges) -> list[Hashable]:
    """The smallest float32 side among the minimum cuts, which is unique."""
    vertices = list(dict.fromkeys([_FLOAT32, _HALF, *(end for edge in edges for end in edge)]))
    number = {vertex: index for index, vertex in enumerate(vertices)}
    rows, columns = np.array([[number[tail], number[head]] for tail, head in edges], np.int32).T
    capacity = csr_array((np.array(list(edges.values()), np.int32), (rows, columns)), shape=(len(vertices),) * 2)
    spare = (capacity - maximum_flow(capacity, 0, 1).flow) > 0
    return [vertices[index] for index in breadth_first_order(spare, 0, return_predecessors=False)]
