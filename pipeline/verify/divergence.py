"""Finds the first tensor at which a runtime departs from the reference, and why."""

from bisect import bisect_left

import numpy as np

from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError
from pipeline.verify.bench import column
from pipeline.verify.difference import Difference, Tolerance
from pipeline.verify.findings import Cause, Finding, Reproducer, describe
from pipeline.verify.graph import Point
from pipeline.verify.tolerances import Tolerances
from pipeline.verify.trace import Trace, difference_at

_EXPLANATIONS = {
    Cause.NODE: "The node is at fault: its inputs do not explain this",
    Cause.CONTEXT: "The node is right on its own, so look at how the runtime fuses it or lays out its memory",
    Cause.DRIFT: "No single node is at fault: small errors add up to this point",
}


def first_divergence(trace: Trace, tolerances: Tolerances) -> Finding | None:
    search = _Search(trace, tolerances)
    return search.faulty_node() or search.departing_output()


class _Search:
    def __init__(self, trace: Trace, tolerances: Tolerances) -> None:
        self._trace = trace
        self._tolerances = tolerances
        self._reference, self._candidate = trace.reference.runtime.name, trace.candidate.runtime.name
        self._size = trace.bench.size
        runs = trace.bench.float_outputs, trace.bench.shipped(trace.reference)
        self._quantized_sqnr = min(difference_at(point, *runs).sqnr_db for point in trace.outputs)

    def faulty_node(self) -> Finding | None:
        """The first node that makes more error than its inputs explain, even if later nodes hide it."""
        trace = self._trace
        outputs_differ = any(not self._tolerances.node(point).allows(each) for point, each in trace.outputs.items())
        for point, difference in () if trace.outputs_only else trace.differences.items():
            if self._tolerances.node(point).allows(difference):
                continue
            if self._node_tolerance(point).allows(trace.own_error(point)):
                if difference.is_broken and outputs_differ:
                    return self._half_overflow(point) or self._accumulated(point)
                continue
            finding = self._diagnose(point, difference, self._node_tolerance(point), Cause.CONTEXT, Cause.NODE)
            # A node that is right alone and leaves the shipped outputs right went wrong only by being exposed.
            if finding.cause is Cause.NODE or outputs_differ:
                return (difference.is_broken and self._half_overflow(point)) or finding
        return None

    def departing_output(self) -> Finding | None:
        trace = self._trace
        for point, difference in trace.outputs.items():
            if self._within_drift(point, difference):
                continue
            if trace.outputs_only:
                return self._opaque(point, difference)
            if self._within_drift(point, trace.differences[point]):
                if finding := self._bisect(point):
                    return finding
            elif not self._only_amplified(point):
                return self._accumulated(point)
        return None

    def _within_drift(self, point: Point, difference: Difference) -> bool:
        return self._tolerances.accumulated(point, self._quantized_sqnr).allows(difference)

    def _node_tolerance(self, point: Point) -> Tolerance:
        return self._tolerances.node(point, self._trace.part(point))

    def _only_amplified(self, point: Point) -> bool:
        """On a near tie, a last Softmax or ArgMax turns the usual noise of a low precision into a large error."""
        sources = self._trace.sources(point)
        calm = all(self._within_drift(source, self._trace.differences[source]) for source in sources)
        return self._tolerances.expects_noise and calm and not self._trace.differences[point].is_broken

    def _accumulated(self, point: Point) -> Finding:
        """Follow an error back to where it first passes the tolerance. Tiny values count here: they may underflow."""
        strict = Tolerance(self._tolerances.accumulated(point, self._quantized_sqnr).min_sqnr)
        differences = self._trace.differences
        while earlier := [each for each in self._trace.sources(point) if not strict.allows(differences[each])]:
            point = earlier[0]
        return self._diagnose(point, differences[point], strict, Cause.DRIFT, Cause.DRIFT)

    def _bisect(self, output: Point) -> Finding | None:
        """Exposing every tensor stops fusions, and hid the fault. Cut the model short at one tensor at a time."""
        found = {output: self._trace.outputs[output]}
        needed = self._trace.bench.graph.ancestors(output.tensor)
        points = [point for point in self._trace.differences if point.tensor in needed]

        def departs(point: Point) -> bool:
            if experiment := self._trace.truncate(point):
                found[point] = experiment.difference
            return point in found and not self._within_drift(point, found[point])

        point = [*points, output][bisect_left(points, True, key=departs)]
        if point == output and output.approximated and len(found) > 1 and self._only_amplified(output):
            return None
        return self._diagnose(point, found[point], self._node_tolerance(point), Cause.CONTEXT, Cause.CONTEXT)

    def _diagnose(
        self, point: Point, difference: Difference, tolerance: Tolerance, if_right_alone: Cause, if_untried: Cause
    ) -> Finding:
        """Feed the node the reference's inputs on both runtimes."""
        alone = self._trace.isolate(point)
        if alone is None:
            cause, reproducer, hint = if_untried, self._trace.recorded(point), ""
        elif tolerance.allows(alone.difference):
            # The node alone would reproduce nothing, so the bug report needs the model up to it.
            cause, reproducer, hint = if_right_alone, (self._trace.truncate(point) or alone).reproducer, ""
        else:
            cause, reproducer, hint = Cause.NODE, alone.reproducer, self._blame(point, alone.reproducer)
        message = f"{self._where(point)}: {describe(difference, self._reference)}. {_EXPLANATIONS[cause]}{hint}"
        operator = self._trace.part(point).operator
        details = point.name, operator, cause, difference, reproducer
        return Finding(self._candidate, "divergence", message, self._size, *details)

    def _blame(self, point: Point, reproducer: Reproducer) -> str:
        """Being listed first does not make a runtime right."""
        try:
            judged = [Session(reproducer.model, optimize=False).call(reproducer.inputs)]
        except ModelError:
            return ""
        sides = reproducer.expected, reproducer.actual
        agrees = [self._node_tolerance(point).allows(difference_at(point, judged, [side])) for side in sides]
        suspect = f". Unoptimized ONNX Runtime agrees with {self._candidate}, so suspect the reference"
        return suspect if agrees == [False, True] else ""

    def _half_overflow(self, point: Point) -> Finding | None:
        """ONNX Runtime shows a half float's overflow but computes on without it, so the mismatch comes a node late."""
        for source in self._trace.sources(point):
            values = column(self._trace.actual, source.tensor)
            if any(array.dtype == np.float16 and np.isinf(array).any() for array in values):
                if earlier := self._half_overflow(source):
                    return earlier
                message = f"{self._where(source)}: its values pass 65504, the largest half float"
                fix = "Calibrate on such inputs, or keep the node float32 with Precision=Float in [quantization.NAME]"
                details = source.name, self._trace.part(source).operator, Cause.NODE, None, self._trace.recorded(source)
                return Finding(self._candidate, "divergence", f"{message}. {fix}", self._size, *details)
        return None

    def _opaque(self, point: Point, difference: Difference) -> Finding:
        where = f"{self._candidate} departs from {self._reference} at output {point.name}, with inputs of {self._size}"
        message = f"{where}: {describe(difference, self._reference)}. No inner tensor could be compared"
        return Finding(self._candidate, "divergence", message, self._size, point.name, difference=difference)

    def _where(self, point: Point) -> str:
        place = f"{point.name} ({self._trace.part(point).operator}), with inputs of {self._size}"
        return f"{self._candidate} first departs from {self._reference} at {place}"
