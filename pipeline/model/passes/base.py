"""What a pass states about itself, and the order and the repeats that follow from that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from graphlib import TopologicalSorter

import onnx_ir as ir

from pipeline.ir.editing import Editor, remove_unused

_MOST_ROUNDS = 16
"""Each link in a chain of computed shapes can take a round. What is left after these is still correct."""


class Fact(Flag):
    """What holds of a model wherever its pass can bring it about without changing a result."""

    FOLDED = auto()
    SHAPES = auto()
    NO_KNOWN_IFS = auto()
    NO_SEQUENCES = auto()
    NAMED_RECURRENCES = auto()
    PLAIN_CASTS = auto()
    STANDARD_OPERATORS = auto()
    FLOAT32 = auto()
    NO_PASS_THROUGHS = auto()
    PLAIN_POOLS = auto()
    PLAIN_PADS = auto()
    PLAIN_RESIZES = auto()
    CONSTANT_RESHAPES = auto()
    BARE_SOFTMAX = auto()
    HARD_SWISH = auto()
    GLOBAL_POOLS = auto()
    WEIGHTS_OUT_OF_EINSUM = auto()
    MATRICES_IN_GEMM = auto()
    STANDARD_GEMM = auto()
    PADS_IN_CONV = auto()
    NO_BATCH_NORM = auto()
    AFFINE_IN_LAYERS = auto()
    BIASES = auto()


NOTHING = Fact(0)


@dataclass(frozen=True)
class Pass:
    rewrite: Callable[[Editor], None]
    guarantees: Fact
    needs: Fact = NOTHING
    """Without these it is still correct, but overlooks some of its work."""
    undoes: Fact = NOTHING
    """What may no longer hold once it has changed the model."""


def ordered(passes: Sequence[Pass]) -> list[Pass]:
    """Each after those that it needs, and otherwise as listed."""
    providers = {each.guarantees: index for index, each in enumerate(passes)}
    sorter = TopologicalSorter({index: [providers[fact] for fact in each.needs] for index, each in enumerate(passes)})
    sorter.prepare()
    order: list[Pass] = []
    ready: list[int] = []
    while ready := sorted([*ready, *sorter.get_ready()]):
        order.append(passes[ready[0]])
        sorter.done(ready.pop(0))
    return order


def run_passes(passes: Sequence[Pass], model: ir.Model, protected: Sequence[str] = ()) -> None:
    """Until every guarantee holds. A pass runs again if another undoes its work, or extends what it needs."""
    order, held, state = ordered(passes), NOTHING, _state(model)
    for each in order * _MOST_ROUNDS:
        if each.guarantees in held:
            continue
        each.rewrite(Editor(model, protected))
        remove_unused(model, protected)
        before, state = state, _state(model)
        if state != before:
            held &= ~each.undoes
            for other in order:
                if each.guarantees in other.needs:
                    held &= ~other.guarantees
        held |= each.guarantees


def _state(model: ir.Model) -> list[object]:
    """All that a pass looks at, but for the weights' values. Open sizes count as one: inference renames them."""
    state: list[object] = []
    for node in model.graph.all_nodes():
        state.append((node, node.op_type, tuple(node.inputs), tuple(node.attributes)))
        for value in node.outputs:
            sizes = None if value.shape is None else [size if isinstance(size, int) else None for size in value.shape]
            state.append((value.dtype, sizes))
    return state
