"""Each layer's first precision, from the model's structure and the backend's costs. Measurement refines it.

A network that is integer from end to end is quantized statically throughout, as accelerators want it. In any other,
conversions eat what static integers save, so each part takes the form that is quickest.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from pipeline.ir.editing import attribute, constant, is_op, name_of, node_key, operand, origins, reads, required
from pipeline.model.passes.recurrent import is_unrolled
from pipeline.ops.base import Kind
from pipeline.ops.linear import Linear
from pipeline.ops.table import operator
from pipeline.qgraph.backend import Backend, Compute, Form
from pipeline.quant.calibration.ranges import ENOUGH_RECORDINGS
from pipeline.quant.placement import Placement, Rules
from pipeline.quant.precision.promotions import matches
from pipeline.quant.request import Request
from pipeline.quant.scheme import Scheme
from pipeline.quant.settings import Activations, Precision, Profile
from pipeline.quant.weights.nearest import weight_inputs

# Time is counted in float multiply-adds.
NODE_TIME = 2e4
VALUE_TIME = 12
_KERNEL_WIDTH = 16  # Integer kernels compute this many output channels at once, wanted or not.
_TOO_SMALL_TO_TIME = 2e5
_WORTH_STATIC = 0.1
_LEAST_DYNAMIC = (4096, 3e4)
"""With fewer weights or multiply-adds, finding the range costs more than integers save."""
_FEW_ROWS = 2
_RELU6 = 6.0


@dataclass(frozen=True)
class Strategy:
    backend: Backend
    """What the recipe leaves of it."""
    floats: frozenset[str] = frozenset()
    """The keys of nodes that read floats."""
    dynamic: frozenset[str] = frozenset()
    """Those among them that quantize their input at run time."""
    wide: frozenset[str] = frozenset()
    """Tensors that start at 16 bits."""
    front_end: frozenset[str] = frozenset()
    """The layers that compute a spectrum."""
    fragile: bool = False
    """Whether it has a recurrence or a spectrum inside, which magnify errors."""
    work: Mapping[str, float] = field(default_factory=dict)
    """Each weighted node's multiply-adds for one sample, where known."""

    def has_few_rows(self, node: ir.Node) -> bool:
        """Whether each weight is used only once or twice, so that its time goes on reading them."""
        return self.work.get(node_key(node), math.inf) <= _FEW_ROWS * weight_count(node)


def rules_for(request: Request, strategy: Strategy) -> Rules:
    network, integer_io = request.network, Scheme.of(request.quantization).integer_io
    return Rules(strategy.backend, network.state, network.probes, integer_io, strategy.floats)


def weight_count(node: ir.Node) -> int:
    tensors = (required(node, index).const_value for index in weight_inputs(node))
    return sum(tensor.size for tensor in tensors if tensor is not None)


def choose_strategy(model: ir.Model, request: Request, sizes: Mapping[str, float]) -> Strategy:
    """`sizes` are the tensors' for one sample. Without them, nothing is chosen by its time."""
    backend, graph = _allowed(request), model.graph
    placement = Placement(model, rules_for(request, Strategy(backend)))
    weighted = [node for node in graph if operator(node).weights and operator(node).kind is not Kind.KEEPING]
    pinned = _pinned(weighted, request)
    front_end, loop = _front_end(graph).intersection(weighted), _feedback(graph, request.network.state)
    loop |= set(filter(is_unrolled, graph))
    fragile = bool(front_end or loop or any(operator(node).state for node in weighted))
    strategy = Strategy(backend, fragile=fragile, work={node_key(node): _work(node, sizes) for node in weighted})
    in_float = {node for node in front_end if _is_quicker_in_float(backend, node)}
    if backend.has("MatMul", Compute.DYNAMIC):
        in_float |= set(weighted) - (_static_layers(model, request, strategy, placement, sizes) - loop)
    in_float -= pinned
    wide = (name_of(value) for node in (loop | front_end) - pinned for value in (*reads(node), *node.outputs))
    return replace(
        strategy,
        floats=_keys(in_float),
        dynamic=_keys(node for node in in_float - front_end if _is_dynamic(node, strategy, request)),
        wide=frozenset((*wide, *_before_rows(placement, backend))),
        front_end=_keys(front_end - pinned),
    )


def _keys(nodes: Iterable[ir.Node]) -> frozenset[str]:
    return frozenset(map(node_key, nodes))


