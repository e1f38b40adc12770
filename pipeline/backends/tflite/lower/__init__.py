"""From a plan to a TFLite graph: one handler for each operator."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from pipeline.backends.tflite.graph import Graph, Operator, Tensor
from pipeline.backends.tflite.lower import indexing, layers, layout, logic, norms, pointwise, pools
from pipeline.backends.tflite.lower.builder import Builder
from pipeline.backends.tflite.lower.formats import NoIntegerFormError, stored_type
from pipeline.backends.tflite.lower.views import Frame, View, framed
from pipeline.ops import pointwise as pointwise_ops
from pipeline.ops import recurrent
from pipeline.ops.base import UnsupportedError
from pipeline.qgraph.backend import Compute
from pipeline.qgraph.encoding import Encoding
from pipeline.qgraph.plan import Node, Plan
from pipeline.recipe.spec import format_shape
from pipeline.support.errors import ModelError, Problem

HANDLERS: Mapping[str, Callable[[Builder, Node], View | list[View]]] = {
    "Conv": layers.conv,
    "ConvTranspose": layers.conv_transpose,
    **dict.fromkeys(("Gemm", "MatMul"), layers.product),
    "MaxPool": pools.max_pool,
    "AveragePool": pools.average_pool,
    **dict.fromkeys(pools.REDUCTIONS, pools.reduction),
    **dict.fromkeys((*pointwise_ops.ENTRIES, *pointwise.UNARY), pointwise.pointwise),
    **dict.fromkeys(("Softmax", "LogSoftmax"), norms.softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), norms.layer_norm),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), norms.group_norm),
    "LpNormalization": norms.lp_norm,
    **dict.fromkeys(("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), layout.reshape),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), layout.move_blocks),
    "Transpose": layout.transpose,
    "Expand": layout.expand,
    "Tile": layout.tile,
    "Slice": layout.slice_,
    "Split": layout.split,
    "Concat": layout.concat,
    "Pad": layout.pad,
    "Gather": indexing.gather,
    **dict.fromkeys(("GatherElements", "GatherND"), indexing.gather_rows),
    **dict.fromkeys(("ScatterElements", "ScatterND"), indexing.scatter),
    "Resize": indexing.resize,
    **dict.fromkeys(logic.TESTS, logic.compare),
    **dict.fromkeys(("ArgMax", "ArgMin"), logic.arg_extreme),
    **dict.fromkeys(logic.SPELT, logic.spelt),
    "Trilu": logic.triangle,
    "Where": logic.where,
    "Cast": logic.cast,
}
_TYPES = ("float32", "int8", "uint8", "int16", "int32", "bool")
_FIX = "end the model before this node and do the rest in your own code, or export it with Type=ONNX"
_RECURRENT = (
    f"it is unrolled only up to {recurrent.MOST_UNROLLED_STEPS} steps, all of one length, with the usual activations",
    "run it a frame at a time, with its state as inputs and outputs and State= in the cell",
)


def lower(plan: Plan, channels_last: Collection[str] = (), probes: Sequence[str] = ()) -> Graph:
    """`channels_last` are the inputs and outputs whose axis 1 goes last. `probes` become further outputs.

    Raises a ModelError that names every input and node that TFLite cannot take.
    """
    b = Builder(plan)
    results = list(dict.fromkeys([*plan.outputs, *(name for name in probes if name in plan.edges)]))
    nodes, needed = _needed(b, results)
    inputs = {name: _input(b, name, name in channels_last) for name in plan.inputs if name in needed}
    _lower_nodes(b, nodes, needed)
    outputs: dict[str, Tensor] = {}
    for name in results:
        tensor = _output(b, name, name in channels_last)
        shared = tensor.values is not None or tensor in (*inputs.values(), *outputs.values())
        outputs[name] = b.copy(tensor, tensor.shape) if shared else tensor
    return Graph(inputs, outputs, _live(b.operators, outputs.values()))


def _needed(b: Builder, results: Iterable[str]) -> tuple[list[Node], set[str]]:
    """The nodes and tensors that carry data to the results."""
    tensors, nodes = set(results) - b.known.keys(), []
    for node in reversed(b.plan.nodes):
        if tensors.intersection(node.outputs):
            nodes.append(node)
            tensors.update(name for name in node.inputs if name and name not in b.known)
    return nodes[::-1], tensors


def _port_frame(rank: int, channels_last: bool) -> Frame:
    return (0, *range(2, rank), 1) if channels_last else tuple(range(rank))


def _input(b: Builder, name: str, channels_last: bool) -> Tensor:
    spec, edge, encoding = b.plan.inputs[name], b.plan.edges[name], b.encoding(name)
    if None in spec.shape:
        raise ModelError(f"TFLite needs fixed sizes, and the input {name} is {spec}", fix="give [sp] a fixed size")
    if edge.shape is None:
        raise ModelError("the sizes of the model's tensors cannot be found: it does not run on zeros", fix=_FIX)
    if edge.shape != spec.shape:
        message = f"the TFLite export runs one sample at a time, and the input {name} is {format_shape(edge.shape)}"
        raise ModelError(message, fix="export the ONNX model with a batch size of 1")
    if (dtype := stored_type(edge.dtype)) not in _TYPES:
        raise ModelError(
            f"TFLite has no kernels for the input {name}, which is {dtype}", fix="make it float32 or int32"
        )
    stored = Encoding(dtype, 1.0, 0) if dtype == "uint8" else encoding if b.plan.integer_io else None
    frame = _port_frame(len(edge.shape), channels_last)
    tensor = Tensor(name, framed(edge.shape, frame, 1), stored.dtype if stored else dtype, stored)
    view = View.of(tensor, edge.shape, frame)
    # TFLite Micro moves no uint8 values about, and requantizes them only to int8.
    view = b.converted(view, Encoding("int8", 1.0, -128)) if dtype == "uint8" else view
    b.views[name] = b.converted(view, encoding) if encoding else view
    return tensor


def _output(b: Builder, name: str, channels_last: bool) -> Tensor:
    view = b.view(name)
    tensor = b.placed(view, _port_frame(len(view.shape), channels_last))
    return b.converted(View.of(tensor), b.encoding(name) if b.plan.integer_io else None).tensor


def _lower_nodes(b: Builder, nodes: Sequence[Node], needed: Collection[str]) -> None:
    """Goes on past a refusal, so that each kind is told once."""
    refused: dict[tuple[str, str, str], list[str]] = {}
    for b.node in nodes:
        node = b.node
        try:
            results = _lowered(b, node)
            if any(name in needed for name in node.outputs[len(results) :]):
                raise UnsupportedError("its second output is used")
        except UnsupportedError as error:
            reason, fix = _RECURRENT if node.operator in recurrent.ENTRIES else (str(error), _FIX)
            refused.setdefault((node.operator, reason, fix), []).append(node.name)
            edges = [b.plan.edges.get(name) for name in node.outputs]
            if any(edge and edge.shape is None for edge in edges):
                break
            kinds = [(edge.shape or (), stored_type(edge.dtype)) if edge else ((), "float32") for edge in edges]
            results = [View.of(Tensor("", *each)) for each in kinds]
        for name, view in zip(node.outputs, results, strict=False):
            b.views[name] = b.converted(view, encoding) if (encoding := b.encoding(name)) else view
    b.node = None
    if refused:
        raise ModelError(*(_problem(*kind, names) for kind, names in refused.items()))


def _lowered(b: Builder, node: Node) -> list[View]:
    if node.domain or node.operator not in HANDLERS:
        raise UnsupportedError("there is no such operator in both LiteRT and TFLite Micro")
    for index in (index for index, name in enumerate(node.outputs) if name):
        b.shape(node, index)
    try:
        results = HANDLERS[node.operator](b, node)
    except NoIntegerFormError:
        results = HANDLERS[node.operator](b, replace(node, precision=Compute.FLOAT))
    return results if isinstance(results, list) else [results]


def _problem(operator: str, reason: str, fix: str, names: list[str]) -> Problem:
    others = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return Problem(f"{names[0]} ({operator}){others} cannot be written for TFLite: {reason}", fix=fix)


def _live(operators: Sequence[Operator], outputs: Iterable[Tensor]) -> list[Operator]:
    wanted, kept = set(outputs), []
    for operator in reversed(operators):
        if operator.output in wanted:
            wanted.update(operator.inputs)
            kept.append(operator)
    return kept[::-1]
