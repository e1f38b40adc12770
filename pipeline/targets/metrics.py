"""Everything that a recipe measures and requires of an export."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from pipeline.model.parts import Part
from pipeline.runtime.base import Tensors
from pipeline.support.errors import SectionError
from pipeline.support.formats import plain
from pipeline.targets.base import Bound, Item, Json
from pipeline.targets.budget import Verdict, at_least_db, noisy_drop
from pipeline.targets.floor import symptoms, worst_part
from pipeline.targets.measures.fidelity import Fidelity
from pipeline.targets.metric import SQNR, Metric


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

    @property
    def lists(self) -> set[str]:
        """The tensors that have no SQNR."""
        return {name for each in self.targets if each.target.is_list(each.site) for name in each.site.tensors}

    def unguarded(self, scores: Json) -> Json:
        """Those of a Scorer's results that no budget speaks for, and that the floor therefore holds for."""
        accuracy = self.max_accuracy_drop is not None
        guarded = {
            tensor
            for each in self.targets
            if each.target.budgets() or (accuracy and each.target.measures_accuracy(each.site))
            for tensor in each.site.tensors
        }
        if self.min_sqnr is not None or not guarded.issubset(self.outputs):  # An inner tensor may lead anywhere.
            return {"outputs": {}, "targets": {}}
        return {
            "outputs": {name: each for name, each in scores["outputs"].items() if name not in guarded},
            "targets": {name: each for name, each in scores["targets"].items() if each["tensor"] not in guarded},
        }

    def symptoms(self, scores: Json) -> list[str]:
        """Each way in which a Scorer's result is under the floor."""
        found: list[str] = []
        left = self.unguarded(scores)
        for each in self.targets:
            section = each.site.section
            if section in left["targets"] and (own := each.target.symptoms(left["targets"][section])) is not None:
                found += [f"[{section}] {symptom}" for symptom in own]
                del left["targets"][section]
                left["outputs"] = {
                    name: kept for name, kept in left["outputs"].items() if name not in each.site.tensors
                }
        return [*symptoms(left), *found]

    def check(self) -> list[SectionError]:
        """Budgets of `[quantization]` that nothing would measure. Each Target must have passed its own check."""
        if self.min_sqnr is not None and self.lists.issuperset(self.outputs):
            problem = "the model's outputs list what it finds, in any order, so they have no SQNR"
            return [SectionError("MinSqnr", problem, fix="set MinAgreement in the Target instead")]
        if self.max_accuracy_drop is None or any(each.target.measures_accuracy(each.site) for each in self.targets):
            return []
        problem = "MaxAccuracyDrop needs a Target that scores labelled data, and the recipe has none"
        fix = f"add [{self.outputs[0]}.Target] and labels, or use MinSqnr, or a budget of the Target's own"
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
        return [
            noisy_drop(
                "MaxAccuracyDrop", bound.site.section, self.max_accuracy_drop, drop, error, "points less than float"
            )
        ]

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
        tensors = [*metrics.outputs, *(name for each in metrics.targets for name in each.site.tensors)]
        self._fidelity = {name: Fidelity(metrics.parts_of(name)) for name in tensors}
        self._lists = metrics.lists
        self._accumulators = [(each, each.target.accumulator(each.site)) for each in metrics.targets]
        self._seen: set[str] = set()
        self._samples = 0

    def add(self, item: Item, expected: Tensors, actual: Tensors) -> None:
        """`expected` comes from the float model. Tensors that `actual` lacks are left out of the result."""
        self._samples += 1
        present = {name for name in self._fidelity if _numeric(expected.get(name)) and _numeric(actual.get(name))}
        self._seen |= present
        for name in present - self._lists:
            self._fidelity[name].add(expected[name], actual[name])
        for bound, accumulator in self._accumulators:
            if present.issuperset(names := bound.site.tensors):
                accumulator.add(item, *({name: side[name] for name in names} for side in (expected, actual)))

    def result(self) -> Json:
        targets = {
            bound.site.section: self._completed(bound, accumulator.result())
            for bound, accumulator in self._accumulators
            if self._seen.issuperset(bound.site.tensors)
        }
        measured = self._seen - self._lists
        outputs = {name: self._fidelity[name].result() for name in self._metrics.outputs if name in measured}
        return {"samples": self._samples, "outputs": outputs, "targets": targets}

    def _completed(self, bound: Bound, measured: Json) -> Json:
        """With the drops, the SQNR, and the declarations by which a reader that lacks the Target can show it."""
        result: Json = {"float": {}, "export": {}, "comparison": {}} | plain(measured)
        metrics, fidelities = bound.target.metrics(), [self._fidelity[name].result() for name in bound.site.tensors]
        fidelity = min(fidelities, key=lambda each: (each["integer"], each["sqnr_db"] or 0))
        for each in metrics:
            if each.drop_budget:
                result["comparison"].setdefault(each.drop, each.drop_between(result["float"], result["export"]))
        for key in ("sqnr_db", "sqnr_db_ci"):
            result["comparison"].setdefault(key, fidelity[key])
        head: Json = {"type": bound.target.TYPE or "TargetScore", "tensor": bound.site.tensor}
        head |= {"other_tensors": [*others]} if (others := bound.site.tensors[1:]) else {}
        return head | {"metrics": [_declaration(each) for each in (*metrics, SQNR)]} | result


def _declaration(metric: Metric) -> Json:
    unset = asdict(Metric("", ""))
    return {key: value for key, value in asdict(metric).items() if value != unset[key] or key == "label"}


def _numeric(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiub"
