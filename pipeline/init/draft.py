"""Drafts a recipe. Where the data has labels, the float model itself picks among the likely front ends."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.checks.faults import silenced
from pipeline.checks.recipe import check_recipe
from pipeline.data.collect import Dataset, collect
from pipeline.data.items import Kind
from pipeline.init.audio import audio_candidates, common_rate, streaming_candidate
from pipeline.init.front_end import Candidate, Evidence
from pipeline.init.heads import Finder, recognize
from pipeline.init.images import image_candidates, matrix_candidates
from pipeline.init.source import database_section
from pipeline.init.text import GUESS, block, comment, guess, path_value
from pipeline.model.load import load_model
from pipeline.model.signature import declared
from pipeline.recipe.build import build_graph
from pipeline.recipe.catalog import load_catalog
from pipeline.recipe.ini.parser import parse_text
from pipeline.recipe.load import Recipe
from pipeline.recipe.spec import Spec, format_shape
from pipeline.runtime.session import Session
from pipeline.support.errors import Problem, QuantiniError
from pipeline.targets.figures import Figure, figures

_CANDIDATES = {Kind.AUDIO: audio_candidates, Kind.IMAGE: image_candidates, Kind.MATRIX: matrix_candidates}
_TRIAL_SAMPLES = 60
_TRIAL_IMAGES = 16
_TRIAL_MARGIN = 3
"""How many more samples a less usual front end must get right, or points it must score, to be more than luck."""
_MOST_FILES_FOR_TRIALS = 20_000
_MOST_CALIBRATION = 1000
_PLAIN_NAME = re.compile(r"[\w/:.-]+")


@dataclass(frozen=True)
class Draft:
    text: str
    problems: tuple[Problem, ...]
    """What `check` finds wrong with it; usually nothing."""


def draft_recipe(model_path: Path, data_path: Path) -> Draft:
    load_catalog()
    model, _ = load_model(model_path)
    inputs, outputs = declared(model.graph.input), declared(model.graph.output)
    finder = recognize(model)
    database = database_section(data_path, finder.type if finder else "")
    with silenced("pipeline"):  # Notices on drafts that are thrown away would only confuse.
        dataset = _collect(database, inputs)
        has_truth = dataset.entries[0].truth is not None
        if finder and not (has_truth or (finder.sure and dataset.first and dataset.first.kind is not Kind.AUDIO)):
            finder = None
        candidates, cell_lines = _front_ends(dataset, inputs, outputs, model.producer_name.lower(), finder)
        cell = block("onnx", "Input=sp", "Type=ONNX", f"File={path_value(model_path)}", *cell_lines)
        heading = comment(f"A first recipe for {model_path.name}. Confirm each {GUESS[:-1]} against the training code.")

        def text(candidate: Candidate, *notes: str) -> str:
            front_end = "\n".join([*notes, "\n\n".join(candidate.sections)])
            ending = [*(_finding(finder) if finder else _target(dataset.labels, outputs)), *_results(dataset, finder)]
            return "\n\n".join([heading, database, front_end, cell, *ending]) + "\n"

        affordable = sum(map(len, dataset.sets.values())) <= _MOST_FILES_FOR_TRIALS
        if finder:
            chosen, notes = _best_finder(candidates, [_finding_trial(text(each)) for each in candidates if has_truth])
        else:
            scores = [_trial(text(each)) for each in candidates] if affordable and len(dataset.labels) > 1 else []
            chosen, notes = _choose(candidates, scores, len(dataset.labels))
    recipe = text(chosen, *notes)
    try:
        check_recipe(_recipe(recipe))
    except QuantiniError as error:
        return Draft(recipe, error.problems)
    return Draft(recipe, ())


def _recipe(text: str) -> Recipe:
    path = Path("recipe")
    return Recipe(path, {}, (), (), build_graph(parse_text(text, path)))


def _collect(database: str, inputs: Mapping[str, Spec]) -> Dataset:
    try:
        return collect(_recipe(database).graph, inputs)
    except QuantiniError as error:
        # The user has not seen the lines that these would point at.
        raise QuantiniError(
            *(Problem(each.message, notes=each.notes, fix=each.fix) for each in error.problems)
        ) from error


def _front_ends(
    dataset: Dataset, inputs: Mapping[str, Spec], outputs: Mapping[str, Spec], producer: str, finder: Finder | None
) -> tuple[list[Candidate], list[str]]:
    """The likely ways to feed the model, and any further keys of its cell."""
    headers = dataset.merged_headers()
    kind = next(iter(headers)).kind
    if kind is Kind.TENSOR:
        return [Candidate("as stored", (block("sp", comment("The model's inputs are the declared sizes.")),))], []
    files: Counter[Spec] = Counter()
    for header, items in headers.items():
        files[header.specs[0]] += len(items)
    first = next(iter(inputs.values()))
    evidence = Evidence(files, first.shape[1:] or first.shape, producer, np.dtype(first.dtype).kind in "iu", finder)
    if len(inputs) > 1 and kind is Kind.AUDIO:
        return [streaming_candidate(evidence)], _streaming_keys(inputs, outputs, common_rate(evidence))
    return _CANDIDATES[kind](evidence), []


def _streaming_keys(inputs: Mapping[str, Spec], outputs: Mapping[str, Spec], rate: int) -> list[str]:
    (_, frame), *others = inputs.items()
    constants = [name for name, spec in others if np.dtype(spec.dtype).kind != "f" and len(spec.shape) < 2]
    state = [name for name, _ in others if name not in constants]
    pairs = [f"{name}={source}" for name, source in zip(state, list(outputs)[-len(state) :], strict=False)]
    lines = [guess("each of these inputs takes that output from the frame before."), f"State={' '.join(pairs)}"] * bool(
        pairs
    )
    if constants:
        lines += [guess("this is the sample rate."), f"Constants={' '.join(f'{name}={rate}' for name in constants)}"]
    if frame.shape[-1:] == (None,):
        lines += [guess("frames of 32 ms, with no Context of earlier samples."), f"FrameLength={rate * 32 // 1000}"]
    return lines


def _target(labels: Sequence[str], outputs: Mapping[str, Spec]) -> list[str]:
    # scikit-learn lists its label before its probabilities.
    name, spec = min(outputs.items(), key=lambda each: np.dtype(each[1].dtype).kind != "f")
    if not any(labels):
        return [comment("The data has no labels, so the export is compared with the float model only.")]
    sizes = [size for size in spec.shape[1:] if size != 1]
    order = comment("The labels, by output index: " + " ".join(f"{i}={label}" for i, label in enumerate(labels)))
    header = _header(name)
    classes = sizes[0] if sizes else 2
    if len(sizes) > 1 or len(labels) > (classes or len(labels)):
        mismatch = f"{len(labels)} labels do not fit {name} ({format_shape(spec.shape)}), so there is no Target."
        return ["\n".join([guess(f"{mismatch} Add [{header}] with a LabelsMapping to score them."), order])]
    note = guess("the model's outputs are in this order. If not, add LabelsMapping=FILE, with lines of `label index`.")
    return [block(header, order, note, TopN=5 if (classes or 0) >= 10 else 1)]


def _header(tensor: str) -> str:
    return f"{tensor}.Target" if _PLAIN_NAME.fullmatch(tensor) else f'"{tensor}.Target"'


def _finding(finder: Finder) -> list[str]:
    return [block(_header(finder.tensor), f"Type={finder.type}", *finder.lines)]


def _results(dataset: Dataset, finder: Finder | None) -> list[str]:
    plenty = len(dataset.sets[dataset.calibration_split]) > _MOST_CALIBRATION
    example = "MinAgreement=95 to the Target" if finder else "MinSqnr=30 or MaxAccuracyDrop=0.5"
    budget = comment(f"To lift layers above 8 bits until a budget is met, add {example}.")
    return [
        block("calibration", Samples=_MOST_CALIBRATION if plenty else -1),
        block("quantization", budget, Effort="Full"),
        block("export.onnx", Type="ONNX"),
    ]


def _trial(text: str) -> tuple[int, int] | None:
    """How many calibration samples the float model gets right, and of how many. The scored set is never touched."""
    try:
        checked = check_recipe(_recipe(text), deep=lambda _: False)
        stimuli = checked.stimuli
        if not checked.targets or checked.stream.framing or not stimuli.held_out:
            return None
        items = stimuli.calibration_items(_TRIAL_SAMPLES)
        feeds = [checked.feeds(stimuli.load(item, stimuli.calibration_split)) for item in items]
        scores = [each[checked.targets[0].site.tensor] for each in Session(checked.network.model).run(feeds)]
    except QuantiniError:
        return None
    answers = [int(each.argmax() if each.size > 1 else each.item() > 0.5) for each in scores]
    return sum(answer == item.label for answer, item in zip(answers, items, strict=True)), len(items)


def _choose(
    candidates: list[Candidate], scores: list[tuple[int, int] | None], labels: int
) -> tuple[Candidate, list[str]]:
    tried = [(candidate, score) for candidate, score in zip(candidates, scores, strict=False) if score]
    if not tried:
        return candidates[0], []
    best = max(right for _, (right, _) in tried)
    chosen, (right, total) = next(each for each in tried if each[1][0] > best - _TRIAL_MARGIN)
    note = f"With these steps ({chosen.name}), the float model gets {right} of {total} calibration samples right."
    if others := [f"{candidate.name}: {score[0]}" for candidate, score in tried if candidate is not chosen]:
        note += f" Also tried: {'; '.join(others)}."
    if right / total < (1 + 2 / labels) / 3:  # Less than a third of the way from chance to perfect.
        note += " That is few: the steps or the order of the labels are probably wrong."
    return chosen, [comment(note)]


def _finding_trial(text: str) -> Figure | None:
    """The float model's mAP or mIoU on a few calibration images."""
    try:
        checked = check_recipe(_recipe(text), deep=lambda _: False)
        stimuli, scorer, session = checked.stimuli, checked.metrics.scorer(), Session(checked.network.model)
        for item in stimuli.calibration_items(_TRIAL_IMAGES) if stimuli.held_out else ():
            (outputs,) = session.run([checked.feeds(stimuli.load(item, stimuli.calibration_split))])
            scorer.add(item, outputs, outputs)
    except QuantiniError:
        return None
    found = (each for result in scorer.result()["targets"].values() for each in figures(result))
    return next((each for each in found if each.unit == "%" and each.float_value is not None), None)


def _best_finder(candidates: list[Candidate], scores: list[Figure | None]) -> tuple[Candidate, list[str]]:
    tried = [
        (candidate, each.label, each.float_value or 0)
        for candidate, each in zip(candidates, scores, strict=False)
        if each
    ]
    if not tried:
        return candidates[0], []
    best = max(value for *_, value in tried)
    chosen, label, value = next(each for each in tried if each[2] > best - _TRIAL_MARGIN)
    note = f"With these steps ({chosen.name}), the float model's {label} on calibration images is {value:.0f}%."
    others = [f"{candidate.name}: {score:.0f}%" for candidate, _, score in tried if candidate is not chosen]
    return chosen, [comment(note + f" Also tried: {'; '.join(others)}." * bool(others))]