def _static_layers(
    model: ir.Model, request: Request, strategy: Strategy, placement: Placement, sizes: Mapping[str, float]
) -> set[ir.Node]:
    if request.quantization.activations is Activations.DYNAMIC:
        return set()
    layers = [node for node, kind in placement.kinds.items() if kind is Kind.LAYER]
    is_tiny = sum(strategy.work.values()) < _TOO_SMALL_TO_TIME and all(map(weight_inputs, layers))
    is_whole = not any(placement.is_entry(value) and placement.follows_a_layer(value) for value in placement.group_of)
    # The frames of a few recordings give unsure ranges, which are worth having only if they save time.
    unsure = 0 < request.recordings < min(ENOUGH_RECORDINGS, len(request.samples))
    if not strategy.fragile and (is_tiny or (is_whole and not unsure)):
        return set(placement.kinds)
    without_products = replace(strategy, floats=_keys(node for node in layers if is_op(node, "MatMul")))
    placement = Placement(model, rules_for(request, without_products))
    return _worth_static(_islands(placement), placement, strategy.backend, strategy.work, sizes)


def _allowed(request: Request) -> Backend:
    settings = request.quantization
    for_hardware = not {Profile.PORTABLE, Profile.FULL_RANGE}.issuperset(settings.profile)
    static = settings.activations is Activations.STATIC or for_hardware
    return request.backend.without(Compute.DYNAMIC, Form.FOLDED_WEIGHTS) if static else request.backend


def _pinned(nodes: Iterable[ir.Node], request: Request) -> set[ir.Node]:
    masks = [mask for each in request.overrides if each.precision is not Precision.FLOAT for mask in each.layers]
    return {node for node in nodes if any(matches(mask, origins(node)) for mask in masks)}


def _is_quicker_in_float(backend: Backend, node: ir.Node) -> bool:
    costs = backend.kernels(node.op_type).costs
    return Compute.WEIGHT_ONLY in costs and costs[Compute.WEIGHT_ONLY] <= costs.get(Compute.INT16, math.inf)


def _is_dynamic(node: ir.Node, strategy: Strategy, request: Request) -> bool:
    lstm = operator(node).state and len(weight_inputs(node)) == 2 and not attribute(node, "layout", 0)
    least_weights, least_work = _LEAST_DYNAMIC if request.quantization.activations is Activations.AUTO else (0, 0)
    pays = weight_count(node) >= least_weights and strategy.work[node_key(node)] >= least_work
    return strategy.backend.has(node.op_type, Compute.DYNAMIC) and bool(lstm or Linear.of(node)) and pays


def _work(node: ir.Node, sizes: Mapping[str, float]) -> float:
    if layer := Linear.of(node):
        return sizes.get(node_key(node), 0) * weight_count(node) / layer.outputs
    if operator(node).state and (matrix := required(node, 1).shape) and isinstance(width := matrix[2], int):
        return sizes.get(name_of(required(node, 0)), 0) / width * weight_count(node)
    return 0.0


def _ancestors(values: Iterable[ir.Value]) -> set[ir.Node]:
    found: set[ir.Node] = set()
    pending = list(values)
    while pending:
        node = pending.pop().producer()
        if node and node not in found and operator(node).kind is not Kind.MEASURING:
            found.add(node)
            pending += reads(node)
    return found


def _descendants(graph: ir.Graph, values: Iterable[ir.Value]) -> Iterator[ir.Node]:
    reached = set(values)
    for node in graph:
        if operator(node).kind is not Kind.MEASURING and not reached.isdisjoint(reads(node)):
            reached.update(node.outputs)
            yield node


def _front_end(graph: ir.Graph) -> set[ir.Node]:
    """What leads to a logarithm or a magnitude, with no activation function before it. Its faint values matter."""
    learned = set(_descendants(graph, (value for node in graph if _is_activation(node) for value in node.outputs)))
    ends = (node for node in graph if node not in learned and (is_op(node, "Log") or _is_magnitude(node)))
    return _ancestors(required(node, 0) for node in ends)


def _is_activation(node: ir.Node) -> bool:
    if is_op(node, "Clip"):
        return (high := constant(operand(node, 2))) is not None and bool(high.max() <= _RELU6)
    curved = operator(node).kind in (Kind.CLAMP, Kind.POINTWISE) and not is_op(node, "Abs", "Neg", "Div")
    return curved or is_op(node, "Softmax", "Exp") or operator(node).state is not None


