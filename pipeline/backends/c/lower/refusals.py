"""What C cannot take, told once for each kind."""

from collections.abc import Iterator, Sequence

from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.plan import Node
from pipeline.support.errors import Problem

OTHER_FORMAT = "export it with Type=ONNX"
FOR_INFERENCE = "export the model for inference, as after model.eval()"
_MOST_NAMED = 4
_FIXED_SIZES = "export the model with every size but the batch fixed"
FIXES = {
    "If": f"{_FIXED_SIZES}, or give the input that it tests a value in the ONNX cell's Constants",
    **dict.fromkeys(("Loop", "Scan"), f"{_FIXED_SIZES}, and with the loop unrolled (in Keras, unroll=True)"),
    "Einsum": "write it as matmul and transpose",
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), "start from the float model"),
}
"""For operators that C lacks."""


class Refusals:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._kinds: dict[tuple[str, str, str], list[Node]] = {}

    def add(self, node: Node, error: UnsupportedError) -> None:
        self._kinds.setdefault((node.operator, str(error), error.fix), []).append(node)

    def problems(self) -> Iterator[Problem]:
        for (operator, reason, fix), nodes in self._kinds.items():
            names = ", ".join(node.name for node in nodes[:_MOST_NAMED]) + ", ..." * (len(nodes) > _MOST_NAMED)
            subject = f"node {names} ({operator})" if len(nodes) == 1 else f"{len(nodes)} {operator} nodes ({names})"
            fixes = filter(None, (fix, self._cut(nodes), OTHER_FORMAT))
            yield Problem(f"{subject} cannot be exported to C: {reason}", fix="; or ".join(fixes))

    def _cut(self, refused: list[Node]) -> str:
        """Only where no layer follows: ending a model any earlier would leave its user a network to write."""
        reached: set[str] = set()
        firsts = []
        for node in self._nodes:
            follows = not reached.isdisjoint(node.inputs)
            if any(node is each for each in refused):
                firsts += [] if follows else [node.name]
            elif not follows:
                continue
            elif node.layer:
                return ""
            reached.update(filter(None, node.outputs))
        if not any(node.layer for node in self._nodes):
            return ""
        return f"set Ignore={' '.join(firsts)} in the ONNX cell, and do what follows in your own code"
