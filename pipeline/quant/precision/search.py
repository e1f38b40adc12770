"""Mixed precision: promotes as little as possible above 8 bits, to meet the recipe's budgets or to clear the floor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import onnx

from pipeline.qgraph.backend import Form
from pipeline.qgraph.encoding import Assignment
from pipeline.qgraph.qdq import qdq_model
from pipeline.quant.assemble import assemble
from pipeline.quant.calibration.calibrated import CalibratedModel, with_ranges_from
from pipeline.quant.calibration.chunks import Chunks
from pipeline.quant.precision.promotions import Promotions
from pipeline.quant.precision.sensitivity import Rounding, sensitivities
from pipeline.quant.precision.steps import Step, bargains, ranked_steps
from pipeline.quant.request import Evaluator
from pipeline.quant.settings import Effort
from pipeline.recipe.spec import Array
from pipeline.targets.floor import FLOOR_DB

_COMFORTABLE = 1.0
_NEAR_DB = 2.0
_SPREAD_DB = 8.0
"""Of one sample's SQNR about the mean. A few samples therefore need more room above the floor."""
_CLEAR_OF_THE_FLOOR_DB = FLOOR_DB + 8
_FRAGILE_DB = 30.0
"""Errors in a recurrence or a spectrum vary much more from one recording to the next, so those get more room."""
_FRAGILE_SHARE = 0.6
"""Of the weights, which may go to float for that."""
_LARGEST_BONUS = 6.0
"""That a fit is expected to add to a margin."""
_MOST_FITS = 3
_WORTH_TRIMMING = 0.75
"""A few 8-bit tensors among wide ones save little time, and alone bear the risk of louder data."""
_MOST_PRUNED = 8
_PRUNING_WORK = 2e10
_NEAR_ENOUGH = 0.1  # Of the steps taken.


@dataclass(frozen=True)
class Mixed:
    assignment: Assignment
    steps: Sequence[Step] = ()
    errors: dict[Rounding, float] = field(default_factory=dict)
    """What each rounding causes, where that was measured."""
    purpose: str = ""
    reachable: bool = True


def mix_precisions(calibrated: CalibratedModel, fixed: Promotions, fitting: Chunks) -> Mixed:
    search, evaluator = _Search(calibrated, fixed, fitting), calibrated.request.evaluator
    if evaluator is None:
        return Mixed(search.fit([], fitting))
    return _meet_budgets(search, evaluator) if evaluator.has_budget else _clear_the_floor(search, evaluator)


def _meet_budgets(search: "_Search", evaluator: Evaluator) -> Mixed:
    """Candidates get their ranges and weights without the held-back samples that judge them."""
    every, seen = search.chunks, search.chunks.seen()
    search.judge = lambda model: evaluator.margin(model, every.unseen)
    on_all, search.calibrated = search.calibrated, with_ranges_from(search.calibrated, seen)
    first = search.trial([], None)
    if first.margin < _COMFORTABLE and search.refits:
        first = search.trial([], seen)
    chosen = search.promote(first, _COMFORTABLE, 0.0, seen) if first.margin < _COMFORTABLE else first
    if not chosen.steps:  # The same export as without a budget, unless that would miss it.
        search.calibrated = on_all
        whole = search.trial([], every)
        chosen = whole if whole.margin >= 0 or chosen.margin < 0 else chosen
    return Mixed(chosen.assignment, chosen.steps, search.errors, "to meet the budgets", chosen.margin >= 0)