def _is_magnitude(node: ir.Node) -> bool:
    """A root that is not a normalization's divisor."""
    if not is_op(node, "Sqrt"):
        return False
    readers = [reader for each in node.outputs[0].consumers() for reader in (each, *each.outputs[0].consumers())]
    return not any(is_op(reader, "Div", "Reciprocal") for reader in readers)


def _feedback(graph: ir.Graph, state: Mapping[str, str]) -> set[ir.Node]:
    """The nodes on a path from a state to its own next value, if a layer is among them. A mere cache has none."""
    values = {value.name: value for value in (*graph.inputs, *graph.outputs)}
    found: set[ir.Node] = set()
    for before, after in state.items():
        path = _ancestors([values[after]]).intersection(_descendants(graph, [values[before]]))
        found |= path if any(map(weight_inputs, path)) else set()
    return found


def _before_rows(placement: Placement, backend: Backend) -> set[str]:
    """What leads from the last layers to an integer Softmax or normalization, which magnify its errors."""
    rows = (node for node in placement.integer_nodes if backend.has(node.op_type, Form.INTEGER_ROWS))
    # One with a fixed result has one width throughout, and many NPUs take only 8 bits.
    rows = (node for node in rows if not backend.kernels(node.op_type).fixed_range)
    pending, found = [value for node in rows for value in placement.operands(node)], set[str]()
    while pending:
        value = pending.pop()
        if value.name in found or any(placement.kinds.get(node) is Kind.LAYER for node in value.consumers()):
            continue
        found.add(name_of(value))
        if (producer := value.producer()) in placement.integer_nodes and placement.kinds[producer] is not Kind.LAYER:
            pending += placement.operands(producer)
    return found


def _islands(placement: Placement) -> list[set[ir.Node]]:
    """The connected sets of integer nodes that hold a layer."""
    island_of: dict[ir.Node, set[ir.Node]] = {}
    for node in (node for node in placement.kinds if node in placement.integer_nodes):
        before = (value.producer() for value in placement.operands(node) if not placement.is_entry(value))
        joined = {id(island_of[each]): island_of[each] for each in before if each in island_of}
        island, *others = sorted(joined.values(), key=len, reverse=True) or [set()]
        for member in (node, *(each for other in others for each in other)):
            island.add(member)
            island_of[member] = island
    distinct = {id(island): island for island in island_of.values()}.values()
    return [island for island in distinct if any(placement.kinds[node] is Kind.LAYER for node in island)]


def _worth_static(
    islands: Iterable[set[ir.Node]],
    placement: Placement,
    backend: Backend,
    work: Mapping[str, float],
    sizes: Mapping[str, float],
) -> set[ir.Node]:
    """The islands of convolutions that save time, if together they save a good share of it."""

    def saving(island: set[ir.Node]) -> float:
        edges = {value for node in island for value in (*node.inputs, *node.outputs) if value in placement.group_of}
        border = [v for v in edges if placement.is_entry(v) or not island.issuperset(placement.readers(v))]
        conversions = math.fsum(2 * (NODE_TIME + VALUE_TIME * sizes.get(name_of(value), 0)) for value in border)
        return math.fsum(_saving(node, backend, work, sizes) for node in island) - conversions

    savings = [(island, saving(island)) for island in islands if any(is_op(node, "Conv") for node in island)]
    worth = math.fsum(max(saved, 0) for _, saved in savings) > _WORTH_STATIC * sum(work.values())
    return {node for island, saved in savings if worth and saved > 0 for node in island}


def _saving(node: ir.Node, backend: Backend, work: Mapping[str, float], sizes: Mapping[str, float]) -> float:
    cost, size = backend.kernels(node.op_type).costs.get(Compute.INT8, 1.0), sizes.get(node_key(node), 0)
    if (layer := Linear.of(node)) is None:
        return min(1 - cost, 0) * (2 * NODE_TIME + VALUE_TIME * size)
    width = layer.outputs / layer.groups
    cost = 1.0 if layer.is_depthwise else cost * math.ceil(width / _KERNEL_WIDTH) * _KERNEL_WIDTH / width
    return (1 - cost) * work[node_key(node)] - NODE_TIME - VALUE_TIME * size
