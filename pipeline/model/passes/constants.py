"""Evaluates the nodes whose results do not depend on the input."""

import numpy as np
import onnx_ir as ir

from pipeline.ir.editing import Editor, attribute, constant, is_op, name_of, required, subgraphs
from pipeline.ir.extract import extract
from pipeline.recipe.spec import Array
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError

_NOT_CONSTANT = ("Bernoulli", "Dropout", "Multinomial", "DequantizeLinear")
_GROWTH_ALLOWED = 4096  # Values. A large broadcast is cheaper to compute than to store.


def fold(editor: Editor) -> None:
    for node in editor.nodes():
        if any(editor.is_visible(value) for value in node.outputs):
            continue
        results = _from_sizes(node) or _evaluate(editor.model, node)
        if results is not None:
            _replace(editor, node, results)


def compute_outputs(editor: Editor) -> None:
    """Give each constant output a node, so that every output is either fed or computed."""
    for value in [value for value in dict.fromkeys(editor.model.graph.outputs) if value.is_initializer()]:
        editor.end_with(value, "Identity", "constant")


def _from_sizes(node: ir.Node) -> dict[str, Array] | None:
    """A Shape or a Size, or the part of a Shape that a Gather or a Slice picks, where those sizes are fixed."""
    picks = is_op(node, "Gather", "Slice")
    measure = required(node, 0).producer() if picks else node
    if measure is None or not (is_op(measure, "Shape") or is_op(node, "Size")):
        return None
    shape = required(measure, 0).shape
    given = [found for value in node.inputs[1:] if (found := constant(value)) is not None]
    if shape is None or len(given) < len(node.inputs[1:]):
        return None
    sizes = np.array([size if isinstance(size, int) else -1 for size in shape], np.int64)
    sizes = sizes[attribute(measure, "start", 0) : attribute(measure, "end")]
    if is_op(node, "Gather"):
        if not np.isin(given[0], np.arange(-len(sizes), len(sizes))).all():
            return None
        sizes = np.asarray(sizes[given[0]])
    elif picks:
        if len(given) > 3 and given[3].item() < 1:  # Backwards, ONNX clamps the ends otherwise than Python.
            return None
        sizes = sizes[given[0].item() : given[1].item() : given[3].item() if len(given) > 3 else 1]
    if np.any(sizes < 0):
        return None
    return {name_of(node.outputs[0]): np.array(sizes.prod(), np.int64) if is_op(node, "Size") else sizes}


def _evaluate(model: ir.Model, node: ir.Node) -> dict[str, Array] | None:
    tensors = [value.const_value for value in node.inputs if value is not None]
    if not tensors or any(tensor is None for tensor in tensors) or any(True for _ in subgraphs(node)):
        return None
    if node.domain or node.op_type in _NOT_CONSTANT or node.op_type.startswith("Random"):
        return None
    try:
        results = Session(extract(model, [node], [v for v in node.outputs if v.name]), optimize=False).call({})
    except ModelError:
        return None  # It may sit in a branch that never runs; if not, the first inference reports it.
    limit = sum(tensor.size for tensor in tensors if tensor is not None) + _GROWTH_ALLOWED
    storable = all(isinstance(v, np.ndarray) and v.dtype != object and v.size <= limit for v in results.values())
    return results if storable else None


def _replace(editor: Editor, node: ir.Node, results: dict[str, Array]) -> None:
    assert node.graph is not None
    folded = {v: editor.initializer(node, name_of(v), results[name_of(v)]) for v in node.outputs if v.name}
    for old, new in folded.items():
        old.replace_all_uses_with(new)
    node.graph.remove(node, safe=True)
    for old, new in folded.items():
        new.name = old.name