def _clear_the_floor(search: "_Search", evaluator: Evaluator) -> Mixed:
    every, strategy = search.chunks, search.calibrated.strategy
    search.judge = lambda model: evaluator.sqnr(model, every.unseen)
    cheap: list[Step] = []
    if search.calibrated.modes and not strategy.fragile:
        search.start_from(search.fit([], None))
        cheap = bargains(search.steps()[0], search.errors)
        search.fixed = search.promotions(cheap)
    chosen = search.trial([], every)
    near = FLOOR_DB + max(_NEAR_DB, _SPREAD_DB / math.sqrt(max(every.held_back().sample_count, 1)))
    trigger, aim = (_FRAGILE_DB,) * 2 if strategy.fragile else (near, _CLEAR_OF_THE_FLOOR_DB)
    if chosen.margin < trigger:
        chosen = search.promote(chosen, aim, FLOOR_DB, every, _FRAGILE_SHARE * strategy.fragile)
    purpose = f"to reach {aim:g} dB" if chosen.steps else "at little cost in time"
    return Mixed(chosen.assignment, [*cheap, *chosen.steps], search.errors, purpose)


@dataclass(frozen=True)
class _Trial:
    """A candidate with layers of its own."""

    steps: Sequence[Step]
    assignment: Assignment
    margin: float


