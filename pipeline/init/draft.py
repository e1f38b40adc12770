"""Drafts a recipe. Where the data has labels, the float model itself picks among the likely front ends."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from pipeline.checks.faults import silenced
from pipeline.checks.recipe import check_recipe
from pipeline.data.collect import Dataset, collect
from pipeline.data.items import Kind
from pipeline.init.audio import audio_candidates, common_rate
from pipeline.init.frames import CELL, FrameModel
from pipeline.init.front_end import Candidate, Evidence
from pipeline.init.heads import Finder, recognize
from pipeline.init.images import image_candidates, matrix_candidates
from pipeline.init.source import database_section
from pipeline.init.state import roles_of
from pipeline.init.text import GUESS, block, comment, guess, path_value
from pipeline.init.trials import MARGIN, choose, trial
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

_CANDIDATES = {Kind.IMAGE: image_candidates, Kind.MATRIX: matrix_candidates}
_TRIAL_IMAGES = 16
_POOR_PERCENT = 10
_MOST_FILES_FOR_TRIALS = 20_000
_MOST_CALIBRATION = 1000
_PLAIN_NAME = re.compile(r"[\w/:.-]+")


@dataclass(frozen=True)
class Draft:
    text: str
    problems: tuple[Problem, ...]
    """What `check` finds wrong with it: its gaps, if it has any."""


def draft_recipe(model_path: Path, data_path: Path) -> Draft:
    load_catalog()
    model, _ = load_model(model_path)
    inputs, outputs = declared(model.graph.input), declared(model.graph.output)
    finder = recognize(model)
    database = database_section(data_path, finder)
    with silenced("pipeline"):  # Notices on drafts that are thrown away would only confuse.
        dataset = _collect(database, inputs)
        has_truth = dataset.entries[0].truth is not None
        if finder and not (has_truth or (finder.sure and dataset.first and dataset.first.kind is not Kind.AUDIO)):
            finder = None
        candidates, cell_lines = _front_ends(dataset, model, finder)
        heading = comment(f"A first recipe for {model_path.name}. Confirm each {GUESS[:-1]} against the training code.")

        def text(candidate: Candidate, *notes: str) -> str:
            front_end = "\n".join([*notes, "\n\n".join(candidate.sections)])
            cell = block(CELL, f"Input={candidate.source}", "Type=ONNX", f"File={path_value(model_path)}", *cell_lines)
            targets = (
                _finding(finder) if finder else ["\n".join([*_target(dataset.labels, outputs), *candidate.target_keys])]
            )
            ending = [*(candidate.ending or targets), *_results(dataset, finder)]
            return "\n\n".join([heading, database, front_end, cell, *ending]) + "\n"

        affordable = sum(map(len, dataset.sets.values())) <= _MOST_FILES_FOR_TRIALS
        if finder:
            chosen, notes = _best_finder(candidates, [_finding_trial(text(each)) for each in candidates if has_truth])
        else:
            scores = (
                [trial(_recipe(text(each))) for each in candidates] if affordable and len(dataset.labels) > 1 else []
            )
            chosen, notes = choose(candidates, scores, dataset.labels)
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


def _front_ends(dataset: Dataset, model: onnx.ModelProto, finder: Finder | None) -> tuple[list[Candidate], list[str]]:
    """The likely ways to feed the model, and any further keys of its cell."""
    headers = dataset.merged_headers()
    kind = next(iter(headers)).kind
    if kind is Kind.TENSOR:
        return [Candidate("as stored", (block("sp", comment("The model's inputs are the declared sizes.")),))], []
    files: Counter[Spec] = Counter()
    for header, items in headers.items():
        files[header.specs[0]] += len(items)
    inputs = declared(model.graph.input)
    roles = roles_of(inputs, declared(model.graph.output))
    fed = inputs[roles.data] if kind is Kind.AUDIO else next(iter(inputs.values()))
    evidence = Evidence(
        files, fed.shape[1:] or fed.shape, model.producer_name.lower(), np.dtype(fed.dtype).kind in "iu", finder
    )
    if kind is not Kind.AUDIO:
        return _CANDIDATES[kind](evidence), []
    keys = roles.keys(common_rate(evidence))
    streaming = FrameModel(model, roles, evidence, [item.entry.file for items in headers.values() for item in items])
    if not streaming.takes_frames:
        return audio_candidates(evidence), keys
    candidate, framing = streaming.draft()
    return [candidate], [*keys, *framing]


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
    chosen, label, value = next(each for each in tried if each[2] > best - MARGIN)
    note = f"With these steps ({chosen.name}), the float model's {label} on calibration images is {value:.0f}%."
    others = [f"{candidate.name}: {score:.0f}%" for candidate, _, score in tried if candidate is not chosen]
    note += f" Also tried: {'; '.join(others)}." * bool(others)
    doubt = " That is poor: the resizing, the Target's keys or the order of the classes are probably wrong."
    return chosen, [comment(note + doubt * (value < _POOR_PERCENT))]
