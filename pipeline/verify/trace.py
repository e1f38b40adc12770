"""Every tensor of one model as two runtimes compute it, and experiments on single nodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from pipeline.recipe.spec import Array
from pipeline.runtime.base import Tensors
from pipeline.runtime.child import Child, RuntimeFaultError
from pipeline.runtime.session import Session
from pipeline.support.errors import ModelError
from pipeline.verify.bench import Bench, column
from pipeline.verify.difference import Difference
from pipeline.verify.findings import Reproducer
from pipeline.verify.graph import Part, Point


@dataclass(frozen=True)
class Experiment:
    """Both runtimes on one model with the same inputs."""

    difference: Difference
    reproducer: Reproducer


class Trace:
    """Both runtimes must have run the shipped model on `bench`."""

    def __init__(self, bench: Bench, reference: Child, candidate: Child) -> None:
        self.bench = bench
        self.reference = reference
        self.candidate = candidate
        self.notices: list[str] = []
        shipped = bench.shipped(reference), bench.shipped(candidate)
        self.outputs = {point: difference_at(point, *shipped) for point in bench.output_points}
        """From the untouched model."""
        self.expected, self.actual = self._run_exposed()
        reached = self.expected[0].keys() & self.actual[0].keys()
        points = [point for point in bench.graph.points if point.tensor in reached]
        self.differences = {point: difference_at(point, self.expected, self.actual) for point in points}
        """In graph order, from the model with all these tensors exposed."""
        self.outputs_only = len(self.outputs) == len(points) < len(bench.graph.points)
        self._known = {name: bench.layout[name] for name in (*bench.graph.inputs, *(p.tensor for p in points))}
        self._parts: dict[Point, Part] = {}

    def part(self, point: Point) -> Part:
        if point not in self._parts:
            self._parts[point] = self.bench.graph.part(point.tensor, self._known)
        return self._parts[point]

    def sources(self, point: Point) -> list[Point]:
        return [earlier for earlier in self.differences if earlier.tensor in self.part(point).inputs]

    def own_error(self, point: Point) -> Difference:
        """The difference that the inputs' differences do not explain.

        Unoptimized ONNX Runtime says what the part makes of each side's inputs. That spares the runtimes a model for
        each node, and works for those that can run nothing but the export.
        """
        if self.outputs_only or any(self.differences[source].shapes_differ for source in self.sources(point)):
            return self.differences[point]
        try:
            judge = Session(self.part(point).model, optimize=False)
            judged = [column(list(map(judge.call, side)), point.tensor) for side in (self.expected, self.actual)]
            predicted = list(map(_shifted, column(self.expected, point.tensor), *judged))
        except (ModelError, ValueError):
            return self.differences[point]
        return Difference.between(predicted, column(self.actual, point.tensor))

    def isolate(self, point: Point) -> Experiment | None:
        """The node alone, on the reference's inputs."""
        return self._experiment(self.part(point).model, point, self.expected)

    def truncate(self, point: Point) -> Experiment | None:
        """The model up to `point`, with nothing else exposed."""
        return self._experiment(self.bench.graph.exposing([point.tensor], self.bench.layout), point, self.bench.feeds)

    def recorded(self, point: Point) -> Reproducer:
        """The node with the values that the trace holds, for runtimes that cannot run it alone."""
        sample = self.differences[point].sample
        return _reproducer(
            self.part(point).model, point, self.expected[sample], self.expected[sample], self.actual[sample]
        )

    def _experiment(self, model: onnx.ModelProto, point: Point, feeds: Sequence[Tensors]) -> Experiment | None:
        pair = self.reference, self.candidate
        if not all(child.runtime.takes_any_model for child in pair):
            return None
        try:
            expected, actual = (self.bench.run(child, model, feeds) for child in pair)
        except RuntimeFaultError:
            return None
        difference = difference_at(point, expected, actual)
        worst = difference.sample
        return Experiment(difference, _reproducer(model, point, feeds[worst], expected[worst], actual[worst]))

    def _run_exposed(self) -> tuple[list[Tensors], list[Tensors]]:
        """On as many samples as fit in memory, with the worst first."""
        bench, pair = self.bench, (self.reference, self.candidate)
        worst = max(self.outputs.values(), key=lambda difference: difference.max_error).sample
        chosen = sorted(range(len(bench.feeds)), key=lambda index: index != worst)[: bench.capacity]
        feeds = [bench.feeds[index] for index in chosen]
        results = [[bench.shipped(child)[index] for index in chosen] for child in pair]
        if all(child.runtime.reaches_inside for child in pair):
            model = bench.graph.exposing((point.tensor for point in bench.graph.points), bench.layout)
            try:
                results = [bench.run(child, model, feeds) for child in pair]
            except RuntimeFaultError as fault:
                self.notices.append(f"only outputs are compared, since with inner tensors exposed {fault}")
        expected, actual = ([given | made for given, made in zip(feeds, side, strict=True)] for side in results)
        return expected, actual


def difference_at(point: Point, expected: Sequence[Tensors], actual: Sequence[Tensors]) -> Difference:
    return Difference.between(column(expected, point.tensor), column(actual, point.tensor))


def _shifted(values: Array, before: Array, after: Array) -> Array:
    """`values`, moved as the judge's result moved."""
    with np.errstate(invalid="ignore"):
        moved = values + (after.astype(np.float64) - before)
    return np.where(np.isfinite(before) & np.isfinite(after), moved, after)


def _reproducer(model: onnx.ModelProto, point: Point, feeds: Tensors, expected: Tensors, actual: Tensors) -> Reproducer:
    inputs = {value.name: feeds[value.name] for value in model.graph.input}
    return Reproducer(model, inputs, {point.tensor: expected[point.tensor]}, {point.tensor: actual[point.tensor]})
