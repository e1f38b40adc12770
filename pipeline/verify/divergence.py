"""Finds the first tensor at which a runtime departs from the reference, and why."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.errors import ModelError
from pipeline.model.network import Tensors
from pipeline.model.session import Session
from pipeline.verify.bench import Bench, column
from pipeline.verify.child import Child, RuntimeFaultError
from pipeline.verify.difference import Difference, Tolerance
from pipeline.verify.findings import Cause, Finding, Reproducer, describe, finite
from pipeline.verify.graph import Part, Point
from pipeline.verify.tolerances import Tolerances

_EXPLANATIONS = {
    Cause.NODE: "The node is at fault: it departs when given the same inputs",
    Cause.CONTEXT: "The node is right on its own, so look at how the runtime fuses it or lays out its memory",
    Cause.DRIFT: "No single node is at fault: small errors add up to this point",
    None: "This runtime shows no inner tensors, so the fault may lie earlier",
}


@dataclass
class Comparison:
    finding: Finding | None = None
    output_sqnr_db: float = np.inf
    tensors: list[dict[str, Any]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Isolation:
    """A part run on both runtimes, with the reference's inputs."""

    difference: Difference
    reproducer: Reproducer


class Search:
    """Both runtimes must have run the shipped model on `bench`."""

    def __init__(self, bench: Bench, reference: Child, candidate: Child, tolerances: Tolerances) -> None:
        self._bench = bench
        self._reference = reference
        self._candidate = candidate
        self._tolerances = tolerances
        self._result = Comparison()
        wanted, found = bench.shipped(reference), bench.shipped(candidate)
        self._outputs = {point: _difference(wanted, found, point) for point in bench.output_points}
        floats = [point for point in bench.output_points if bench.float_outputs[0][point.tensor].dtype.kind == "f"]
        self._quantized_sqnr = min((_difference(bench.float_outputs, wanted, p).sqnr_db for p in floats), default=0.0)
        self._expected, self._actual = self._trace()
        self._points = [p for p in bench.graph.points if p.tensor in self._expected[0].keys() & self._actual[0].keys()]
        self._known = {name: bench.layout[name] for name in (*bench.graph.inputs, *(p.tensor for p in self._points))}
        self._differences = {point: _difference(self._expected, self._actual, point) for point in self._points}
        self._parts: dict[Point, Part] = {}

    def run(self) -> Comparison:
        result = self._result
        result.finding = self._faulty_node() or self._departing_output()
        result.output_sqnr_db = min(difference.sqnr_db for difference in self._outputs.values())
        departs = result.finding.tensor if result.finding else None
        result.tensors = [
            {"name": point.name, "operator": self._part(point).operator, "departs": point.name == departs}
            | {"sqnr_db": finite(difference.sqnr_db), "max_error": finite(difference.max_error)}
            for point, difference in self._differences.items()
        ]
        return result

    def _trace(self) -> tuple[list[Tensors], list[Tensors]]:
        """Every tensor from both runtimes, on as many samples as fit, with the worst first."""
        bench, pair = self._bench, (self._reference, self._candidate)
        worst = max(self._outputs.values(), key=lambda difference: difference.max_error).sample
        chosen = sorted(range(len(bench.feeds)), key=lambda index: index != worst)[: bench.capacity]
        feeds = [bench.feeds[index] for index in chosen]
        results = [[bench.shipped(child)[index] for index in chosen] for child in pair]
        if all(child.runtime.reaches_inside for child in pair):
            try:
                model = bench.graph.exposing(point.tensor for point in bench.graph.points)
                results = [bench.run(child, model, feeds) for child in pair]
            except RuntimeFaultError as fault:
                self._result.notices.append(f"only outputs are compared, since with inner tensors exposed {fault}")
        expected, actual = ([given | made for given, made in zip(feeds, side, strict=True)] for side in results)
        return expected, actual

    def _faulty_node(self) -> Finding | None:
        if len(self._points) < len(self._bench.graph.points) and set(self._points) == set(self._outputs):
            return None  # The whole model is no node.
        outputs_differ = any(not self._tolerances.node(p).allows(each) for p, each in self._outputs.items())
        for point, difference in self._differences.items():
            if self._tolerances.node(point).allows(difference):
                continue
            tolerance = self._tolerances.node(point, self._part(point))
            if not difference.is_broken and tolerance.allows(self._own_error(point)):
                continue
            cause, isolation = self._diagnose(point, tolerance, otherwise=Cause.CONTEXT)
            if cause is Cause.NODE:
                return self._finding(point, difference, cause, isolation)
            if difference.is_broken and (origin := self._overflow_before(point)):
                return origin
            # If the shipped model's outputs agree, only exposing the tensor made it wrong.
            if outputs_differ:
                return self._finding(point, difference, cause, isolation)
        return None

    def _own_error(self, point: Point) -> Difference:
        """The difference that the inputs' differences do not explain.

        Unoptimized ONNX Runtime says what the part makes of each side's inputs. That spares the runtimes a model for
        each node, and works for those that can run nothing but the export.
        """
        part, tensor = self._part(point), point.tensor
        try:
            judge = Session(part.model, optimize=False)
            explained = [
                judge.call(actual)[tensor].astype(np.float64) - judge.call(expected)[tensor]
                for expected, actual in zip(self._expected, self._actual, strict=True)
            ]
        except ModelError:
            return self._differences[point]
        with np.errstate(invalid="ignore"):
            shifts = (np.nan_to_num(shift, nan=0, posinf=0, neginf=0) for shift in explained)
            predicted = [values + shift for values, shift in zip(column(self._expected, tensor), shifts, strict=True)]
        return Difference.between(predicted, column(self._actual, tensor))

    def _overflow_before(self, point: Point) -> Finding | None:
        """ONNX Runtime shows a half float's overflow but computes on without it, so the mismatch comes a node late."""
        for earlier in self._points:
            values = column(self._actual, earlier.tensor) if earlier.tensor in self._part(point).inputs else []
            if any(array.dtype == np.float16 and np.isinf(array).any() for array in values):
                message = f"{self._where(earlier)}: its values pass 65504, the largest half float"
                fix = "Calibrate on louder samples, or keep the node in float32 with [quantization.NAME]"
                operator = self._part(earlier).operator
                name = self._candidate.runtime.name
                return Finding(name, "divergence", f"{message}. {fix}", self._bench.size, earlier.name, operator)
        return None

    def _departing_output(self) -> Finding | None:
        failing = [point for point, difference in self._outputs.items() if not self._within_drift(point, difference)]
        if not failing:
            return None
        if len(self._points) == len(self._outputs) < len(self._bench.graph.points):
            return self._finding(failing[0], self._outputs[failing[0]], None, None)
        if all(self._within_drift(point, self._differences[point]) for point in failing):
            return self._bisect(failing[0])
        point = next(point for point, each in self._differences.items() if not self._within_drift(point, each))
        strict = Tolerance(self._tolerances.accumulated(point, self._quantized_sqnr).min_sqnr)
        cause, isolation = self._diagnose(point, strict, otherwise=Cause.DRIFT, unknown=Cause.DRIFT)
        return self._finding(point, self._differences[point], cause, isolation)

    def _bisect(self, output: Point) -> Finding:
        """Exposing every tensor hid the fault, as it stops fusions. Cut the model short at one tensor at a time."""
        bench, found = self._bench, {output: self._outputs[output]}
        needed = {name for node in bench.graph.exposing([output.tensor]).graph.node for name in node.output}
        points = [point for point in self._points if point.tensor in needed and point != output]

        def departs(point: Point) -> bool:
            model = bench.graph.exposing([point.tensor])
            try:
                sides = [bench.run(child, model, bench.feeds) for child in (self._reference, self._candidate)]
            except RuntimeFaultError:
                return False
            found[point] = _difference(sides[0], sides[1], point)
            return not self._within_drift(point, found[point])

        point = [*points, output][bisect_left(points, True, key=departs)]
        tolerance = self._tolerances.node(point, self._part(point))
        cause, isolation = self._diagnose(point, tolerance, otherwise=Cause.CONTEXT, unknown=Cause.CONTEXT)
        return self._finding(point, found[point], cause, isolation)

    def _within_drift(self, point: Point, difference: Difference) -> bool:
        # An index or a flag may flip on a near tie; the tensor that it comes from is judged in its place.
        if self._bench.layout[point.tensor].dtype.kind != "f" and not point.step and len(self._points) > 1:
            return not difference.is_broken
        return self._tolerances.accumulated(point, self._quantized_sqnr).allows(difference)

    def _diagnose(
        self, point: Point, tolerance: Tolerance, otherwise: Cause, unknown: Cause = Cause.NODE
    ) -> tuple[Cause, _Isolation | None]:
        isolation = self._isolate(point)
        if isolation is None:
            return unknown, None
        return otherwise if tolerance.allows(isolation.difference) else Cause.NODE, isolation

    def _isolate(self, point: Point) -> _Isolation | None:
        part, pair = self._part(point), (self._reference, self._candidate)
        if not all(child.runtime.takes_any_model for child in pair):
            return None
        try:
            expected, actual = (self._bench.run(child, part.model, self._expected) for child in pair)
        except RuntimeFaultError:
            return None
        difference = _difference(expected, actual, point)
        inputs = {name: self._expected[difference.sample][name] for name in part.inputs}
        return _Isolation(
            difference, Reproducer(part.model, inputs, *(s[difference.sample] for s in (expected, actual)))
        )

    def _finding(
        self, point: Point, difference: Difference, cause: Cause | None, isolation: _Isolation | None
    ) -> Finding:
        name, size = self._candidate.runtime.name, self._bench.size
        if cause is None:
            message = f"{name} departs from {self._reference.runtime.name} at output {point.name}"
            message += f", with inputs of {size}: {describe(difference, self._reference.runtime.name)}"
            return Finding(
                name, "divergence", f"{message}. {_EXPLANATIONS[None]}", size, point.name, difference=difference
            )
        message = f"{self._where(point)}: {describe(difference, self._reference.runtime.name)}. {_EXPLANATIONS[cause]}"
        reproducer = isolation.reproducer if isolation else self._reproducer_from_trace(point)
        operator = self._part(point).operator
        message += self._blame(point, reproducer) if cause is Cause.NODE and isolation else ""
        return Finding(name, "divergence", message, size, point.name, operator, cause, difference, reproducer)

    def _reproducer_from_trace(self, point: Point) -> Reproducer:
        part, sample = self._part(point), self._differences[point].sample
        expected, actual = self._expected[sample], self._actual[sample]
        results = ({point.tensor: side[point.tensor]} for side in (expected, actual))
        return Reproducer(part.model, {name: expected[name] for name in part.inputs}, *results)

    def _blame(self, point: Point, reproducer: Reproducer) -> str:
        """Being listed first does not make a runtime right."""
        try:
            judged = [Session(reproducer.model, optimize=False).call(reproducer.inputs)]
        except ModelError:
            return ""
        tolerance = self._tolerances.node(point, self._part(point))
        sides = reproducer.expected, reproducer.actual
        agrees = [tolerance.allows(_difference(judged, [side], point)) for side in sides]
        suspect = f". Unoptimized ONNX Runtime agrees with {self._candidate.runtime.name}, so suspect the reference"
        return suspect if agrees == [False, True] else ""

    def _where(self, point: Point) -> str:
        names = f"{self._candidate.runtime.name} first departs from {self._reference.runtime.name}"
        return f"{names} at {point.name} ({self._part(point).operator}), with inputs of {self._bench.size}"

    def _part(self, point: Point) -> Part:
        if point not in self._parts:
            self._parts[point] = self._bench.graph.part(point.tensor, self._known)
        return self._parts[point]


def _difference(expected: Sequence[Tensors], actual: Sequence[Tensors], point: Point) -> Difference:
    return Difference.between(column(expected, point.tensor), column(actual, point.tensor))
