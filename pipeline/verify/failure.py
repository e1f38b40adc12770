"""Finds the node that makes a runtime crash or refuse a model."""

from bisect import bisect_left

import onnx

from pipeline.runtime.child import Child, RuntimeFaultError
from pipeline.verify.bench import Bench
from pipeline.verify.findings import Cause, Finding, Reproducer
from pipeline.verify.graph import Point


def explain_failure(bench: Bench, child: Child, fault: RuntimeFaultError) -> Finding:
    """Cuts the model shorter until it runs. A hang is not narrowed down, as each try would cost the whole timeout."""
    name, points = child.runtime.name, bench.graph.points
    message = f"with inputs of {bench.size}, {fault}"
    if fault.kind == "hang" or not child.runtime.takes_any_model:
        return Finding(name, fault.kind, message, bench.size)

    def up_to(index: int) -> onnx.ModelProto:
        # Outputs that nothing reads keep every earlier node in the model, and leave fusions as they were.
        return bench.graph.exposing(bench.graph.loose_ends(points[: index + 1]), bench.layout)

    first = bisect_left(range(len(points)), True, key=lambda index: _fails(bench, child, up_to(index)))
    if first == len(points) or (first == 0 and len(points) > 1 and _fails_on_anything(bench, child, points[-1])):
        return Finding(name, fault.kind, message, bench.size)
    point = points[first]
    part = bench.graph.part(point.tensor, bench.layout)
    cause = Cause.NODE if _fails(bench, child, part.model) else Cause.CONTEXT
    message += f". The failure first appears with {point.name} ({part.operator})"
    message += ", which fails on its own too" if cause is Cause.NODE else ", which runs on its own"
    model = part.model if cause is Cause.NODE else up_to(first)
    inputs, outputs = ({v.name: bench.layout[v.name] for v in side} for side in (model.graph.input, model.graph.output))
    reproducer = Reproducer(model, inputs, outputs, {})
    return Finding(name, fault.kind, message, bench.size, point.name, part.operator, cause, reproducer=reproducer)


def _fails_on_anything(bench: Bench, child: Child, other: Point) -> bool:
    """Whether a second node fails alone as well, in which case the first is not to blame."""
    return _fails(bench, child, bench.graph.part(other.tensor, bench.layout).model)


def _fails(bench: Bench, child: Child, model: onnx.ModelProto) -> bool:
    try:
        bench.run(child, model, [bench.layout])
    except RuntimeFaultError:
        return True
    return False
