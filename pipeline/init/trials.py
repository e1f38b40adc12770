"""Where the data has labels, the float model itself picks among the likely front ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.checks.recipe import check_recipe
from pipeline.init.front_end import Candidate
from pipeline.init.text import comment, to_fill
from pipeline.recipe.load import Recipe
from pipeline.recipe.sections.fields import GAP
from pipeline.runtime.session import Session
from pipeline.support.errors import QuantiniError

_SAMPLES = 60
MARGIN = 3
"""How many more samples a less usual front end must get right, or points it must score, to be more than luck."""
_CONVINCING = 0.8
"""The share that a front end must get right, where nothing else speaks for it."""
_SAMPLES_A_LABEL = 4
"""With fewer, some order of the labels would fit any answers."""


@dataclass(frozen=True)
class Trial:
    right: int
    total: int
    outputs: tuple[int, ...] = ()
    """Each label's output, where the answers show another order than the labels' own."""


def trial(recipe: Recipe) -> Trial | None:
    """How the float model does on calibration samples. The scored set is never touched."""
    try:
        checked = check_recipe(recipe, deep=lambda _: False)
        stimuli = checked.stimuli
        if not checked.targets or checked.stream.framing or not stimuli.held_out:
            return None
        items = stimuli.calibration_items(_SAMPLES)
        feeds = [checked.feeds(stimuli.load(item, stimuli.calibration_split)) for item in items]
        results = checked.stream.runner(Session(checked.network.model)).run(feeds)
    except QuantiniError:
        return None
    scores = [each[checked.targets[0].site.tensor] for each in results]
    answers = [int(each.argmax() if each.size > 1 else each.item() > 0.5) for each in scores]
    labels = [item.label for item in items]
    as_listed = Trial(sum(answer == label for answer, label in zip(answers, labels, strict=True)), len(items))
    # Among images, another order of the labels could hide another order of the colours.
    is_audio = bool(stimuli.steps[0].spec.sample_rate)
    if not is_audio or _convinces(as_listed) or len(items) < _SAMPLES_A_LABEL * len(stimuli.labels):
        return as_listed
    reordered = _reordered(labels, answers, len(stimuli.labels), scores[0].size)
    return reordered if _convinces(reordered) else as_listed


def _reordered(labels: Sequence[int], answers: Sequence[int], label_count: int, output_count: int) -> Trial:
    from scipy.optimize import linear_sum_assignment

    counts = np.zeros((label_count, max(output_count, label_count)), int)
    np.add.at(counts, (labels, answers), 1)
    rows, outputs = linear_sum_assignment(counts, maximize=True)
    return Trial(int(counts[rows, outputs].sum()), len(labels), tuple(outputs.tolist()))


def _convinces(result: Trial) -> bool:
    return result.right >= _CONVINCING * result.total


def choose(
    candidates: Sequence[Candidate], trials: Sequence[Trial | None], labels: Sequence[str]
) -> tuple[Candidate, list[str]]:
    """The front end to write, and comments on how it was found."""
    tried = [(candidate, result) for candidate, result in zip(candidates, trials, strict=False) if result]
    if not tried:
        return replace(candidates[0], sections=candidates[0].with_gaps or candidates[0].sections), []
    best = max(result.right for _, result in tried)
    close = [pair for pair in tried if pair[1].right > best - MARGIN]
    chosen, result = max(close, key=lambda pair: len(_keys(pair[0]))) if candidates[0].with_gaps else close[0]
    count = f"{result.right} of {result.total}"
    if chosen.with_gaps and not _convinces(result):
        note = f"The best of {len(tried)} usual front ends ({chosen.name}) got only {count} samples right."
        return replace(chosen, sections=chosen.with_gaps), [comment(note)]
    note = f"With these steps ({chosen.name}), the float model gets {count} calibration samples right."
    if others := [f"{candidate.name}: {other.right}" for candidate, other in tried if candidate is not chosen]:
        note += f" Also tried: {'; '.join(others)}."
    if result.right / result.total < (1 + 2 / len(labels)) / 3:  # Less than a third of the way from chance to perfect.
        note += " That is few: the steps or the order of the labels are probably wrong."
    if chosen.with_gaps:
        chosen = _open_where_they_differ(chosen, close)
    if result.outputs:
        order = to_fill("the model's answers show another order. Check these lines, and name a file that holds them.")
        lines = (comment(f"{label} {index}") for label, index in zip(labels, result.outputs, strict=True))
        chosen = replace(chosen, target_keys=(order, *lines, f"LabelsMapping={GAP}"))
    return chosen, [comment(note)]


def _keys(candidate: Candidate) -> dict[str, str]:
    lines = (line.partition("=") for section in candidate.sections for line in section.splitlines())
    return {key: value for key, equals, value in lines if equals and key.isalpha() and key != "Type"}


def _open_where_they_differ(chosen: Candidate, close: Sequence[tuple[Candidate, Trial]]) -> Candidate:
    """Front ends that score alike leave the keys in which they differ untold."""
    sections, settings = list(chosen.sections), [_keys(candidate) for candidate, _ in close]
    for key, value in _keys(chosen).items():
        if len(values := dict.fromkeys(each.get(key, "leaving it out") for each in settings)) > 1:
            note = to_fill(f"these score alike: {', '.join(values)}.")
            gap = f"\n{note}\n{key}={GAP}"
            sections = [section.replace(f"\n{key}={value}", gap) for section in sections]
    return replace(chosen, sections=tuple(sections))
