"""Finds the nodes that half floats would break."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import onnx_ir as ir

from pipeline.ir.editing import all_values, attributes_of, constant, required
from pipeline.ops.base import Kind
from pipeline.ops.table import operator
from pipeline.quant.float16.ranges import LARGEST, Range
from pipeline.quant.float16.slots import Slot, float_inputs, float_outputs, float_results, is_float32

# Calibration rarely sees the loudest input, so an activation must fit with a factor to spare.
_CEILING = LARGEST / 2


def endangered_nodes(model: ir.Model, measured: Mapping[str, Range]) -> set[ir.Node]:
    """Every node that makes or reads a tensor which half floats cannot hold."""
    nodes = list(model.graph.all_nodes())
    ranges = {value: _range(value, measured) for value in all_values(model) if is_float32(value)}
    unfit = {value for value, found in ranges.items() if _overflows(value, found) or found.always_faint}
    unfit |= _magnified(nodes, ranges) | _sizes(nodes)
    return {node for node in nodes if unfit.intersection(_touched(node)) or _overflows_inside(node, ranges)}


def _range(value: ir.Value, measured: Mapping[str, Range]) -> Range:
    if value.const_value is not None:
        return Range.of(value.const_value.numpy())
    return measured.get(value.name or "", Range())


def _overflows(value: ir.Value, found: Range) -> bool:
    if value.const_value is None:
        return found.peak > _CEILING
    # Exporters write the largest float32 for a missing bound; the largest half float serves as well.
    return found.peak > LARGEST and not all(use.node.op_type == "Clip" and use.idx for use in value.uses())


def _overflows_inside(node: ir.Node, ranges: Mapping[ir.Value, Range]) -> bool:
    inner_peak = operator(node).inner_peak
    data = node.inputs[0] if node.inputs else None
    if inner_peak is None or data is None or data not in ranges:
        return False
    return inner_peak(attributes_of(node), ranges[data], ranges.get(node.outputs[0], Range())) > _CEILING


def _touched(node: ir.Node) -> Iterator[ir.Value]:
    yield from (value for _, value, slot in float_inputs(node) if slot is Slot.FOLLOWS)
    yield from (value for value, slot in float_outputs(node) if slot is Slot.FOLLOWS)
    yield from (value for _, _, value in float_results(node))


def _magnified(nodes: Iterable[ir.Node], ranges: Mapping[ir.Value, Range]) -> set[ir.Value]:
    """Tensors whose tiny values reach a logarithm, a root or a divisor, and the tiny values that they come from."""

    def is_tiny(value: ir.Value) -> bool:
        # A signed tensor passes near zero by chance, so only its overall level tells.
        found = ranges.get(value, Range())
        return found.sometimes_faint or (found.has_subnormals and not found.signed)

    def is_guarded(value: ir.Value) -> bool:
        """Whether only a tiny constant keeps it from zero on silence, which calibration may not have held."""
        producer = value.producer()
        if producer is None or producer.op_type not in {"Add", "Max", "Clip"}:
            return False
        guards = (guard for _, guard, _ in float_inputs(producer) if guard.const_value is not None)
        return any(ranges[guard].always_faint for guard in guards)

    read = (required(node, index) for node in nodes if (index := _magnified_input(node)) is not None)
    return _upstream((v for v in read if v in ranges and (is_tiny(v) or is_guarded(v))), is_tiny)


def _magnified_input(node: ir.Node) -> int | None:
    exponent = constant(node.inputs[1]) if node.op_type == "Pow" else None
    return operator(node).magnifies if exponent is None or (exponent < 1).any() else None


def _sizes(nodes: Iterable[ir.Node]) -> set[ir.Value]:
    """Float arithmetic on shapes that ends as an integer or a scale. Half floats count exactly only to 2,048."""
    from_shapes: set[ir.Value] = set()
    exact: list[ir.Value] = []
    for node in nodes:
        variables = [value for value in node.inputs if value is not None and value.const_value is None]
        if operator(node).kind is Kind.MEASURING or (variables and from_shapes.issuperset(variables)):
            from_shapes.update(node.outputs)
        to_integer = node.op_type == "Cast" and not is_float32(node.outputs[0])
        exact += [value for _, value, slot in float_inputs(node) if to_integer or slot is Slot.FIXED]
    return _upstream(from_shapes.intersection(exact), lambda value: value in from_shapes and is_float32(value))


def _upstream(seeds: Iterable[ir.Value], follow: Callable[[ir.Value], bool]) -> set[ir.Value]:
    found = set(seeds)
    pending = list(found)
    while pending:
        producer = pending.pop().producer()
        sources = {value for value in (producer.inputs if producer else ()) if value is not None} - found
        pending += filter(follow, sources)
        found.update(pending)
    return found
