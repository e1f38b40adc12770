"""Every operator's entry. One that has none stays in float."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline.ops import layers, layout, norms, pointwise, pools, recurrent
from pipeline.ops.base import Operator

if TYPE_CHECKING:
    import onnx_ir as ir

OPERATORS: dict[str, Operator] = {
    name: entry
    for family in (layers, recurrent, pointwise, pools, norms, layout)
    for name, entry in family.ENTRIES.items()
}
_UNKNOWN = Operator()


def operator(node: ir.Node) -> Operator:
    return OPERATORS.get(node.op_type, _UNKNOWN) if node.domain == "" else _UNKNOWN