class _Search:
    """Most candidates reuse the layers of `base`, so that trying one costs no fit."""

    def __init__(self, calibrated: CalibratedModel, fixed: Promotions, chunks: Chunks) -> None:
        self.calibrated, self.fixed, self.chunks = calibrated, fixed, chunks
        self.refits = calibrated.request.quantization.effort is Effort.FULL
        self.judge: Callable[[onnx.ModelProto], float] = lambda _: math.inf
        self.base = Assignment(calibrated.source)
        self.errors: dict[Rounding, float] = {}
        self._margins: dict[frozenset[Step], float] = {}
        self._rounds = 0

    def promotions(self, steps: Sequence[Step]) -> Promotions:
        return reduce(Promotions.__or__, (step.promotions for step in steps), self.fixed)

    def fit(self, steps: Sequence[Step], on: Chunks | None, *, compensate: bool = True) -> Assignment:
        return assemble(self.calibrated, self.promotions(steps), on if self.refits else None, compensate=compensate)

    def trial(self, steps: Sequence[Step], on: Chunks | None) -> _Trial:
        assignment = self.fit(steps, on)
        return _Trial(steps, assignment, self._judged(assignment))

    def start_from(self, assignment: Assignment) -> None:
        self.base, self._margins = assignment, {}

    def steps(self, spare: float = 0) -> tuple[list[Step], list[Step]]:
        self.errors = self.errors or sensitivities(self.calibrated, self.base, self.chunks)
        return ranked_steps(self.calibrated, self.base, self.fixed, self.errors, spare)

    def margin(self, steps: Sequence[Step]) -> float:
        if (key := frozenset(steps)) not in self._margins:
            candidate = assemble(self.calibrated, self.promotions(steps), reuse=self.base)
            self._margins[key] = self._judged(candidate)
        return self._margins[key]

    def promote(self, first: _Trial, aim: float, least: float, on: Chunks, spare: float = 0) -> _Trial:
        """The fewest steps that reach `aim`, or come near the best there is; `first` if even `least` is out of reach.

        Beyond the share that is `spare`, weights go to float only for `least`.
        """
        # A layer that makes up for earlier errors would be wrong once those are gone, so the base has none such.
        self.start_from(self.fit([], on, compensate=False))
        light, heavy = self.steps(spare)
        bonus, best = float(np.clip(first.margin - self.margin([]), 0, _LARGEST_BONUS)), first
        if self.margin(light) + bonus < least and light:
            # With little noise left, a fit can make up for most of the weights' rounding.
            if (widest := self.trial(light, on)).margin >= max(least, first.margin):
                return self._trimmed(first, widest, min(aim, (widest.margin + least) / 2), on)
            # Layers with wider inputs have finer weights and biases, once they are rounded again.
            wider = [step for step in light if not step.rounding.of_weights]
            self.start_from(self.fit(wider, on, compensate=False))
            finer = sensitivities(self.calibrated, self.base, self.chunks)
            self.errors |= {rounding: error for rounding, error in finer.items() if rounding.of_weights}
            light, heavy = self.steps(spare)
        for _ in range(_MOST_FITS):
            steps, wanted = self._choose(light, heavy, aim - bonus, least - bonus)
            if not steps or steps == best.steps:
                break
            trial = self.trial(steps, on)
            if trial.margin >= max(wanted + bonus - _COMFORTABLE / 2, least):
                return trial if trial.margin > first.margin else first
            best = trial if trial.margin > max(best.margin, least) else best
            bonus = min(trial.margin - self.margin(steps), bonus - _COMFORTABLE / 2)
        return best

    def _trimmed(self, short: _Trial, enough: _Trial, wanted: float, on: Chunks) -> _Trial:
        """As few of the steps of `enough` as a few more fits can find."""
        ranked, left = enough.steps, _errors_left(enough.steps)
        for _ in range(_MOST_FITS - 1):
            low, high = len(short.steps), len(enough.steps)
            count = _predicted(left, low, high, short.margin, enough.margin, wanted)
            if low < count <= _WORTH_TRIMMING * len(ranked):
                trial = self.trial(ranked[:count], on)
                short, enough = (short, trial) if trial.margin >= wanted else (trial, enough)
        return enough

    def _choose(self, light: list[Step], heavy: list[Step], aim: float, least: float) -> tuple[list[Step], float]:
        """Some steps, and the margin that they were chosen for."""
        if self.margin(light) >= least:
            heavy = []
        elif self.margin(light + heavy) >= least:
            heavy = self._fewest(heavy, light, least)  # Float weights cost the most, so none is spent on a margin.
        if (reached := self.margin(light + heavy)) < least:
            return [], least
        wanted = min(aim, max(reached - _COMFORTABLE, (reached + least) / 2))  # A margin, as far as it comes cheaply.
        return heavy + self._fewest(light, heavy, wanted), wanted

    def _judged(self, candidate: Assignment) -> float:
        self._rounds += 1
        best = f", best so far {max(self._margins.values()):.1f}" if self._margins else ""
        safe = self.calibrated.scheme.saturation_safe or not self.calibrated.strategy.backend.has_layers(Form.HOST_SUMS)
        model = qdq_model(candidate.model, candidate.activations, candidate.layers, saturation_safe=safe)
        (margin,) = map(self.judge, self.chunks.progress([model], f"Judging precisions, round {self._rounds}{best}", 1))
        return margin

    def _fewest(self, ranked: list[Step], others: list[Step], wanted: float) -> list[Step]:
        """The shortest start of `ranked` that is enough, less any of its steps that turn out not to be needed."""

        def margin(count: int) -> float:
            return self.margin(others + ranked[:count])

        if margin(0) >= wanted:
            return []
        left, low, high, guess = _errors_left(ranked), 0, len(ranked), True
        while high - low > max(1, _NEAR_ENOUGH * high):
            middle = _predicted(left, low, high, margin(low), margin(high), wanted) if guess else (low + high) // 2
            before = high - low
            low, high = (low, middle) if margin(middle) >= wanted else (middle, high)
            guess = not guess or 2 * (high - low) <= before or middle == low + 1
        chosen = ranked[:high]
        cheap = high * self.chunks.cost * self.chunks.sample_count < _PRUNING_WORK
        for step in chosen[-2::-1] if high <= _MOST_PRUNED and cheap else []:
            without = [other for other in chosen if other is not step]
            chosen = without if self.margin(others + without) >= wanted else chosen
        return chosen


def _errors_left(ranked: Sequence[Step]) -> Array:
    return np.cumsum([0, *(step.error for step in reversed(ranked))])[::-1]


def _predicted(left: Array, low: int, high: int, below: float, above: float, wanted: float) -> int:
    """How many steps should do, if margins are like decibels and the errors `left` after each step add up."""
    worst, best, allowed = (10 ** (np.clip(each - wanted, -60, 60) / -10) for each in (below, above, wanted))
    share = (allowed - best) / max(worst - best, 1e-30)
    enough = np.flatnonzero(left <= left[high] + share * (left[low] - left[high]))
    return int(np.clip(enough[0], low + 1, high - 1))
