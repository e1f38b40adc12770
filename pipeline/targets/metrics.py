"""Everything that a recipe measures and requires of an export."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.model.parts import Part
from pipeline.runtime.base import Tensors
from pipeline.support.errors import SectionError
from pipeline.targets.base import Bound, Item, Json
from pipeline.targets.budget import Verdict, accuracy_drop, at_least_db
from pipeline.targets.floor import worst_part
from pipeline.targets.measures.fidelity import Fidelity


@dataclass(frozen=True)
class Metrics:
    outputs: Sequence[str]
    """The model's outputs, without those that only carry state."""
    targets: Sequence[Bound] = ()
    min_sqnr: float | None = None
    max_accuracy_drop: float | None = None
    parts: Callable[[str], Sequence[Part]] = lambda output: (Part(""),)

    @property
    def has_budget(self) -> bool:
        own = any(each.target.budgets() for each in self.targets)
        return own or self.min_sqnr is not None or self.max_accuracy_drop is not None

    def unguarded(self, scores: Json) -> Json:
        """Those of a Scorer's results that no budget speaks for, and that the floor therefore holds for."""
        accuracy = self.max_accuracy_drop is not None
        guarded = {
            each.site.tensor
            for each in self.targets
            if each.target.budgets() or (accuracy and each.target.measures_accuracy(each.site))
        }
        if self.min_sqnr is not None or not guarded.issubset(self.outputs):  # An inner tensor may lead anywhere.
            return {"outputs": {}, "targets": {}}
        return {
            "outputs": {name: each for name, each in scores["outputs"].items() if name not in guarded},
            "targets": {name: each for name, each in scores["targets"].items() if each["tensor"] not in guarded},
        }

    def check(self) -> list[SectionError]:
        """Budgets of `[quantization]` that nothing would measure. Each Target must have passed its own check."""
        if self.max_accuracy_drop is None or any(each.target.measures_accuracy(each.site) for each in self.targets):
            return []
        problem = "MaxAccuracyDrop needs a Target that scores labelled data, and the recipe has none"
        fix = f"add [{self.outputs[0]}.Target] and labels, or use MinSqnr, or the Target's MinAgreement"
        return [SectionError("MaxAccuracyDrop", problem, fix=fix)]

    def class_names(self) -> tuple[str, ...]:
        """Names by output index, from the first Target on a model output that knows them."""
        on_outputs = (each for each in self.targets if each.site.tensor in self.outputs)
        return next(filter(None, (each.target.class_names(each.site) for each in on_outputs)), ())

    def parts_of(self, tensor: str) -> Sequence[Part]:
        classes = any(each.site.tensor == tensor and each.target.class_names(each.site) for each in self.targets)
        return [replace(part, classes=classes) for part in self.parts(tensor)] if tensor in self.outputs else ()

    def scorer(self) -> Scorer:
        return Scorer(self)

    def verdicts(self, scores: Json) -> list[Verdict]:
        """Every budget against a Scorer's result."""
        verdicts = []
        if self.min_sqnr is not None:
            # An output of integers, such as a class id, has no meaningful SQNR unless it is all that there is.
            outputs = {name: each for name, each in scores["outputs"].items() if not each["integer"]}
            for name, figures in (outputs or scores["outputs"]).items():
                verdicts.append(
                    at_least_db("MinSqnr", worst_part(name, figures), self.min_sqnr, figures["worst_sqnr_db"])
                )
        for each in self.targets:
            if result := scores["targets"].get(each.site.section):
                verdicts += self._accuracy(each, result["comparison"]) + each.target.verdicts(each.site, result)
            else:
                verdicts += self._unmeasured(each)
        return verdicts

    def _accuracy(self, bound: Bound, comparison: Json) -> list[Verdict]:
        if self.max_accuracy_drop is None or not bound.target.measures_accuracy(bound.site):
            return []
        drop, error = comparison.get("accuracy_drop"), comparison.get("accuracy_drop_error") or 0
        return [accuracy_drop(bound.site.section, self.max_accuracy_drop, drop, error)]

    def _unmeasured(self, bound: Bound) -> list[Verdict]:
        """For a Target on an inner tensor that the export does not give. Only a budget left untested is a miss."""
        own = [at_least_db(key, bound.site.section, limit, None) for key, limit in bound.target.budgets().items()]
        reachable = (each for each in self.targets if each.site.tensor in self.outputs)
        covered = any(each.target.measures_accuracy(each.site) for each in reachable)
        return own if covered else own + self._accuracy(bound, {})


class Scorer:
    """Scores one export against float, a sample at a time. Feed it from one thread, in the data's order."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        tensors = [*metrics.outputs, *(each.site.tensor for each in metrics.targets)]
        self._fidelity = {name: Fidelity(metrics.parts_of(name)) for name in tensors}
        self._accumulators = [(each, each.target.accumulator(each.site)) for each in metrics.targets]
        self._seen: set[str] = set()
        self._samples = 0

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        """`expected` comes from the float model. Tensors that `actual` lacks are left out of the result."""
        self._samples += 1
        present = {name for name in self._fidelity if _numeric(expected.get(name)) and _numeric(actual.get(name))}
        self._seen |= present
        for name in present:
            self._fidelity[name].add(expected[name], actual[name])
        for bound, accumulator in self._accumulators:
            if bound.site.tensor in present:
                accumulator.add(item, expected[bound.site.tensor], actual[bound.site.tensor])

    def result(self) -> Json:
        targets = {}
        for bound, accumulator in self._accumulators:
            tensor = bound.site.tensor
            if tensor in self._seen:
                result, fidelity = accumulator.result(), self._fidelity[tensor].result()
                result["comparison"] |= {key: fidelity[key] for key in ("sqnr_db", "sqnr_db_ci")}
                targets[bound.site.section] = {"type": bound.target.TYPE or "TargetScore", "tensor": tensor, **result}
        outputs = {name: self._fidelity[name].result() for name in self._metrics.outputs if name in self._seen}
        return {"samples": self._samples, "outputs": outputs, "targets": targets}


def _numeric(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiub"
